import os
import pickle
import time
from pathlib import Path

import pytest
from support import write
from support.forks import with_torch
from support.ranks import LOOPBACK

from artifacts._sections.collectives.flight_records import UnreadableDump, of_dead_rank, parse

VARIABLES = {"TORCH_FR_DUMP_TEMP_FILE": "trace_"}


def dump(**changes):
    """With the keys of torch's flight recorder."""
    entry = {
        "record_id": 0,
        "process_group": ("0", "default_pg"),
        "collective_seq_id": 7,
        "profiling_name": "nccl:all_reduce",
        "time_created_ns": time.time_ns(),
        "input_sizes": [[3, 4]],
        "input_dtypes": ["Half"],
        "state": "scheduled",
        "retired": False,
        "is_p2p": False,
        "frames": [{"name": "step", "filename": os.path.abspath("train.py"), "line": 12}],
    }
    return pickle.dumps({"version": "2.10", "entries": [entry | changes]}, protocol=2)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_nccls_file_gives_the_sizes_and_the_line():
    Path("trace_3").write_bytes(dump())
    (record,) = of_dead_rank(3, VARIABLES, since=time.time() - 60)
    assert (record.op, record.sequence, record.is_done) == ("all_reduce", 7, False)
    assert (record.sizes, record.dtypes, record.frames[-1].line) == ([[3, 4]], ["float16"], 12)


def test_torchs_own_dump_is_read_like_that():
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(2, 5))
        vars(torch).setdefault("_inductor", None)
        if dump := getattr(torch._C._distributed_c10d, "_dump_fr_trace", None):
            open("trace_0", "wb").write(dump(True, True, False))
    """
    assert with_torch.python(write("train.py", script), env=LOOPBACK).returncode == 0
    if not Path("trace_0").exists():
        pytest.skip("this torch keeps no flight record for gloo")
    (record,) = of_dead_rank(0, VARIABLES, since=0)
    assert (record.op, record.sizes, record.dtypes) == ("all_reduce", [[2, 5]], ["float32"])


def test_the_file_of_an_earlier_run_is_not_read():
    Path("trace_0").write_bytes(dump())
    assert of_dead_rank(0, VARIABLES, since=time.time() + 60) == []


def test_pickled_code_is_not_run():
    with pytest.raises(UnreadableDump, match="names code to run"):
        parse(dump(state=MakesAFolder()))
    assert not Path("ran").exists()


def test_a_file_that_is_cut_off_anywhere_says_so():
    whole = dump()
    for length in range(len(whole)):
        with pytest.raises(UnreadableDump, match="cut off"):
            parse(whole[:length])


@pytest.mark.parametrize(
    "content",
    [pickle.dumps([1]), dump(profiling_name=[[]]), b"\x80\x02}r\xff\xff\xff\x7f."],
    ids=["a list", "a wrong type", "a huge index"],
)
def test_other_data_is_refused(content):
    with pytest.raises(UnreadableDump, match="is no flight record"):
        parse(content)
