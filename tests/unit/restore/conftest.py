import pytest
from support.restoring import in_this_process


@pytest.fixture
def restore(capsys):
    return lambda bundle, *options, to="new": in_this_process(
        capsys, "restore", bundle, to, *options
    )


@pytest.fixture
def planned(capsys):
    """What a rerun would do, by the label of each line."""

    def plan(bundle, folder="new"):
        printed = in_this_process(capsys, "rerun", bundle, "--cwd", folder, "--dry-run")
        assert printed.status == 0, printed.err
        lines = (line.removeprefix("artifacts: ") for line in printed.err.splitlines())
        return dict(line.partition(": ")[::2] for line in lines)

    return plan
