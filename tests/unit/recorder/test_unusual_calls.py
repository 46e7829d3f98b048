"""Calls that notice a wrapper, a function mode or a weak reference give what they do without us."""

import os
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils import swap_tensors

from artifacts._recorder import recorder as recording

PADDING = torch.tensor([[False, False, True], [False, True, True]])


def encoder_layer():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()


def direct_layer(x):
    return encoder_layer().forward(x, src_key_padding_mask=PADDING)


def direct_attention(x):
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    return attention.forward(x, x, x, key_padding_mask=PADDING, need_weights=False)[0]


def direct_frozen_encoder(x):
    encoder = nn.TransformerEncoder(encoder_layer(), 1).eval().requires_grad_(False)
    with torch.enable_grad():
        return encoder.forward(x, src_key_padding_mask=PADDING)


def own_fast_path(x):
    return x + torch.overrides.has_torch_function_unary(x)


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize(
    "call", [direct_layer, direct_attention, direct_frozen_encoder, own_fast_path]
)
def test_a_fast_path_is_taken_after_another_module_s_call(call):
    def result():
        torch.manual_seed(1)
        with torch.no_grad():
            return call(nn.Linear(8, 8)(torch.randn(2, 3, 8)))

    expected = result()
    recording.acquire()
    try:
        assert torch.equal(result(), expected)
    finally:
        recording.release()
    assert type(torch.overrides) is type(sys)


def test_inputs_outputs_and_bases_can_be_swapped(recorder):
    model, small, whole = nn.Linear(2, 2), torch.ones(2), torch.ones(2**17, 2)
    with torch.no_grad():
        outputs = [model(small), model(whole[1:])]
    for tensor in (small, whole, *outputs):
        swap_tensors(tensor, torch.zeros(1))
    assert [tensor.tolist() for tensor in (small, whole, *outputs)] == [[0]] * 4
    assert recorder.observer.current.link_of(outputs[1]) is None


def test_the_user_s_own_weak_reference_still_stops_a_swap(recorder):
    x = torch.ones(2)
    _reference = weakref.ref(x)
    nn.ReLU()(x)
    with pytest.raises(RuntimeError, match="weakref"):
        swap_tensors(x, torch.zeros(1))


@pytest.mark.parametrize("value", [1.0, torch.nan])
def test_a_model_converts_and_loads_by_swapping(recorder, value):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    (model(torch.full((3, 2), value)).sum() + model[0].weight.sum()).backward()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.double().load_state_dict({k: v.clone() for k, v in model.state_dict().items()})
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    model(torch.ones(3, 2).double()).sum().backward()
    assert (model[0].weight.grad.dtype, recorder.history.count) == (torch.float64, 2)


class Nested(nn.Module):
    deepest = 0

    def forward(self, depth=1):
        self.deepest = depth
        return self(depth + 1)


def test_modules_nest_at_least_as_deep_and_the_limit_comes_back():
    def deepest():
        model = Nested()
        with pytest.raises(RecursionError):
            model()
        return model.deepest

    limit, expected = sys.getrecursionlimit(), deepest()
    recorder = recording.acquire()
    try:
        assert expected <= deepest() <= expected + 10
        assert sys.getrecursionlimit() == limit
        nn.Linear(1, 1)(torch.ones(1)).backward()
        assert recorder.history.count == 1
    finally:
        recording.release()


def on_meta():
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        model(torch.ones(3, 2)).sum().backward()
        torch.optim.SGD(model.parameters()).step()


def partly_on_meta():
    real, unreal = nn.Linear(2, 1), nn.Linear(2, 1, device="meta")
    losses = [real(torch.ones(2)).sum(), unreal(torch.ones(2, device="meta")).sum()]
    torch.autograd.backward(losses)


def fake():
    with FakeTensorMode():
        model, x = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2)), torch.ones(3, 2)
        model(x).sum().backward()
    model(x).sum().backward()


def frozen_script():
    torch.jit.freeze(torch.jit.script(nn.Linear(2, 2).eval()))(torch.ones(2)).sum()


def exported():
    torch.export.export(nn.Linear(2, 2), (torch.ones(2),)).module()(torch.ones(2)).sum().backward()


def sparse_inputs():
    for matrix in (torch.eye(2).to_sparse(), torch.eye(2).to_sparse_csr()):
        model = nn.Linear(2, 2)
        (nn.Identity()(matrix) @ model(torch.ones(2, 2))).sum().backward()


def sparse_parameter():
    model = nn.Identity()
    model.weight = nn.Parameter(torch.eye(2).to_sparse())
    model.register_buffer("links", torch.eye(2).to_sparse())
    (torch.sparse.mm(model.weight, model(torch.ones(2, 2))).sum() * torch.nan).backward()


def nested_inputs():
    for layout in (torch.strided, torch.jagged):
        nn.ReLU()(torch.nested.nested_tensor([torch.ones(2, 2), torch.ones(1, 2)], layout=layout))


def quantized_and_mkldnn_inputs():
    nn.Identity()(torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8)).dequantize()
    if torch.backends.mkldnn.is_available():
        nn.ReLU()(torch.ones(2).to_mkldnn()).to_dense()


def batched():
    model = nn.Linear(2, 2)
    torch.vmap(lambda row: model(row).sum())(model(torch.ones(3, 2))).sum().backward()


def dual():
    with torch.autograd.forward_ad.dual_level():
        nn.Linear(2, 2)(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2))).sum()


def inference():
    with torch.inference_mode():
        model, x = nn.BatchNorm1d(2), torch.ones(2**16, 2)
        F.relu(model(x[::2]) + model(x)[::2])
    nn.ReLU()(x)


def complex_and_float8():
    nn.Linear(2, 1, dtype=torch.cfloat)(torch.ones(2, dtype=torch.cfloat).conj()).abs().backward()
    nn.Identity()(torch.ones(4, 4).to(torch.float8_e4m3fn)[:, :2])


def lazy_and_failing():
    with pytest.raises(TypeError):
        nn.LazyBatchNorm1d()()


def own_walks():
    class Odd(nn.Linear):
        modules = parameters = None

    Odd(2, 1)(torch.full((2,), torch.nan)).backward()


@pytest.mark.parametrize(
    "call",
    [
        *(on_meta, partly_on_meta, fake, frozen_script, exported, sparse_inputs, sparse_parameter),
        *(nested_inputs, quantized_and_mkldnn_inputs, batched, dual, inference),
        *(complex_and_float8, lazy_and_failing, own_walks),
    ],
)
def test_an_odd_module_or_tensor_is_no_fault_and_the_next_nan_is_found(recorder, call):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        call()
    model = nn.Linear(2, 1)
    model(torch.full((2,), torch.nan)).backward()
    assert recorder.observer.health.bad.pass_.module_calls[-1].target() is model


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(steps):
        model(torch.ones(2)).backward()
        optimizer.step()


def test_a_pause_is_for_one_thread_and_leaves_it_its_own_pass(recorder):
    mine, theirs = nn.Linear(2, 1), nn.Linear(2, 1)
    mine(torch.ones(2))
    with recorder.paused():
        train(mine, 2)
        worker = threading.Thread(target=train, args=(theirs, 3))
        worker.start()
        worker.join()
        assert recorder.observer.current.module_calls[0].target() is mine
    assert (recorder.step, recorder.history.count) == (3, 3)
    assert recorder.observer.current.module_calls[0].target() is theirs


def test_a_thread_is_recorded_while_another_is_inside_its_model(recorder):
    class Waiting(nn.Linear):
        def forward(self, x):
            worker = threading.Thread(target=train, args=(nn.Linear(2, 1), 3))
            worker.start()
            worker.join()
            return super().forward(x)

    model = Waiting(2, 1)
    model(torch.ones(2)).neg().backward()
    assert recorder.history.count == 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_the_record_and_adds_nothing_to_it(recorder):
    model = nn.Linear(2, 1)
    model(torch.full((2,), torch.nan)).backward()
    with recorder.paused():
        child = os.fork()
        if not child:
            status = 1
            try:
                train(model, 2)
                called = recorder.observer.current.module_calls[0].target()
                has_record = called is model and recorder.observer.health.bad.weights
                status = int(not has_record or recorder.history.count != 1)
            finally:
                os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_an_error_in_a_pool_s_thread_is_shown_with_that_thread_s_pass(recorder):
    mine, theirs = nn.Linear(2, 1), nn.Linear(2, 1)
    mine(torch.ones(2))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(train, theirs, 1).result()
        assert pool.submit(theirs, torch.ones(3)).exception()
        assert recorder.observer.current.module_calls[0].target() is theirs
