"""Sentences about where a value came from."""

import re

from .._records.origins import Part, Skipped, Trail
from .._values.text import code, listed
from . import file_wording
from .case import Case
from .provenance.trails import SETTINGS, first_site, way_to_root
from .wording import quoted, sentence

_SCALARS = ("str", "float", "int", "bool", "numpy.")
_NUMBER = r"'[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?'"


def state(trail: Trail) -> str:
    """As in "`files` is empty"."""
    name = code(trail.name)
    if trail.is_size:
        return f"{name} is empty" if trail.value == "0" else f"{name} has size {trail.value}"
    if trail.name == trail.value:
        return f"the value is {trail.value}"
    is_mistyped = trail.suspicion == "type" and trail.type.startswith(_SCALARS)
    kind = f"the {trail.type} " if is_mistyped else ""
    return f"{name} is {kind}{trail.value}" if trail.value else f"{name} is not known"


def where(case: Case, trail: Trail) -> str:
    """The line at which it begins."""
    return quoted(case, first_site(trail))


def source(case: Case, trail: Trail) -> str:
    """How it begins, to follow "it" or a name. Empty if that is not known."""
    at, setting = where(case, trail), code(trail.setting)
    is_listed = trail.value != "0"
    phrases = {
        "literal": f"is {_written(trail)} on {at}",
        "default": f"is {trail.package}'s default for {setting}, which {at} does not pass"
        if trail.package
        else f"is the default of {setting} on {at}",
        "flag": f"is given on the command line as {setting}",
        "flag-default": f"is the default of {setting} on {at}, which the command line leaves out",
        "config": f"is the key {setting} on {at}",
        "environment": f"is the environment variable {setting}, read on {at}",
        "unset": f"is the fallback on {at}, since the environment variable {setting} is not set",
        "absent": f"is the fallback on {at}, since {code(trail.detail)} has no {setting}",
        "no-return": f"comes from {setting} (line {first_line(trail)}), which ended "
        "without a `return` of a value",
        "swallowed": f"is set on {at}, after an error that was caught",
        "unfilled": _unfilled(trail, at),
        "file": f"is read from {code(trail.file.path) if trail.file else 'a file'} on {at}",
        "listing": f"comes from the {setting} on {at}"
        + (", which takes in whatever is there" if is_listed else ", which finds nothing"),
        "built": f"is built on {at}",
        "call": f"is the result of {setting} on {at}"
        + (", which works in place and returns None" if trail.detail == "in place" else ""),
        "loop": f"comes from the loop on {at}",
        "computed": f"is computed on {at}" + _computation(trail),
    }
    if trail.kind == "unknown" and not trail.steps:
        return f"is the setting {setting}" if trail.setting else ""
    return phrases.get(trail.kind) or f"comes by way of {at}"


def first_line(trail: Trail) -> str:
    return str(trail.steps[0].line) if trail.steps else "unknown"


def _written(trail: Trail) -> str:
    name = trail.steps[0].name if trail.steps else ""
    return f"returned by {code(name[:-2])}" if name.endswith("()") else "set"


def _computation(trail: Trail) -> str:
    if not trail.detail:
        return ""
    return f", {trail.detail}" if trail.detail[:1].isalpha() else f" as {trail.detail}"


def _unfilled(trail: Trail, at: str) -> str:
    if trail.setting == "drop_last":
        return f"is built on {at}, where `drop_last=True` drops the only batch, as it is not full"
    if trail.setting == "filter":
        return f"is built on {at}, whose condition lets nothing through"
    return f"begins empty on {at}, and nothing was added to it"


def told(case: Case, trail: Trail) -> str:
    """Its state and its source, in one sentence."""
    began = source(case, trail)
    if trail.suspicion == "quoted":
        return f"The library refuses {trail.value}, which is written on {where(case, trail)}."
    if trail.name == trail.value:
        return sentence(f"the value {trail.value} {began}") if began else ""
    it = "that size" if trail.is_size and trail.kind in (*SETTINGS, "computed") else "it"
    return sentence(f"{state(trail)}: {it} {began}" if began else state(trail))


def size_told(case: Case, subject: str, trail: Trail | None) -> list[str]:
    """For a size or a number that the finding has named already."""
    if trail is None or not source(case, trail):
        return []
    names = [step.name for step in trail.steps if step.name and step.name != trail.setting]
    shown = ", then ".join(map(code, list(dict.fromkeys(names))[:2]))
    known_as = f" ({shown})" if names and trail.kind == "literal" else ""
    return [sentence(f"{subject}{known_as} {source(case, trail)}"), *history(case, trail)]


def history(case: Case, trail: Trail, *, depth: int = 0) -> list[str]:
    """All that is known behind `told`, the weightiest first."""
    lines = [*_remarks(case, trail), *skipped_lines(case, trail)]
    way = way_to_root(trail)
    reasons = sorted(trail.because, key=lambda reason: not any(reason is part for part in way))
    is_settled = trail.kind in ("listing", "file") and len(way) == 1
    for reason in reasons if depth < 3 else ():
        if not is_settled or reason.kind in SETTINGS[:-1]:
            lines += [told(case, reason), *history(case, reason, depth=depth + 1)]
    return lines


def explained(case: Case, trail: Trail | None) -> list[str]:
    return [] if trail is None else [told(case, trail), *history(case, trail)]


def _remarks(case: Case, trail: Trail) -> list[str]:
    facts, lines = trail.file, [why_that_type(trail)]
    if division := re.fullmatch(r"(\d+) // ([1-9]\d*)", trail.detail or ""):
        whole, part = map(int, division.groups())
        lines += [f"{whole} is not a multiple of {part}."] if whole % part and whole > part else []
    if trail.available:
        lines.append(f"Its keys are {listed(trail.available, 8)}.")
    if trail.nearest:
        lines.append(f"The nearest that it has is {code(trail.nearest[0])}.")
    if facts is not None and trail.kind == "listing":
        is_empty = trail.value == "0"
        held = f"{code(facts.path)} {file_wording.holdings(facts)}."
        lines += file_wording.empty_listing(facts) if is_empty else [held]
    elif facts is not None and facts.state in ("missing", "broken-link"):
        lines += [f"{file_wording.absence(facts)}.", *file_wording.surroundings(facts)[:3]]
    elif facts is not None and trail.kind != "file" and facts.state == "file":
        lines.append(f"{code(facts.path)} is {file_wording.content(facts)}.")
    return lines


def why_that_type(trail: Trail) -> str:
    is_number_as_text = re.fullmatch(_NUMBER, trail.value) is not None
    if trail.kind == "config" and trail.detail == "empty":
        return "Nothing follows that key or is indented under it, which YAML reads as None."
    if trail.kind == "config" and trail.detail == "unquoted" and trail.value == "'None'":
        return "YAML reads `None` as text; its word for no value is `null`."
    if trail.kind == "config" and trail.detail == "unquoted" and is_number_as_text:
        return "PyYAML reads an exponent as a number only with a dot and a sign, as in `1.0e-3`."
    if trail.kind.startswith("flag") and trail.detail == "no type" and is_number_as_text:
        return "Its `add_argument` has no `type=`, so its value stays text."
    if trail.kind == "flag" and trail.detail == "type=bool":
        return "With `type=bool`, any text but an empty one gives True."
    if (
        trail.value == "a tuple of length 1"
        and trail.steps
        and re.search(r"= .*,$", trail.steps[0].code)
    ):
        return "The comma at the end of that line makes a tuple."
    if trail.kind == "environment" and is_number_as_text:
        return "An environment variable is always text."
    return ""


def skipped_lines(case: Case, trail: Trail) -> list[str]:
    return [] if trail.setting == "filter" else describe_skipped(case, trail.skipped)


def describe_skipped(case: Case, skipped: list[Skipped]) -> list[str]:
    return [sentence(f"{_what(case, one)} {_why_not(one)}") for one in skipped[:3]]


def _what(case: Case, skipped: Skipped) -> str:
    is_an_arm = bool(skipped.arm)
    return (
        f"{code(skipped.arm)} on line {skipped.site.line}"
        if is_an_arm
        else quoted(case, skipped.site)
    )


def _why_not(skipped: Skipped) -> str:
    condition = code(skipped.condition)
    if skipped.reason == "condition" and skipped.is_known:
        values = with_values([part for part in skipped.parts if part.code != skipped.condition])
        verb = "was not chosen" if skipped.arm else "did not run"
        return f"{verb}, since {condition} is {str(skipped.must_be_false).lower()}{values}"
    if skipped.reason == "condition":
        return f"{'is chosen' if skipped.arm else 'runs'} only if {condition}" + (
            " is false" if skipped.must_be_false else ""
        )
    if skipped.reason == "loop":
        if skipped.is_known:
            return f"never ran, since the loop over {condition} has nothing to go through"
        return f"runs only inside the loop over {condition}"
    if skipped.reason == "import":
        absent = f": {code(skipped.condition.partition('.')[0])} is not installed"
        return "failed, and the error was swallowed" + (absent if skipped.is_known else "")
    if skipped.reason == "error":
        return "is in a `try` that may have been left early"
    if skipped.reason == "later":
        return "comes only later"
    return f"runs only when {condition} is called" if skipped.condition else "is elsewhere"


def with_values(parts: list[Part]) -> str:
    values = [f"{code(part.code)} is {part.value}" for part in parts]
    return f" ({listed(values)})" if values else ""
