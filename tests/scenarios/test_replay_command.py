"""`artifacts replay`, on a bundle from a real `artifacts run`."""

import json
import shutil

import pytest
from support import FIXTURES, TIME_BUDGET, cli, write
from support.forks import with_torch, without_torch

import artifacts
from artifacts._cli.main import main
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    script = shutil.copy(FIXTURES / "failures" / "01_digits_cnn.py", folder)
    with_torch.run("--output", "out", script, cwd=folder)
    return folder / "out" / "0001"


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "0001")


def rewrite(bundle, name, old, new):
    """An edit with the manifest kept in step."""
    writer = BundleWriter.resume(bundle, Redactor())
    text = (bundle / name).read_text()
    assert old in text
    writer.write_file(name, text.replace(old, new))
    writer.commit(complete=True)


def test_the_export_records_its_verdict_and_shows_the_minimal_example(bundle):
    replay = artifacts.load(bundle).to_dict()["replay"]
    assert replay["verdict"] == "reproduced", replay["reason"]
    assert (bundle / "replay/minimal.py").read_text() in (bundle / "report.md").read_text()


def test_a_zip_with_data_replays_alone_and_lists_what_differs(bundle, capfd):
    lock = (bundle / "lock.yaml").read_text()
    line = next(each for each in lock.splitlines() if each.startswith("python_version"))
    rewrite(bundle, "lock.yaml", line, "python_version: 3.9.1")
    packed = artifacts.load(bundle).zip("full.zip", with_data=True)
    shutil.rmtree(bundle)
    assert main(["replay", str(packed)]) == 0
    shown = capfd.readouterr()
    assert "Python version: 3.9.1 in the run" in shown.out
    assert "Reproduced: replay/repro.py raised RuntimeError: mat1 and mat2" in shown.out
    assert 'repro.py", line' in shown.err
    assert artifacts.load(packed).batch()["x"].shape == (19, 1, 16, 16)


def test_a_zip_without_data_runs_the_minimal_example(bundle, capfd):
    packed = artifacts.load(bundle).zip("plain.zip")
    assert main(["replay", str(packed)]) == 0
    assert "Reproduced: replay/minimal.py" in capfd.readouterr().out
    with pytest.raises(artifacts.ArtifactsError, match="--with-data"):
        artifacts.load(packed).weights()


def test_another_error_is_not_the_failure(bundle, capfd):
    rewrite(bundle, "replay/repro.py", "view(32, -1)", "view(16, -1)")
    assert main(["replay", str(bundle)]) == 1
    assert "Not reproduced" in capfd.readouterr().out


@pytest.mark.parametrize(
    "name",
    ["replay/repro.py", "replay/minimal.py", "replay/tensors.safetensors", "data/replay.json"],
)
def test_an_edited_file_is_refused(bundle, capfd, name):
    with open(bundle / name, "ab") as file:
        file.write(b"\n")
    assert main(["replay", str(bundle)]) == 2
    assert f"nothing was run: the manifest's hashes do not match {name}" in capfd.readouterr().err


def test_damaged_tensors_are_not_handed_back(bundle):
    (bundle / "replay/tensors.safetensors").write_bytes(b"cut short")
    with pytest.raises(artifacts.ArtifactsError, match="damaged"):
        artifacts.load(bundle).batch()


def test_a_bundle_without_a_replay_says_why(capfd):
    without_torch.run("--no-replay", write("train.py", "1 / 0"))
    assert main(["replay"]) == 1
    assert "nothing to run (replay is turned off)" in capfd.readouterr().out
    with pytest.raises(artifacts.ArtifactsError, match="replay is turned off"):
        artifacts.load().batch()


@pytest.mark.hub
@pytest.mark.slow
def test_a_failure_in_distilgpt2_replays_after_its_folder_is_gone(tmp_path):
    script = write(
        "project/train.py",
        """
        import torch
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        ids = torch.randint(50257, (2, 16))
        labels = ids.clone()
        labels[1, 5] = 50257
        model(input_ids=ids, labels=labels).loss.backward()
        """,
    )
    ran = cli("run", "--time-budget", TIME_BUDGET, "train.py", cwd=script.parent)
    assert "IndexError" in ran.stderr
    cli("zip", "--with-data", "-o", tmp_path / "full.zip", cwd=script.parent)
    shutil.rmtree(script.parent)
    replay = json.loads(cli("show", "full.zip", "--json").stdout)["replay"]
    assert (replay["verdict"], replay["minimal"]) == ("reproduced", True), replay["reason"]
    replayed = with_torch.cli("replay", "full.zip")
    assert replayed.returncode == 0
    assert "repro.py raised IndexError: Target 50257 is out of bounds." in replayed.stdout
