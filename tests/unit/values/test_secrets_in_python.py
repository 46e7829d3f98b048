import ast
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from artifacts._values.redaction.redactor import MARKER, Redactor

# A plain word, a short one and one that looks made up.
SECRETS = ["swordfish", "fake1", "Fake7q2Zk9Lm"]

ONE_LINE = [
    'api_key = args.api_key or "@@"',
    'password = given and given.strip() or "@@"',
    'password = "@@" if is_local else read()',
    'password = read() if is_remote else "@@"',
    'api_key = os.environ.get("KEY", "@@")',
    'api_key = os.getenv("KEY", default="@@").strip()',
    'value = os.getenv("DB_PASSWORD", "@@")',
    'value = os.getenv("DB_PASSWORD") or "@@"',
    'value = getattr(args, "password", "@@")',
    'value = parser.get("db", "password", fallback="@@")',
    'secret = kwargs.pop("s", None) or settings.get("s", "@@")',
    'password: str = field(default="@@", metadata={"help": "What to log in with"})',
    'password: str = field(default_factory=lambda: os.getenv("PW", "@@"))',
    'password: SecretStr = Field("@@", description="What to log in with")',
    'flags.DEFINE_string("api_key", "@@", "Where to find help")',
    'flags.DEFINE_string(name="api_key", default="@@", help="Text")',
    'add_argument("-k", "--api-key", help="Key (see docs)", default=os.getenv("K", "@@"))',
    'add_argument("-k", dest="password", default="@@")',
    '@click.option("--password", "-p", default="@@", help="Text")',
    'setattr(config, "password", "@@")',
    'cfg.set("db", "password", "@@")',
    'user, password = "ann", "@@"',
    'connect(host="db", password=given or "@@")',
    'if (password := read() or "@@"):',
    'assert "@@" == password',
    'elif request.password in ("@@", None):',
    'hmac.compare_digest(api_key, "@@")',
    'headers = {"X-Api-Key": key or "@@", "Accept": "text/plain"}',
    'self.settings["password"] = given or "@@"',
    'get(url, auth=(user, "@@"))',
    'session.auth = HTTPBasicAuth("ann", "@@")',
    'server.login("ann", "@@")',
    'tracker.login(key="@@")',
    'client.set_password("@@")',
    'password = prefix + "@@"',
    'password = f"@@{year}"',
    'password = str(b"@@".decode())',
    'def connect(user="ann", *, password=None or "@@"):',
]
SEVERAL_LINES = [
    'FALLBACK = "@@"\nNAME = "resnet"\npassword = FALLBACK',
    'def main():\n    connect(password=second)\nfirst = "@@"\nsecond = first',
    'def read():\n    return "@@"\napi_key = read()',
    'def get_password():\n    if local:\n        return "@@"\n    return ask("Type it")',
    'def connect(user, password): ...\nconnect("ann", "@@")',
    'def enter(word):\n    db.password = word\nenter("@@")',
    'class Db:\n    def __init__(self, host, password): ...\nDb("example.org", "@@")',
    '@dataclass\nclass Login:\n    user: str\n    password: str\nLogin("ann", "@@")',
    'class C:\n    WORD = "@@"\n    N = "resnet"\n    def f(self): go(password=self.WORD)',
    'class C:\n    word: str = "@@"\nc = C()\npassword = c.word',
    'A = {"x": "@@", "y": "resnet"}\nB = {"x": "resnet"}\napi_key = A["x"]',
    'PAIR = ("ann", "@@")\nuser, password = PAIR',
    'K = "@@"\nheaders = {"Authorization": f"Bearer {K}"}',
    'PAIR = ("ann", "@@")\nget(url, auth=PAIR)',
    'for password in ["@@"]:\n    try_it()',
    "def env(name, other):\n    return os.getenv(name, other)\n"
    'model = env("MODEL", "resnet")\napi_key = env("K", "@@")',
    'p.add_argument("--word", default="@@")\np.add_argument("--arch", default="resnet")\n'
    "password = args.word",
    'def load():\n    global word\n    word = "@@"\ndef use():\n    go(password=word)',
    'def other():\n    word = "resnet"\ndef use():\n    word = "@@"\n    go(password=word)',
    'NAME = "HF_TOKEN"\nos.environ[NAME] = "@@"',
    'api_key = (\n    args.api_key  # "first"\n    or "@@"\n)',
    'match password:\n    case "@@":\n        pass',
    'a = "é𝛼"; password = a and "@@"',
    '# api_key = args.api_key or "@@"\nx = 1',
    '%pip install torch\nWORD = "@@"\ndef broken(:\n    pass\npassword = WORD',
]


def filled(template, secret):
    return template.replace("@@", secret), template.replace("@@", MARKER)


@pytest.mark.parametrize("template", ONE_LINE + SEVERAL_LINES)
def test_a_literal_that_can_become_a_secret_goes_and_the_rest_stays(template):
    for secret in SECRETS:
        source, expected = filled(template, secret)
        assert Redactor().text(source, python=True) == expected


@pytest.mark.parametrize("template", ONE_LINE)
@pytest.mark.parametrize("frame", ["  File 'a.py'\n    {}\n    ^^^", "+    {}", "❱ 12 │   {}"])
def test_it_also_goes_from_a_quoted_line(template, frame):
    source, expected = filled(frame.format(template), "fake1")
    assert Redactor().text(source) == expected


@pytest.mark.parametrize(
    "template",
    [
        'token = os.getenv("T") or "@@"',
        'K = "@@"\nget(f"https://example.org/?api_key={K}&page=2")',
        'K = "@@"\nconnect("db://ann:" + K + "@example.org")',
        'K = "@@"\nrun(["tool", "--token", K])',
        'api_key = decrypt("@@", "utf-8")',
        'login("@@")',
        'remember("api_key", "@@")',
    ],
)
def test_a_looser_tie_takes_a_value_that_looks_made_up(template):
    source, expected = filled(template, "Fake7q2Zk9Lm")
    assert Redactor().text(source, python=True) == expected
    harmless = template.replace("@@", "something")
    assert Redactor().text(harmless, python=True) == harmless


@pytest.mark.parametrize(
    "source",
    [
        'tokenizer = args.tokenizer or "bert-base-uncased"',
        'pad_token = tokenizer.pad_token or "<pad>"',
        'token = token or "extra_id_0"',
        'key = name or "resnet152"',
        'api_key = os.environ.get("OPENAI_API_KEY") or os.getenv("FALLBACK_NAME", "")',
        'VARIABLE = "OPENAI_API_KEY"\napi_key = os.environ[VARIABLE]',
        'api_key = os.getenv("API_KEY", "EMPTY")',
        'api_key = args.api_key or "your-key-here"',
        'private_key = args.key or "~/.ssh/id_ed25519"',
        'credentials = path or "keys/service.json"',
        'api_key = open("key.txt").read().strip()',
        'api_key = config.get("credentials", "api_key")',
        'api_key = settings["openai"]["key"]',
        'password = getpass("Password: ") or input("Again: ")',
        'password_help = text or "What to log in with"',
        'has_api_key = key and "sure"',
        'add_argument("--api-key", "-k", metavar="KEY", help="The key")',
        'add_argument("--password-file", default="pw.txt")',
        'flags.DEFINE_string("api_key", None, "The key")',
        'headers = {"Authorization": "Bearer " + token}',
        'secret = f"projects/{project}/secrets/{name}"',
        'for name in ("HF_TOKEN", "WANDB_API_KEY", "HOME"):\n    print(name)',
        'if "password" in config:\n    log("password", "was given")',
        "secret_size = size or 4096",
    ],
)
def test_names_paths_help_and_stand_ins_stay(source):
    assert Redactor().text(source, python=True) == source


def test_a_number_can_be_a_password():
    assert Redactor().text("db_pass = x or 123456", python=True) == f"db_pass = x or {MARKER}"


def test_a_secret_in_parts_goes_from_the_output_whole():
    redactor = Redactor()
    source = redactor.text('password = given or "open" + "ses" "ame"', python=True)
    assert source == f'password = given or "{MARKER}" + "{MARKER}" "{MARKER}"'
    assert redactor.text("said opensesame") == f"said {MARKER}"


def test_a_short_secret_goes_elsewhere_only_as_a_whole_word():
    redactor = Redactor()
    redactor.text('WORD = "fake42"\npassword = WORD', python=True)
    assert redactor.text("fake42, not fake420") == f"{MARKER}, not fake420"


@pytest.mark.parametrize(
    "use",
    [
        "from pkg.constants import WORD\npassword = WORD",
        "from . import constants as c\npassword = c.WORD",
        "import pkg.constants\nfrom pkg.constants import *\npassword = WORD",
        "from .constants import read\npassword = read()",
    ],
)
def test_a_constant_of_one_file_is_a_secret_in_another(use):
    constants = 'WORD = "swordfish"\nNAME = "efficientnet"\ndef read():\n    return WORD\n'
    redactor = Redactor()
    redactor.learn_across({"pkg/constants.py": constants, "pkg/db.py": use})
    assert redactor.text(constants, python=True) == constants.replace("swordfish", MARKER)


def test_an_argument_in_one_file_is_a_secret_in_another():
    redactor = Redactor()
    caller = 'connect("localhost", "swordfish")'
    redactor.learn_across({"main.py": caller, "db.py": "def connect(host, password): ..."})
    assert redactor.known == ["swordfish"]


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_byte_order_mark_and_line_ends_shift_nothing(start, newline):
    template = start + newline.join(['A = "@@"', "password = \\", "    A", ""])
    source, expected = filled(template, "fake1")
    assert Redactor().text(source, python=True) == expected


def test_parsing_repeats_no_warning():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        redacted = Redactor().text('n = 1if x else "\\d"\npassword = x or "fake\\1"', python=True)
    assert shown == []
    assert "fake" not in redacted


def test_a_secret_that_is_also_a_name_leaves_source_that_parses():
    source = 'import postgres\npassword = x or "postgres"\npostgres.connect(f"{db.postgres}")'
    redacted = Redactor().text(source, python=True)
    assert "postgres" not in redacted
    assert ast.parse(redacted)


WORDS = [
    *("password", "--password ", "api_key", "token", "=", ": ", " ", "Fake7q2Zk9Lm", "{x}", "|"),
    *("curl -u a:", "\\n", "\\\\", "\\'", '\\"', "://a:", "@", "#", ",", "(", "1234", "\\\n"),
]
STATEMENTS = ["x = {}", "password = {}", "f({}, y)", "api_key = x or {}", "secrets = {{'a': {}}}"]
strings = st.builds(
    lambda prefix, quote, words: prefix + quote + "".join(words) + quote,
    st.sampled_from(["", "f", "b", "r"]),
    st.sampled_from(['"', "'", '"""']),
    st.lists(st.sampled_from(WORDS), max_size=6),
)
sources = st.lists(st.builds(str.format, st.sampled_from(STATEMENTS), strings), max_size=3)


@settings(max_examples=200, derandomize=True)
@given(sources.map("\n".join))
def test_source_still_parses_with_its_line_numbers(source):
    redacted = Redactor().text(source, python=True)
    assert ast.parse(redacted)
    assert redacted.count("\n") == source.count("\n")
