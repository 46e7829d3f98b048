"""The data loaders, and the sample on which one failed."""

from typing import Any

from torch.utils.data import DataLoader

from ..._host.sites import Site
from ..._host.tracebacks import error_chain
from ..._recorder import samples
from ..._recorder.loaders import batching
from ..._scene.live_frames import chain_positions, variables
from ..._scene.scene import Scene
from ..._scene.variable_names import quote
from ..._scene.visible_values import live_instances
from ..._values import peek

_MAX_LOADERS = 8


def loaders(scene: Scene) -> list[dict[str, Any]]:
    """The recorder's come first: a loader built in the `for` line is gone by now."""
    if scene.exception is None:
        return []
    observer = scene.observer
    found: list[Any] = list(reversed(observer.loaders)) if observer else []
    if scene.options.may_run_user_code:
        live = live_instances(DataLoader)[:_MAX_LOADERS]
        found += [batching(loader, any_sampler=True) for loader in live]
    return [each for index, each in enumerate(found) if each and each not in found[:index]]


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
