"""A healthy run against one broken by a config value, an edited line and a package version."""

import json

import pytest
from support import write
from support.forks import with_torch, without_torch

import artifacts

SCRIPT = """
    import argparse, os, time
    import torch
    from torch import nn

    parser = argparse.ArgumentParser()
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--data", default=os.path.abspath("data"))
    parser.add_argument("--run-name", default=f"run-{time.time()}-{os.getpid()}")
    args = parser.parse_args()
    model = nn.Sequential(nn.Linear(8, args.width), nn.BatchNorm1d(args.width), nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(3):
        optimizer.zero_grad()
        model(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
    import evaluation
"""


def run(project, script, version, *arguments):
    write(project / "train.py", script)
    write(project / "evaluation.py", "SCORE = 1\n")
    write(
        project / "site" / f"tiny_augment-{version}.dist-info" / "METADATA",
        f"Metadata-Version: 2.1\nName: tiny-augment\nVersion: {version}\n",
    )
    environment = {"PYTHONPATH": str(project / "site"), "SLURM_JOB_ID": project.name}
    with_torch.run("--always", "--no-replay", "train.py", *arguments, cwd=project, env=environment)
    return project / ".artifacts"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return run(tmp_path_factory.mktemp("mine"), SCRIPT, "1.0")


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    edited = SCRIPT.replace("lr=0.01", "lr=0.02")
    return run(tmp_path_factory.mktemp("yours"), edited, "2.0", "--width", "24")


def test_the_three_changes_are_shown_and_nothing_else(good, bad):
    result = without_torch.cli("diff", good, bad, "--json")

    found = json.loads(result.stdout)
    assert result.returncode == 1
    assert (found["a"]["failed"], found["b"]["failed"]) == (False, True)
    assert [(c["section"], c["name"], c["a"], c["b"]) for c in found["changes"]] == [
        ("config", "width", 16, 24),
        ("source", "train.py", "train.py", "train.py"),
        ("packages", "tiny-augment", "1.0", "2.0"),
    ]


def test_the_terminal_shows_values_and_a_unified_diff(good, bad):
    text = without_torch.cli("diff", good, bad).stdout

    assert "width: 16 -> 24" in text
    assert "-optimizer = torch.optim.SGD(model.parameters(), lr=0.01)" in text
    assert "+optimizer = torch.optim.SGD(model.parameters(), lr=0.02)" in text
    assert "tiny-augment: 1.0 -> 2.0" in text


def test_the_same_run_in_another_folder_does_not_differ(good, tmp_path):
    again = artifacts.load(run(tmp_path / "elsewhere", SCRIPT, "1.0")).zip()

    result = without_torch.cli("diff", good, again)

    assert result.returncode == 0, result.stdout
    assert "No differences." in result.stdout


def test_python_gets_the_same_result(good, bad):
    result = artifacts.diff(artifacts.load(good), bad)

    assert result
    assert result.to_dict() == json.loads(without_torch.cli("diff", good, bad, "--json").stdout)
