import shutil
import zipfile
from pathlib import Path

import pytest
from support import FIXTURES
from support.forks import with_torch, without_torch
from support.ranks import simulate_crash
from support.report_bundles import (
    error,
    frame,
    full_bundle,
    full_contents,
    healthy_contents,
    module,
    parameter,
    read_contents,
    spoiled_contents,
    traced_contents,
    with_text_everywhere,
)

from artifacts._compare.bundles import compare
from artifacts._report.diff_page import render_diff
from artifacts._report.html import render_html
from artifacts._report.plots import WIDTH
from artifacts._storage.locate import locate

pytestmark = pytest.mark.browser

MARKUP = """"'></script></template></svg></title></pre><img id=made src=x.png><b id=made>{{7*7}}"""


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    return render_html(full_bundle(directory=tmp_path_factory.mktemp("full")))


def names(page):
    return page.locator(".tensors tbody td:first-child").all_inner_texts()


def is_on_screen(page, locator):
    box = locator.bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


def sticks_out(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def open_everything(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")


def test_a_real_failure_is_on_the_first_screen_and_marked_in_the_model(visit):
    with_torch.run("--no-replay", shutil.copy(FIXTURES / "failures" / "01_digits_cnn.py", "."))
    bundle = locate(".artifacts")
    page = visit(bundle.path / "index.html")

    assert page.locator("h1").inner_text() == "RuntimeError"
    line = page.locator("#where .hit")
    assert "self.fc1(" in line.inner_text()
    assert is_on_screen(page, line)
    assert page.locator(".diagram .wide .failed .name").text_content() == "fc1"
    assert "unreadable" not in page.locator("main").text_content()
    links = page.locator("a[href^='./']").evaluate_all("all => all.map((a) => a.pathname)")
    assert links
    assert all((bundle.path / link).is_file() for link in links)


def test_a_long_finding_leaves_the_failing_line_on_the_first_screen(visit):
    sentence = "This batch has 19 rows and the six before it had 32, as `x.view` assumes. "
    finding = {"severity": "cause", "summary": sentence * 3, "hint": sentence * 3}
    finding["evidence"] = [sentence * 2] * 5
    page = visit(render_html(full_bundle(findings=[finding])))

    assert is_on_screen(page, page.locator("#where .hit"))


def test_library_frames_start_folded_and_open_by_keyboard(visit, html):
    page = visit(html)
    innermost = page.locator(".library .frame .code").last
    assert not innermost.is_visible()

    page.locator(".library > summary").focus()
    page.keyboard.press("Enter")

    assert innermost.is_visible()


def test_the_first_tab_stop_skips_to_the_content(visit, html):
    page = visit(html)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    assert page.evaluate("document.activeElement.id") == "main"


def test_the_location_leads_to_its_line_in_the_source(visit, html):
    page = visit(html)
    page.evaluate("document.querySelector('#file0').open = false")

    page.locator("#where a").click()

    line = page.locator("#file0-7")
    line.wait_for()
    assert is_on_screen(page, line)


def test_a_step_of_a_trail_leads_to_its_line_in_the_source(visit):
    page = visit(render_html(full_bundle(**traced_contents())))
    page.set_viewport_size({"width": 360, "height": 700})
    assert not sticks_out(page)
    page.evaluate("document.querySelector('#file0').open = false")

    page.locator(".trail").get_by_role("link", name="train.py:2").click()

    line = page.locator(".cited:target")
    line.wait_for()
    assert line.inner_text() == "import torch"
    assert is_on_screen(page, line)


def test_a_column_sorts_by_value_both_ways_by_keyboard(visit, html):
    page = visit(html)
    page.get_by_role("button", name="Max", exact=True).focus()

    page.keyboard.press("Enter")
    assert names(page) == ["fc1.weight", "fc2.weight", "fc1.bias"]
    page.keyboard.press("Enter")
    assert names(page) == ["fc1.bias", "fc2.weight", "fc1.weight"]


def test_parameters_filter_by_text_and_by_status(visit, html):
    page = visit(html)

    page.get_by_label("Filter parameters").fill("FC1")
    assert names(page) == ["fc1.weight", "fc1.bias"]
    page.locator("[data-status=frozen]").click()
    assert names(page) == ["fc1.bias"]


def test_the_theme_follows_the_system_and_can_be_switched(visit, html):
    def is_dark(page):
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0]) < 128

    assert not is_dark(visit(html, color_scheme="light"))
    page = visit(html, color_scheme="dark")
    assert is_dark(page)
    page.get_by_role("button", name="Light theme").click()
    assert not is_dark(page)
    # Chromium may take a moment to share a file's storage with the next page.
    page.add_init_script(f"Object.assign(localStorage, {page.evaluate('({...localStorage})')})")
    page.reload()
    assert not is_dark(page)


def test_nothing_sticks_out_of_a_narrow_window(visit):
    page = visit(render_html(with_text_everywhere("_long" * 60, **read_contents())), width=360)
    open_everything(page)

    assert not sticks_out(page)
    assert page.locator(".diagram .narrow").is_visible()


def test_the_page_reads_without_scripts(visit, html):
    page = visit(html, java_script_enabled=False)

    assert len(names(page)) == 3
    assert not page.get_by_label("Filter parameters").is_visible()


def test_markup_in_users_text_stays_text(visit):
    page = visit(render_html(with_text_everywhere(MARKUP, **read_contents())))
    open_everything(page)

    assert page.locator("#made, img").count() == 0
    assert page.locator("script").count() == 1
    assert page.locator("h1").inner_text() == "RuntimeError" + MARKUP
    assert "fc1.bias" + MARKUP in names(page)


def test_ten_thousand_tensors_stay_small_and_responsive(visit):
    layers = [f"model.decoder.layers.{n}.mixture.experts.gate_projection" for n in range(5000)]
    tensors = [parameter(f"{name}.{kind}") for name in layers for kind in ("weight", "bias")]
    tensors[7777]["max"] = 9e9
    modules = [module(name, size=n) for n, name in enumerate(layers)]
    html = render_html(
        full_bundle(parameters={"parameters": tensors}, model={"models": [{"modules": modules}]})
    )
    assert len(html.encode()) < 5_000_000

    page = visit(html)
    session = page.context.new_cdp_session(page)
    # The page's own CPU time, which a busy machine does not stretch.
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.reload()
    for _ in range(2):
        page.get_by_role("button", name="Max", exact=True).click()
    assert names(page)[0] == tensors[7777]["name"]
    page.get_by_label("Filter parameters").fill("layers.4999. bias")
    assert names(page) == [tensors[-1]["name"]]

    metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
    assert metrics["TaskDuration"] < 2


def test_more_rows_come_on_request(visit):
    tensors = [parameter(f"p{n}") for n in range(300)]
    page = visit(render_html(full_bundle(parameters={"parameters": tensors})))
    assert len(names(page)) < 300

    page.get_by_role("button", name="Show more").click()

    assert names(page) == [tensor["name"] for tensor in tensors]


def test_the_diff_page_shows_values_and_patches_as_text(visit):
    files = full_contents()["files"]
    files["source/train.py"] += f"# {MARKUP}\n"
    changed = full_bundle(config={"config": {"optim": {"lr": MARKUP}, "name": "tiny"}}, files=files)
    page = visit(render_diff(compare(full_bundle(), changed)), width=360)

    assert page.locator("h1").inner_text() == "2 differences"
    assert page.locator(".patch .add").inner_text() == f"+# {MARKUP}"
    assert page.locator("del").inner_text() == "0.1"
    assert page.locator("#made, img").count() == 0
    assert not sticks_out(page)


def colour_of(locator):
    """Whether its background is more red than green, or the other way round."""
    text = locator.evaluate("(node) => getComputedStyle(node).backgroundColor")
    red, green, _blue = map(int, text.removeprefix("rgb(").removesuffix(")").split(","))
    return "red" if red > green else "green"


@pytest.mark.parametrize("colours", [("green", "red"), ("red", "green")])
def test_the_diff_page_is_red_for_the_run_that_went_wrong_and_links_to_both(visit, colours):
    files = {**full_contents()["files"], "index.html": "<title>report</title>"}
    edited = {**files, "source/train.py": "edited\n"}
    good = full_bundle(**healthy_contents(), files=files, directory="good #1")
    bad = full_bundle(**spoiled_contents(), files=edited, config={"config": {"optim": {"lr": 9}}})
    a, b = (good, bad) if colours[0] == "green" else (bad, good)
    Path("pages").mkdir()
    without_torch.cli("diff", a.path, b.path, "--html", "pages/diff.html")
    page = visit(Path("pages/diff.html"))

    for first, second in (("del", "ins"), (".patch .del", ".patch .add")):
        assert tuple(colour_of(page.locator(side).first) for side in (first, second)) == colours
    assert linked_files(page) == [side.path.resolve() / "index.html" for side in (a, b)]


def linked_files(page):
    script = "all => all.map((a) => decodeURIComponent(a.pathname))"
    return list(map(Path, page.locator("a:not([href^='#'])").evaluate_all(script)))


def unpacked(target, folder):
    with zipfile.ZipFile(without_torch.cli("zip", target).stdout.split("\n")[0]) as archive:
        archive.extractall(folder)
    return Path(folder)


def test_ranks_in_a_runs_zip_lead_to_each_other_and_keep_the_theme(visit):
    simulate_crash(2)
    page = visit(unpacked(".artifacts", "run") / "0004" / "index.html", color_scheme="light")
    assert "This rank failed first." in page.locator(".standing").inner_text()
    assert all(path.is_file() for path in linked_files(page))
    page.context.add_init_script("Storage.prototype.getItem = () => null")
    page.get_by_role("button", name="Dark theme").click()

    page.get_by_role("link", name="Rank 1").click()

    page.wait_for_url("**/0002/index.html")
    assert "Rank 2 failed first." in page.locator(".standing").inner_text()
    assert page.get_by_role("button", name="Light theme").is_visible()


def test_a_rank_zipped_alone_links_to_nothing_outside(visit):
    folder = unpacked(simulate_crash(2), "alone").resolve()
    page = visit(folder / "index.html")

    assert "This rank failed first" in page.locator(".standing").inner_text()
    assert all(path.is_file() and folder in path.parents for path in linked_files(page))


@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_buttons_copy_the_files_exactly(visit, has_clipboard_api):
    report, minimal = f"### é\n\n{MARKUP}\t\u202e\n", f"x = '{'a' * 900}'\n"
    files = {**full_contents()["files"], "report.md": report, "replay/minimal.py": minimal}
    page = visit(render_html(full_bundle(files=files)))
    page.evaluate("document.body.append(document.createElement('textarea'))")
    if not has_clipboard_api:
        page.evaluate("delete Navigator.prototype.clipboard")

    for place, text in ((".bar", report), ("#replay", minimal)):
        page.locator(f"{place} [data-copy]").click()
        page.locator(place).get_by_text("Copied").wait_for()
        page.locator("textarea").fill("")
        page.keyboard.press("ControlOrMeta+V")
        assert page.locator("textarea").input_value() == text


def test_long_graphs_open_at_the_node_that_failed(visit):
    lines = [f"%{n} = relu(%{n - 1}: float32[4, 8])" for n in range(9000)]
    lines[5000] += "    # <- failed"
    graphs = [{"name": name, "kind": name, "file": f"{name}.graph.txt"} for name in ("ops", "fx")]
    files = {graph["file"]: "\n".join(lines) for graph in graphs}
    page = visit(render_html(full_bundle(graphs={"graphs": graphs}, files=files)))

    page.locator("#graphs summary").last.click()

    page.wait_for_function(
        """() => [...document.querySelectorAll("#graphs .code")].every((box) => {
            const line = box.querySelector(".hit").getBoundingClientRect();
            const frame = box.getBoundingClientRect();
            return line.height && line.top > frame.top && line.bottom < frame.bottom;
        })"""
    )
    assert page.locator("#graphs .hit").all_inner_texts() == [lines[5000]] * 2


@pytest.mark.parametrize("width", [390, 900])
def test_locals_with_long_names_leave_room_for_their_values(visit, width):
    inner = {"name": "attention_mask_for_the_decoder" * 2, "text": "float32[4, 8] cpu, 0 to 1"}
    local = {
        "name": "extended_attention_mask_" * 4,
        "text": "{mask: Tensor} " * 6,
        "items": [inner],
    }
    failure = {**full_contents()["failure"], "exception": error(frames=[frame(locals=[local])])}
    page = visit(render_html(full_bundle(failure=failure)), width=width)
    open_everything(page)

    boxes = [cell.bounding_box() for cell in page.locator(".locals td").all()]
    assert len(boxes) == 2
    assert all(box["width"] > 150 and box["x"] + box["width"] <= width for box in boxes)


def test_focus_stays_clear_of_the_sticky_bar(visit, html):
    page = visit(html, width=390, height=500)
    page.locator("#export [tabindex]").last.focus()
    gap = """() => {
        const [focused, bar] = [document.activeElement, document.querySelector("nav")];
        const { top, height } = focused.getBoundingClientRect();
        const applies = focused.closest("main") && height < 100;
        return applies ? top - bar.getBoundingClientRect().bottom : 0;
    }"""

    for _ in range(40):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(gap) >= 0

    page.evaluate("scrollTo(0, 1500)")
    page.locator("nav a").first.focus()
    assert page.evaluate("scrollY") == 1500


def test_axis_labels_are_whole_and_apart(visit):
    series = {"small": (-0.000121, 1e-9), "large": (1.23456e9, 1), "flat": (-1.23456e-100, 0)}
    metrics = [
        {"name": name, "value": start + n * rise, "step": 10**12 + n * 10**9}
        for name, (start, rise) in series.items()
        for n in range(51)
    ]
    page = visit(render_html(full_bundle(metrics={"metrics": metrics})), width=390)

    script = """all => all.map((svg) => [...svg.querySelectorAll("text")].map((text) => {
        const { x, width } = text.getBBox();
        return [text.classList.contains("middle"), x, x + width];
    }))"""
    plots = page.locator("#metrics svg").evaluate_all(script)
    assert len(plots) == 3
    for labels in plots:
        assert all(start >= 0 and end <= WIDTH for _, start, end in labels)
        edges = [edge for is_step, *both in labels if is_step for edge in both]
        assert edges and edges == sorted(edges)


def test_an_origin_in_a_config_leads_to_its_line_in_the_stored_copy(visit):
    page = visit(render_html(full_bundle(**traced_contents(), **read_contents())))

    page.locator(".origin").get_by_role("link", name="conf/run.yaml:2").click()

    line = page.locator("#read .cited:target")
    line.wait_for()
    assert line.inner_text() == "rows: 19"
    assert is_on_screen(page, line)
