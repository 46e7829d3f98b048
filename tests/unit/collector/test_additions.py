"""What is added to a collector arrives in the bundle whole, and in bounded memory."""

import math
from pathlib import Path

import pytest
import torch
from support.runs import files_mentioning

import artifacts
from artifacts._storage.reader import BundleReader
from artifacts._values.config.config_files import read_config_file


def exported(debug):
    return BundleReader.open(debug.export().path)


def collector(**options):
    return artifacts.DebugArtifacts(graphs=False, replay=False, **options)


def test_config_yaml_has_the_hash_of_its_bundle():
    bundle = exported(collector(config={"password": [1, 2], "lr": 0.1}))
    settings = read_config_file(str(bundle.path / "config.yaml"))
    assert artifacts.config_hash(settings) == bundle.data("config")["hash"]


def test_a_secret_that_is_recognised_later_leaves_config_yaml():
    debug = collector(config={"note": "k3y-0f-the-vault"})
    debug.add_attachment("notes.txt", 'password = "k3y-0f-the-vault"')
    bundle = exported(debug)
    assert bundle.read_text("config.yaml").startswith("note:")
    assert not files_mentioning(bundle, "k3y-0f-the-vault")
    assert not bundle.damaged_files()


def test_a_long_metric_is_thinned_evenly_and_keeps_its_landmarks():
    debug = collector()
    debug.add_attachment("notes.txt", "kept")
    for step in range(50_000):
        debug.add_metric("loss", math.nan if step == 12_345 else 1.0, step=step)
    assert len(debug._plan.additions) < 2_500
    bundle = exported(debug)
    steps = [point["step"] for point in bundle.data("metrics")["metrics"]]
    assert {0, 12_345, 49_999} <= set(steps)
    assert sum(step < 25_000 for step in steps) > len(steps) / 5
    assert bundle.read_text("attachments/notes.txt") == "kept"


def test_the_bundle_says_when_there_were_too_many_metrics():
    debug = collector()
    for number in range(1_000):
        debug.add_metric(f"metric {number}", 1.0)
    assert exported(debug).data("metrics")["names_dropped"]


@pytest.mark.parametrize("config", [3, 0.1, True, None, b"lr: 1", exported])
def test_what_holds_no_settings_is_refused_as_a_config(config):
    with pytest.raises(artifacts.ArtifactsError, match=f"not {type(config).__name__}"):
        collector().add_config(config)


def test_a_graph_added_after_the_failure_leaves_the_model_s_graphs_as_they_were():
    def graphs():
        files = Path(".artifacts/0001").glob("*.graph.txt")
        return {file.name.split(".")[1]: file.read_text() for file in files}

    debug, model = artifacts.DebugArtifacts(replay=False), torch.nn.Linear(3, 2)
    try:
        with debug:
            model(torch.ones(4, 3)) @ torch.ones(5)
    except RuntimeError:
        before = graphs()
        debug.add_graph("mine", "text")
        debug.export()
    assert "# <- failed" in before["model-ops"]
    assert graphs() == before | {"mine": graphs()["mine"]}
