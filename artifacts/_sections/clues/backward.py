"""What is wrong with the graph on which a backward failed, read from the graph itself."""

from torch import Tensor

from ..._recorder.held import Held
from ..._recorder.passes import Pass
from ..._recorder.places import site_at
from ..._records.clues import Backward, GraphExit, GraphHolder, StaleNode
from ..._scene.live_frames import chain_positions, variables
from ..._scene.scene import Scene
from ..._scene.variable_names import named_tensors, quote, tensor_names
from ..._scene.visible_values import positions_around
from ..._torch import autograd_graph, internals, trees
from ..._torch.modules import held_values, join
from .model_parts import named_parts

_MAX_HOLDERS = 8


def graph_trouble(scene: Scene) -> Backward | None:
    losses = failed_losses(scene)
    if not losses:
        return None
    observer = scene.observer
    pass_ = observer.current if observer else None
    names = tensor_names(positions_around(scene.exception))
    exits = pass_.exits if pass_ else ()
    return Backward(
        loss=names.get(id(losses[0])),
        loss_requires_grad=losses[0].requires_grad,
        stale=_stale(scene, losses),
        holders=_holders(scene, losses, pass_)[:_MAX_HOLDERS],
        exits=[GraphExit(name, quote(site_at(place), scene)) for name, place in exits],
        update_site=quote(observer.update_site, scene) if observer else None,
        earlier_backward_site=quote(observer.backward_site, scene) if observer else None,
    )


def failed_losses(scene: Scene) -> list[Tensor]:
    for position in chain_positions(scene.exception):
        if position.frame.f_globals.get("__name__") == "torch.autograd":
            found = variables(position.frame)
            return trees.flatten(found.get("tensors", found.get("outputs")), Tensor)
    return []


def _stale(scene: Scene, losses: list[Tensor]) -> StaleNode | None:
    stale = autograd_graph.first_stale_save(losses)
    if stale is None:
        return None
    node = stale.node.name()
    key = None if stale.tensor is None else internals.storage_key(stale.tensor)
    if key is None:
        return StaleNode(node)
    for path, part in named_parts(scene):
        for name, parameter in part.named_parameters(recurse=False):
            if internals.storage_key(parameter) == key:
                return StaleNode(node, parameter=join(path, name), module=path)
    for name, tensor in named_tensors(positions_around(scene.exception)):
        if internals.storage_key(tensor) == key:
            return StaleNode(node, variable=name)
    return StaleNode(node)


def _holders(scene: Scene, losses: list[Tensor], pass_: Pass | None) -> list[GraphHolder]:
    """What ties this loss to an earlier computation, likeliest first."""
    graph = set(autograd_graph.nodes(losses))
    began = pass_.first_sequence if pass_ else -1

    def is_old(tensor: Tensor) -> bool:
        number = internals.sequence_number(tensor.grad_fn) if tensor.grad_fn in graph else None
        return number is not None and number < began

    holders: list[GraphHolder] = []
    carried = {} if pass_ is None else _carried_attributes(pass_)
    for path, part in named_parts(scene):
        for name, value in (*held_values(part), *part.named_buffers(recurse=False)):
            if not isinstance(value, Tensor) or autograd_graph.node_of(value) is None:
                continue
            attribute = name.partition("[")[0]
            if pass_ is None or is_old(value) or attribute in carried.get(id(part), ()):
                holders.append(GraphHolder("attribute", module=path, name=attribute))
    positions = positions_around(scene.exception)
    names = tensor_names(positions)
    for event in pass_.events if pass_ else ():
        for name, held in trees.leaves(event.named_arguments(), Held):
            if held.graph is not None:
                holder = GraphHolder(
                    event.kind,
                    name=names.get(id(held.source())),
                    argument=name if event.kind == "module" else None,
                    node=held.graph,
                    site=quote(event.site, scene),
                )
                holders.append(holder)
    old = [name for name, tensor in named_tensors(positions) if is_old(tensor)]
    holders += [GraphHolder("variable", name=name) for name in old]
    return [holder for index, holder in enumerate(holders) if holder not in holders[:index]]


def _carried_attributes(pass_: Pass) -> dict[int, set[str]]:
    """id(module) -> attributes that held a graph when the pass began."""
    carried: dict[int, set[str]] = {}
    for call in pass_.module_calls:
        for saved in call.state:
            if saved.had_graph:
                carried.setdefault(id(saved.owner()), set()).add(saved.name)
    return carried
