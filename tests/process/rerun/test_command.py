"""Finding the command, its folder and its secrets."""

import os
import pty
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import write
from support.forks import without_torch
from support.runs import PATIENCE, files_mentioning, only_bundle

ECHO = """
    import os, sys
    with open("seen.txt", "w") as file:
        file.write("\\n".join(sys.argv[1:]))
    raise KeyError
"""


def seen(folder="."):
    return Path(folder, "seen.txt").read_text().splitlines()


def assert_refused(result, reason):
    assert result.returncode == 2
    assert reason in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.fixture(scope="module")
def project_with_secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    write(folder / "train.py", ECHO)
    arguments = ["--api-key", "first-secret-1", "--lr", "3", "db.password=second-secret-2"]
    without_torch.run("train.py", *arguments, cwd=folder)
    (folder / "seen.txt").unlink()
    return folder


@pytest.fixture
def with_secrets(project_with_secrets):
    shutil.copytree(project_with_secrets, ".", dirs_exist_ok=True)


def test_dry_run_shows_the_command_and_runs_nothing(with_secrets):
    result = without_torch.cli("rerun", "--dry-run")
    assert result.returncode == 0
    assert "command: python train.py --api-key '[REDACTED]' --lr 3" in result.stderr
    assert not Path("seen.txt").exists()


def test_without_a_terminal_a_redacted_argument_is_an_error(with_secrets):
    assert_refused(
        without_torch.cli("rerun", stdin=subprocess.DEVNULL), "--api-key, db.password was redacted"
    )
    assert not Path("seen.txt").exists()


def test_secrets_from_flags_reach_the_script_and_nothing_else(with_secrets):
    result = without_torch.cli(
        "rerun", "--secret", r"one\1-value", "--secret", "two-value", "--output", "new"
    )
    assert seen() == ["--api-key", r"one\1-value", "--lr", "3", "db.password=two-value"]
    assert "-value" not in result.stdout + result.stderr
    assert not files_mentioning(only_bundle("new"), "two-value")


def test_too_many_secrets_are_refused(with_secrets):
    assert_refused(without_torch.cli("rerun", *["--secret", "x"] * 3), "for 2 redacted")


def test_a_terminal_is_asked_and_does_not_show_the_answer(with_secrets):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "artifacts", "rerun", "--secret", "from-the-flag"]
    shown = b""

    def read_until(text):
        nonlocal shown
        while text not in shown:
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 4096)

    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        try:
            read_until(b"Value of db.password (not shown): ")
            os.write(ours, b"typed-by-hand\n")
            read_until(b"Failed alike")
        except BaseException:
            process.kill()
            raise
        finally:
            process.wait()
            os.close(ours)
            os.close(theirs)
    assert shown.index(b"command:") < shown.index(b"Value of")
    assert b"typed-by-hand" not in shown
    assert seen()[-1] == "db.password=typed-by-hand"


def test_a_zip_from_another_home_runs_with_its_paths_moved(tmp_path):
    theirs, ours = tmp_path / "alice", tmp_path / "bob"
    script = write(theirs / "project" / "train.py", ECHO)
    arguments = [f"--data={theirs}/data", f"{theirs}/project/a.yaml", "~/as-typed", "~hydra.key"]
    without_torch.run(script, *arguments, cwd=script.parent, env={"HOME": str(theirs)})
    archive = tmp_path / "sent.zip"
    without_torch.cli("zip", "-o", archive, cwd=script.parent)
    shutil.rmtree(theirs)
    clone = write(ours / "clone" / "train.py", ECHO).parent
    result = without_torch.cli("rerun", archive, cwd=clone, env={"HOME": str(ours)})
    assert result.stdout.startswith("Failed alike")
    assert seen(clone) == [f"--data={ours}/data", f"{clone}/a.yaml", "~/as-typed", "~hydra.key"]


def test_the_bundles_project_wins_over_a_script_of_the_same_name_here():
    write("project/train.py", ECHO)
    without_torch.run("train.py", cwd="project")
    write("train.py", "pass")
    assert without_torch.cli("rerun", "project/.artifacts").stdout.startswith("Failed alike")
    assert without_torch.cli("rerun", "project/.artifacts", "--cwd", ".").stdout.startswith(
        "Got past"
    )


def test_a_script_that_changes_folder_is_started_where_it_was():
    write("project/train.py", "import os\nos.chdir('sub')\nraise KeyError")
    os.mkdir("project/sub")
    without_torch.run("--output", "../out", "train.py", cwd="project")
    assert without_torch.cli("rerun", "out").stdout.startswith("Failed alike")


def test_a_script_outside_the_old_folder_is_found_by_the_end_of_its_path(tmp_path):
    os.mkdir("scratch")
    without_torch.run(
        "--output", "../out", write(tmp_path / "old/src/train.py", ECHO), cwd="scratch"
    )
    os.rename("old", "new")
    result = without_torch.cli("rerun", "../out", cwd="new")
    assert "command: python src/train.py" in result.stderr
    assert result.stdout.startswith("Failed alike")


def test_a_module_is_run_as_one():
    write("project/train.py", ECHO)
    without_torch.run("-m", "project.train", "x")
    assert without_torch.cli("rerun").stdout.startswith("Failed alike")
    shutil.rmtree("project")
    assert_refused(without_torch.cli("rerun"), "there is no module project.train")


def test_what_cannot_be_run_is_refused_in_one_line():
    assert_refused(without_torch.cli("rerun"), "no bundle")
    without_torch.python("-c", "import artifacts; artifacts.install(); 1 / 0")
    assert_refused(without_torch.cli("rerun"), "not from a script or module")
    write("train.py", ECHO)
    without_torch.run("train.py")
    assert_refused(without_torch.cli("rerun", "--cwd", "nowhere"), "there is no folder nowhere")
    assert_refused(without_torch.cli("rerun", "--output", "train.py/new"), "cannot write to")
    assert_refused(without_torch.cli("rerun", "--hang-timeout", "0"), "above 0")
    os.remove("train.py")
    assert_refused(without_torch.cli("rerun"), "there is no script train.py")
    Path(".artifacts/0002/data/environment.json").write_text('{"command": ["-m", "this"]}')
    assert_refused(without_torch.cli("rerun"), "nothing was run")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_are_found_again():
    folder, script, data = map(os.fsdecode, (b"caf\xe9", b"t\xe9.py", b"d\xe9.txt"))
    write(Path(folder, data), "found")
    write(Path(folder, script), "import sys\nraise KeyError(open(sys.argv[1][7:]).read())")
    without_torch.run("--output", os.path.abspath("out"), script, f"--data={data}", cwd=folder)
    assert "Failed alike: KeyError: 'found'" in without_torch.cli("rerun", "out").stdout
