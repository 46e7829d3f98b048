"""Follows NaN and Inf from op to op, forward and backward, back to where each was born.

Healthy models make infinities (masks) and read garbage (`empty`), so the first non-finite output
proves nothing. Each storage carries its origin instead, and only what arrives is blamed.
"""

import itertools
import math
import sys
import time
from typing import Any

from torch import Tensor

from .._host.budget import OutOfTime
from .._host.sites import is_our_file
from .._records.tape import NonFiniteKind, NonFiniteSource
from .._torch import internals, trees
from .scan import Scan, scan
from .tape import Origin
from .taping import Taper

_MAX_OPERANDS = 4


class OriginWatcher(internals.DispatchMode):
    def __init__(self, taper: Taper, deadline: float) -> None:
        super().__init__()
        self._taper = taper
        self._deadline = deadline
        self.latest: Origin | None = None
        self._order = itertools.count()
        # Storage -> the origin of its non-finite values; None if it is known to have none.
        self._origins: dict[int | None, Origin | None] = {}

    def origin_of(self, tensor: Tensor) -> Origin | None:
        """The origin of this tensor's non-finite values, if it has any."""
        with internals.without_function_modes():
            if not tensor.is_floating_point():
                return None
            key = self._taper.storage_of(tensor)
            if key is None or (key in self._origins and self._origins[key] is None):
                return None
            found = scan(tensor)
            if found is None or found.is_finite:
                if key not in self._origins and _covers_storage(tensor):
                    self._origins[key] = None
                return None
            if key not in self._origins:
                origin = self._origins[key] = self._new(tensor, found, "outside")
                origin.value = self._taper.outside_value_at(key)
            return self._origins[key]

    def origin_at(self, storage: int | None) -> Origin | None:
        return self._origins.get(storage)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        taper = self._taper
        is_unseen = taper.running is None and internals.current_autograd_node() is None
        is_unseen = is_unseen and not is_our_file(sys._getframe(1).f_code.co_filename)
        if is_unseen or (taper.is_in_transform and taper.running is None):
            # TorchScript calls ops past the function mode, so they go on the tape here.
            with internals.without_function_modes(), taper.in_transform(False), self:
                return taper.run_call(func, args, kwargs)
        if getattr(func, "is_view", False):
            return func(*args, **kwargs)
        if time.monotonic() > self._deadline:
            raise OutOfTime
        name = internals.op_name(func)
        operands = trees.flatten((args, kwargs), Tensor)
        written = internals.written_arguments(func, args, kwargs)
        inherited = [
            origin for operand in operands if (origin := self.origin_of(operand)) is not None
        ]
        result = func(*args, **kwargs)
        with internals.without_function_modes():
            for output in {id(t): t for t in (*trees.flatten(result, Tensor), *written)}.values():
                key = self._taper.storage_of(output)
                if key is None or not output.is_floating_point():
                    continue
                found = None if "empty" in name else scan(output)
                if found is not None and not found.is_finite:
                    origin = self._inherit(found, inherited)
                    if origin is None:
                        origin = self._birth(name, output, found, (args, kwargs), inherited)
                    self._origins[key] = self.latest = origin
                elif _covers_storage(output) or not any(output is tensor for tensor in written):
                    self._origins[key] = None
        return result

    def _inherit(self, found: Scan, inherited: list[Origin]) -> Origin | None:
        alike = [origin for origin in inherited if origin.kind == "nan" or not found.nan]
        return min(alike, key=_blame_order, default=None)

    def _birth(
        self, op: str, output: Tensor, found: Scan, arguments: Any, inherited: list[Origin]
    ) -> Origin:
        literals = [
            number for number in trees.flatten(arguments, float) if not math.isfinite(number)
        ]
        is_literal = any(math.isnan(literal) == bool(found.nan) for literal in literals)
        origin = self._new(output, found, "literal" if is_literal else "op")
        origin.op = op
        origin.parent = min(inherited, key=_blame_order, default=None)
        origin.operands = [
            None if operand is output else scan(operand)
            for operand in trees.flatten(arguments, Tensor)[:_MAX_OPERANDS]
        ]
        tape = self._taper.tape
        node = internals.current_autograd_node()
        if node is None:
            origin.call = self._taper.running or (tape.calls[-1] if tape.calls else None)
        else:
            origin.backward_node = node.name()
            origin.call = tape.call_of_node(internals.sequence_number(node))
        return origin

    def _new(self, tensor: Tensor, found: Scan, source: NonFiniteSource) -> Origin:
        kind: NonFiniteKind = "nan" if found.nan else "inf"
        return Origin(kind, source, found, list(tensor.shape), tensor.dtype, next(self._order))


def _blame_order(origin: Origin) -> tuple[bool, bool, int]:
    """NaN before Inf, an accident before a mask, then the earliest."""
    return origin.kind != "nan", is_mask(origin), origin.order


def is_mask(origin: Origin) -> bool:
    """Infinities put there on purpose: written in the code, or only -inf, from outside."""
    if origin.kind == "nan":
        return False
    return origin.source == "literal" or (origin.source == "outside" and not origin.scan.plus_inf)


def _covers_storage(tensor: Tensor) -> bool:
    size = tensor.numel() * tensor.element_size()
    return size == tensor.untyped_storage().nbytes() and 0 not in tensor.stride()
