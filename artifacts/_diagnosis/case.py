"""Everything that a rule may read, from one bundle."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from .._records.failure import SourceContext
from .._storage.ranks.rank_bundles import RankBundle
from .._storage.reader import BundleReader
from . import wording
from .provenance.source import SourceLines
from .provenance.tape import Call, Json, Trace, Value

GRAPH_BREAKS = ("Unsupported", "UserError", "UncapturedHigherOrderOpError")
_OWN_CHECK = re.compile(r"\s*(assert|raise)\b")
_MAX_MESSAGE = 20_000


class Case:
    def __init__(self, reader: BundleReader) -> None:
        self._reader = reader
        self.rank = RankBundle.of(reader)
        self.failure: Json = reader.data("failure") or {}
        self.steps: Json = reader.data("steps") or {}
        self.clues: Json = reader.data("clues") or {}
        self.errors = list(_chain(self.failure.get("exception")))
        self.user_frames = [
            frame for error in self.errors for frame in reversed(error["frames"]) if frame["user"]
        ]
        self.source = SourceLines(reader, [frame["file"] for frame in self.user_frames])
        rerun = reader.data("rerun") or {}
        self.last = Trace(rerun["last"]) if rerun.get("last") else None
        self.birth = Trace(rerun["birth"]) if rerun.get("birth") else None

    def section(self, name: str) -> Json:
        return self._reader.data(name) or {}

    @cached_property
    def parameters(self) -> list[Json]:
        listed = self.section("parameters").get("parameters", [])
        own = [each for each in listed if "not-in-model" not in each["status"]]
        return [each for each in own if each["kind"] == "parameter"]

    @cached_property
    def spoiled(self) -> list[str]:
        """The names of the parameters that hold NaN or Inf."""
        return [each["name"] for each in self.parameters if {"nan", "inf"} & set(each["status"])]

    @cached_property
    def optimizers(self) -> list[Json]:
        return list(self.section("parameters").get("optimizers", []))

    @property
    def trace(self) -> Trace | None:
        """The re-run, if it ended in the user's error: nothing else may be cited as its cause."""
        if self.last is not None and self.last.data["outcome"] in (
            "same-error",
            "underlying-error",
        ):
            return self.last
        return None

    @property
    def failing_call(self) -> Call | None:
        return self.trace.failing_call if self.trace else None

    @property
    def operands(self) -> list[Value]:
        return self.trace.operands if self.trace else []

    @cached_property
    def message(self) -> str:
        """The error's text, or that of the plain error behind a compiler's or a GPU's."""
        if self.trace is not None and self.trace.data["outcome"] == "underlying-error":
            return str(self.trace.data["error"])
        return "\n".join(error["message"][:_MAX_MESSAGE] for error in self.errors)

    def says(self, pattern: str) -> re.Match[str] | None:
        # A graph break's message quotes the user's code, in which any word may stand.
        return None if self.is_graph_break else re.search(pattern, self.message)

    @cached_property
    def compiler_error(self) -> Json | None:
        compilers = ("torch._dynamo", "torch._inductor")
        return next((each for each in self.errors if each["module"].startswith(compilers)), None)

    @property
    def is_graph_break(self) -> bool:
        """Whether torch.compile refused code that is not known to fail without it."""
        error = self.compiler_error
        fails_anyway = self.trace is not None and self.trace.data["outcome"] == "underlying-error"
        return error is not None and error["type"] in GRAPH_BREAKS and not fails_anyway

    @property
    def raised_by_torch(self) -> bool:
        """Whether the error is about tensors, rather than the user's or another library's own."""
        if self.failing_call is not None:
            return True
        if not self.errors or self.is_own_check:
            return False
        error = self.errors[-1]
        innermost = error["frames"][-1]["file"] if error["frames"] else ""
        # Native ops leave no frame, and raise RuntimeError.
        return "/torch/" in innermost or error["type"] == "RuntimeError"

    @property
    def is_own_check(self) -> bool:
        """Whether the script stopped itself: with assert, raise or exit."""
        if self.failure.get("kind") == "exit":
            return True
        frames = self.errors[0]["frames"] if self.errors else []
        if not frames or not frames[-1]["user"] or len(self.errors) > 1:
            return False
        return self.failure["type"] == "AssertionError" or bool(_OWN_CHECK.match(_code(frames[-1])))

    @property
    def failure_site(self) -> Json | None:
        if not self.user_frames:
            return None
        frame = self.user_frames[0]
        return {"file": frame["file"], "line": frame["line"], "code": _code(frame).strip()[:140]}

    @property
    def failing_module(self) -> str | None:
        span = self.trace.failing_module if self.trace else None
        return (span and span["path"]) or self.failure.get("module") or None

    def culprit_name(self, call: Call | None) -> str:
        """What to call the thing that failed: a layer by its path, anything else by its op."""
        span = self.trace.failing_module if self.trace else None
        kind = span["type"] if span else self.failure.get("module_type")
        if self.failing_module:
            return f"{wording.code(self.failing_module)} ({kind})"
        if call is not None:
            return wording.code(call.name)
        return wording.code(kind) if kind else "the operation"

    def line(self, site: Json | None) -> str:
        """`line 21`, with the file unless it is the one that failed."""
        if site is None:
            return "a line in a library"
        elsewhere = site["file"] != self.failure.get("file", site["file"])
        return f"line {site['line']}" + (f" of {site['file']}" if elsewhere else "")

    def quoted(self, site: Json | None) -> str:
        shown = f" ({wording.code(site['code'])})" if site and site["code"] else ""
        return self.line(site) + shown

    def place(self, call: Call) -> str:
        """Where a call is: its module, and the line that the user can edit or else look up."""
        module = f"in {wording.code(call.module)} " if call.module else ""
        if call.library_site is not None and call.module:
            return f"{module}({wording.code(call.library_site['code'])})"
        return f"{module}on {self.quoted(call.site)}"

    def made_where(self, value: Value, used_at: Json | None) -> str | None:
        """The user's line that a value from outside the step came from."""
        if value.is_weight and value.name:
            return self.defined_where(value.name, value.role)
        for site in (used_at, *self._user_sites()):
            found = self.source.last_assignment(value.variable, site)
            if found is not None:
                return f"{wording.code(value.variable)} comes from {self.quoted(found)}."
        return None

    def defined_where(self, name: str, role: str = "module") -> str | None:
        """The line that builds a layer or its weight, if only one line could."""
        parts = [part for part in re.split(r"[.\[\]]", name) if part and not part.isdigit()]
        if role == "parameter" and parts and parts[-1].startswith(("weight", "bias")):
            parts.pop()
        sites = self.source.assignments(f".{parts[-1]}") if parts else []
        sites = [site for site in sites if site["file"] == sites[0]["file"]]
        if len(sites) != 1:
            return None
        return f"{wording.code(parts[-1])} is built on {self.quoted(sites[0])}."

    def settings_equal_to(self, value: int, about: str) -> list[str]:
        """The settings with this value whose names have most in common with `about`."""
        words = _words(about)

        def affinity(name: str) -> float:
            own = _words(name.rpartition(".")[2])
            return len(own & words) + bool(own & _SIZE_WORDS) / 2

        names = [name for name, each in self._settings.items() if each == value]
        best = max(map(affinity, names), default=0)
        # A small number equals many settings by chance.
        if not best and (value <= 8 or len(names) > 2):
            return []
        chosen: dict[str, str] = {}
        for name in names:
            if affinity(name) == best:
                chosen.setdefault(name.rpartition(".")[2], name)
        return list(chosen.values())[:3]

    @cached_property
    def _settings(self) -> dict[str, int]:
        found = dict(_flatten(self.section("config").get("config"), ""))
        found |= self.clues.get("settings") or {}
        for frame in self.user_frames:
            for local in frame["locals"]:
                is_setting = local["name"].isupper() or _words(local["name"]) & _SIZE_WORDS
                if is_setting and type(local.get("value")) is int:
                    found.setdefault(local["name"], local["value"])
        return found

    def _user_sites(self) -> list[Json]:
        return [{"file": frame["file"], "line": frame["line"]} for frame in self.user_frames]


_SIZE_WORDS = frozenset(
    {"n", "num", "size", "max", "dim", "len", "length", "count", "vocab", "class"}
)


def _words(name: str) -> set[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return {re.sub(r"(?<=ss)es$|(?<!s)s$", "", word.lower()) for word in words}


def _flatten(settings: Any, prefix: str) -> Iterator[tuple[str, int]]:
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from _flatten(value, f"{prefix}.{key}" if prefix else str(key))
    elif type(settings) is int:
        yield prefix, settings


def _chain(error: Json | None) -> Iterator[Json]:
    """An error and those it was raised from. One that merely came before is no part of it."""
    while error is not None:
        yield error
        error = error.get("cause") or (error.get("context") if _only_relays(error) else None)


def _only_relays(error: Json) -> bool:
    return bool(error["type"] == "SystemExit")


def _code(frame: Json) -> str:
    context = frame.get("context")
    return SourceContext(**context).at(frame["line"]) if context else ""
