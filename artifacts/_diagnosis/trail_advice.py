"""What to do about a value, by how its trail begins."""

from .._records.origins import Skipped, Trail
from .._values.text import code, codes
from . import file_wording
from .provenance.trails import root, walk
from .trail_wording import first_line, why_that_type

_NAMED_SETTINGS = ("flag", "flag-default", "config", "environment")


def advice(trail: Trail, *others: Trail) -> str:
    """For the value that a fix would change. `others` had a say too."""
    start = root(trail)
    is_joint = trail.kind == "computed" and trail.type != "str" and trail.suspicion != "type"
    parts = [*(walk(trail) if is_joint else [start]), *map(root, others)]
    rivals = dict.fromkeys(part.setting for part in parts if part.kind in _NAMED_SETTINGS)
    if len(rivals) > 1 and not any(map(why_that_type, parts)):
        return f"Choose values for {codes(rivals)} that go together."
    setting, facts = code(start.setting), start.file or trail.file
    better = file_wording.better_path(facts) if facts else None
    instead = f"; {code(better)} exists" if better else ""
    handled = ", or handle that value" if any(one.is_known for one in trail.skipped) else ""
    own_default = "" if start.package else ", or change its default"
    if trail.kind == "unfilled" and trail.setting == "drop_last":
        return "Use a smaller batch or more samples, or pass `drop_last=False`."
    if start.kind == "config" and start.detail == "empty":
        return f"Give {setting} a value, or indent the lines that belong under it."
    if trail.suspicion == "type" and trail.type.startswith(("numpy.", "Tensor", "ndarray")):
        return "Convert it to a plain Python value, with `.item()` or `.tolist()`."
    if trail.suspicion == "type" and trail.type == "float" and " / " in (start.detail or ""):
        return "Divide with `//` to get a whole number."
    if why_that_type(start):
        return _retyping(start)
    return {
        "flag": f"Pass another value for {setting}{handled}{instead}.",
        "flag-default": f"Pass {setting}, or change its default{handled}{instead}.",
        "config": f"Change {setting} in {_file(start)}{handled}{instead}.",
        "environment": f"Give {setting} another value{handled}{instead}.",
        "unset": f"Set {setting}, or give the lookup a fallback that works.",
        "absent": f"Supply {setting} under that name, or give the lookup a fallback that works.",
        "default": f"Pass {setting}{own_default}{handled}{instead}.",
        "no-return": f"Make {setting} return a value, or raise, on every way through it.",
        "swallowed": after_swallowing(start.skipped),
        "listing": "Correct the folder or the pattern, or put the files there."
        if start.value == "0"
        else "List only the files that are meant, such as by their suffix.",
        "unfilled": "Check why nothing gets in, or handle the empty case.",
        "file": "Correct the file, or handle such content where it is read.",
    }.get(start.kind) or _of_code(start, f"{handled}{instead}")


def _of_code(start: Trail, more: str) -> str:
    if start.detail == "in place":
        return f"Call {code(start.setting)} on a line of its own, and use the object itself."
    if start.skipped and not start.because:
        return "Make the line that sets it run first, or handle the case in which it has not."
    if not start.steps:
        return f"Check where {code(start.name) if start.name else 'it'} gets its value{more}."
    at = f"line {first_line(start)} of {_file(start)}"
    if start.kind == "unknown":
        return f"Check what reaches {at}{more}."
    return f"Change it on {at}{more}."


def _retyping(start: Trail) -> str:
    if start.type == "tuple":
        return "Remove the comma."
    if start.kind == "config":
        written = "`null`" if start.value == "'None'" else "it with a dot, as in `1.0e-3`"
        return f"Write {written}, or convert the value where it is read."
    if start.detail == "type=bool":
        return f'Declare {code(start.setting)} with `action="store_true"`.'
    if start.kind.startswith("flag"):
        return f"Declare {code(start.setting)} with `type=int` or `type=float`."
    return "Convert it with `int(...)` or `float(...)` where it is read."


def after_swallowing(skipped: list[Skipped]) -> str:
    modules = [one.condition.partition(".")[0] for one in skipped if one.reason == "import"]
    if not modules:
        return "Let that error be raised or printed, to see what went wrong first."
    verb = "Install" if all(one.is_known for one in skipped) else "Mend the import of"
    return f"{verb} {codes(dict.fromkeys(modules))}, or avoid the code that needs it."


def _file(trail: Trail) -> str:
    return trail.steps[0].file if trail.steps else "the config"
