"""A distributed run in words: for the terminal, for an issue, and for its page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from .._compare.ranks import Difference, rank_differences
from .._records.findings import Finding
from .._records.ranks import Symptom
from .._records.walks import unwrapped
from .._storage.bundle_data import BundleData
from .._storage.endings import NON_FINITE_ENDING, ended_non_finite
from .._storage.ranks.first_failure import Verdict, grouped
from .._storage.ranks.rank_bundles import RankBundle
from .._storage.ranks.runs import Round, Run
from .._values.text import plural
from . import wording

Role = Literal[
    "failed first",
    "stopped first",
    "odd one out",
    "source",
    "failed too",
    "consequence",
    "waiting",
    "no failure",
    "no bundle",
]

_SYMPTOMS: dict[Symptom | None, str] = {
    "lost-peer": "lost its connection to another rank",
    "timed-out": "timed out waiting for another rank",
    "out-of-step": "met another rank in a different collective",
    "hung": "made no progress",
    "stopped": "was stopped",
}
_MOST_ROWS = 6
_SUSPECT_ROLES: dict[Verdict, Role] = {
    "failed": "failed first",
    "stopped": "stopped first",
    "non-finite": "source",
}


@dataclass(frozen=True)
class StackGroup:
    """Ranks that ended at the same place."""

    bundles: list[RankBundle]
    roles: list[Role]
    is_suspect: bool

    @property
    def ranks(self) -> list[int]:
        return [bundle.rank for bundle in self.bundles]

    @property
    def outcomes(self) -> list[tuple[str, list[int]]]:
        groups = sorted(grouped(self.bundles, outcome), key=len, reverse=True)
        return [(outcome(group[0]), [bundle.rank for bundle in group]) for group in groups]


def ranges(ranks: list[int], most: int = 12) -> str:
    """As in "0-5, 7, 9-1023"."""
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda x: x[1] - x[0])]
    shown = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:most]]
    rest = sum(map(len, runs[most:]))
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def named(ranks: list[int], most: int = 12) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {ranges(ranks, most)}"


def title(round_: Round) -> str:
    first = round_.first_failure
    who, many = named(first.suspects, 4).capitalize(), len(first.suspects) > 1
    titles = {
        "failed": f"{who} failed first",
        "stopped": f"{who} was stopped first",
        "alike": "Every rank ended at the same place",
        "non-finite": f"The loss first turned NaN or Inf on {who.lower()}",
        "healthy": "No rank failed",
    }
    if first.kind == "healthy" and went_wrong(round_):
        return f"The run {NON_FINITE_ENDING}"
    return titles.get(first.kind, f"{who} {'are the odd ones' if many else 'is the odd one'} out")


def went_wrong(round_: Round) -> bool:
    """Gradients can spoil the weights while every rank's loss stays finite."""
    first = round_.first_failure
    return first.kind != "healthy" or ended_non_finite(BundleData(first.bundle.reader))


def cause(run: Run) -> Finding | None:
    if run.first_round.first_failure.kind not in ("failed", "non-finite", "healthy"):
        return None
    return BundleData(run.first.reader).cause


def explanation(round_: Round) -> str:
    first = round_.first_failure
    who = named(first.suspects, 4)
    if first.kind == "stopped":
        return "No rank raised an error of its own: a user or a scheduler stopped the run."
    if first.kind == "absent":
        return (
            f"No rank raised an error of its own, and {who} left no failure: it may have skipped a "
            "collective and finished early, been killed outright, or written to another disk."
        )
    if first.kind == "odd":
        place = place_of(first.bundle)
        is_ahead = first.bundle.is_in_a_collective
        doing = "waited in another collective" if is_ahead else "never joined them"
        return (
            f"No rank raised an error of its own. The others waited in a collective, and {who} "
            f"{doing}{f', at {place}' if place else ''}. Look for a collective that only some "
            "ranks call, or for ranks with fewer batches."
        )
    if first.kind == "alike":
        return "No rank raised an error of its own or stands out. Look at the network or the disk."
    return ""


def role(bundle: RankBundle, round_: Round) -> Role:
    first = round_.first_failure
    if bundle.rank in first.suspects:
        return _SUSPECT_ROLES.get(first.kind, "odd one out")
    if not bundle.failed:
        return "no failure"
    if bundle.failed_by_itself:
        return "failed too"
    return "waiting" if first.kind == "alike" else "consequence"


def outcome(bundle: RankBundle) -> str:
    """Without the addresses that make each peer's message different."""
    failure = bundle.failure
    if failure is None:
        return "no failure"
    if bundle.info.symptom in _SYMPTOMS:
        return f"{wording.clip(failure.type, 80)}: {_SYMPTOMS[bundle.info.symptom]}"
    failure = unwrapped(failure)
    message = wording.first_line(failure.message)
    return wording.clip(f"{failure.type}: {message}" if message else failure.type, 200)


def place_of(bundle: RankBundle) -> str:
    failure = unwrapped(bundle.failure) if bundle.failure else None
    parts = (
        [f"{wording.clip(failure.file, 200)}:{failure.line}"] if failure and failure.file else []
    )
    if bundle.info.step is not None:
        parts.append(f"step {bundle.info.step}")
    return ", ".join(parts)


def consequence(bundle: RankBundle) -> str:
    """One sentence for a rank that is not the one to look at."""
    info = bundle.info
    what = _SYMPTOMS.get(info.symptom, f"failed too ({info.error})")
    if info.follows is None:
        return f"rank {bundle.rank} {what}"
    other = f"rank {info.follows.rank} (bundle {info.follows.bundle})"
    if not bundle.failed:
        return f"rank {bundle.rank} left tracing and the replay to {other}"
    if info.symptom is None:
        return f"rank {bundle.rank} {what}, after {other}"
    return f"rank {bundle.rank} {what}, a consequence of {info.follows.error} on {other}"


def stack_groups(round_: Round) -> list[StackGroup]:
    """The suspects' first, then the rarest."""
    groups = []
    suspects = set(round_.first_failure.suspects)
    for bundles in grouped(
        round_.ranks, lambda bundle: bundle.stack if bundle.failed else role(bundle, round_)
    ):
        roles = Counter(role(bundle, round_) for bundle in bundles)
        is_suspect = any(bundle.rank in suspects for bundle in bundles)
        groups.append(StackGroup(bundles, list(roles), is_suspect))
    return sorted(groups, key=lambda group: (not group.is_suspect, len(group.bundles)))


def size(run: Run) -> str:
    round_ = run.first_round
    text = plural(round_.world_size, "rank")
    nodes = len({(bundle.info.host, bundle.info.node) for bundle in round_.ranks})
    return text + (f" on {nodes:,} nodes" if nodes > 1 and not round_.missing else "")


def round_label(round_: Round, run: Run) -> str:
    return f"attempt {run.rounds.index(round_) + 1}"


def describe(difference: Difference) -> str:
    values = [f"{wording.clip(v, 60)} on {named(r, 4)}" for v, r in difference.values[:4]]
    more = f"; {len(difference.values) - 4:,} more values" if difference.values[4:] else ""
    return f"{wording.clip(difference.name, 100)}: {'; '.join(values)}{more}"


def run_rows(run: Run) -> Iterator[tuple[str, str]]:
    round_ = run.first_round
    yield "why", explanation(round_)
    groups = stack_groups(round_)
    for group in groups[:_MOST_ROWS]:
        bundle = next((bundle for bundle in group.bundles if bundle is run.first), group.bundles[0])
        place = f" at {place_of(bundle)}" if bundle.stack else ""
        heading = f"{named(group.ranks, 6)} ({', '.join(group.roles)}){place}"
        outcomes = [text for text, _ in group.outcomes[:2] if bundle.failed]
        yield "stack", "\n  ".join([heading, *outcomes])
    if groups[_MOST_ROWS:]:
        yield "", f"and {len(groups) - _MOST_ROWS:,} more stacks"
    if round_.missing:
        yield "missing", f"no bundle from {named(round_.missing)}"
    yield "differs", "\n".join(map(describe, rank_differences(round_.ranks)))
    if len(run.rounds) > 1:
        yield "restarts", "\n".join(_round_line(listed, run) for listed in run.rounds)


def _round_line(round_: Round, run: Run) -> str:
    name = round_.first_failure.bundle.name
    return f"{round_label(round_, run)}: {title(round_)} (bundle {name})"


def run_data(run: Run) -> dict[str, Any]:
    """The `run` of `artifacts show --json`."""
    attempts = [_round_data(round_) for round_ in run.rounds]
    return {"name": run.name, **attempts[run.rounds.index(run.first_round)], "attempts": attempts}


def _round_data(round_: Round) -> dict[str, Any]:
    return {
        "world_size": round_.world_size,
        "verdict": round_.first_failure.kind,
        "suspects": round_.first_failure.suspects,
        "missing": round_.missing,
        "ranks": [
            {
                "rank": bundle.rank,
                "bundle": bundle.name,
                "role": role(bundle, round_),
                "step": bundle.info.step,
            }
            for bundle in round_.ranks
        ],
        "stacks": [group.ranks for group in stack_groups(round_)],
        "differences": {
            difference.name: dict(difference.values)
            for difference in rank_differences(round_.ranks)
        },
    }
