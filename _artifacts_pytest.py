"""The `--debug-artifacts` option. Every pytest run loads this, so the work lives elsewhere.

It lies outside the package because the project under test may have an `artifacts` of its own.
"""

from __future__ import annotations

import pytest

__all__: list[str] = []

_FLAG = "--debug-artifacts"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("reporting").addoption(
        _FLAG,
        nargs="?",
        const="",
        metavar="DIR",
        help=f"export a bundle for each failed test, to .artifacts or, with {_FLAG}=DIR, to DIR",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    """In `--debug-artifacts tests/`, argparse would take the tests for DIR."""
    if _FLAG in args:
        args[:] = [f"{_FLAG}=" if each == _FLAG else each for each in args]
        # The first conftest files are looked for in these.
        early_config.known_args_namespace.file_or_dir = parser.parse_known_args(args).file_or_dir


def pytest_configure(config: pytest.Config) -> None:
    directory = config.getoption(_FLAG)
    if directory is None:
        return
    given = [str(each) for each in config.invocation_params.args]
    if directory and (_FLAG, directory) in zip(given, given[1:]):  # noqa: B905, RUF007
        # We were loaded from a conftest file, too late for the hook above.
        raise pytest.UsageError(f"write {_FLAG}=DIR, or put {_FLAG} after {directory}")
    try:
        from artifacts.integrations._failed_tests import FailedTests
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("artifacts."):
            raise
        raise pytest.UsageError(f"{_FLAG}: another module named `artifacts` hides ours") from None

    config.pluginmanager.register(FailedTests(config, directory), "artifacts-failed-tests")
