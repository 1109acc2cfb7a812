"""How far a rank has come in an epoch of a mix of streams, and its form in a saved state."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

from unisample.plans.mixing.recipe import Recipe
from unisample.sampling.state import damaged, whole_number
from unisample.streams.blend import Mark
from unisample.streams.reader import Bookmark

Marks = tuple[Mark | None, ...]


class Position(NamedTuple):
    """A place in an epoch. Lanes that read everything share one mark; others have one each.

    Attributes:
        starts: the marks that the epoch began after; None to read up to it from the run's start.
        marks: the marks after the last batch delivered.
        steps: the batches delivered; 0 once the epoch is done, when ranks may differ in them.
        lane: the lane whose turn it is.
        done: whether the epoch is finished.
        cut_short: whether an earlier epoch was left unfinished.
        rank: whose marks these are; 0 where all ranks have the same.
    """

    starts: Marks
    marks: Marks
    steps: int = 0
    lane: int = 0
    done: bool = False
    cut_short: bool = False
    rank: int = 0

    def following(self) -> Position:
        """The start of the next epoch, in which sources that carry on go on from here."""
        cut_short = self.cut_short or not self.done
        return Position(self.marks, self.marks, cut_short=cut_short, rank=self.rank)


def write_position(position: Position) -> dict[str, Any]:
    """The position as JSON, if the sources' own states are."""

    def plain(mark: Mark | None) -> list[Any] | None:
        if mark is None:
            return None
        return [*mark[:3], list(mark.dropped), [copy.deepcopy(list(b)) for b in mark.bookmarks]]

    marks = {"starts": position.starts, "marks": position.marks}
    return {**position._asdict(), **{name: list(map(plain, m)) for name, m in marks.items()}}


def read_position(saved: Any, epoch: int, lanes: int, recipe: Recipe) -> Position:
    """The position in a state, checked."""

    def row(value: Any, length: int | None = None) -> list[Any]:
        if not isinstance(value, (list, tuple)) or length not in (None, len(value)):
            raise damaged("position", value)
        return list(value)

    def whole(values: list[Any]) -> list[int]:
        return [whole_number("position", value) for value in values]

    def bookmark(value: Any) -> Bookmark:
        pass_number, taken, saved_at = whole(row(value, 4)[:3])
        if saved_at > taken:
            raise damaged("position", value)
        return Bookmark(pass_number, taken, saved_at, copy.deepcopy(value[3]))

    def mark(value: Any) -> Mark | None:
        if value is None:
            return None
        at, taken, drawn = whole(row(value, 5)[:3])
        dropped = whole(row(value[3]))
        droppable = recipe.drawn if recipe.until == "each_once" else []
        too_far = isinstance(recipe.until, int) and taken > recipe.until
        if at > epoch or too_far or sorted(dropped) != sorted({*dropped} & {*droppable}):
            raise damaged("position", value)
        bookmarks = tuple(map(bookmark, row(value[4], len(recipe.sources))))
        return Mark(at, taken, drawn, tuple(dropped), bookmarks)

    if not isinstance(saved, dict) or set(saved) != set(Position._fields):
        raise damaged("position", saved)
    starts, marks = (tuple(map(mark, row(saved[name], lanes))) for name in ("starts", "marks"))
    steps, lane, rank = whole([saved["steps"], saved["lane"], saved["rank"]])
    if lane >= lanes or not all(isinstance(saved[name], bool) for name in ("done", "cut_short")):
        raise damaged("position", saved)
    return Position(starts, marks, steps, lane, saved["done"], saved["cut_short"], rank)
