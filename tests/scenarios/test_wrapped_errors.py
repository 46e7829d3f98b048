"""The notice leads with the first error, through the real wrappers."""

import pytest
from support import write
from support.forks import with_torch, without_torch
from support.runs import files_mentioning, only_bundle

SECRET = "Zx81kQw7Lm3pRt"
WORK = f"""\
def work(*_):
    password = "{SECRET}"
    raise LookupError("refused " + password)
"""
HYDRA = """
import hydra
@hydra.main(version_base=None)
def main(cfg):
    hydra.utils.instantiate({"_target_": "__main__.work"})
main()
"""
LOADER = """
from torch.utils.data import DataLoader
list(DataLoader([1], collate_fn=work, num_workers=1, multiprocessing_context="fork"))
"""
# `artifacts run` would watch the child itself.
SPAWN = """
import artifacts, torch.multiprocessing; artifacts.install(graphs=False, replay=False)
torch.multiprocessing.start_processes(work, start_method="fork")
"""
POOL = """
import multiprocessing
multiprocessing.get_context("fork").Pool(1).apply(work)
"""
FUTURES = """
import concurrent.futures, multiprocessing
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    pool.submit(work).result()
"""


@pytest.mark.parametrize(
    ("script", "last_type", "then"),
    [
        (HYDRA, "InstantiationException", "raised again at train.py:8 as InstantiationException"),
        (
            LOADER,
            "LookupError",
            "from DataLoader worker process 0 and raised again at train.py:6\n",
        ),
        (SPAWN, "ProcessRaisedException", "from spawned process 0 and raised again at train.py:6"),
        (POOL, "LookupError", "from a pool's worker and raised again at train.py:6\n"),
        (FUTURES, "LookupError", "from a pool's worker and raised again at train.py:7\n"),
    ],
    ids=["hydra", "loader", "spawn", "pool", "futures"],
)
def test_the_headline_is_the_first_error_without_its_secret(script, last_type, then):
    write("train.py", WORK + script)
    forks = with_torch if "torch" in script else without_torch
    prefix = () if script is SPAWN else ("-m", "artifacts", "run", "--no-replay", "--no-graphs")
    notice = forks.python(*prefix, "train.py").stderr

    assert "artifacts: LookupError: refused [REDACTED]\n  where:    train.py:3 in work\n" in notice
    assert then in notice
    bundle = only_bundle()
    assert bundle.data("failure")["type"] == last_type
    assert not files_mentioning(bundle, SECRET)
    assert "LookupError at train.py:3" in without_torch.cli("list").stdout
