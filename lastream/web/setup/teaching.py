"""The parts that were shown, what was learned from them, and whether that still fits the job."""

from collections.abc import Collection, Sequence
from contextlib import closing
from itertools import islice

from lastream.config import Config
from lastream.config.sections import TAUGHT_SECTIONS
from lastream.config.version import KeyPath
from lastream.pipeline import Pipeline
from lastream.station.stills import Snapshot, Still
from lastream.teaching.defaults import LIVE_PARTS
from lastream.teaching.example import for_counting
from lastream.teaching.job_file import origin_of, stray_lines
from lastream.teaching.products import TeachingResults, learn_job
from lastream.teaching.samples import (
    MAX_KEPT_VIEWS,
    SAME_MOMENT_FRAMES,
    SAME_PLACE_DIAMETERS,
    Sample,
    SampleCollector,
    gather_stills,
)
from lastream.teaching.trial import try_on_stills
from lastream.teaching.triggered import with_layout
from lastream.values.errors import InputError
from lastream.web.setup.draft import Draft
from lastream.web.setup.limits import mean_diameters_px
from lastream.web.setup.player import Player

LIVE_BAD_PARTS = 20  # how many bad parts are taken from a belt at a time
LAYOUT_KEYS = ("expect_parts", "carrier")  # of `counting`, which teaching finds unless they are given


class TeachingState:
    """The parts that the user has shown, and the limits that were learned from them.

    No flag marks these as out of date. That is found by comparing the job with the one that they were shown under,
    so undoing a change makes them valid again.
    """

    def __init__(self, draft: Draft, player: Player, good: list[Snapshot], bad: list[Snapshot]) -> None:
        """`good` and `bad` are the piles of pictures, which the user fills."""
        self._draft = draft
        self._player = player
        self._good_pile = good
        self.bad_pictures = bad
        config = draft.config
        self.judges = bool(config.part or not config.part_model)  # as the user wants, whether taught yet or not
        self.several = bool(config.part and config.part.products)  # each size of part is a product
        self.example = None if config.part else config.part_model  # the part that the user pointed at
        self.given_layout = config.counting.model_dump(include=set(LAYOUT_KEYS), exclude_unset=True)
        self.samples: list[Sample] = []
        self.struck: set[Sample] = set()  # those that the user has struck out as bad
        self.stills: Sequence[Still] = ()  # in which the samples were seen; none for a belt
        self.diameters_px: dict[Sample, float] = {}  # of those that cannot be gauged
        self._results: TeachingResults = {}
        self._warnings: list[str] = []
        self._origin = ""  # the job's comment on when, and from what, it was taught
        self._shown_config = config
        self._shown_conditions = self._conditions()
        self._learned_examples = self._examples()

    @property
    def changes(self) -> list[str]:
        """The settings that have changed since the good parts were shown, which must then be shown again."""
        if not (self.judges and (self.samples or self._draft.config.part)):
            return []
        return [name for name, value in self._conditions().items() if value != self._shown_conditions[name]]

    @property
    def must_learn(self) -> bool:
        """Whether parts have been shown or struck out since the job last learned."""
        return bool(self.judges and self.samples and self._examples() != self._learned_examples)

    @property
    def results(self) -> TeachingResults:
        """What was learned of each product. It is empty while that is out of date."""
        return self._results if self.judges and not (self.changes or self.must_learn) else {}

    @property
    def remarks(self) -> list[str]:
        """The report on the teaching, for the page."""
        if not self.judges:
            return [f"{len(self.samples):,} parts seen."] if self.samples else []
        lines = list(self._warnings) if self.results else []
        for name, result in self.results.items():
            product_lines = [
                f"{result.used:,} parts used.",
                *result.proof.lines,
                *(f"Warning: {warning}" for warning in result.warnings),
                *stray_lines(result),
            ]
            lines += [f"{name}: {line}" if name else line for line in product_lines]
        return lines

    def set_purpose(self, judges: bool, several: bool) -> None:
        if judges and not self.judges:
            self._draft.resume_judging()
        elif self.judges and not judges:
            self._draft.stop_judging()
        self.judges = judges
        self.several = several

    def untaught_config(self) -> Config:
        """Return the job without what teaching replaces."""
        config = self._draft.config
        keys = config.counting.model_dump(exclude_unset=True, exclude=set(LAYOUT_KEYS))
        counting = type(config.counting).model_validate(keys | self.given_layout)
        return config.model_copy(update={**dict.fromkeys(TAUGHT_SECTIONS), "counting": counting})

    def show_good(self) -> None:
        """Collect the good parts from the feed or the pile and, if the job judges, learn from them."""
        config = self.untaught_config().model_copy(update={"part_model": None if self.several else self.example})
        stills = self._good_stills()
        samples, config = self._from_stills(stills, config) if stills else self._from_belt(config)
        if not samples:
            raise InputError("No part was seen whole, so the job is as it was. Check steps 2 and 3, and try again.")
        if not self.judges:
            config = for_counting(config, samples)
        self._draft.set_models(config)
        still_struck = self._struck_among(samples)
        lost = len(self.struck) - len(still_struck)
        self.samples = samples
        self.struck = still_struck
        self.stills = stills
        self._shown_config = config
        self._shown_conditions = self._conditions()
        self._warnings = []
        if lost > 0:
            self._warnings.append(f"Warning: struck out before, but not found among these parts: {lost:,}. Look again.")
        if self.judges:
            self.learn()

    def show_bad(self) -> None:
        """Collect bad parts from the belt, add them to the gallery as struck out, and learn again."""
        self._require_good_parts()
        collected = SampleCollector(self._shown_config, LIVE_BAD_PARTS)
        self._collect_from_belt(collected)
        self.samples = self.samples + collected.samples
        self.struck = self.struck | set(collected.samples)
        self.learn()

    def learn(self, dropped: Collection[KeyPath] = ()) -> None:
        """Write the taught recipe into the job. `dropped` are keys that the user set, and wants taught instead."""
        self._require_good_parts()
        results = self._fit() if self.must_learn else self._results
        had_deep_look = self._has_deep_look()
        self._results, removed = self._draft.teach(results, self._origin, dropped)
        self._learned_examples = self._examples()
        for name in removed:
            self._warnings.append(f"Warning: no part was of the size of {name or 'the old limits'}, which is removed.")
        if had_deep_look:
            self._warnings.append("Warning: the look is no longer deep. For that, use `lastream teach --deep`.")

    def _struck_among(self, samples: Sequence[Sample]) -> set[Sample]:
        """Return the new samples that are of parts which the user had struck out."""
        if self._player.feed.is_live and not self._good_pile:  # a camera shows other parts each time
            return set()
        return {new for new in samples for old in self.struck if _is_same_part(old, new)}

    def _fit(self) -> TeachingResults:
        self._player.progress = "Learning"
        config = self._shown_config
        good = [sample for sample in self.samples if sample not in self.struck]
        bad = [sample for sample in self.samples if sample in self.struck]
        if not good:
            raise InputError("Every part is struck out, so there is nothing to learn.")
        results = learn_job(good, config, self.several, bad)
        results = try_on_stills(results, config, self.bad_pictures)
        self.diameters_px = self.diameters_px | mean_diameters_px(results)
        self._origin = origin_of(self._player.feed.name)
        return results

    def _require_good_parts(self) -> None:
        if not self.judges:
            raise InputError("This job only counts, so it learns no limits.")
        if changes := self.changes:
            raise InputError(f"The good parts were shown before a change to {listed(changes)}. Show them again.")
        if not self.samples:
            raise InputError("Show good parts first, in step 5.")

    def _has_deep_look(self) -> bool:
        recipes = self._draft.config.part.by_product.values() if self._draft.config.part else ()
        return any(recipe.appearance and recipe.appearance.model.weights_sha256 for recipe in recipes)

    def _conditions(self) -> dict[str, object]:
        """Return every setting that the good parts' measurements depend on, under its name in messages."""
        config = self._draft.config
        return {
            "the exposure": (config.source.exposure_ms, config.source.gain_db),
            "the mode": (config.counting.mode, self._player.is_stills),
            "the number of parts": config.counting.expect_parts,
            "the region": config.counting.region,
            "the line": config.counting.line,
            "the part": self.example,
            "the size": config.calibration,
            "what the job does": (self.judges, self.several),
            "the good pictures": _by_identity(self._good_pile),
        }

    def _examples(self) -> tuple[object, ...]:
        """Return a copy of all the examples that the recipe is learned from, to compare with later."""
        return list(self.samples), set(self.struck), _by_identity(self.bad_pictures)

    def _good_stills(self) -> Sequence[Still]:
        """Return the pictures of good parts. There are none if the parts come on a belt."""
        player = self._player
        if self._good_pile and player.takes_snapshots:
            return list(self._good_pile)
        if player.takes_snapshots:
            raise InputError("Put a good part in the nest and take a picture, for 20 parts or more.")
        if player.is_triggered and not player.feed.stills:
            with closing(player.frames()) as frames:
                return [Snapshot(f"trigger {frame.index}", frame) for frame in islice(frames, LIVE_PARTS)]
        return player.feed.stills if player.is_stills or player.is_triggered else ()

    def _from_stills(self, stills: Sequence[Still], config: Config) -> tuple[list[Sample], Config]:
        config = with_layout(config, stills, self.several)
        samples, errors = gather_stills(stills, config, MAX_KEPT_VIEWS, self.several)
        if errors and not samples:
            raise errors[0]
        return samples, config

    def _from_belt(self, config: Config) -> tuple[list[Sample], Config]:
        wanted = LIVE_PARTS if self._player.feed.is_live else MAX_KEPT_VIEWS
        collected = SampleCollector(config, wanted, all_objects=self.judges)
        pipeline = self._collect_from_belt(collected)
        models = {"part_model": None if self.several else pipeline.part_model, "scene": pipeline.scene_model}
        return collected.samples, config.model_copy(update=models)

    def _collect_from_belt(self, collected: SampleCollector) -> Pipeline:
        """Play the feed until there are enough samples, and return the pipeline that it ran through."""
        pipeline = Pipeline(collected.job)
        for part in self._player.parts(pipeline, lambda: collected.has_enough):
            collected.write(part)
        return pipeline


def listed(names: Sequence[str]) -> str:
    """Join one or more names as a sentence would.

    >>> listed(["a", "b", "c"])
    'a, b and c'
    """
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _by_identity(pictures: Sequence[Snapshot]) -> dict[int, Snapshot]:
    """Return a copy of a pile that can be compared with another by ==, which arrays cannot."""
    return {id(picture): picture for picture in pictures}


def _is_same_part(old: Sample, new: Sample) -> bool:
    """Return whether two readings of the same pictures have these samples at one place."""
    if old.place.still or new.place.still:
        is_same_picture = str(old.place.still) == str(new.place.still)
    else:
        is_same_picture = abs(old.place.frame - new.place.frame) <= SAME_MOMENT_FRAMES
    return is_same_picture and abs(old.place.position - new.place.position) < SAME_PLACE_DIAMETERS * new.diameter_px
