import platform
import shutil
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import torch
from support import FIXTURES, write
from support.projects import commit_all, install, make_repository

import artifacts
from artifacts import ExperimentLock
from artifacts.errors import LockError

SAMPLE = FIXTURES / "format-1" / "lock.yaml"


def mismatched(lock, **subjects):
    return [each.name for each in lock.verify(**subjects).mismatches]


def edited_sample(old, new):
    assert old in SAMPLE.read_text()
    return write("lock.yaml", SAMPLE.read_text().replace(old, new))


def test_a_lock_of_format_1_opens_and_its_checksums_still_match():
    lock = ExperimentLock.load(SAMPLE)
    assert (lock.experiment_id, lock.seed, lock.cuda_version) == ("digits-baseline", 42, "12.4")
    assert lock.dependencies["numpy"] == "2.2.3" and lock.determinism["cudnn_deterministic"] is True
    write("train.py", "width = 1\n")
    names = mismatched(lock, config={"lr": 1e-3}, dataset=write("data.txt", "digits\n"))
    assert "git commit" in names and not [n for n in names if "checksum" in n or "source" in n]


def test_a_lock_describes_the_process_and_survives_its_file():
    make_repository()
    artifacts.ReproducibilityConfig(seed=7).apply()
    lock = ExperimentLock.capture("007", config={"lr": 1}, model=torch.nn.Linear(1, 1))
    assert ExperimentLock.load(lock.save("locks/a.yaml")) == lock
    assert (lock.python_version, lock.torch_version) == (
        platform.python_version(),
        torch.__version__,
    )
    assert lock.git_commit == artifacts.get_git_metadata()["commit"]
    assert datetime.fromisoformat(lock.created_at).utcoffset() == timedelta(0)
    assert lock.seed == 7 and lock.determinism["deterministic_algorithms"]
    assert lock.verify().passed and lock.verify().warnings == []


@pytest.mark.parametrize(
    ("seed", "expected"),
    [(lambda: artifacts.rng.seed(5), 5), (lambda: torch.manual_seed(6), 6), (torch.seed, None)],
)
def test_the_seed_is_the_one_in_force(seed, expected):
    artifacts.set_seed(1)
    seed()
    assert ExperimentLock.capture("a").seed == expected


def test_a_changed_seed_or_flag_is_a_mismatch_in_the_run_itself():
    artifacts.set_seed(1)
    lock = ExperimentLock.capture("a")
    torch.manual_seed(2)
    torch.backends.cudnn.benchmark = True
    assert lock.verify().warnings == [
        "seed: expected 1, actual 2",
        "cudnn_benchmark: expected False, actual True",
    ]


def test_checksums_are_checked_only_when_their_subject_is_given():
    model = torch.nn.Linear(1, 1)
    subjects = {"config": {"lr": 1}, "model": model, "dataset": write("data.txt", "a")}
    lock = ExperimentLock.capture("a", **subjects)
    assert lock.verify(**subjects).passed
    subjects["config"]["lr"] = 2
    torch.nn.init.zeros_(model.bias)
    write("data.txt", "b")
    assert mismatched(lock, **subjects) == [f"{name} checksum" for name in subjects]
    result = lock.verify()
    assert result.passed and all(f"no {name} was given" in str(result) for name in subjects)


def test_a_ready_made_checksum_is_used_as_it_is():
    config = {"lr": 1, "password": "x"}
    lock = ExperimentLock.capture("a", config_checksum=artifacts.config_hash(config))
    assert mismatched(lock, config=config) == []
    with pytest.raises(LockError, match="not both"):
        ExperimentLock.capture("a", config=config, config_checksum="abc")


def test_a_new_commit_and_a_missing_repository_are_mismatches():
    make_repository()
    lock = ExperimentLock.capture("a")
    commit_all()
    assert mismatched(lock) == ["git commit"]
    shutil.rmtree(".git")
    assert lock.verify().warnings == [
        f"git commit: expected {lock.git_commit}, actual no git repository"
    ]


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs a torch without CUDA")
def test_cuda_that_the_machine_lacks_is_a_mismatch():
    here = ExperimentLock.capture("a")
    lock = replace(here, cuda_version="12.4", cudnn_version="9.1.0", gpus=["A100"])
    assert mismatched(lock) == ["CUDA version", "cuDNN version", "CUDA devices"]


def test_packages_that_came_went_or_moved_to_another_commit(monkeypatch):
    def from_commit(commit):
        origin = {"url": "https://example.org/a", "vcs_info": {"vcs": "git", "commit_id": commit}}
        install("site", "moved", "1.0", origin=origin)

    monkeypatch.syspath_prepend("site")
    from_commit("aaa")
    went = install("site", "went", "1.0")
    lock = ExperimentLock.capture("a")
    shutil.rmtree(went)
    from_commit("bbb")
    install("site", "came", "2.0")
    assert lock.verify().warnings == [
        "package came: expected not installed, actual 2.0",
        "package moved: expected 1.0 @ aaa, actual 1.0 @ bbb",
        "package went: expected 1.0, actual not installed",
    ]


def test_a_bundles_costly_checksums_are_opt_in():
    def lock_with(**options):
        debug = artifacts.DebugArtifacts(model=model, graphs=False, replay=False, **options)
        return ExperimentLock.load(debug.export().path / "lock.yaml")

    model, data = torch.nn.Linear(1, 1), torch.ones(3)
    assert lock_with(dataset=data).model_checksum is None
    result = lock_with(dataset=data, checksums=True).verify(model=model, dataset=data + 1)
    assert [each.name for each in result.mismatches] == ["dataset checksum"]


def test_an_unquoted_version_is_not_read_as_a_number():
    assert ExperimentLock.load(edited_sample("3.10.13", "3.10")).python_version == "3.10"


def test_a_newer_format_opens_with_a_warning(capsys):
    path = edited_sample("format_version: 1", "format_version: 2\nnovel: [1]")
    assert ExperimentLock.load(path) == ExperimentLock.load(SAMPLE)
    assert "newer format 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed: 42", "seed: many", r"line \d+: seed must be a whole number"),
        ("- numpy==2.2.3", "- [numpy]", "dependencies must be a list of name==version"),
        ("dependencies:", "other:", "it has no dependencies"),
        ("seed: 42", "seed: 42\nseed: 43", "duplicate key"),
        ("seed: 42", "seed: " + "[" * 200, "100 levels"),
    ],
)
def test_a_damaged_lock_is_refused_with_the_cause(old, new, message):
    with pytest.raises(LockError, match=message):
        ExperimentLock.load(edited_sample(old, new))


def test_a_lock_cannot_point_at_files_outside_the_project(monkeypatch):
    outside = write("private.py", "x").resolve()
    Path("project").mkdir()
    monkeypatch.chdir("project")
    sources = {"../private.py": "0", str(outside): "0"}
    result = replace(ExperimentLock.capture("a"), sources=sources).verify()
    assert [each.actual for each in result.mismatches] == ["no such file"] * 2
