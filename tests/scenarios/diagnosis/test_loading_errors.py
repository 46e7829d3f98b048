"""Checkpoints and data loaders."""

import pytest
from support import write
from support.diagnosed import assert_cause, diagnose
from support.forks import with_torch

import artifacts

NETS = """
        def build(head="head", classes=3):
            return nn.ModuleDict({"body": nn.Linear(2, 4), head: nn.Linear(4, classes)})
"""


@pytest.mark.parametrize(
    ("loading", "facts"),
    [
        ("build().load_state_dict(build(head='fc').state_dict())", ["`fc`", "`head`", "renamed"]),
        ("build(classes=9).load_state_dict(build().state_dict())", ["[3, 4]", "[9, 4]"]),
        ("build().load_state_dict({'net': build().state_dict(), 'epoch': 1})", ["['net']"]),
        ("nn.DataParallel(build()).load_state_dict(build().state_dict())", ["model.module"]),
        ("build().load_state_dict(nn.Conv1d(1, 1, 1, bias=False).state_dict())", ["lacks 4 keys"]),
    ],
)
def test_a_checkpoint_that_does_not_fit(loading, facts):
    assert_cause(diagnose(f"{NETS}        {loading}"), "state-dict-mismatch", None, *facts)


DATASET = """
        from torch.utils.data import DataLoader, Subset
        class Rows:
            def __len__(self):
                return 30
            def __getitem__(self, index):
                label = "owl" if index == 23 else "cat"
                return {{"cat": 0}}[label]
        if __name__ != "__mp_main__":
            list(DataLoader(Subset(Rows(), range(20, 30)), batch_size=4, {options}))
"""


@pytest.mark.parametrize("workers", [0, 1])
def test_the_sample_is_the_dataset_s_own_index(workers):
    bundle = diagnose(DATASET.format(options=f"num_workers={workers}"))
    assert_cause(bundle, "data-loading", None, "sample 23 of `Rows`", "'owl'", "KeyError")


def test_a_spawned_worker_names_its_sample_too():
    write("train.py", DATASET.format(options="num_workers=1, multiprocessing_context='spawn'"))
    with_torch.run("--no-replay", "train.py")
    bundle = artifacts.load(".artifacts").to_dict()
    assert_cause(bundle, "data-loading", None, "sample 23 of `Rows`", "worker 0")


def test_a_sample_that_is_none():
    bundle = diagnose("""
        rows = [(torch.ones(2), 1)] * 5 + [(None, 1)] + [(torch.ones(2), 1)] * 2
        list(torch.utils.data.DataLoader(rows, batch_size=4))
    """)
    assert_cause(bundle, "data-loading", None, "Sample 5", "None", "shape [2]")
