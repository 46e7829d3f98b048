import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.report_bundles import full_bundle, full_contents, make_bundle, with_text_everywhere

from artifacts._report.issue.markup import prose
from artifacts._report.markdown import render_markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = "\n```\n````\n~~~\n# a </details><img src=x> @someone #12 ![a](b) **c** `@d` ` <!-- \\"
PIECES = [
    *"`\\*_<>[]()#@!&|~-+=.: \n1a",
    "```",
    "<b>",
    "[a](b)",
    "[a]: b",
    "_a_",
    "&#64;a",
    "@a",
    "www.a.b",
    "\u2028",
    "\x00",
]


def inline(tokens):
    return [child for token in tokens for child in token.children or ()]


def test_the_report_has_what_the_issue_template_asks_for():
    text = render_markdown(full_bundle())
    fences = {token.info: token.content for token in PARSER.parse(text) if token.type == "fence"}

    assert "**Likely cause:** `fc1` got 76 features and expects 128." in text
    assert "- This batch has 19 rows.\n\n**Hint:** Use `x.flatten(1)`." in text
    assert fences["python"] == full_contents()["files"]["replay/minimal.py"]
    assert fences["pytb"].startswith("Traceback")
    assert "PyTorch version: 2.13.0" in fences["text"]


def test_a_failure_without_a_cause_says_so():
    assert "**Cause unknown.**" in render_markdown(full_bundle(findings=[]))


def test_absent_parts_leave_no_empty_headings():
    assert re.findall("^#+ .*", render_markdown(make_bundle(failure=None)), re.M) == [
        "### No failure"
    ]


@pytest.mark.parametrize("filler", ["word ", "`", "\x01", "\N{SNOWMAN}", "@a ", "<"])
def test_any_bundle_fits_an_issue_body(filler):
    long = filler * 30_000
    finding = {"severity": "cause", "summary": long, "evidence": [long[:900]] * 20, "hint": long}
    files = {"traceback.txt": f"{long}{long}\nTheError: last", "environment.txt": long}
    failure = {"type": long, "message": long, "note": long}

    text = render_markdown(full_bundle(failure=failure, findings=[finding] * 5, files=files))

    assert len(text.encode()) <= 65_536
    assert "TheError: last" in text


def test_users_text_changes_nothing_about_the_structure():
    def structure(reader):
        return [token.type for token in PARSER.parse(render_markdown(reader))]

    assert structure(with_text_everywhere(MARKUP)) == structure(full_bundle())


def test_users_text_makes_no_html_link_or_mention():
    tokens = inline(PARSER.parse(render_markdown(with_text_everywhere(MARKUP))))

    assert {t.type for t in tokens} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not [t.content for t in tokens if t.type == "text" and re.search(r"@|#\d", t.content)]


def test_shapes_and_names_are_not_escaped():
    assert prose("input_ids has shape [1, 13].") == "input_ids has shape [1, 13]."


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_prose_is_one_paragraph_of_plain_text_and_code(text):
    blocks = PARSER.parse(prose(text))

    assert blocks or not text.replace("`", "").strip()
    assert {block.type for block in blocks} <= {"paragraph_open", "inline", "paragraph_close"}
    for token in inline(blocks):
        assert token.type == "code_inline" or (token.type == "text" and "@" not in token.content)
