"""The layers and functions that behave otherwise in training mode: dropout and batch norm."""

from __future__ import annotations

from torch import nn

from ...._torch.modules import class_names
from ...._values.text import number
from ..watching.events import FunctionCall
from ..watching.names import Names

BATCH_NORM = "running statistics"

_DROPOUTS = frozenset(
    {"dropout", "dropout_", "dropout1d", "dropout2d", "dropout3d"}
    | {"alpha_dropout", "feature_alpha_dropout"}
)


def effect_of(module: nn.Module) -> str | None:
    """What training mode turns on in this layer: `dropout 0.1`, `BATCH_NORM` or nothing."""
    own, kinds = vars(module), class_names(module)
    if "_BatchNorm" in kinds:
        return BATCH_NORM if own.get("track_running_stats") else None
    if "_DropoutNd" in kinds:
        return _dropout(own.get("p"))
    if "MultiheadAttention" in kinds or ("RNNBase" in kinds and own["num_layers"] > 1):
        return _dropout(own.get("dropout"))
    return None


def effect_of_call(call: FunctionCall) -> str | None:
    if call.name in _DROPOUTS:
        is_on = call.argument(2, "training", call.kwargs.get("train"))
        return _dropout(call.argument(1, "p")) if is_on is True else None
    if call.name == "scaled_dot_product_attention":
        return _dropout(call.argument(4, "dropout_p"))
    return None


def _dropout(share: object) -> str | None:
    return f"dropout {number(share)}" if isinstance(share, float) and share > 0 else None


def model_around(called: nn.Module, names: Names) -> nn.Module:
    """A method other than `forward` calls such a layer as if it were a model."""
    return names.model_of(called) if effect_of(called) else called


def layers_of(model: nn.Module) -> list[tuple[nn.Module, str]]:
    return [(layer, effect) for layer in model.modules() if (effect := effect_of(layer))]


def has_only_these_training(model: nn.Module) -> bool:
    """As for Monte Carlo dropout. Nobody gets there by leaving out a call."""
    training = (part for part in model.modules() if part.training)
    return all(effect_of(part) or "Dropout" in type(part).__name__ for part in training)
