"""Does once what each export in a process, or in its forks, would do again with the same result.

A new interpreter has none of this, so the tests that start one cover the cold path. The fork
server runs this file without importing it, so it imports nothing from `support`.
"""

import dataclasses
import linecache
import os
import sys

import executing

_LONG_FILE_LINES = 100
# Those on the stack of most failures.
_TORCH_SOURCES = (
    "torch._tensor",
    "torch.autograd",
    "torch.autograd.graph",
    "torch.nn.functional",
    "torch.nn.modules.container",
    "torch.nn.modules.conv",
    "torch.nn.modules.linear",
    "torch.nn.modules.loss",
    "torch.nn.modules.module",
    "torch.nn.modules.sparse",
    "torch.utils.data.dataloader",
)


def warm_up():
    share_syntax_trees()
    for name in filter(sys.modules.__contains__, _TORCH_SOURCES):
        filename = sys.modules[name].__file__
        executing.Source(filename, linecache.getlines(filename))
    linecache.clearcache()
    _generate_converters()
    _fill_tables()
    _share_environment_report()


def share_syntax_trees():
    """An export lets go of the files that it parsed, and the next one parses them again."""
    parse, parsed = executing.Source.__init__, {}

    def parse_once(source, filename, lines):
        key = filename, "".join(lines)
        if key in parsed:
            vars(source).update(parsed[key])
            return
        parse(source, filename, lines)
        if len(lines) > _LONG_FILE_LINES:
            parsed[key] = dict(vars(source))

    executing.Source.__init__ = parse_once


def _generate_converters():
    from artifacts._records.convert import _converter

    for name, module in list(sys.modules.items()):
        if name.startswith("artifacts._records."):
            for kind in filter(dataclasses.is_dataclass, vars(module).values()):
                _converter.get_unstructure_hook(kind)
                _converter.get_structure_hook(kind)


def _fill_tables():
    from artifacts._diagnosis.knowledge import tables
    from artifacts._values.redaction import credential_files

    tables.changes()
    tables.distributions_of("yaml")
    credential_files._compiled()


def _share_environment_report():
    """Some thirty programs make it. A fork with other packages or another PATH makes its own."""
    from artifacts._containment import Unavailable
    from artifacts._host.installed import installed_packages
    from artifacts._sections.environment import collect_env

    packages, path, start = installed_packages(), os.environ.get("PATH"), collect_env.start
    try:
        command, report = collect_env._command(packages), collect_env.report(packages)
    except Unavailable:
        return

    def start_unless_known(packages):
        if os.environ.get("PATH") == path:
            collect_env._reports[os.getpid(), command] = report
        return start(packages)

    collect_env.start = start_unless_known
