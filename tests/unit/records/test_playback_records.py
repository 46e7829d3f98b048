"""The records of tapes, clues, the replay and the start lose nothing of their JSON."""

import json

import pytest
from support import FIXTURES

from artifacts._records.clues import Clues, GraphHolder
from artifacts._records.convert import from_plain, to_plain
from artifacts._records.replay import Replay, SavedTensor
from artifacts._records.start import Start
from artifacts._records.tape import Argument, ScanRecord, Tapes
from artifacts._storage.reader import BundleReader

RELEASED = FIXTURES / "format-1" / "bundle.zip"


def assert_survives(kind, data):
    assert json.dumps(to_plain(from_plain(kind, data))) == json.dumps(data)


@pytest.mark.parametrize("kind", [Tapes, Clues, Replay, Start])
def test_a_released_section_is_written_back_key_for_key(kind):
    assert_survives(kind, BundleReader.open(RELEASED).data(kind.section))


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (ScanRecord, {}),
        (ScanRecord, {"min": None, "max": None, "nan": 2, "plus_inf": 0, "first": []}),
        (GraphHolder, {"kind": "variable", "name": "total"}),
        (GraphHolder, {"kind": "function", "name": None, "argument": None, "node": "Add"}),
        (Argument, {"name": None, "text": "[]", "numbers": []}),
        (Argument, {"name": None, "text": "", "numbers": [10**50]}),
        (SavedTensor, {"name": "a", "group": "batch", "shape": [], "indices": "i", "stored": "a"}),
    ],
)
def test_a_null_stays_null_and_an_absent_key_absent(kind, data):
    assert_survives(kind, data)
