"""Today's public API against the last release's, and the check itself."""

import argparse
import json

import pytest
from compatibility import public_api


def test_nothing_that_the_last_release_offered_is_broken():
    released = json.loads(public_api.SNAPSHOT.read_text())
    assert public_api.breaks(released, public_api.describe()) == []


def api(**parts):
    return {"python": {}, "cli": {}, "json": {}, **parts}


def with_signature(parameters):
    return api(python=public_api.describe_object("f", eval(f"lambda {parameters}: None")))


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("a", "a, b=1, *, c=2", True),
        ("a, b", "a, b=1", True),
        ("*, a, b", "b, a", True),
        ("a, /", "b", True),
        ("**options", "*, a=1, **rest", True),
        ("a", "b", False),
        ("a", "a, b", False),
        ("a", "a, *, b", False),
        ("a", "*, a", False),
        ("a", "a, /", False),
        ("a, b", "b, a", False),
        ("a, b=1", "a", False),
        ("a, b=1", "a, c=0, b=1", False),
        ("a=1", "a", False),
        ("a=1", "a=2", False),
        ("a, **options", "a", False),
    ],
)
def test_changes_to_a_signature_are_judged(old, new, is_compatible):
    assert bool(public_api.breaks(with_signature(old), with_signature(new))) != is_compatible


def test_a_class_keeps_its_methods_attributes_and_bases():
    class Old(ValueError):
        def __init__(self):
            self.count = self.total = 0

        def reset(self): ...

    class New(Exception):
        def __init__(self):
            self.added = 0

        @property
        def total(self): ...

    old, new = (api(python=public_api.describe_object("C", each)) for each in (Old, New))
    assert sorted(public_api.breaks(old, new)) == [
        "C.count: is gone",
        "C.reset: is gone",
        "C: no longer inherits from ValueError",
    ]


def with_flags(*flags):
    parser = argparse.ArgumentParser(add_help=False)
    for name, options in flags:
        parser.add_argument(name, **options)
    return api(cli=public_api.describe_parser("verb", parser))


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ([("--keep", {}), ("--more", {}), ("folder", {"nargs": "?"})], True),
        ([], False),
        ([("--keep", {"action": "store_true"})], False),
        ([("--keep", {"required": True})], False),
        ([("--keep", {"default": 3})], False),
        ([("--keep", {"choices": ["1"]})], False),
        ([("--keep", {}), ("folder", {})], False),
    ],
)
def test_changes_to_a_verb_are_judged(new, is_compatible):
    assert bool(public_api.breaks(with_flags(("--keep", {})), with_flags(*new))) != is_compatible


def test_a_json_field_may_not_vanish_or_take_another_type():
    old = api(json={"show.step": {"types": ["integer"], "required": True}})
    new = api(json={"show.step": {"types": ["integer", "null"], "required": False}})
    assert public_api.breaks(old, api()) == ["show.step: is gone"]
    assert len(public_api.breaks(old, new)) == 2
    assert public_api.breaks(new, old) == public_api.breaks(api(), old) == []
