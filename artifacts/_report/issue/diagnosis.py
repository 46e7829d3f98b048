"""The findings of report.md, less what its opening has said."""

from collections.abc import Iterator

from ..._records.findings import Finding
from ..._records.site import TrailStep
from ..._storage.bundle_data import BundleData
from ..._values.text import plural
from .. import trails, wording
from ..expressions import known_expression
from .markup import Room, bullets, short_code, short_prose
from .opening import Opening, origin, summary

_MAX_FINDINGS = 4
_MAX_EVIDENCE = 10


def blocks(bundle: BundleData, opening: Opening, room: Room) -> Iterator[str]:
    if bundle.failure:
        yield short_prose(bundle.failure.note or "", room(1000))
    if known := known_expression(bundle):
        lines = [
            f"{short_code(part, room(300))} is {short_code(value, room(300))}"
            for part, value in known.values
        ]
        accepts = f"The check accepts {short_code(known.accepted, room(300))}"
        yield bullets([*lines, accepts if known.accepted else ""])
    findings = wording.ordered_findings(bundle)
    for finding in findings[:_MAX_FINDINGS]:
        is_told = finding is wording.leading_finding(bundle)
        if not is_told or len(finding.summary) > opening.room:
            yield summary(finding, bundle, room(1200))
        yield bullets(short_prose(line, room(600)) for line in finding.evidence[:_MAX_EVIDENCE])
        if not is_told:
            yield origin(finding, room(300))
        yield from _trail_and_hint(finding, room)
    if rest := findings[_MAX_FINDINGS:]:
        yield f"The bundle has {plural(len(rest), 'more finding')}."


def _trail_and_hint(finding: Finding, room: Room) -> Iterator[str]:
    if finding.trail:
        start = "From the origin" if finding.origin else "On the way"
        yield f"**{start} to the error:**"
        steps = enumerate(trails.steps(finding), 1)
        yield "\n".join(f"{number}. {_step(step, room(300))}" for number, step in steps)
    if finding.hint:
        yield f"**Hint:** {short_prose(finding.hint, room(1200))}"


def _step(step: TrailStep | str, room: int) -> str:
    if isinstance(step, str):
        return step
    texts = (trails.place(step), step.code, step.name, step.value)
    place, code, name, value = (short_code(text, room) for text in texts)
    held = f"{name} is {value}" if name and value else value
    rest = f"{code} → {held}" if code and held else code or held or name
    return ": ".join(filter(None, (place, rest)))
