"""No view, and no diff, may crash on JSON of the wrong shape."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.report_bundles import (
    full_bundle,
    full_contents,
    read_contents,
    traced_contents,
    unexplained_contents,
)

from artifacts._compare.bundles import compare
from artifacts._report.diff_page import render_diff
from artifacts._report.html import render_html
from artifacts._report.inline import render_inline
from artifacts._report.markdown import render_markdown
from artifacts._report.terminal import render_notice, render_summary
from artifacts._storage.reader import BundleReader
from artifacts._values import jsonform

VIEWS = (render_html, render_markdown, render_summary, render_notice)
SECTIONS = {
    name: data for name, data in full_contents().items() if name not in ("files", "tensors")
}
READ = {name: data for name, data in read_contents().items() if name != "files"}
ODD_VALUES = [None, True, -1, 0, 10**400, 1e308, -1e308, 5e-324, math.nan, "", "..", "\udc80"]
ODD_VALUES += [[], [None], [[1]], ["a"], [{}], {}, {"a": {}}]


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from places(item, (*path, key))


def replaced(data, path, value):
    if not path:
        return value
    changed = data.copy()
    changed[path[0]] = replaced(data[path[0]], path[1:], value)
    return changed


def edited(reader, name, text):
    (reader.path / "data" / f"{name}.json").write_text(text)
    return BundleReader.open(reader.path)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return [full_bundle(directory=tmp_path_factory.mktemp("pair")) for _ in range(2)]


@settings(max_examples=400)
@given(st.sampled_from(list(places(SECTIONS))[1:]), st.sampled_from(ODD_VALUES))
@pytest.mark.slow
def test_any_value_may_be_replaced_by_any_other(pair, path, value):
    whole, scratch = pair
    name = path[0]
    data = replaced(SECTIONS, path, value)[name]
    reader = edited(scratch, name, json.dumps(jsonform.encode(data)))
    try:
        diff = compare(whole, reader)
        texts = [view(reader) for view in VIEWS] + [str(diff), render_diff(diff)]
        texts.append(json.dumps(diff.to_dict(), allow_nan=False))
    finally:
        edited(scratch, name, jsonform.dumps(SECTIONS[name]))

    assert all(text.encode() for text in texts)


@pytest.mark.parametrize("changes", [traced_contents(), unexplained_contents(), READ])
@settings(max_examples=60)
@given(st.data(), st.sampled_from(ODD_VALUES))
@pytest.mark.slow
def test_so_may_any_value_of_the_records_that_only_some_bundles_have(changes, data, value):
    known = set(places(SECTIONS))
    path = data.draw(st.sampled_from([path for path in places(changes) if path not in known]))
    reader = full_bundle(**changes)
    text = json.dumps(jsonform.encode(replaced(changes, path, value)[path[0]]))

    assert all(view(edited(reader, path[0], text)).encode() for view in (*VIEWS, render_inline))


@pytest.mark.parametrize("text", ['{"parameters": [{"status": 7}]}', '{"parameters": [', "[]"])
def test_the_damaged_part_says_so_and_the_rest_shows(text):
    reader = edited(full_bundle(), "parameters", text)

    for view in (render_html, render_summary):
        assert "data/parameters.json is unreadable" in view(reader)
        assert "got 76 features" in view(reader)


def test_a_damaged_failure_does_not_pass_for_a_healthy_run():
    reader = edited(full_bundle(), "failure", '{"line": "seven"}')

    for view in VIEWS:
        assert "Failure unknown" in view(reader)
        assert "line: expected a whole number, found str" in view(reader)


def test_a_very_long_chain_of_errors_does_not_crash():
    text = '{"exception": ' + '{"type": "E", "cause": ' * 400 + "null" + "}" * 401
    reader = edited(full_bundle(), "failure", text)

    assert all("got 76 features" in view(reader) for view in VIEWS)


def test_fields_from_a_newer_format_are_ignored():
    reader = full_bundle(failure={**SECTIONS["failure"], "novelty": [{"a": 1}]})

    assert "unreadable" not in render_html(reader)
