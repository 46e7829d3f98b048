"""`artifacts run -- COMMAND`, and the processes below a script. The ranks are in distributed/."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, TIME_BUDGET, cli, write
from support.runs import bundles, only_bundle

from artifacts._launcher import program
from artifacts._launcher.standby import HOOK_FOLDER

# All that matters of torch here is that it is imported, and the real one takes two seconds.
NOT_TORCH = "raise ImportError('not the subject')"
JOIN = "try:\n    import torch\nexcept ImportError:\n    pass\n"
PORTRAIT = """
    import os, sys
    print(sys.path, sys.argv, sys.modules.get("sitecustomize"), os.environ.get("MARK"))
    print([name for name in sys.modules if "artifacts" in name or name in ("json", "re")])
"""


@pytest.fixture(autouse=True)
def this_python_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])


def shell(text, name="go.sh"):
    write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return f"./{name}"


def joining(code, name="train.py"):
    write(Path(name).with_name("torch.py"), NOT_TORCH)
    write(name, JOIN + code)


def run(*command, **options):
    return cli("run", f"--time-budget={TIME_BUDGET}", *command, **options)


def both(*command, env=None, **options):
    variables = {**os.environ, **(env or {})}
    plain = subprocess.run(command, capture_output=True, text=True, env=variables, **options)
    return plain, run("--", *command, env=env, **options)


def assert_alike(plain, ours):
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout), ours.stderr
    assert ours.stderr.partition("artifacts: ")[0] == plain.stderr


def failure():
    return only_bundle().data("failure")


@pytest.mark.parametrize(
    ("name", "content", "is_program"),
    [
        ("train.py", "#!/bin/sh\n", False),
        ("train", "print(1)\n", False),
        ("train", "#!/usr/bin/env python3\n", False),
        ("go", "#!/bin/bash\npython train.py\n", True),
        ("go.sh", "python train.py\n", True),
        ("binary", "\x7fELF\0\0", True),
    ],
)
def test_the_first_word_is_a_python_script_or_a_program(name, content, is_program):
    write(name, content).chmod(0o755)
    assert program.choose([name, "x"])[1].is_program == is_program


def test_a_folder_named_after_a_program_does_not_hide_it():
    Path("sh").mkdir()
    assert program.choose(["sh", "go.sh"])[1].is_program


def test_this_python_with_a_script_is_that_script_with_its_flags():
    write("train.py", "import sys; print(sys.flags.optimize, sys.argv); 1 / 0")
    assert_alike(*both("python", "-O", "train.py", "-x"))
    assert only_bundle().data("environment")["command"] == ["train.py", "-x"]


@pytest.mark.parametrize(
    ("content", "mode", "reason"),
    [("echo", 0o644, "not executable"), ("#!/no/such/shell\n", 0o755, "`#!` line is missing")],
)
def test_a_program_that_cannot_start_gets_one_line_and_status_2(content, mode, reason):
    write("go.sh", content).chmod(mode)
    result = run("./go.sh")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert reason in result.stderr


def test_a_shell_scripts_streams_and_status_pass_through_without_a_bundle():
    write("go.sh", 'read line; echo "$line $1"; echo warned >&2; exit 7').chmod(0o755)
    result = run("go.sh", "--always", input="typed\n")
    assert (result.returncode, result.stdout) == (7, "typed --always\n")
    assert result.stderr.startswith("warned\nartifacts: the command ended with status 7")
    assert not bundles()


def test_a_signal_reaches_the_command_and_its_death_is_ours():
    wait = "for i in $(seq 2000); do sleep 0.05; done"
    script = shell(f"trap 'echo got it; kill -KILL $$' TERM; echo ready; {wait}")
    command = [sys.executable, "-m", "artifacts", "run", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.communicate(timeout=PATIENCE)[0] == "got it\n"
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize("has_own", [False, True])
def test_a_child_without_torch_loads_nothing_and_keeps_its_sitecustomize(has_own):
    write("look.py", PORTRAIT)
    write("site/sitecustomize.py", "import os; os.environ['MARK'] = 'theirs'")
    env = {"PYTHONPATH": os.path.abspath("site")} if has_own else {}
    plain, ours = both(shell("python look.py"), env=env)
    assert_alike(plain, ours)
    assert ("theirs" in ours.stdout) == has_own


def test_another_interpreter_runs_as_ever():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    write("train.py", "import sys; print(sys.path, sys.meta_path, sys.excepthook); 1 / 0")
    plain, ours = both("other/bin/python", "train.py")
    assert (ours.returncode, ours.stdout.count("Finder")) == (1, plain.stdout.count("Finder"))
    assert ours.stderr.startswith(plain.stderr)
    assert HOOK_FOLDER not in ours.stdout
    assert not bundles()


def test_an_error_before_torch_is_exported_and_the_terminal_ends_with_it():
    write("train.py", "settings = {'rate': 1}\nsettings['rat']")
    plain, ours = both(shell("python train.py --epochs 3; echo FAILED >&2; exit 4"))
    assert ours.returncode == plain.returncode == 4
    assert (failure()["type"], failure()["line"]) == ("KeyError", 2)
    assert only_bundle().data("environment")["command"] == ["train.py", "--epochs", "3"]
    assert "has no key 'rat'" in ours.stderr.rpartition("FAILED")[2]


def test_before_torch_only_an_exit_that_follows_an_error_is_a_failure():
    write("ask.py", "import sys; sys.exit(1)")
    handled = "import sys\ntry: {}['k']\nexcept KeyError:\n    "
    write("caught.py", handled + "try: sys.exit(1)\n    except SystemExit: pass")
    write("train.py", handled + "stop = lambda: sys.exit('no key'); stop()")
    assert_alike(*both(shell("python ask.py; python caught.py; python train.py")))
    assert (failure()["type"], failure()["file"]) == ("SystemExit", "train.py")


def test_a_bundle_names_the_outer_command_without_its_secrets():
    write("train.py", "1 / 0")
    run("sh", "-c", "true --password tiger-4-lily; API_KEY=open-7-sesame python train.py")
    outer = only_bundle().data("environment")["outer_command"]
    assert outer.startswith("sh -c ")
    assert "python train.py" in outer
    report = only_bundle().read_text("report.md")
    assert f"**Started by:** `{outer}`" in report
    assert "tiger" not in report
    assert "sesame" not in report


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("import sys; sys.excepthook = lambda *e: print(e[0]); 1 / 0", "ZeroDivisionError"),
        ("import sys; sys.excepthook = lambda *e: sys.exit(9); 1 / 0", "ZeroDivisionError"),
        ("import sys\ntry: {}['k']\nexcept KeyError: sys.exit('no key')", "SystemExit"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise SystemExit(3)", "exit"),
        ("import os; os._exit(5)", "os._exit"),
    ],
)
def test_a_childs_failure_looks_the_same_and_gives_one_bundle(code, error):
    joining(code)
    plain, ours = both(shell("exec python train.py"))
    assert_alike(plain, ours)
    assert failure()["type"] == error
    assert ours.stderr.count("report:") == 1


def test_an_exit_in_a_function_has_its_line():
    joining("import sys\ndef stop():\n    sys.exit(3)\nstop()")
    assert_alike(*both(shell("python train.py")))
    assert (failure()["type"], failure()["line"]) == ("SystemExit", 7)


def test_always_exports_a_childs_script_that_trained_nothing():
    joining("print('done')")
    assert run("--always", shell("python train.py")).returncode == 0
    assert failure() is None
    assert "print('done')" in only_bundle().read_text("source/train.py")


def test_an_exit_that_is_caught_is_no_failure():
    joining("import sys\ntry: sys.exit(1)\nexcept SystemExit: print('caught')")
    assert_alike(*both(shell("python train.py")))
    assert not bundles()


def test_a_crash_below_a_shell_has_its_signal_its_line_and_its_folder():
    joining("import ctypes\nctypes.string_at(0)", "project/train.py")
    result = run(shell("cd project; python train.py; exit 1"))
    assert result.returncode == 1
    assert (failure()["type"], failure()["file"], failure()["line"]) == ("SIGSEGV", "train.py", 6)
    assert only_bundle().data("environment")["cwd"] == os.path.abspath("project")


def test_a_hang_below_a_shell_is_stopped_and_has_its_line():
    joining("import time\ntime.sleep(600)")
    assert run("--hang-timeout", "2", shell("python train.py; echo on")).returncode != 0
    assert (failure()["kind"], failure()["line"]) == ("hang", 6)


@pytest.mark.parametrize(
    "launch",
    [
        "subprocess.run(child, check=True)",
        "sys.exit(subprocess.call(child, env={**os.environ, 'PYTHONPATH': 'src'}))",
        "os.environ['PYTHONPATH'] = 'src'\nassert os.system(' '.join(child)) == 0",
        "if subprocess.run(child, close_fds=False).returncode: raise RuntimeError('it failed')",
        "os.execve(child[0], child, os.environ)",
    ],
)
def test_a_launchers_own_report_of_its_childs_failure_adds_no_bundle(launch):
    write("train.py", "1 / 0")
    write(
        "launch.py", f"import os, subprocess, sys\nchild = [sys.executable, 'train.py']\n{launch}"
    )
    result = run("launch.py")
    assert result.returncode == 1
    assert (failure()["type"], failure()["file"]) == ("ZeroDivisionError", "train.py")
    assert "ZeroDivisionError" in result.stderr.rpartition("artifacts: ")[2]


def test_a_launchers_own_bug_after_a_failed_child_gets_a_bundle_too():
    write("train.py", "1 / 0")
    code = "done = subprocess.run([sys.executable, 'train.py'], capture_output=True, text=True)"
    write("launch.py", f"import subprocess, sys\n{code}\nprint(done.stderr.split()[-1])\n[][0]")
    result = run("launch.py")
    assert result.stdout == "zero\n"  # What its parent reads holds no word of ours.
    assert len(bundles()) == 2
    assert "earlier failures of this command: 0001\nartifacts: IndexError" in result.stderr


def test_side_processes_and_stopped_helpers_add_no_bundles():
    joining("import time\nprint('up', flush=True)\ntime.sleep(600)", "helper.py")
    write(
        "train.py",
        """
        import multiprocessing, subprocess, sys

        def prepare():
            raise ValueError("tolerated")

        if __name__ == "__main__":
            subprocess.run([sys.executable, "-c", "import apex"], capture_output=True)
            subprocess.run([sys.executable, "-m", "pip", "no-such-verb"], capture_output=True)
            for method in ("fork", "spawn"):
                worker = multiprocessing.get_context(method).Process(target=prepare)
                worker.start()
                worker.join()
            for stop in ("terminate", "kill"):
                helper = subprocess.Popen([sys.executable, "helper.py"], stdout=subprocess.PIPE)
                helper.stdout.readline()
                getattr(helper, stop)()
                helper.communicate()
        """,
    )
    result = run("train.py")
    assert result.returncode == 0
    assert "artifacts: " not in result.stderr
    assert not bundles()


def test_a_killed_child_gets_its_bundle_once_the_command_has_failed():
    joining("import os\nos.kill(os.getpid(), 9)")
    write(
        "launch.py", "import subprocess, sys\nsubprocess.check_call([sys.executable, 'train.py'])"
    )
    assert run("launch.py").returncode == 1
    assert only_bundle().data("environment")["command"] == ["train.py"]
    assert failure()["type"] in ("SIGKILL", "Ended")  # Before Linux 6.15, only the parent knows.


def test_a_child_keeps_its_own_artifacts_module_and_sees_no_variable_of_ours():
    write("artifacts.py", "OWNER = 'theirs'")
    joining("import artifacts, os\nprint(artifacts.OWNER, sorted(os.environ))\n1 / 0")
    script = shell("python train.py")
    plain = subprocess.run([script], capture_output=True, text=True)
    command = [Path(sys.executable).with_name("artifacts"), "run", script]
    assert_alike(plain, subprocess.run(command, capture_output=True, text=True))
    assert failure()["type"] == "ZeroDivisionError"


def test_a_python_whose_path_was_replaced_is_warned_of():
    write("train.py", "import time\nwhile 'warning' not in open('log').read(): time.sleep(0.05)")
    with open("log", "w") as log:
        command = [sys.executable, "-m", "artifacts", "run", shell("PYTHONPATH=. python train.py")]
        assert subprocess.run(command, stderr=log, timeout=PATIENCE).returncode == 0
    assert "PYTHONPATH=src:$PYTHONPATH" in Path("log").read_text()


def test_an_inner_artifacts_run_watches_alone():
    write("train.py", "1 / 0")
    result = run(shell("python -m artifacts run train.py"))
    assert result.returncode == 1
    assert failure()["type"] == "ZeroDivisionError"


@pytest.mark.parametrize("words", [["--local_rank=1", "run"], ["run", "--local-rank", "1"]])
def test_a_launchers_local_rank_option_goes_to_the_script(words):
    write("train.py", "import json, sys; print(json.dumps(sys.argv))")
    arguments = json.loads(cli(*words, "train.py", "--lr", "3").stdout)
    assert arguments[1].replace("-rank", "_rank") == "--local_rank=1"
    assert arguments[2:] == ["--lr", "3"]
