"""install(), `with` and export() in a process of their own."""

import signal
import sys

import pytest
from support import cli, python, write
from support.forks import with_torch, without_torch
from support.runs import bundles, only_bundle


def run(code, **options):
    return python(write("train.py", code), **options)


def test_an_uncaught_error_reaches_the_earlier_hook_and_then_a_bundle():
    result = run(
        """
        import sys, artifacts
        sys.excepthook = lambda kind, *_: print("earlier hook:", kind.__name__)
        artifacts.install(always=True)
        print("epoch 1")
        raise KeyError("k")
        """
    )
    assert (result.returncode, result.stdout) == (1, "epoch 1\nearlier hook: KeyError\n")
    assert only_bundle().read_text("output.log") == result.stdout


def test_threads_that_die_at_one_place_give_one_bundle():
    result = run(
        """
        import threading, artifacts
        artifacts.install()
        threads = [threading.Thread(target=lambda: 1 / 0) for _ in range(4)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        """
    )
    assert result.returncode == 0
    assert only_bundle().data("failure")["type"] == "ZeroDivisionError"
    assert result.stderr.count("only the first is exported") == 1


def test_an_export_takes_no_thread_number_and_repeats_no_warning():
    result = run(
        """
        import threading, warnings, artifacts
        debug = artifacts.DebugArtifacts()
        for _ in range(2):
            warnings.warn("shown" + " once")
            debug.export()
        print(threading.Thread().name)
        """
    )
    assert (result.stdout, result.stderr.count("shown once")) == ("Thread-1\n", 1)


@pytest.mark.parametrize(("code", "status"), [("def f(:", 1), ("raise SystemExit(256)", 0)])
def test_a_failure_without_torch_has_no_step(code, status):
    assert without_torch.run(write("train.py", code)).returncode == status
    assert only_bundle().data("failure")["step"] is None


def test_always_exports_at_interpreter_exit():
    assert run("import artifacts; artifacts.install(always=True)").returncode == 0
    assert only_bundle().manifest["complete"]


def test_a_forked_child_does_not_export_through_inherited_hooks():
    result = run(
        """
        import os, artifacts
        artifacts.install()
        with artifacts.DebugArtifacts():
            if os.fork() == 0:
                raise KeyError("in the child")
            os.wait()
        """
    )
    assert result.stderr.endswith("KeyError: 'in the child'\n")
    assert not bundles()


def test_run_install_and_with_share_one_bundle():
    write(
        "train.py",
        """
        import artifacts
        artifacts.install().add_attachment("installed.txt", "a")
        with artifacts.DebugArtifacts() as debug:
            debug.add_attachment("block.txt", "b")
            raise KeyError("k")
        """,
    )
    assert without_torch.run("--output", "out", "train.py").returncode == 1
    bundle = only_bundle("out")
    assert bundle.has("attachments/installed.txt") and bundle.has("attachments/block.txt")
    assert not bundles()


def test_export_at_the_prompt_finds_the_crash():
    write("train.py", "raise KeyError('k')")
    python("-i", "train.py", input="import artifacts\nartifacts.export()\n")
    assert only_bundle().data("failure")["type"] == "KeyError"


def test_a_deferred_sigterm_does_not_swallow_the_traceback():
    result = run(
        """
        import signal, artifacts
        from artifacts._sections import git
        capture = git.capture
        git.capture = lambda scene: (signal.raise_signal(15), capture(scene))[1]
        with artifacts.DebugArtifacts():
            raise KeyError("k")
        """
    )
    assert result.returncode == -signal.SIGTERM
    assert result.stderr.endswith("KeyError: 'k'\n")
    assert only_bundle().manifest["complete"]


def test_a_signal_handler_set_from_c_survives_an_export():
    result = run(
        """
        import faulthandler, signal, artifacts
        faulthandler.register(signal.SIGTERM)
        artifacts.export()
        signal.raise_signal(signal.SIGTERM)
        """
    )
    assert result.returncode == 0
    assert "most recent call first" in result.stderr


def test_a_disk_that_takes_no_large_file_does_not_hide_the_error():
    result = run(
        """
        import resource, artifacts
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))
        with artifacts.DebugArtifacts() as debug:
            debug.add_attachment("large.bin", bytes(100_000))
            raise KeyError("k")
        """,
        env={"ARTIFACTS_STRICT": ""},
    )
    assert result.returncode == 1 and result.stderr.endswith("KeyError: 'k'\n")
    assert only_bundle().manifest["sections"]["attachments"]["status"] == "failed"


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_real_memory_error_gets_its_bundle():
    result = run(
        """
        import resource, artifacts
        artifacts.install()
        resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20, 400 * 2**20))
        held = []
        while True: held.append(bytes(2**20))
        """,
        env={"ARTIFACTS_STRICT": ""},
    )
    assert result.returncode == 1
    assert only_bundle().data("failure")["type"] == "MemoryError"


def test_a_run_that_ends_with_nan_weights_gets_a_bundle_and_keeps_its_status():
    write(
        "train.py",
        """
        import torch

        def main():
            model = torch.nn.Linear(2, 1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            model(torch.full((1, 2), float("nan"))).sum().backward()
            optimizer.step()

        main()
        """,
    )
    result = with_torch.run("--no-graphs", "--no-replay", "train.py")
    assert result.returncode == 0
    assert "weights hold NaN" in result.stderr
    assert only_bundle().data("failure") is None


def test_the_demo_fails_after_healthy_steps_in_the_users_code():
    result = with_torch.cli("demo")
    assert result.returncode == 0
    assert ".artifacts/0001/index.html" in result.stderr
    failure = only_bundle().data("failure")
    assert (failure["type"], failure["file"]) == ("IndexError", "train.py")
    assert (failure["module"], failure["step"]) == ("embedding", 12)


def test_recording_under_run_repeats_no_warning():
    script = """
        import warnings, torch
        model = torch.nn.Linear(2, 2)
        for _ in range(2):
            warnings.warn("shown" + " once")
            model(torch.ones(2))
        """
    result = cli("run", write("train.py", script))
    assert (result.returncode, result.stderr.count("shown once")) == (0, 1)
