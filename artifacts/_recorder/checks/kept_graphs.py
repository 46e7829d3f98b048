"""Autograd graphs that the script's variables keep alive, so that memory grows."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from types import FrameType

import torch

from ..._host.sites import Site
from ..._torch import autograd_graph, internals
from ..._values.text import code, format_size, plural
from ..places import site_at, user_place
from .measuring.graph_holders import Holder, MadeCall, holders, storing_site
from .watching.check import Check
from .watching.events import Backward, Call, ModuleCall, Update
from .watching.wording import line

_CALLS_REMEMBERED = 8192
_FIRST_LOOK = 8
_RAREST_LOOK = 4096
# Graphs from so many optimizer steps, with so many bytes saved, are no window that will be let go.
_TOO_MUCH = ((8, 4_000_000), (32, 100_000))
# A graph that has had its backward has only its nodes left, of about 1 kB each.
_MANY_STEPS, _MANY_NODES = 32, 500
_UNUSED_BYTES = 4_000_000
_STEPS_TO_BE_USED = 4


@dataclass
class _Unused:
    """Graphs from within one step, which a backward may yet go through."""

    holder: Holder
    stored_at: Site | None
    step: int


class KeptGraphs(Check):
    needs = f"fewer than {_FIRST_LOOK} model calls with gradients were seen"

    def start(self) -> None:
        self._calls: deque[MadeCall] = deque(maxlen=_CALLS_REMEMBERED)
        self._count = self._count_since_backward = 0
        self._next_look = self._next_look_in_a_pass = _FIRST_LOOK
        self._calls_kept: dict[str, int] = {}
        self._takes_own_gradients = not hasattr(torch.autograd, internals.ENGINE_ENTRY)
        self._unused: _Unused | None = None
        self._found: set[Site | None] = set()
        # TorchScript knows `autograd.grad` by its identity.
        self.run.listen(self, torch.autograd, internals.ENGINE_ENTRY, before=self._note_gradients)
        if internals.next_sequence_number() < 0:
            self.cannot_run("this torch does not number the nodes of a graph")

    def model_starts(self, call: ModuleCall) -> None:
        if not call.grad_enabled:
            return
        self._count += 1
        self._count_since_backward += 1
        if self._count_since_backward >= self._next_look_in_a_pass:
            self._next_look_in_a_pass *= 2
            self._look(call.frame)
        elif self._count >= self._next_look:
            self._next_look = self._count + min(self._count // 2, _RAREST_LOOK)
            self._look(call.frame)
        first_node, run = internals.next_sequence_number(), self.run
        self._calls.append((first_node, run.step, run.passes, user_place(call.frame)))

    def _note_gradients(self, call: Call) -> None:
        """`autograd.grad` uses graphs too, as in meta-learning."""
        if not call.kwargs.get("accumulate_grad"):
            self._takes_own_gradients, self._unused = True, None

    def backward_starts(self, backward: Backward) -> None:
        self._count_since_backward = 0
        if self._unused is not None:
            reached = map(internals.sequence_number, autograd_graph.nodes(backward.losses))
            if not self._unused.holder.ends.isdisjoint(reached):
                self._unused = None

    def update_returned(self, update: Update) -> None:
        if self._unused is not None and self.run.step >= self._unused.step + _STEPS_TO_BE_USED:
            self.conclude()

    def conclude(self) -> None:
        unused, self._unused = self._unused, None
        if unused is not None:
            self._report(unused.holder, unused.stored_at, is_unused=True)

    def _look(self, frame: FrameType) -> None:
        if internals.next_sequence_number() < 0:
            return
        self.looked()
        models = self.run.names.models()
        found = holders(frame, models, list(self._calls))
        for holder in found:
            if _is_leak(holder) and holder.calls > self._calls_kept.get(holder.name, 0):
                self._report(holder, storing_site(frame, holder, models), is_unused=False)
            elif self._may_be_unused(holder):
                self._unused = _Unused(holder, storing_site(frame, holder, models), self.run.step)
        self._calls_kept = {holder.name: holder.calls for holder in found}

    def _may_be_unused(self, holder: Holder) -> bool:
        if self._takes_own_gradients or holder.first_pass != self.run.passes:
            return False
        is_first = self._unused is None or self._unused.holder.name == holder.name
        return is_first and holder.saved_bytes >= _UNUSED_BYTES

    def _report(self, holder: Holder, stored_at: Site | None, *, is_unused: bool) -> None:
        made_at = site_at(holder.made_at)
        if made_at in self._found:
            return
        self._found.add(made_at)
        name, calls = code(holder.name), plural(holder.calls, "model call")
        over = f" from {plural(holder.steps, 'optimizer step')}" if holder.steps > 1 else ""
        if holder.saved_bytes:
            memory = f"They hold {format_size(holder.saved_bytes, prose=True)} of activations, "
            memory += "and memory grows with each one."
        else:
            memory = f"No activations were found in them, only {plural(holder.nodes, 'node')} of "
            memory += "about 1 kB each, so memory may grow only slowly."
        if holder.tensors > 1:
            held = f"{name} stores {plural(holder.tensors, 'tensor')} that still have a `grad_fn`."
        else:
            held = f"{name} is one tensor, whose `grad_fn` leads back through all of those calls."
        hint = "Keep `value.item()` or `value.detach()`, not the tensor with its graph."
        if holder.tensors == 1:
            hint += " Detach a state or a statistic before the next step uses it."
        if holder.saved_bytes:
            hint += " Run what is only evaluated under `torch.no_grad()`."
        self.report(
            "kept-graphs",
            f"{name} keeps the autograd graphs of {calls}{over} alive. {memory}",
            evidence=[
                held,
                f"The calls ran with gradients on, most often from {line(made_at)}.",
                "No backward pass went through them." if is_unused else "",
            ],
            hint=hint,
            origin=stored_at or made_at,
            key=made_at,
        )


def _is_leak(holder: Holder) -> bool:
    if any(holder.steps >= steps and holder.saved_bytes >= size for steps, size in _TOO_MUCH):
        return True
    return holder.steps >= _MANY_STEPS and holder.nodes >= _MANY_NODES


CHECK = KeptGraphs
