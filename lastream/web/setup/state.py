"""All that the page shows but the picture, and messages in the page's words."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import ValidationError

from lastream.config.revision import KeyPath
from lastream.teaching.samples import Sample
from lastream.values.errors import LastreamError
from lastream.web.setup.limits import expected_yield, limits_of
from lastream.web.setup.preview import card_of
from lastream.web.setup.steps import Steps
from lastream.web.setup.teaching import Teaching, listed

# The steps' messages name the commands' options.
OPTIONS = {
    "The box of --example": "The box",
    "point at one with --example": "point at one in step 3",
    "add --products": "tick 'several sizes'",
    "show it with --bad": "strike it out",
    "--outer-mm": "the outer diameter",
    "--inner-mm": "the bore",
    "--part-height-mm": "the part's height",
    "--camera-distance-mm": "the camera's distance",
}

_cards: WeakKeyDictionary[Sample, str | None] = WeakKeyDictionary()


def describe(steps: Steps) -> dict[str, Any]:
    feed, draft, teaching, trial = steps.feed, steps.draft, steps.teaching, steps.trial
    config, modbus = draft.config, draft.config.outputs.modbus
    said = {"size": ["The job is calibrated already."] if draft.job.calibration else []}
    said |= steps.said | {"teach": teaching.remarks}
    limits = limits_of(config, teaching.results, teaching.diameters_px)
    expected = expected_yield(config, teaching.results, teaching.diameters_px)
    return {
        "source": {"name": feed.name, "is_live": feed.is_live, "is_folder": bool(feed.stills)},
        "is_stills": steps.player.is_stills,
        "takes_snapshots": steps.player.takes_snapshots,
        "exposure": config.source.model_dump(include={"exposure_ms", "gain_db"}),
        "counting": config.counting.model_dump(mode="json"),
        "given_parts": teaching.given_layout.get("expect_parts"),
        "master": steps.master_sizes,
        "purpose": {"judges": teaching.judges, "several": teaching.several},
        "plc": modbus and modbus.model_dump(),
        "said": {step: [for_the_page(line) for line in lines] for step, lines in said.items()},
        "piles": {name: len(pile) for name, pile in steps.piles.items()},
        "gallery": [] if teaching.changes or not teaching.judges else _gallery(teaching),
        "changes": teaching.changes and listed(teaching.changes),
        "must_learn": teaching.must_learn and not teaching.changes,
        "is_taught": bool(teaching.results),
        "own_keys": _key_names(draft.own_keys),
        "limits": [limit._asdict() | {"is_own": limit.path in draft.own_keys} for limit in limits],
        "yield": expected and expected._asdict(),
        "trial": trial and {"lines": trial.lines, "rejects": trial.rejects},
        "doubts": steps.doubts,
        "job": {
            "name": draft.path.stem,
            "path": str(draft.path),
            "text": draft.text,
            "judges": draft.job.judges,
            "is_numbered": draft.is_numbered,
            "has_file": draft.has_file,
            "is_saved": draft.is_saved and not teaching.must_learn,
            "id": draft.job.id,
        },
    }


def in_words(error: LastreamError | ValidationError) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{' '.join(map(str, problem['loc'])).replace('_', ' ')}: {problem['msg']}."
    return for_the_page(str(error))


def for_the_page(text: str) -> str:
    for option, words in OPTIONS.items():
        text = text.replace(option, words)
    return text


def _key_names(paths: Sequence[KeyPath]) -> list[str]:
    keys = (path[3:] if path[1] == "products" else path[1:] for path in paths)
    return list(dict.fromkeys(" ".join(each).replace("_", " ") for each in keys))


def _gallery(teaching: Teaching) -> list[dict[str, Any]]:
    left_out = {stray.name: stray.why for result in teaching.results.values() for stray in result.strays}
    gallery = []
    for number, sample in enumerate(teaching.samples):
        if sample.view:
            if sample not in _cards:
                _cards[sample] = card_of(sample.view.image)
            about = {"struck": sample in teaching.struck, "left_out": left_out.get(sample.name, "")}
            gallery.append({"number": number, "name": sample.name, "picture": _cards[sample]} | about)
    return gallery
