"""A distributed run in words: for the terminal, for an issue, and for its page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from .._compare.ranks import Difference, rank_differences
from .._storage.ranks.first_failure import grouped
from .._storage.ranks.rank_bundles import (
    HUNG,
    LOST_PEER,
    OUT_OF_STEP,
    STOPPED,
    TIMED_OUT,
    RankBundle,
)
from .._storage.ranks.runs import Round, Run
from .._values.text import plural
from . import wording

_SYMPTOMS = {
    LOST_PEER: "lost its connection to another rank",
    TIMED_OUT: "timed out waiting for another rank",
    OUT_OF_STEP: "met another rank in a different collective",
    HUNG: "made no progress",
    STOPPED: "was stopped",
}
_MOST_ROWS = 6
_SUSPECT_ROLES = {"failed": "failed first", "stopped": "stopped first", "non-finite": "source"}


@dataclass(frozen=True)
class StackGroup:
    """Ranks that ended at the same place."""

    members: list[RankBundle]
    roles: list[str]
    is_suspect: bool

    @property
    def ranks(self) -> list[int]:
        return [member.rank for member in self.members]

    @property
    def outcomes(self) -> list[tuple[str, list[int]]]:
        groups = sorted(grouped(self.members, outcome), key=len, reverse=True)
        return [(outcome(group[0]), [member.rank for member in group]) for group in groups]


def ranges(ranks: list[int], most: int = 12) -> str:
    """As in "0-5, 7, 9-1023"."""
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda x: x[1] - x[0])]
    shown = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:most]]
    rest = sum(map(len, runs[most:]))
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def named(ranks: list[int], most: int = 12) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {ranges(ranks, most)}"


def title(round_: Round) -> str:
    verdict = round_.verdict
    who, many = named(verdict.suspects, 4).capitalize(), len(verdict.suspects) > 1
    titles = {
        "failed": f"{who} failed first",
        "stopped": f"{who} was stopped first",
        "alike": "Every rank ended at the same place",
        "non-finite": f"The loss first turned NaN or Inf on {who.lower()}",
        "healthy": "No rank failed",
    }
    return titles.get(verdict.kind, f"{who} {'are the odd ones' if many else 'is the odd one'} out")


def explanation(round_: Round) -> str:
    verdict = round_.verdict
    who = named(verdict.suspects, 4)
    if verdict.kind == "stopped":
        return "No rank raised an error of its own: a user or a scheduler stopped the run."
    if verdict.kind == "absent":
        return (
            f"No rank raised an error of its own, and {who} left no failure: it may have skipped a "
            "collective and finished early, been killed outright, or written to another disk."
        )
    if verdict.kind == "odd":
        place = place_of(verdict.member)
        is_ahead = verdict.member.is_in_a_collective
        doing = "waited in another collective" if is_ahead else "never joined them"
        return (
            f"No rank raised an error of its own. The others waited in a collective, and {who} "
            f"{doing}{f', at {place}' if place else ''}. Look for a collective that only some "
            "ranks call, or for ranks with fewer batches."
        )
    if verdict.kind == "alike":
        return "No rank raised an error of its own or stands out. Look at the network or the disk."
    return ""


def role(member: RankBundle, round_: Round) -> str:
    verdict = round_.verdict
    if member.rank in verdict.suspects:
        return _SUSPECT_ROLES.get(verdict.kind, "odd one out")
    if not member.failed:
        return "no failure"
    if member.failed_by_itself:
        return "failed too"
    return "waiting" if verdict.kind == "alike" else "consequence"


def outcome(member: RankBundle) -> str:
    """Without the addresses that make each peer's message different."""
    failure = member.failure
    if failure is None:
        return "no failure"
    if member.place.symptom in _SYMPTOMS:
        return f"{wording.clip(failure.type, 80)}: {_SYMPTOMS[member.place.symptom]}"
    message = wording.first_line(failure.message)
    return wording.clip(f"{failure.type}: {message}" if message else failure.type, 200)


def place_of(member: RankBundle) -> str:
    failure = member.failure
    parts = (
        [f"{wording.clip(failure.file, 200)}:{failure.line}"] if failure and failure.file else []
    )
    if member.place.step is not None:
        parts.append(f"step {member.place.step}")
    return ", ".join(parts)


def consequence(member: RankBundle) -> str:
    """One sentence for a rank that is not the one to look at."""
    place = member.place
    what = _SYMPTOMS.get(place.symptom or "", f"failed too ({place.error})")
    if place.follows is None:
        return f"rank {member.rank} {what}"
    other = f"rank {place.follows.rank} (bundle {place.follows.bundle})"
    if not member.failed:
        return f"rank {member.rank} left tracing and the replay to {other}"
    if place.symptom is None:
        return f"rank {member.rank} {what}, after {other}"
    return f"rank {member.rank} {what}, a consequence of {place.follows.error} on {other}"


def stack_groups(round_: Round) -> list[StackGroup]:
    """The suspects' first, then the rarest."""
    groups = []
    for members in grouped(round_.ranks, lambda m: m.stack if m.failed else role(m, round_)):
        roles = Counter(role(member, round_) for member in members)
        is_suspect = not set(round_.verdict.suspects).isdisjoint(m.rank for m in members)
        groups.append(StackGroup(members, list(roles), is_suspect))
    return sorted(groups, key=lambda group: (not group.is_suspect, len(group.members)))


def size(run: Run) -> str:
    round_ = run.first_round
    text = plural(round_.world_size, "rank")
    nodes = len({(member.place.host, member.place.node) for member in round_.ranks})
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
        member = next((m for m in group.members if m is run.first), group.members[0])
        place = f" at {place_of(member)}" if member.stack else ""
        heading = f"{named(group.ranks, 6)} ({', '.join(group.roles)}){place}"
        outcomes = [text for text, _ in group.outcomes[:2] if member.failed]
        yield "stack", "\n  ".join([heading, *outcomes])
    if groups[_MOST_ROWS:]:
        yield "", f"and {len(groups) - _MOST_ROWS:,} more stacks"
    if round_.missing:
        yield "missing", f"no bundle from {named(round_.missing)}"
    yield "differs", "\n".join(map(describe, rank_differences(round_.ranks)))
    if len(run.rounds) > 1:
        lines = (
            f"{round_label(each, run)}: {title(each)} (bundle {each.verdict.member.name})"
            for each in run.rounds
        )
        yield "restarts", "\n".join(lines)


def run_data(run: Run) -> dict[str, Any]:
    """The `run` of `artifacts show --json`."""
    attempts = [_round_data(each) for each in run.rounds]
    return {"name": run.name, **attempts[run.rounds.index(run.first_round)], "attempts": attempts}


def _round_data(round_: Round) -> dict[str, Any]:
    return {
        "world_size": round_.world_size,
        "verdict": round_.verdict.kind,
        "suspects": round_.verdict.suspects,
        "missing": round_.missing,
        "ranks": [
            {"rank": m.rank, "bundle": m.name, "role": role(m, round_), "step": m.place.step}
            for m in round_.ranks
        ],
        "stacks": [group.ranks for group in stack_groups(round_)],
        "differences": {each.name: dict(each.values) for each in rank_differences(round_.ranks)},
    }
