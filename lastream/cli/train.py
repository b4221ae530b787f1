"""`lastream train`, which learns to tell classes of part apart."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import require_opencv
from lastream.cli.terminal import say
from lastream.values.errors import OutputError
from lastream.values.wording import counted

if TYPE_CHECKING:
    from lastream.analysis.recognition.classifier import Method
    from lastream.analysis.recognition.training import Training

EXAMPLES = "A folder that holds one folder of pictures for each class. Each picture shows one part."
FEATURES = "The features to use, separated by commas; by default the length and four shape features."
MAX_LISTED_FILES = 20


def train(
    examples: Annotated[Path, typer.Argument(metavar="EXAMPLES", help=EXAMPLES)],
    out: Annotated[Path, typer.Option("--out", metavar="MODEL", help="The JSON file to write.")] = Path("parts.json"),
    features: Annotated[str | None, typer.Option("--features", metavar="NAMES", help=FEATURES)] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model and its picture.")] = False,
) -> None:
    """Learn classes of part from pictures, to sort a mixed belt. Also draws the feature space beside the model."""
    require_opencv()
    import cv2

    from lastream.analysis.recognition import training
    from lastream.analysis.recognition.classifier import DEFAULT_FEATURES
    from lastream.system.files import check_writable, write_user_file
    from lastream.teaching.feature_space import draw_feature_space

    check_writable(out, overwrite, "model")
    picture = out.with_suffix(".png")
    if out.suffix.lower() == ".png":
        raise OutputError(f"{out} is the name that the picture gets. Give --out a name such as parts.json.")
    check_writable(picture, overwrite, "picture")
    names = DEFAULT_FEATURES if features is None else features.lower().replace(",", " ").split()
    trained = training.train(examples, names)
    _print_training(trained)
    write_user_file(out, trained.model.text(), overwrite, "model")
    say(f"Model    {out}; to use it, name it in the job as `model` under `identify`", "bold")
    write_user_file(picture, cv2.imencode(".png", draw_feature_space(trained))[1].tobytes(), overwrite, "picture")
    say(f"Picture  {picture}")


def _print_training(trained: "Training") -> None:
    model = trained.model
    say(f"Classes  {', '.join(f'{taught.name} {taught.examples:,}' for taught in model.classes)}", "bold")
    say(f"Features {', '.join(model.features)}")
    for cause in trained.skipped[:MAX_LISTED_FILES]:
        say(f"Left out {cause}", "yellow")
    if len(trained.skipped) > MAX_LISTED_FILES:
        say(f"         and {counted(len(trained.skipped) - MAX_LISTED_FILES, 'more file')}", "yellow")
    say("\nCross-validated confusion matrix: a row for each folder, and a column for each answer.")
    _print_confusion(trained, "bayes")
    _print_confusion(trained, "nearest_mean")
    for warning in trained.warnings:
        say(f"Warning  {warning}", "yellow")


def _print_confusion(trained: "Training", method: "Method") -> None:
    from lastream.values.part import UNKNOWN_CLASS

    counts = trained.confusion(method)
    names = (*trained.model.names, UNKNOWN_CLASS)
    title_width = max(map(len, (*names, method)))
    widths = [max(len(name), 5) + 2 for name in names]

    def row(title: str, cells: list[str]) -> str:
        return title.ljust(title_width) + "".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))

    say(row(method, list(names)), "bold")
    for truth in names:
        cells = [counts[truth, answer] for answer in names]
        if any(cells):
            say(row(truth, list(map(str, cells))))
    right = sum(counts[name, name] for name in names)
    say(f"{right:,} of {counts.total():,} right ({right / counts.total():.1%})\n")
