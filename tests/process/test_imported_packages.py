"""requirements-imported.txt of a fresh interpreter, where the export's own imports are new."""

import pytest
from support import cli, write
from support.projects import install
from support.runs import only_bundle


@pytest.mark.parametrize("ending", ["raise ValueError", "os._exit(3)"])
def test_the_runs_imports_are_listed_and_the_exports_are_not(tmp_path, ending):
    for name, text in {"front": "import optional", "optional": "", "idle": ""}.items():
        write(install(tmp_path / "deps", name, "1.0+cu128") / "RECORD", f"{name}.py,,\n")
        write(f"deps/{name}.py", text)
    write("train.py", f"import os, sys, psutil\nsys.path.append('deps')\nimport front\n{ending}")

    cli("run", "train.py")

    lines = only_bundle().read_text("requirements-imported.txt").splitlines()
    names = {line.partition("==")[0] for line in lines if line[:1] not in "#"}
    assert names == {"front", "optional", "psutil"}
    assert "front==1.0" in lines
