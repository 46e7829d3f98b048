"""The data loaders, and the sample on which one failed."""

from typing import Any

from torch.utils.data import DataLoader

from ..._tracing import samples
from ..._tracing.sites import Site, is_user_file
from ..._tracing.tracebacks import error_chain
from ..._values import peek
from ..live_frames import chain_positions, variables
from ..scene import Scene
from ..surroundings import live_instances
from ..variable_names import quote

_MAX_LOADERS = 8


def loaders(scene: Scene) -> list[dict[str, Any]]:
    if scene.exception is None:
        return []
    found = []
    for loader in live_instances(DataLoader)[:_MAX_LOADERS]:
        batching = peek.attributes(peek.attributes(loader).get("batch_sampler"))
        size = batching.get("batch_size")
        count = _length(batching.get("sampler"), loader, scene) if type(size) is int else None
        if count is not None:
            drop_last = batching.get("drop_last") is True
            found.append({"samples": count, "batch_size": size, "drop_last": drop_last})
    return found


def _length(sampler: Any, loader: Any, scene: Scene) -> int | None:
    counters = (sampler, peek.attributes(loader).get("dataset"))
    if not scene.options.may_run_user_code and any(map(_has_users_length, counters)):
        return None
    try:
        return len(sampler)
    except Exception:  # An iterable dataset, or whatever the user's `__len__` raises.
        return None


def _has_users_length(value: Any) -> bool:
    code = getattr(peek.class_attribute(type(value), "__len__"), "__code__", None)
    return code is not None and is_user_file(code.co_filename)


def failed_sample(scene: Scene) -> dict[str, Any] | None:
    note = _workers_note(scene)
    for error in error_chain(scene.exception):
        note = note or samples.describe(error, scene.redactor)
    if note is None:
        return None
    frames = [{**each, "site": quote(Site(*each["site"]), scene)} for each in note["frames"]]
    return {**note, "frames": frames}


def _workers_note(scene: Scene) -> dict[str, Any] | None:
    for position in chain_positions(scene.exception):
        if position.function == "reraise":
            note = peek.attributes(variables(position.frame).get("self")).get(samples.NOTE)
            if type(note) is dict:
                return note
    return None
