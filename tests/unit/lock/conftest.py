import os
from unittest import mock

import pytest
import torch

from artifacts import rng


@pytest.fixture(autouse=True)
def _own_seeds_and_flags():
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.deterministic
    with rng.preserve_state(), mock.patch.dict(os.environ):
        yield
    cudnn.benchmark, cudnn.deterministic = before
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)
