import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts._values.text import (
    format_shape,
    format_size,
    listed,
    plural,
    printable,
    safe_file_name,
)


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


def test_a_noun_agrees_with_its_count():
    assert [plural(count, "row") for count in (0, 1, 2048)] == ["0 rows", "1 row", "2,048 rows"]
    assert plural(2048, "batch", grouped=False) == "2048 batches"
    assert plural(2, "class") == "2 classes"


def test_a_long_list_ends_with_how_many_more_there_are():
    assert [listed("abcde"[:length], 3) for length in range(6)] == [
        "",
        "a",
        "a and b",
        "a, b and c",
        "a, b, c and 1 more",
        "a, b, c and 2 more",
    ]


def test_a_shape_is_in_brackets():
    assert [format_shape(sizes) for sizes in ((8, 3), (), None)] == ["[8, 3]", "[]", "[]"]


@pytest.mark.parametrize(
    ("size", "of_a_file", "in_prose"),
    [
        (0, "0 B", "0 bytes"),
        (999, "999 B", "999 bytes"),
        (1000, "1 kB", "1 kB"),
        (1_234_567, "1.2 MB", "1.23 MB"),
        (4 * 10**12, "4000 GB", "4 TB"),
    ],
)
def test_a_size_is_in_decimal_units(size, of_a_file, in_prose):
    assert (format_size(size), format_size(size, prose=True)) == (of_a_file, in_prose)
