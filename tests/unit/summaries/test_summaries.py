import argparse
import collections
import dataclasses
import json
import os
import types
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from artifacts._records.convert import to_plain
from artifacts._summaries.values import summarize
from artifacts._torch.statistics import tensor_statistics
from artifacts._values import jsonform
from artifacts._values.redaction.clipping import MAX_TEXT, clip
from artifacts._values.redaction.redactor import MARKER, Redactor

SECRET = "correct-horse-battery"
TOKEN = "hf_" + "aB3dE5" * 6


def summary(value, name=""):
    return to_plain(summarize(value, Redactor(), name=name, tensor_statistics=tensor_statistics))


def dumped(value, name=""):
    return jsonform.dumps(summary(value, name))


@dataclasses.dataclass
class Record:
    held: object


class Printing:
    def __init__(self, held):
        self._held = held

    def __repr__(self):
        return f"Printing({self._held})"


class Slotted:
    __slots__ = ("held", "unset")

    def __init__(self, held):
        self.held = held

    def __repr__(self):
        return f"Slotted({self.held})"


HOLDERS = {
    "list": lambda held: [held],
    "deep": lambda held: [[[[{"a": (held,)}]]]],
    "deque": lambda held: collections.deque([held]),
    "namedtuple": lambda held: collections.namedtuple("Batch", "held")(held),
    "user-dict": lambda held: collections.UserDict(held=held),
    "proxy": lambda held: types.MappingProxyType({"held": held}),
    "dict-view": lambda held: {"held": held}.values(),
    "dataclass": Record,
    "repr": Printing,
    "slots": Slotted,
    "method": lambda held: Printing(held).__repr__,
    "error": ValueError,
}


def test_tensor_is_shape_dtype_device_range_and_counts():
    values = torch.tensor([[1.0, float("nan")], [float("inf"), -2.0]], requires_grad=True)
    result = summary(values * 1)
    assert result["text"] == "Tensor float32[2, 2] cpu, -2 to 1, 1 NaN, 1 Inf, grad_fn=MulBackward0"
    assert (result["shape"], result["min"], result["max"]) == ([2, 2], -2.0, 1.0)


def test_array_range_covers_finite_values():
    result = summary(np.array([3.0, np.nan, -np.inf, 5.0], dtype=np.float16))
    assert [result[key] for key in ("min", "max", "nan", "inf")] == [3.0, 5.0, 1, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.array([]),
        lambda: np.array(True),
        lambda: np.array([1 + 2j]),
        lambda: np.array(["word"], dtype=object),
        lambda: np.ma.masked_array([1.0, 2.0], [True, False]),
        lambda: np.broadcast_to(np.zeros(1), (10**6, 10**6)),
        lambda: np.ones(3, dtype=np.longdouble),
        lambda: torch.empty(2, device="meta"),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.nn.LazyLinear(2).weight,
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
    ],
)
def test_unusual_arrays_give_json_with_a_dtype(make):
    assert json.loads(dumped(make()))["dtype"]


@pytest.mark.parametrize("make", [torch.tensor, np.array])
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_elements_stay_out_whatever_holds_them(hold, make):
    assert "4242" not in dumped(hold(make([1, 4242, 9000])))


def test_elements_stay_out_of_a_repr_that_fetches_them_elsewhere():
    elsewhere = torch.tensor([1, 4242, 9000])

    class Fetching:
        def __repr__(self):
            return f"Fetching({elsewhere!r})"

    assert summary(Fetching())["text"] == "Fetching(tensor(…)"


def test_tensor_as_key_and_storage_show_no_elements():
    values = torch.tensor([1, 242, 250], dtype=torch.uint8)
    assert "242" not in dumped([{values: 0}, values.untyped_storage()])


def test_container_lists_its_first_items_and_its_length():
    result = summary({"ids": torch.zeros(2), **{f"k{i}": i for i in range(500)}})
    assert result["length"] == 501
    assert [item["name"] for item in result["items"][:2]] == ["ids", "k0"]
    assert result["items"][0]["shape"] == [2]


def test_harmless_object_keeps_its_own_repr():
    assert summary(Printing(3))["text"] == "Printing(3)"
    assert summary(torch.device("cpu"))["text"] == "device(type='cpu')"


def test_module_and_optimizer_show_their_settings():
    layer = torch.nn.Linear(3, 4)
    assert "in_features=3, out_features=4" in summary(layer)["text"]
    assert summary(torch.optim.SGD(layer.parameters(), lr=0.5))["text"].startswith("SGD(lr=0.5")


@pytest.mark.parametrize("error", [ValueError, RecursionError, MemoryError, SystemExit])
def test_repr_that_raises_is_named(error):
    class Broken:
        def __repr__(self):
            raise error

    assert summary(Broken())["text"] == f"<Broken: repr raised {error.__name__}>"


def test_huge_values_are_cut():
    class Wordy:
        def __repr__(self):
            return "line\n" * 10**6

    for value in (Wordy(), "x" * 10**7, 10**5000, [["y" * 999] * 99] * 99, b"z" * 10**6):
        assert len(summary(value)["text"]) <= MAX_TEXT
        assert len(dumped(value)) < 30_000


def test_cycles_end():
    loop = []
    loop += [loop, Record(loop), Printing(loop)]
    assert summary(loop)["length"] == 3


@pytest.mark.parametrize("base", [object, list, dict, str, tuple])
def test_no_hook_of_a_hostile_object_runs(base):
    touched = []

    def hook(*args):
        touched.append(args)
        raise RuntimeError

    names = ("__getattribute__", "__getattr__", "__len__", "__iter__", "__bool__", "__eq__")
    members = {**dict.fromkeys(names, hook), "__class__": property(hook), "shape": property(hook)}
    meta = type("Meta", (type,), {"__getattribute__": hook})
    hostile = meta("Hostile", (base,), members)()
    result = summary([hostile])
    assert not touched
    assert result["items"][0]["type"] == "Hostile"


def test_dead_weak_proxy_is_described():
    assert summary(weakref.proxy(Printing(1)))["type"].endswith("ProxyType")


def test_iterators_are_not_consumed():
    class Draining:
        def __init__(self):
            self.rest = iter([1, 2])

        def __next__(self):
            return next(self.rest)

        def __repr__(self):
            return str(list(self.rest))

    iterators = [iter([1, 2]), (n for n in (1, 2)), Draining()]
    summary(iterators)
    assert [next(each) for each in iterators] == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("password", SECRET),
        ("token", SECRET),
        ("credentials", ("me", SECRET)),
        ("credentials", Printing(SECRET)),
        ("api_key", SECRET.encode()),
        ("settings", {"db": {"password": SECRET}}),
        ("args", argparse.Namespace(wandb_api_key=SECRET)),
        ("client", Printing({"api_key": SECRET})),
    ],
)
def test_secret_is_hidden_by_name_or_key(name, value):
    assert SECRET not in dumped(value, name)


def test_words_of_language_models_are_no_secrets():
    assert summary("the", "token")["text"] == "'the'"
    assert summary(50256, "max_tokens")["value"] == 50256


def test_environment_shows_no_variable(monkeypatch):
    monkeypatch.setenv("ANYTHING", SECRET)
    for variables in (os.environ, os.environ.copy(), {"RANK": "0", **os.environ}):
        assert summary(variables)["text"] == "<environment variables>"


@pytest.mark.parametrize("start", range(MAX_TEXT - 30, MAX_TEXT, 7))
def test_secret_across_the_cut_is_redacted_first(start):
    assert TOKEN[:6] not in dumped("x" * start + " " + TOKEN)


def test_secret_across_the_searched_window_never_moves_into_view():
    redactor = Redactor()
    long_secret = "s3cr3t" * 1000
    redactor.hide(long_secret)
    text = clip(f"{long_secret} {long_secret}", redactor)
    assert text.startswith(MARKER)
    assert "s3cr3t" not in text


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=15,
    )
)
def test_any_plain_value_gives_one_bounded_line(value):
    text = json.loads(dumped(value))["text"]
    assert len(text) <= MAX_TEXT
    assert "\n" not in text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([("lr", "high"), ("api_key", SECRET)], f"[('lr', 'high'), ('api_key', {MARKER})]"),
        (["password", SECRET], f"['password', {MARKER}]"),
        ({"name": "api_key", "value": SECRET}, f"{{name: 'api_key', value: {MARKER}}}"),
        (("token", "label_ids"), "('token', 'label_ids')"),
    ],
)
def test_a_pair_is_judged_by_its_name(value, text):
    assert summary(value)["text"] == text
    assert SECRET not in dumped(value)
