"""Which call made a node of the loss's graph, so that a finding can use the user's own words."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.distributions import Categorical

from ...._host.sites import Site
from ...._torch import autograd_graph, internals
from ...._torch.graph_nodes import sources
from ...._values.text import code
from ..watching.events import FunctionCall
from ..watching.names import Names
from ..watching.wording import line

_FUNCTIONS = frozenset(
    {"softmax", "log_softmax", "gumbel_softmax", "sigmoid", "logsigmoid", "log_sigmoid"}
    | {"cross_entropy", "nll_loss", "kl_div", "ctc_loss", "multilabel_soft_margin_loss"}
    | {"binary_cross_entropy", "binary_cross_entropy_with_logits", "mse_loss"}
    | {"dropout", "dropout1d", "dropout2d", "dropout3d", "logsumexp"}
)
_MAX_NODES_OF_A_CALL = 32
_MAX_NOTES = 10_000


class Maker(NamedTuple):
    # The function's, or the class's for one of torch's modules.
    name: str
    function: str = ""
    # Where it is applied; for a layer of a `Sequential`, where it is listed.
    applied_at: Site | None = None
    # Where its arguments, such as `dim`, are written.
    set_up_at: Site | None = None
    # Then the sites are only the user's nearest lines.
    is_in_library: bool = False

    def described(self, site: Site | None = None) -> str:
        """`` `softmax` on line 15 of train.py ``"""
        name, site = code(self.name) if self.name else "the loss", site or self.applied_at
        if self.is_in_library:
            return f"{name} in a library"
        return f"{name} on {line(site)}" if site else name


class NodeMakers:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._makers: dict[int | None, Maker] = {}

    def note(self, call: FunctionCall) -> None:
        if call.name not in _FUNCTIONS or not isinstance(call.result, Tensor):
            return
        last = autograd_graph.node_of(call.result)
        if last is None or len(self._makers) > _MAX_NOTES:
            return
        maker = maker_of(call, self._names)
        given = [autograd_graph.node_of(tensor) for tensor in call.inputs()]
        made = [last]
        for node in made:
            if node not in given and len(made) < _MAX_NODES_OF_A_CALL:
                self._makers[internals.sequence_number(node)] = maker
                made += [source for source, _ in sources(node) if sources(source)]

    def of(self, node: Any, name: str = "") -> Maker:
        """`name` serves for a call that was not heard."""
        if (maker := self._makers.get(internals.sequence_number(node))) is not None:
            return maker
        site = self._names.site_of_node(node)
        return Maker(name, "", site, site)

    def forget(self) -> None:
        self._makers.clear()


def maker_of(call: FunctionCall, names: Names) -> Maker:
    site, inside = call.site, call.inside
    if call.frame.f_code is Categorical.__init__.__code__:
        return Maker("Categorical(logits=...)", call.name, site, site)
    if inside is None or not _is_torchs_layer(inside.module):
        return Maker(call.name, call.name, site, site, not call.is_users)
    name, built_at = type(inside.module).__name__, names.built_at(inside.module) or site
    if inside.is_users:
        return Maker(name, call.name, site, built_at)
    return Maker(name, call.name, built_at, built_at, is_in_library=built_at == site)


def _is_torchs_layer(module: nn.Module) -> bool:
    is_torchs = type(module).__module__.startswith("torch.nn.")
    return is_torchs and next(module.children(), None) is None
