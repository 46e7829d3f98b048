"""Turns what the wrappers see into passes, rows and a step count."""

import functools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from torch import Tensor, nn

from .._containment import Unavailable, describe, is_strict
from . import internals, patches, relevance, trees
from .between import Between
from .health import Health
from .history import Row
from .inventory import Inventories, Inventory
from .loaders import batching
from .modules import unwrap
from .passes import Held, Pass, describe_inputs
from .patches import switch
from .sites import Site, user_site

if TYPE_CHECKING:
    from .recorder import Recorder

Method = TypeVar("Method", bound=Callable[..., Any])


def _harmless(method: Method) -> Method:
    """A fault in here ends the recording, never the user's run; and Dynamo stays out."""

    @functools.wraps(method)
    def guarded(self: "Observer", *args: Any) -> Any:
        callback = internals.set_compile_callback(None)
        self.in_compiled_code = bool(callback)
        try:
            return method(self, *args)
        except RecursionError:
            # The user's recursion, which happened to run out here; theirs is the frame to raise.
            return False
        except Exception as error:
            self.recorder.fault = describe(error)
            self.detach()
            if is_strict():
                raise
            return False
        finally:
            internals.set_compile_callback(callback)

    return cast(Method, guarded)


class Observer:
    switch = switch

    def __init__(self, recorder: "Recorder") -> None:
        self.recorder = recorder
        self.between = Between(self)
        # True in the eager stretches of a compiled function, where a mode would cause recompiles.
        self.in_compiled_code = False
        # Outlasts `forget`: a loader starts before the model call that begins a notebook's run.
        self.loaders: deque[dict[str, Any]] = deque(maxlen=4)
        self._remove_patches: Callable[[], None] | None = None
        self._paused = 0
        self.forget()

    def forget(self) -> None:
        self.inventories = Inventories(self._forget_model)
        self.health = Health(self.recorder)
        self.current = Pass(0)
        # The pass before, if it is small enough to keep.
        self.previous: Pass | None = None
        # The user's lines of the latest optimizer step and the latest finished backward.
        self.update_site: Site | None = None
        self.backward_site: Site | None = None
        # Only one thread's calls make up a pass: whichever runs backward.
        self._thread = threading.get_ident()
        self._described: tuple[object, list[dict[str, Any]]] = (None, [])
        self._step_is_open = False
        self._row: Row | None = None

    def attach(self) -> None:
        try:
            internals.hide_from_dynamo(Observer.module_starts.__code__, callees_too=False)
            self._remove_patches = patches.install(self)
        except Unavailable as reason:
            self.recorder.fault = str(reason)

    def detach(self) -> None:
        self.count_compiled_step()
        self.between.leave()
        if self._remove_patches is not None:
            self._remove_patches()
            self._remove_patches = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.between.leave()
        is_ours = switch.observer is self
        was_busy = switch.busy
        self._paused += 1
        if is_ours:
            switch.busy = True
        try:
            yield
        finally:
            self._paused -= 1
            if is_ours and switch.observer is self:
                switch.busy = was_busy

    def count_compiled_step(self) -> None:
        if switch.stepped and switch.observer is self:
            switch.stepped = False
            self.recorder.count_step()

    def last_inputs(self, model: nn.Module) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        for event in reversed(self.current.module_calls):
            called = event.target()
            if called is not None and unwrap(called) is unwrap(model) and not event.links():
                inputs: tuple[tuple[Any, ...], dict[str, Any]] = trees.replace(
                    (event.args, event.kwargs), Held, _on_its_device
                )
                return inputs
        return None

    @_harmless
    def module_starts(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bool:
        if self.recorder.on_progress is not None:
            self.recorder.on_progress()
        if threading.get_ident() != self._thread:
            return False
        self.between.leave()
        if not relevance.is_real_work() or not relevance.are_real(args):
            return False
        inventory = self.inventories.of(module)
        if relevance.begins_new_pass(self.current, inventory, args, kwargs):
            self._begin_pass()
        # A criterion built for one call must outlive it; a model must not outlive its owner.
        target = inventory.root if inventory.parameters else lambda: module
        site = user_site(sys._getframe(3))
        beyond_torch = inventory.draws_beyond_torch or (inventory.is_fresh and inventory.lasts)
        event = self.current.add("module", target, args, kwargs, site, beyond_torch=beyond_torch)
        event.inventory, event.training = inventory, module.training
        event.state = inventory.state()
        self.current.module_calls.append(event)
        if inventory.parameters:
            self.recorder.keep(module)
        switch.busy = True
        return True

    @_harmless
    def module_returned(self, result: Any) -> None:
        self._stop_being_busy()
        self.current.note_results(result)
        call = self.current.events[-1] if self.current.events else None
        if call is not None and call.inventory and call.inventory.is_fresh and call.random_state:
            call.inventory.draws_beyond_torch |= call.random_state.has_moved_beyond_torch()
        if switch.observer is self and not self.in_compiled_code:
            self.between.enter()

    @_harmless
    def call_raised(self, error: BaseException) -> None:
        self._stop_being_busy()
        if self.current.events:
            self.current.events[-1].raised = (id(error), type(error))

    @_harmless
    def function_starts(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
    ) -> bool:
        name = getattr(func, "__name__", "")
        if (
            name in relevance.EXITS
            and isinstance(args[0], Tensor)
            and self.current.link_of(args[0])
        ):
            self.current.exits = [*self.current.exits[-3:], (name.strip("_"), user_site(caller))]
        if relevance.only_inspects(func, name) or not self._is_listening():
            return False
        if not torch.is_grad_enabled() and self._noted_custom_function(caller):
            return False
        record = self.current
        if not relevance.belongs_to(record, args, kwargs) or internals.is_transforming():
            return False
        draws = relevance.may_draw(name)
        record.add("function", lambda: func, args, kwargs, user_site(caller), draws=draws)
        switch.busy = True
        return True

    def _noted_custom_function(self, caller: FrameType) -> bool:
        """A mode sees only the ops inside a custom Function; the pass needs the Function."""
        found = internals.custom_function_call(caller)
        if found is None:
            return False
        function, args, frame = found
        # Its node was made last, since nothing makes one while gradients are off.
        number = internals.next_sequence_number() - 1
        record = self.current
        if number not in record.custom_functions:
            event = record.add("function", lambda: function.apply, args, {}, user_site(frame))
            event.grad_enabled = event.is_custom_function = True
            record.custom_functions[number] = len(record.events) - 1
        return True

    @_harmless
    def function_returned(self, result: Any) -> None:
        self._stop_being_busy()
        self.current.note_results(result)

    @_harmless
    def function_raised(
        self,
        recorded: bool,
        func: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: FrameType,
        error: BaseException,
    ) -> None:
        if not recorded:
            is_property = getattr(func, "__name__", "") in ("__get__", "__set__")
            if is_property or not self._is_listening() or internals.is_transforming():
                return
            self.current.add("function", lambda: func, args, kwargs, user_site(caller))
        self.call_raised(error)

    @_harmless
    def loss_scaled(self, loss: Any, scaled: Any, scale: Tensor | None) -> None:
        if isinstance(loss, Tensor) and scaled is not loss and scale is not None:
            with internals.without_function_modes():
                self.current.scaled = (loss.detach(), scale.clone())

    @_harmless
    def backward_starts(self) -> bool:
        if self.recorder.on_progress is not None:
            self.recorder.on_progress()
        self.between.leave()
        if not relevance.is_real_work() or internals.current_autograd_node() is not None:
            return False
        if threading.get_ident() != self._thread or self.current.closed:
            self._thread = threading.get_ident()
            self._begin_pass()
        switch.busy = True
        return True

    @_harmless
    def backward_raised(
        self,
        backward: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        error: BaseException,
    ) -> None:
        self.current.add("backward", lambda: backward, args, kwargs, user_site(sys._getframe(3)))
        self.call_raised(error)

    @_harmless
    def backward_returned(
        self, backward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._stop_being_busy()
        record, health = self.current, self.health
        self._row = {
            "step": self.recorder.step,
            "lr": self._row["lr"] if self._row else None,
            "inputs": self._inputs_of(record),
        }
        loss = args[0] if args else kwargs.get("tensors")
        if type(loss) is not Tensor:
            loss = next(iter(trees.flatten(loss, Tensor)), None)
        self.backward_site = user_site(sys._getframe(3))
        # A healthy backward is never run again, so only a doubtful one goes on the record.
        if not health.check(record, self._row, loss, self._gradients()):
            record.add("backward", lambda: backward, args, kwargs, self.backward_site)
            if health.bad is not None and health.bad.record is record:
                health.bad.before = self.previous
        record.close()

    @_harmless
    def loader_starts(self, loader: object) -> None:
        found = batching(loader, any_sampler=False)
        if found is not None:
            self.loaders.append(found)

    @_harmless
    def optimizer_starts(self, optimizer: Any) -> None:
        if self._paused:
            return
        self.between.leave()
        self._step_is_open = True
        self.recorder.note_optimizer(optimizer)
        self.health.read_finished()

    @_harmless
    def optimizer_returned(self, optimizer: Any) -> None:
        # A subclass or wrapper that calls another step() fires the hooks twice, nested.
        if self._paused or not self._step_is_open:
            return
        self._step_is_open = False
        self.recorder.count_step()
        # Past our hook and torch's wrapper of `step`.
        self.update_site = user_site(sys._getframe(4))
        self.between.leave()
        self.current.close()
        if self._row is not None:
            self._row["lr"] = learning_rate(optimizer)
        if self.inventories.is_empty and not self.in_compiled_code and not switch.busy:
            # Bare parameters have no module call to begin a pass, so the update does.
            self._begin_pass()
            self.between.enter()
        if self.recorder.on_progress is not None:
            self.recorder.on_progress()

    def _inputs_of(self, record: Pass) -> list[dict[str, Any]]:
        if not record.module_calls:
            return []
        call = record.module_calls[0]
        layout = (id(call.inventory), len(call.args), *call.kwargs, record.input_layout())
        if layout != self._described[0]:
            self._described = (layout, describe_inputs(call))
        return self._described[1]

    def _gradients(self) -> list[Tensor]:
        record = self.current
        if len(record.module_calls) == 1 and not record.loose_parameters:
            only = record.module_calls[0].inventory
            if only is not None and (found := only.gradients()):
                return found
        inventories = {id(call.inventory): call.inventory for call in record.module_calls}
        found = [grad for each in inventories.values() if each for grad in each.gradients()]
        others = list(record.loose_parameters.values())
        if not found:
            groups = [group for each in self.recorder.optimizers() for group in each.param_groups]
            others += [parameter for group in groups for parameter in group["params"]]
        if len(inventories) < 2 and not others:
            return found
        found += [grad for each in others if each.is_leaf and (grad := each.grad) is not None]
        return list({id(grad): grad for grad in found}.values())

    def _begin_pass(self) -> None:
        self.health.read_finished()
        finished = self.current
        finished.close()
        if finished.events:
            self.previous = finished if finished.is_light else None
        self.current = Pass(self.recorder.step)

    def _forget_model(self, inventory: Inventory) -> None:
        """A deleted model's passes may hold its parameters and batches; let them go with it."""
        if any(call.inventory is inventory for call in self.current.module_calls):
            self.current, self.previous = Pass(self.recorder.step), None

    def _is_listening(self) -> bool:
        record = self.current
        is_open = not (switch.busy or record.closed or record.is_full)
        return is_open and switch.observer is self and threading.get_ident() == self._thread

    def _stop_being_busy(self) -> None:
        if switch.observer is self and not self._paused:
            switch.busy = False


def _on_its_device(held: Held) -> Tensor:
    try:
        return held.values.to(held.device)
    except RuntimeError:
        return held.values


def learning_rate(optimizer: Any) -> float | None:
    """The largest of the groups' rates. One that lives on a GPU is not worth a sync."""
    largest = None
    for group in optimizer.param_groups:
        rate = group.get("lr")
        if isinstance(rate, (float, int)) or (isinstance(rate, Tensor) and rate.is_cpu):
            largest = float(rate) if largest is None else max(largest, float(rate))
    return largest
