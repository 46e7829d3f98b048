import argparse
from pathlib import Path

import pydantic
import pytest
from support import write
from support.scenes import scene_of

import artifacts
from artifacts._containment import Unavailable
from artifacts._scene.config import read_config
from artifacts._sections import config as section


def export(config, **options):
    debug = artifacts.DebugArtifacts(config=config, graphs=False, replay=False, **options)
    return debug.export()


def everything_in(bundle):
    return "".join(p.read_text(errors="replace") for p in bundle.path.rglob("*") if p.is_file())


def test_the_bundles_hash_is_that_of_the_config_and_of_its_file():
    config = argparse.Namespace(
        lr=1e-5, text="1e-3", labels={0: "no"}, out=Path("a"), kind=dict, pad_token="<pad>", e=()
    )
    bundle = export(config)
    assert bundle.to_dict()["config_hash"] == artifacts.config_hash(config)
    assert artifacts.config_hash(bundle.path / "config.yaml") == artifacts.config_hash(config)


def test_no_hash_in_a_bundle_depends_on_a_secret(monkeypatch):
    def identity(secret):
        monkeypatch.setenv("SERVICE_API_KEY", f"{secret}-from-the-environment")
        bundle = export(
            {
                "db": {"password": secret, "url": f"postgres://me:{secret}@host/db"},
                "note": f"{secret}-from-the-environment",
                "wrapped": pydantic.SecretStr(secret),
                "data": str(Path.home() / "data"),
            }
        )
        assert secret not in everything_in(bundle)
        lock = artifacts.ExperimentLock.load(bundle.path / "lock.yaml")
        assert lock.config_checksum == artifacts.config_hash(bundle.path / "config.yaml")
        return lock.config_checksum, lock.experiment_id, bundle.to_dict()["config_hash"]

    # Put together here, since this file is in the bundle too.
    assert identity(f"zq-{6 * 7}") == identity(f"zq-{6 * 8}")


def test_a_secret_that_is_recognised_late_leaves_no_hash_behind():
    config = {"login": "plum-7731-x"}
    debug = artifacts.DebugArtifacts(config=config, graphs=False, replay=False)
    debug.add_attachment("notes.txt", 'password = "plum-7731-x"')
    bundle = debug.export()
    text = everything_in(bundle)
    assert config["login"] not in text and artifacts.config_hash(config) not in text
    assert bundle.to_dict()["config_hash"] == artifacts.config_hash(bundle.path / "config.yaml")


def test_a_file_is_read_when_it_is_added():
    config = read_config(write("c.toml", "lr = 1e-3"))
    write("c.toml", "lr = 5")
    data = section.capture(scene_of(config=config)).data
    assert (data.config, data.source) == ({"lr": 0.001}, "c.toml")


def test_a_broken_file_is_refused_when_it_is_added():
    with pytest.raises(artifacts.ArtifactsError, match=r"c\.json, line 2"):
        artifacts.DebugArtifacts().add_config(write("c.json", '{\n"lr": }'))


def test_a_config_past_the_limits_is_skipped_with_the_reason():
    deep = {}
    for _ in range(5000):
        deep = {"inner": deep}
    with pytest.raises(Unavailable, match="100 levels"):
        section.capture(scene_of(config=deep))
