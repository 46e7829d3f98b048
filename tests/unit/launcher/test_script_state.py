"""What the supervisor keeps: heartbeat, steps and memory."""

import math
import os

import pytest
from support import write

from artifacts._host.memory_limits import Counters
from artifacts._launcher.supervisor.memory import MemoryHistory
from artifacts._launcher.supervisor.script_state import StepHistory
from artifacts._process.heartbeat import ROWS, Heartbeat

GIB = 2**30


@pytest.fixture
def heartbeat():
    created = Heartbeat.create()
    yield created
    os.close(created.descriptor)


def row(step, loss=1.0, inputs=()):
    return {"step": step, "loss": loss, "grad_norm": 0.5, "lr": 0.1, "inputs": list(inputs)}


def test_the_heartbeat_keeps_the_latest_rows(heartbeat):
    for step in range(3 * ROWS):
        heartbeat.add_row(row(step))
    rows, written = Heartbeat(heartbeat.descriptor).rows_since(0)
    assert (rows, written) == ([row(step) for step in range(2 * ROWS, 3 * ROWS)], 3 * ROWS)


def test_a_row_with_very_many_inputs_keeps_its_loss(heartbeat):
    inputs = [{"name": f"field_{n}", "shape": [n], "dtype": "int64"} for n in range(500)]
    heartbeat.add_row(row(0, 0.25, inputs))
    (kept,), _ = heartbeat.rows_since(0)
    assert (kept["loss"], kept["inputs"][0]) == (0.25, inputs[0])


def test_a_half_written_row_is_left_out(heartbeat):
    heartbeat.add_row(row(0))
    heartbeat.add_row(row(1, inputs=["torn"]))
    offset = os.pread(heartbeat.descriptor, 2**20, 0).index(b"torn")
    os.pwrite(heartbeat.descriptor, b"half", offset)
    assert heartbeat.rows_since(0)[0] == [row(0)]


def test_a_long_runs_history_is_thinned_and_its_first_bad_step_kept(heartbeat):
    kept = StepHistory(heartbeat)
    for step in range(20_000):
        heartbeat.add_row(row(step, math.nan if step >= 12_345 else 1.0))
        if step % 50 == 49:
            kept.catch_up()
    steps = [point["step"] for point in kept.history.curve()]
    assert len(steps) <= 1000 and steps[0] == 0 and steps[-1] > 19_900
    assert kept.first_bad_step == 12_345


def test_a_bad_loss_that_the_run_has_left_behind_is_forgotten(heartbeat):
    kept = StepHistory(heartbeat)
    for step in range(40):
        heartbeat.add_row(row(step, math.nan if step in (3, 4, 30, 32) else 1.0))
    kept.catch_up()
    assert kept.first_bad_step == 30


@pytest.mark.parametrize(
    ("cgroup", "counter"),
    [
        ("0::/job/step", "sys/fs/cgroup/job/step/memory.events"),
        ("0::/hidden/by/the/container", "sys/fs/cgroup/memory.events"),
        ("4:memory:/job", "sys/fs/cgroup/memory/job/memory.oom_control"),
        ("", "proc/vmstat"),
    ],
)
def test_a_counted_oom_kill_is_blamed(tmp_path, cgroup, counter):
    write("proc/self/cgroup", cgroup)
    write(counter, "oom_kill_disable 0\noom_kill 2\n")
    memory = MemoryHistory(Counters(tmp_path))
    assert not memory.explain_kill()[0]
    write(counter, "oom_kill_disable 0\noom_kill 3\n")
    blamed, note = memory.explain_kill()
    assert blamed and "OOM" in note


def test_another_jobs_oom_kill_is_not_blamed(tmp_path):
    write("proc/self/cgroup", "0::/job")
    write("sys/fs/cgroup/job/memory.events", "oom_kill 0")
    write("proc/vmstat", "oom_kill 0")
    memory = MemoryHistory(Counters(tmp_path))
    write("proc/vmstat", "oom_kill 1")
    assert not memory.explain_kill()[0]


def test_memory_that_grew_to_the_limit_is_blamed(tmp_path):
    write("proc/self/cgroup", "0::/job/step")
    write("sys/fs/cgroup/job/step/memory.max", "max")
    write("sys/fs/cgroup/job/memory.max", str(GIB))
    memory = MemoryHistory(Counters(tmp_path))
    memory.add(0, GIB // 4)
    assert not memory.explain_kill()[0]
    memory.add(9, GIB - 2**20)
    blamed, note = memory.explain_kill()
    assert blamed and "1.1 GB of the 1.1 GB" in note and "268.4 MB" in note


def test_a_row_keeps_its_gaps_and_its_inputs_when_a_slot_is_used_again(heartbeat):
    first, second = ["first"], ["second"]
    rows = [row(step, inputs=second if step % 3 else first) for step in range(3 * ROWS)]
    rows[-1] |= {"lr": None, "grad_norm": None, "loss": 0.0, "skipped": True}
    for each in rows:
        heartbeat.add_row(each)
    assert heartbeat.rows_since(0)[0] == rows[-ROWS:]


def test_a_spike_among_a_thousand_steps_between_two_looks_is_kept(heartbeat):
    kept = StepHistory(heartbeat)
    for step in range(3000):
        heartbeat.add_row(row(step, 1e4 if step in (501, 1203) else 1.0))
        if step % 1000 == 999:
            kept.catch_up()
    assert [point["step"] for point in kept.history.curve() if point["loss"] > 1] == [501, 1203]


def test_memory_is_kept_from_the_start_with_its_peak(tmp_path):
    memory = MemoryHistory(Counters(tmp_path))
    for step in range(5000):
        memory.add(step, GIB if step == 333 else 2**20)
    assert {0, 333, 4999} <= {peak.step for peak in memory.peaks}
    assert len(memory.peaks) < 500
