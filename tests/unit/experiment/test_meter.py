import gc
import weakref

import numpy
import torch

from artifacts.experiment import AverageMeter


def state(meter):
    return meter.val, meter.avg, meter.sum, meter.count, meter.vals


def test_the_average_is_weighted_and_skips_the_warmup():
    meter = AverageMeter(warmup=1, keep=True)
    meter.update(100)
    assert state(meter) == (100, 0, 0, 0, [])
    meter.update(1, n=3)
    meter.update(5)
    assert state(meter) == (5, 2, 8, 4, [1, 5])


def test_reset_starts_the_warmup_again():
    meter = AverageMeter(warmup=1)
    meter.update(1), meter.update(2), meter.reset(), meter.update(3)
    assert state(meter) == (3, 0, 0, 0, [])


def test_an_empty_batch_does_not_divide_by_zero():
    meter = AverageMeter()
    meter.update(1.0, n=0)
    assert state(meter) == (1.0, 0, 0, 0, [])


def test_no_autograd_graph_is_held():
    for reduce in (torch.sum, torch.relu):
        meter, weight = AverageMeter(keep=True), torch.ones(2, requires_grad=True)
        meter.update(reduce(weight * 2))
        alive = weakref.ref(weight)
        del weight
        gc.collect()
        assert alive() is None


def test_half_precision_values_are_summed_in_full_precision():
    for one in (torch.ones((), dtype=torch.bfloat16), numpy.float16(1)):
        meter = AverageMeter()
        for _ in range(3000):
            meter.update(one)
        assert meter.sum == 3000
