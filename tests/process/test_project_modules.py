"""A project's modules that have the names of libraries: we never run them, and it keeps them."""

import os
import sys
from pathlib import Path

import numpy
import pytest
from support import TIME_BUDGET, cli, needs_pip, python, write
from support.runs import only_bundle

from artifacts._own_imports.search_path import SearchPath

TRAP = "open({log!r}, 'a').write(__name__ + ' ')\nOWNER = 'project'\n"
# Unlike `python -m artifacts`, this has Python itself import nothing through the project.
COMMAND = "import sys; from artifacts._cli.main import main; sys.exit(main())"
SHOWING_AN_ERROR = "import ast, tokenize, traceback" if sys.version_info >= (3, 13) else "pass"
NOTE_NAMES = """
import sys
class Notes:
    def find_spec(self, name, *_):
        asked.add(name.partition(".")[0])
asked = set(sys.modules)
sys.meta_path.insert(0, Notes())
exec(sys.argv[1])
print(*asked)
"""


def set_traps(folder, *, left_to="pass"):
    """One for each library, and each that might be tried, but for those that `left_to` needs."""
    names = {*sys.stdlib_module_names, "chardet", "optree", "tabulate", "triton", "ujson"}
    for library_folder in SearchPath().library_folders:
        if os.path.isdir(library_folder):
            names.update(name.partition(".")[0] for name in os.listdir(library_folder))
    names -= {*python("-c", NOTE_NAMES, left_to).stdout.split(), "artifacts"}
    for name in names:
        if name.replace("-", "_").isidentifier():
            write(Path(folder, f"{name}.py"), TRAP.format(log=os.path.abspath("sprung.txt")))


def sprung():
    return Path("sprung.txt").read_text().split() if Path("sprung.txt").exists() else []


def whole_bundle():
    bundle = only_bundle()
    assert bundle.manifest["complete"] and bundle.has("index.html")
    assert "failed" not in {entry["status"] for entry in bundle.manifest["sections"].values()}
    return bundle


@pytest.mark.parametrize(
    ("code", "error"), [("{}['lr']", "KeyError"), ("import os; os._exit(4)", "os._exit")]
)
def test_neither_the_launcher_nor_the_supervisor_runs_a_projects_module(code, error):
    set_traps(".", left_to=SHOWING_AN_ERROR)
    write("train.py", code)
    result = python("-c", COMMAND, "run", "train.py", env={"PYTHONPATH": os.getcwd()})
    assert sprung() == [], result.stderr
    assert whole_bundle().data("failure")["type"] == error


@pytest.mark.parametrize(
    "code",
    [
        "import artifacts\nartifacts.install(config='run.toml')\n1 / 0",
        "from artifacts import DebugArtifacts\nwith DebugArtifacts(config='run.yaml'): 1 / 0",
        "import artifacts.integrations.lightning, artifacts.experiment, artifacts.rng\n"
        "artifacts.ExperimentLock.capture('first').save('lock.yaml')\n"
        "artifacts.export(exception=ZeroDivisionError()).zip('shared.zip')",
    ],
)
def test_the_python_api_runs_none_and_leaves_the_script_its_own(code):
    set_traps(".", left_to=SHOWING_AN_ERROR)
    write("run.toml", "lr = 0.1")
    write("run.yaml", "lr: 0.1")
    afterwards = "import json, yaml, secrets; print(json.OWNER, yaml.OWNER, secrets.OWNER)"
    write("train.py", f"import atexit\natexit.register(exec, {afterwards!r}, globals())\n{code}")
    result = python("train.py")
    assert result.stdout == "project project project\n", result.stderr
    assert sprung() == ["json", "yaml", "secrets"]
    assert whole_bundle().data("failure")["type"] == "ZeroDivisionError"


@pytest.mark.slow
def test_torch_and_the_replays_check_run_none_on_our_behalf():
    code = "import torch; torch.nn.Bilinear(3, 3, 1)(torch.ones(2, 3), torch.ones(2, 3))"
    set_traps("lib", left_to=f"{code}; {SHOWING_AN_ERROR}")
    write("train.py", code.replace("(2, 3))", "(2, 5))"))
    os.mkdir("tmp")
    variables = {"PYTHONPATH": os.path.abspath("lib"), "TMPDIR": os.path.abspath("tmp")}
    result = python("-c", COMMAND, "run", "--time-budget", TIME_BUDGET, "train.py", env=variables)
    assert sprung() == [], result.stderr
    assert whole_bundle().data("replay")["verdict"] == "reproduced"
    assert not list(Path("tmp").glob("artifacts-*"))


@needs_pip
def test_pip_is_started_without_the_project():
    set_traps(".")
    write("requirements.txt", "dist/pyyaml-99.0-py3-none-any.whl\n")
    python("-c", COMMAND, "lock", "-o", "lock.yaml")
    result = python("-c", COMMAND, "verify", "lock.yaml", env={"PYTHONPATH": os.getcwd()})
    assert "requires pyyaml==99.0" in result.stdout, result.stderr
    assert sprung() == []


def test_under_the_launcher_a_script_gets_its_own_of_what_we_had_loaded():
    for name in ("token", "signal", "random", "json/__init__", "json/decoder", "html/__init__"):
        write(f"project/{name}.py", "OWNER = 'project'")
    write(
        "project/train.py",
        """
        import html, json.decoder, random, signal, token
        print({module.OWNER for module in (html, json, json.decoder, random, signal, token)})
        raise LookupError("no split")
        """,
    )
    assert cli("run", "project/train.py").stdout == "{'project'}\n"
    assert whole_bundle().data("failure")["message"] == "no split"


def test_during_an_export_each_importer_gets_its_own():
    for name in ("decimal", "fractions", "statistics", "yaml", "my_layers"):
        write(f"{name}.py", f"print('ran {name}')\nclass Own: ...")
    write(
        "train.py",
        """
        import builtins, importlib, pickle, sys, threading
        import decimal, statistics
        import artifacts
        from artifacts._sections import git

        def import_again_and_again():
            while not is_over.wait(0.001):
                import statistics as by_statement
                seen.update([by_statement, importlib.import_module("statistics")])

        def import_late():
            import yaml
            print(yaml.Own.__module__)

        def run_by_the_export(scene, capture=git.capture):
            import fractions
            print(fractions.Own.__module__, importlib.import_module("my_layers").Own.__module__)
            print(type(pickle.loads(pickle.dumps(decimal.Own()))) is decimal.Own)
            thread = threading.Thread(target=import_late)
            thread.start(), thread.join()
            return capture(scene)

        git.capture = run_by_the_export
        is_over, seen = threading.Event(), {statistics}
        threading.Thread(target=import_again_and_again).start()
        before = (builtins.__import__, sys.meta_path[:])
        try:
            artifacts.export(config={"lr": 0.1})
        finally:
            is_over.set()
        print(seen == {statistics}, sys.modules["decimal"] is decimal)
        print((builtins.__import__, sys.meta_path) == before)
        """,
    )
    result = python("train.py")
    assert result.stdout.splitlines() == [
        *("ran decimal", "ran statistics", "ran fractions", "ran my_layers"),
        *("fractions my_layers", "True", "ran yaml", "yaml", "True True", "True"),
    ], result.stderr
    whole_bundle()


@pytest.mark.skipif(numpy.__version__ < "2", reason="NumPy 1 loads its generators at once")
def test_libraries_that_read_sys_modules_work_although_the_script_has_loaded_its_own():
    for name in ("psutil", "secrets"):
        write(f"{name}.py", "OWNER = 'project'")
    write(
        "train.py",
        """
        import psutil, secrets, sys, numpy, artifacts
        artifacts.export(exception=ValueError())
        print(sys.modules["secrets"].OWNER, "numpy.random" in sys.modules)
        """,
    )
    result = python("train.py")
    assert result.stdout == "project True\n", result.stderr
    whole_bundle()


def test_a_library_outside_site_packages_is_told_from_the_files_beside_it(monkeypatch, tmp_path):
    write("project/vendor/yaml/__init__.py", "")
    write("project/vendor/pyyaml-6.0.dist-info/RECORD", "yaml/__init__.py,,\n")
    write("project/vendor/jinja2.py", "")
    write("project/vendor/torch/__init__.py", "")
    write("project/vendor/unheard_of/__init__.py", "")
    write("builds/home_made/__init__.py", "")
    write("builds/wave/__init__.py", "")
    monkeypatch.chdir("project")
    monkeypatch.syspath_prepend(tmp_path / "project/vendor")
    monkeypatch.syspath_prepend(tmp_path / "builds")
    strays = SearchPath().stray_libraries()
    assert {name for name in strays if strays[name].startswith(str(tmp_path))} == {
        *("yaml", "torch", "home_made")
    }
    assert SearchPath().contested({"yaml", "jinja2", "torch", "wave"}) == {"jinja2", "wave"}
