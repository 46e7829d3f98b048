import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts._values import jsonform

plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)


@given(plain_data)
def test_plain_data_survives_as_strict_json(data):
    text = jsonform.dumps(data)
    assert repr(jsonform.decode(json.loads(text, parse_constant=pytest.fail))) == repr(data)
    assert repr(jsonform.loads(text.encode())) == repr(data)


def test_non_finite_floats_are_tagged():
    tags = [{"$float": name} for name in ("nan", "inf", "-inf")]
    assert jsonform.encode([math.nan, math.inf, -math.inf]) == tags


def test_lone_surrogates_and_huge_integers_can_be_written():
    written = jsonform.dumps(["caf\udce9", 2**20_000]).encode()
    assert jsonform.loads(written) == ["caf\ufffd", hex(2**20_000)]


def test_the_deepest_data_that_is_written_can_be_read():
    data = math.nan
    for _ in range(500):
        data = [data]
    assert jsonform.TOO_DEEP in str(jsonform.loads(jsonform.dumps(data).encode()))


def test_brackets_in_strings_are_not_nesting():
    data = ['\\"' + "[" * 500, "\\", "{" * 500]
    assert jsonform.loads(json.dumps(data).encode()) == data


@pytest.mark.parametrize(
    ("raw", "reason"),
    [(b"[" * 100_000, "levels deep"), (b"[" + b"[]," * 2_100_000 + b"1]", "lists and objects")],
    ids=["deep", "wide"],
)
def test_json_past_a_limit_is_refused(raw, reason):
    with pytest.raises(ValueError, match=reason):
        jsonform.loads(raw)


def test_live_objects_are_refused():
    with pytest.raises(TypeError, match="not plain data"):
        jsonform.dumps({"a": object()})
