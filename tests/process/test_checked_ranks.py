"""Weights that drift apart between ranks, and ranks on the same data."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import FIXTURES
from support.ranks import SUPERVISED, shown, torchrun

DRIFT, SAME_DATA = "ranks-drift", "ranks-same-data"
# The finding, a fact in it, and the comment on the line that it names.
MISTAKES = {
    "bypassed": (DRIFT, "`.module`", "bypassed"),
    "never_synced": (DRIFT, "`no_sync`", "never_synced"),
    "unwrapped": (DRIFT, "no DistributedDataParallel", "built"),
    "other_starts": (DRIFT, "different initial weights", "built"),
    "other_rates": (DRIFT, "0.05 against 0.1", "optimizer"),
    "outside": (DRIFT, "outside the", "outside"),
    "clipped_on_one": (DRIFT, "clip", "update"),
    "stepped_on_one": (DRIFT, "Rank 1 has taken no optimizer step", "update"),
    "no_sampler": (SAME_DATA, "identical batches", "no_sampler"),
    "one_seed": (SAME_DATA, "same seed, 5", "one_seed"),
}
CORRECT = ["healthy", "sampler", "accumulation", "by_hand", "local_sgd", "ensemble", "sweep"]
SHARDED = ["fsdp", "zero", "pipeline"]


@pytest.fixture
def script():
    return shutil.copy(FIXTURES / "distributed" / "replicas.py", "replicas.py")


def assert_names(finding, way):
    finding_id, fact, comment = MISTAKES[way]
    assert finding["id"] == finding_id, way
    assert fact in " ".join([finding["summary"], *finding["evidence"]]), way
    source = Path("replicas.py").read_text().splitlines()
    assert source[finding["origin"]["line"] - 1].endswith(f"# {comment}"), way


def findings_of(script, ways):
    result = torchrun(script, *ways)
    assert result.returncode == 0, result.stderr
    assert not list(Path().glob("ranks-*"))
    return {way: json.loads(Path(f"{way}.json").read_text())["findings"] for way in ways}


@pytest.mark.parametrize(
    ("mistakes", "correct"),
    [
        (["bypassed", "no_sampler"], ["accumulation"]),
        pytest.param(list(MISTAKES), CORRECT, marks=pytest.mark.slow),
    ],
)
def test_each_mistake_is_named_and_correct_ways_are_quiet(script, mistakes, correct):
    found = findings_of(script, [*mistakes, *correct])

    assert [way for way, findings in found.items() if findings] == mistakes
    for way in mistakes:
        assert_names(found[way][0], way)


@pytest.mark.slow
def test_ranks_that_hold_different_weights_are_quiet(script):
    assert findings_of(script, SHARDED) == {way: [] for way in SHARDED}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["other_rates", "no_sampler"])
def test_the_run_hears_once_and_shows_it_first(script, way):
    result = torchrun(*SUPERVISED, "--check", "--no-graphs", script, way)

    assert result.stderr.count("artifacts: warning: The ranks") == 1, result.stderr
    (finding,) = shown()["findings"]
    assert_names(finding, way)
    assert not list(Path(".artifacts").glob(".ranks-*"))


@pytest.mark.slow
def test_ranks_without_a_shared_disk_are_compared_when_read(script):
    Path("node.py").write_text(
        "import os, runpy, artifacts\n"
        "folder = 'nodes/' + os.environ['RANK']\n"
        "with artifacts.DebugArtifacts(folder, check=True, graphs=False):\n"
        "    runpy.run_path('replicas.py', run_name='__main__')\n"
    )

    result = torchrun("node.py", "bypassed")

    assert "The ranks' weights" not in result.stderr
    assert os.listdir("nodes/0") == os.listdir("nodes/1")
    assert_names(shown("nodes")["findings"][0], "bypassed")
