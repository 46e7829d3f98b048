import math

from hypothesis import given
from hypothesis import strategies as st

from artifacts._values.outline import Outline


def outlined(values, stretches):
    outline = Outline(lambda points: [[value for _, value in points]], stretches)
    for point in enumerate(values):
        outline.add(point)
    return dict(outline.items())


def test_a_short_series_stays_whole():
    assert list(outlined([1.0] * 16, 8)) == list(range(16))


def test_every_spike_and_dip_of_a_long_series_stays():
    odd = {501: 1e4, 30_203: 9e3, 31_999: -5.0, 70_001: math.inf, 99_998: 1e4}

    kept = outlined([odd.get(n, 1 + n % 7) for n in range(100_000)], 128)

    assert odd.items() <= kept.items()
    assert len(kept) < 4 * 128 + 256


@given(st.lists(st.none() | st.floats() | st.integers(), min_size=1, max_size=200))
def test_the_ends_the_extremes_and_the_first_gap_stay_in_order(values):
    kept = outlined(values, 4)

    finite = [value for value in values if value is not None and math.isfinite(value)]
    gaps = [n for n, value in enumerate(values) if value is not None and not math.isfinite(value)]
    assert {0, len(values) - 1, *gaps[:1]} <= kept.keys()
    assert not finite or {min(finite), max(finite)} <= set(kept.values())
    assert list(kept) == sorted(kept)
