"""What the models hold beside their parameters, and a checkpoint that one refused."""

from collections.abc import Iterator

from torch import Tensor, nn
from torch.optim import Optimizer

from ..._records.clues import RejectedGroups, RejectedState, Resized, Unregistered
from ..._scene.live_frames import chain_positions, module_calls, variables
from ..._scene.scene import Scene
from ..._scene.writes import was_updated
from ..._torch.autograd_graph import learnable_in
from ..._torch.modules import all_modules, held_values, join, module_names, own_attributes, unwrap
from ..._torch.sharding import belongs_to_sharding
from ..._values import peek

_MAX_LISTED = 200


def named_parts(scene: Scene) -> Iterator[tuple[str, nn.Module]]:
    names = module_names(scene.models)
    for model in scene.models.values():
        for _, part in all_modules(unwrap(model)):
            yield names[id(part)], part


def settings(scene: Scene) -> dict[str, int]:
    """Whole-number settings of the models and of the modules that were running."""
    if scene.exception is None:
        return {}
    names = module_names(scene.models)
    running = [call.module for call in module_calls(chain_positions(scene.exception))]
    found: dict[str, int] = {}
    for module in (*map(unwrap, scene.models.values()), *running):
        if peek.class_module(type(module)).startswith("torch."):
            continue
        for name, value in own_attributes(module):
            if type(value) is int:
                found[join(names.get(id(module), "") or "self", name)] = value
            elif name in ("config", "cfg", "args", "hparams", "_hparams"):
                fields = value if isinstance(value, dict) else peek.attributes(value)
                found |= {
                    f"{name}.{key}": item for key, item in fields.items() if type(item) is int
                }
    return dict(list(found.items())[:_MAX_LISTED])


def unregistered(scene: Scene) -> list[Unregistered]:
    """Layers and learnable tensors that a module holds but `parameters()` does not give."""
    registered = {id(weight) for model in scene.models.values() for weight in model.parameters()}
    groups = [group for optimizer in scene.optimizers for group in optimizer.param_groups]
    optimized = {id(weight) for group in groups for weight in group["params"]}
    known = registered | optimized
    in_training = {
        id(part)
        for model in scene.models.values()
        if not optimized.isdisjoint(map(id, model.parameters()))
        for _, part in all_modules(unwrap(model))
    }
    found = []
    for path, owner in named_parts(scene):
        for attribute, value in () if belongs_to_sharding(owner) else held_values(owner):
            weights = learnable_in(value)
            missed = [weight for weight in weights if id(weight) not in known]
            if missed:
                found.append(
                    Unregistered(
                        owner=path,
                        attribute=attribute,
                        container=peek.type_name(vars(owner)[attribute.partition("[")[0]]),
                        type=peek.type_name(value),
                        is_module=isinstance(value, nn.Module),
                        is_derived=not isinstance(value, nn.Module) and not value.is_leaf,
                        values=sum(map(_size, missed)),
                        has_gradient=any(weight.grad is not None for weight in missed),
                        may_be_meant=id(owner) not in in_training
                        or any(was_updated(weight, scene) for weight in missed),
                    )
                )
    return found[:_MAX_LISTED]


def _size(tensor: Tensor) -> int:
    return 0 if nn.parameter.is_lazy(tensor) else tensor.numel()


def rejected_state(scene: Scene) -> RejectedState | None:
    for position in reversed(list(chain_positions(scene.exception))):
        found = variables(position.frame) if position.function == "load_state_dict" else {}
        module, state = found.get("self"), found.get("state_dict")
        if not isinstance(module, nn.Module) or "missing_keys" not in found:
            continue
        own = dict((*module.named_parameters(), *module.named_buffers()))
        given = state if isinstance(state, dict) else {}
        resized = [
            Resized(key, list(saved.shape), list(own[key].shape))
            for key, saved in given.items()
            if key in own and isinstance(saved, Tensor) and _differ(saved, own[key])
        ]
        missing, unexpected = found["missing_keys"], found["unexpected_keys"]
        return RejectedState(
            type=peek.type_name(module),
            missing=missing[:_MAX_LISTED],
            missing_count=len(missing),
            unexpected=unexpected[:_MAX_LISTED],
            unexpected_count=len(unexpected),
            nested=[str(key) for key, saved in given.items() if isinstance(saved, dict)][:8],
            resized=resized[:_MAX_LISTED],
        )
    return None


def rejected_groups(scene: Scene) -> RejectedGroups | None:
    for position in chain_positions(scene.exception):
        found = variables(position.frame) if position.function == "load_state_dict" else {}
        groups = [found.get(name) for name in ("groups", "saved_groups")]
        if isinstance(found.get("self"), Optimizer) and all(type(one) is list for one in groups):
            own, saved = ([len(group["params"]) for group in one or ()] for one in groups)
            return (
                RejectedGroups(peek.type_name(found["self"]), own, saved) if own != saved else None
            )
    return None


def _differ(saved: Tensor, own: Tensor) -> bool:
    return not nn.parameter.is_lazy(own) and saved.shape != own.shape
