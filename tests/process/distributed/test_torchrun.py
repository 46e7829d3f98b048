"""Real torchrun and real gloo."""

import re
from types import SimpleNamespace

import pytest
import torch
from support import write
from support.forks import with_torch
from support.ranks import SUPERVISED, TRAIN, roles, shown, torchrun
from support.runs import bundles

import artifacts

needs_fsdp2 = pytest.mark.skipif(torch.__version__ < "2.7", reason="its FSDP2 needs a GPU")


def by_rank(directory=".artifacts"):
    return {bundle.manifest["rank"]: bundle for bundle in bundles(directory)}


def root_cause(result):
    return result.stderr.partition("Root Cause (first observed failure)")[2]


@pytest.fixture(scope="module")
def ddp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    result = torchrun(*SUPERVISED, TRAIN, "--fault=slow-cleanup", "--ranks=1", cwd=folder)
    directory = folder / ".artifacts"
    # Before any verb has had the chance to write it.
    page = (directory / "run-0001" / "index.html").read_text(encoding="utf-8")
    return SimpleNamespace(result=result, directory=directory, page=page, ranks=by_rank(directory))


def test_every_rank_finishes_its_bundle(ddp):
    assert ddp.result.returncode == 1
    assert len(bundles(ddp.directory)) == 2
    assert [ddp.ranks[rank].manifest["complete"] for rank in (0, 1)] == [True, True]


def test_the_ranks_write_the_page_of_the_run(ddp):
    assert "Rank 1 failed first" in ddp.page
    assert "consequence" in ddp.page


def test_the_output_directory_loads_as_the_first_rank_with_its_finding(ddp):
    data = artifacts.load(ddp.directory).to_dict()
    assert (data["rank"], data["failure"]["step"]) == (1, 5)
    assert data["failure"]["module"] == data["findings"][0]["module"] == "encoder.0"
    assert data["findings"][0]["id"] == "shape-mismatch"
    assert data["parameters"][0]["name"] == "encoder.0.weight"


def test_a_peer_calls_its_own_error_a_consequence_in_one_line(ddp):
    finding = ddp.ranks[0].data("findings")[0]
    assert (finding["id"], finding["severity"]) == ("peer-failure", "cause")
    assert "is a consequence" in ddp.ranks[0].read_text("report.md")
    assert len(re.findall(r"artifacts: rank 0 .*; wrote \S+\n(?!  where)", ddp.result.stderr)) == 1


def test_only_the_first_rank_traces_and_saves_weights(ddp):
    assert ddp.ranks[1].holds_tensor_data
    assert not ddp.ranks[0].holds_tensor_data
    traced = [each for each in ddp.ranks[0].data("graphs")["graphs"] if each["file"]]
    assert [each["kind"] for each in traced] == ["modules"]


def test_torchruns_summary_has_the_root_cause(ddp):
    assert "rank      : 1 " in root_cause(ddp.result)
    assert "Likely cause: `encoder.0`" in root_cause(ddp.result)


def test_the_zip_of_a_run_replays_the_first_ranks_failure(ddp):
    assert with_torch.cli("zip", ddp.directory, "--with-data", "-o", "run.zip").returncode == 0
    said = with_torch.cli("replay", "run.zip").stdout
    assert "Reproduced" in said, said
    assert with_torch.cli("verify", "run.zip").returncode in (0, 1)


@needs_fsdp2
def test_fsdp2_in_a_with_block():
    result = torchrun(TRAIN, "--wrap=fsdp", "--watch=with", "--ranks=0")
    data = shown()
    assert roles(data)[0] == "failed first"
    assert data["complete"]
    assert [finding["module"] for finding in data["findings"]] == ["encoder.0"]
    assert "shapes cannot be multiplied" in root_cause(result)


def test_of_ranks_that_fail_alike_the_first_finishes_its_replay_despite_sigterm():
    script = f"""
        import runpy, time
        from artifacts._export.isolation import seconds_since_sigterm
        from artifacts._replay import checker

        run = checker.Checker.run

        def run_after_sigterm(*arguments):
            while seconds_since_sigterm() is None:
                time.sleep(0.02)
            return run(*arguments)

        checker.Checker.run = run_after_sigterm
        runpy.run_path({str(TRAIN)!r}, run_name="__main__")
    """
    result = torchrun(write("late.py", script), "--watch=install", "--ranks", "0", "1")
    data = shown()
    assert "closing signal SIGTERM" in result.stderr
    assert sorted(roles(data).values()) == ["failed first", "failed too"]
    assert data["run"]["stacks"] == [[0, 1]]
    assert data["complete"]
    assert data["sections"]["replay"]["status"] == "ok", data["sections"]["replay"]["reason"]
    assert [rank for rank, each in by_rank().items() if each.holds_tensor_data] == [data["rank"]]


def test_a_rank_that_skips_a_collective_is_the_odd_one_out():
    torchrun(*SUPERVISED, "--hang-timeout=3", TRAIN, "--fault=skip", "--ranks=1", ranks=3)
    data = shown()
    assert roles(data) == {0: "consequence", 1: "odd one out", 2: "consequence"}
    assert data["run"]["stacks"] == [[1], [0, 2]]
    assert data["rank"] == 1
    assert [by_rank()[rank].manifest["run"]["mid_step"] for rank in (0, 1)] == [False, True]


@needs_fsdp2
def test_an_export_starts_no_collective_even_if_forward_has_some():
    script = """
        import torch, torch.distributed as dist, artifacts
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        class Talker(torch.nn.Linear):
            def forward(self, x):
                dist.barrier()
                dist.all_reduce(torch.ones(1))
                return super().forward(x)

        def count():
            return dist.group.WORLD._get_sequence_number_for_group()

        dist.init_process_group("gloo")
        mesh = init_device_mesh("cpu", (1,))
        for model in (
            torch.nn.parallel.DistributedDataParallel(Talker(4, 4)),
            fully_shard(torch.nn.Linear(4, 4), mesh=mesh),
        ):
            with artifacts.DebugArtifacts(model=model, checksums=True) as debug:
                model(torch.ones(2, 4)).sum().backward()
                before = count()
                debug.export()
                after = count()
                try:
                    model(torch.ones(2, 3))
                except RuntimeError:
                    before_failure = count()
                    debug.export()
                print("collectives", after - before, count() - before_failure)
    """
    result = torchrun(write("talk.py", script), ranks=1)
    assert result.stdout.splitlines() == ["collectives 0 0"] * 2, result.stderr
