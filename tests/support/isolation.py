"""Fixtures that keep a test's result free of the tests before it, and of the machine's load."""

import gc
import linecache
import os
import random
import sys
from unittest import mock

import numpy
import psutil
import pytest
import torch

from artifacts._containment import take_faults
from artifacts._host.touched import inputs
from artifacts._process import made_settings
from artifacts._recorder import recorder
from artifacts._replay import checker as checking
from artifacts._torch import process_group

from . import TIME_BUDGET
from .limits import LIMITS

_FIRST_VARIABLES = dict(os.environ)


class SharedChecker(checking.Checker):
    """One `import torch` for all the tests. Each script still gets a process of its own."""

    def start(self):
        with mock.patch.dict(os.environ, _FIRST_VARIABLES, clear=True):
            return super().start()

    def __enter__(self):
        self.memory = psutil.virtual_memory().total
        return self

    def __exit__(self, *_):
        """It outlives each export."""


@pytest.fixture(scope="session")
def checker():
    shared = SharedChecker()
    yield shared
    shared.close()


@pytest.fixture(scope="module", autouse=True)
def exports_share_the_checker(checker):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checking, "take", lambda: checker)
        patch.setattr(checking, "prefetch", lambda: None)
        yield


def pytest_itemcollected(item):
    sys.modules.pop(item.module.__name__, None)


@pytest.fixture(scope="module", autouse=True)
def _only_own_test_module(request):
    """An export takes every loaded test module for the user's code, and copies and searches it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, request.module.__name__, request.module)
        yield


@pytest.fixture(scope="session", autouse=True)
def _generous_limits():
    with pytest.MonkeyPatch.context() as patch:
        for limit in LIMITS:
            patch.setattr(limit, TIME_BUDGET)
        yield


def _shared_state():
    return {
        "recorder": recorder.active(),
        "Module.__call__": torch.nn.Module.__call__,
        "grad mode": torch.is_grad_enabled(),
        "anomaly mode": torch.is_anomaly_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "default dtype": torch.get_default_dtype(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "threads": torch.get_num_threads(),
        "function modes": torch._C._len_torch_function_stack(),
        "dispatch modes": torch._C._len_torch_dispatch_stack(),
    }


@pytest.fixture(autouse=True)
def _clean_process():
    """What can be reset is reset. A test that leaves anything else changed fails, not the next."""
    random.seed(0)
    numpy.random.seed(0)
    torch.default_generator.manual_seed(0)
    linecache.clearcache()
    take_faults()
    made_settings.made.clear()
    inputs.clear()
    process_group._last_seat.clear()
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    # An export may search the heap for models, and does not see what is frozen.
    gc.collect()
    gc.freeze()
    before = _shared_state()
    # torch.distributed replaces the hook, and Inductor raises the limit.
    hook, recursion_limit = sys.excepthook, sys.getrecursionlimit()
    with mock.patch.dict(os.environ):
        yield
    sys.excepthook = hook
    sys.setrecursionlimit(recursion_limit)
    assert _shared_state() == before
