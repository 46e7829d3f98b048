"""Ctrl-C during an export leaves a bundle, and no end of one leaves a temporary folder."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import python, write
from support.runs import (
    PATIENCE,
    WAIT,
    eventually,
    is_gone,
    only_bundle,
    started,
    wait_until_ready,
)

# It presses Ctrl-C twice for the whole job, when the export comes to import that module.
PRESSES = """
    import os, signal, sys
    import artifacts

    def press(event, details):
        if event == "import" and details[0] == {module!r}:
            os.killpg(0, signal.SIGINT), os.killpg(0, signal.SIGINT)

    sys.addaudithook(press)
    {start}
    raise {error}
"""
RUN = ["-m", "artifacts", "run"]


@pytest.mark.parametrize(
    ("launcher", "start", "module", "error", "status"),
    [
        (RUN, "", "artifacts._export.request", "KeyboardInterrupt", -signal.SIGINT),
        ([], "artifacts.install()", "artifacts._storage.writer", "MemoryError", 1),
        ([], "artifacts.install()", "yaml", "KeyboardInterrupt", -signal.SIGINT),
        ([], "with artifacts.DebugArtifacts(): \\", "jinja2", "KeyboardInterrupt", -signal.SIGINT),
        (
            [],
            "artifacts.install(); signal.signal(signal.SIGINT, signal.SIG_DFL)",
            "artifacts._storage.writer",
            "OSError",
            -signal.SIGINT,
        ),
    ],
)
def test_ctrl_c_stops_an_export_but_not_before_it_names_the_failure(
    launcher, start, module, error, status
):
    write("train.py", PRESSES.format(module=module, start=start, error=error))
    with started(*launcher, "train.py") as process:
        errors = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, errors.count("Traceback")) == (status, 1), errors
    bundle = only_bundle()
    assert bundle.data("failure")["type"] == error
    assert not bundle.manifest["complete"] and not bundle.damaged_files()
    assert f"{bundle.path.name} is incomplete" in errors


@pytest.mark.parametrize("handler", ["signal.default_int_handler", "signal.SIG_DFL"])
def test_holding_ctrl_c_down_leaves_a_bundle(handler):
    write("train.py", f"import signal\nsignal.signal(signal.SIGINT, {handler})\n{WAIT}")
    with started(*RUN, "train.py", stderr=subprocess.DEVNULL) as process:
        wait_until_ready(process)
        while process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGINT)
                process.wait(0.03)
    assert process.returncode == -signal.SIGINT
    assert not only_bundle().damaged_files()


def test_the_scripts_own_handler_gets_a_press_that_came_during_the_export():
    start = "signal.signal(signal.SIGINT, lambda *_: print('mine')); artifacts.install()"
    write(
        "train.py", PRESSES.format(module="artifacts._export.request", start=start, error="OSError")
    )
    with started("train.py") as process:
        assert process.communicate(timeout=PATIENCE)[0] == "mine\n"
    assert only_bundle().manifest["complete"]


def test_ctrl_c_during_a_requested_export_reaches_the_script():
    start = "artifacts.export()"
    write(
        "train.py", PRESSES.format(module="artifacts._export.request", start=start, error="OSError")
    )
    with started("train.py") as process:
        assert process.wait(PATIENCE) == -signal.SIGINT
    assert not only_bundle().manifest["complete"]


CHECK = """
    import sys
    from artifacts._replay import checker

    sys.path.insert(0, "stand_ins")
    checker.prefetch()
    with checker.take() as check:
        script = check.folder / "minimal.py"
        script.write_text({script!r})
        check.run(script, {seconds})
"""


@pytest.fixture
def temporary(monkeypatch, tmp_path):
    write("stand_ins/torch/__init__.py", "")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.mark.parametrize("victims", ["process", "group", "tree"])
def test_a_check_and_its_folder_go_when_the_run_is_killed(temporary, tmp_path, victims):
    pid_file = tmp_path / "pid"
    script = (
        "import os, tempfile, time; tempfile.mkdtemp();"
        f"os.symlink(str(os.getpid()), {str(pid_file)!r}); time.sleep(600)"
    )
    write("train.py", CHECK.format(script=script, seconds=PATIENCE))
    with started("train.py") as process:
        assert eventually(pid_file.is_symlink) and os.listdir(temporary)
        children = psutil.Process(process.pid).children(recursive=victims == "tree")
        (os.killpg if victims == "group" else os.kill)(process.pid, signal.SIGKILL)
        for child in children if victims == "tree" else ():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        assert eventually(lambda: not os.listdir(temporary))
        assert eventually(lambda: is_gone(int(os.readlink(pid_file))))


def test_a_check_that_is_only_started_has_no_folder_yet(temporary):
    code = (
        "import os, sys; sys.path.insert(0, 'stand_ins'); from artifacts._replay import checker;"
        "checker.prefetch(); print(os.listdir(os.environ['TMPDIR']))"
    )
    assert python("-c", code).stdout == "[]\n"


def test_a_rerun_that_is_killed_leaves_no_folder(temporary):
    write("train.py", f"import os\nassert os.path.exists('fixed')\n{WAIT}")
    python(*RUN, "train.py")
    Path("fixed").touch()
    with started("-m", "artifacts", "rerun", "--to-end") as process:
        wait_until_ready(process)
        assert os.listdir(temporary)
        os.killpg(process.pid, signal.SIGKILL)
        assert eventually(lambda: not os.listdir(temporary))
