"""What the user frees is freed, by reference count alone, and a failed step still plays back."""

import functools
import gc
import weakref
from collections import deque

import numpy as np
import pytest
import torch
from support import TIME_BUDGET
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from artifacts._containment import Unavailable
from artifacts._playback.playbacks import play_back_passes
from artifacts._recorder import allowance
from artifacts._recorder import recorder as recording
from artifacts._recorder.held import Held
from artifacts._torch import storages

MB = 2**18  # Of float32 values.


@pytest.fixture(autouse=True)
def _no_collector():
    gc.disable()
    yield
    gc.enable()


def memory_of(tensor):
    return StorageWeakRef(tensor.untyped_storage())


def last_tape(recorder):
    with recorder.paused():
        return play_back_passes(None, recorder.observer, None, {}, {}, TIME_BUDGET).last


class Using(nn.Linear):
    def __init__(self, use):
        super().__init__(4, 1)
        self.use = use

    def forward(self, extra):
        return super().forward(self.use(extra))


VIEWS = {
    "small slice": lambda whole: whole[:100],
    "large slice": lambda whole: whole[:MB],
    "strided": lambda whole: whole[::64],
    "columns": lambda whole: whole.view(64, -1)[:, :2000],
    "expanded": lambda whole: whole[:50].expand(9, 50),
    "detached": lambda whole: whole[:MB].detach(),
    "with a graph": lambda whole: whole.requires_grad_()[:MB],
}


@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_does_not_keep_its_base(recorder, kind):
    whole, total = torch.rand(8 * MB), nn.Flatten(0)
    memory, expected = memory_of(whole), VIEWS[kind](whole).detach().clone()
    total(VIEWS[kind](whole))
    del whole
    assert memory.expired()
    assert torch.equal(recorder.observer.current.events[0].args[0].values, expected)


def test_a_tensor_over_part_of_an_array_does_not_keep_the_array(recorder):
    array = np.ones(8 * MB, np.float32)
    alive = weakref.ref(array)
    nn.ReLU()(torch.from_numpy(array[:MB]))
    del array
    assert alive() is None


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x[:, :2],
        lambda x: x[::2],
        lambda x: x[..., ::3],
        lambda x: x.transpose(0, 2)[1:],
        lambda x: x[:1].expand(3, -1, -1),
        lambda x: x.unfold(2, 3, 1),
    ],
)
def test_a_copy_refuses_the_same_views_as_the_slice(cut):
    def views(tensor):
        for start in range(tensor.dim() - 1):
            flat = tensor.flatten(start, start + 1)
            yield flat.untyped_storage() is tensor.untyped_storage()

    original = cut(torch.rand(4, 5, 6))
    copy = storages.with_gaps(original.clone(), original.stride())
    assert torch.equal(copy, original)
    assert list(views(copy)) == list(views(original))


def test_a_data_set_in_memory_is_neither_copied_for_ever_nor_kept(recorder):
    data, model = torch.rand(40, MB // 2), nn.Linear(MB // 2, 1)
    for start in range(20):
        model(data[start : start + 2]).sum().backward()
    held, memory = recorder.observer.current.events[0].args[0], memory_of(data)
    assert (held.is_copy, torch.equal(held.values, data[19:21])) == (False, True)
    del data
    assert memory.expired()
    with pytest.raises(Unavailable, match="freed an input"):
        last_tape(recorder)


def test_a_bad_step_keeps_its_slice_of_a_data_set(recorder):
    data, model = torch.rand(20, MB), nn.Linear(MB, 1)
    data[19, 7] = torch.nan
    for row in range(20):
        model(data[row]).backward()
    memory = memory_of(data)
    del data
    assert memory.expired()
    assert recorder.observer.health.bad.pass_.events[0].args[0].values[7].isnan()


def test_all_passes_together_stay_under_the_cap(recorder, monkeypatch):
    monkeypatch.setattr(allowance, "_MAX_HEAVY_BYTES", 20 * 2**20)
    model, memories = nn.Linear(1, 1), []
    for bad in (True, False):
        loss = 0
        for _ in range(3):
            batch = torch.full((5 * MB, 1), torch.nan if bad else 0.0)
            memories.append(memory_of(batch))
            loss = loss + model(batch).mean()
        loss.backward()
    del batch, loss
    assert [memory.expired() for memory in memories] == [False] * 4 + [True] * 2


def test_a_storage_counts_once():
    share, whole = allowance.Allowance(), torch.ones(2 * MB)
    held = [Held(view, share) for view in (whole, whole[1:], whole.view(2, -1))]
    assert (share.used, [each.is_copy for each in held]) == (whole.nbytes, [False] * 3)


def test_the_inputs_of_a_transform_do_not_pile_up(recorder):
    transform, memories = nn.AvgPool1d(64), []
    for _ in range(8):
        clip = torch.ones(1, 3 * MB)
        memories.append(memory_of(clip))
        transform(clip)
    assert sum(not memory.expired() for memory in memories) <= 2


class Box:
    def __init__(self, values):
        self.values = values

    def get(self):
        return self.values


class Slotted:
    __slots__ = ("values",)

    def __init__(self, values):
        self.values = values


class Memory(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.values = values


def closure_over(values):
    return lambda: values


HOLDERS = {
    "object": (Box, lambda box: box.values),
    "slots": (Slotted, lambda box: box.values),
    "nested": (lambda values: {"in": [Box(Box(values))]}, lambda d: d["in"][0].values.values),
    "bound method": (lambda values: Box(values).get, lambda get: get()),
    "closure": (closure_over, lambda get: get()),
    "default": (lambda values: lambda given=values: given, lambda get: get()),
    "partial": (lambda values: functools.partial(torch.mul, values), lambda times: times(1)),
    "array": (lambda values: values.numpy(), torch.from_numpy),
    "deque": (lambda values: deque([values]), lambda queue: queue[0]),
    "module": (Memory, lambda module: module.values),
    "long list": (lambda values: [values] * 2000, lambda items: items[0]),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_an_argument_of_any_kind_is_not_kept(recorder, kind):
    wrap, unwrap = HOLDERS[kind]
    whole, model = torch.rand(4 * MB), Using(unwrap)
    memory, expected = memory_of(whole), whole[:4].clone()
    output = model(wrap(whole[:4])).item()
    del whole
    assert memory.expired()
    if kind in ("module", "long list"):
        with pytest.raises(Unavailable, match="no longer exists"):
            last_tape(recorder)
    else:
        assert last_tape(recorder).calls[-1].outputs[0].scan.low == output
        assert output == nn.Linear.forward(model, expected).item()


def test_a_cache_that_the_forward_fills_is_freed_and_played_back_as_it_was_met(recorder):
    def use(cache):
        cache.values = torch.cat([cache.values, torch.ones(4 * MB)])
        return torch.ones(4) * len(cache.values)

    cache, model = Box(torch.ones(1)), Using(use)
    output = model(cache).item()
    assert last_tape(recorder).calls[-1].outputs[0].scan.low == output
    alive, memory = weakref.ref(cache), memory_of(cache.values)
    del cache
    assert (alive(), memory.expired()) == (None, True)


def test_a_model_passed_as_an_argument_is_freed(recorder):
    teacher, student = nn.Linear(1, 4), Using(lambda teacher: teacher(torch.ones(1)))
    student(teacher).backward()
    memory = memory_of(teacher.weight)
    del teacher
    assert memory.expired()


def test_a_removed_layer_is_freed_and_its_successor_is_read(recorder):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 1))
    for _ in range(5):
        (model(torch.rand(3, 2)).sum() + model[2].weight.square().sum()).backward()
    memories = [memory_of(model[2].weight), memory_of(model[1].running_mean)]
    del model[1:]
    assert [memory.expired() for memory in memories] == [True, True]
    model.append(nn.Linear(2, 1))[1].weight.register_hook(lambda grad: grad * torch.inf)
    model(torch.rand(3, 2)).sum().backward()
    assert recorder.observer.health.bad.what == "gradient"


def test_an_attribute_that_is_replaced_is_freed(recorder):
    model = Using(lambda x: x)
    model.bank = torch.ones(4 * MB)[:8]
    memory = memory_of(model.bank)
    model(torch.ones(4))
    model.bank = None
    assert memory.expired()


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_heavy_module_without_parameters_is_freed(recorder, when):
    class Bank(nn.Module):
        def forward(self, x):
            self.seen = self.seen if when == "before" else torch.ones(MB)
            return x

    bank = Bank()
    bank.seen = torch.ones(MB if when == "before" else 1)
    bank(torch.ones(1))
    memory = memory_of(bank.seen)
    del bank
    assert memory.expired()


def test_a_criterion_built_for_one_call_is_freed_and_still_played_back(recorder):
    model, criterion = nn.Linear(2, 3), nn.CrossEntropyLoss(weight=torch.rand(3))
    alive = weakref.ref(criterion)
    loss = criterion(model(torch.ones(2, 2)), torch.tensor([0, 2])).item()
    del criterion
    assert alive() is None
    assert last_tape(recorder).calls[-1].outputs[0].scan.low == loss


def test_the_globals_of_a_finished_script_are_freed(recorder):
    namespace = {"model": nn.Linear(1, 1), "x": torch.ones(1)}
    exec("model(x).sum().backward()", namespace)
    alive = weakref.ref(namespace["model"])
    del namespace
    assert alive() is None


def test_the_end_of_the_recording_frees_every_batch():
    model, batch = nn.Linear(1, 1), torch.full((MB, 1), torch.nan)
    memory, callbacks = memory_of(batch), gc.callbacks[:]
    recording.acquire()
    model(batch).sum().backward()
    recording.release()
    del batch
    assert memory.expired()
    assert gc.callbacks == callbacks


def test_buffers_are_played_back_as_the_forward_met_them(recorder):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2))
    model.register_buffer("odd", torch.ones(2, dtype=torch.bfloat16))
    model(torch.rand(3, 2))
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with torch.autocast("cpu", torch.float16):
        model(torch.rand(3, 2))
    paths = {id(part): f"{path}." if path else "" for path, part in model.named_modules()}
    state = recorder.observer.current.module_calls[-1].state
    saved = {paths[id(owner())] + name: value for owner, name, value, _ in state}
    torch.testing.assert_close(saved, before, rtol=0, atol=0)


def test_a_buffer_that_changes_its_size_in_place_is_saved_at_the_new_one(recorder):
    model = nn.Identity()
    for name in "ab":
        model.register_buffer(name, torch.zeros(2))
    for size in (2, 2, 2, 2, 5):
        model.a.data = torch.ones(size)
        model(torch.ones(1))
    state = recorder.observer.current.module_calls[-1].state
    assert {saved.name: saved.value.tolist() for saved in state} == {"a": [1] * 5, "b": [0] * 2}


def test_a_constant_attribute_is_saved_without_being_kept(recorder):
    model = Using(lambda x: x)
    model.mask = torch.ones(3)
    for _ in range(14):
        model(torch.ones(4)).backward()
    state, memory = recorder.observer.current.module_calls[0].state, memory_of(model.mask)
    assert [saved.value.tolist() for saved in state] == [[1, 1, 1]]
    model.mask = None
    assert (memory.expired(), list(state)) == (True, [])
