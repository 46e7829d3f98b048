import os
import re
from pathlib import Path

import pytest
from support import write

from artifacts import ArtifactsError
from artifacts.experiment import build_work_dir_name, create_exp_dir


def test_scripts_with_one_base_name_do_not_collide():
    names = ["train.py", "a/utils.py", "b/c/utils.py", "lib/model.py"]
    create_exp_dir("runs/1", [write(name, name) for name in [*names, "train.py"]])
    scripts = Path("runs/1/scripts")
    saved = {
        p.relative_to(scripts).as_posix(): p.read_text() for p in scripts.rglob("*") if p.is_file()
    }
    assert saved == dict(zip([*names[:3], "model.py"], names, strict=True))


def test_debug_makes_nothing():
    create_exp_dir("runs", ["missing.py"], debug=True)
    assert os.listdir() == []


def test_a_missing_script_is_named_before_anything_is_made():
    with pytest.raises(ArtifactsError, match=r"missing\.py"):
        create_exp_dir("runs", ["missing.py"])
    assert os.listdir() == []


def test_the_name_takes_the_dataset_and_the_time():
    assert build_work_dir_name("work", "wt103", False, False) == "work"
    assert build_work_dir_name(Path("work"), "wt103", True, False) == "work-wt103"
    assert re.fullmatch(
        r"work-wt103/\d{8}-\d{6}", build_work_dir_name("work/", "wt103", True, True)
    )
