"""Follows weights that got no gradient forward through a tape, to where they miss the loss."""

from collections.abc import Iterable

from ..._containment import Unavailable
from ..._host.sites import Site
from ..._playback.playback import Playback
from ..._playback.playbacks import Playbacks
from ..._playback.tape import Call, Tape, Value
from ..._records.clues import Clues, ModelPart
from ..._records.tape import DeadEnd
from ..._scene.scene import Scene
from ..._scene.variable_names import quote

_MAX_PARTS = 4
_SCALINGS = ("mul", "div", "truediv", "to", "float", "clone")


def dead_ends(scene: Scene, playbacks: Playbacks, seconds: float) -> list[DeadEnd]:
    """For DDP's unused parameters, in the pass of the last backward."""
    reduction = (scene.result(Clues) or Clues()).reduction
    if reduction is None or reduction.problem != "unused":
        return []
    try:
        tape = _last_with_a_loss(scene, playbacks, seconds)
    except Unavailable:
        return []
    found = (_dead_end(tape, part, scene) for part in reduction.parts[:_MAX_PARTS])
    return [end for end in found if end is not None]


def _last_with_a_loss(scene: Scene, playbacks: Playbacks, seconds: float) -> Tape:
    observer, tape = scene.observer, playbacks.last
    before = None if observer is None else observer.previous
    if tape is not None and tape.loss is None and before is not None and before.loss is not None:
        last = playbacks.playbacks[tape]
        tape = Playback(before, last.names, last.variables).run(seconds)
    if tape is None or tape.loss is None:
        raise Unavailable("the pass of the last backward is gone")
    return tape


def _dead_end(tape: Tape, part: ModelPart, scene: Scene) -> DeadEnd | None:
    """None if the playback went another way than the run, so that the loss does depend on it."""
    assert tape.loss is not None
    weights = [value for value in tape.values if value.name in part.parameters]
    calls, reached = _downstream(tape, weights, past_cuts=False)
    if tape.loss in reached:
        return None
    loss_site = quote(_site_of_loss(tape.loss), scene)
    if not calls:
        return DeadEnd(part.path, "unused", loss_site=loss_site)
    cuts = [call for call in calls if _cuts(call)]
    cut = next((call for call in cuts if _goes_on_to_the_loss(tape, call)), None)
    last = cut or next((call for call in reversed(calls) if call not in cuts), calls[-1])
    return DeadEnd(
        part.path,
        "dropped" if cut is None else "cut" if cut.grad_enabled else "no-grad",
        op=last.name,
        site=quote(last.site, scene),
        is_scalar=[value.shape for value in last.outputs] == [[]],
        loss_site=loss_site,
    )


def _downstream(
    tape: Tape, values: Iterable[Value], *, past_cuts: bool
) -> tuple[list[Call], set[Value]]:
    """The calls that took these values or what was made of them, and all that was made."""
    calls, reached = [], set(values)
    for call in tape.calls:
        if not reached.isdisjoint(call.inputs):
            calls.append(call)
            if past_cuts or not _cuts(call):
                reached.update(call.outputs, call.writes)
    return calls, reached


def _cuts(call: Call) -> bool:
    if not call.grad_enabled or call.name == "detach_":
        return True
    return not call.writes and not any(value.requires_grad for value in call.outputs)


def _goes_on_to_the_loss(tape: Tape, cut: Call) -> bool:
    """A number that `item` gave is on no tape, but may be used on a line that makes the loss."""
    assert tape.loss is not None
    if cut.outputs:
        return tape.loss in _downstream(tape, cut.outputs, past_cuts=True)[1]
    return cut.site == _site_of_loss(tape.loss)


def _site_of_loss(loss: Value) -> Site | None:
    """From before a trainer or a GradScaler scaled it."""
    while (call := loss.maker) is not None and call.name in _SCALINGS:
        given = [value for value in call.inputs if value.requires_grad]
        if len(given) != 1 or given[0].maker is None:
            break
        loss = given[0]
    return None if loss.maker is None else loss.maker.site
