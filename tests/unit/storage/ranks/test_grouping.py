"""Which bundles are one run, and which rank is to blame."""

from pathlib import Path

import pytest
from support.ranks import simulate, simulate_crash
from support.stored_bundles import edit_manifest, make_bundle

import artifacts
from artifacts._export.ranks import peers
from artifacts._export.ranks.symptoms import symptom_of_death, symptom_of_error
from artifacts._storage.locate import locate_with_run
from artifacts._storage.numbering import numbered_bundles
from artifacts._storage.ranks.rank_bundles import rank_bundles_among
from artifacts._storage.ranks.runs import group_runs
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor

OTHER_NODE = {"node": 1, "host": "b", "launcher": "second"}
CLOSED = "[gloo/transport/tcp/pair.cc:553] Connection closed by peer [127.0.0.1]:2690"


def runs():
    found = group_runs(rank_bundles_among(numbered_bundles(Path(".artifacts"))))
    return sorted([[int(m.name) for m in round_.bundles] for round_ in run.rounds] for run in found)


def verdict():
    found = locate_with_run()[1].first_round.first_failure
    return found.kind, found.suspects


def test_nodes_whose_clocks_differ_by_seconds_are_one_run():
    simulate(0)
    simulate(2, **OTHER_NODE, launcher_started=104.0, started=107.0, time=207.0)
    assert runs() == [[[1, 2]]]


def test_a_later_run_is_another_even_if_no_rank_or_node_repeats():
    simulate(0, time=101.0)
    simulate(2, node=1, launcher="second", launcher_started=101.5, started=102.5)
    assert runs() == [[[1]], [[2]]]


def test_a_straggler_that_fails_during_the_next_run_stays_with_its_own():
    simulate(0)
    simulate(0, launcher="third", launcher_started=300.0, started=305.0, time=400.0)
    simulate(2, **OTHER_NODE, time=350.0)
    assert runs() == [[[1, 3]], [[2]]]


def test_restarts_are_one_run_though_ports_and_counts_differ_and_a_node_joins():
    simulate(0)
    simulate(0, id="new port", restart=1, started=210.0, time=300.0)
    simulate(2, id="new port", **OTHER_NODE, launcher_started=205.0, started=210.2, time=300.0)
    assert runs() == [[[1], [2, 3]]]


def test_ranks_started_by_hand_are_one_run_while_they_overlap():
    by_hand = {"launcher": None, "launcher_started": None}
    simulate(0, **by_hand)
    simulate(1, **by_hand, started=150.0)
    simulate(2, **by_hand, started=500.0, time=600.0)
    assert runs() == [[[1, 2]], [[3]]]


def test_the_time_of_the_failure_counts_and_not_the_order_of_the_exports():
    simulate(0, time=200.2)
    simulate(3, time=200.1)
    simulate(1, time=200.3)
    assert artifacts.load().to_dict()["rank"] == 3


def test_a_consequence_is_not_first_even_by_a_clock_that_is_behind():
    simulate(2, **OTHER_NODE, time=197.0, symptom="lost-peer")
    simulate(0)
    assert verdict() == ("failed", [0])


def test_an_error_that_a_rank_trained_on_from_is_not_the_first_failure():
    simulate(0, time=150.0, step=1)
    simulate_crash(2)
    assert verdict() == ("failed", [2])


def test_a_bundle_after_a_run_is_the_directorys_newest():
    simulate_crash(2)
    assert make_bundle().name == artifacts.load().path.name


def test_the_rank_outside_the_collective_is_the_odd_one():
    simulate(0, world_size=2, symptom="timed-out", line=30)
    simulate(1, world_size=2, symptom="stopped", line=10, time=205.0)
    assert verdict() == ("odd", [1])


def test_of_two_in_different_collectives_neither_is_blamed_for_being_ahead():
    simulate(0, world_size=2, symptom="hung", in_collective=True, line=12, step=6, time=200.1)
    simulate(1, world_size=2, symptom="hung", in_collective=True, line=30)
    assert verdict() == ("out-of-step", [])


def test_a_rank_that_left_no_bundle_while_the_rest_waited_is_suspected():
    for rank in (0, 1, 3):
        simulate(rank, symptom="lost-peer")
    assert verdict() == ("absent", [2])


def test_a_run_stopped_from_outside_has_no_odd_one():
    for rank in range(4):
        simulate(rank, symptom="stopped", line=10 if rank == 3 else 20, time=200.0 + rank / 100)
    assert verdict() == ("stopped", [0])


def test_nobody_is_blamed_when_all_wait_at_one_place():
    for rank in range(4):
        simulate(rank, symptom="timed-out")
    assert verdict() == ("alike", [])


@pytest.mark.parametrize("run", [{"id": 5, "time": "noon"}, {"id": "x", "world_size": 10**30}, {}])
def test_an_edited_place_does_not_break_reading(run):
    path = simulate(0)
    edit_manifest(path, run=run)
    assert artifacts.load().path.name == path.name


def held_back(path):
    return peers.why_not_run_again(peers.note_earlier_rank(BundleWriter.resume(path, Redactor())))


def test_only_the_earliest_of_ranks_that_fail_alike_runs_code_again():
    later, earlier = simulate(0, time=200.2), simulate(1, time=200.1)
    assert "rank 1 failed earlier" in held_back(later)
    assert held_back(earlier) is None


def test_only_one_rank_of_a_healthy_export_runs_code_again():
    first, second = simulate(0, error=None), simulate(1, error=None, time=201.0)
    assert held_back(first) is None
    assert "rank 0 comes first" in held_back(second)


@pytest.mark.parametrize(("error", "kind"), [(None, "non-finite"), ("AssertionError", "failed")])
def test_the_source_of_a_nan_comes_before_the_ranks_that_it_spread_to(error, kind):
    infected = simulate(0, error=error, bad_loss_step=5, time=200.0)
    source = simulate(1, error=error, bad_loss_step=4, time=200.1)
    assert verdict() == (kind, [1])
    assert held_back(source) is None
    assert "rank 1" in held_back(infected)


def test_neither_an_old_error_nor_an_old_run_costs_a_rank_its_replay():
    simulate(0, launcher="old", launcher_started=5.0, started=10.0, time=20.0)
    simulate(0, step=1, time=150.0)
    assert held_back(simulate(1)) is None


def while_handling(first, second):
    second.__context__ = first
    return second


@pytest.mark.parametrize(
    ("error", "symptom"),
    [
        (RuntimeError(CLOSED), "lost-peer"),
        (
            RuntimeError("[gloo/unbound_buffer.cc:81] Timed out waiting 3000ms for recv"),
            "timed-out",
        ),
        (
            RuntimeError("NCCL error: remote process exited or there was a network error"),
            "lost-peer",
        ),
        (RuntimeError("Detected mismatch between collectives on ranks."), "out-of-step"),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal: Terminated."), "stopped"),
        (SystemExit(143), "stopped"),
        (while_handling(RuntimeError(CLOSED), SystemExit(1)), "lost-peer"),
        (while_handling(ValueError("bug"), RuntimeError(CLOSED)), None),
        (RuntimeError("Application timeout caused pair closure"), "timed-out"),
        (ConnectionResetError("Connection reset by peer"), None),
        (RuntimeError("download failed: Connection reset by peer"), None),
        (RuntimeError("NCCL error: unhandled cuda error, out of memory"), None),
    ],
)
def test_errors_that_come_from_other_ranks_are_told_from_a_ranks_own(error, symptom):
    assert symptom_of_error(error) == symptom


def test_an_abort_is_a_consequence_only_if_the_backend_says_so():
    said = (
        b"terminate called after throwing 'gloo::EnforceNotMet'\n op.preamble.length <= op.nbytes"
    )
    assert symptom_of_death("SIGABRT", -6, said) == "out-of-step"
    assert symptom_of_death("SIGABRT", -6, b"gloo timed out once\nfree(): invalid pointer") is None
