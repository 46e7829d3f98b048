import copy
import hashlib
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy
import pytest
import torch
from support import write
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from artifacts import ArtifactsError
from artifacts._lock import checksums


def checksum(subject):
    return checksums.checksum(subject, "dataset")


def test_a_file_is_streamed_to_its_plain_sha256():
    content = bytes(20 * 2**20)
    Path("data.bin").write_bytes(content)
    checksum(write("warm-up.txt", "x"))
    tracemalloc.start()
    found = checksum("data.bin")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == hashlib.sha256(content).hexdigest() and peak < 5 * 2**20


def test_a_folder_counts_by_names_and_content_not_by_place_or_litter():
    write("a/train/1.txt", "x")
    shutil.copytree("a", "b")
    write("b/.DS_Store", "litter")
    os.symlink("..", "b/train/loop")
    seen = {checksum("a"), checksum("b")}
    assert len(seen) == 1
    os.rename("b/train/1.txt", "b/train/2.txt")
    write("a/train/1.txt", "y")
    assert len(seen | {checksum("a"), checksum("b")}) == 3


def test_tensors_count_by_value_shape_and_dtype_not_by_strides():
    x = torch.arange(3_000_000, dtype=torch.int32).view(2, -1)
    assert checksum(x.t().contiguous().t()) == checksum(x) == checksum(x.numpy())
    others = [x.view(-1), x.view(torch.float32), x.flip(1), [x], {"x": x}]
    assert len({checksum(each) for each in [x, *others]}) == 6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.bfloat16(),
        lambda x: x.to(torch.float8_e4m3fn),
        lambda x: x[0, 0],
        lambda x: (x * 1j).conj(),
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse_csr(),
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        lambda x: torch.nested.nested_tensor([x, x[:1]]),
        lambda x: [torch.empty(0), torch.empty(2, device="meta"), x.requires_grad_()],
        lambda x: numpy.array([x.tolist(), None], dtype=object),
    ],
)
def test_every_kind_of_tensor_counts_by_value(make):
    assert (
        checksum(make(torch.eye(3)))
        == checksum(make(torch.eye(3)))
        != checksum(make(2 * torch.eye(3)))
    )


def test_a_model_counts_by_its_weights_whatever_wraps_it():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.LazyLinear(1))
    before = checksum(model)
    assert before == checksum(model.state_dict())
    plain = model[:2]
    assert checksum(nn.DataParallel(copy.deepcopy(plain))) == checksum(plain)
    model[1].running_mean += 1
    assert checksum(model) != before


def test_reading_a_dataset_leaves_the_generators_alone():
    class Noisy(Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return {"x": torch.rand(2), "label": "cat"}

    before = torch.get_rng_state()
    assert checksum(Noisy()) == checksum(Noisy())
    assert torch.equal(torch.get_rng_state(), before)


def test_a_loader_counts_as_its_dataset():
    tensors = torch.rand(4, 2), torch.arange(4)
    assert checksum(DataLoader(TensorDataset(*tensors), shuffle=True)) == checksum(tensors)


@pytest.mark.parametrize(
    ("subject", "cause"), [("gone", "No such file"), (iter([1]), "cannot checksum")]
)
def test_what_cannot_be_read_is_one_clear_error(subject, cause):
    with pytest.raises(ArtifactsError, match=cause):
        checksum(subject)


def test_only_long_work_shows_a_progress_bar(capsys, monkeypatch):
    checksum(write("data.txt", "x"))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(checksums, "_PROGRESS_DELAY_SECONDS", 0)
    checksum("data.txt")
    assert "Checksum of the dataset" in capsys.readouterr().err


@pytest.mark.cuda
def test_the_device_does_not_count():
    x = torch.rand(3_000_000)
    assert checksum(x.cuda()) == checksum(x)
