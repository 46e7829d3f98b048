"""Finds the collectives between a pass's calls that only serve a log, as `sync_dist=True` does."""

from types import FunctionType

from .._recorder.held import Held
from .._recorder.passes import Event
from .._torch import trees


def without_side_collectives(events: dict[int, Event], goal: int) -> dict[int, Event]:
    """Less the collectives that were given no tensor which the `goal` event went on to use."""
    needed, wanted, kept = {goal}, set[object](), {}
    for index, event in reversed(events.items()):
        if _is_collective(event) and index not in needed and wanted.isdisjoint(_tensors(event)):
            continue
        kept[index] = event
        if index in needed or _is_collective(event):
            needed.update(link.event for link in event.links())
            wanted.update(_tensors(event))
    return dict(reversed(kept.items()))


def _is_collective(event: Event) -> bool:
    function = event.target()
    return type(function) is FunctionType and function.__module__.startswith("torch.distributed")


def _tensors(event: Event) -> list[object]:
    held = trees.flatten((event.noted_args, event.noted_kwargs), Held)
    return [*((link.event, link.position) for link in event.links()), *map(id, held)]
