"""A process group of this process alone, which is enough for DDP's own checks and hooks."""

import os
from unittest import mock

import pytest
import torch.distributed as dist

from .ranks import LOOPBACK


@pytest.fixture
def lone_rank(tmp_path):
    with mock.patch.dict(os.environ, LOOPBACK):
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
        yield
        if dist.is_initialized():
            dist.destroy_process_group()
