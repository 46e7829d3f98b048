"""Configs whose own code draws, blocks or exits, and configs that hold a dataset."""

import pytest
import yaml
from support import python, write
from support.forks import with_torch
from support.runs import only_bundle

import artifacts
from artifacts._values.config.plain import to_plain

RUN = """
    import dataclasses, sys, time
    import torch
    from omegaconf import OmegaConf

    def touch():
        print("touched")
        return torch.rand(1).item()

    class Shown:
        def __repr__(self): return str(touch())
    class Lazy(dict):
        def items(self): return [("drawn", touch())]
    @dataclasses.dataclass
    class Part:
        width: int = 3
        def __getattribute__(self, name): return touch()

    OmegaConf.register_new_resolver("draw", touch, use_cache=True)
    config = {"lr": 0.1, "shown": Shown(), "lazy": Lazy(a=1), "part": Part()}
    config["nested"] = OmegaConf.create({"seed": "${draw:}"})
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 2)
    for step in range(3):
        model(torch.randn(3, 4)).sum().backward()
    print(model.weight.grad.sum().item(), flush=True)
"""


def test_a_running_script_s_config_is_read_without_running_its_code():
    write("train.py", RUN + "    import os; os._exit(3)\n")
    assert with_torch.run("train.py").stdout == with_torch.python("train.py").stdout
    assert only_bundle().data("config")["config"] == {
        "lr": 0.1,
        "shown": {"_type_": "__main__.Shown"},
        "lazy": {"a": 1},
        "part": {"width": 3},
        "nested": {"seed": "${draw:}"},
    }


def test_a_secret_holder_stays_shut_when_read_from_storage():
    class Sealed:
        def __init__(self):
            self.text = "opensesame"

        def __len__(self):
            return len(self.text)

        def get_secret_value(self):
            return self.text

    assert "opensesame" not in str(to_plain({"login": Sealed()}, passive=True))


@pytest.mark.parametrize("body", ["time.sleep(600)", "sys.exit(7)"])
def test_a_repr_that_never_returns_costs_only_its_value(body):
    write(
        "train.py",
        f"""
        import sys, time, artifacts
        class Handle:
            def __repr__(self): {body}
        with artifacts.DebugArtifacts(config={{"lr": 0.1, "db": Handle()}}):
            raise ValueError("the user's error")
        """,
    )
    result = python("train.py")
    assert result.returncode == 1 and "ValueError: the user's error" in result.stderr
    bundle = only_bundle()
    assert bundle.manifest["complete"]
    assert bundle.data("config")["config"] == {"lr": 0.1, "db": {"_type_": "__main__.Handle"}}


def test_a_large_table_is_kept_as_a_digest_that_still_verifies():
    def config(last):
        words = {f"word{index}": index for index in range(12_000)} | {"last": last}
        return {"data": {"vocabulary": words, "weights": list(range(9_000)), "batch": 8}}

    path = artifacts.DebugArtifacts(config=config(1), graphs=False, replay=False).export().path
    data = yaml.safe_load((path / "config.yaml").read_text())["data"]
    assert data["vocabulary"].startswith("dict(length=12001, sha256=")
    assert (len(data["weights"]), data["batch"]) == (9_000, 8)
    lock = artifacts.ExperimentLock.load(path / "lock.yaml")
    assert lock.verify(config=config(1)).passed
    assert not lock.verify(config=config(2)).passed
