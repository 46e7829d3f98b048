"""A model that went bad is freed when the user frees it, and blamed only while it matters."""

import _thread
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from artifacts._recorder import spoiled_models
from artifacts._recorder.ending import script_is_ending


@pytest.fixture(autouse=True)
def _no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def train(model, bad=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        optimizer.zero_grad()
        model(torch.full((2, 3), torch.nan if step == bad else 1.0)).sum().backward()
        optimizer.step()
    return model


def plain():
    return nn.Sequential(nn.Linear(3, 2))


def in_a_cycle():
    model = plain()
    model.register_forward_hook(lambda *_, owner=model: None)
    return model


@pytest.mark.parametrize("build", [plain, in_a_cycle])
def test_a_discarded_trial_goes_and_a_later_one_s_nan_is_found(recorder, build):
    memory = StorageWeakRef(train(build(), bad=1)[0].weight.untyped_storage())
    healthy = train(build())
    assert memory.expired()
    assert (recorder.observer.health.bad, recorder.has_non_finite_weights()) == (None, False)

    third = train(build(), bad=2)
    assert recorder.observer.health.bad.pass_.step == 10
    assert recorder.models() == [healthy, third]


@pytest.mark.parametrize("build", [plain, in_a_cycle])
def test_a_trial_that_is_dropped_after_others_have_run_is_not_reported(recorder, build):
    trials = [train(build(), bad=1), train(build())]
    assert recorder.has_non_finite_weights()
    del trials[0]
    assert not recorder.has_non_finite_weights()


def test_the_last_model_is_freed_and_a_twin_speaks_for_it(recorder):
    alive = weakref.ref(train(plain(), bad=1))
    assert alive() is None
    (twin,) = recorder.models()
    assert recorder.has_non_finite_weights()
    assert recorder.observer.health.bad.pass_.module_calls[0].target() is twin


def test_the_collector_frees_a_spoiled_model_in_a_cycle(recorder):
    memory = StorageWeakRef(train(in_a_cycle(), bad=1)[0].weight.untyped_storage())
    gc.collect()
    assert memory.expired()
    assert recorder.has_non_finite_weights()


@pytest.mark.parametrize("is_ending", [False, True])
def test_a_model_over_the_cap_stays_only_if_the_script_is_ending(recorder, monkeypatch, is_ending):
    monkeypatch.setattr(spoiled_models, "MAX_HELD_BYTES", 8)
    monkeypatch.setattr(spoiled_models, "script_is_ending", lambda: is_ending)
    memory = StorageWeakRef(train(plain(), bad=1)[0].weight.untyped_storage())
    assert (memory.expired(), recorder.observer.health.bad.weights is None) == (not is_ending,) * 2
    assert recorder.has_non_finite_weights()


def test_a_bad_step_outlasts_a_wrapper_around_layers_that_live_on(recorder):
    layer = nn.Linear(3, 2)
    train(nn.Sequential(layer), bad=1)
    train(nn.Sequential(layer))
    assert recorder.observer.health.bad.pass_.step == 1


def test_a_freed_model_whose_weights_took_no_harm_leaves_nothing(recorder):
    model = plain()
    model(torch.full((3,), torch.nan)).sum().backward()
    memory = StorageWeakRef(model[0].weight.untyped_storage())
    del model
    assert (memory.expired(), recorder.observer.health.bad) == (True, None)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("main()", True),
        ("if main:\n    main()\n    print('done')", True),
        ("status = bool(main())", True),
        ("main()\nmain", False),
        ("for _ in 'a':\n    main()", False),
        ("[main() for _ in 'a']", False),
        ("def outer():\n    main()\nouter()\nlen('')", False),
    ],
)
def test_the_end_of_a_script_is_told_from_its_middle(script, expected):
    answers = []

    def main():
        return answers.append(script_is_ending())

    finished = _thread.allocate_lock()
    finished.acquire()
    namespace = {"main": main}
    # A bare thread, so that the script's frame is the outermost.
    calls = map(exec, [script, "release()"], [namespace, {"release": finished.release}])
    _thread.start_new_thread(list, (calls,))
    with finished:
        assert answers == [expected]
