"""Turns what the wrappers see into passes, rows and a step count."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from sys import _getframe
from threading import get_ident
from types import FrameType
from typing import Any

from torch import Tensor, is_grad_enabled, nn

from .._containment import Unavailable
from .._host.sites import Site, user_site
from .._records.clues import Loader
from .._torch import internals, trees
from .._torch.modules import unwrap
from . import patches, relevance
from .guard import harmless, hide_guard_from_dynamo
from .health import Health
from .held import Held
from .history import InputLayout, Row
from .inventory import Inventories, Inventory
from .joining import join
from .loaders import batching
from .loss_calls import LossCalls
from .passes import MAX_LIGHT_BYTES, Pass
from .readings import gradients_of, learning_rate
from .state import BEATS, RunState
from .switch import switch


class Observer:
    """The `Listener`. Its `harmless` methods run at every step, on cold caches: each line costs."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.loss_calls = LossCalls(self)
        self.compiled_call_starts: Callable[[], None] = self.loss_calls.leave
        # Set in the eager stretches of a compiled function, where a mode would cause recompiles.
        self.compile_callback: object = None
        # Outlasts `forget`: a loader starts before the model call that begins a notebook's run.
        self.loaders: deque[Loader] = deque(maxlen=4)
        self._remove_patches: Callable[[], None] | None = None
        self._paused = 0
        self.forget()

    def forget(self) -> None:
        self.inventories = Inventories(self._forget_model)
        self.health = Health(self.state)
        self.current = Pass(0)
        # The pass before, if it is small enough to keep.
        self.previous: Pass | None = None
        # The user's lines of the latest optimizer step and the latest finished backward.
        self.update_site: Site | None = None
        self.backward_site: Site | None = None
        # Only one thread's calls make up a pass: whichever runs backward.
        self._thread = get_ident()
        self._described: tuple[object, list[InputLayout]] = (None, [])
        self._step_is_open = False
        self._row: Row | None = None

    def attach(self) -> None:
        try:
            hide_guard_from_dynamo()
            self._remove_patches = patches.install(self)
        except Unavailable as reason:
            self.state.fault = str(reason)

    def detach(self) -> None:
        self.state.count_compiled_step()
        self.loss_calls.leave()
        if self._remove_patches is not None:
            self._remove_patches()
            self._remove_patches = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.loss_calls.leave()
        is_ours = switch.listener is self
        was_busy = switch.busy
        self._paused += 1
        if is_ours:
            switch.busy = True
        try:
            yield
        finally:
            self._paused -= 1
            if is_ours and switch.listener is self:
                switch.busy = was_busy

    def last_inputs(self, model: nn.Module) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        for event in reversed(self.current.module_calls):
            called = event.target()
            if called is not None and unwrap(called) is unwrap(model) and not event.links():
                inputs: tuple[tuple[Any, ...], dict[str, Any]] = trees.replace(
                    (event.args, event.kwargs), Held, Held.on_its_device
                )
                return inputs
        return None

    @harmless
    def module_starts(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bool:
        self._beat()
        if get_ident() != self._thread:
            return False
        self.loss_calls.leave()
        if not relevance.is_real_work():
            return False
        if args and type(args[0]) is not Tensor and relevance.is_proxy(args[0]):
            return False
        inventory = self.inventories.of(module)
        if self.current.closed or relevance.begins_new_pass(self.current, inventory, args, kwargs):
            self._begin_pass()
        # A criterion built for one call must outlive it; a model must not outlive its owner.
        target = inventory.root if inventory.has_parameters else _constant(module)
        event = self.current.add("module", target, args, kwargs, user_site(_getframe(3)))
        event.inventory, event.training = inventory, module.training
        if inventory.draws_beyond_torch or (inventory.is_fresh and inventory.lasts):
            assert event.random_state is not None
            event.random_state.look_beyond_torch()
        if inventory.buffers or inventory.attributes:
            event.state = inventory.state()
        self.current.module_calls.append(event)
        if inventory.has_parameters:
            self.state.keep(module)
        switch.busy = True
        return True

    @harmless
    def module_returned(self, result: Any) -> None:
        self._stop_being_busy()
        pass_ = self.current
        pass_.note_results(result)
        call = pass_.events[-1] if pass_.events else None
        if call is not None and call.inventory and call.inventory.is_fresh and call.random_state:
            call.inventory.draws_beyond_torch |= call.random_state.has_moved_beyond_torch()
        if switch.listener is self and not self.compile_callback:
            self.loss_calls.enter()

    @harmless
    def call_raised(self, error: BaseException) -> None:
        self._stop_being_busy()
        if self.current.events:
            self.current.events[-1].raised = (id(error), type(error))

    @harmless
    def function_starts(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
    ) -> bool:
        name = getattr(func, "__name__", "")
        pass_ = self.current
        if name in relevance.INSPECTIONS and not relevance.gives_tensor(func, name):
            if name in relevance.EXITS and isinstance(args[0], Tensor) and pass_.link_of(args[0]):
                pass_.exits = [*pass_.exits[-3:], (name.strip("_"), user_site(caller))]
            return False
        if not self._is_listening():
            return False
        if not is_grad_enabled() and self._noted_custom_function(caller):
            return False
        if not relevance.belongs_to(pass_, args, kwargs) or internals.is_transforming():
            return False
        site = user_site(caller)
        pass_.add("function", _constant(func), args, kwargs, site, relevance.may_draw(name))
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
        pass_ = self.current
        if number not in pass_.custom_functions:
            # Looked up at the playback, which wraps `apply`.
            apply = partial(getattr, function, "apply")
            event = pass_.add("function", apply, args, {}, user_site(frame))
            event.grad_enabled = event.is_custom_function = True
            pass_.custom_functions = {**pass_.custom_functions, number: len(pass_.events) - 1}
        return True

    @harmless
    def function_returned(self, result: Any) -> None:
        self._stop_being_busy()
        self.current.note_results(result)

    @harmless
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
            self.current.add("function", _constant(func), args, kwargs, user_site(caller))
        self.call_raised(error)

    @harmless
    def loss_scaled(self, loss: Any, scaled: Any, scale: Tensor | None) -> None:
        if isinstance(loss, Tensor) and scaled is not loss and scale is not None:
            with internals.without_function_modes():
                self.current.scaled = (loss.detach(), scale.clone())

    @harmless
    def backward_starts(self) -> bool:
        self._beat()
        self.loss_calls.leave()
        if not relevance.is_real_work() or internals.current_autograd_node() is not None:
            return False
        if get_ident() != self._thread or self.current.closed:
            self._thread = get_ident()
            self._begin_pass()
        switch.busy = True
        return True

    @harmless
    def backward_raised(
        self,
        backward: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        error: BaseException,
    ) -> None:
        self.current.add("backward", _constant(backward), args, kwargs, user_site(_getframe(3)))
        self.call_raised(error)

    @harmless
    def backward_returned(
        self, backward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._stop_being_busy()
        pass_, health = self.current, self.health
        is_whole = not pass_.carried or join(pass_, self.previous)
        self._row = {
            "step": self.state.step,
            "lr": self._row["lr"] if self._row else None,
            "inputs": self._inputs_of(pass_),
            "loss": None,
            "grad_norm": None,
        }
        loss = args[0] if args else kwargs.get("tensors")
        if type(loss) is not Tensor:
            loss = next(iter(trees.flatten(loss, Tensor)), None)
        self.backward_site = user_site(_getframe(3))
        gradients = gradients_of(pass_, self.state, is_whole)
        # A healthy backward is never run again, so only a doubtful one goes in the pass.
        if not health.check(pass_, self._row, loss, gradients):
            pass_.add("backward", _constant(backward), args, kwargs, self.backward_site)
            if health.bad is not None and health.bad.pass_ is pass_:
                health.bad.before = self.previous
        pass_.close()

    @harmless
    def loader_starts(self, loader: object) -> None:
        found = batching(loader, any_sampler=False)
        if found is not None:
            self.loaders.append(found)

    @harmless
    def optimizer_starts(self, optimizer: Any) -> None:
        if self._paused:
            return
        self.loss_calls.leave()
        self._step_is_open = True
        self.state.note_optimizer(optimizer)
        if self.health.unread:
            self.health.read_finished()

    @harmless
    def optimizer_returned(self, optimizer: Any) -> None:
        # A subclass or wrapper that calls another step() fires the hooks twice, nested.
        if self._paused or not self._step_is_open:
            return
        self._step_is_open = False
        self.state.count_step()
        # Past our hook and torch's wrapper of `step`.
        self.update_site = user_site(_getframe(4))
        self.loss_calls.leave()
        self.current.close()
        if self._row is not None:
            self._row["lr"] = learning_rate(optimizer)
        if not self.inventories.by_id and not self.compile_callback and not switch.busy:
            # Bare parameters have no module call to begin a pass, so the update does.
            self._begin_pass()
            self.loss_calls.enter()
        for listener in self.state.listeners:
            listener()

    def _beat(self) -> None:
        self.state.counts[BEATS] += 1
        for listener in self.state.listeners:
            listener()

    def _inputs_of(self, pass_: Pass) -> list[InputLayout]:
        if not pass_.module_calls:
            return []
        call = pass_.module_calls[0]
        layout = (id(call.inventory), len(call.args), *call.kwargs, pass_.input_layout())
        if layout != self._described[0]:
            self._described = (layout, pass_.describe_inputs())
        return self._described[1]

    def _begin_pass(self) -> None:
        if self.health.unread:
            self.health.read_finished()
        finished = self.current
        finished.close()
        if finished.events:
            self.previous = finished if finished.held_bytes <= MAX_LIGHT_BYTES else None
        self.current = Pass(self.state.step)

    def _forget_model(self, inventory: Inventory) -> None:
        """A deleted model's passes may hold its parameters and batches; let them go with it."""
        if any(call.inventory is inventory for call in self.current.module_calls):
            self.current, self.previous = Pass(self.state.step), None

    def _is_listening(self) -> bool:
        if switch.busy or switch.listener is not self or get_ident() != self._thread:
            return False
        return self.current.is_open()

    def _stop_being_busy(self) -> None:
        if switch.listener is self and not self._paused:
            switch.busy = False


def _constant(value: object) -> Callable[[], Any]:
    """Not a lambda in place, whose cell would slow down every call of the method around it."""
    return lambda: value
