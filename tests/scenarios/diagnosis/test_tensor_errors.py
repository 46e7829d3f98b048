"""Shapes, dtypes, devices, indices and memory."""

import pytest
import torch
from support.diagnosed import assert_cause, causes, diagnose
from torch import nn

import artifacts


def test_a_flatten_size_that_no_longer_fits():
    bundle = diagnose("""
        net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(72, 3))
        net(torch.rand(4, 1, 10, 10))
    """)
    assert_cause(bundle, "shape-mismatch", "2", "128 features", "expects 72", "[4, 2, 8, 8]")


def test_a_skip_connection_of_odd_size():
    bundle = diagnose("""
        class U(nn.Module):
            def __init__(self):
                super().__init__()
                self.mix = nn.Conv1d(2, 1, 1)
            def forward(self, x):
                up = F.interpolate(F.max_pool1d(x, 2), scale_factor=2)
                return self.mix(torch.cat([x, up], 1))
        net = U()
        for length in (8, 8, 9):
            net(torch.rand(2, 1, length)).sum().backward()
    """)
    assert_cause(bundle, "shape-mismatch", None, "cat", "[2, 1, 9]", "[2, 1, 8]")


def test_a_check_that_a_stock_module_makes_in_python():
    bundle = diagnose("""
        net = nn.Sequential(nn.Linear(3, 5), nn.LSTM(4, 2))
        net(torch.rand(7, 2, 3))
    """)
    assert_cause(bundle, "shape-mismatch", "1", "[7, 2, 5]", "Expected 4")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("wrap", ["torch.compile(net, backend='eager')", "torch.jit.script(net)"])
def test_a_shape_error_is_found_behind_a_compiler(wrap):
    bundle = diagnose(f"""
        net = nn.Sequential(nn.Linear(3, 5), nn.Linear(4, 2))
        fast = {wrap}
        fast(torch.rand(7, 3))
    """)
    assert_cause(bundle, "shape-mismatch", "1" if "compile" in wrap else None, "5 features")


def test_a_bare_export_explains_without_a_recorder():
    net = nn.Sequential(nn.Linear(3, 5), nn.Linear(4, 2))
    try:
        net(torch.rand(7, 3))
    except RuntimeError:
        bundle = artifacts.export(replay=False).to_dict()
    assert_cause(bundle, "shape-mismatch", "1", "5 features", "expects 4")


def test_a_bare_export_explains_a_functional_loss():
    try:
        torch.nn.functional.cross_entropy(torch.rand(2, 3), torch.tensor([1, 7]))
    except IndexError:
        bundle = artifacts.export(replay=False).to_dict()
    assert_cause(bundle, "target-out-of-range", None, "label 7", "3 classes")


@pytest.mark.parametrize(
    ("call", "kind", "fact"),
    [
        ("net[1](torch.rand(2, 9))", "shape-mismatch", "[2, 9]"),
        ("net[1](torch.rand(2, 4).double())", "dtype-mismatch", "float64"),
        ("net[0](torch.tensor([12]))", "index-out-of-range", "index 12"),
    ],
)
def test_the_plain_cases_need_no_rerun(call, kind, fact):
    bundle = diagnose(
        f"""
        net = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 2))
        {call}
        """,
        graphs=False,
    )
    assert bundle["sections"]["rerun"]["status"] == "skipped"
    assert_cause(bundle, kind, call[4], fact)


def test_a_dtype_is_traced_to_the_attribute_that_brought_it():
    bundle = diagnose("""
        import numpy as np
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = torch.from_numpy(np.ones(3))
                self.out = nn.Linear(3, 1)
            def forward(self, x):
                return self.out(x + self.table)
        Net()(torch.rand(2, 3))
    """)
    assert_cause(bundle, "dtype-mismatch", "out", "float64", "`table`", "line 9")


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_tensor_left_on_another_device(device):
    bundle = diagnose(f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.offset = torch.ones(3)
                self.first = nn.Linear(3, 3)
            def forward(self, x):
                return self.first(x) + self.offset
        Net().to("{device}")(torch.rand(2, 3, device="{device}"))
    """)
    assert_cause(bundle, "device-mismatch", None, "`offset` on cpu", device, "register_buffer")


def test_padding_does_not_hide_a_negative_label():
    bundle = diagnose("""
        N_TAGS = 5
        net = nn.Linear(3, N_TAGS)
        F.cross_entropy(net(torch.rand(3, 3)), torch.tensor([-100, -1, 2]))
    """)
    assert_cause(bundle, "target-out-of-range", None, "label -1", "N_TAGS")


def test_a_gather_past_the_end():
    bundle = diagnose("""
        net = nn.Linear(3, 4)
        actions = torch.tensor([[1], [6]])
        net(torch.rand(2, 3)).gather(1, actions)
    """)
    assert_cause(bundle, "index-out-of-range", None, "index 6", "4 entries", "`actions`")


def test_a_silent_broadcast_is_a_warning_in_a_run_that_passes():
    script = """
        net = nn.Linear(3, 1)
        (net(torch.rand(8, 3)) - torch.rand(8)).square().mean().backward()
        assert {}
    """
    [finding] = diagnose(script.format(True), always=True)["findings"]
    assert (finding["id"], finding["severity"]) == ("silent-broadcast", "warning")
    assert_cause(diagnose(script.format(False)), "silent-broadcast", None, "[8, 1]", "[8, 8]")


def test_a_pairwise_difference_is_no_accident():
    script = """
        net = nn.Linear(3, 1)
        column, others = net(torch.rand(8, 3)), net(torch.rand(8, 3))
        scores = column.squeeze(1)
        margins = [scores[:, None] - scores, column - scores, column - others.flatten()]
        sum(margins).relu().mean().backward()
    """
    assert diagnose(script, always=True)["findings"] == []


def test_memory_that_runs_out_names_the_list_that_keeps_graphs():
    bundle = diagnose("""
        net, losses = nn.Linear(3, 1), []
        for _ in range(20):
            losses.append(net(torch.rand(8, 3)).mean())
        raise torch.OutOfMemoryError("out of memory. Tried to allocate 20.00 MiB")
    """)
    assert_cause(bundle, "out-of-memory", None, "21 MB", "`losses` holds 20", ".item()")


@pytest.mark.cuda
def test_gpu_memory_that_runs_out():
    bundle = diagnose("""
        net = nn.Linear(3, 1).cuda()
        net(torch.rand(8, 3).cuda()).repeat(10**6, 10**6)
    """)
    assert_cause(bundle, "out-of-memory", None, "the GPU has", "parameters")


def test_a_device_assert_is_explained_by_a_run_on_the_cpu():
    """The GPU is played by a module that takes bad indices in silence and reports later."""
    bundle = diagnose("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = nn.Embedding(10, 4)
            def forward(self, ids):
                return self.table(ids.clamp(max=9) if ON_GPU else ids)
        ON_GPU, net = True, Net()
        net(torch.tensor([3, 14])).sum().backward()
        net(torch.tensor([1, 2]))
        ON_GPU = False
        raise RuntimeError("CUDA error: device-side assert triggered")
    """)
    assert_cause(bundle, "index-out-of-range", "table", "index 14", "10 rows")


@pytest.mark.parametrize(
    "failure",
    [
        "raise OSError('no size')",
        "raise KeyError('size')",
        "raise ValueError('bad shape or dtype in my settings')",
        "assert False",
    ],
)
def test_an_error_that_is_not_about_tensors_has_no_cause(failure):
    bundle = diagnose(f"""
        net = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        net(torch.rand(8, 3)).mean().backward()
        optimizer.step()
        {failure}
    """)
    assert bundle["failure"] is not None
    assert causes(bundle) == []


def test_a_shape_error_in_a_compiled_function():
    bundle = diagnose("""
        net = nn.Sequential(nn.Linear(3, 5), nn.Linear(4, 2))
        step = torch.compile(lambda x: net(x).sum(), backend="eager")
        step(torch.rand(7, 3))
    """)
    assert_cause(bundle, "shape-mismatch", "1", "5 features")


def test_a_view_of_a_sliced_batch_fails_again():
    bundle = diagnose("""
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x.view(-1))
        net = Net(8, 1)
        net(torch.rand(4, 5)[:, :2])
    """)
    assert_cause(bundle, "shape-mismatch", None, "not contiguous", "reshape")


def test_no_dtype_is_suggested_where_none_is_known():
    bundle = diagnose("""
        class Histogram(nn.Linear):
            def forward(self, x):
                return torch.bincount(super().forward(x).flatten())

        Histogram(4, 2)(torch.randn(5, 4))
    """)
    assert_cause(bundle, "dtype-mismatch", None, "float32, which it does not", "`.to(dtype)`")


def test_a_short_batch_is_noticed_in_a_model_that_is_not_called_first():
    bundle = diagnose("""
        maker, judge = nn.Linear(4, 8), nn.Sequential(nn.Linear(8, 1))
        for rows in (6, 6, 6, 5):
            fake = maker(torch.randn(6, 4))
            (judge(torch.randn(rows, 8)) - judge(fake)).mean().backward()
    """)
    assert_cause(bundle, "shape-mismatch", None, "This batch has 5 rows and the 3 before had 6")
