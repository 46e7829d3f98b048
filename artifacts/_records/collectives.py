"""data/collectives.json. It has no rank and no clock time, so ranks that agree write the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .fields import SectionRecord, sparse, sparse_factory
from .site import Site

# What DDP starts a collective for.
Purpose = Literal["model-check", "weights", "buffers", "buckets", "gradients"]
# `batches-at-end` is what `batch` stood at when that place last met the loader's end.
Activity = Literal["collective", "forward", "backward", "batch", "loader-end", "batches-at-end"]


@dataclass
class Collective:
    # The name of its group.
    group: str = ""
    # Its place among the group's collectives, from 1. Sends and receives are not counted.
    number: int = 0
    # As `torch.distributed` calls it. Empty if native code started it, and its record was lost.
    op: str = ""
    purpose: Purpose | None = sparse(None)
    # Of the tensors that must be alike on every rank. Empty if there are none, or it is not known.
    sizes: list[list[int]] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    # The rank that sends or receives for all, as `src` or `dst` names it.
    root: int | None = sparse(None)
    # An index into `stacks`.
    stack: int | None = None
    step: int | None = None
    # None if that is not known.
    completed: bool | None = None


@dataclass
class Group:
    name: str = ""
    backend: str = ""
    # None for every rank of the run.
    ranks: list[int] | None = None
    # How many collectives this rank has started in it.
    total: int = 0
    # The rank died inside a call that starts several, so `total` may be too low.
    is_open: bool = sparse(False)


@dataclass
class Tally:
    """How often one place called DDP or backward, got a batch, or came to a loader's end."""

    activity: Activity = "collective"
    stack: int | None = None
    count: int = 0


@dataclass
class WrappedParameter:
    name: str = ""
    shape: list[int] = field(default_factory=list)
    dtype: str = ""
    kind: Literal["trainable", "frozen", "buffer"] = "trainable"


@dataclass
class Collectives(SectionRecord):
    section = "collectives"

    groups: list[Group] = field(default_factory=list)
    # The last ones, oldest first.
    calls: list[Collective] = field(default_factory=list)
    # The user's frames, outermost first, without their `code`.
    stacks: list[list[Site]] = field(default_factory=list)
    tallies: list[Tally] = sparse_factory(list)
    # What DDP was last given, if the rank ended before it trained.
    wrapped: list[WrappedParameter] = sparse_factory(list)
    # Whole seconds between the start of the last collective and that of the one before.
    seconds_before_last: int = sparse(0)
    # Why a source was not read.
    note: str = sparse("")

    def stack_of(self, entry: Collective | Tally) -> tuple[Site, ...]:
        """Its last item is the user's line. Empty if no frame of the user's was seen."""
        index = -1 if entry.stack is None else entry.stack
        return tuple(self.stacks[index]) if 0 <= index < len(self.stacks) else ()
