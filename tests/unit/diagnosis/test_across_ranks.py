"""Each script runs once for each rank, on a stand-in for torch.distributed that only takes notes.

The line that is to be blamed ends in `# !`.
"""

import json
import textwrap
import traceback
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest
from support.ranks import COLLECTIVE, simulate

import artifacts


class Stuck(BaseException):
    pass


def notes_of(source, rank, world_size):
    calls = []

    def note(op, size=1, dtype="float32", *, src=None, group=None):
        frames = [frame for frame in traceback.extract_stack() if frame.filename == "train.py"]
        stack = [{"file": "train.py", "line": f.lineno, "function": f.name} for f in frames]
        call = {"op": op, "sizes": [[size]], "dtypes": [dtype], "root": src}
        calls.append((group or tuple(range(world_size)), call, stack))
        if op == "sleep":
            raise Stuck

    ops = ("all_reduce", "all_gather", "broadcast", "barrier", "sleep")
    dist = SimpleNamespace(get_rank=lambda: rank, **{op: partial(note, op) for op in ops})
    with suppress(Stuck):
        exec(compile(source, "train.py", "exec"), {"dist": dist, "rank": rank, "sleep": dist.sleep})
    return calls


def how_far_they_get(notes):
    done = [0] * len(notes)
    while True:
        heads = [
            calls[at][:2] if calls[at:] else None for calls, at in zip(notes, done, strict=True)
        ]
        ready = [head for head in heads if head and all(heads[r] == head for r in head[0])]
        if not ready:
            return done
        for rank in ready[0][0]:
            done[rank] += 1


def write_rank(source, rank, world_size, calls, done):
    record, totals = {"calls": [], "stacks": []}, {}
    for index, (group, call, stack) in enumerate(calls[: done + 1]):
        if call["op"] != "sleep":
            totals[group] = totals.get(group, 0) + 1
            place = {"group": str(group), "number": totals[group], "stack": len(record["stacks"])}
            record["calls"].append({**call, **place, "step": 0, "completed": index < done})
            record["stacks"].append(stack)
    record["groups"] = [
        {"name": str(group), "total": total, "ranks": group if len(group) < world_size else None}
        for group, total in totals.items()
    ]
    failure, place = None, {"error": None}
    for _, call, stack in calls[done : done + 1]:
        is_stuck = call["op"] == "sleep"
        frames = [{**site, "user": True} for site in stack]
        frames += [{"file": COLLECTIVE, "line": 1, "function": call["op"]}] * (not is_stuck)
        failure = {"kind": "exception", "type": "RuntimeError", "exception": {"frames": frames}}
        place = {"symptom": "stopped", "time": 205.0} if is_stuck else {"symptom": "timed-out"}
    listed = {"files": [{"path": "train.py", "stored": "source/train.py"}]}
    sections = {"collectives": record, "failure": failure, "source": listed}
    files = {f"data/{name}.json": json.dumps(data) for name, data in sections.items()}
    simulate(rank, world_size=world_size, files={**files, "source/train.py": source}, **place)


def causes_of(script, world_size=2):
    source = textwrap.dedent(script)
    notes = [notes_of(source, rank, world_size) for rank in range(world_size)]
    for rank, done in enumerate(how_far_they_get(notes)):
        write_rank(source, rank, world_size, notes[rank], done)
    return artifacts.load().to_dict()["findings"]


CASES = {
    "a test of the rank around a helper": (
        "collective-skipped",
        "Only rank 0 started `all_reduce` on line 3; ranks 1-3 skipped it",
        """
        def mean():
            dist.all_reduce()
        for epoch in range(3):
            if dist.get_rank() == 0:  # !
                mean()
            dist.barrier()
        """,
    ),
    "a flag that only rank 0 sets": (
        "uneven-batches",
        "rank 0 left the loop while ranks 1-3 w",
        """
        epoch, done = 0, False
        while epoch < 5 and not done:
            dist.all_reduce()
            if rank == 0:  # !
                done = epoch == 1
            epoch += 1
        """,
    ),
    "an early return": (
        "collective-skipped",
        "`return` leads past it where `rank != 0` (line 3) is true",
        """
        def save():
            if rank != 0:  # !
                return
            dist.barrier()
        for step in range(4):
            dist.all_reduce()
            if step == 2:
                save()
        """,
    ),
    "a continue that depends on the data": (
        "collective-skipped",
        "`continue` leads past it where `loss > 5` (line 4) is true",
        """
        losses = [1, 3 * rank, 1]
        for loss in losses:
            if loss > 5:  # !
                continue
            dist.all_reduce()
        dist.barrier()
        """,
    ),
    "a stray call that pairs with another of its kind": (
        "collective-skipped",
        "Only rank 0 started `all_reduce` on line 5",
        """
        for epoch in range(3):
            dist.all_reduce()
            if rank == 0:  # !
                dist.all_reduce()
        dist.barrier()
        """,
    ),
    "a caught error": (
        "collective-skipped",
        "Only ranks 0, 2-3 started `all_reduce`",
        """
        for step in range(3):
            try:
                1 / (rank != 1 or step != 1)
            except ZeroDivisionError:  # !
                continue
            dist.all_reduce()
        dist.barrier()
        """,
    ),
    "ranks that finish early": (
        "uneven-batches",
        "ranks 0-2 left the loop while rank 3 was still in it",
        """
        batches = list(range(3 + rank // 3))
        for batch in batches:  # !
            dist.all_reduce()
        """,
    ),
    "two orders": (
        "collective-order",
        "in a different order, in the two branches of `rank % 2`",
        """
        if rank % 2:  # !
            dist.broadcast()
            dist.all_reduce()
        else:
            dist.all_reduce()
            dist.broadcast()
        """,
    ),
    "sizes": (
        "collective-mismatch",
        "different sizes: float32 [26] on rank 0 and float32 [25] on ranks 1-3",
        "dist.all_gather(len(range(101)[rank::4]))  # !",
    ),
    "dtypes": (
        "collective-mismatch",
        "different dtypes: float32 [2] on rank 0 and int64 [2] on ranks 1-3",
        "dist.all_reduce(2, 'int64' if rank else 'float32')  # !",
    ),
    "sources": (
        "collective-mismatch",
        "a different `src`: 0 on ranks 0-1 and 1 on ranks 2-3",
        "dist.broadcast(src=rank // 2)  # !",
    ),
    "a skip in a subgroup": (
        "collective-skipped",
        "Only rank 2 started `all_reduce` on line 5; rank 3 skipped it",
        """
        pair = (0, 1) if rank < 2 else (2, 3)
        for size in [0, 2 * rank]:
            if size < 5:  # !
                dist.all_reduce(group=pair)
            dist.barrier()
        """,
    ),
    "subgroups in two orders": (
        "collective-order",
        "wait for each other in different process groups",
        """
        if rank == 0:
            dist.all_reduce(group=(0, 1))  # !
            dist.all_reduce(group=(0, 1, 2))
        elif rank < 3:
            dist.all_reduce(group=(0, 1, 2))
        """,
    ),
    "a rank that is stuck": (
        "rank-stuck",
        "Rank 2 was stuck or too slow on line 4",
        """
        for step in range(3):
            if (rank, step) == (2, 1):
                sleep()  # !
            dist.all_reduce()
        """,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_named_with_its_line(name):
    finding_id, words, script = CASES[name]
    cause = causes_of(script, world_size=4)[0]
    line = script[: script.index("# !")].count("\n") + 1
    assert (cause["id"], cause["severity"]) == (finding_id, "cause")
    assert words in cause["summary"]
    assert cause["origin"] == {"file": "train.py", "line": line}


def test_a_barrier_that_the_others_meet_on_another_line_is_not_blamed():
    script = """
        if rank != 0:
            dist.barrier()
        if rank == 0:
            dist.barrier()
        dist.all_gather(1 + rank)
    """
    assert [cause["origin"]["line"] for cause in causes_of(script)] == [6]


def test_a_doubt_between_two_tests_is_worded_as_one():
    script = """
        scores = [rank, rank]
        for score in scores:
            if score < 1:
                if len(scores) > 1:
                    dist.barrier()
            dist.all_reduce()
    """
    (cause,) = causes_of(script)
    assert "The reason may be" in cause["summary"]
    assert "does not rule out" in cause["evidence"][0]


def test_a_field_that_holds_the_rank_is_known_as_a_test_of_the_rank():
    script = """
        class Loop:
            def __init__(self):
                self.chief = dist.get_rank() == 0
            def log(self):
                if self.chief:
                    dist.all_reduce()
        Loop().log()
        dist.barrier()
    """
    assert causes_of(script)[0]["hint"].startswith("Call it on every rank")


def test_a_dump_that_was_not_read_is_a_warning():
    files = {"data/collectives.json": json.dumps({"note": "The file is cut off."})}
    for rank in (0, 1):
        simulate(rank, world_size=2, symptom="timed-out", files=files)
    (warning,) = artifacts.load().to_dict()["findings"]
    assert (warning["id"], warning["severity"]) == ("unread-dump", "warning")
    assert warning["summary"] == "On ranks 0-1: The file is cut off."


def test_ranks_that_end_well_have_no_cause():
    assert causes_of("dist.barrier()") == []
