"""Signals and job control under `artifacts run`."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import python, write
from support.runs import (
    PATIENCE,
    WAIT,
    bundles,
    eventually,
    only_bundle,
    started,
    supervised,
    wait_until_ready,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses real-time signals")

CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
# It takes each signal from the kernel's queue, so it sees every copy. The last one ends it.
LISTENER = """
    import signal
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    print("ready", flush=True)
    while (number := signal.sigwait(signal.valid_signals())) != signal.SIGRTMAX:
        print(int(number), flush=True)
"""
# A group can be stopped only while its parent is in the same session, as a shell is.
SHELL = """
import os, subprocess, sys
job = subprocess.Popen([sys.executable, *sys.argv[1:]], preexec_fn=os.setpgrp)
try:
    for _ in sys.stdin:
        print("stopped by", os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1]), flush=True)
finally:
    os.killpg(job.pid, 9)
"""


def the_rest(process):
    """SIGRTMAX is passed on, and taken, after any second copy of another would have been."""
    process.send_signal(signal.SIGRTMAX)
    heard = [int(line) for line in process.stdout]
    assert process.wait(PATIENCE) == 0
    return heard


def is_idle(pid):
    """Whether the job has started, and taken in the signals so far."""
    job = [psutil.Process(pid), *psutil.Process(pid).children()]
    threads = [psutil.Process(thread.id) for process in job for thread in process.threads()]
    return all(thread.status() == psutil.STATUS_SLEEPING for thread in threads)


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_catchable_signal_arrives_exactly_once(send):
    write("train.py", LISTENER)
    # A stop and a SIGCONT cancel each other while they are pending.
    rounds = [[n for n in CATCHABLE[:-1] if n != signal.SIGCONT], [signal.SIGCONT]]
    with supervised("train.py") as process:
        wait_until_ready(process)
        for numbers in rounds:
            assert eventually(lambda: is_idle(process.pid))
            for number in numbers:
                send(process.pid, number)
            assert sorted(int(process.stdout.readline()) for _ in numbers) == numbers
        assert the_rest(process) == []
    assert not bundles()


def test_real_time_signals_keep_their_count():
    write("train.py", LISTENER)
    with supervised("train.py") as process:
        wait_until_ready(process)
        for send in [os.kill, os.killpg, os.killpg] * 5:
            send(process.pid, signal.SIGRTMIN + 3)
        assert the_rest(process) == [signal.SIGRTMIN + 3] * 15


@pytest.mark.parametrize("number", [signal.SIGVTALRM, signal.SIGRTMAX])
def test_a_signal_without_a_handler_ends_the_job_as_it_would_python(number):
    write("train.py", WAIT)
    with supervised("train.py") as process:
        wait_until_ready(process)
        process.send_signal(signal.SIGURG)  # Which by default does nothing.
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number
    assert only_bundle().data("failure")["type"] == number.name


def test_ignored_and_blocked_signals_are_inherited():
    def as_a_scheduler_might():
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGXCPU, signal.SIGTSTP):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGRTMIN])

    write(
        "train.py",
        """
        import signal
        print([signal.getsignal(number) for number in sorted(signal.valid_signals())])
        print(sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])))
        """,
    )
    plain, ours = (
        python(*launcher, "train.py", preexec_fn=as_a_scheduler_might)
        for launcher in ([], ["-m", "artifacts", "run"])
    )
    assert "SIGUSR2" in plain.stdout
    assert (ours.returncode, ours.stdout) == (0, plain.stdout)


def test_a_script_under_nohup_may_still_handle_sighup():
    write("train.py", f"import signal, sys\nsignal.signal(1, lambda *_: sys.exit())\n{WAIT}")
    command = ["nohup", sys.executable, "-m", "artifacts", "run", "train.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until_ready(process)
        process.send_signal(signal.SIGHUP)
        assert process.wait(PATIENCE) == 0


def test_the_job_stops_and_goes_on_with_its_script():
    write("train.py", WAIT)
    with started("-c", SHELL, "-m", "artifacts", "run", "train.py", stdin=subprocess.PIPE) as shell:
        try:
            [script] = wait_until_ready(shell)
            job = os.getpgid(script)
            for send, target, number in [
                (os.killpg, job, signal.SIGTSTP),
                (os.kill, job, signal.SIGTTIN),
                (os.kill, script, signal.SIGSTOP),
            ]:
                send(target, number)
                print(file=shell.stdin, flush=True)
                assert shell.stdout.readline() == f"stopped by {int(number)}\n"
                assert is_stopped(script)
                send(target, signal.SIGCONT)
                assert eventually(lambda: not is_stopped(script) and not is_stopped(job))
        finally:
            shell.communicate(timeout=PATIENCE)
