"""A script that never seeds draws the same numbers in its rerun."""

import json
import os
from pathlib import Path

import pytest
from support import cli, python, write
from support.forks import with_torch, without_torch
from support.runs import only_bundle

QUICK = ("--no-graphs", "--no-replay")
UNSEEDED = """
    import random
    import numpy as np
    import torch

    class Noise(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            draws = [random.random(), np.random.rand(), np.random.default_rng().random()]
            return torch.tensor([index / 64, *draws], dtype=torch.float32)

    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Noise(), batch_size=4, shuffle=True, num_workers=2)
    last = random.randrange(17, 24) + np.random.randint(4) + np.random.default_rng().integers(4)
    print(list(set("abcdefghijklmnop")))
    for step, batch in enumerate(batch for epoch in range(9) for batch in loader):
        loss = model(batch).pow(2).mean()
        print(step, loss.item(), batch.sum().item())
        if step == last:
            raise ValueError("a bad batch")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
DRAWS = "random.random(), np.random.rand(), np.random.default_rng().random()"


def script_output(rerun):
    return rerun.stdout.partition("Failed")[0]


@pytest.mark.slow
def test_an_unseeded_loop_with_shuffling_and_workers_fails_at_the_same_step():
    write("train.py", UNSEEDED)
    first = cli("run", *QUICK, "train.py")
    step = only_bundle().data("failure")["step"]
    again = cli("rerun")
    assert again.returncode == 1
    assert script_output(again) == first.stdout
    assert f"Failed alike: ValueError: a bad batch (train.py:22, step {step})" in again.stdout


def test_two_recorded_runs_still_differ_from_each_other(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    write("train.py", f"import random, numpy as np\nprint({DRAWS}, hash('a'))")
    first, second = (cli("run", "train.py").stdout.split() for _ in range(2))
    assert len(first) == 4
    assert all(a != b for a, b in zip(first, second, strict=True))


def test_recording_imports_nothing_and_changes_no_seeded_draw_or_variable():
    write(
        "train.py",
        """
        import os, random, sys
        print("numpy" in sys.modules, "torch" in sys.modules, sorted(os.environ))
        import numpy as np
        print("numpy.random" in sys.modules)
        random.seed(1), np.random.seed(2)
        print(random.random(), np.random.rand(), np.random.default_rng(3).random())
        """,
    )
    assert cli("run", "train.py").stdout == python("train.py").stdout


def test_unseeded_generators_differ_within_a_run_and_between_its_workers():
    write(
        "train.py",
        """
        import os, numpy as np
        np.random.default_rng()
        for worker in range(3):
            is_child = os.fork() == 0
            if not is_child:
                os.wait()
            print(*(np.random.default_rng().random() for _ in range(2)), flush=True)
            if is_child:
                os._exit(0)
        """,
    )
    assert len(set(cli("run", "train.py").stdout.split())) == 12


def test_a_hash_seed_of_the_users_is_kept_and_repeated():
    write("train.py", "print(hash('a'))\nraise KeyError")
    chosen = {"PYTHONHASHSEED": "7"}
    first = cli("run", "train.py", env=chosen)
    assert first.stdout == python("train.py", env=chosen).stdout == script_output(cli("rerun"))


def test_a_hard_death_is_repeated_from_the_same_state():
    write(
        "train.py",
        f"import os, random, numpy as np\nprint({DRAWS}, flush=True)\nos.kill(os.getpid(), 9)",
    )
    first = without_torch.run("train.py")
    again = without_torch.cli("rerun")
    assert script_output(again) == first.stdout
    assert "Failed alike: SIGKILL" in again.stdout


def test_install_restores_the_state_where_it_is_called():
    write(
        "train.py",
        f"""
        import random, numpy as np, artifacts
        print({DRAWS})
        artifacts.install()
        print({DRAWS})
        raise KeyError
        """,
    )
    first = without_torch.python("train.py").stdout.splitlines()
    again = without_torch.cli("rerun")
    lines = script_output(again).splitlines()
    assert lines[0] != first[0] and lines[1] == first[1]
    assert "draws before that will differ" in again.stderr


def test_a_later_block_is_restored_and_its_steps_are_counted_from_its_start():
    write(
        "train.py",
        """
        import os, torch, artifacts
        for fold in range(3):
            torch.seed()
            with artifacts.DebugArtifacts("bundles", graphs=False, replay=False):
                model = torch.nn.Linear(2, 1)
                optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
                for step in range(20):
                    loss = model(torch.randn(3, 2)).sum()
                    if (fold, step) == (2, 4):
                        print(loss.item())
                        assert "FIXED" in os.environ
                    loss.backward()
                    optimizer.step()
        """,
    )
    first = with_torch.python("train.py")
    again = with_torch.cli("rerun", "bundles", env={"FIXED": "1"})
    assert again.stdout.startswith(first.stdout + "Got past step 4: stopped after 7 steps")
    assert os.listdir("bundles") == ["0001"]


def test_a_block_leaves_numpy_as_it_was():
    import numpy.random.bit_generator as module

    import artifacts

    before = module.randbits
    with artifacts.DebugArtifacts():
        assert module.randbits is not before
    assert module.randbits is before


def test_a_state_that_cannot_be_set_is_reported_and_the_script_still_runs():
    from artifacts._storage.writer import BundleWriter
    from artifacts._values.redaction.redactor import Redactor

    write("train.py", "import numpy.random\nraise KeyError")
    without_torch.run("train.py")
    start = only_bundle().data("start")
    start["points"][0]["state"]["numpy.random"]["state"]["pos"] = 10**6
    start["points"][0]["state"]["random"] = 5
    writer = BundleWriter.resume(only_bundle().path, Redactor())
    writer.write_json("data/start.json", start)
    writer.commit(complete=True)
    again = without_torch.cli("rerun")
    assert "the numpy.random generator was not restored" in again.stderr
    assert "the random generator was not restored" in again.stderr
    assert "Failed alike" in again.stdout


@pytest.mark.slow
def test_the_seed_of_a_device_that_starts_late_is_restored():
    """Without a GPU: CUDA's queue of calls is run by hand, on a generator that stands in."""
    write(
        "train.py",
        """
        import torch
        generator = torch.Generator()
        generator.seed()
        torch.cuda.default_generators = (generator,)
        for call, _stack in torch.cuda._queued_calls:
            if "artifacts" in getattr(call, "func", call).__module__:
                call()
        print(generator.initial_seed())
        raise KeyError
        """,
    )
    first = cli("run", *QUICK, "train.py")
    noted = json.loads(Path(".artifacts/0001/data/start.json").read_text())
    assert noted["points"][0]["device_seeds"]["torch.cuda"] == [int(first.stdout)]
    assert script_output(cli("rerun")) == first.stdout


@pytest.mark.cuda
def test_a_gpu_draws_the_same_numbers():
    write("train.py", "import torch\nprint(torch.rand(4, device='cuda').tolist())\nraise KeyError")
    first = with_torch.run(*QUICK, "train.py")
    assert script_output(with_torch.cli("rerun")) == first.stdout
