"""The manual's examples run, and its commands and links are real."""

import re
import shlex

import pytest
from markdown_it import MarkdownIt
from support import PROJECT, write
from support.forks import with_torch

from artifacts._cli.main import VERBS, build_parser
from artifacts._diagnosis.rules.table import RULES, load_rule, silent_ids

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    found = re.finditer(r"^(<!-- not run: [^\n]* -->\n)?```(\w+)\n(.*?)^```", text, re.M | re.S)
    return [each[3] for each in found if each[2] in languages and not each[1]]


def name(page):
    return page.relative_to(PROJECT).as_posix()


@pytest.mark.parametrize("page", [each for each in PAGES if blocks(each, "python")], ids=name)
def test_python_examples_run(page):
    result = with_torch.python(write("example.py", "\n".join(blocks(page, "python"))), children=3)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_parse(page):
    lines = "".join(blocks(page, "sh", "console", "bash")).splitlines()
    for line in lines:
        if command := re.search(r"(?:^|\$ |-m |&& )artifacts ([^|>&;]+)", line):
            words = shlex.split(command[1], comments=True)
            assert build_parser(words[0]).parse_args(words).run_verb, line


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_tables_render_and_headings_differ(page):
    text = page.read_text(encoding="utf-8")
    html = MarkdownIt().enable("table").render(text)
    headings = re.findall(r"<h\d>(.*)</h\d>", html)
    assert "<p>|" not in html
    assert len(headings) == len(set(headings))


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [name(page) for page in PAGES[1:] if f"({name(page)})" not in readme] == []


@pytest.mark.parametrize("verb", VERBS)
def test_the_command_line_page_has_every_flag(verb, capsys):
    with pytest.raises(SystemExit):
        build_parser(verb).parse_args([verb, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    page = (PROJECT / "docs" / "command-line.md").read_text(encoding="utf-8")
    [row] = [line for line in page.splitlines() if re.match(rf"\| `{verb}\b", line)]
    flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage)) - {"-h"}
    if verb == "run":
        row += (PROJECT / "docs" / "running.md").read_text(encoding="utf-8")
    assert [flag for flag in flags if flag not in row] == []


def test_every_finding_is_in_the_manual():
    ids = {finding_id for module in RULES for finding_id in load_rule(module).ids}
    ids |= silent_ids()
    page = "".join(
        (PROJECT / "docs" / name).read_text("utf-8") for name in ("findings.md", "checks.md")
    )
    assert len(ids) > 15
    assert [each for each in ids if f"`{each}`" not in page] == []
