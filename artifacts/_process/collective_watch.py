"""Writes each collective to the log before it starts. Nothing is wrapped until there is a group.

The wrappers are on `ProcessGroup`'s methods, not on `torch.distributed`'s functions, which scripts
import by name and Dynamo knows by identity. What native code starts, as in DDP's backward, shows in
the group's sequence number.
"""

from __future__ import annotations

import functools
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch.compiler import is_dynamo_compiling

from .._containment import contained
from .._host.sites import is_our_file, site_of
from .._host.stand_ins import StandIns, unseen_by_warnings
from .._host.tracebacks import drop_own_frame
from .._recorder.state import STEPS
from .._recorder.switch import this_thread
from .._records.collectives import Activity, Purpose
from .._torch import internals
from .._torch.collective_names import op_of, purpose_of, user_frames
from .._values.text import dtype_name
from .collective_log import (
    MOST_GROUPS,
    MOST_PLACES,
    MOST_TENSORS,
    CollectiveLog,
    GroupNote,
    PlaceNote,
)

# Which argument holds the tensors that must be alike on every rank; None if none does.
_METHODS: dict[str, int | None] = {
    **dict.fromkeys(("allreduce", "allreduce_coalesced", "broadcast", "reduce", "scatter"), 1),
    **dict.fromkeys(("allgather", "_allgather_base", "all_gather_single", "gather"), 2),
    **dict.fromkeys(("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"), 2),
    **dict.fromkeys(("alltoall", "alltoall_base", "all_to_all_single")),
    **dict.fromkeys(("barrier", "monitored_barrier")),
}
_POINT_TO_POINT = ("send", "recv", "recv_anysource")


class _Group:
    """Weak, so that the process group is destroyed when it would be without us."""

    def __init__(self, index: int, group: Any, backend: str) -> None:
        self.index, self.living = index, weakref.ref(group)
        self.is_gloo = backend == "gloo"
        self.total = self.sequence = 0
        self._is_counted = True

    def sequence_now(self) -> int:
        if self._is_counted and (group := self.living()) is not None:
            try:
                return max(self.sequence, group._get_sequence_number_for_group())
            except (AttributeError, RuntimeError):  # Only some backends keep one.
                self._is_counted = False
        return self.sequence


class _Watch:
    def __init__(self, log: CollectiveLog, counts: Sequence[int]) -> None:
        self.log, self._counts = log, counts
        self._groups: list[_Group] = []
        self._by_id: dict[int, _Group] = {}
        self._places: dict[PlaceNote, int] = {}
        # By where each frame stands. The code is kept, so that no other gets its id.
        self._seen: dict[tuple[object, ...], tuple[int | None, list[object]]] = {}
        # The place of the native call under way.
        self._inside: int | None = None
        # The group in which DDP will reduce the next backward's gradients.
        self._reducing: _Group | None = None

    def group_of(self, group: Any) -> _Group | None:
        known = self._by_id.get(id(group))
        if known is not None and known.living() is group:
            return known
        try:
            backend, members = str(dist.get_backend(group)), None
            if group.size() != dist.get_world_size():
                members = sorted(dist.get_process_group_ranks(group))
        except (KeyError, ValueError, RuntimeError, TypeError):  # Not made by `new_group`.
            return None
        note = GroupNote(str(group.group_name), backend, members)
        if len(self._groups) == MOST_GROUPS or not self.log.note(note):
            return None
        known = self._by_id[id(group)] = _Group(len(self._groups), group, backend)
        self._groups.append(known)
        return known

    def _visit(
        self, caller: FrameType, activity: Activity, op: str = "", purpose: Purpose | None = None
    ) -> int | None:
        """Count one more call from this stack, and return its place."""
        place = self._find(caller, activity, op, purpose)
        if place is not None and not this_thread.nesting.is_paused:
            self.log.counts[place] += 1
        return place

    def _find(
        self, caller: FrameType, activity: Activity, op: str = "", purpose: Purpose | None = None
    ) -> int | None:
        parts: list[object] = [activity, op, purpose]
        frame: FrameType | None = caller
        while frame is not None:
            parts += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        if (seen := self._seen.get(key := tuple(parts))) is None:
            frames = [frame for frame, _ in traceback.walk_stack(caller)]
            if len(self._seen) > MOST_PLACES:
                self._seen.clear()
            place = self._place(frames, activity, op, purpose)
            seen = self._seen[key] = place, [frame.f_code for frame in frames]
        return seen[0]

    def _place(
        self, frames: list[FrameType], activity: Activity, op: str, purpose: Purpose | None
    ) -> int | None:
        stack = [site for site in map(site_of, reversed(frames)) if not is_our_file(site.file)]
        lines = tuple((site.file, site.line, site.function) for site in user_frames(stack))
        note = PlaceNote(activity, op and op_of(stack, op), purpose or purpose_of(stack, op), lines)
        if note not in self._places and len(self._places) < MOST_PLACES and self.log.note(note):
            self._places[note] = len(self._places)
        return self._places.get(note)

    def _add(
        self,
        group: _Group,
        length: int,
        place: int | None,
        tensors: Any,
        *,
        blocks: bool,
        root: int | None = None,
    ) -> None:
        first = group.total + 1, group.sequence + 1
        now = self.log.inside_since if tensors is None and place is not None else time.time()
        when = self._counts[STEPS], now
        self.log.add((group.index, *first, length, place, *when, tensors, blocks, root))
        group.total += length
        group.sequence += length
        self.log.advance(group.index, group.total, group.sequence, is_gap=place is None)

    def _catch_up(self, group: _Group, *, has_returned: bool = False) -> None:
        """Log what native code has started since the last look."""
        if length := group.sequence_now() - group.sequence:
            self._add(group, length, self._inside, None, blocks=has_returned and group.is_gloo)
            if group is self._reducing and self._inside is not None:
                self._reducing = None

    def collective(self, method: str, caller: FrameType, args: tuple[Any, ...]) -> Any:
        if (group := self.group_of(args[0])) is None:
            return None
        self._catch_up(group)
        before = group.sequence
        if method not in _POINT_TO_POINT:
            blocks = group.is_gloo and getattr(args[-1], "asyncOp", True) is False
            place = self._visit(caller, "collective", method)
            root = getattr(args[-1], "rootRank", None)
            self._add(group, 1, place, _tensors(method, args), blocks=blocks, root=root)
        self.log.go_inside(self._inside, None)

        def after(_error: type | None) -> None:
            # The backend may have counted the call as none, or as several.
            group.sequence = before
            group.sequence = group.sequence_now()
            self.log.advance(group.index, group.total, group.sequence)

        return after

    def _native(self, place: int | None, group: _Group | None) -> Callable[[type | None], None]:
        for known in self._groups:
            self._catch_up(known)
        outer, self._inside = self._inside, place
        self.log.go_inside(place, group.index if group else None)

        def after(error: type | None) -> None:
            for known in self._groups:
                self._catch_up(known, has_returned=error is None)
            self._inside = outer
            self.log.go_inside(outer, None)

        return after

    def model_check(self, caller: FrameType, args: tuple[Any, ...]) -> Any:
        if (ddp := _ddp_in(caller.f_back)) is not None:
            self.log.set_model(_weights(ddp))
        return self._native(self._visit(caller, "collective", "all_gather"), self.group_of(args[0]))

    def broadcasts(self, caller: FrameType, args: tuple[Any, ...]) -> Any:
        return self._native(self._visit(caller, "collective", "broadcast"), self.group_of(args[0]))

    def forward(self, caller: FrameType, _args: tuple[Any, ...]) -> Any:
        """DDP asks at every training forward whether to rebuild its buckets, and does so once."""
        place = self._visit(caller, "forward", "broadcast", "buckets")
        return self._native(place, self._group_in(caller))

    def expect_gradients(self, caller: FrameType, _args: tuple[Any, ...]) -> None:
        self._reducing = self._group_in(caller)

    def backward(self, caller: FrameType, _args: tuple[Any, ...]) -> Any:
        if self._reducing is None or caller.f_code.co_name != "backward":
            return self._native(self._visit(caller, "backward"), None)
        place = self._visit(caller, "backward", "all_reduce", "gradients")
        return self._native(place, self._reducing)

    def batch(self, caller: FrameType, _args: tuple[Any, ...]) -> Any:
        def after(error: type | None) -> None:
            if error is None:
                self._visit(caller, "batch")
            elif error is StopIteration and not this_thread.nesting.is_paused:
                self._visit(caller, "loader-end")
                # A rank may get past a mismatch, and begin its next epoch.
                got, at_end = self._find(caller, "batch"), self._find(caller, "batches-at-end")
                if got is not None and at_end is not None:
                    self.log.counts[at_end] = self.log.counts[got]

        return after

    def _group_in(self, frame: FrameType) -> _Group | None:
        ddp = _ddp_in(frame)
        return None if ddp is None else self.group_of(ddp.process_group)


def _ddp_in(frame: FrameType | None) -> Any:
    found = None if frame is None else frame.f_locals.get("self")
    return found if isinstance(found, torch.nn.parallel.DistributedDataParallel) else None


def _tensors(method: str, args: tuple[Any, ...]) -> tuple[tuple[tuple[int, ...], str], ...]:
    position = _METHODS[method]
    if position is None or position >= len(args):
        return ()
    with internals.without_function_modes():
        # NCCL can gather unequal parts, if the list that receives them says so.
        if method == "allgather" and len({part.shape for part in _flat(args[1])}) > 1:
            return ()
        tensors = _flat(args[position])[:MOST_TENSORS]
        return tuple([(tuple(map(int, one.shape)), dtype_name(one.dtype)) for one in tensors])


def _flat(given: Any) -> list[torch.Tensor]:
    while isinstance(given, list) and len(given) == 1:
        given = given[0]
    items = given if isinstance(given, list) else [given]
    return [item for item in items if isinstance(item, torch.Tensor) and not item.is_nested]


def _weights(ddp: Any) -> list[Any]:
    ignored = getattr(ddp, "parameters_to_ignore", ())
    buffers = ddp.module.named_buffers() if getattr(ddp, "broadcast_buffers", True) else ()
    with internals.without_function_modes():
        named = [
            (name, one, "trainable" if one.requires_grad else "frozen")
            for name, one in ddp.module.named_parameters()
        ] + [(name, one, "buffer") for name, one in buffers]
        return [
            (name, tuple(one.shape), dtype_name(one.dtype), kind)
            for name, one, kind in named
            if name not in ignored and not torch.nn.parameter.is_lazy(one)
        ]


_watch: _Watch | None = None
_stand_ins = StandIns()


def _guarded(work: Callable[..., Any], *args: Any) -> Any:
    try:
        return work(*args)
    except RecursionError:
        pass
    except Exception:
        with contained():  # Only now, since this runs several times a step.
            raise
    return None


def _wrapper(before: Callable[..., Any], *given: str) -> Callable[[Any], Any]:
    """`before` is a method of the watch. What it returns is called with the error's type."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or _watch is None:
                return original(*args, **kwargs)
            after, raised = _guarded(before, _watch, *given, sys._getframe(1), args), None
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                raised = type(error)
                drop_own_frame(error)
                raise
            finally:
                if after is not None:
                    _guarded(after, raised)

        watched.__code__ = code = unseen_by_warnings(watched.__code__)  # type: ignore[attr-defined]
        internals.hide_from_dynamo(code, callees_too=False)
        return watched

    return wrap


def watch(log: CollectiveLog, counts: Sequence[int]) -> None:
    """For a process that has just made its default group. `counts` are the recorder's."""
    global _watch
    if _watch is None or _watch.log is not log:
        _watch = _Watch(log, counts)
    _watch.group_of(dist.group.WORLD)
    if _stand_ins:
        return
    internals.hide_from_dynamo(_guarded.__code__, callees_too=True)
    for method in (*_METHODS, *_POINT_TO_POINT):
        _stand_ins.put(dist.ProcessGroup, method, _wrapper(_Watch.collective, method))
    for owner, name, before in (
        (dist, "_verify_params_across_processes", _Watch.model_check),
        (dist, "_broadcast_coalesced", _Watch.broadcasts),
        (dist.Reducer, "_rebuild_buckets", _Watch.forward),
        (dist.Reducer, "prepare_for_backward", _Watch.expect_gradients),
        (torch.autograd, "_engine_run_backward", _Watch.backward),
        (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _Watch.batch),
    ):
        _stand_ins.put(owner, name, _wrapper(before))
    _stand_ins.listen(dist.distributed_c10d, "_new_group_with_tag", _on_new_group)


def _on_new_group(_caller: FrameType, group: object, *_args: object, **_named: object) -> None:
    """Native code may be the only one to use it."""
    if _watch is not None and isinstance(group, dist.ProcessGroup):
        _watch.group_of(group)


def stop() -> None:
    """For a forked child, whose calls are not the rank's."""
    global _watch
    _watch = None
