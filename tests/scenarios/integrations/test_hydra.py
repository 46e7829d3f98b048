import pytest
from support import python, write
from support.forks import with_torch, without_torch
from support.runs import bundles, files_mentioning, only_bundle

CONFIG = """
    width: 4
    hidden: ${width}
    outputs: ${hydra:runtime.output_dir}
    logger:
      credentials: ${oc.env:TRACKER_LOGIN}
      header: Key ${oc.env:TRACKER_API_KEY}
"""
SECRETS = {"TRACKER_LOGIN": "maple-quartz-3318", "TRACKER_API_KEY": "cobalt-meadow-7726"}


def script(*, top="", decorator="", first="pass"):
    write("conf/config.yaml", CONFIG)
    return write(
        "train.py",
        f"""
        import hydra
        from omegaconf import OmegaConf
        import artifacts
        {top}

        def train(width):
            config = OmegaConf.create({{"decoy": True}})
            if width > 4:
                raise ValueError(f"too wide: {{width}}")

        @hydra.main(config_path="conf", config_name="config", version_base=None)
        {decorator}
        def main(cfg):
            {first}
            print(OmegaConf.to_container(cfg, resolve=True))
            width = cfg.width
            del cfg
            train(width)

        main()
        """,
    )


def run(*arguments, start=without_torch.python):
    result = start(*arguments, "hydra.job.chdir=True", env=SECRETS)
    assert result.returncode == 1, result.stderr
    return result


@pytest.mark.parametrize(
    ("launcher", "parts"),
    [
        pytest.param(["-m", "artifacts", "run"], {}, id="run"),
        pytest.param([], {"decorator": "@artifacts.DebugArtifacts()"}, id="decorator"),
        pytest.param([], {"top": "artifacts.install()"}, id="install"),
        pytest.param([], {"first": "artifacts.install()"}, id="install-inside"),
    ],
)
def test_resolved_config_is_found_without_its_secrets(launcher, parts):
    run(*launcher, script(**parts), "width=8", start=python if launcher else without_torch.python)
    bundle = only_bundle()
    assert bundle.data("failure")["message"] == "too wide: 8"
    config = bundle.data("config")["config"]
    assert (config["width"], config["hidden"]) == (8, 8)
    assert "/outputs/" in config["outputs"]
    assert "/outputs/" not in bundle.data("environment")["cwd"] + bundle.data("start")["cwd"]
    assert not [name for secret in SECRETS.values() for name in files_mentioning(bundle, secret)]


def test_error_that_hydra_raises_again_gets_no_second_bundle():
    result = without_torch.python(
        script(top="artifacts.install()"),
        *("width=8", "hydra.job.chdir=True"),
        env={**SECRETS, "HYDRA_FULL_ERROR": "1"},
    )
    assert result.returncode == 1
    assert only_bundle().data("config")["config"]["hidden"] == 8


def test_multirun_under_artifacts_run_gives_each_failed_job_its_config_and_steps():
    steps = (
        "import torch; sgd = torch.optim.SGD(torch.nn.Linear(1, 1).parameters());"
        "[sgd.step() for _ in range(cfg.width)]"
    )
    command = ["-m", "artifacts", "run", "--no-replay", script(first=steps)]
    run(*command, "--multirun", "width=8,2,9", start=with_torch.python)
    assert [each.data("config")["config"]["width"] for each in bundles()] == [8, 9]
    assert [each.data("failure")["step"] for each in bundles()] == [8, 9]


def test_decorator_gives_each_failed_job_its_bundle():
    run(script(decorator="@artifacts.DebugArtifacts()"), "--multirun", "width=8,2,9")
    assert [each.data("config")["config"]["width"] for each in bundles()] == [8, 9]


def test_error_in_another_thread_has_the_running_jobs_config():
    failing = "import threading; t = threading.Thread(target=train, args=[9]); t.start(); t.join()"
    without_torch.python(script(top="artifacts.install()", first=failing), "width=3", env=SECRETS)
    assert only_bundle().data("config")["config"]["hidden"] == 3
