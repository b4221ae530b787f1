"""Drops the further matches of a part that was found more than once, as it is where tiles overlap."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Match = TypeVar("Match")


def without_duplicates(best_first: Iterable[Match], is_same_part: Callable[[Match, Match], bool]) -> list[Match]:
    """Return the best match of each part. `is_same_part` is given a match, and then a better one."""
    kept: list[Match] = []
    for match in best_first:
        if not any(is_same_part(match, better) for better in kept):
            kept.append(match)
    return kept
