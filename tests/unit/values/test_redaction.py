import json
import re
import string
import time
import timeit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts import ArtifactsError
from artifacts._values.redaction.redactor import MARKER, Redactor, is_secret_key

# Put together here, so that no scanner takes this file for a leak.
TOKENS = {
    "hugging face": "hf_" + "aBcDeFgHiJ" * 3 + "kLmN",
    "github": "ghp_" + "a1B2" * 9,
    "github fine-grained": "github_pat_" + "11AB_cd" * 10,
    "aws": "AKIA" + "IOSFODNN7EXAMPLE",
    "openai": "sk-" + "proj-" + "Ab3_" * 12,
    "wandb": "wandb_v1_" + "Zx9" * 20,
    "slack": "xoxb-" + "1234567890-abcdefABCDEF",
    "jwt": "eyJ" + "hbGciOiJIUzI1NiJ9" + ".eyJ" + "zdWIiOiIxMjMifQ.c2lnbmF0dXJl",
}
HEX = "0123456789abcdef0123" * 2
KEY_LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2, "+KcwggSjAgEAAoIBAQC7VJTUt9Us8cKj" * 2, "Zq=="]
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
PEM = "\n".join([BEGIN, *KEY_LINES, END])


@pytest.fixture
def redactor():
    return Redactor()


@pytest.mark.parametrize(
    "name",
    [
        *("password", "DB_PASSWORD", "dbPassword", "apiKey", "APIKey", "api-key", "--api-key"),
        *("X-Api-Key", "HF_TOKEN", "hfToken", "hub_token", "use_auth_token", "wandb.api_key"),
        *("AWS_SECRET_ACCESS_KEY", "aws_access_key_id", "client_secret", "Authorization"),
        *("MYSQL_PWD", "PGPASSWORD", "api_key_2", "SECRET_KEY_BASE", "wandb.key"),
    ],
)
def test_secret_keys_are_known_in_any_case_style(name):
    assert is_secret_key(name)


@pytest.mark.parametrize(
    "name",
    [
        *("tokenizer", "max_tokens", "pad_token_id", "key_padding_mask", "residual", "pad_token"),
        *("eos_token", "token", "tokens", "key", "author", "forward_pass", "secretary", "PWD"),
        *("password_file", "api_key_env", "secret_size", "HF_TOKEN_PATH", "secret.weight", ""),
    ],
)
def test_lookalike_keys_are_not_secret(name):
    assert not is_secret_key(name)


@pytest.mark.parametrize(
    "template",
    [
        'password = "@@"',
        "api_key='@@'",
        'self.api_key: str = "@@"',
        'API_KEY: Optional[str] = "@@"',
        'password = b"@@"',
        'password = """@@"""',
        'password = (\n    "@@"\n)',
        'if password == "@@":',
        '{"apiKey": "@@", "lr": 0.1}',
        '"{\\"api_key\\": \\"@@\\"}"',
        'os.environ["HF_TOKEN"] = "@@"',
        'os.environ.setdefault("WANDB_API_KEY", "@@")',
        'parser.add_argument("--api-key", type=str, default="@@")',
        'run(["train", "--password", "@@"])',
        "Namespace(lr=0.1, password='@@')",
        "  password: @@",
        "+  db_password: @@  # staging",
        "password = @@",
        "export HF_TOKEN=@@",
        "python train.py --api-key @@ --lr 0.1",
        "python train.py --api-key=@@ db.port=1",
        "login failed (user=bob, password=@@)",
        "GET https://example.org/data?api_key=@@&page=2",
        "Authorization: Basic @@",
        "password: |\n  @@\nlr: 1",
        "secret:\n  @@\nlr: 1",
        "db:\r\n  password:  # staging\r\n\r\n    '@@'\r\n  host: example.org",
        "- secret: &main\n    @@\n- name: second",
        "secret: |2-  # kept\n  @@\n---\nname: second",
        "+secret:\n+  @@\n+name: second",
        " secret:\n-  @@\n+  @@\n name: second",
        "credentials:\n  db:\n    user: @@  # ours\n  enabled: true\nname: second",
        '{"password":\n    "@@"}',
        'API_KEY = \\\n    "@@"',
        '+API_KEY = (\n+    "@@"\n+)',
        "dict_items([('lr', 1), ('api_key', '@@')])",
        'header = (b"X-Api-Key", b"@@")',
        '[["password", "@@"]]',
        "can't log in with password='@@'",
        'password = "@@',
        "first\\npassword=@@\\nlast",
        "\x1b[1mpassword=@@\x1b[0m",
        "İİ password=@@",
        "postgres://bob:@@@db:5432/runs",
        "redis://:@@@cache",
        "machine api.wandb.ai\n  login user\n  password @@\n",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "swordfish", "Zx81-kq0.Pw"])
def test_only_the_value_of_a_secret_key_is_removed(redactor, template, secret):
    secret_text, expected = (re.sub("@@", value, template) for value in (secret, MARKER))
    assert redactor.text(secret_text) == expected.replace(f"Basic {MARKER}", MARKER)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("password: correct horse, battery", "password: @"),
        ('{"password": 123456}', '{"password": "@"}'),
        ("api_keys:\n  - one\n  - two\nlr: 1", "api_keys:\n  - @\n  - @\nlr: 1"),
        ("PASSWORD=a&b;c(d", "PASSWORD=@"),
        ('password = "a\\"b" + c', 'password = "@" + c'),
        ('api_keys = ["one", "two"]', 'api_keys = ["@", "@"]'),
        ('get(url, auth=("bob", "hunter22"))', 'get(url, auth=("bob", "@"))'),
        ('login(token="x8Fq2LmZ90")', 'login(token="@")'),
        (f'wandb.login(key="{HEX}")', 'wandb.login(key="@")'),
        (f"wandb login --relogin {HEX}", "wandb login --relogin @"),
    ],
)
def test_awkward_values_are_removed_whole(redactor, text, expected):
    assert redactor.text(text) == expected.replace("@", MARKER)


@pytest.mark.parametrize(
    "code",
    [
        "token = tokenizer.eos_token",
        'tokenizer.pad_token = "<|endoftext|>"',
        'token = "the"',
        'token = "[MASK]"',
        'mask_token = "extra_id_0"',
        "max_tokens: 512",
        'columns = [("token", "label_ids")]',
        'fields = ("api_key", "base_url")',
        'if name in ("password", "pin"):',
        'ask("password", "Type it again")',
        'if name == "password":\n    "-".join(parts)',
        "password:\nname: resnet50",
        "auth:\n  method: oauth2-device",
        "secret:\n  ${oc.env:SECRET}",
        "token: 50256",
        "password = args.password",
        'password = os.environ["DB_PASSWORD"]',
        "password = getpass()",
        "connect(user=user, password=password)",
        "login(token=hf_token, use_auth_token=True)",
        "def connect(password: str, api_key: Optional[str] = None):",
        'password = input("Password: ") or ask("Again")',
        '{"password": password, "api_key": None}',
        'headers = {"Authorization": f"Bearer {token}"}',
        'print(f"password={password}")',
        "api_key: ${oc.env:API_KEY}",
        "if not password: raise ValueError",
        "if name in secrets:  # given twice",
        "usage: train.py [--api-key API_KEY]",
        'sorted(rows, key="validation_loss")',
        'key = "encoder.layer.11.attention"',
        "query, key = self.split(x)",
        "task-specific-fine-tuning-of-a-model",
        f"git+https://github.com/org/repo@{HEX}",
        "ssh://git@github.com:22/org/repo@main",
        "http://localhost:8080/users/a@b",
        f'if text.startswith("{BEGIN}") and text.endswith("{END}"):',
    ],
)
def test_ordinary_code_and_nlp_data_stay(redactor, code):
    assert redactor.text(code) == code
    assert redactor.text(code, python=True) == code
    assert redactor.report() == []


def test_in_python_source_a_bare_word_is_a_variable_outside_strings(redactor):
    source = 'password = answer\nos.system("PASSWORD=swordfish run")'
    assert redactor.text(source, python=True) == source.replace("swordfish", MARKER)


@pytest.mark.parametrize("token", TOKENS.values(), ids=TOKENS)
@pytest.mark.parametrize("template", ["401 for {} today", "one\\n{}", "\x1b[31m{}"])
def test_tokens_are_known_by_their_shape(redactor, token, template):
    assert redactor.text(template.format(token)) == template.format(MARKER)


@pytest.mark.parametrize("password", ["p@ss:word", "pa/ss+word", "1234"])
def test_url_password_with_odd_characters_goes_and_the_revision_stays(redactor, password):
    url = "https://bob:{}@example.org/repo.git@main"
    assert redactor.text(url.format(password)) == url.format(MARKER)


@pytest.mark.parametrize(
    "text",
    [
        PEM,
        f'KEY = """\n{PEM}\n"""',
        json.dumps({"pem": PEM}),
        "\n".join(f"+{line}" for line in PEM.splitlines()),
        "\n".join(f'    "{line}\\n"' for line in PEM.splitlines()),
        PEM.removesuffix(END),
        PEM.removeprefix(BEGIN),
    ],
    ids=["plain", "source", "json", "patch", "joined strings", "end cut off", "start cut off"],
)
def test_private_keys_go_and_line_numbers_stay(redactor, text):
    redacted = redactor.text(f"before.\n{text}\nafter.")
    assert not any(line[2:18] in redacted for line in KEY_LINES[:2])
    assert redacted.count("\n") == text.count("\n") + 2
    assert redacted.startswith("before.\n")
    assert redacted.endswith("\nafter.")


def test_values_of_secret_variables_go_in_every_spelling(monkeypatch):
    monkeypatch.setenv("MY_SERVICE_TOKEN", 'open "sesame"/9')
    text = 'open "sesame"/9, open \\"sesame\\"/9, open%20%22sesame%22%2F9'
    assert Redactor().text(text) == ", ".join([MARKER] * 3)


def test_short_values_and_paths_of_secret_variables_stay(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path))
    assert Redactor().text(f"step 1 in {tmp_path}") == f"step 1 in {tmp_path}"


def test_home_becomes_a_tilde_only_as_a_whole_path(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann/")
    text = 'File "/home/ann/a.py" /home/ann /home/anna/b.py /backup/home/ann/c'
    assert Redactor().text(text) == 'File "~/a.py" ~ /home/anna/b.py /backup/home/ann/c'


def test_home_at_the_root_changes_nothing(monkeypatch):
    monkeypatch.setenv("HOME", "/")
    assert Redactor().text("/usr/lib / 2") == "/usr/lib / 2"


def test_data_is_redacted_by_key_at_any_depth(redactor):
    data = {"db": [{"password": 123456}], "credentials": {"user": "bob", "tls": True}, "lr": 0.1}
    assert redactor.data(data) == {
        "db": [{"password": MARKER}],
        "credentials": {"user": MARKER, "tls": True},
        "lr": 0.1,
    }
    assert data["db"][0]["password"] == 123456


def test_nlp_data_and_switches_stay(redactor):
    data = {
        "token": "international",
        "pad_token": "<pad>",
        "max_tokens": 4096,
        "tokenizer": "bert-base-uncased",
        "use_auth_token": True,
        "api_key": None,
        "password": "",
    }
    assert redactor.data(data) == data


def test_a_bare_token_key_is_judged_by_its_value(redactor):
    assert redactor.data({"token": "x8Fq2LmZ90"}) == {"token": MARKER}


def test_a_doubtful_key_is_settled_by_the_key_above(redactor):
    data = {"wandb": {"key": "abc"}, "sort": {"key": "abc"}}
    assert redactor.data(data) == {"wandb": {"key": MARKER}, "sort": {"key": "abc"}}


def test_a_named_record_is_judged_by_its_name(redactor):
    local = {"name": "token", "type": "str", "text": "'x8Fq2LmZ90'"}
    assert redactor.data([local, {"name": "API_KEY", "value": "abc"}]) == [
        {**local, "text": MARKER},
        {"name": "API_KEY", "value": MARKER},
    ]


def test_a_secret_goes_where_it_stands_before_its_key(redactor):
    data = {"message": "bad login: opensesame", "password": "opensesame"}
    assert redactor.data(data)["message"] == f"bad login: {MARKER}"


def test_keys_that_are_secrets_go_and_stay_apart(redactor):
    redacted = redactor.data({TOKENS["aws"]: 1, TOKENS["github"]: 2})
    assert sorted(redacted.values()) == [1, 2]
    assert all(key.startswith(MARKER) for key in redacted)


def test_a_password_that_is_a_word_renames_no_field(redactor):
    # In two parts, or bundles that hold this file would lose the word everywhere.
    redactor.learn({"password": "".join(["func", "tion"])})
    assert redactor.data({"function": "f"}) == {"function": "f"}


def test_cyclic_data_is_cut(redactor):
    cycle = []
    cycle.append(cycle)
    assert "nested too deeply" in json.dumps(redactor.data(cycle))


def test_learning_counts_nothing_until_the_secret_is_met(redactor):
    redactor.learn({"api_key": "opensesame"})
    assert redactor.report() == []
    assert redactor.text("said opensesame twice: opensesame") == f"said {MARKER} twice: {MARKER}"
    assert redactor.report() == [{"kind": "value of a secret key", "count": 2}]


def test_arguments_are_redacted_in_every_form(redactor):
    arguments = "t.py --password {0} --api-key={0} +db.password={0} --max-tokens 9 --secret --lr 1"
    assert redactor.argv(arguments.format("abc").split()) == arguments.format(MARKER).split()


def test_users_can_add_patterns():
    redactor = Redactor([r"patient-\d+", re.compile("acme", re.IGNORECASE), "x*", "RED"])
    once = redactor.text("patient-17 at ACME")
    assert once == redactor.text(once) == f"{MARKER} at {MARKER}"


@pytest.mark.parametrize("pattern", ["(unclosed", b"bytes", 3])
def test_a_bad_pattern_is_a_clear_error(pattern):
    with pytest.raises(ArtifactsError, match="is no regular expression"):
        Redactor([pattern])


@pytest.mark.parametrize(
    "unit",
    [
        *("a", "key", "key=", "key:", "token: ", "password=", 'password="', "password=a.", "key='"),
        *(
            'key="""',
            'key=\\"',
            "--key ",
            "password: |\n ",
            "://",
            "://a:",
            "://a:b/",
            "eyJ",
            "sk-",
        ),
        *("hf_", "Bearer ", "login ", BEGIN, END, "a" * 99 + END, "/root", " ", 'secret=["a",'),
        *(
            "eyJ-",
            "secret:\n- ",
            "key: |\n ",
            "secret: a ",
            "password=(",
            "key= ",
            "://a:1@",
            "password=f'{",
            "token=<",
            "secret={",
            'secret={"a":"b",',
            *("password | ", "a,password\n", "curl -u a:b ", "://hook/", "password=a or "),
        ),
    ],
)
def test_hostile_text_takes_linear_time(unit):
    def seconds(length):
        text, redactor = unit * (length // len(unit)), Redactor()
        # timeit holds off the garbage collector, whose pause would pass for slow matching.
        return timeit.timeit(lambda: redactor.text(text), timer=time.process_time, number=1)

    # Sixteen times the text: quadratic work would take 256 times as long.
    assert seconds(160_000) < 64 * seconds(10_000) + 0.25


FRAGMENTS = [
    *("password", "token", "api_key", "--secret", "auth", "key", "=", ": ", " = ", '"', "'", " "),
    *("\n", "\\", ",", "(", ")", "[", "#", "hunter2", "x8Fq2LmZ90", "://a:", "@", "é", "\udc80"),
    *(MARKER, PEM, *TOKENS.values()),
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)
secrets = st.text(string.ascii_letters + string.digits, min_size=8, max_size=40).map("S3x".__add__)


@given(texts)
def test_redacting_twice_changes_nothing(text):
    redactor = Redactor()
    once = redactor.text(text)
    assert redactor.text(once) == once


@given(texts)
def test_line_numbers_survive(text):
    assert Redactor().text(text).count("\n") == text.count("\n")


@given(st.text(), st.sampled_from(list(TOKENS.values())), st.text())
def test_no_token_survives_in_any_surroundings(before, token, after):
    assert token not in Redactor().text(f"{before} {token} {after}")


@given(secrets, st.lists(st.sampled_from(["a", "items", None]), max_size=5), st.text())
def test_no_secret_survives_in_any_nesting(secret, path, noise):
    data = {"note": noise + secret, "apiKey": secret}
    for key in path:
        data = [data] if key is None else {key: data}
    assert secret not in json.dumps(Redactor().data(data))


def test_a_hunks_header_names_the_secret_key_above_its_lines(redactor):
    patch = "@@ -7,2 +7,2 @@ secrets:\n-  db: {}\n+  db: {}\n name: second\n"
    assert redactor.text(patch.format("one", "two")) == patch.format(MARKER, MARKER)


@pytest.mark.parametrize(
    "template",
    [
        'credentials = {"wandb": "@", "retries": 3}',
        "cfg: {'secrets': {'openai': {'live': '@'}}, 'run': 'baseline'}",
        '{"api_keys": {\n  "east": ["@", "@"],\n  "type": "rotating"\n}, "run": "baseline"}',
        '+SECRETS = {\n+    # it\'s "new"\n+    "db": "@",\n+}\n name = {"run": "baseline"}',
        'secrets = {"a": os.environ["A_NAME"], "b": load("b.txt", "utf-8"), "c": "@"}',
        'secrets = {"cut off": "@',
    ],
)
def test_strings_in_braces_below_a_secret_key_go_and_the_rest_stays(redactor, template):
    redacted = redactor.text(template.replace("@", "hunter2"))
    assert redacted == template.replace("@", MARKER) == redactor.text(redacted)


def test_a_docstring_below_a_secret_name_stays(redactor):
    source = '"""\nArgs:\n    api_key:\n        The key for version 2.\n"""'
    assert redactor.text(source, python=True) == source


def test_pairs_in_data_are_judged_by_their_name(redactor):
    data = {
        "headers": [("Accept", "json"), ("X-Api-Key", "my_word")],
        "use": ["token", "label_ids"],
    }
    expected = {**data, "headers": [["Accept", "json"], ["X-Api-Key", MARKER]]}
    assert redactor.data(data) == expected
