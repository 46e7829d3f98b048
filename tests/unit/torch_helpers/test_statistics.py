import math
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from artifacts._torch import statistics
from artifacts._torch.statistics import CHUNK, tensor_statistics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
NAN, INF = math.nan, math.inf


def assert_describes(tensor, values):
    found = tensor_statistics(tensor)
    values = values.detach().double().flatten()
    finite = values[values.isfinite()]
    assert (found.nan, found.inf) == (values.isnan().sum(), values.isinf().sum()), found
    assert found.min == pytest.approx(finite.min().item())
    assert found.max == pytest.approx(finite.max().item())
    assert found.mean == pytest.approx(finite.mean().item(), rel=1e-5, abs=1e-6)
    assert found.std == pytest.approx(finite.std().item(), rel=1e-3)
    return found


def sample(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


class OpLog(TorchDispatchMode):
    """The values that ops read, and the largest result that is not a view."""

    read = largest = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if "view" not in str(func) and not func.is_view:
            tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
            self.largest = max([self.largest, *(tensor.numel() for tensor in tensors)])
            self.read += args[0].numel() if isinstance(args[0], torch.Tensor) else 0
        return result


def test_a_plain_tensor_is_described_in_full():
    assert vars(tensor_statistics(torch.tensor([[1.0, 2.0, 3.0], [NAN, INF, -INF]]))) == {
        "shape": [2, 3],
        "dtype": "float32",
        "device": "cpu",
        "min": 1.0,
        "max": 3.0,
        "mean": 2.0,
        "std": pytest.approx(1.0),
        "nan": 1,
        "inf": 2,
        "all_zero": False,
        "note": None,
    }


@pytest.mark.parametrize(
    "name",
    [
        *("float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"),
        *("float8_e8m0fnu", "uint8", "int8", "int16", "int32", "int64"),
        *("uint16", "uint32", "uint64", "bool"),
    ],
)
def test_real_dtypes(name):
    if not hasattr(torch, name):
        pytest.skip(f"this torch has no {name}")
    tensor = (sample(50).abs() * 9).floor().to(getattr(torch, name))
    assert assert_describes(tensor, tensor).dtype == name


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this torch has no float4")
def test_float4_is_unpacked():
    packed = torch.tensor([0x71, 0xF3], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert_describes(packed, torch.tensor([0.5, 6.0, 1.5, -6.0]))


def test_large_integers_keep_their_exact_extremes():
    found = tensor_statistics(torch.tensor([2**62 + 1, -3]))
    assert (found.min, found.max) == (-3, 2**62 + 1)


@pytest.mark.parametrize("dtype", [torch.complex32, torch.complex64, torch.complex128])
def test_complex_values_count_by_magnitude(dtype):
    tensor = torch.tensor([3 + 4j, 1j, complex(NAN, 0)]).to(dtype).conj()
    assert "magnitudes" in assert_describes(tensor, torch.tensor([5, 1, NAN])).note


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        lambda dense: dense.to_sparse_bsr((2, 2)),
        lambda dense: dense.to_sparse(1),
    ],
)
def test_sparse_tensors_count_their_implicit_zeros(convert):
    dense = sample(4, 6).relu()
    dense[0] = 0
    assert_describes(convert(dense), dense)


def test_repeated_sparse_indices_add_up_and_stay_as_they_were():
    tensor = torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (4,))
    assert_describes(tensor, torch.tensor([0, 5, 0, 0]))
    assert not tensor.is_coalesced()


@pytest.mark.parametrize(
    "quantize",
    [
        lambda t: torch.quantize_per_tensor(t, 0.1, 3, torch.qint8),
        lambda t: torch.quantize_per_tensor(t, 0.5, 8, torch.quint4x2),
        lambda t: torch.quantize_per_channel(
            t, torch.linspace(0.02, 0.2, len(t)), torch.zeros(len(t)).long(), 0, torch.qint8
        ),
    ],
)
@pytest.mark.parametrize("chunk", [4, 16, CHUNK])
def test_quantized_tensors_count_as_dequantized(quantize, chunk, monkeypatch):
    monkeypatch.setattr(statistics, "CHUNK", chunk)
    tensor = quantize(sample(6, 8))
    assert_describes(tensor, tensor.dequantize())


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors_have_a_ragged_shape(layout):
    parts = [sample(2, 3), sample(4, 3) + 1]
    nested = torch.nested.nested_tensor(parts, layout=layout)
    assert assert_describes(nested, torch.cat(parts)).shape == [2, None, 3]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_mkldnn_layout():
    assert_describes(sample(3, 4).to_mkldnn(), sample(3, 4))


def test_masked_tensors_cover_the_kept_values():
    values = sample(9)
    assert_describes(torch.masked.masked_tensor(values, values > 0), values[values > 0])


def test_inference_tensors():
    with torch.inference_mode():
        tensor = sample(4, 5).t()
    assert_describes(tensor, sample(4, 5))


def test_a_tensor_under_vmap_covers_the_batch():
    if not hasattr(torch.func, "debug_unwrap"):
        pytest.skip("this torch cannot unwrap")
    found = []
    torch.vmap(lambda row: found.append(tensor_statistics(row)) or row)(sample(3, 4))
    assert found[0].max == sample(3, 4).max()


def test_autocast_does_not_coarsen_the_result():
    with torch.autocast("cpu", torch.bfloat16):
        inside = tensor_statistics(sample(1000))
    assert inside == tensor_statistics(sample(1000))


def test_a_subclass_s_torch_function_does_not_run():
    class Touchy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            raise AssertionError(func)

    assert_describes(sample(7).as_subclass(Touchy), sample(7))


def test_a_wrapper_subclass_is_read_through_its_ops():
    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            wrapper.inner = inner
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            result = func(*tree_map(lambda a: getattr(a, "inner", a), args), **(kwargs or {}))
            return tree_map(lambda r: cls(r) if isinstance(r, torch.Tensor) else r, result)

    assert_describes(Wrapper(sample(3, 4)), sample(3, 4))


def test_a_dtensor_is_read_through_its_shard_without_a_collective():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        shard = sample(3, 4)
        tensor = DTensor.from_local(shard, init_device_mesh("cpu", (2,)), [Shard(0)])
        found = assert_describes(nn.Parameter(tensor), shard)
    finally:
        torch.distributed.destroy_process_group()
    assert found.shape == [6, 4]
    assert "this rank's shard, of shape [3, 4]" in found.note


def fake():
    with FakeTensorMode():
        return torch.ones(2, 3)


def freed():
    tensor = torch.ones(2**20)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: torch.empty(2, device="meta"), "meta"),
        (nn.UninitializedParameter, "lazy"),
        (nn.UninitializedBuffer, "lazy"),
        (fake, "fake"),
        (freed, "freed"),
        (lambda: torch.zeros(2, dtype=torch.uint8).view(torch.bits8), "could not be read"),
    ],
)
def test_a_tensor_without_readable_values_gets_a_note(make, word):
    found = tensor_statistics(make())
    assert word in found.note
    assert (found.min, found.nan, found.all_zero) == (None, None, False)
    assert found.dtype


def test_a_device_that_no_longer_answers_gives_a_note():
    class DeadDevice(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            raise RuntimeError("CUDA error: device-side assert triggered\nCompile with ...")

    tensor = torch.ones(2, 3)
    with DeadDevice():
        found = tensor_statistics(tensor)
    assert found.shape == [2, 3]
    assert "device-side assert" in found.note


@pytest.mark.cuda
def test_cuda_tensors():
    assert assert_describes(sample(700, 900).cuda().t(), sample(700, 900)).device == "cuda:0"


@pytest.mark.parametrize("values", [[], [NAN, INF]])
def test_without_finite_values_there_is_no_range(values):
    found = tensor_statistics(torch.tensor(values))
    assert [found.min, found.max, found.mean, found.std] == [None] * 4
    assert found.nan + found.inf == len(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.0, -0.0], True), ([0.0, NAN], False), ([1e-44], False), ([], False)],
)
def test_all_zero(values, expected):
    assert tensor_statistics(torch.tensor(values)).all_zero is expected


def test_a_small_spread_around_a_large_mean_is_kept():
    tensor = 100 + 0.001 * sample(2 * CHUNK + 5)
    assert_describes(tensor, tensor)


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [
        (1e37, torch.float32),
        (1e-30, torch.float32),
        (1e307, torch.float64),
        (1e-300, torch.float64),
    ],
)
def test_extreme_magnitudes_neither_overflow_nor_vanish(scale, dtype):
    values = sample(CHUNK + 100).to(dtype)
    found = tensor_statistics(values * scale)
    assert found.std / scale == pytest.approx(values.std().item(), rel=1e-4)


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t,
        lambda t: t.t(),
        lambda t: t[:, ::2],
        lambda t: t[:2].expand(3, 2, -1),
        lambda t: t.flatten().unfold(0, 8, 4),
    ],
)
def test_views_are_read_in_three_passes_without_a_whole_copy(view):
    tensor = view(sample(4, CHUNK + 2))
    with OpLog() as log:
        tensor_statistics(tensor)
    assert_describes(tensor, tensor)
    assert log.largest <= CHUNK
    copies = 0 if tensor.is_contiguous() else 1
    assert log.read <= (3.01 + copies) * tensor.numel()


def test_a_hugely_expanded_tensor_is_read_once():
    found = tensor_statistics(torch.tensor([1.0, 3.0, NAN]).expand(10**12, 3))
    assert (found.mean, found.nan) == (2.0, 10**12)


def test_a_parameter_is_read_without_warnings_or_autograd():
    parameter = nn.Parameter(sample(5))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tensor_statistics(parameter).note is None
    assert parameter._version == 0


@given(
    st.lists(st.floats(width=32), min_size=1, max_size=40).map(lambda values: [*values, 0.0, 1.0]),
    st.integers(1, 16),
)
def test_any_values_in_any_chunks_match_float64(monkeypatch, values, chunk):
    monkeypatch.setattr(statistics, "CHUNK", chunk)
    tensor = torch.tensor(values)
    found, finite = tensor_statistics(tensor), tensor[tensor.isfinite()].double()
    assert found.nan + found.inf == len(values) - len(finite)
    assert (found.min, found.max) == (finite.min(), finite.max())
    assert found.mean == pytest.approx(finite.mean().item(), abs=1e-5 * finite.abs().max().item())
    assert found.std == pytest.approx(finite.std().item(), rel=1e-4)
