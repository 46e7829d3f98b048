"""A loss that compares every prediction with every target, since their shapes broadcast."""

import math
from functools import lru_cache

from torch import Tensor

from ..._torch import autograd_graph, internals
from ..._values.text import code, format_shape
from .measuring.elements import is_readable
from .measuring.loss_graph import LossGraph
from .measuring.pairings import (
    LOSSES,
    PRODUCTS,
    SUMS,
    Intent,
    Pairs,
    Spread,
    before_expansion,
    pairs_after,
    spread_earlier,
    spread_shape,
)
from .watching.check import Check
from .watching.events import Backward, FunctionCall, ModuleCall
from .watching.weak_map import WeakMap
from .watching.wording import line

_ID = "silent-broadcast"
_SPREADING = LOSSES | SUMS | PRODUCTS | {"eq"}
_LOOKUPS = frozenset({"gather", "binary_cross_entropy_with_logits"})
_ADDS_A_DIMENSION = frozenset({"unsqueeze", "getitem", "view", "reshape"})
# Any other function can neither make pairs nor shape an operand for them.
_NAMES_IN_MODELS = frozenset(
    form
    for name in _SPREADING | _LOOKUPS | _ADDS_A_DIMENSION
    for form in (name, f"__{name}__", f"__r{name}__")
)
_MAX_ENDS = 256
_PASSES_TO_WAIT = 2


class Broadcast(Check):
    needs = "no torch function was seen in or after a module"

    def start(self) -> None:
        self._pairs: WeakMap[Tensor, Pairs] = WeakMap()
        self._shaped: WeakMap[Tensor, None] = WeakMap()
        # What comes from a model's output without gradients. With them, `requires_grad` tells.
        self._predictions: WeakMap[Tensor, None] = WeakMap()
        # Means and sums over pairs: by their node, and those that have none.
        self._ends: dict[int | None, Pairs] = {}
        self._metrics: list[Pairs] = []
        # An energy distance or an MMD has such a term beside the one with the target.
        self._pairs_with_itself = False
        self._first_square = math.inf
        self._has_heard = False

    def module_returned(self, call: ModuleCall) -> None:
        if call.parent is None:
            for output in call.outputs():
                if not output.requires_grad:
                    self._predictions[output] = None

    def function_returned(self, call: FunctionCall) -> None:
        result, self._has_heard = call.result, True
        if call.inside is not None and not self._pairs and call.name not in _NAMES_IN_MODELS:
            return
        name = _plain_name(call.name)
        given = [tensor for tensor in call.inputs() if not tensor.is_nested]
        known = [pairs for tensor in given if (pairs := self._pairs.get(tensor))]
        if known:
            self._follow(name, known, given, call)
        if not given or not is_readable(result):
            return
        if not known and name in _SPREADING and len(given) > 1:
            self._begin(name, given[0], given[1], call)
        elif not known and name in _LOOKUPS and call.frame.f_code.co_name == "log_prob":
            self._begin_log_prob(name, given, call)
        stays_shaped = result.shape == given[0].shape and given[0] in self._shaped
        if stays_shaped or (name in _ADDS_A_DIMENSION and result.dim() > given[0].dim()):
            self._shaped[result] = None
        if not result.requires_grad and any(map(self._is_prediction, given)):
            self._predictions[result] = None

    def _is_prediction(self, tensor: Tensor) -> bool:
        return tensor.requires_grad or tensor in self._predictions

    def _is_shaped(self, tensor: Tensor) -> bool:
        """Data may have got its extra dimension before the close look began."""
        base = None if self._is_prediction(tensor) else internals.base_of(tensor)
        return tensor in self._shaped or (base is not None and base.dim() < tensor.dim())

    def _begin(self, name: str, first: Tensor, second: Tensor, call: FunctionCall) -> None:
        if not (is_readable(first) and is_readable(second)):
            return
        is_loss = name in LOSSES
        shape = spread_shape(first, second)
        square = None if shape else spread_earlier(first, second)
        if not (shape := shape or square):
            return
        if internals.storage_key(first) == internals.storage_key(second):
            self._pairs_with_itself |= self._is_prediction(first)
            return
        if first.dim() == second.dim() and not (is_loss or square):
            return
        is_trained = first.requires_grad or second.requires_grad
        predicted = [
            t.requires_grad if is_trained else t in self._predictions for t in (first, second)
        ]
        is_shaped = not is_loss and self._is_shaped(max(first, second, key=Tensor.dim))
        if all(predicted) and is_shaped:
            self._pairs_with_itself = True
            return
        is_users = is_loss or call.is_users
        is_metric = is_users and sum(predicted) == 1 and (name != "add" and name not in PRODUCTS)
        spread = Spread(
            call.site, name, tuple(first.shape), tuple(second.shape), shape, is_shaped, is_metric
        )
        has_target = is_loss or name in PRODUCTS or not all(predicted)
        self._keep(call.result, Pairs(spread, Intent(), name not in SUMS, has_target))

    def _begin_log_prob(self, name: str, given: list[Tensor], call: FunctionCall) -> None:
        """`Categorical` and `Bernoulli` expand their parameters and the value beforehand."""
        if len(given) == 2 and all(map(is_readable, given)) and call.result.numel() > 1:
            first, second = (before_expansion(t[..., 0] if name == "gather" else t) for t in given)
            if first.dim() != second.dim() and (shape := spread_shape(first, second)):
                sizes = tuple(first.shape), tuple(second.shape), shape
                spread = Spread(call.site, name, *sizes, is_shaped=False, is_metric=False)
                self._keep(call.result, Pairs(spread, Intent(), interacts=True, has_target=True))

    def _follow(
        self, name: str, known: list[Pairs], given: list[Tensor], call: FunctionCall
    ) -> None:
        result, others = call.result, [tensor for tensor in given if tensor not in self._pairs]
        pairs = pairs_after(name, known, others, result) if is_readable(result) else None
        if pairs is not None:
            self._keep(result, pairs)
            return
        # A statistic, such as the deviation that advantages are divided by, tells none apart.
        made = [tensor for tensor in call.outputs() if tensor.is_floating_point()]
        if name in ("setitem", "trace") or any(tensor.numel() > 1 for tensor in made):
            for each in known:
                each.intent.tells_pairs_apart |= not name.endswith("_like")

    def _keep(self, tensor: Tensor, pairs: Pairs) -> None:
        if tensor.numel() > 1:
            self._pairs[tensor] = pairs
        elif pairs.is_mistake and len(self._ends) + len(self._metrics) < _MAX_ENDS:
            if (node := autograd_graph.node_of(tensor)) is not None:
                self._ends[internals.sequence_number(node)] = pairs
            elif pairs.spread.is_metric and pairs.is_plain and not pairs.spread.is_shaped:
                self._metrics.append(pairs)

    def backward_starts(self, backward: Backward) -> None:
        if self._has_heard:
            self._has_heard = False
            self.looked()
        if self._ends:
            for node in LossGraph(backward.losses).users:
                if pairs := self._ends.pop(internals.sequence_number(node), None):
                    self._report(pairs, "loss")
            self._ends.clear()
        if self._metrics:
            self.conclude()
        self._pairs_with_itself = False

    def conclude(self) -> None:
        if self._has_heard:
            self.looked()
        # The same mistake in the loss came first, and is the one to mend.
        if self.outcome().status != "found":
            for pairs in self._metrics:
                self._report(pairs, "metric")
        self._metrics.clear()

    def _report(self, pairs: Pairs, end: str) -> None:
        spread = pairs.spread
        if not pairs.is_mistake or (self._pairs_with_itself and spread.function not in LOSSES):
            return
        if spread.result in (spread.first, spread.second):
            # A later pass may show the line that made the square.
            self._first_square = min(self._first_square, self.run.passes)
            is_early = self.run.passes < self._first_square + _PASSES_TO_WAIT
            if is_early or self.outcome().status == "found":
                return
        summary, evidence, hint = _describe(spread, end)
        self.report(_ID, summary, evidence=evidence, hint=hint, origin=spread.site, key=spread.site)


def _describe(spread: Spread, end: str) -> tuple[str, list[str], str]:
    first, second, result = map(format_shape, (spread.first, spread.second, spread.result))
    place = line(spread.site)
    is_loss = spread.function in LOSSES
    subject = f"{code(spread.function)} on {place}" if is_loss else place[0].upper() + place[1:]
    summary = (
        f"{subject} broadcasts shape {first} against {second}, which gives {result}: every row is "
        f"paired with every other, and not only with its own. The {end} is taken over all pairs "
        "alike, so it does not match each prediction with its own target or weight."
    )
    rows, count = min(map(math.prod, (spread.first, spread.second))), math.prod(spread.result)
    evidence = [f"The {end} reduces {count:,} values, for {rows:,} rows."]
    hint = "Give both the same shape, with `squeeze` on the one that has an extra dimension."
    if spread.result in (spread.first, spread.second):
        evidence.append(
            f"The operand of shape {result} has rank 2 or less, so it may come from an earlier "
            f"broadcast of [{rows}, 1] against [{rows}]."
        )
        hint = "Where that operand is computed, give all of its terms the same shape."
    return summary, evidence, hint


@lru_cache(maxsize=1024)
def _plain_name(name: str) -> str:
    """`add` for `__add__`, `__radd__`, `__iadd__` and `add_`."""
    plain = name.strip("_")
    is_variant = name.startswith(("__r", "__i")) and plain[1:] in SUMS | PRODUCTS | {"pow"}
    return plain[1:] if is_variant else plain


CHECK = Broadcast
