"""A disk that fills up during an export moves the bundle, and everybody follows it."""

import os
import tempfile
from pathlib import Path

import pytest
from support import write
from support.forks import without_torch
from support.runs import only_bundle

SCRIPT = """
    import os, signal, sys
    from artifacts._export import stages

    write_sections = stages.write_sections

    def on_a_full_disk(sections, scene, writer, progress):
        stages.write_sections = write_sections
        (writer.path / ".partial").symlink_to("/dev/full")
        write_sections(sections, scene, writer, progress)
        if sys.argv[1] == "die":
            os.kill(os.getpid(), signal.SIGKILL)

    stages.write_sections = on_a_full_disk
    raise ValueError("no")
"""


@pytest.mark.parametrize("then", ["live", "die"])
def test_the_user_and_the_supervisor_hear_of_the_move(tmp_path, then):
    if not (os.path.exists("/dev/full") and os.access("/dev/shm", os.W_OK)):
        pytest.skip("needs /dev/full and /dev/shm")
    if os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_disk:
        result = without_torch.run(write("train.py", SCRIPT), then, env={"TMPDIR": other_disk})
        (directory,) = Path(other_disk).glob("artifacts-*")
        bundle = only_bundle(directory)
        assert bundle.manifest["complete"] == (then == "live") and bundle.has("index.html")
        assert result.stderr.count(f"the bundle goes to {bundle.path}") == 1
    assert os.listdir(".artifacts") == []
