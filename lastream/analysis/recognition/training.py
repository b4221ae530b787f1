"""Learns classes from examples, and finds by cross-validation how well they are told apart.

The examples are a folder of pictures for each class, with one part in each picture.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from lastream.analysis.recognition.classifier import (
    DEFAULT_FEATURES,
    FORMAT,
    MAX_CLASSES,
    VERSION,
    Classifier,
    ClassModel,
    Method,
    TaughtClass,
    check_features,
    class_name,
    coordinates,
)
from lastream.analysis.recognition.features import Features, describe
from lastream.scene.segmentation.silhouette import rough_outlines
from lastream.sources.images import ImageFile, pictures_in, read_image
from lastream.sources.picture_files import split_folder, warn_of_unread
from lastream.values.errors import InputError, SourceError
from lastream.values.frame import white_level_of
from lastream.values.part import UNKNOWN_CLASS

_LAYOUT_ADVICE = "It needs a folder of pictures for each class, such as examples/nut/1.png and examples/bolt/1.png."
_FOLDS = 10
_MIN_EXAMPLES = 3  # of each class
_ENOUGH_EXAMPLES = 15  # with fewer there is a warning
_MAX_OUTLIER_SHARE = 0.2  # if a greater share of a class is unlike the rest, the class is just broad and all are kept
_MAX_FILES_NAMED = 10  # in one message


class Example(NamedTuple):
    path: ImageFile
    features: Features
    white_level: int  # the level by which `optical_density` was scaled


class _Examples(NamedTuple):
    classes: dict[str, list[Example]]  # under "unknown" are objects that should be in no class
    skipped: list[str]  # each file that was not used, with the cause


class Trial(NamedTuple):
    """An example, and what classifiers that were trained without it took it for."""

    example: Example
    truth: str
    answers: Mapping[str, str]  # by method
    stray: bool  # unlike the rest of its class


class Training(NamedTuple):
    """What `train` returns."""

    model: ClassModel
    trials: list[Trial]  # from the cross-validation, one for each example
    skipped: list[str]  # each file that was not used, with the cause
    warnings: list[str]

    def confusion(self, method: Method = "bayes") -> Counter[tuple[str, str]]:
        """The confusion matrix: how many examples there are for each true class and answer."""
        return Counter((trial.truth, trial.answers[method]) for trial in self.trials)


def train(folder: str | os.PathLike[str], features: Sequence[str] = DEFAULT_FEATURES) -> Training:
    """Learn a model from a folder that holds a folder of pictures for each class. Raises InputError."""
    try:
        features = check_features(tuple(features))
    except ValueError as error:
        raise InputError(f"Cannot train: {error}.") from None
    examples = _read_examples(Path(folder))
    _require_enough(examples)
    trials = list(_cross_validate(examples.classes, features))
    outliers = _outliers_to_drop(trials, examples.classes)
    left_out = {trial.example.path for trial in outliers}
    kept = {
        name: [example.features for example in group if example.path not in left_out]
        for name, group in examples.classes.items()
    }
    model = fit(kept, features)
    skipped = [f"{trial.example.path}: it is unlike the other pictures of {trial.truth}." for trial in outliers]
    return Training(model, trials, examples.skipped + skipped, list(_warnings(model, trials, left_out)))


def fit(classes: Mapping[str, Sequence[Features]], features: Sequence[str] = DEFAULT_FEATURES) -> ClassModel:
    """A model with the mean and covariance of each class. Examples under "unknown" are ignored."""
    taught = []
    for name, group in classes.items():
        if name != UNKNOWN_CLASS:
            points = np.array([coordinates(example, features) for example in group])
            covariance = np.atleast_2d(np.cov(points, rowvar=False)).tolist()
            taught.append(
                TaughtClass(name=name, examples=len(group), mean=points.mean(0).tolist(), covariance=covariance)
            )
    return ClassModel.model_validate(
        {"format": FORMAT, "format_version": VERSION, "features": features, "classes": taught}
    )


def _read_examples(folder: Path) -> _Examples:
    loose_pictures, others = _pictures_and_others(folder)
    folders = _class_folders(sorted(entry for entry in others if entry.is_dir()))
    if not folders.keys() - {UNKNOWN_CLASS}:
        raise InputError(f"{folder} holds no class. {_LAYOUT_ADVICE}")
    warn_of_unread(folder, [entry for entry in others if not entry.is_dir()])
    examples = _Examples({name: [] for name in folders}, [])
    examples.skipped.extend(f"{picture}: it is in no class's folder." for picture in loose_pictures)
    for name, class_folder in folders.items():
        files, others = _pictures_and_others(class_folder)
        warn_of_unread(class_folder, others)
        for path in (picture for file in sorted(files) for picture in pictures_in(file)):
            try:
                examples.classes[name].append(_example_in(path))
            except SourceError as error:
                examples.skipped.append(str(error).removeprefix("Cannot read the image "))
            except InputError as error:
                examples.skipped.append(f"{path}: {error}.")
    return examples._replace(classes=_at_one_white_level(examples.classes))


def _pictures_and_others(folder: Path) -> tuple[list[Path], list[Path]]:
    try:
        return split_folder(folder)
    except SourceError as error:
        raise InputError(f"{error} {_LAYOUT_ADVICE}") from None


def _class_folders(folders: list[Path]) -> dict[str, Path]:
    """The folders by the names of their classes. Raises InputError for a name that cannot be used."""
    if len(folders) > MAX_CLASSES:
        raise InputError(f"There are {len(folders):,} folders, over the limit of {MAX_CLASSES} classes.")
    named: dict[str, Path] = {}
    for folder in folders:
        try:
            name = class_name(folder.name)
        except ValueError as error:
            raise InputError(f"Rename the folder {folder}: {error}.") from None
        for other_name, other_folder in named.items():
            if other_name.casefold() == name.casefold():
                raise InputError(f"{other_folder} and {folder} name the same class. Merge them, or rename one.")
        named[UNKNOWN_CLASS if name.casefold() == UNKNOWN_CLASS else name] = folder
    return named


def _example_in(path: ImageFile) -> Example:
    """Measure the one part in a picture. Raises InputError if it shows none, or several."""
    image = read_image(path)
    white_level = white_level_of(image)
    objects = describe(image, white_level)
    if len(objects) > 1:
        raise InputError(f"it shows {len(objects):,} parts, not one")
    if not objects:
        _, cut_outlines = rough_outlines(image, white_level)
        if cut_outlines:
            raise InputError("its border cuts the part, or something that touches the part")
        raise InputError("no part stands out from the background")
    return Example(path, objects[0].features, white_level)


def _at_one_white_level(classes: dict[str, list[Example]]) -> dict[str, list[Example]]:
    """Give all 16-bit examples their highest white level, since a dark picture alone seems to have fewer bits."""
    common = max((example.white_level for group in classes.values() for example in group), default=255)

    def rescaled(example: Example) -> Example:
        path, features, own = example
        if own in (255, common):
            return example
        return Example(path, features._replace(optical_density=features.optical_density * own / common), common)

    return {name: [rescaled(example) for example in group] for name, group in classes.items()}


def _require_enough(examples: _Examples) -> None:
    short = {name: len(group) for name, group in examples.classes.items() if len(group) < _MIN_EXAMPLES}
    short.pop(UNKNOWN_CLASS, None)
    if short:
        counts = ", ".join(f"{name} has {count}" for name, count in short.items())
        need = f"Each class needs at least {_MIN_EXAMPLES} usable pictures, and 30 is better, but {counts}."
        raise InputError("\n".join([need, *(f"Left out {cause}" for cause in examples.skipped[:_MAX_FILES_NAMED])]))


def _cross_validate(classes: Mapping[str, list[Example]], features: Sequence[str]) -> Iterator[Trial]:
    """Classify each example by a model that was fitted without its fold."""
    for fold in range(_FOLDS):
        rest = {
            name: [example.features for number, example in enumerate(group) if number % _FOLDS != fold]
            for name, group in classes.items()
        }
        model = fit(rest, features)
        classifiers = {method: Classifier(model, method) for method in get_args(Method)}
        bayes = classifiers["bayes"]
        for name, group in classes.items():
            for example in group[fold::_FOLDS]:
                answers = {method: each.classify(example.features).name for method, each in classifiers.items()}
                is_outlier = False
                if name != UNKNOWN_CLASS:
                    is_outlier = bool(bayes.distances(example.features)[model.names.index(name)] > bayes.bound)
                yield Trial(example, name, answers, is_outlier)


def _outliers_to_drop(trials: list[Trial], classes: Mapping[str, list[Example]]) -> list[Trial]:
    """The examples to leave out, since one misfiled picture would widen its class until wrong parts fit it."""
    counts = Counter(trial.truth for trial in trials if trial.stray)
    tight_classes = {
        name
        for name, group in classes.items()
        if len(group) >= _FOLDS and counts[name] <= _MAX_OUTLIER_SHARE * len(group)
    }
    return [trial for trial in trials if trial.stray and trial.truth in tight_classes]


def _warnings(model: ClassModel, trials: list[Trial], left_out: set[ImageFile]) -> Iterator[str]:
    if len(model.classes) == 1:
        yield f"There is one class, so each object will be {model.names[0]} or {UNKNOWN_CLASS}."
    few = [f"{taught.name} has {taught.examples}" for taught in model.classes if taught.examples < _ENOUGH_EXAMPLES]
    if few:
        yield f"With few pictures ({', '.join(few)}), good parts may come out as {UNKNOWN_CLASS}. Give 30 of each."
    for axis, feature in enumerate(model.features):
        means = [taught.mean[axis] for taught in model.classes]
        if np.ptp(means) < 1e-6 and all(taught.covariance[axis][axis] < 1e-12 for taught in model.classes):
            yield f"{feature} never varies. It separates no classes, but whatever differs in it is {UNKNOWN_CLASS}."
    wrong = [trial for trial in trials if trial.answers["bayes"] != trial.truth and trial.example.path not in left_out]
    for trial in wrong[:_MAX_FILES_NAMED]:
        yield f"{trial.example.path} was taken for {trial.answers['bayes']}."
    if len(wrong) > _MAX_FILES_NAMED:
        more = len(wrong) - _MAX_FILES_NAMED
        yield f"{more:,} more pictures were given the wrong class. Other --features may separate the classes better."
