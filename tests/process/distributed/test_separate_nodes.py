"""Two real launchers as two nodes that share no folder, and their outputs copied into one."""

import shutil
from pathlib import Path

import pytest
from support import write
from support.forks import with_torch, without_torch
from support.ranks import SUPERVISED, free_port, roles, shown, torchrun_command

# Rank 3 fails once all are up, and the other node after it, as gloo would make it.
WORKER = """
    import os, time
    from pathlib import Path

    rank = int(os.environ["RANK"])
    Path(f"{rank}.up").touch()
    while len(list(Path().glob("*.up"))) < 4:
        time.sleep(0.01)
    if rank == 3:
        raise ValueError("bad shard")
    if rank == 0:
        raise RuntimeError("[gloo/transport/tcp/pair.cc:553] Connection closed by peer")
    time.sleep(600)
"""
BOTH = """
    import subprocess, sys

    for node in [subprocess.Popen([sys.executable, *command]) for command in {commands!r}]:
        node.wait()
"""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nodes"), free_port()
    write(folder / "worker.py", WORKER)
    options = [
        ("--nnodes=2", f"--node-rank={node}", *SUPERVISED, f"--output=node{node}", "worker.py")
        for node in range(2)
    ]
    commands = [torchrun_command(*given, port=port) for given in options]
    write(folder / "both.py", BOTH.format(commands=commands))
    with_torch.python("both.py", cwd=folder, children=2)
    return folder


@pytest.fixture
def gathered(nodes):
    for name in ("node0", "node1"):
        shutil.copytree(nodes / name, Path("all", name))
    return "all"


def test_each_node_lacks_the_others_ranks_and_the_folder_has_them_all(gathered):
    assert shown("all/node0")["run"]["missing"] == [2, 3]
    data = shown(gathered)
    assert roles(data) == {**dict.fromkeys((0, 1, 2), "consequence"), 3: "failed first"}
    assert data["failure"]["message"] == "bad shard"
    assert shown(Path(gathered, data["run"]["ranks"][2]["bundle"]))["rank"] == 2


@pytest.mark.browser
def test_a_ranks_own_page_leads_to_a_rank_of_the_other_node(gathered, visit):
    assert without_torch.cli("show", gathered).returncode == 0
    page = visit(Path("all/node0/0001/index.html"))

    page.get_by_label("Rank 3").click()

    page.wait_for_url("**/node1/*/index.html")
    assert "bad shard" in page.locator(".message").inner_text()
