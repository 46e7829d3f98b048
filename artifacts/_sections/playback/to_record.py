"""The part of a tape that leads to the failure, as plain data. No tensor's elements go in."""

import inspect
from functools import cache
from typing import Any

import torch

from ..._containment import describe
from ..._playback.listing import show
from ..._playback.origins import is_mask
from ..._playback.scan import Scan
from ..._playback.tape import Call, ModuleSpan, Origin, Tape, Value, named_path
from ..._scene.scene import Scene
from ..._scene.variable_names import quote
from ..._torch import trees
from ..._torch.modules import argument_names, own_attributes
from ..._values.redaction.clipping import clip
from ..._values.text import dtype_name

MAX_CALLS = 600
_MAX_BROADCASTS = 20
_MAX_SETTINGS = 40


class TapeFacts:
    def __init__(self, tape: Tape, scene: Scene) -> None:
        self._tape = tape
        self._scene = scene
        self._values: dict[int, Value] = {}
        self._quote = cache(lambda site: quote(site, scene))

    def to_dict(self) -> dict[str, Any]:
        tape = self._tape
        spreading = [call for call in tape.calls if _spreads_both_ways(call)][:_MAX_BROADCASTS]
        span = self._span(tape.failing_span)
        origin = self._origin(tape.origin)
        calls = sorted(tape.ancestors([*self._focus(), *spreading], MAX_CALLS), key=_index)
        described = [self._call(call) for call in calls]
        return {
            "step": tape.step,
            "notes": tape.notes,
            "on_cpu": tape.on_cpu,
            "error": tape.error and clip(describe(tape.error), self._scene.redactor, 1000),
            "error_site": self._quote(tape.error_site),
            "failing_call": tape.failing_call and tape.failing_call.index,
            "failing_module": span,
            "origin": origin,
            "reached": tape.reached,
            "reached_value": self._value(tape.reached_value) if tape.reached_value else None,
            "stale": tape.stale
            and {
                "saver": tape.stale[0].index,
                "value": self._value(tape.stale[1]),
                "writer": tape.stale[2].index,
            },
            "broadcasts": [call.index for call in spreading],
            "calls": described,
            "values": [self._describe(value) for _, value in sorted(self._values.items())],
        }

    def _focus(self) -> list[Call]:
        tape = self._tape
        focus = [tape.failing_call, *(tape.stale[::2] if tape.stale else ())]
        origin = tape.origin
        while origin is not None:
            focus.append(origin.call)
            origin = origin.parent
        if tape.failing_span is not None:
            inputs = trees.flatten((tape.failing_span.args, tape.failing_span.kwargs), Value)
            focus += [value.maker for value in inputs]
        focus += [call for call in tape.calls if call.name in ("item", "numpy", "tolist")][-8:]
        return [call for call in (*focus, *tape.calls[-1:]) if call is not None]

    def _value(self, value: Value) -> int:
        self._values[value.index] = value
        return value.index

    def _describe(self, value: Value) -> dict[str, Any]:
        facts = {
            "index": value.index,
            "shape": value.shape,
            "dtype": dtype_name(value.dtype),
            "device": str(value.device),
            "requires_grad": value.requires_grad,
            "maker": value.maker and value.maker.index,
            "role": value.role,
            "name": value.name,
            "variable": value.variable,
            "graph": value.graph,
            "extremes": self._tape.extremes.get(value.index),
            **_scan(value.scan),
        }
        return {key: each for key, each in facts.items() if each is not None}

    def _call(self, call: Call) -> dict[str, Any]:
        names = _parameter_names(call.func)
        return {
            "index": call.index,
            "name": call.name,
            "module": call.module_path,
            "module_type": call.span and type(call.span.module).__name__,
            "site": self._quote(call.site),
            "library_site": self._quote(call.library_site),
            "arguments": self._arguments(names, call.args, call.kwargs),
            "outputs": [self._value(value) for value in call.outputs[:16]],
            "grad_enabled": call.grad_enabled,
            "autocast": [dtype_name(dtype) for _, dtype in call.autocast],
        }

    def _arguments(
        self, names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[dict[str, Any]]:
        labels = [names[i] if i < len(names) else None for i in range(len(args))]
        found = []
        for name, argument in (*zip(labels, args, strict=True), *kwargs.items()):
            entry: dict[str, Any] = {"name": name, "text": show(argument)}
            if values := trees.flatten(argument, Value):
                entry["values"] = [self._value(value) for value in values[:32]]
            elif (numbers := _numbers(argument)) is not None:
                entry["numbers"] = numbers
            found.append(entry)
        return found

    def _span(self, span: ModuleSpan | None) -> dict[str, Any] | None:
        if span is None:
            return None
        plain = (bool, int, float, type(None))
        settings = [pair for pair in own_attributes(span.module) if type(pair[1]) in plain]
        return {
            "path": named_path(span),
            "type": type(span.module).__name__,
            "training": span.module.training,
            "settings": dict(settings[:_MAX_SETTINGS]),
            "arguments": self._arguments(argument_names(span.module), span.args, span.kwargs),
        }

    def _origin(self, origin: Origin | None) -> dict[str, Any] | None:
        if origin is None:
            return None
        return {
            "kind": origin.kind,
            "source": origin.source,
            "is_mask": is_mask(origin),
            "op": origin.op,
            "call": origin.call and origin.call.index,
            "backward_node": origin.backward_node,
            "shape": origin.shape,
            "dtype": dtype_name(origin.dtype),
            "largest_finite": torch.finfo(origin.dtype).max,
            "operands": [_scan(each) for each in origin.operands],
            "value": self._value(origin.value) if origin.value else None,
            "parent": self._origin(origin.parent),
            **_scan(origin.scan),
        }


def _index(call: Call) -> int:
    return call.index


def _scan(scan: Scan | None) -> dict[str, Any]:
    if scan is None:
        return {}
    extremes = {"min": scan.low, "max": scan.high}
    if scan.is_finite:
        return extremes
    return extremes | {
        "nan": scan.nan,
        "plus_inf": scan.plus_inf,
        "minus_inf": scan.minus_inf,
        "first": list(scan.first or ()),
        "rows": list(scan.rows),
        "row_count": scan.row_count,
    }


def _numbers(argument: Any) -> list[float] | None:
    items = list(argument) if isinstance(argument, (tuple, list)) else [argument]
    is_numeric = len(items) <= 8 and all(type(each) in (int, float) for each in items)
    return items if is_numeric else None


def _parameter_names(func: Any) -> tuple[str, ...]:
    code = getattr(func, "__code__", None) if inspect.isfunction(func) else None
    return () if code is None else code.co_varnames[: code.co_argcount]


def _spreads_both_ways(call: Call) -> bool:
    """Whether the first two tensors hold equally many values, and broadcast to many more."""
    shapes = [value.shape for value in call.inputs[:2]]
    if len(shapes) < 2 or not shapes[0] or not shapes[1] or shapes[0] == shapes[1]:
        return False
    first, second = torch.Size(shapes[0]), torch.Size(shapes[1])
    if first.numel() != second.numel():
        return False
    try:
        spread = torch.broadcast_shapes(first, second)
    except RuntimeError:
        return False
    is_elementwise = "loss" in call.name or any(out.shape == list(spread) for out in call.outputs)
    return bool(spread.numel() > first.numel() and is_elementwise and "mm" not in call.name)
