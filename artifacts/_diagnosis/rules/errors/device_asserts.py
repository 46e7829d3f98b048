"""A kernel's assertion, which a device reports at some later call, or not at all.

It comes before the rules that read the error's text and line, since both may be unrelated.
"""

from dataclasses import replace

from ...._records.findings import Finding
from ...._records.tape import CallRecord
from ...._values.device_errors import ASSERT, is_of_a_device
from ...._values.text import code, listed
from ...case import Case
from ...provenance.kernel_lines import KernelLine, kernel_line, lines_that_name, unchecked_calls
from ...provenance.tape import origin_of_values, sources
from ...raised import error_message, error_says
from ...wording import count, label, placed, quoted, sentence
from ..rule import Rule
from . import indices, probabilities

_BLOCKING = "Run it with `CUDA_LAUNCH_BLOCKING=1`, or on the CPU, to get the true line."
_MAX_PLACES = 3


def find(case: Case) -> list[Finding]:
    return explain(case, was_heard=True) if may_have_ended_the_run(case) else []


def may_have_ended_the_run(case: Case) -> bool:
    """A library's thread that meets the error aborts, and a script that catches it may exit."""
    failure = case.failure
    if failure is None or case.last_tape.record.outcome == "same-error":
        return False
    if failure.kind == "exit" or failure.type == "SIGABRT" or case.was_reported_late:
        return True
    return is_of_a_device(error_message(case))


def explain(case: Case, *, was_heard: bool) -> list[Finding]:
    devices = case.environment.devices
    deaths = [device.error or "" for device in devices if device.condition == "dead"]
    was_not_asked = case.failure is not None and case.failure.kind in ("signal", "hang")
    # Else the line may be another process's.
    line = kernel_line(case) if was_heard or deaths or was_not_asked else None
    lateness = _lateness(case) if was_heard else ""
    if case.was_reported_late:
        found = _from_the_playback(case)
        if line is None or not _came_before(case, line):
            return [_with_the_delay(case, finding) for finding in found]
        earlier = _from_the_line(case, line, lateness)
        return [earlier, *(replace(one, severity="warning") for one in found)]
    if line is not None:
        return [_from_the_line(case, line, lateness)]
    is_assert = error_says(case, ASSERT) or any(ASSERT in words for words in deaths)
    return [_without_a_line(case, lateness)] if is_assert else []


def _came_before(case: Case, line: KernelLine) -> bool:
    """Whether an earlier call asserted, so that the device never came to the playback's."""
    call, meaning = case.tape.failing_call, line.meaning
    if call is None or meaning is None or not meaning.calls or call.name in meaning.calls:
        return False
    return bool(unchecked_calls(case, meaning))


def _from_the_playback(case: Case) -> list[Finding]:
    found, call = indices.find(case) or probabilities.find(case), case.tape.failing_call
    if found or call is None:
        return found
    summary = f"{placed(case, call)} is given a value that it refuses: {case.tape.record.error}"
    return [Finding(id="device-assert", severity="cause", module=call.module, summary=summary)]


def _with_the_delay(case: Case, finding: Finding) -> Finding:
    tape, heard = case.tape.record, case.failure_site
    launched = tape.error_site and (tape.error_site.file, tape.error_site.line)
    step = "" if case.failure and tape.step == case.failure.step else f"in step {tape.step}, "
    if heard is not None and (heard.file, heard.line) != launched:
        late = f"; the device reported it later, on line {heard.line} of {heard.file}"
    else:
        late = ""
    told = f"The kernel that asserted was launched {step}on {quoted(case, tape.error_site)}{late}."
    return replace(finding, evidence=[*finding.evidence[:1], told, *finding.evidence[1:]])


def _from_the_line(case: Case, line: KernelLine, lateness: str) -> Finding:
    meaning = line.meaning
    printed = f"A kernel printed that its assertion {code(line.condition)} failed"
    if meaning is None:
        evidence = [lateness]
        return Finding(id="device-assert", summary=f"{printed}.", evidence=evidence, hint=_BLOCKING)
    calls = unchecked_calls(case, meaning)
    limit = f" of {line.limit} entries" if line.limit else ""
    finding = Finding(
        id="device-assert",
        severity="cause",
        summary=sentence(f"a kernel on the device asserted: {meaning.says}{limit}"),
        evidence=[f"{printed}.", lateness],
        hint=meaning.hint,
    )
    if len(calls) == 1 and case.last_tape.record.outcome == "no-error":
        finding.summary += (
            f" One call of the recorded step can launch it: {placed(case, calls[0])}."
        )
        finding.module = calls[0].module
        finding.evidence[:0] = _what_it_was_given(case, calls[0])
    elif calls:
        finding.evidence.insert(0, _suspects(case, calls))
    elif sites := lines_that_name(case, meaning):
        places = listed((quoted(case, site) for site in sites), _MAX_PLACES)
        finding.evidence.insert(0, f"It may come from {places}, or from a library's call.")
    return finding


def _without_a_line(case: Case, lateness: str) -> Finding:
    return Finding(
        id="device-assert",
        summary="A kernel on the device asserted, and nothing that the host has shows which.",
        evidence=[_suspects(case, unchecked_calls(case, None)), lateness],
        hint=_BLOCKING,
    )


def _what_it_was_given(case: Case, call: CallRecord) -> list[str]:
    tape = case.last_tape
    operands = tape.inputs(call)
    lines = []
    for operand in operands[:2]:
        maker = origin_of_values(tape, operand).call if operand.maker is not None else None
        if operand.min is None and maker is not None and operand in tape.outputs(maker):
            lines.append(f"It is given the result of {placed(case, maker)}.")
    for given in sources(tape, operands, "input"):
        if spoiled := (given.nan or 0) + (given.plus_inf or 0) + (given.minus_inf or 0):
            held = count(spoiled, "value")
            lines.append(f"That is made of {label(tape, given)}, which has NaN or Inf in {held}.")
    return [*lines, "Only the device held the bad value itself."]


def _suspects(case: Case, calls: list[CallRecord]) -> str:
    places = listed((placed(case, call) for call in calls), _MAX_PLACES)
    return f"It may be {places}, whose values only the device held." if calls else ""


def _lateness(case: Case) -> str:
    failure = case.failure
    if failure is None or failure.line is None:
        return ""
    if case.environment.variables.get("CUDA_LAUNCH_BLOCKING") == "1":
        return ""
    return f"A device reports late, so line {failure.line} may have nothing to do with it."


RULE = Rule(
    ids=("device-assert", *indices.RULE.ids, *probabilities.RULE.ids), group="errors", find=find
)
