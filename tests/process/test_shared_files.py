"""Processes that write to the same files, and writers that die."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, python, write
from support.forks import with_torch

from artifacts._cli.main import main
from artifacts._storage.reader import BundleReader


def test_a_bundle_whose_writer_died_goes():
    script = """
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor
BundleWriter.create(".artifacts", Redactor(), {}).write_file("output.log", "never committed")
"""
    assert python("-c", script).returncode == 0
    assert main(["prune", "--keep", "0"]) == 0
    assert os.listdir(".artifacts") == []


TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def test_a_late_rank_keeps_the_others_lines_but_not_an_earlier_runs():
    os.utime(write("train.log", "earlier run\n"), (1, 1))
    code = (
        "import artifacts, logging\n"
        "artifacts.experiment.setup_logging(filename='train.log'); logging.info('hi')"
    )
    for rank in "01":
        python("-c", code, env={"RANK": rank, "WORLD_SIZE": "2"})
    assert re.fullmatch(
        f"{TIME} - INFO - 0 - hi\n{TIME} - INFO - 1 - hi\n", Path("train.log").read_text()
    )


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


def test_ranks_under_torchrun_share_a_name_and_a_log():
    os.utime(write("train.log", "earlier run\n"), (1, 1))
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    finished = with_torch.python(*launch, *meeting, write("train.py", RANKS), children=2)
    assert finished.returncode == 0, finished.stderr
    log = Path("train.log").read_text()
    first, second = re.findall("names (.*)", log)
    assert first == second
    assert "1 - early" in log and "earlier run" not in log
    assert len(re.findall(r"(?m)^[\d :-]+DEBUG - [01] - x{500}$", log)) == 400
    assert Path("log.json").read_text().count("DLLL") == 1


PRELUDE = """
import os, sys
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor
"""


def test_sixteen_processes_get_sixteen_numbers():
    script = f"""{PRELUDE}
print(flush=True)
sys.stdin.read()
BundleWriter.create("out", Redactor(), {{"rank": int(sys.argv[1])}}).commit(complete=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [
        subprocess.Popen([sys.executable, "-c", script, str(rank)], **pipes) for rank in range(16)
    ]
    for child in children:
        child.stdout.readline()
        child.stdout.close()
    for child in children:
        child.stdin.close()
    assert [child.wait(PATIENCE) for child in children] == [0] * 16
    folders = sorted(Path("out").iterdir())
    assert [folder.name for folder in folders] == [f"{n:04d}" for n in range(1, 17)]
    assert {BundleReader.open(folder).manifest["rank"] for folder in folders} == set(range(16))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_before_any_file_operation_leaves_a_bundle_that_opens():
    script = f"""{PRELUDE}
import itertools, signal

def export(fatal):
    operations = itertools.count()
    def die(event, arguments):
        if event in ("open", "os.mkdir", "os.rename", "os.remove") and next(operations) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(die)
    writer = BundleWriter.create(f"out/{{fatal}}", Redactor(), {{}})
    writer.write_json("data/failure.json", {{"type": "E"}})
    writer.commit()
    writer.write_file("values", b"1", tensor_data=True)
    writer.commit(complete=True)
    os._exit(0)

for fatal in range(200):
    if os.fork() == 0:
        export(fatal)
    if os.wait()[1] == 0:
        break
"""
    assert python("-c", script).returncode == 0
    readers = [BundleReader.open(path) for path in Path("out").glob("*/0001") if os.listdir(path)]
    assert sum(not reader.manifest["complete"] for reader in readers) > 10
    for reader in readers:
        assert reader.damaged_files() == reader.unlisted_files() == []
        assert reader.holds_tensor_data == reader.has("values")
        assert reader.has("values") or not reader.manifest["complete"]
