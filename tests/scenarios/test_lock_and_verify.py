import os
import shutil
from pathlib import Path

import pytest
from support import write
from support.forks import without_torch
from support.projects import commit_all, install, make_repository
from support.stored_bundles import contents, make_bundle

from artifacts._cli.main import main

CONFIG = """
lr: 1e-3
width: 8
labels: {0: cat}
password: hunter2
data: HOME/data
customer: ACME-7
cache: /scratch/only-the-run-knows-this
"""
TRAIN = """
import yaml, artifacts
config = yaml.safe_load(open("config.yaml"))
bundle = artifacts.DebugArtifacts(config=config, redact=["ACME-[0-9]", "acme-tools"]).export()
bundle.zip("../bundle.zip")
"""


@pytest.fixture(params=["git", "no git"])
def project(request, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    for name in ("helper", "azure-keyvault-secrets", "acme-tools"):
        install("site", name, "1.0.0rc10")
    write("project/train.py", TRAIN)
    write("config.yaml", CONFIG.replace("HOME", str(tmp_path)))
    monkeypatch.chdir("project")
    if request.param == "git":
        make_repository(files={".gitignore": "config.yaml"})
    shutil.copy("../config.yaml", ".")


@pytest.fixture
def verify(capsys):
    def run(*arguments):
        capsys.readouterr()
        code = main(["verify", *arguments])
        lines = capsys.readouterr().out.splitlines()
        return code, [line.split(None, 1)[1] for line in lines if line.startswith("mismatch")]

    return run


@pytest.mark.parametrize("target", ["lock.yaml", ".artifacts", "../bundle.zip"])
def test_verify_passes_here_and_fails_after_each_change(project, verify, target):
    if target == "lock.yaml":
        assert main(["lock", "--config", "config.yaml"]) == 0
    else:
        finished = without_torch.python(
            "train.py", env={"SERVICE_API_KEY": "only-the-run-knows-this"}
        )
        assert finished.returncode == 0, finished.stderr
    assert verify(target, "--config", "config.yaml") == (0, [])

    write("other.yaml", Path("config.yaml").read_text().replace("width: 8", "width: 9"))
    code, (mismatch,) = verify(target, "--config", "other.yaml")
    named = "config checksum" if target == "lock.yaml" else "config width: expected 8, actual 9"
    assert code == 1 and mismatch.startswith(named)

    install("../site", "helper", "1.1")
    assert verify(target) == (1, ["package helper: expected 1.0.0rc10, actual 1.1"])
    install("../site", "helper", "1.0.0rc10")

    write("train.py", TRAIN.replace("safe_load", "full_load"))
    code, mismatches = verify(target)
    assert code == 1 and all(
        each.startswith(("source train.py", "uncommitted")) for each in mismatches
    )


def test_a_script_that_was_run_from_outside_its_project(monkeypatch):
    make_repository("project", {"train.py": "import artifacts; artifacts.export()\n"})
    os.mkdir("work")
    monkeypatch.chdir("work")
    assert without_torch.python("../project/train.py").returncode == 0
    assert without_torch.cli("verify", ".artifacts").returncode == 0


def test_rewriting_a_committed_lock_is_no_change_to_the_checkout(verify):
    make_repository()
    main(["lock"])
    commit_all()
    assert main(["lock"]) == 0
    assert verify("lock.yaml") == (0, [])


def test_a_changed_dataset_fails(verify):
    write("data/a.txt", "1")
    main(["lock", "-o", "data/lock.yaml", "--dataset", "data"])
    assert verify("data/lock.yaml", "--dataset", "data") == (0, [])
    write("data/a.txt", "2")
    assert verify("data/lock.yaml", "--dataset", "data")[0] == 1


def test_a_violated_requirement_is_a_warning(capsys):
    write("requirements.txt", "pytest<1\n")
    assert main(["lock"]) == main(["verify", "lock.yaml"]) == 0
    assert all("line 1: requires pytest<1" in stream for stream in capsys.readouterr())


def test_lock_replaces_nothing_but_a_lock():
    write("config.yaml", "lr: 1\n")
    assert main(["lock", "-o", "config.yaml"]) == 2
    assert Path("config.yaml").read_text() == "lr: 1\n"


@pytest.mark.parametrize(
    "command",
    [
        "verify gone.yaml",
        "verify gone",
        "verify config.yaml",
        "verify broken.zip",
        "verify .artifacts",
        "verify lock.yaml --config gone.yaml",
        "verify lock.yaml --dataset gone",
        "lock --dataset gone",
        "lock -o config.yaml/lock.yaml",
        "lock -o .",
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(command, capsys):
    write("config.yaml", "lr: 1\n")
    write("broken.zip", "PK")
    make_bundle()
    main(["lock"])
    capsys.readouterr()
    assert main(command.split()) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("name", ["lock.yaml", "data/new.yaml"])
def test_lock_does_not_write_into_a_bundle(capsys, name):
    main(["lock"])
    folder = make_bundle(files={"lock.yaml": Path("lock.yaml").read_text()})
    before = contents(folder)
    assert main(["lock", "-o", str(folder / name)]) == 2
    assert "inside the bundle" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize("verb", [["verify", "1"], ["diff", "1", "1"]])
def test_an_edited_bundle_gets_a_warning(capsys, verb):
    main(["lock"])
    lock = Path("lock.yaml").read_text()
    write(make_bundle(files={"lock.yaml": lock}) / "lock.yaml", lock + "# edited\n")
    main(verb)
    assert "changed or missing since the export: lock.yaml" in capsys.readouterr().err


def test_a_lock_from_a_release_that_missed_a_secret_still_matches(project, verify, monkeypatch):
    write("client.py", "api_key = given or 'not-real-Zq81x'\n")
    with monkeypatch.context() as patch:
        patch.setattr("artifacts._host.fingerprints.find_all", lambda *_: [])
        assert main(["lock", "-o", "../old.lock"]) == 0
    assert verify("../old.lock")[0] == 0
    write("client.py", "api_key = given or 'not-real-Zq81x'\nretries = 3\n")
    assert verify("../old.lock")[0] == 1
