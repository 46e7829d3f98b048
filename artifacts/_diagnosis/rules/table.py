"""The modules that hold a `RULE`. Within a group, the most specific comes first."""

from importlib import import_module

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
    ".silent.checked",
    ".silent.broadcasts",
    ".silent.never_trained",
    ".ranks.distributed",
]


def load_rule(module: str) -> Rule:
    rule: Rule = import_module(module, __package__).RULE
    return rule


def silent_ids() -> set[str]:
    """Those of mistakes that raise nothing, which a user may have meant."""
    rules = [load_rule(module) for module in RULES if module.startswith(".silent.")]
    return {finding_id for rule in rules for finding_id in rule.ids}
