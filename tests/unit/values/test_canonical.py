import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import logging
import math
import threading
import types
from pathlib import Path

import numpy
import pydantic
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from artifacts import ArtifactsError, canonicalize_config, config_hash
from artifacts._values.config.plain import to_plain

SETTINGS = {"lr": 0.001, "layers": [{"width": 8}, {"width": 4}], "name": "ü", "amp": None}
GOLDEN = [
    ({}, "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"),
    (SETTINGS, "090da8e0e0badaf9dd5bb7e2d8f1f5423064d43216565ed283627316d00f0582"),
    (
        {1: True, "x": [-(2**70), math.inf, math.nan, ""], "tags": {"b", "a", 3}},
        "2b3276b3d2a302604943fe08de3b67e1e98fe606eb28488f5a9511906dffcf2c",
    ),
    (
        {"path": Path("a/b"), "type": Path, "fn": math.sqrt, "on": datetime.date(2024, 1, 2)},
        "c29ef3ba2fbcfad16e000f90db160cbb98a54aa82f4c5651d3bdb25c151ab6ae",
    ),
]

keys = st.text(max_size=3) | st.integers(-2, 2)
trees = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


def typed(value):
    if isinstance(value, dict):
        return "dict", frozenset((typed(key), typed(item)) for key, item in value.items())
    return ("list", tuple(map(typed, value))) if isinstance(value, list) else (type(value), value)


def rebuilt(value):
    if isinstance(value, dict):
        return collections.OrderedDict((k, rebuilt(v)) for k, v in reversed(value.items()))
    return tuple(map(rebuilt, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(("config", "expected"), GOLDEN)
def test_hashes_keep_their_golden_values(config, expected):
    assert config_hash(config) == expected


@given(trees, trees)
def test_hashes_are_equal_exactly_when_the_settings_are(a, b):
    assert (config_hash({"v": a}) == config_hash({"v": b})) == (typed(a) == typed(b))


@given(trees)
def test_key_order_and_container_type_do_not_count(tree):
    assert config_hash({"v": rebuilt(tree)}) == config_hash({"v": tree})


@given(st.dictionaries(keys, trees), trees)
def test_an_ignored_key_counts_as_absent(config, value):
    with_key = {**config, "ignored": {"inner": value}}
    assert config_hash(with_key, ignore_keys=["ignored.inner"]) == config_hash(config)


def test_equal_settings_hash_alike_in_every_container():
    class Model(pydantic.BaseModel):
        lr: float
        layers: list[dict[str, int]]
        name: str
        amp: bool | None

    class Declared:
        lr, layers, name, amp = SETTINGS.values()

    module = types.ModuleType("settings")
    vars(module).update(SETTINGS, math=math)
    containers = [
        argparse.Namespace(**SETTINGS),
        types.SimpleNamespace(**SETTINGS),
        types.MappingProxyType(SETTINGS),
        dataclasses.make_dataclass("Config", SETTINGS)(**SETTINGS),
        collections.namedtuple("Config", SETTINGS)(**SETTINGS),
        OmegaConf.create(SETTINGS),
        Model(**SETTINGS),
        Declared,
        Declared(),
        module,
        {
            **SETTINGS,
            "lr": numpy.float64(0.001),
            "layers": ({"width": numpy.int8(8)}, {"width": 4}),
        },
    ]
    assert [config_hash(each) for each in containers] == [config_hash(SETTINGS)] * len(containers)


def test_a_transformers_config_counts_by_its_settings():
    from transformers import GPT2Config

    flat = canonicalize_config({"model": GPT2Config(n_layer=3)})
    assert flat["model.n_layer"] == 3
    assert "model.transformers_version" not in flat


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Private:
    def __init__(self, rate):
        self._rate = rate


def one_changed(size):
    return torch.zeros(size).index_fill(0, torch.tensor([size // 2]), 1)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"a.b": 1}, {"a": {"b": 1}}),
        ([5], {"0": 5}),
        ({0: 5}, {"0": 5}),
        ({"a": {}}, {}),
        ({}, []),
        (None, "None"),
        (1, True),
        (1, 1.0),
        (["a", "b"], ["ab"]),
        (0.1, 0.1 + 2e-17),
        (Mode.FAST, Mode.SLOW),
        (Private(1), Private(2)),
        (torch.nn.ReLU, torch.nn.GELU),
        (torch.relu, torch.tanh),
        (torch.float16, torch.bfloat16),
        (torch.device("cpu"), torch.device("meta")),
        (torch.nn.Dropout(0.1), torch.nn.Dropout(0.2)),
        (torch.nn.Sequential(torch.nn.ReLU()), torch.nn.Sequential(torch.nn.Tanh())),
        (functools.partial(max, 1), functools.partial(max, 2)),
        (torch.zeros(5000), one_changed(5000)),
        (numpy.zeros((100, 2)), numpy.zeros((2, 100))),
        (b"a" * 999 + b"b", b"a" * 1000),
        (range(3), range(4)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_different_settings_hash_differently(a, b):
    assert config_hash({"v": a}) != config_hash({"v": b})
    assert config_hash(a) != config_hash(b)


class Hostile:
    def __getattribute__(self, name):
        raise RuntimeError("no")

    def __repr__(self):
        raise RuntimeError("no")


def test_odd_objects_become_plain_data():
    cycle = []
    cycle.append(cycle)
    stream = iter([1, 2])
    odd = {
        "cycle": cycle,
        "hostile": Hostile(),
        "stream": stream,
        "dataset": types.new_class("Big")(),
        "more": [threading.Lock(), logging.getLogger(), 10**5000, "\udcff", numpy.longdouble(1)],
        "tensors": [torch.empty(99, device="meta"), torch.eye(20).to_sparse(), torch.tensor(1j)],
        "lazy": torch.nn.LazyLinear(2),
    }
    odd["dataset"].samples = list(range(100_000))
    plain = to_plain(odd)
    assert plain["cycle"] == ["<cycle>"]
    assert plain["hostile"]["_type_"].endswith("Hostile")
    assert list(plain["dataset"]) == ["_type_"]
    assert config_hash(odd) == config_hash(plain)
    assert next(stream) == 1


def test_a_config_that_expands_without_bound_is_refused():
    wide = [0] * 100
    for _ in range(9):
        wide = [wide] * 100
    with pytest.raises(ArtifactsError, match="1,000,000 values"):
        config_hash(wide)


def test_the_canonical_form_has_sorted_dotted_keys():
    assert list(canonicalize_config({**SETTINGS, "empty": {}}).items()) == [
        ("amp", None),
        ("empty", {}),
        ("layers.0.width", 8),
        ("layers.1.width", 4),
        ("lr", 0.001),
        ("name", "ü"),
    ]


def test_keys_that_would_collide_are_both_kept():
    assert canonicalize_config({"a.b": 1, "a": {"b": 2}}) == {"'a.b'": 1, "a.b": 2}


def test_ignore_keys_drop_whole_names_and_subtrees():
    config = {"log": {"dir": "x"}, "logits": 1, "log.level": 2, "layers": [{"w": 8}, {"w": 4}]}
    assert canonicalize_config(config, ["log", "layers.0"]) == {"layers.1.w": 4, "logits": 1}
    assert "logits" not in canonicalize_config(config, "logits")


def test_omegaconf_is_resolved_as_far_as_it_can_be():
    config = OmegaConf.create(
        {"a": {"n": 2}, "b": "${a}", "c": ["x${a.n}"], "missing": "???", "broken": "${nowhere}"}
    )
    assert canonicalize_config(config) == {
        "a.n": 2,
        "b.n": 2,
        "broken": "${nowhere}",
        "c.0": "x2",
        "missing": "???",
    }


def test_omegaconf_does_not_resolve_secret_variables(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "pw1")
    monkeypatch.setenv("DATA", "/data")
    written = {"login": "${oc.env:DB_PASSWORD}", "both": "me/${login}"}
    config = OmegaConf.create({**written, "data": "${oc.env:DATA}"})
    assert canonicalize_config(config) == {**written, "data": "/data"}
