import shlex

import pytest

from artifacts._values.redaction.redactor import MARKER, Redactor

MADE_UP = "Fake7q2Zk9LmFake4x8Rt1Vb"


def check(redact, template, secret):
    assert redact(template.replace("@@", secret)) == template.replace("@@", MARKER)


COMMANDS = [
    "train.py --opts MODEL.NAME resnet DB.PASSWORD @@ SOLVER.LR 0.1",
    "train.py --set=db.password=@@ --set db.port=1",
    "curl -u ann:@@ https://example.org",
    "curl -sSu ann:@@ -o out.bin https://example.org",
    "/usr/bin/curl https://example.org --user=ann:@@",
    "curl -uann:@@ https://example.org",
    "wget --user ann --password @@ https://example.org",
    "mysql -u ann -p@@ runs",
    "sshpass -p @@ ssh -p 2222 example.org",
    "docker login -u ann -p @@ example.org",
    "redis-cli -a @@ ping",
]


@pytest.mark.parametrize("template", COMMANDS)
@pytest.mark.parametrize("secret", ["swordfish", MADE_UP])
def test_a_commands_secret_goes_from_words_lines_and_lists(template, secret):
    check(lambda line: " ".join(Redactor().argv(shlex.split(line))), template, secret)
    check(Redactor().text, f"+ {template}\n", secret)
    check(Redactor().text, f"Command {shlex.split(template)} failed", secret)
    check(lambda line: " ".join(Redactor().data(shlex.split(line))), template, secret)
    check(lambda text: Redactor().text(text, python=True), f'os.system("{template}")', secret)


@pytest.mark.parametrize(
    "command",
    [
        "train.py --opts MODEL.TOKENIZER bpe DATA.PAD_TOKEN pad DB.PASSWORD_FILE pw.txt",
        "train.py --columns password email --dataset secrets out",
        "train.py --forward HF_TOKEN WANDB_API_KEY",
        "python -u train.py -p 8080:80",
        "docker run --user 1000:1000 -p 8080:80 image",
        "mysql -u ann -p runs",
        "curl -u ann https://example.org",
        "curl -u $NAME:$WORD https://example.org",
    ],
)
def test_other_arguments_stay(command):
    assert Redactor().argv(command.split()) == command.split()
    assert Redactor().text(command) == command


@pytest.mark.parametrize(
    "template",
    [
        "| lr | 0.1 |\n| password | @@ |\n| arch | resnet |",
        "│ db.password   │ @@    │",
        "| api_key | str | @@ |",
        "\x1b[1mpassword\x1b[0m │ \x1b[32m@@\x1b[0m",
        "  password ........ @@\n  arch ............ resnet",
        "password........@@",
        "password . . . . @@",
        "password        @@\narch            resnet",
        "[12:00] INFO: password\t@@",
        "password -> @@",
        "password" + " " * 50 + ": @@",
        "API key: @@",
        "| user | password |\n|---|---|\n| ann | @@ |\n| bob | @@ |\ndone",
        "user,password,role\r\nann,@@,admin\r\n",
        "   user   password\n0   ann  @@",
        "<db><password>@@</password></db>",
        '<property name="db.password" value="@@"/>',
        "env:\n  - name: DB_PASSWORD\n    value: @@\n  - name: ARCH\n    value: resnet",
        "password: ${oc.env:PW,@@}",
        'PASSWORD="${1:-@@}"',
        "ENV DB_PASSWORD @@",
        "12:00 INFO api_key------------@@",
        "machine example.org password @@ login ann",
        "curl https://example.org/?a=b&c=d -u ann:@@",
        "curl -X POST \\\n  -u 'ann:@@' \\\n  https://example.org",
    ],
)
@pytest.mark.parametrize("secret", ["swordfish", MADE_UP])
def test_a_value_goes_whatever_lays_it_out(template, secret):
    check(Redactor().text, template, secret)


@pytest.mark.parametrize(
    "template",
    [
        "Using API key @@.",
        "the password is '@@'",
        "| token | @@ |",
        "api_key,@@",
        "curl -u @@: https://example.org",
        "Max retries exceeded with url: /api/webhooks/1234/@@ (Caused by a timeout)",
        "https://discord.com/api/webhooks/123456789012345678/@@",
        "https://hooks.slack.com/workflows/T01/A02/3456/@@",
        "https://acme.webhook.office.com/webhookb2/@@/IncomingWebhook/@@",
        "https://api.telegram.org/bot@@/sendMessage",
        "https://chat.example.org/hooks/@@",
        "https://example.org/run?code=@@&page=2",
        "https://example.org/w.bin?Expires=1700000000&X-Goog-Signature=@@",
    ],
)
def test_what_looks_made_up_goes_from_prose_and_urls(template):
    check(Redactor().text, template, MADE_UP)


@pytest.mark.parametrize(
    "text",
    [
        "| tokenizer | gpt2 |\n| max_tokens | 512 |\n| pad_token | <pad> |",
        "| token | probability |\n| the | 0.4 |\n| international | 0.1 |",
        "| api_key | None |\n| password | ******** |",
        "| `api_key` | The key to use |",
        "| token | Sam3TrackerModel |",
        "0 | secret | Linear | 1.2 K",
        "password_file ...... pw.txt",
        "  --api-key API_KEY    the key",
        "the password is wrong",
        "Checking credentials ... done",
        "encoder.key      Linear(768, 768)",
        "https://github.com/org/repo/blob/0a1b2c3d4e5f6a7b/hooks/checkpoint_hook.py",
        "https://discord.com/developers/docs/resources/webhook",
        "https://example.org/data?revision=0a1b2c3d4e5f6a7b&key=validation",
    ],
)
def test_other_tables_prose_and_urls_stay(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize(
    ("path", "template"),
    [
        (".netrc", "machine example.org\n  password @@\n  login ann\n"),
        ("home/.pgpass", "# host:port\ndb:5432:runs:ann:@@\n"),
        (".git-credentials", "https://ann:@@@example.org\nhttps://@@@example.com\n"),
        (".env", "BATCH=32\nDEBUG=true\nexport DB='@@'\nOPENAI=@@  # ours\nDATA_DIR=/data\n"),
        ("deploy/.env.local", 'MAIL="@@"\n'),
        (".npmrc", "registry=https://example.org/\n//example.org/:_auth=@@\n"),
        (".pypirc", "[pypi]\nusername = ann\npassword = @@\n"),
        (".aws/credentials", "[default]\nregion = eu\naws_session_token = @@\n"),
        ("kaggle.json", '{"username": "ann", "key": "@@"}'),
        (".docker/config.json", '{\n "auths": {"example.org": {"auth": "@@"}}\n}'),
        ("conf/secrets.yaml", "openai: @@\nspare:\n  - @@\n"),
        ("huggingface/token", "@@\n"),
        ("deploy.key", "@@\n@@\n"),
    ],
)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_credential_file_needs_no_telling_names(path, template, start, newline):
    template = start + template.replace("\n", newline)
    check(lambda text: Redactor().file(path, text), template, "swordfish")


@pytest.mark.parametrize("path", [".env.example", "env.yaml", "tokens.txt", "config.json", "a.pub"])
def test_files_with_like_names_are_ordinary(path):
    assert Redactor().file(path, "arch=resnet\n") == "arch=resnet\n"


def test_a_credential_file_keeps_its_names_however_often_it_is_redacted():
    once = Redactor().file(".env", f"DB=swordfish\n{MADE_UP}==\n")
    assert once == Redactor().file(".env", once) == f"DB={MARKER}\n{MARKER}\n"


def test_only_the_sure_secrets_of_a_credential_file_go_elsewhere():
    redactor = Redactor()
    redactor.learn_file(".env", f"DATASET=imagenet-1k\nOPENAI={MADE_UP}\n")
    assert redactor.text(f"imagenet-1k {MADE_UP}") == f"imagenet-1k {MARKER}"


def test_a_module_of_secrets_loses_what_looks_made_up():
    template = 'OPENAI = "@@"\nREGION = "europe-west"\n'
    check(lambda text: Redactor().file("app/secrets.py", text), template, MADE_UP)
