"""Several nodes' outputs, copied into one folder."""

import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import write
from support.forks import without_torch
from support.ranks import roles, shown, simulate
from support.stored_bundles import make_bundle

from artifacts._storage.locate import locate_with_run
from artifacts.errors import BundleError

WHOLE = {0: "consequence", 1: "consequence", 2: "failed first", 3: "consequence"}
LATER = {"launcher_started": 300.0, "started": 305.0, "time": 400.0}


def simulate_node(node, directory, launcher="first", **place):
    place |= {"node": node, "host": f"h{node}", "launcher": f"{launcher}{node}"}
    for rank in (2 * node, 2 * node + 1):
        simulate(rank, directory, **place, symptom=None if rank == 2 else "lost-peer")


def zip_node(node, target):
    simulate_node(node, f"elsewhere{node}")
    assert without_torch.cli("zip", f"elsewhere{node}", "-o", target).returncode == 0


def linked_pages(folder):
    page = Path(without_torch.cli("open", folder, env={"BROWSER": "true"}).stdout.strip())
    links = re.findall(r'id="rank-\d" class="\w+" href="([^"]+)"', page.read_text("utf-8"))
    found = {(page.parent / unquote(link)).resolve() for link in links}
    assert all(each.is_file() for each in found)
    if page.parent.name.startswith("artifacts-open-"):
        shutil.rmtree(page.parent)
    return len(found)


@pytest.mark.parametrize(
    "first, second",
    [("all/a", "all/b #2"), ("all/a/.artifacts", "all/b/.artifacts"), ("all", "all/b")],
)
def test_output_directories_are_joined_where_they_lie(first, second):
    simulate_node(0, first)
    simulate_node(1, second)
    assert roles(shown("all")) == WHOLE
    assert linked_pages("all") == 4
    assert "Rank 2 failed first" in Path(first, "run-0001/index.html").read_text("utf-8")


def test_zips_and_directories_may_be_mixed():
    simulate_node(0, "all/a")
    zip_node(1, "all/b.zip")
    assert roles(shown("all")) == WHOLE
    assert linked_pages("all") == 4
    assert "artifacts open all\n" in without_torch.cli("show", "all").stdout
    assert "Rank 2 failed first" in without_torch.cli("list", "all").stdout


def test_the_zip_of_the_folder_holds_the_run_and_is_not_counted_twice():
    for node in range(2):
        simulate_node(node, f"all/node{node}")
    before = shown("all")["run"]

    packed = without_torch.cli("zip", "all").stdout.strip()

    assert Path(packed) == Path("all/run-0001.zip")
    assert roles(shown(packed)) == WHOLE and linked_pages(packed) == 4
    assert shown("all")["run"] == before
    assert len(locate_with_run("all")[1].bundles) == 4


def test_the_newest_run_is_taken_whatever_its_numbers():
    make_bundle("all/a")
    simulate_node(0, "all/a")
    simulate_node(0, "all/a", "second", **LATER)
    simulate_node(1, "all/b", "second", **LATER)
    names = [bundle.name for bundle in locate_with_run("all")[1].bundles]
    assert names == ["a/0004", "a/0005", "b/0001", "b/0002"]


def test_a_node_that_cannot_be_read_is_named_and_its_ranks_are_missing():
    simulate_node(0, "all/a")
    write("all/b.zip", "cut short")
    result = without_torch.cli("show", "all")
    assert "b.zip: it is not a zip, or was cut short" in result.stderr
    assert result.stdout.startswith("Ranks 2-3 left no bundle")


def test_a_folder_without_ranks_is_still_refused():
    make_bundle("all/a")
    with pytest.raises(BundleError, match="no bundle in all"):
        locate_with_run("all")
