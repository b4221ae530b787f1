"""Describes the set-up to its page as JSON, and rewords messages in the page's terms."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import ValidationError

from lastream.config.version import KeyPath
from lastream.teaching.samples import Sample
from lastream.values.errors import LastreamError
from lastream.web.setup.limits import expected_yield, limit_charts
from lastream.web.setup.preview import data_url_of
from lastream.web.setup.recipe import split_product
from lastream.web.setup.steps import Steps
from lastream.web.setup.teaching import TeachingState, listed

# The steps share their messages with the commands. These replace the commands' options in them.
PAGE_TERMS = {
    "The box of --example": "The box",
    "point at one with --example": "point at one in step 3",
    "add --products": "tick 'several sizes'",
    "show it with --bad": "strike it out",
    "Calibrate with `lastream calibrate board` first, and give that file with --calibration": "Measure a board first",
    "start with `lastream calibrate board`": "measure a board first",
    "set counting.region or the detector's radii in --config": "draw a region round it in step 2",
    "the --belt picture": "the first picture",
    "--pitch-mm": "the pitch",
    "--outer-mm": "the outer diameter",
    "--inner-mm": "the bore",
    "--part-height-mm": "the part's height",
    "--camera-distance-mm": "the camera's distance",
}

_thumbnails: WeakKeyDictionary[Sample, str | None] = WeakKeyDictionary()


def describe(steps: Steps) -> dict[str, Any]:
    """Return the JSON of all that the page shows but the picture."""
    feed = steps.feed
    draft = steps.draft
    teaching = steps.teaching
    trial = steps.trial
    config = draft.config
    modbus = config.outputs.modbus
    messages = {"size": ["The job is calibrated already."] if draft.job.calibration else []}
    messages |= steps.messages | {"teach": teaching.remarks}
    limits = limit_charts(config, teaching.results, teaching.diameters_px)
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
        "plc": modbus.model_dump() if modbus else None,
        "messages": {step: [in_page_terms(line) for line in lines] for step, lines in messages.items()},
        "piles": {name: len(pile) for name, pile in steps.piles.items()},
        "gallery": [] if teaching.changes or not teaching.judges else _gallery(teaching),
        "changes": listed(teaching.changes) if teaching.changes else "",
        "must_learn": teaching.must_learn and not teaching.changes,
        "is_taught": bool(teaching.results),
        "user_keys": _key_names(draft.user_keys),
        "limits": [limit._asdict() | {"is_set_by_user": limit.path in draft.user_keys} for limit in limits],
        "yield": expected._asdict() if expected else None,
        "trial": {"lines": trial.lines, "rejects": trial.rejects} if trial else None,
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


def error_for_page(error: LastreamError | ValidationError) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        field = " ".join(map(str, problem["loc"])).replace("_", " ")
        return f"{field}: {problem['msg']}."
    return in_page_terms(str(error))


def in_page_terms(text: str) -> str:
    for option, words in PAGE_TERMS.items():
        text = text.replace(option, words)
    return text


def _key_names(paths: Sequence[KeyPath]) -> list[str]:
    """Return the names of these keys in words, each once however many products have it."""
    names = []
    for path in paths:
        _, keys = split_product(path)
        names.append(" ".join(keys).replace("_", " "))
    return list(dict.fromkeys(names))


def _gallery(teaching: TeachingState) -> list[dict[str, Any]]:
    left_out = {stray.name: stray.why for result in teaching.results.values() for stray in result.strays}
    gallery = []
    for number, sample in enumerate(teaching.samples):
        if not sample.view:
            continue
        if sample not in _thumbnails:
            _thumbnails[sample] = data_url_of(sample.view.image)
        gallery.append(
            {
                "number": number,
                "name": sample.name,
                "picture": _thumbnails[sample],
                "struck": sample in teaching.struck,
                "left_out": left_out.get(sample.name, ""),
            }
        )
    return gallery
