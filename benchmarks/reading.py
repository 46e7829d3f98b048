"""What it costs to import the package, and to open a large report."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from statistics import median

from .measuring import Result, environment, in_fresh_process, seconds

IMPORT = """
import sys, time
before, started = set(sys.modules), time.perf_counter()
import artifacts
took = time.perf_counter() - started
added = {name.partition(".")[0] for name in set(sys.modules) - before}
print(took, len(added - set(sys.stdlib_module_names) - {"artifacts"}))
"""


def large_report() -> dict[str, float]:
    from playwright.sync_api import sync_playwright
    from torch import nn

    import artifacts

    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(5000)))
    page_file = artifacts.export(model=model, graphs=False, replay=False).path / "index.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def load_and_filter() -> None:
            page.goto(page_file.resolve().as_uri())
            page.locator("#parameters input[type=search]").fill("4999.bias")
            page.locator("#parameters").get_by_text("4999.bias").first.wait_for()

        took = median(seconds(load_and_filter) for _ in range(3))
    return {"megabytes": page_file.stat().st_size / 1e6, "seconds": took}


def measure() -> Iterator[Result]:
    command = [sys.executable, "-c", IMPORT]
    runs = [subprocess.check_output(command, env=environment()).split() for _ in range(9)]
    took, foreign = median(float(run[0]) for run in runs), int(runs[0][1])
    yield Result(
        "`import artifacts`",
        f"{took * 1e3:.1f} ms, {foreign} third-party imports",
        "30 ms, none",
        took < 0.03 and not foreign,
    )
    report = in_fresh_process(large_report)
    yield Result(
        "Report with 10,000 tensors",
        f"{report['megabytes']:.1f} MB; loaded and filtered in {report['seconds']:.1f} s",
        "5 MB, 2 s",
        report["megabytes"] < 5 and report["seconds"] < 2,
    )
