"""Why a tracer cannot read a model, where that shows without trying."""

import inspect

import torch
from torch import nn

from ..._torch.compile_internals import is_exported
from ..._torch.modules import class_names
from ..._torch.redirection import has_needless_forward

# Their `forward` only says that a subclass should have one.
_BASE_CLASSES_IN = ("torch.nn.modules.module", "lightning.", "pytorch_lightning.")


def to_export(model: nn.Module) -> str | None:
    if isinstance(model, torch.jit.ScriptModule):
        return "the model is a ScriptModule, which this tracer cannot read"
    if _home_of_forward(model).startswith(_BASE_CLASSES_IN):
        return "the model has no forward of its own"
    return None


def to_fx(model: nn.Module) -> str | None:
    return to_export(model) or _transformers(model, "torch.fx")


def to_script(model: nn.Module) -> str | None:
    # Torch's containers export only their bookkeeping.
    kinds = [kind for kind in type(model).__mro__ if not kind.__module__.startswith("torch.")]
    exports_methods = any(is_exported(method) for kind in kinds for method in vars(kind).values())
    return None if exports_methods else to_export(model) or _transformers(model, "torch.jit.script")


def _transformers(model: nn.Module, tracer: str) -> str | None:
    """It would fail on their decorators and configs, with an error that explains nothing."""
    in_library = _home_of_forward(model).startswith("transformers.")
    if in_library and "PreTrainedModel" in class_names(model):
        return f"{tracer} cannot read transformers models"
    return None


def _home_of_forward(model: nn.Module) -> str:
    """Libraries such as accelerate put a wrapper on the instance, around the class's own."""
    home = str(getattr(inspect.getattr_static(type(model), "forward"), "__module__", ""))
    has_one = "forward" in vars(model) and not has_needless_forward(model)
    return "" if home.startswith(_BASE_CLASSES_IN) and has_one else home
