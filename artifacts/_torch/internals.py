"""Every private torch interface that the recorder and the playback use.

Each has a fallback or says it is missing.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _python_dispatch

from .._containment import Unavailable

# Every call of a compiled function passes through this function of this module.
DYNAMO_FRAMES, DYNAMO_ENTRY = "torch._dynamo.eval_frame", "_callback_from_stance"
# `backward` and `grad` both call this function of `torch.autograd`.
ENGINE_ENTRY = "_engine_run_backward"


def _find(dotted: str, fallback: Any = None) -> Any:
    found: Any = torch
    for name in dotted.split("."):
        found = getattr(found, name, None)
    return fallback if found is None else found


def nothing() -> None:
    return None


mode_count: Callable[[], int] = _find("_C._len_torch_function_stack", lambda: 0)
mode_at: Callable[[int], object] = _find("_C._get_function_stack_at")
push_mode: Callable[[object], None] = _find("_C._push_on_torch_function_stack")
pop_mode: Callable[[], object] = _find("_C._pop_torch_function_stack")
HAS_MODE_STACK = all(f is not None for f in (mode_at, push_mode, pop_mode))

any_autocast: Callable[[], bool] = _find("_C._is_any_autocast_enabled", lambda: True)
current_autograd_node: Callable[[], Any] = _find("_C._current_autograd_node", nothing)
next_sequence_number: Callable[[], int] = _find("_C._autograd._get_sequence_nr", lambda: -1)
without_function_modes: Callable[[], AbstractContextManager[Any]] = _find(
    "_C.DisableTorchFunction", nullcontext
)
without_dispatch_modes: Callable[[], AbstractContextManager[Any]] = _find(
    "_C._DisableTorchDispatch", nullcontext
)
is_jit_tracing = _find("_C._is_tracing", torch.jit.is_tracing)
dispatch_mode_count = _find("_C._len_torch_dispatch_stack", nothing)
is_in_functorch = _find("_C._are_functorch_transforms_active", nothing)
_foreach_norm = _find("_foreach_norm")
# All the tensors' elements in one dimension.
joined: Callable[[list[Tensor]], Tensor] = _find(
    "_C._nn.flatten_dense_tensors", nn.utils.parameters_to_vector
)


# For use outside compiled code, where it is one read of a flag.
is_compiling: Callable[[], bool] = (
    partial(vars(torch.compiler).__getitem__, "_is_compiling_flag")
    if hasattr(torch.compiler, "_is_compiling_flag")
    else torch.compiler.is_compiling
)


def is_transforming() -> bool:
    """Whether tensors are being traced, faked or batched, and so are not a real step's."""
    return bool(is_jit_tracing() or dispatch_mode_count() or is_in_functorch())


def is_device_mode(mode: object) -> bool:
    """`torch.device(...)` and `set_default_device` keep their mode below all others."""
    return type(mode).__name__ == "DeviceContext"


def hide_from_dynamo(code: CodeType, *, callees_too: bool) -> None:
    """Never compile this code as a frame of its own."""
    frames = _find("_C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        callees = action.SKIP if callees_too else action.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, callees))
    elif hasattr(frames, "skip_code"):
        frames.skip_code(code)
    else:
        raise Unavailable("this torch cannot keep the recorder out of torch.compile")


# Switches Dynamo's frame interception (None is off), and returns what it was.
set_compile_callback: Callable[[object], object] = _find(
    "_C._dynamo.eval_frame.set_eval_frame", lambda callback: None
)


def eager_only() -> AbstractContextManager[Any]:
    """Run compiled functions as written. Without Dynamo loaded, nothing is compiled."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


def norms(tensors: list[Tensor], dtype: torch.dtype | None = None) -> list[Tensor]:
    if _foreach_norm is None:
        return [torch.linalg.vector_norm(tensor, dtype=dtype) for tensor in tensors]
    return list(_foreach_norm(tensors, 2, dtype=dtype))


def version_of(tensor: Tensor) -> int | None:
    """How often the tensor was written in place; inference tensors keep no count."""
    return None if tensor.is_inference() else tensor._version


def storage_key(tensor: Tensor) -> int | None:
    """Equal for tensors that share memory; None for kinds that have no single storage."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        return None
    try:
        return int(tensor.untyped_storage()._cdata)
    except (RuntimeError, AttributeError):
        return None


def base_of(tensor: Tensor) -> Tensor | None:
    """What a view is a view of."""
    return tensor._base


def local_values(tensor: Tensor) -> Tensor:
    """A dense tensor of this process's values, reached without any collective."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    if tensor.is_sparse:
        return tensor._values()
    return tensor if tensor.layout is torch.strided and not tensor.is_nested else tensor.values()


def sequence_number(node: Any) -> int | None:
    return node._sequence_nr() if hasattr(node, "_sequence_nr") else None


def saved_tensors(node: Any) -> Iterator[tuple[str, Tensor | None]]:
    """Attributes that unpack what a node saved (a stale one raises), each with its tensor as is.

    Those behind hooks are left out: unpacking one would make checkpointing run a forward.
    """
    for name in dir(node):
        if not name.startswith("_raw_saved_"):
            continue
        try:
            raw = getattr(node, name)
        except RuntimeError:
            continue
        saves = raw if isinstance(raw, tuple) else (raw,)
        if any(getattr(save, "unpack_hook", None) is not None for save in saves):
            continue
        tensor = getattr(saves[0], "data", None) if len(saves) == 1 else None
        attribute = "saved_tensors" if name == "_raw_saved_tensors" else name.removeprefix("_raw")
        yield attribute, tensor if isinstance(tensor, Tensor) else None


class Unpacking:
    """Older torch shows a saved tensor only by unpacking it, which runs any hooks that it has."""

    is_needed = not hasattr(_find("_C._autograd.SavedTensor"), "data")
    # Set by whoever knows that the run has used no such hooks, as checkpointing does.
    is_harmless = False


def saves_named(node: Any, name: str) -> list[Any]:
    """One argument's tensors. One behind hooks is as they packed it, or None."""
    try:
        if Unpacking.is_needed and Unpacking.is_harmless:
            found = getattr(node, "saved_tensors" if name == "tensors" else f"_saved_{name}", ())
            return list(found) if type(found) is tuple else [found]
        raw = getattr(node, f"_raw_saved_{name}", ())
        return [getattr(save, "data", None) for save in (raw if type(raw) is tuple else (raw,))]
    except RuntimeError:  # Its backward has run.
        return []


def saved_as_they_are(node: Any) -> Iterator[Tensor]:
    """What a node still keeps, without running any hook."""
    kind: Any = type(node)
    for name in _raw_saves_of(kind):
        yield from (one for one in saves_named(node, name) if isinstance(one, Tensor))


@lru_cache(maxsize=512)
def _raw_saves_of(kind: type) -> list[str]:
    return [name[len("_raw_saved_") :] for name in dir(kind) if name.startswith("_raw_saved_")]


def custom_function_call(frame: FrameType | None) -> tuple[Any, tuple[Any, ...], FrameType] | None:
    """The `autograd.Function` whose forward runs this frame, its arguments, and its frame."""
    for _ in range(_CUSTOM_FUNCTION_DEPTH):
        if frame is None:
            break
        if frame.f_code is _CUSTOM_APPLY:
            return frame.f_locals["cls"], frame.f_locals["args"], frame
        if not HAS_PYTHON_APPLY and frame.f_code.co_name == "forward" and frame.f_back:
            # A native `apply` leaves no frame, but forward's first argument is the node.
            call = inspect.getargvalues(frame)
            given = [call.locals.get(name) for name in call.args]
            if given and isinstance(given[0], torch.autograd.function.BackwardCFunction):
                rest = call.locals.get(call.varargs, ()) if call.varargs else ()
                node: Any = given[0]
                return node._forward_cls, (*given[1:], *rest), frame.f_back
        frame = frame.f_back
    return None


_CUSTOM_APPLY = _find("autograd.Function.apply.__code__")
HAS_PYTHON_APPLY = _CUSTOM_APPLY is not None
_CUSTOM_FUNCTION_DEPTH = 6


def written_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that an ATen op declares it writes to."""
    schema = getattr(op, "_schema", None)
    if schema is None or not schema.is_mutable:
        return []
    written: list[Tensor] = []
    for position, argument in enumerate(schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            value = args[position] if position < len(args) else kwargs.get(argument.name)
            values = value if isinstance(value, (list, tuple)) else [value]
            written += [item for item in values if isinstance(item, Tensor)]
    return written


def named_operands(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By the names in an ATen op's schema, with its defaults."""
    declared = op._schema.arguments
    defaults = {one.name: one.default_value for one in declared if one.has_default_value()}
    return {
        **defaults,
        **{one.name: arg for one, arg in zip(declared, args, strict=False)},
        **kwargs,
    }


def returns_its_operands(op: Any) -> bool:
    """As an op that works in place does, unless it also makes something."""
    return all(result.alias_info is not None for result in op._schema.returns)


def is_collective(op: Any) -> bool:
    return getattr(op, "namespace", None) in _COLLECTIVE_NAMESPACES


_COLLECTIVE_NAMESPACES = ("c10d", "_c10d_functional", "c10d_functional", "_dtensor", "deepspeed")


def op_schemas(name: str) -> list[Any]:
    """Of each overload of the ATen op of this name."""
    return list(_find("_C._jit_get_schemas_for_operator", lambda name: [])(f"aten::{name}"))


def op_name(op: Any) -> str:
    return str(getattr(op, "overloadpacket", op)).rpartition(".")[2]


FunctionMode = TorchFunctionMode


class DispatchMode(_python_dispatch.TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Ours run under `eager_only`, and the default would import Dynamo, which takes seconds.
        return False


@contextmanager
def on_this_thread(mode: DispatchMode) -> Iterator[None]:
    """As `with mode`, which also sets globals that a thread left behind would never set back."""
    push, pop = (getattr(_python_dispatch, name, None) for name in ("_push_mode", "_pop_mode"))
    if push is None or pop is None:
        with mode:
            yield
        return
    push(mode)
    try:
        yield
    finally:
        pop()


is_functorch_wrapper: Callable[[Tensor], bool] = _find(
    "_C._functorch.is_functorch_wrapped_tensor", lambda tensor: False
)


def inner_tensors(tensor: Tensor) -> list[Tensor]:
    """What a wrapper subclass, such as DTensor or a jagged tensor, keeps its values in."""
    flatten = getattr(type(tensor), "__tensor_flatten__", None)
    parts = [] if flatten is None else [getattr(tensor, name) for name in flatten(tensor)[0]]
    return [part for part in parts if isinstance(part, Tensor)]


def overlook_in_swaps(kind: type, on_swap: Callable[[Tensor], None]) -> Callable[[], None]:
    """`swap_tensors` refuses a tensor with a weak reference; have it overlook those of one class.

    Its own name may have been imported anywhere, so it is its view of `weakref` that changes.
    Returns the function that undoes this.
    """
    namespace = vars(torch.utils)
    real = namespace.get("weakref")
    if not isinstance(real, ModuleType):
        return nothing

    def getweakrefs(value: Any) -> list[Any]:
        found = real.getweakrefs(value)
        others = [reference for reference in found if type(reference) is not kind]
        if found and not others:
            on_swap(value)
        return others

    lenient = ModuleType(real.__name__)
    vars(lenient).update(vars(real), getweakrefs=getweakrefs)
    namespace["weakref"] = lenient
    return lambda: namespace.update(weakref=real)


def watched_overrides(on_question: Callable[[], None]) -> type[ModuleType]:
    """A class for `torch.overrides` that tells when someone looks up `has_torch_function`.

    They get torch's own function, which Dynamo and TorchScript know by its identity.
    """

    def watched(name: str) -> property:
        def get(module: ModuleType) -> Any:
            on_question()
            return vars(module)[name]

        hide_from_dynamo(get.__code__, callees_too=True)
        return property(get, lambda module, value: vars(module).update({name: value}))

    names = [name for name in vars(torch.overrides) if name.startswith("has_torch_function")]
    return type("module", (ModuleType,), {"__slots__": (), **{n: watched(n) for n in names}})


def is_fake(tensor: Tensor) -> bool:
    """Whether it only claims to have values, as under `FakeTensorMode`."""
    return isinstance(tensor, _find("_subclasses.FakeTensor", ()))


class WeakStorage:
    """In older torch, a storage that comes out of Python's `weakref` may be freed in use.

    Where torch has no weak pointers of its own, this one is dead from the start.
    """

    _pointer: Any = None

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._free = getattr(storage, "_free_weak_ref", None)
        if self._free is not None and hasattr(storage, "_new_with_weak_ptr"):
            self._pointer = storage._weak_ref()

    def __call__(self) -> Any:
        pointer = self._pointer
        return None if pointer is None else torch.UntypedStorage._new_with_weak_ptr(pointer)

    def __del__(self) -> None:
        if self._pointer is not None and self._free is not None:
            self._free(self._pointer)
