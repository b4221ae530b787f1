"""The parts that were shown, what was learned from them, and whether that still fits the job."""

from collections.abc import Collection, Sequence
from contextlib import closing
from itertools import islice

from lastream.config import Config
from lastream.config.revision import KeyPath
from lastream.config.sections import TAUGHT
from lastream.pipeline import Pipeline
from lastream.station.stills import Snapshot, Still
from lastream.teaching.defaults import LIVE_PARTS
from lastream.teaching.example import for_counting
from lastream.teaching.job_file import origin_of, stray_lines
from lastream.teaching.products import TeachingResults, learn_job
from lastream.teaching.samples import MOST_VIEWS, Sample, Samples, gather_stills
from lastream.teaching.trial import try_on_stills
from lastream.teaching.triggered import with_layout
from lastream.values.errors import InputError
from lastream.web.setup.draft import Draft
from lastream.web.setup.limits import mean_diameters_px
from lastream.web.setup.player import Player

LIVE_BAD_PARTS = 20
LAYOUT_KEYS = ("expect_parts", "carrier")  # of `counting`, which teaching finds unless they are given
SAME_PLACE, SAME_MOMENT = 0.35, 2  # in diameters and in frames, for a part that is seen a second time


class Teaching:
    """Nothing here is marked by hand as out of date. That is read from the job, so undoing a change unmarks it too."""

    def __init__(self, draft: Draft, player: Player, good: list[Snapshot], bad: list[Snapshot]) -> None:
        """`good` and `bad` are the piles of pictures, which the user fills."""
        self._draft, self._player, self._good_pile, self.bad_pictures = draft, player, good, bad
        config = draft.config
        self.judges = bool(config.part or not config.part_model)  # as the user wants, whether taught yet or not
        self.several = bool(config.part and config.part.products)
        self.example = None if config.part else config.part_model  # it says which objects are the part
        self.given_layout = config.counting.model_dump(include=set(LAYOUT_KEYS), exclude_unset=True)
        self.samples: list[Sample] = []
        self.struck: set[Sample] = set()
        self.stills: Sequence[Still] = ()  # in which the samples were seen; none for a belt
        self.diameters_px: dict[Sample, float] = {}
        self._results: TeachingResults = {}
        self._remarks: list[str] = []
        self._origin = ""
        self._shown_with = config
        self._shown_under = self._conditions()
        self._learned_from = self._material()

    @property
    def changes(self) -> list[str]:
        """What has changed since the good parts were shown, so that they must be shown again."""
        if not (self.judges and (self.samples or self._draft.config.part)):
            return []
        return [name for name, value in self._conditions().items() if value != self._shown_under[name]]

    @property
    def must_learn(self) -> bool:
        """Parts were shown or struck out that the job does not know of."""
        return bool(self.judges and self.samples and self._material() != self._learned_from)

    @property
    def results(self) -> TeachingResults:
        """None while they are out of date."""
        return self._results if self.judges and not (self.changes or self.must_learn) else {}

    @property
    def remarks(self) -> list[str]:
        if not self.judges:
            return [f"{len(self.samples):,} parts seen."] if self.samples else []
        lines = list(self._remarks) if self.results else []
        for name, result in self.results.items():
            own = [f"{result.used:,} parts used.", *result.proof.lines]
            own += [*(f"Warning: {each}" for each in result.warnings), *stray_lines(result)]
            lines += [f"{name}: {line}" if name else line for line in own]
        return lines

    def choose(self, judges: bool, several: bool) -> None:
        if judges and not self.judges:
            self._draft.resume_judging()
        elif self.judges and not judges:
            self._draft.stop_judging()
        self.judges, self.several = judges, several

    def plain_config(self) -> Config:
        """The job, less what teaching replaces."""
        config = self._draft.config
        keys = config.counting.model_dump(exclude_unset=True, exclude=set(LAYOUT_KEYS))
        counting = type(config.counting).model_validate(keys | self.given_layout)
        return config.model_copy(update={**dict.fromkeys(TAUGHT), "counting": counting})

    def show_good(self) -> None:
        config = self.plain_config().model_copy(update={"part_model": None if self.several else self.example})
        stills = self._good_stills()
        samples, config = self._from_stills(stills, config) if stills else self._from_belt(config)
        if not samples:
            raise InputError("No part was seen whole, so the job is as it was. Check steps 2 and 3, and try again.")
        if not self.judges:
            config = for_counting(config, samples)
        self._draft.take_models(config)
        # A camera shows other parts each time.
        is_same_material = bool(self._good_pile) or not self._player.feed.is_live
        found = {new for new in samples for old in self.struck if is_same_material and _is_same_part(old, new)}
        lost = len(self.struck) - len(found)
        self.samples, self.struck, self.stills = samples, found, stills
        self._shown_with, self._shown_under = config, self._conditions()
        self._remarks = [f"Warning: {lost:,} struck out before are not among these. Look again."] * (lost > 0)
        if self.judges:
            self.learn()

    def show_bad(self) -> None:
        """Bad parts that ride the belt join the gallery, struck out."""
        self._require_good_parts()
        seen = Samples(self._shown_with, LIVE_BAD_PARTS)
        for part in self._player.parts(Pipeline(seen.job), lambda: seen.enough):
            seen.write(part)
        self.samples, self.struck = self.samples + seen.samples, self.struck | {*seen.samples}
        self.learn()

    def learn(self, dropped: Collection[KeyPath] = ()) -> None:
        """`dropped` are keys that a person set, and now wants taught."""
        self._require_good_parts()
        results = self._fit() if self.must_learn else self._results
        had_deep_look = self._has_deep_look()
        self._results, gone = self._draft.teach(results, self._origin, dropped)
        self._learned_from = self._material()
        for name in gone:
            self._remarks.append(f"Warning: no part was of the size of {name or 'the old limits'}, which is removed.")
        if had_deep_look:
            self._remarks.append("Warning: the look is no longer deep. For that, use `lastream teach --deep`.")

    def _fit(self) -> TeachingResults:
        self._player.progress, config = "Learning", self._shown_with
        good = [sample for sample in self.samples if sample not in self.struck]
        bad = [sample for sample in self.samples if sample in self.struck]
        if not good:
            raise InputError("Every part is struck out, so there is nothing to learn.")
        results = try_on_stills(learn_job(good, config, self.several, bad), config, self.bad_pictures)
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
        """All that the measuring of the good parts depends on, by the words in which the user is told of it."""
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

    def _material(self) -> tuple[object, ...]:
        return list(self.samples), set(self.struck), _by_identity(self.bad_pictures)

    def _good_stills(self) -> Sequence[Still]:
        """None for a belt."""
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
        samples, errors = gather_stills(stills, config, MOST_VIEWS, self.several)
        if errors and not samples:
            raise errors[0]
        return samples, config

    def _from_belt(self, config: Config) -> tuple[list[Sample], Config]:
        seen = Samples(config, LIVE_PARTS if self._player.feed.is_live else MOST_VIEWS, all_objects=self.judges)
        pipeline = Pipeline(seen.job)
        for part in self._player.parts(pipeline, lambda: seen.enough):
            seen.write(part)
        models = {"part_model": None if self.several else pipeline.part_model, "scene": pipeline.scene_model}
        return seen.samples, config.model_copy(update=models)


def listed(names: Sequence[str]) -> str:
    """
    >>> listed(["a", "b", "c"])
    'a, b and c'
    """
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _by_identity(pictures: Sequence[Snapshot]) -> dict[int, Snapshot]:
    """A copy of a pile that can be compared with another, as images cannot."""
    return {id(picture): picture for picture in pictures}


def _is_same_part(old: Sample, new: Sample) -> bool:
    (old_still, old_frame, old_position), (still, frame, position) = old.place, new.place
    is_same_picture = str(old_still) == str(still) if old_still or still else abs(old_frame - frame) <= SAME_MOMENT
    return is_same_picture and abs(old_position - position) < SAME_PLACE * new.diameter_px
