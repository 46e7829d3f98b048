"""A part of the model, or a term of the loss, whose values reach the loss without a graph."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor, nn
from torch.optim import Optimizer

from ..._host.sites import Site
from ..._values.text import code, codes, listed, number, plural
from .measuring import idle_weights
from .measuring.added_terms import SIGHTINGS, AddedTerms, Term, has_constant, is_proven
from .measuring.cuts import FLAT, NO_GRAD, Cut, Tracer, merged
from .measuring.idle_weights import IdleWeights
from .watching.check import Check
from .watching.events import Backward, Call, FunctionCall, ModuleCall, Update
from .watching.weak_map import WeakMap
from .watching.wording import layer, line

# A part that only some batches use has had its turn by then.
_STEPS_WITHOUT_GRADIENT = 16
_PASSES_TO_TRACE = 4
_MAX_WEIGHTS = 4096
_MAX_CANDIDATES = 64
# Of a part whose finding waits for the end of the run.
_WEIGHTS_WATCHED = 8

_Part = weakref.ref[nn.Module] | None


class CutGraph(Check):
    needs = "no backward pass was followed from an optimizer's weights to the loss"

    def start(self) -> None:
        self._bits: WeakMap[Tensor, int] = WeakMap()
        self._next_bit = 0
        self._trained: WeakMap[Tensor, None] = WeakMap()
        self._loaded: WeakMap[Tensor, None] = WeakMap()
        self._held: WeakMap[Optimizer, int] = WeakMap()
        self._idle: dict[int, IdleWeights] = {}
        self._waiting: dict[int, tuple[IdleWeights, Cut, list[str], _Part]] = {}
        self._tracing: tuple[Tracer, AddedTerms] | None = None
        self._last_tracer: Tracer | None = None
        self._passes_to_trace = 0
        self._has_flat_op = False
        self._features: set[Cut] = set()
        self._new_terms: list[Term] = []
        # Of the traced passes that lead to the next update, each with the weights behind it.
        self._new_cuts: list[dict[Cut, int]] = []
        self._step_of_new_cuts = 0
        self._terms: dict[tuple[Cut, Site | None], list[Term]] = defaultdict(list)
        self._blamed: set[Site | None] = set()
        self.run.listen(self, nn.Module, "load_state_dict", after=self._note_load)

    def _note_load(self, call: Call) -> None:
        given = call.argument(1, "state_dict")
        missing = set(getattr(call.result, "missing_keys", ()))
        for name, weight in call.args[0].named_parameters() if isinstance(given, Mapping) else ():
            if name not in missing:
                self._loaded[weight] = None

    def model_starts(self, call: ModuleCall) -> None:
        if call.is_close and (self._passes_to_trace or self._idle):
            self._begin_tracing()

    def update_returned(self, update: Update) -> None:
        # A generator's pass begins with what was made for the critic's, before any model call.
        if self._idle and len(self._held) > 1 and self.run.hear_rest_of_pass():
            self._begin_tracing()

    def _begin_tracing(self) -> None:
        if self._tracing is None:
            tracer = Tracer(self._bits)
            if self._last_tracer is not None and self._idle:
                tracer.take_over_cuts(self._last_tracer)
            self._tracing = tracer, AddedTerms(tracer)

    def function_returned(self, call: FunctionCall) -> None:
        if self._tracing is not None:
            self._tracing[1].follow(call)
        if call.name in FLAT and getattr(call.result, "requires_grad", False):
            self._has_flat_op = True

    def model_returned(self, call: ModuleCall) -> None:
        if self._tracing is not None and self._idle and call.is_close:
            self._tracing[0].note_predictions(call.outputs())

    def backward_starts(self, backward: Backward) -> None:
        tracing, self._tracing = self._tracing, None
        self._last_tracer = tracing[0] if tracing and len(self._held) > 1 else None
        if self._step_of_new_cuts != self.run.step:
            self._new_cuts, self._step_of_new_cuts = [], self.run.step
        if not backward.is_close:
            return
        if tracing is not None:
            self._passes_to_trace = max(0, self._passes_to_trace - 1)
            self._new_terms += tracing[1].of(backward.losses)[:_MAX_CANDIDATES]
            del self._new_terms[:-_MAX_CANDIDATES]
            self._note_cuts(tracing[0], backward.losses)
        if not self._passes_to_trace and has_constant(backward.losses):
            self._passes_to_trace = 1

    def _note_cuts(self, tracer: Tracer, losses: list[Tensor]) -> None:
        trace = merged(map(tracer.of, losses))
        self._features |= {cut._replace(is_added=False) for cut in tracer.features}
        cuts = {cut._replace(is_added=False): bits for cut, bits in trace.cuts.items()}
        self._new_cuts = [*self._new_cuts[-_MAX_CANDIDATES:], cuts]
        for idle in self._idle.values():
            idle.traced_passes += 1
            idle.forget(trace.connected)
        if self._idle and tracer.met_unseen_graph and not cuts:
            self.cannot_run("it did not see all of the graph being built, as in compiled code")
        elif trace.connected or cuts:
            self.looked()

    def update_starts(self, update: Update) -> None:
        key = id(update.optimizer)
        if update.number == 0:
            self._meet(update)
        if self._new_terms:
            self._judge_terms(self._held.get(update.optimizer) or 0)
        if key in self._waiting and self._waiting[key][0].note_step(zeros_count=False):
            del self._waiting[key]
        if (idle := self._idle.get(key)) is None:
            return
        # A cut in another optimizer's pass is not to blame, as when a critic is trained.
        idle_bits = idle.bits()
        for cut, bits in (pair for cuts in self._new_cuts for pair in cuts.items()):
            if bits & idle_bits:
                idle.sightings[cut] += 1
                idle.behind[cut] = idle.behind.get(cut, 0) | bits
        for weight in idle.note_step(zeros_count=self._has_flat_op):
            self._trained[weight] = None
        is_due = idle.steps >= _STEPS_WITHOUT_GRADIENT and idle.traced_passes >= _PASSES_TO_TRACE
        if is_due or not idle.weights:
            self._judge_weights(key)

    def conclude(self) -> None:
        for key in list(self._idle):
            self._judge_weights(key)
        for waiting in self._waiting.values():
            self._report_weights(*waiting)

    def _meet(self, update: Update) -> None:
        for weight in update.parameters():
            if weight not in self._bits and self._next_bit < _MAX_WEIGHTS:
                self._bits[weight] = 1 << self._next_bit
                self._next_bit += 1
        idle = IdleWeights(update, self._bits)
        self._held[update.optimizer] = sum(idle.groups)
        # One that was dropped early, as in an inner loop, is never judged.
        living = {id(optimizer) for optimizer, _ in self._held.items()}
        self._idle = {key: one for key, one in self._idle.items() if key in living}
        self._idle[id(update.optimizer)] = idle
        self._waiting.pop(id(update.optimizer), None)
        self._passes_to_trace = _PASSES_TO_TRACE

    def _judge_terms(self, updated: int) -> None:
        """A term of another optimizer's weights is a constant for this one, as in a GAN."""
        terms: dict[tuple[Cut, Site | None], Term] = {}
        for term in self._new_terms:
            if term.weights & updated:
                earlier = terms.get((term.cut, term.added_at), term)
                terms[term.cut, term.added_at] = term._replace(
                    weights=term.weights | earlier.weights
                )
        self._new_terms = []
        for key, term in terms.items():
            if key not in self._terms and len(self._terms) >= _MAX_CANDIDATES:
                continue
            sightings = self._terms[key] = [*self._terms[key][1 - SIGHTINGS :], term]
            if is_proven(sightings) and term.cut.site not in self._blamed:
                self._report_term(sightings)

    def _judge_weights(self, key: int) -> None:
        idle, names = self._idle.pop(key), self.run.names
        # A comparison or an argmax is the cause only where nothing else is.
        for cut in sorted(idle.behind, key=lambda cut: cut.how not in _HINTS):
            weights = idle.among(idle.behind[cut])
            if not weights or idle.sightings[cut] < 2 or idle.change_otherwise(weights):
                continue
            trained = [weight for weight, _ in self._trained.items()]
            if cut not in self._features and idle_weights.mirror(weights, trained):
                continue
            part = idle_weights.part_holding(names, weights)
            reference = None if part is None else weakref.ref(part)
            words = [names.parameter(weight) or "" for weight in weights[:3]]
            words += [""] * (len(weights) - len(words))
            if not self._may_be_frozen(weights, part, cut):
                self._report_weights(idle, cut, words, reference)
                idle.forget(idle.behind[cut])
            elif idle.have_own_group(idle.behind[cut]):
                # It may be unfrozen later, so only the end of the run can tell.
                idle.forget(~sum(idle.weights[weight] for weight in weights[:_WEIGHTS_WATCHED]))
                self._waiting[key] = (idle, cut, words, reference)
                return

    def _may_be_frozen(self, weights: list[Tensor], part: nn.Module | None, cut: Cut) -> bool:
        """Weights that hold something already are often kept as they are in this way."""
        names = self.run.names
        if any(weight in self._trained or weight in self._loaded for weight in weights):
            return True
        if any(not owner.training for owner in idle_weights.owners(names, weights)):
            return True
        # Unpickled, or loaded before the checks began.
        has_unknown_past = part is not None and names.built_at(part) is None
        is_usual_way = cut.how == NO_GRAD
        return (has_unknown_past and is_usual_way) or idle_weights.come_from_a_hub(names, weights)

    def _report_weights(
        self, idle: IdleWeights, cut: Cut, names: list[str], reference: _Part
    ) -> None:
        if cut.site in self._blamed:
            return
        self._blamed.add(cut.site)
        part = None if reference is None else reference()
        named = [name for name in names if name]
        path = "" if part is None else self.run.names.path(part)
        subject = plural(len(names), "trainable parameter")
        if len(names) == 1 and named:
            subject = code(named[0])
        elif part is not None:
            is_whole = len(list(part.parameters())) == len(names)
            whole = layer(self.run.names, part)
            if not path and (built := self.run.names.built_at(part)) is not None:
                whole += f" (built on {line(built)})"
            subject = whole if is_whole else f"{subject} of {whole}"
        more = f" and {len(names) - len(named)} more" if len(names) > len(named) else ""
        effect = "has a gradient of zero" if cut.how in FLAT else "cuts the graph"
        self.report(
            "no-gradient",
            f"{subject} got no gradient in {plural(idle.steps, 'step')} of the "
            f"{idle.optimizer_name} optimizer: {cut.words()} {effect} on the way to the loss.",
            evidence=[
                f"In the optimizer, with `requires_grad=True`: {', '.join(map(code, named))}{more}."
                if named
                else "",
                f"In {plural(idle.sightings[cut], 'traced pass')}, the loss used values computed "
                "from these weights, and no path for a gradient led back to them.",
            ],
            hint=f"{_hint(cut)} To keep this part fixed, set `requires_grad=False` on it.",
            origin=cut.site,
            module=part if path else None,
            key=cut.site,
        )

    def _report_term(self, sightings: list[Term]) -> None:
        term = sightings[-1]
        self._blamed.add(term.cut.site)
        weights = [weight for weight, bit in self._bits.items() if bit & term.weights]
        names = [name for weight in weights[-2:] if (name := self.run.names.parameter(weight))]
        values = [number(one.value) for one in sightings if one.value is not None]
        sources = plural(len(weights), "trainable parameter")
        if names:
            sources = (
                codes(names) if len(names) == len(weights) else f"{sources}, such as {codes(names)}"
            )
        verb = "may be, by way of NumPy," if term.through_numpy else "is"
        self.report(
            "loss-term-cut",
            f"A term added to the loss on {line(term.added_at)} has no gradient: "
            f"{term.cut.words()} cuts it off from the graph. It changes the value of the loss, "
            "and has no effect on training.",
            evidence=[
                f"It {verb} computed from {sources}.",
                f"In {len(sightings)} traced passes it was {listed(values)}, and backward treated "
                "it as a constant."
                if values
                else "",
            ],
            hint=_hint(term.cut),
            origin=term.cut.site or term.added_at,
            key=term.cut.site,
        )


_KEEP_THE_TENSOR = "Compute with the tensor itself, and take a Python number only for logging."
_HINTS = {
    NO_GRAD: "Run it outside `torch.no_grad()` and `inference_mode()`.",
    "detach": "Remove the `detach()`, and keep the computation in torch operations.",
    "sample": "Draw with `rsample()`, which keeps the graph, or train on `log_prob`.",
    "grad": "Pass `create_graph=True` to `torch.autograd.grad`.",
    "data": "Use the tensor itself, not its `.data`.",
    "tensor": "`torch.tensor` copies values without their graph: use the tensors themselves, "
    "or `torch.stack`.",
    **dict.fromkeys(("item", "__float__", "tolist"), _KEEP_THE_TENSOR),
}


def _hint(cut: Cut) -> str:
    return _HINTS.get(cut.how) or (
        "No gradient passes through this operation: use a smooth one (softmax, sigmoid) or a "
        "straight-through estimator, `soft + (hard - soft).detach()`."
    )


CHECK = CutGraph
