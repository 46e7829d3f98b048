"""A failure is zipped, its folder deleted, and the printed command brings it back elsewhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, cli, python, write
from support.forks import with_torch, without_torch
from support.projects import git, make_repository
from support.restoring import bundle_of

PROJECT = {
    ".project-root": "",
    "conf/run.yaml": "width: 3\napi_key: x8Fq2LmZ90ab\n",
    "conf/more settings.py": "batch = 4\n",
    "src/app/__init__.py": "",
    "src/app/sizes.py": "def check(width, batch):\n    assert width * batch != 12, 'twelve'\n",
    "src/app/train.py": """
        import pathlib, sys, yaml
        from app.sizes import check
        from shared import SCALE

        root = next(p for p in pathlib.Path(__file__).parents if (p / ".project-root").exists())
        with open(sys.argv[1]) as file:
            config = yaml.safe_load(file)
        exec((root / "conf/more settings.py").read_text())
        check(config["width"] * SCALE, batch)
    """,
}


def pasted(printed):
    """Runs the last command that was printed."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    options = {"env": {**os.environ, "PATH": path}, "timeout": PATIENCE, "text": True}
    return subprocess.run(printed.splitlines()[-1], shell=True, capture_output=True, **options)


@pytest.mark.parametrize("with_git", [False, True])
def test_a_package_with_configs_fails_alike_in_another_home(tmp_path, with_git):
    home, archive = tmp_path / "ada", tmp_path / "sent.zip"
    project, options = home / "work/project", []
    if with_git:
        make_repository(project, PROJECT | {"src/app/sizes.py": "def check(*sizes): pass\n"})
        git("clone", "--quiet", project, "remote")
        options = ["--repo", "remote"]
    for name, text in PROJECT.items():
        write(project / name, text)
    write(home / "lib/shared.py", "import os\nSCALE = int(os.environ.get('SCALE', 2))\n")
    (project / "jobs").mkdir()
    variables = {"HOME": str(home), "PYTHONPATH": f"../src:{home}/lib", "SCALE": "1"}
    cli("run", "-m", "app.train", project / "conf/run.yaml", cwd=project / "jobs", env=variables)
    without_torch.cli("zip", "-o", archive, cwd=project / "jobs")
    shutil.rmtree(home)
    restored = without_torch.cli("restore", archive, "it's here", *options)
    assert restored.returncode == 0, restored.stdout + restored.stderr
    assert ("conf/run.yaml:2" in restored.stdout) != with_git
    assert pasted(restored.stdout).stdout.startswith("Failed alike: AssertionError: twelve")


def test_an_unseeded_model_fails_at_the_same_step():
    write("old/nets/tiny.py", "import torch\nnet = torch.nn.Embedding(50, 2)\n")
    script = """
        import torch
        from nets.tiny import net

        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        while True:
            net(torch.randint(51, [4])).sum().backward()
            optimizer.step()
    """
    write("old/train.py", script)
    with_torch.run("--no-replay", "--no-graphs", "train.py", cwd="old")
    without_torch.cli("zip", "-o", "../sent.zip", cwd="old")
    shutil.rmtree("old")
    without_torch.cli("restore", "sent.zip", "new")
    verdict = with_torch.cli("rerun", "../sent.zip", cwd="new").stdout
    assert verdict.startswith("Failed alike: IndexError")


def test_restoring_into_the_search_path_imports_neither_torch_nor_the_bundles_code():
    trap = f"open({os.path.abspath('ran')!r}, 'w')\n"
    names = ["app/__init__.py", "app/main.py", "encodings/koi8_r.py", "hashlib.py", "yaml.py"]
    source = dict.fromkeys(names, "# coding: koi8-r\n" + trap)
    bundle = bundle_of(source, command=["-m", "app.main"])
    os.mkdir("new")
    code = "import sys; sys.modules.update(torch=None, numpy=None)\n"
    code += "from artifacts._cli.main import main; sys.exit(main())"
    result = python("-c", code, "restore", bundle, ".", cwd="new")
    assert result.returncode == 0, result.stderr
    assert Path("new/yaml.py").exists()
    assert not Path("ran").exists()
