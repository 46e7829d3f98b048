import os
import re
from pathlib import Path

import pytest
from support import python, write

from artifacts import ArtifactsError
from artifacts.experiment import build_work_dir_name, create_exp_dir

RANKS = """
import logging, os, time
import torch.distributed as dist
from artifacts import experiment

rank = int(os.environ["RANK"])
os.environ["TZ"] = f"UTC+{rank}"
time.tzset()
before = experiment.build_work_dir_name("work", "wt103", True, True)
if rank == 1:
    experiment.setup_logging(filename="train.log")
    logging.info("early")
dist.init_process_group("gloo")
after = experiment.build_work_dir_name("work", "wt103", True, True)
if rank == 0:
    experiment.setup_logging(filename="train.log")
experiment.create_exp_dir(after, [__file__])
experiment.setup_dllogger(filename="log.json").log(0, {"rank": rank})
logging.info("names %s %s", before, after)
for number in range(200):
    logging.debug("x" * 500)
dist.destroy_process_group()
"""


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


def test_ranks_under_torchrun_share_a_name_and_a_log():
    os.utime(write("train.log", "earlier run\n"), (1, 1))
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    finished = python(*launch, *meeting, write("train.py", RANKS))
    assert finished.returncode == 0, finished.stderr
    log = Path("train.log").read_text()
    first, second = re.findall("names (.*)", log)
    assert first == second
    assert "1 - early" in log and "earlier run" not in log
    assert len(re.findall(r"(?m)^[\d :-]+DEBUG - [01] - x{500}$", log)) == 400
    assert Path("log.json").read_text().count("DLLL") == 1
