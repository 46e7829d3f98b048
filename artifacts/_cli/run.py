"""`artifacts run`: run a script or any command, and export a bundle if it fails."""

import argparse
import os

from .._collector import arguments
from .._export.plan import Plan
from .._launcher import program
from .._launcher.command import Launch
from .._launcher.starting import run_script
from .._scene.scene import Options
from .._storage.layout import DEFAULT_DIRECTORY
from ..errors import ArtifactsError


class _ForTheScript(argparse.Action):
    """deepspeed and torch.distributed.launch put it first among their program's arguments."""

    def __call__(self, _parser: object, args: object, value: object, name: object = None) -> None:
        setattr(args, self.dest, f"{name}={value}")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "artifacts run [OPTIONS] (SCRIPT | -m MODULE | [--] COMMAND) [ARGS...]"
    add = parser.add_argument
    add("--output", metavar="DIR", help=f"where bundles go (default: {DEFAULT_DIRECTORY})")
    add("--always", action="store_true", help="export a healthy run too")
    add(
        "--check", action="store_true", help="also look for bugs that raise nothing; always exports"
    )
    add(
        "--silence",
        action="append",
        default=[],
        metavar="ID",
        help="leave out the warnings with this id, for something that you meant; may repeat",
    )
    add("--no-replay", action="store_true", help="write no scripts that repeat the failed step")
    add("--no-graphs", action="store_true", help="do not trace the model")
    add("--sync", action="store_true", help="on a GPU, read gradients before each update")
    add("--checksums", action="store_true", help="put the model's checksum into the lock")
    add(
        "--hang-timeout",
        type=float,
        metavar="S",
        help="stop the script after S seconds without progress, and export its stacks",
    )
    add(
        "--redact",
        action="append",
        default=[],
        metavar="PATTERN",
        help="also remove text that matches this regular expression; may repeat",
    )
    add(
        "--time-budget",
        type=float,
        default=Options.time_budget,
        metavar="S",
        help="seconds for each piece of work that runs your code again (default: %(default)g)",
    )
    add(
        "--max-tensor-mb",
        type=float,
        default=Options.max_tensor_mb,
        metavar="N",
        help="the most tensor data that the replay may save (default: %(default)g)",
    )
    add("--local_rank", "--local-rank", action=_ForTheScript, help=argparse.SUPPRESS)
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("script", nargs=argparse.REMAINDER, help="the script or command, and its arguments")


def run(args: argparse.Namespace) -> int:
    options = arguments.options(
        graphs=not args.no_graphs,
        replay=not args.no_replay,
        always=args.always,
        sync=args.sync,
        checksums=args.checksums,
        time_budget=arguments.amount("--time-budget", args.time_budget),
        max_tensor_mb=arguments.amount("--max-tensor-mb", args.max_tensor_mb, may_be_zero=True),
        redact=args.redact,
        check=args.check,
        silence=args.silence,
    )
    if args.hang_timeout is not None:
        arguments.amount("--hang-timeout", args.hang_timeout)
    plan = Plan.create(args.output or DEFAULT_DIRECTORY, options)
    plan.command, launch = _choose(args.module, args.script)
    if args.local_rank:
        plan.command.insert(2 if plan.command[0] == "-m" else 1, args.local_rank)
    status = run_script(plan, args.hang_timeout, launch)
    if os.name != "posix":
        return status

    from .._launcher.supervisor.supervisor import exit_like

    return exit_like(status)


def _choose(module: list[str] | None, script: list[str]) -> tuple[list[str], Launch]:
    if module is not None:
        # argparse ends an option's values at a `--`, which belongs to the module.
        if not module:
            raise ArtifactsError("-m needs the name of a module to run")
        return ["-m", *module, *script], Launch()
    if script[:1] == ["--"]:
        script = script[1:]
    if not script:
        raise ArtifactsError("give a script or command to run, or -m and a module")
    return program.choose(script)
