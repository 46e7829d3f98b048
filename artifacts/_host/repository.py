"""Asks git about a checkout. Nothing here writes to it or takes the index lock."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .._containment import Unavailable
from .child import Child, Output

# Untracked files count as changes only if they are code: a run's own outputs must not.
SOURCE_SUFFIXES = (
    *(".py", ".pyi", ".pyx", ".pxd", ".sh"),
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"),
)
_SECONDS = 10.0
_MAX_LISTING_BYTES = 4 * 2**20
# Set inside hooks. They would point every question at the same repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_LITERAL_PATHSPECS")
_DATED_COMMIT = re.compile(r"commit (\w+)\s*(\d{4}-\d\d-\d\d)?")
_WEB_LOGIN = re.compile(r"^((?:\w+\+)?https?://)[^/]*@")


def without_login(url: str) -> str:
    """A token often stands where the user name would."""
    return _WEB_LOGIN.sub(r"\1", url)


def git_variables() -> dict[str, str]:
    """For a git that works on the folder that it is given, and answers in English."""
    return {k: v for k, v in os.environ.items() if k not in _LOCATION_VARIABLES} | {"LC_ALL": "C"}


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def containing(cls, path: str | os.PathLike[str]) -> "Repository":
        """Raises Unavailable without git, or outside a checkout."""
        try:
            start = Path(path).absolute()
        except OSError:
            raise Unavailable("the working directory was deleted") from None
        folder = start.parent if os.path.isfile(start) else start
        found = cls(folder)._required("rev-parse", "--show-toplevel")
        return cls(Path(os.fsdecode(found.content).removesuffix("\n")))

    def commit(self) -> str | None:
        return self.dated_commit()[0]

    def dated_commit(self) -> tuple[str | None, str | None]:
        """HEAD, and the day on which it was authored."""
        # Unlike `git log`, this heeds none of the user's settings for display.
        answer = self._line("rev-list", "-1", "--encoding=UTF-8", "--format=%ai", "HEAD", "--")
        found = _DATED_COMMIT.match(answer or "")
        return (found[1], found[2]) if found else (None, None)

    def branch(self) -> str | None:
        return self._line("symbolic-ref", "--quiet", "--short", "HEAD")

    def remotes(self) -> dict[str, str]:
        listing = self._run("config", "--null", "--get-regexp", r"^remote\..*\.url$").content
        entries = (entry.partition("\n") for entry in listing.decode(errors="replace").split("\0"))
        return {
            key[len("remote.") : -len(".url")]: without_login(url) for key, _, url in entries if key
        }

    def changed_files(self) -> list[str]:
        """Tracked files that differ from the commit, staged or not."""
        status = self._required(
            *("status", "--porcelain", "-z", "--no-renames"),
            *("--untracked-files=no", "--ignore-submodules=untracked"),
        )
        return [entry[3:] for entry in _entries(status)]

    def untracked_source(self) -> list[str]:
        listing = self._required(
            *("ls-files", "-z", "--others", "--exclude-standard"),
            *("--exclude=site-packages/", "--exclude=.ipynb_checkpoints/", "--"),
            *(f"*{suffix}" for suffix in SOURCE_SUFFIXES),
        )
        return [name for name in _entries(listing) if name.endswith(SOURCE_SUFFIXES)]

    def patch(
        self, commit: str | None, max_bytes: int, *, context: int = 3, paths: Iterable[str] = ()
    ) -> Output:
        """Of all files, unless `paths` names some."""
        base = commit or self._line("hash-object", "-t", "tree", "--stdin") or "HEAD"
        # Unlike `git diff`, this neither refreshes the index nor heeds the user's diff settings.
        return self._required(
            *("-c", f"core.bigFileThreshold={max_bytes // 2}"),
            *("diff-index", f"--unified={context}", "--no-ext-diff", "--no-textconv"),
            *("--no-color", base, "--"),
            *(f":(literal){path}" for path in paths),
            max_bytes=max_bytes,
        )

    def _line(self, *arguments: str) -> str | None:
        output = self._run(*arguments)
        return None if output.error is not None else output.content.decode(errors="replace").strip()

    def _required(self, *arguments: str, max_bytes: int = _MAX_LISTING_BYTES) -> Output:
        output = self._run(*arguments, max_bytes=max_bytes)
        if output.error is None:
            return output
        if "not a git repository" in output.error:
            raise Unavailable("not in a git repository")
        raise Unavailable("git: " + output.error.partition("\n")[0].removeprefix("fatal: "))

    def _run(self, *arguments: str, max_bytes: int = _MAX_LISTING_BYTES) -> Output:
        variables = git_variables() | {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
        command = ["git", "-C", str(self.root), "-c", "core.fsmonitor=", *arguments]
        return Child("git", command, variables).finish(_SECONDS, max_bytes)


def _entries(listing: Output) -> list[str]:
    # What follows the last NUL is nothing, or an entry that was cut.
    return [os.fsdecode(entry) for entry in listing.content.split(b"\0")[:-1]]
