"""Works out what is worth knowing about each parameter and buffer."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn, optim
from torch.nn.parameter import is_lazy

from ..._records.parameters import Optimizer, Parameter, ParameterGroup, Parameters, Status
from ..._scene.scene import Scene
from ..._scene.writes import was_updated
from ..._torch.module_tree import Member, members, walk
from ..._torch.modules import join, unwrap
from ..._torch.sharding import stand_ins_among
from ..._torch.statistics import tensor_statistics

_LONGEST_SETTING = 32


def survey(scene: Scene) -> Parameters:
    """One row for each name of each tensor, and one for each optimizer."""
    table = _Table(scene)
    for index, (name, model) in enumerate(scene.models.items()):
        if id(unwrap(model)) not in table.listed_modules:
            table.add_model(name if index else "", model)
    names = {identity: row.name for identity, row in table.first_rows.items()}
    for index, optimizer in enumerate(scene.optimizers):
        table.add_strays(f"optimizer{index or ''}", optimizer)
    abandoned = _abandoned(scene)
    optimizers = [_describe_optimizer(each, names, abandoned) for each in scene.optimizers]
    return Parameters(
        table.rows,
        optimizers=optimizers,
        updated_otherwise=table.updated_otherwise,
    )


def _abandoned(scene: Scene) -> set[int]:
    """What an optimizer still holds of a layer or a model that was replaced."""
    in_training: set[int] = set()
    for model in scene.models.values():
        own = [member.tensor for place in walk(model) for member in members(place.module)]
        if _any_gradient(own) or any(one.requires_grad and was_updated(one, scene) for one in own):
            in_training.update(map(id, own))
    return {
        id(weight)
        for optimizer in (scene.recorder.optimizers() if scene.recorder else ())
        for group in _groups(optimizer)
        for weight in group["params"]
        if id(weight) not in in_training and weight.requires_grad and _gradient(weight) is None
        if not optimizer.state.get(weight) and not was_updated(weight, scene)
    }


class _Table:
    def __init__(self, scene: Scene) -> None:
        self.rows: list[Parameter] = []
        self.first_rows: dict[Hashable, Parameter] = {}
        self.listed_modules: set[int] = set()
        self.updated_otherwise: list[str] = []
        self._scene = scene
        self._rows_by_memory: dict[Hashable, Parameter] = {}
        self._listed_models: set[int] = set()
        # For each optimized parameter: whether its optimizer holds any gradient just now.
        self._peers_have_gradients: dict[int, bool] = {}
        # What optimizers update in place of the models' own parameters.
        self._stand_ins: set[int] = set()
        self._has_stand_ins = False
        own = {
            member.identity
            for model in scene.models.values()
            for place in walk(model)
            for member in members(place.module)
        }
        for optimizer in scene.optimizers:
            held = [tensor for group in _groups(optimizer) for tensor in group["params"]]
            if (found := stand_ins_among(held, own)) is not None:
                self._stand_ins.update(map(id, found))
                self._has_stand_ins = True
            active = _any_gradient(held)
            for parameter in held:
                known = self._peers_have_gradients.get(id(parameter), False)
                self._peers_have_gradients[id(parameter)] = known or active

    def add_model(self, prefix: str, model: nn.Module) -> None:
        places = []
        skipped_depth = None
        for place in walk(model):
            if skipped_depth is None or place.depth <= skipped_depth:
                # A model that wraps an earlier one does not make the inner weights tied.
                skipped_depth = place.depth if id(place.module) in self._listed_models else None
            if skipped_depth is None:
                places.append(place)
        self._listed_models.add(id(unwrap(model)))
        self.listed_modules.update(id(place.module) for place in places)
        active = _any_gradient(
            member.tensor for place in places for member in members(place.module)
        )
        for place in places:
            for member in members(place.module):
                self._add(join(join(prefix, place.path), member.name), member, active)

    def add_strays(self, label: str, optimizer: optim.Optimizer) -> None:
        """Parameters that the optimizer updates although no model has them."""
        for group_index, group in enumerate(_groups(optimizer)):
            for index, parameter in enumerate(group["params"]):
                if id(parameter) not in self.first_rows and id(parameter) not in self._stand_ins:
                    name = f"{label}.param_groups.{group_index}.params.{index}"
                    self._add(name, Member(name, "parameter", parameter, id(parameter)), False)
                    self.rows[-1].status.append("not-in-model")

    def _add(self, name: str, member: Member, model_has_gradients: bool) -> None:
        measured = self.first_rows.get(member.identity) or _measure(member.tensor)
        row = replace(measured, name=name, kind=member.kind, persistent=member.persistent)
        row.status = [*self._role(member, row, model_has_gradients), *_condition(member, row)]
        if "not-in-optimizer" in row.status and was_updated(member.tensor, self._scene):
            self.updated_otherwise.append(name)
        self.first_rows.setdefault(member.identity, row)
        twin = self._rows_by_memory.setdefault(_memory(member), row)
        row.tied_to = None if twin is row else twin.name
        if twin is not row:
            for tied in (row, twin):
                if "tied" not in tied.status:
                    tied.status.insert(1, "tied")
        self.rows.append(row)

    def _role(self, member: Member, row: Parameter, model_has_gradients: bool) -> Iterator[Status]:
        tensor = member.tensor
        if member.kind == "buffer":
            yield "buffer"
            return
        if not tensor.requires_grad:
            yield "frozen"
            return
        yield "trainable"
        is_held = id(tensor) in self._peers_have_gradients
        # A parameter that is not a leaf is a view of the real one, as under FSDP.
        if not tensor.is_leaf or (self._has_stand_ins and not is_held):
            return
        if self._scene.optimizers and not is_held:
            yield "not-in-optimizer"
        # FSDP leaves a rank an empty tensor for a weight of which it has no piece.
        if not is_lazy(tensor) and not tensor.numel():
            return
        # zero_grad() clears one optimizer's gradients, so only its own parameters are peers.
        expected = self._peers_have_gradients.get(id(tensor), model_has_gradients)
        recorder = self._scene.recorder
        if row.grad is None and (
            expected or (recorder is not None and recorder.never_had_gradient(tensor))
        ):
            yield "no-gradient"


def _measure(tensor: torch.Tensor) -> Parameter:
    gradient = _gradient(tensor)
    statistics = None if gradient is None else tensor_statistics(gradient)
    return Parameter(**vars(tensor_statistics(tensor)), grad=statistics)


def _condition(member: Member, row: Parameter) -> list[Status]:
    checks: dict[Status, object] = {
        "nan": row.nan,
        "inf": row.inf,
        "all-zero": row.all_zero,
        "meta": row.device == "meta",
        "lazy": is_lazy(member.tensor),
        "gradient-nan": row.grad and row.grad.nan,
        "gradient-inf": row.grad and row.grad.inf,
    }
    return [status for status, applies in checks.items() if applies]


def _memory(member: Member) -> Hashable:
    """Equal for tensors that cover the same memory, as after `a.data = b.data`."""
    tensor = member.tensor
    ordinary = (
        member.identity == id(tensor)  # unpacked copies come and go at the same address
        and type(tensor) in (nn.Parameter, torch.Tensor)
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )
    try:
        if ordinary and tensor.data_ptr() and tensor.untyped_storage().nbytes():
            return (tensor.device, tensor.data_ptr(), tensor.numel())
    except (RuntimeError, NotImplementedError):
        pass  # no storage of its own: under vmap, or on XLA
    return member.identity


def _gradient(tensor: torch.Tensor) -> torch.Tensor | None:
    # Reading .grad of any other tensor prints a warning.
    return tensor.grad if tensor.is_leaf or tensor.retains_grad else None


def _any_gradient(tensors: Iterable[torch.Tensor]) -> bool:
    return any(tensor.requires_grad and _gradient(tensor) is not None for tensor in tensors)


def _groups(optimizer: optim.Optimizer) -> list[dict[str, Any]]:
    """An optimizer whose `__init__` failed has none."""
    return list(getattr(optimizer, "param_groups", ()))


def _describe_optimizer(
    optimizer: optim.Optimizer, names: dict[Hashable, str], abandoned: set[int]
) -> Optimizer:
    groups = []
    for group in _groups(optimizer):
        known = [names[id(parameter)] for parameter in group["params"] if id(parameter) in names]
        settings = {
            str(key): _setting(value)
            for key, value in group.items()
            if key not in ("params", "param_names")
        }
        foreign = len(group["params"]) - len(known)
        unused = len(abandoned.intersection(map(id, group["params"])))
        groups.append(ParameterGroup(settings, known, foreign, unused))
    return Optimizer(type(optimizer).__name__, groups)


def _setting(value: object, nested: bool = False) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return tensor_statistics(value).mean
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return _setting(value.item())  # type: ignore[attr-defined]
    if isinstance(value, torch.dtype | torch.device):
        return str(value)
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_SETTING and not nested:
        return [_setting(item, nested=True) for item in value]
    return f"<{type(value).__name__}>"
