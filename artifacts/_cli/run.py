"""`artifacts run`: run a script as `python` would, and export a bundle if it fails."""

import argparse
import os

from .._collector import arguments
from .._export.plan import Plan
from .._launcher.starting import run_script
from .._scene.scene import Options
from .._storage.layout import DEFAULT_DIRECTORY
from .._values.text import printable
from ..errors import ArtifactsError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "artifacts run [OPTIONS] (SCRIPT | -m MODULE) [ARGS...]"
    add = parser.add_argument
    add("--output", metavar="DIR", help=f"where bundles go (default: {DEFAULT_DIRECTORY})")
    add("--always", action="store_true", help="export a healthy run too")
    add("--no-replay", action="store_true", help="write no scripts that repeat the failed step")
    add("--no-graphs", action="store_true", help="do not trace the model")
    add("--sync", action="store_true", help="on a GPU, check each step's values at once")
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
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("script", nargs=argparse.REMAINDER, help="the script, and then its own arguments")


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
    )
    if args.hang_timeout is not None:
        arguments.amount("--hang-timeout", args.hang_timeout)
    plan = Plan.create(args.output or DEFAULT_DIRECTORY, options)
    plan.command = _script_command(args.module, args.script)
    status = run_script(plan, args.hang_timeout)
    if os.name != "posix":
        return status

    from .._launcher.supervisor.supervisor import exit_like

    return exit_like(status)


def _script_command(module: list[str] | None, script: list[str]) -> list[str]:
    if module is not None:
        # argparse ends an option's values at a `--`, which belongs to the module.
        if not module:
            raise ArtifactsError("-m needs the name of a module to run")
        return ["-m", *module, *script]
    if script[:1] == ["--"]:
        script = script[1:]
    if not script:
        raise ArtifactsError("give a script to run, or -m and a module")
    if not os.path.exists(script[0]):
        is_python = os.path.basename(script[0]).startswith("python")
        hint = "; leave out `python`" if is_python else ""
        raise ArtifactsError(printable(f"there is no script {script[0]}{hint}"))
    if not os.access(script[0], os.R_OK):
        raise ArtifactsError(printable(f"the script {script[0]} cannot be read"))
    return script
