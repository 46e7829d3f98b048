import os
import random

import numpy
import pytest
import torch

from artifacts import ReproducibilityConfig, set_seed


def draw():
    return random.random(), numpy.random.rand(), torch.rand(1).item()


def flags():
    cudnn = torch.backends.cudnn
    return torch.are_deterministic_algorithms_enabled(), cudnn.deterministic, cudnn.benchmark


def test_set_seed_gives_every_library_the_same_seed():
    torch.backends.cudnn.benchmark = True
    set_seed(5)
    drawn = draw()
    random.seed(5), numpy.random.seed(5), torch.manual_seed(5)
    assert draw() == drawn
    assert flags() == (False, True, False)


@pytest.mark.parametrize("seed", [-1, 2**32, 1.0])
@pytest.mark.parametrize("use", [set_seed, ReproducibilityConfig])
def test_a_bad_seed_changes_nothing(use, seed):
    before = dict(os.environ), random.getstate()
    with pytest.raises(ValueError, match="from 0 to 4294967295"):
        use(seed)
    assert (dict(os.environ), random.getstate()) == before


def test_apply_seeds_and_sets_the_flags():
    ReproducibilityConfig().apply()
    assert (torch.initial_seed(), flags()) == (42, (True, True, False))
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"


def test_non_deterministic_keeps_the_seed_and_undoes_the_flags():
    config = ReproducibilityConfig().with_seed(7)
    config.apply()
    config.non_deterministic().apply()
    assert (torch.initial_seed(), flags()) == (7, (False, False, True))
    assert config == ReproducibilityConfig(seed=7)
