from functools import partial

import pytest
from support import TIME_BUDGET
from support.replays import replay_of


@pytest.fixture
def replay(checker):
    return partial(replay_of, checker=checker, time_budget=TIME_BUDGET)
