"""Builds the folder: the commit, then the patch, then the bundle's own files on top."""

from __future__ import annotations

import platform
from itertools import count
from pathlib import Path, PurePosixPath

from .._records.environment import Environment
from .._records.git import Git
from .._records.start import Start
from .._rerun.command import NoProgram, prepare
from .._rerun.layout import RESTORE_FOLDER, Layout, source_files
from .._rerun.moving import Move
from .._storage.bundle_data import BundleData
from .._storage.layout import PATCH
from .._values.config.text_files import MAX_FILE_BYTES
from .._values.text import listed, one_line
from ..errors import ArtifactsError, BundleError
from . import commands, needs
from .checkout import MAX_PATCH_BYTES, Checkout, is_commit
from .content import is_copy_of, redacted_lines
from .copies import Copy, copies_in, place_of, refuse_too_much
from .destination import BadPlace, Destination, building
from .old_paths import OldPaths, lines_with_home
from .outcome import Outcome
from .requirements import read_requirements

_MOST_MARKERS = 10


def restore(bundle: BundleData, directory: str, repository: str | None) -> Outcome:
    refuse_too_much(bundle)
    layout = Layout.of(bundle)
    copies = copies_in(bundle, layout)
    has_commit = is_commit((bundle.git or Git()).commit)
    if repository is not None and not has_commit:
        reason = "" if bundle.git else f" ({bundle.why_missing('git')})"
        raise BundleError(one_line(f"the bundle names no commit{reason}; leave out --repo"))
    if repository is None and all(copy.content is None for copy in copies):
        reason = "" if bundle.source else f" ({bundle.why_missing('source')})"
        advice = "; --repo restores its commit" if has_commit else ""
        raise BundleError(one_line(f"the bundle holds no source or config{reason}{advice}"))
    with building(directory) as folder:
        work = _Restore(bundle, layout, folder)
        try:
            if repository is not None:
                work.check_out(repository)
            work.write(copies)
            folder.make_folder(layout.place(layout.cwd))
            work.add_install_command()
        except BadPlace as reason:
            raise BundleError(f"the run's folder cannot be restored: {reason}") from None
        work.add_run_command()
        work.add_what_is_lacking()
        return work.outcome


class _Restore:
    def __init__(self, bundle: BundleData, layout: Layout, folder: Destination) -> None:
        self._bundle, self._layout, self._folder = bundle, layout, folder
        self._project = layout.place(layout.root)
        self.outcome = Outcome(folder.path, str(self._project))
        self._had_home = any(entry["kind"] == "home folder" for entry in bundle.redactions)
        # The files that have, or may have, something of the bundle's in them.
        self._contents: dict[PurePosixPath, bytes] = {}
        # Those of them that are as the repository has them.
        self._committed: set[PurePosixPath] = set()
        # By a file's path from the project's root, why it may not be as it was in the run.
        self._lost_changes: dict[str, str] = {}

    def check_out(self, repository: str) -> None:
        git, reader = self._bundle.git or Git(), self._bundle.reader
        if (reader.size(PATCH) or 0) > MAX_PATCH_BYTES:
            raise BundleError(f"{PATCH} is larger than any that an export writes")
        checkout = Checkout(self._folder.make_folder(self._project))
        checkout.clone(repository, git.commit or "")
        patched, failed = checkout.apply(reader.read_bytes(PATCH) if reader.has(PATCH) else b"")
        self.outcome.commit, self.outcome.patched = git.commit, patched
        lost = dict.fromkeys(git.changed, "the bundle lacks its uncommitted changes")
        lost |= {name: f"its changes were not applied: {why}" for name, why in failed.items()}
        self._lost_changes = {name: lost[name] for name in lost.keys() - set(patched)}
        for place in (self._project / name for name in patched):
            self._contents[place] = self._folder.read(place, MAX_FILE_BYTES) or b""
        if git.note:
            self.outcome.notes.append(f"Uncommitted changes were not recorded: {git.note}.")
        if self._folder.size(self._project / ".gitmodules"):
            self.outcome.notes.append("Submodules were not fetched.")

    def write(self, copies: list[Copy]) -> None:
        known = [copy.old_path for copy in copies if copy.old_path and copy.content is not None]
        old_paths = OldPaths(Move(self._layout, self._folder.path), known)
        for copy in copies:
            try:
                self._write(copy, old_paths)
            except BadPlace as reason:
                self.outcome.not_restored.append(f"{copy.name}: {reason}")
                self.outcome.is_incomplete = True
        for name in (self._bundle.start or Start()).root_markers[:_MOST_MARKERS]:
            if self._folder.size(place := place_of(name, self._layout)) is None:
                self._folder.write(place, b"")
        lost = sorted(self._lost_changes.items())
        self.outcome.not_restored += [f"{name}: {reason}" for name, reason in lost]

    def _write(self, copy: Copy, old_paths: OldPaths) -> None:
        place, content, outcome = copy.place, copy.content, self.outcome
        if content is None:
            if self._folder.size(place) is None:
                self._lost_changes.pop(copy.name, None)
                raise BadPlace(copy.reason)
            return
        there = self._folder.read(place, MAX_FILE_BYTES)
        if copy.kind == "settings" and there is not None and copy.name not in self._lost_changes:
            return
        old_lines = old_paths.lines_in(content)
        if there is not None and is_copy_of(content, there) and not self._is_stale(copy):
            # A marker that the bundle's copy shares with the commit is the project's own text.
            if place not in self._contents:
                self._committed.add(place)
            content = there
        else:
            content = old_paths.moved(content) if old_paths.can_move else content
            self._folder.write(place, content)
            if old_paths.can_move:
                outcome.moved_paths += [f"{place}:{line}" for line in sorted(old_lines)]
                old_lines = set()
        if self._had_home and place not in self._committed:
            old_lines |= lines_with_home(content)
        outcome.old_paths += [f"{place}:{line}" for line in sorted(old_lines)]
        self._contents[place] = content
        self._lost_changes.pop(copy.name, None)
        outcome.restored["source" if copy.kind == "source" else "config"] += 1
        if copy.kind == "settings":
            outcome.notes.append(f"{place} was written anew from the run's recorded settings.")

    def _is_stale(self, copy: Copy) -> bool:
        """A change that was lost may have been to the very value that was redacted."""
        return copy.name in self._lost_changes and bool(redacted_lines(copy.content or b""))

    def add_install_command(self) -> None:
        requirements, ours = read_requirements(self._bundle), PurePosixPath(RESTORE_FOLDER)
        self._write_new(ours / ".gitignore", b"*\n")
        self.outcome.not_installed = requirements.left_out
        if not requirements.pins:
            return
        content = "".join(f"{pin}\n" for pin in requirements.pins).encode()
        path = self._write_new(ours / "requirements.txt", content)
        self.outcome.commands.append(commands.shell_line("pip", "install", "-r", path))
        if requirements.is_whole_environment:
            note = "The requirements list every package that was installed, imported or not."
            self.outcome.notes.append(note)

    def _write_new(self, place: PurePosixPath, content: bytes) -> Path:
        """Under another name, if the project has a file of this one."""
        places = (place.with_name(f"{number or ''}{place.name}") for number in count())
        free = next(each for each in places if not (self._folder.path / each).exists())
        self._folder.write(free, content)
        return self._folder.path / free

    def add_run_command(self) -> None:
        bundle, outcome = self._bundle, self.outcome
        try:
            command = prepare(bundle, str(self._folder.path))
        except NoProgram as missing:
            command = missing.tried[0]
            program = " ".join(command.words[: 2 if command.words[0] == "-m" else 1])
            outcome.notes.append(f"What was run, {program}, is not in the folder or installed.")
        except ArtifactsError as reason:
            outcome.notes.append(f"There is no command to run: {reason}.")
            return
        outcome.commands.append(commands.run_command(bundle, command))
        is_rerun = not commands.launcher(bundle) and commands.world_size(bundle) == 1
        how = "`rerun` asks for it, or takes --secret VALUE" if is_rerun else "edit the command"
        outcome.redacted += [f"argument {name}: {how}" for name in command.secret_names]
        if not is_rerun and not commands.launcher(bundle):
            outcome.notes.append(
                f"The run had {commands.world_size(bundle)} ranks. Unless the script starts them "
                "itself, put your launcher before `artifacts run`."
            )

    def add_what_is_lacking(self) -> None:
        bundle, outcome = self._bundle, self.outcome
        outcome.needed = list(needs.needed_files(bundle, self._layout, self._folder))
        outcome.hub = needs.hub_repositories(bundle)
        outcome.redacted[:0] = [
            f"{place}:{line}"
            for place in sorted(self._contents.keys() - self._committed)
            for line in redacted_lines(self._contents[place])
        ]
        outcome.redacted += [f"variable {name}" for name in needs.redacted_variables(bundle)]
        outcome.variables = needs.variables_looked_up(bundle, self._contents.values())
        if bundle.files_read is None:
            outcome.notes.append(
                "The bundle does not list the files that the run read, so configs and data that "
                "are not named here may be needed too."
            )
        if edited := [file.path for file in source_files(bundle) if file.changed_since_import]:
            outcome.notes.append(
                f"Edited during the run, and restored as edited: {listed(edited)}."
            )
        python = (bundle.environment or Environment()).python
        if python and python.split(".")[:2] != list(platform.python_version_tuple()[:2]):
            outcome.notes.append(
                f"The run had Python {python}; this is {platform.python_version()}."
            )
        git = bundle.git or Git()
        absent = [name for name in git.untracked if self._folder.size(self._project / name) is None]
        if outcome.commit and absent:
            outcome.notes.append(f"Never committed, and not in the bundle: {listed(absent)}.")
        if outcome.commit is None and is_commit(git.commit):
            source = commands.suggested_remote(bundle)
            outcome.notes.append(
                f"For the whole project at commit {(git.commit or '')[:12]}, restore with "
                f"--repo {commands.shell_line(source) if source else 'PATH_OR_URL'}"
            )
