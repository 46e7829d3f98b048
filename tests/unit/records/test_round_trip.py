"""No record lacks a field of its file, or adds one."""

import math
import pkgutil
from importlib import import_module

import pytest
import torch
from support import FIXTURES, TIME_BUDGET, write
from support.projects import make_repository

import artifacts
from artifacts import _records
from artifacts._process import run_log
from artifacts._records.convert import from_plain, to_plain
from artifacts._records.fields import SectionRecord
from artifacts._sections.table import SECTIONS
from artifacts._storage.reader import BundleReader
from artifacts._values import jsonform
from artifacts.experiment import check_targets

for module in pkgutil.iter_modules(_records.__path__):
    import_module(f"{_records.__name__}.{module.name}")
RECORDS = {
    record.section: record
    for record in SectionRecord.__subclasses__()
    if record.__module__.startswith(_records.__name__)
}


def assert_files_survive(reader):
    """Returns the sections that were checked."""
    names = [name for name in RECORDS if reader.has(f"data/{name}.json")]
    for name in names:
        written = reader.data(name)
        again = to_plain(from_plain(RECORDS[name], written))
        # Encoded, since NaN does not equal itself.
        assert jsonform.encode(again) == jsonform.encode(written), name
    return set(names)


def test_each_section_has_a_record():
    assert {section.name for section in SECTIONS} <= RECORDS.keys()


@pytest.mark.parametrize(
    "sample", sorted(FIXTURES.glob("format-*/*.zip")), ids=lambda path: path.parent.name
)
def test_a_released_bundle_survives(sample):
    assert assert_files_survive(BundleReader.open(sample)) >= {"failure", "parameters", "rerun"}


def test_a_fresh_bundle_with_every_section_survives(monkeypatch):
    root = make_repository()
    write("train.py", "width = 2\n")
    monkeypatch.setattr("artifacts._export.request.find_project_root", lambda: root)
    monkeypatch.setattr(run_log, "current", run_log.RunLog())
    check_targets({"accuracy": 0.5}, at_least={"accuracy": 0.9})
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    debug = artifacts.DebugArtifacts(
        config={"lr": 0.1}, graphs=False, check=True, time_budget=TIME_BUDGET
    )
    debug.add_metric("loss", math.nan, step=0)
    debug.add_attachment("notes.txt", "text")
    debug.add_source_code(len)

    with pytest.raises(RuntimeError, match="cannot be multiplied"), debug:
        for width in (2, 2, 3):
            model(torch.ones(4, width)).sum().backward()
            optimizer.step()

    checked = assert_files_survive(BundleReader.open(artifacts.load().path))
    # torch's flight recorder keeps what an earlier test's process group did.
    assert checked | {"collectives", "allocator"} == RECORDS.keys()
