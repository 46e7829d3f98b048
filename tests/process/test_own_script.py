"""What the sections read from the process itself: its script, its packages and its crash."""

import json
import signal
import sys
from pathlib import Path

import pytest
from support import needs_pip, python, write
from support.scenes import scene_of

from artifacts._launcher.supervisor.stacks import parse_stacks
from artifacts._records.source import SourceFile
from artifacts._sections import packages


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_real_crash_gives_each_thread_with_source():
    script = write(
        "données/tr ain.py",
        """
        import faulthandler, os, resource, threading
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        def étape():
            os.abort()
        étape()
        """,
    )
    result = python(script)
    assert result.returncode == -signal.SIGABRT
    other, current = sorted(
        parse_stacks(result.stderr, Path.cwd()), key=lambda stack: stack.current
    )
    frame = current.frames[-1]
    assert (frame.file, frame.line, frame.function) == ("données/tr ain.py", 6, "étape")
    assert frame.context.lines[5] == "    os.abort()"
    assert frame.user
    assert not any(frame.user for frame in other.frames)


@needs_pip
def test_the_pins_are_those_of_pip_freeze():
    by_pip = python("-m", "pip", "freeze", "--exclude-editable").stdout.splitlines()
    pins = {line for line in by_pip if "==" in line and not line.startswith("#")}
    ours = packages.capture(scene_of()).files["requirements.txt"]
    assert pins and pins <= set(ours.splitlines())


REPORT_OWN_STATE = """
import json, os, pathlib
from artifacts._sections.source import section as source_section
from artifacts._scene.scene import Options, Scene
from artifacts._host.user_files import find_project_root
from artifacts._values.redaction.redactor import Redactor
{}
record = source_section.capture(Scene(Options(), Redactor(), find_project_root())).data
print(json.dumps([vars(file) for file in record.files]))
"""


def files_seen_by_script(action):
    result = python(write("app/main.py", REPORT_OWN_STATE.format(action)))
    assert result.returncode == 0, result.stderr
    return [SourceFile(**file) for file in json.loads(result.stdout)]


@pytest.mark.parametrize(
    ("action", "changed"),
    [("", False), ("import time; time.sleep(0.1); open(__file__, 'a').write('# new')", True)],
)
def test_edit_of_the_running_script_is_flagged(action, changed):
    (entry,) = files_seen_by_script(action)
    assert (entry.path, entry.changed_since_import) == ("app/main.py", changed)


@pytest.mark.skipif(sys.platform == "win32", reason="the working directory cannot be deleted")
def test_deleted_working_directory_loses_no_source():
    (entry,) = files_seen_by_script("os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')")
    assert entry.stored == "source/main.py"
