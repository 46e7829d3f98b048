"""`artifacts rerun`: run a bundle's command on today's code, and say whether the fix worked."""

import argparse
import getpass
import os
import sys
from pathlib import Path

from .._collector import arguments
from .._containment import say
from .._records.environment import Environment
from .._report.terminal import render_notice
from .._rerun.command import Command, prepare
from .._rerun.running import Recorded, judge, rerun
from .._storage.bundle_data import BundleData
from .._storage.layout import DEFAULT_DIRECTORY
from .._storage.locate import BUNDLE_HELP, locate
from .._storage.reader import BundleReader
from .._values.text import one_line
from ..errors import ArtifactsError
from .printing import emit, say_warnings, some_of
from .trust import refuse_edited

FAILED = 1
INTERRUPTED = 130
_RECORDS = ("data/environment.json", "data/start.json", "data/failure.json")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", nargs="?", default=DEFAULT_DIRECTORY, metavar="BUNDLE", help=BUNDLE_HELP)
    add("--to-end", action="store_true", help="let the script go on once it is past the step")
    add("--cwd", metavar="DIR", help="the folder to run in (default: where the script is found)")
    add(
        "--secret",
        action="append",
        default=[],
        metavar="VALUE",
        help="the value of a redacted argument; repeat it for each, in order",
    )
    add("--output", metavar="DIR", help="keep the bundle of a new failure there")
    add(
        "--hang-timeout",
        type=float,
        metavar="S",
        help="stop the script after S seconds without progress (default: that of a hang's bundle)",
    )
    add("--dry-run", action="store_true", help="show the command, and run nothing")
    parser.epilog = (
        "This runs the command that the bundle names, so rerun only bundles that you trust. "
        "Exits 0 if the script got past the failure, 1 if it failed."
    )


def run(args: argparse.Namespace) -> int:
    if args.hang_timeout is not None:
        arguments.amount("--hang-timeout", args.hang_timeout)
    output = None if args.output is None else _output_directory(args.output)
    reader = locate(args.bundle)
    bundle = BundleData(reader)
    refuse_edited(reader, _RECORDS)
    _refuse_ranks(reader)
    recorded = Recorded(bundle)
    say_warnings(reader)
    command = prepare(bundle, args.cwd)
    _show_plan(command, recorded, bundle.environment or Environment())
    if args.dry_run:
        return 0
    secrets = _get_secrets(command.secret_names, args.secret)
    result = rerun(
        recorded,
        command,
        secrets=secrets,
        hang_timeout=args.hang_timeout or recorded.hang_timeout,
        stop_when_past=not args.to_end,
        output=output,
    )
    for path in result.kept:
        say(render_notice(BundleReader.open(path)).rstrip("\n"))
    for problem in result.progress.problems:
        say(f"artifacts: warning: {one_line(problem)}")
    if result.progress.reached_block is False:
        say("artifacts: warning: the script never opened the block that the failure was in")
    verdict = judge(recorded, result)
    emit(verdict.text)
    if verdict.is_interrupted:
        return INTERRUPTED
    return 0 if verdict.is_fine else FAILED


def _output_directory(name: str) -> Path:
    """Checked now, rather than after a run of hours."""
    path = Path(os.path.abspath(os.path.expanduser(arguments.directory(name))))
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ArtifactsError(f"cannot write to {one_line(name)}")
    return path


def _refuse_ranks(reader: BundleReader) -> None:
    ranks = (reader.manifest["run"] or {}).get("world_size")
    if isinstance(ranks, int) and ranks > 1:
        raise ArtifactsError(
            f"this bundle is from one of {ranks} ranks, and a rerun starts a single process; "
            "`artifacts restore` prints a command for all, and `artifacts replay` may still "
            "repeat its failed step"
        )


def _show_plan(command: Command, recorded: Recorded, environment: Environment) -> None:
    moved = f" (the run was in {command.recorded_folder})" if command.has_moved else ""
    say(f"artifacts: command: {command}")
    say(one_line(f"artifacts: folder: {command.folder}{moved}"))
    if command.import_paths:
        say(one_line(f"artifacts: added to PYTHONPATH: {os.pathsep.join(command.import_paths)}"))
    if not recorded.start.points:
        say("artifacts: warning: the bundle has no starting RNG state; unseeded draws will differ")
    elif recorded.block is not None:
        say(
            "artifacts: the RNG state is restored where the script calls `install()` or opens its "
            "`with` block; unseeded draws before that will differ"
        )
    if recorded.step is None and recorded.ending and recorded.ending.step:
        say("artifacts: the failure's step cannot be found again, so the script runs to its end")
    # Scripts set many of these themselves, so only those that are set now can be compared.
    home = os.path.expanduser("~")
    changed = [
        name
        for name, value in environment.variables.items()
        if name != "PYTHONHASHSEED"
        and os.environ.get(name, value) not in (value, str(value).replace("~", home))
    ]
    if changed:
        say(f"artifacts: these variables differ from the run's: {some_of(changed)}")


def _get_secrets(names: list[str], given: list[str]) -> list[str]:
    if len(given) > len(names):
        raise ArtifactsError(
            f"--secret was given {len(given)} time(s), for {len(names)} redacted value(s)"
        )
    missing = names[len(given) :]
    if missing and not (sys.stdin and sys.stdin.isatty()):
        raise ArtifactsError(
            f"the value of {some_of(missing)} was redacted, and there is no terminal to ask on; "
            "give each with --secret VALUE, in order"
        )
    try:
        return [*given, *(getpass.getpass(f"Value of {name} (not shown): ") for name in missing)]
    except (EOFError, KeyboardInterrupt):
        say("")
        raise ArtifactsError("nothing was run: a redacted value was not given") from None
