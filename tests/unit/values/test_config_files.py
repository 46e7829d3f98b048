import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from artifacts import config_hash
from artifacts._cli.main import main
from artifacts._values.config.config_files import read_config_file
from artifacts._values.config.yaml_form import dump_yaml
from artifacts.errors import ConfigError

SETTINGS = {"lr": 0.001, "name": "café // #1", "a": {"n": 2}, "b": {"n": 2, "on": "2024-01-02"}}
ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
]
FILES = {
    "yaml": "# é\nlr: 1e-3\nname: 'café // #1'\na: &a {n: 2}\nb:\n  <<: *a\n  'on': 2024-01-02\n",
    "json": '// é\n{"lr": 1E-3, /* x */ "name": "café // #1",\n"a": {"n": 2,},\n'
    '"b": {"n": 2, "on": "2024-01-02"}, // end\n}\n',
    "toml": '# é\nlr = 1e-3\nname = "café // #1"\na.n = 2\n[b]\nn = 2\non = 2024-01-02\n',
}


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config_file(name)


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_hashes_like_its_settings_however_it_was_saved(suffix, encoding, line_end):
    path = Path(f"Config.{suffix.upper()}")
    path.write_bytes(FILES[suffix].replace("\n", line_end).encode(encoding))
    assert config_hash(path) == config_hash(SETTINGS)


def test_dots_in_toml_texts_are_no_nesting():
    dots = "a." * 200
    text = f'a = \'{dots}\' # {dots}\nb = """\n{dots}"""'
    assert read("c.toml", text) == {"a": dots, "b": dots}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.yaml", b"# caf\xe9\nlr: 1\n", {"lr": 1}),
        ("c.json", b'{"lr": 1} // caf\xe9', {"lr": 1}),
        ("c.toml", b"lr = 1 # caf\xe9", {"lr": 1}),
        ("c.yaml", b'# caf\xe9\nunknown: "\\ufffd"', {"unknown": "\ufffd"}),
        ("c.yaml", "lr: 1 # \ud800\n".encode("utf-16", "surrogatepass"), {"lr": 1}),
    ],
)
def test_another_encoding_does_no_harm_in_a_comment(name, content, expected):
    assert read(name, content) == expected


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_valid_file_may_hold_the_replacement_character(encoding):
    assert read("c.yaml", "unknown: \ufffd\n".encode(encoding)) == {"unknown": "\ufffd"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# nothing yet", {}),
        ("a: x\xa0y", {"a": "x\xa0y"}),
        ("---\na: 1\n...\n---\n", {"a": 1}),
        ("a: !!python/tuple [1, 2]", {"a": [1, 2]}),
        (
            "a: [1_000, 0x10, 007, 1.e2, .5e1, -2E+1, '1e-3']",
            {"a": [1000, 16, 7, 100, 5, -20, "1e-3"]},
        ),
        (
            "a: &a {n: 1}\nb: &b {<<: *a, n: 2}\nc: {<<: *b}",
            {k: {"n": 1 + (k > "a")} for k in "abc"},
        ),
    ],
)
def test_yaml_forms_that_have_one_meaning(text, expected):
    assert read("c.yml", text) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.yaml", "a: 1\nb: 2\na: 3\n", "line 3: duplicate key 'a', first set on line 1"),
        ("c.yaml", "a: 1\n---\nb: 2\n", "line 3: a second document"),
        ("c.yaml", "a:\n\tb: 2\n", "line 2: a tab"),
        ("c.yaml", "a: 1\nseed: 0123\n", "line 2: a leading zero"),
        ("c.yaml", "a: 1\nseed: 09\n", "line 2: a leading zero"),
        ("c.yaml", "time: 12:30:00\n", "line 1: digits with colons"),
        ("c.yaml", "a: 1\nb: [1, 2\n", "line 2: "),
        ("c.yaml", "a: *nowhere\n", "line 1: found undefined alias"),
        ("c.yaml", "a: 1\nb: !!int x\n", "line 2: not a valid int"),
        ("c.yaml", "a: 1\nb: \x01\n", "line 2: character U+0001"),
        ("c.yaml", "a: !!python/object/apply:os.mkdir [made]\n", "line 1: the tag !!python/object"),
        ("c.yaml", "a: &a [*a]\n", "line 1: the alias *a is inside its own anchor"),
        ("c.yaml", "lr=0.1\n", "line 1: expected settings"),
        ("c.yaml", "a: 1\nb: café\n".encode("cp1252"), "line 2: not UTF-8"),
        ("c.yaml", "a: 1\nимя: 2\n".encode("cp1251"), "line 2: not UTF-8"),
        ("c.json", b'{"a": 1,\n"b": ["caf\xe9"]}', "line 2: not UTF-8"),
        ("c.toml", b'a = 1\nb = "caf\xe9"', "line 2: not UTF-8"),
        ("c.yaml", "a: 1\nb: 23".encode("utf-16")[:-1], "line 2: not UTF-8"),
        ("c.json", '{"a": {"a": 1},\n"\\u0061": 2}', "line 2: duplicate key 'a'"),
        ("c.json", '{"a": 1\n"b": 2}', "line 2: Expecting ',' delimiter"),
        ("c.json", '{"a": [,]}', "line 1: Expecting value"),
        ("c.json", '{"a": 1}\n/* open', "line 2: Extra data"),
        ("c.yaml", "", "line 1: the file is empty"),
        ("c.yaml", "a:\xa01\nb: 2\n", "line 1: a no-break space"),
        ("c.yaml", "a:\n  b:\xa01\n", "line 2: a no-break space"),
        ("c.yaml", "a:\n\xa0\xa0b: 1\n", "line 2: a no-break space"),
        ("c.toml", "a =\xa01\n", "line 1: a no-break space"),
        ("c.json", "```json\n{}\n```\n", "line 1: a Markdown code fence"),
        ("c.toml", "a = 1\na = 2\n", "line 2: Cannot overwrite a value"),
        ("c.toml", 'a = 1\nb = "open', "line 2: Unterminated string"),
    ],
)
def test_a_broken_or_ambiguous_file_gets_file_line_and_cause(name, content, message):
    with pytest.raises(ConfigError) as raised:
        read(name, content)
    assert str(raised.value).startswith(f"{name}, {message}")
    assert "\n" not in str(raised.value)
    assert not Path("made").exists()


def test_a_message_does_not_quote_the_line():
    with pytest.raises(ConfigError) as raised:
        read("c.yaml", "password: hunter2: x\n")
    assert "hunter2" not in str(raised.value)


def aliases(first, form, levels):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {form.replace('*', f'*a{n}')}\n" for n in range(levels)
    )


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("laughs.yaml", aliases("[x]", "[*, *, *, *]", 40), "1,000,000 values"),
        ("merges.yaml", aliases("{k: 1}", "{<<: [*, *, *]}", 40), "1,000,000 values"),
        ("texts.yaml", aliases("x" * 10**6, "[*, *, *, *]", 6), "1,000,000 values"),
        ("chain.yaml", aliases("[x]", "[*]", 500), "100 levels"),
        ("deep.yaml", "[" * 10**6, "100 levels"),
        ("deep.json", "[" * 10**6, "100 levels"),
        ("deep.toml", "a = " + "[" * 10**5, "100 levels"),
        ("dotted.toml", "a." * 10**5 + "b = 1", "100 levels"),
        ("quoted.toml", "x = {" + '"a b" . ' * 10**5 + "b = 1}", "100 levels"),
        ("large.json", " " * 11 * 2**20, "10 MB"),
    ],
    ids=lambda text: text[:12],
)
def test_a_file_past_a_limit_is_refused_with_that_limit(name, content, limit):
    with pytest.raises(ConfigError, match=limit):
        read(name, content)


texts = st.text(max_size=6) | st.text("019.:-+e_~", max_size=5)
trees = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@given(trees)
@example(["1e-3", "09", "12:30", "2024-01-02", "=", "<<", "no", 1e-7, 1e22, "a\r\nb", {"<<": 1}])
@example(["a\x85b", "a\u2028b", "\ufeff", "\x1a"])
def test_what_we_write_as_yaml_or_json_reads_back_the_same(tree):
    config = {"v": tree}
    assert config_hash(read("c.yaml", dump_yaml(config))) == config_hash(config)
    assert config_hash(read("c.json", json.dumps(config))) == config_hash(config)


@given(
    st.sampled_from(list(FILES)),
    st.integers(0, 99),
    st.text("{}[]:,&*!|>'\"\\-?%\t\n\0 ", max_size=3),
)
def test_an_edited_file_is_read_or_refused_and_never_crashes(suffix, position, inserted):
    text = FILES[suffix]
    try:
        assert isinstance(
            read(f"c.{suffix}", text[:position] + inserted + text[position + 1 :]), dict | list
        )
    except ConfigError as error:
        assert str(error).startswith(f"c.{suffix}")


@pytest.mark.parametrize("name", ["missing.yaml", "c.ini", "."])
def test_the_hash_verb_refuses_what_it_cannot_read_in_one_line(name, capsys):
    Path("c.ini").write_text("a = 1")
    assert main(["hash", name]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
