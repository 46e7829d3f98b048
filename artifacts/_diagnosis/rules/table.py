"""The modules that hold a `RULE`. Within a group, the most specific comes first."""

from importlib import import_module

from ..._records.checks import CHECKS
from .rule import Rule

RULES = [
    ".errors.device_asserts",
    ".deaths",
    ".errors.out_of_memory",
    ".errors.versions",
    ".errors.modules",
    ".errors.devices",
    ".errors.reduction",
    ".errors.dead_workers",
    ".errors.data_loading",
    ".errors.files",
    ".errors.copying",
    ".errors.lookups.rule",
    ".errors.values",
    ".errors.state_dict",
    ".errors.in_place",
    ".errors.backward_twice",
    ".errors.no_graph",
    ".errors.batch_norm",
    ".errors.arguments",
    ".errors.indices",
    ".errors.probabilities",
    ".errors.dtypes",
    ".errors.shapes",
    ".errors.compiling",
    ".errors.checks",
    ".errors.data_lines",
    ".errors.forks",
    ".errors.leads",
    ".numerics.divergence",
    ".numerics.half_precision",
    ".numerics.nan_input",
    ".numerics.nan_op",
    ".numerics.unknown_origin",
    ".silent.unseen_assert",
    ".silent.stalled_scaler",
    ".silent.broadcasts",
    ".silent.never_trained",
    ".ranks.distributed",
]


def load_rule(module: str) -> Rule:
    rule: Rule = import_module(module, __package__).RULE
    return rule


def silent_ids() -> set[str]:
    """Those of mistakes that raise nothing, which a user may have meant."""
    rules = [load_rule(name) for name in RULES if name.startswith((".silent.", ".numerics."))]
    return set().union(*CHECKS.values(), *(rule.ids for rule in rules))
