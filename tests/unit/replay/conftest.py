import linecache
from functools import partial

import pytest
from support.replays import replay_of

from artifacts._replay.checker import Checker


@pytest.fixture(scope="session")
def checker():
    """One `import torch` for all the tests. Each script still gets a process of its own."""
    with Checker() as shared:
        yield shared


@pytest.fixture
def replay(checker):
    linecache.clearcache()
    return partial(replay_of, checker=checker, time_budget=120)
