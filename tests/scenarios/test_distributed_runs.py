"""The reading verbs treat a run as one thing."""

import os
import shutil
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest
from support import write
from support.forks import without_torch
from support.ranks import roles, shown, simulate, simulate_crash
from support.stored_bundles import make_bundle

import artifacts
from artifacts._export.ranks.peers import link_to_run_page, note_earlier_rank
from artifacts._report.run_page import render_run_page
from artifacts._storage.pruning import prune
from artifacts._storage.ranks.rank_bundles import rank_bundles_among
from artifacts._storage.ranks.run_folder import keep_page_current
from artifacts._storage.reader import BundleReader
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor

PAGE = Path(".artifacts/run-0001/index.html")
SECOND_RUN = {"launcher": "second", "launcher_started": 300.0, "started": 305.0, "time": 400.0}
NO_BROWSER = {"BROWSER": "true"}


def listed():
    return sorted(os.listdir(".artifacts"))


def test_show_gives_the_run_and_then_the_first_rank():
    simulate_crash(2)
    text = without_torch.cli("show").stdout
    assert text.startswith("Rank 2 failed first (4 ranks)")
    assert "ranks 0-1, 3 (consequence) at train.py:30, step 5" in text
    assert "Rank 2: RuntimeError" in text
    assert "Rank 2 failed first" in PAGE.read_text(encoding="utf-8")
    assert without_torch.cli("show", "--markdown").stdout.startswith("## Rank 2 failed first")


def test_a_bundles_own_number_gives_that_rank_alone():
    simulate_crash(2)
    assert shown("1")["rank"] == 0
    assert "run" not in shown("1")


def test_differences_in_step_config_and_versions_name_their_ranks():
    simulate(0)
    simulate(1, step=4, torch="2.12.0")
    simulate(2, config={"lr": 0.2}, numpy="1.26")
    differences = shown()["run"]["differences"]
    assert differences["step"] == {"5": [0, 2], "4": [1]}
    assert list(differences["config hash"].values()) == [[0, 1], [2]]
    assert differences["config.lr"] == {"0.1": [0, 1], "0.2": [2]}
    assert differences["torch"] == {"2.13.0": [0, 2], "2.12.0": [1]}
    assert differences["package numpy"] == {"2.1": [0, 1], "1.26": [2]}
    assert "Python" not in differences


def test_the_zip_of_a_run_opens_with_the_reading_verbs():
    first = simulate_crash(1, files={"replay/tensors.safetensors": b"\0" * 8})
    packed = without_torch.cli("zip").stdout.strip()
    names = zipfile.ZipFile(packed).namelist()

    assert packed == os.path.join(".artifacts", "run-0001.zip")
    assert {"index.html", "report.md", "0001/index.html", "0004/index.html"} <= set(names)
    assert not any(name.endswith(".safetensors") for name in names)
    assert shown(packed)["run"] == shown()["run"]
    assert artifacts.load(packed).to_dict()["rank"] == 1
    assert "Rank 1 failed first" in without_torch.cli("list", packed).stdout
    assert without_torch.cli("diff", packed, first).returncode == 0
    page = Path(without_torch.cli("open", packed, env=NO_BROWSER).stdout.strip())
    assert 'href="./0004/index.html"' in page.read_text(encoding="utf-8")
    assert (page.parent / "0004" / "index.html").is_file()
    shutil.rmtree(page.parent)
    assert (
        shown(without_torch.cli("zip", packed, "-o", "again.zip").stdout.strip())["run"]
        == shown()["run"]
    )


def test_an_output_directory_zipped_by_hand_gives_its_newest_run():
    simulate_crash(1)
    simulate_crash(0, **SECOND_RUN)
    assert roles(shown(shutil.make_archive("all", "zip", ".", ".artifacts")))[0] == "failed first"


def test_neither_the_page_nor_the_zips_show_in_git_status():
    subprocess.run(["git", "init", "-q"], check=True)
    simulate_crash(1)
    assert without_torch.cli("zip").returncode == without_torch.cli("zip", "1").returncode == 0
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_no_gitignore_is_put_among_the_users_files():
    make_bundle()
    write(".artifacts/notes.txt", "mine")
    without_torch.cli("zip")
    assert listed() == ["0001", "0001.zip", "notes.txt"]


def test_a_folder_of_the_users_is_never_taken_for_the_page():
    theirs = write(PAGE, "mine")
    for rank in range(2):
        simulate(rank, ".artifacts/elsewhere")
    for name in ("0001", "0002"):
        Path(".artifacts/elsewhere", name).rename(Path(".artifacts", name))
    assert "is not the page of a run" in without_torch.cli("show").stderr
    prune(Path(".artifacts"), 0)
    assert theirs.read_text() == "mine"


def test_prune_counts_a_run_as_one_and_removes_its_page():
    simulate_crash(1)
    without_torch.cli("show")
    simulate_crash(1, **SECOND_RUN)
    prune(Path(".artifacts"), 1)
    assert listed() == ["0005", "0006", "0007", "0008"]


def test_prune_keeps_a_whole_run_if_one_bundle_must_stay():
    write(simulate_crash(1) / "notes.txt", "mine")
    assert prune(Path(".artifacts"), 0).deleted == []
    assert len(listed()) == 4


def refresh(path, render=render_run_page):
    return keep_page_current(next(rank_bundles_among([path])), render)


def test_a_rank_that_ends_while_another_writes_the_page_is_not_lost():
    late = []

    def render_slowly(run):
        if not late:
            late.append(refresh(simulate(1, time=199.0)))
        return render_run_page(run)

    refresh(simulate(0), render_slowly)
    assert late == [None]
    assert "Rank 1 failed first" in PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize("can_lock", [True, False])
def test_ranks_that_end_together_leave_only_current_pages(can_lock, monkeypatch):
    def refuse(*_arguments):
        raise OSError("this file system has no locks")

    def end(rank):
        refresh(simulate(rank, world_size=12, time=300.0 - rank))

    if not can_lock:
        monkeypatch.setattr("fcntl.flock", refuse)
    threads = [threading.Thread(target=end, args=(rank,)) for rank in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    (page,) = {path.read_text(encoding="utf-8") for path in Path().glob(".artifacts/run-*/*.html")}
    assert all(name.isdigit() or name.startswith("run-") for name in listed())
    assert "Rank 11 failed first" in page
    assert "without a bundle" not in page


def link_from(path):
    return link_to_run_page(BundleReader.open(path))


def test_ranks_link_to_one_page_which_exists_before_any_has_written_it():
    simulate_crash(0)
    first, second = (simulate(rank, **SECOND_RUN) for rank in (2, 1))

    assert link_from(second) == link_from(first) == "../run-0005/index.html"
    assert "artifacts open" in (first / link_from(first)).read_text(encoding="utf-8")
    refresh(first)
    assert "failed first" in (first / link_from(first)).read_text(encoding="utf-8")


def test_a_page_that_a_rank_links_to_stays_when_an_earlier_bundle_turns_up():
    first, second = simulate(0, time=199.0), simulate(1)
    first.rename("hidden")
    link = link_from(second)
    Path("hidden").rename(first)

    refresh(first)

    assert link == "../run-0002/index.html"
    assert "Rank 0 failed first" in (second / link).read_text(encoding="utf-8")


def test_a_rank_has_no_link_where_its_run_can_have_no_page():
    path = simulate(0)
    write(".artifacts/run-0001/notes.txt", "mine")

    assert link_from(path) is None
    assert link_from(simulate(0, world_size=1, **SECOND_RUN)) is None


def test_a_run_whose_gradients_spoiled_the_weights_is_not_healthy():
    weights = '{"parameters": [{"name": "w", "status": ["trainable", "nan"], "nan": 1}]}'
    for rank in range(2):
        path = simulate(rank, world_size=2, error=None, files={"data/parameters.json": weights})

    refresh(path)

    page = PAGE.read_text(encoding="utf-8")
    assert '<h1 class="failed">The run ended with NaN or Inf in the weights' in page
    assert 'class="good"' not in page
    assert shown()["run"]["verdict"] == "healthy"


def test_a_late_rank_finds_the_first_failure_behind_an_earlier_runs_bundles():
    for rank in range(20):
        simulate(rank, world_size=64)
    first = simulate(63, world_size=64, **SECOND_RUN)
    for rank in range(30):
        last = simulate(rank, world_size=64, symptom="stopped", **SECOND_RUN)

    noted = note_earlier_rank(BundleWriter.resume(last, Redactor()))

    assert (noted.info.follows.rank, noted.info.follows.bundle) == (63, first.name)
