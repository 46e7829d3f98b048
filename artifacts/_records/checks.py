"""data/checks.json, and the table of checks."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from .fields import SectionRecord, sparse
from .findings import Finding
from .rank_prints import RankPrints

# Each module of `_recorder/checks`, with the ids of its findings. The most harmful come first, and
# a mistake before those that may follow from it.
CHECKS: dict[str, tuple[str, ...]] = {
    "ignored_labels": ("labels-ignored",),
    "partial_load": ("partial-load",),
    "broadcast": ("silent-broadcast",),
    "softmax_dimension": ("softmax-dimension",),
    "double_activation": ("double-activation",),
    "log_probabilities": ("not-log-probabilities",),
    "batch_mixing": ("batch-mixing",),
    "left_out": ("unregistered-parameters", "not-in-optimizer"),
    "cut_graph": ("no-gradient", "loss-term-cut"),
    "stale_gradients": ("stale-gradients", "discarded-gradients"),
    "rank_drift": ("ranks-drift",),
    "rank_data": ("ranks-same-data",),
    "input_scale": ("input-scale",),
    "schedule": ("lr-collapse", "scheduler-not-stepped"),
    "rounded_updates": ("rounded-updates",),
    "modes": ("train-mode-in-evaluation", "eval-mode-in-training"),
    "clipping": ("misplaced-clipping",),
    "repeated_batches": ("repeated-batches",),
    "dead_units": ("dead-units",),
    "kept_graphs": ("kept-graphs",),
}

CheckStatus = Literal["found", "passed", "skipped", "failed"]


@dataclass
class CheckOutcome:
    name: str = ""
    status: CheckStatus = "skipped"
    # How often it had something to examine.
    looks: int = 0
    # Why it could not run, or could not run everywhere.
    reason: str | None = None
    # For a check that compares ranks.
    prints: RankPrints | None = sparse(None)


@dataclass
class Checks(SectionRecord):
    section: ClassVar[str] = "checks"

    # Empty if the run was not checked, and only had findings silenced.
    outcomes: list[CheckOutcome] = field(default_factory=list)
    # In the order of the table, without the silenced ones.
    findings: list[Finding] = field(default_factory=list)
    silenced: list[str] = field(default_factory=list)


def by_harm(findings: list[Finding]) -> list[Finding]:
    order = [finding_id for ids in CHECKS.values() for finding_id in ids]
    return sorted(findings, key=lambda finding: order.index(finding.id))
