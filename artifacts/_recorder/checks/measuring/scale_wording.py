"""Words a difference in scale between training and evaluation."""

from ...._host.sites import Site
from ...._values.text import code, number, plural, span
from ..watching import wording
from .scales import Mismatch, Pool, Sample


def worded(
    name: str,
    model: str,
    pools: tuple[Pool, Pool],
    sites: tuple[Site | None, Site | None],
    found: Mismatch,
) -> tuple[str, list[str]]:
    """The summary and the evidence. In each pair, training comes first."""
    subject = f"input {code(name)} of {model}"
    if found.feature is not None:
        subject = f"feature {found.feature} of the {subject}"
        pools = _only(pools[0], found.feature), _only(pools[1], found.feature)
    else:
        subject = f"the {subject}"
    trained, evaluated = pools
    how = "is on another scale in evaluation than"
    if found.ratio is not None:
        times = number(float(f"{max(found.ratio, 1 / found.ratio):.2g}"))
        size = "larger" if found.ratio > 1 else "smaller"
        how = f"is about {times} times {size} in evaluation than"
    summary = (
        f"{subject[0].upper()}{subject[1:]} {how} in training: its values range from "
        f"{span(evaluated.low, evaluated.high)}, against {span(trained.low, trained.high)}. "
        "The two may be preprocessed differently, so that the model predicts from inputs "
        "on a scale that it was not trained on."
    )
    return summary, list(map(_described, ("Training", "Evaluation"), sites, pools))


def _only(pool: Pool, feature: int) -> Pool:
    return Pool([Sample(one.values[:, feature :: one.features], 1) for one in pool.samples])


def _described(phase: str, site: Site | None, pool: Pool) -> str:
    return (
        f"{phase}, on {wording.line(site)}: mean {number(pool.mean)}, standard deviation "
        f"{number(pool.std)}, in {len(pool.values):,} values sampled from "
        f"{plural(len(pool.samples), 'batch')}."
    )
