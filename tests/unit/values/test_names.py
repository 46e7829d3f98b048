import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts._values.text import printable, safe_file_name


@given(st.text(st.characters(), max_size=300))
def test_any_text_gives_one_short_visible_component(text):
    name = safe_file_name(text)
    assert 0 < len(name.encode()) <= 120
    assert not set(name) & set('/\\:*?"<>|\0\n')
    assert not name.startswith((".", "-"))


@pytest.mark.parametrize(
    ("text", "name"),
    [("params.json", "params.json"), ("../../etc/x", "_._etc_x"), ("NUL.txt", "_NUL.txt")],
)
def test_file_names_stay_recognisable(text, name):
    assert safe_file_name(text) == name


def test_long_names_stay_apart_and_keep_their_suffix():
    first, second = (safe_file_name(f"{'a' * 200}{n}{'b' * 200}.json") for n in (1, 2))
    assert first != second
    assert first.endswith(".json")


def test_control_and_bidi_characters_are_escaped():
    assert printable("é\x1b[2J\r\u202e\udc80\n\t") == "é\\x1b[2J\\r\\u202e\\udc80\n\t"
