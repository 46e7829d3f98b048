"""Picks the verb. Each verb's module has `configure(parser)` and `run(args) -> exit code`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .._containment import say
from .._own_imports.scope import own_imports
from .._values.text import one_line
from .._version import __version__
from ..errors import ArtifactsError

BAD_INPUT = 2
VERBS = {
    "demo": "fail a small training run and export its bundle",
    "run": "run a script or command, and export a bundle if it fails",
    "list": "list the bundles in an output directory",
    "show": "print what a bundle says",
    "open": "open a bundle's report in the browser",
    "zip": "pack a bundle for sharing",
    "prune": "delete all but the newest bundles",
    "diff": "show what differs between two bundles",
    "hash": "print a config file's hash",
    "lock": "write a lock file for this environment",
    "verify": "check this environment against a lock file or bundle",
    "restore": "rebuild a run's working folder from its bundle (runs none of its code)",
    "replay": "repeat a bundle's failed step (runs code from the bundle)",
    "rerun": "run a bundle's command on today's code (runs the command in the bundle)",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, one_line(f"{self.prog}: {message}; see `{self.prog} --help`") + "\n")


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen verb is imported, so that no verb pays for another's libraries."""
    parser = _Parser(
        prog="artifacts", description="Export, read and share debug bundles of PyTorch runs."
    )
    parser.add_argument("--version", action="version", version=f"artifacts {__version__}")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in VERBS.items():
        verb_parser = verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            verb = import_module(f".{name}", __package__)
            verb.configure(verb_parser)
            verb_parser.set_defaults(run_verb=verb.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # deepspeed puts this before the verb.
    if arguments[1:2] == ["run"] and arguments[0].startswith(("--local_rank=", "--local-rank=")):
        arguments[:2] = ["run", arguments[0]]
    try:
        with own_imports():
            args = build_parser(arguments[0] if arguments else None).parse_args(arguments)
            return int(args.run_verb(args))
    except ArtifactsError as error:
        say(f"artifacts: {error}")
        return BAD_INPUT
    except BrokenPipeError:
        # `artifacts show | head`: keep Python's flush at exit from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
