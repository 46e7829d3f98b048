"""Collectives as table rows: one rank's last ones, and all ranks' side by side."""

from __future__ import annotations

from dataclasses import dataclass

from .._diagnosis.across_ranks.alignment import Alignment, Lane
from .._records.collectives import Collective, Collectives, Purpose
from . import trails, wording

_ROWS_BEFORE, _ROWS_AFTER = 6, 4
_MOST_COLUMNS = 6
_MOST_TENSORS = 3
_MOST_OWN_ROWS = 200
_PURPOSES: dict[Purpose | None, str] = {
    "model-check": "DDP's check of the models",
    "weights": "DDP's weights",
    "buffers": "DDP's buffers",
    "buckets": "DDP's bucket order",
    "gradients": "DDP's gradients",
}


@dataclass(frozen=True)
class Cell:
    # The collective's name; for a rank without one there, what is known instead.
    op: str
    is_call: bool = False
    tensors: str = ""
    purpose: str = ""
    place: str = ""
    is_unfinished: bool = False

    def __str__(self) -> str:
        tensors = self.tensors and f"of {self.tensors}"
        return " ".join(filter(None, (self.op, tensors, self.place and f"at {self.place}")))


@dataclass(frozen=True)
class Column:
    ranks: list[int]
    # By the collective's number.
    cells: dict[int, Cell]


@dataclass(frozen=True)
class SideBySide:
    alignment: Alignment
    numbers: list[int]
    columns: list[Column]
    # The ranks of the columns for which there was no room.
    others: list[int]

    def row(self, number: int) -> list[Cell]:
        """A single cell where every rank did the same."""
        cells = [column.cells[number] for column in self.columns]
        return cells[:1] if len(set(cells)) == 1 and not self.others else cells


def side_by_side(alignment: Alignment) -> SideBySide:
    """The rows around the parting, else the last ones. Ranks that agree in these share a column."""
    parting = alignment.parts_at
    before = [number for number in alignment.numbers if parting is None or number < parting]
    numbers = before[-_ROWS_BEFORE:] + alignment.numbers[len(before) :][:_ROWS_AFTER]
    alike: dict[tuple[Cell, ...], list[int]] = {}
    for lane in alignment.lanes:
        alike.setdefault(tuple(_cell_at(lane, n) for n in numbers), []).extend(lane.ranks)
    columns = [
        Column(sorted(ranks), dict(zip(numbers, cells, strict=True)))
        for cells, ranks in alike.items()
    ]
    shown = _most_telling(columns, parting)
    others = (rank for column in columns if column not in shown for rank in column.ranks)
    return SideBySide(alignment, numbers, shown, sorted(others))


def _most_telling(columns: list[Column], parting: int | None) -> list[Column]:
    """One for each thing done at the parting before any second: the commonest, then the rarest."""
    by_size = sorted(columns, key=lambda column: len(column.ranks))
    firsts: dict[Cell | None, Column] = {}
    for column in (*by_size[-1:], *by_size):
        firsts.setdefault(column.cells.get(parting or 0), column)
    chosen = {column.ranks[0]: column for column in (*firsts.values(), *by_size)}
    return [chosen[rank] for rank in sorted(list(chosen)[:_MOST_COLUMNS])]


def at_the_parting(alignment: Alignment) -> list[tuple[Cell, list[int]]]:
    """What was done there and by which ranks, the commonest first."""
    alike: dict[str, tuple[Cell, list[int]]] = {}
    for lane in alignment.lanes if alignment.parts_at is not None else ():
        cell = _cell_at(lane, alignment.parts_at or 0)
        alike.setdefault(str(cell), (cell, []))[1].extend(lane.ranks)
    done = ((cell, sorted(ranks)) for cell, ranks in alike.values())
    return sorted(done, key=lambda pair: -len(pair[1]))


def own_rows(record: Collectives | None) -> list[tuple[Collective, Cell]]:
    """Newest first."""
    if record is None:
        return []
    return [(call, _cell(call, record)) for call in reversed(record.calls[-_MOST_OWN_ROWS:])]


def _cell_at(lane: Lane, number: int) -> Cell:
    if number in lane.calls:
        return _cell(lane.calls[number], lane.record)
    return Cell("not called" if lane.never_started(number) else "not recorded")


def _cell(call: Collective, record: Collectives) -> Cell:
    pairs = list(zip(call.dtypes, call.sizes, strict=False))
    tensors = [wording.clip(kind, 20) + wording.shape(size) for kind, size in pairs[:_MOST_TENSORS]]
    if pairs[_MOST_TENSORS:]:
        tensors.append(f"{len(pairs) - _MOST_TENSORS:,} more")
    if call.root is not None:
        tensors.append(f"root {call.root}")
    places = [trails.place(site) for site in record.stack_of(call)[-1:]]
    steps = [] if call.step is None else [f"step {call.step}"]
    return Cell(
        op=wording.clip(call.op, 60) or "a collective",
        is_call=True,
        tensors=", ".join(tensors),
        purpose=_PURPOSES.get(call.purpose, ""),
        place=", ".join([*places, *steps]),
        is_unfinished=call.completed is False,
    )
