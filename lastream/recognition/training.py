"""Learns classes from examples, and finds by cross-validation how well they are told apart."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from lastream.errors import InputError
from lastream.recognition.classifier import Classifier, coordinates
from lastream.recognition.examples import Example, Examples, read_examples
from lastream.recognition.features import Features
from lastream.recognition.identify_settings import Method
from lastream.recognition.model import DEFAULT_FEATURES, FORMAT, UNKNOWN, VERSION, Model, TaughtClass, check_features

FOLDS = 10
LEAST_EXAMPLES, ENOUGH_EXAMPLES = 3, 15
MOST_STRAYS = 0.2  # of a class; with more, they are what the class is like
NAMED = 10


class Trial(NamedTuple):
    """An example, before classifiers that were trained without it."""

    example: Example
    truth: str
    answers: Mapping[str, str]  # by method
    stray: bool  # unlike the rest of its class


class Training(NamedTuple):
    model: Model
    trials: list[Trial]
    skipped: list[str]
    warnings: list[str]

    def confusion(self, method: Method = "bayes") -> Counter[tuple[str, str]]:
        """Counts by true class and answer."""
        return Counter((trial.truth, trial.answers[method]) for trial in self.trials)


def train(folder: str | os.PathLike[str], features: Sequence[str] = DEFAULT_FEATURES) -> Training:
    """From a folder of pictures for each class. Raises InputError."""
    try:
        features = check_features(tuple(features))
    except ValueError as error:
        raise InputError(f"Cannot train: {error}.") from None
    examples = read_examples(Path(folder))
    _require_enough(examples)
    trials = list(_cross_validate(examples.classes, features))
    strays = _strays(trials, examples.classes)
    left_out = {trial.example.path for trial in strays}
    kept = {
        name: [example.features for example in group if example.path not in left_out]
        for name, group in examples.classes.items()
    }
    model = fit(kept, features)
    skipped = [f"{trial.example.path}: it is unlike the other pictures of {trial.truth}." for trial in strays]
    return Training(model, trials, examples.skipped + skipped, list(_warnings(model, trials, left_out)))


def fit(classes: Mapping[str, Sequence[Features]], features: Sequence[str] = DEFAULT_FEATURES) -> Model:
    taught = []
    for name, group in classes.items():
        if name != UNKNOWN:
            points = np.array([coordinates(example, features) for example in group])
            covariance = np.atleast_2d(np.cov(points, rowvar=False)).tolist()
            taught.append(
                TaughtClass(name=name, examples=len(group), mean=points.mean(0).tolist(), covariance=covariance)
            )
    return Model.model_validate({"format": FORMAT, "format_version": VERSION, "features": features, "classes": taught})


def _require_enough(examples: Examples) -> None:
    short = {name: len(group) for name, group in examples.classes.items() if len(group) < LEAST_EXAMPLES}
    short.pop(UNKNOWN, None)
    if short:
        counts = ", ".join(f"{name} has {count}" for name, count in short.items())
        need = f"Each class needs at least {LEAST_EXAMPLES} usable pictures, and 30 is better, but {counts}."
        raise InputError("\n".join([need, *(f"Left out {cause}" for cause in examples.skipped[:NAMED])]))


def _cross_validate(classes: Mapping[str, list[Example]], features: Sequence[str]) -> Iterator[Trial]:
    for fold in range(FOLDS):
        rest = {
            name: [example.features for number, example in enumerate(group) if number % FOLDS != fold]
            for name, group in classes.items()
        }
        model = fit(rest, features)
        classifiers = {method: Classifier(model, method) for method in get_args(Method)}
        bayes = classifiers["bayes"]
        for name, group in classes.items():
            for example in group[fold::FOLDS]:
                answers = {method: each.classify(example.features).name for method, each in classifiers.items()}
                stray = name != UNKNOWN and bayes.distances(example.features)[model.names.index(name)] > bayes.bound
                yield Trial(example, name, answers, bool(stray))


def _strays(trials: list[Trial], classes: Mapping[str, list[Example]]) -> list[Trial]:
    """One misfiled picture would widen its class until wrong parts fit it."""
    counts = Counter(trial.truth for trial in trials if trial.stray)
    rare = {name for name, group in classes.items() if len(group) >= FOLDS and counts[name] <= MOST_STRAYS * len(group)}
    return [trial for trial in trials if trial.stray and trial.truth in rare]


def _warnings(model: Model, trials: list[Trial], left_out: set[Path]) -> Iterator[str]:
    if len(model.classes) == 1:
        yield f"There is one class, so each thing will be {model.names[0]} or {UNKNOWN}."
    if few := [f"{taught.name} has {taught.examples}" for taught in model.classes if taught.examples < ENOUGH_EXAMPLES]:
        yield f"With few pictures ({', '.join(few)}), good parts may come out as {UNKNOWN}. Give 30 of each."
    for axis, feature in enumerate(model.features):
        means = [taught.mean[axis] for taught in model.classes]
        if np.ptp(means) < 1e-6 and all(taught.covariance[axis][axis] < 1e-12 for taught in model.classes):
            yield f"{feature} never varies. It parts no classes, but a thing that differs in it is {UNKNOWN}."
    wrong = [trial for trial in trials if trial.answers["bayes"] != trial.truth and trial.example.path not in left_out]
    for trial in wrong[:NAMED]:
        yield f"{trial.example.path} was taken for {trial.answers['bayes']}."
    if len(wrong) > NAMED:
        yield f"So were {len(wrong) - NAMED:,} more taken for what they are not. Other --features may part the classes."
