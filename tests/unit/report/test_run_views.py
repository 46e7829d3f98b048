"""A distributed run in the terminal, on its page and in an issue."""

import json
from pathlib import Path

from support.ranks import simulate

from artifacts._report.terminal import render_run_notice
from artifacts._storage.locate import locate_with_run

LABEL = {
    "id": "label-range",
    "severity": "cause",
    "summary": "Label 7 is out of range.",
    "origin": {"file": "data.py", "line": 4},
}


def the_run():
    return locate_with_run(".artifacts")[1]


def test_the_notice_names_the_rank_and_ends_with_the_cause():
    simulate(0, world_size=3, symptom="lost-peer", in_collective=True, time=201.0)
    simulate(1, world_size=3, files={"data/findings.json": json.dumps([LABEL])})

    assert render_run_notice(the_run(), Path.cwd() / "run-0001/index.html").splitlines() == [
        "artifacts: Rank 1 failed first (3 ranks)",
        "  error:    rank 1: RuntimeError: it broke",
        "  where:    train.py:20, step 5",
        "  missing:  no bundle from rank 2",
        "  page:     run-0001/index.html",
        "  origin:   data.py:4 (not tested)",
        "  cause:    On rank 1: Label 7 is out of range.",
    ]


def test_without_a_cause_the_notice_ends_with_what_is_known():
    for rank in range(2):
        simulate(rank, world_size=2, symptom="timed-out", in_collective=True)

    *_, page, last = render_run_notice(the_run(), None).splitlines()

    assert page == "  page:     artifacts open .artifacts"
    assert last.startswith("  cause:    unknown. No rank raised an error of its own")
