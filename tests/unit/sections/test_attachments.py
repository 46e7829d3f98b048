import os
from pathlib import Path

from support import write
from support.stored_bundles import contents

from artifacts._export.section_writing import write_section
from artifacts._scene.additions import AttachmentAddition
from artifacts._scene.scene import Options, Scene
from artifacts._sections.table import SECTIONS
from artifacts._storage.reader import BundleReader
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import MARKER, Redactor


def attach(*attachments):
    scene = Scene(
        Options(),
        Redactor(),
        Path.cwd(),
        additions=[AttachmentAddition(*given) for given in attachments],
    )
    writer = BundleWriter.create("out", scene.redactor, {})
    write_section(next(each for each in SECTIONS if each.name == "attachments"), scene, writer)
    writer.commit(complete=True)
    return BundleReader.open(writer.path)


def test_text_bytes_and_files_are_all_redacted():
    text = '{"api_key": "abc"}'
    reader = attach(("a.json", text), ("b.json", text.encode()), ("c.json", write("c", text)))
    stored = list(contents(reader.path / "attachments").values())
    assert stored == [text.replace("abc", MARKER).encode()] * 3


def test_equal_names_do_not_collide():
    reader = attach(("a.txt", "1"), ("A.txt", "2"), ("a.txt", "3"))
    assert contents(reader.path / "attachments") == {
        "a.txt": b"1",
        "A-2.txt": b"2",
        "a-3.txt": b"3",
    }


def test_a_name_cannot_leave_the_folder_or_carry_a_secret():
    reader = attach(("../../password=abc", "1"))
    assert os.listdir(reader.path / "attachments") == ["_._password_REDACTED_"]


def test_a_file_that_cannot_be_stored_gives_a_reason_and_costs_no_other():
    os.truncate(write("huge", ""), 2 * 10**9)
    reader = attach(("a", Path("missing")), ("b", Path(".")), ("c", Path("huge")), ("d", "kept"))
    assert [entry["reason"] for entry in reader.data("attachments")["files"]] == [
        "missing does not exist",
        ". is not a file",
        "it takes 2 GB; the limit is 1 GB",
        None,
    ]
    assert reader.read_text("attachments/d") == "kept"


def test_a_checkpoint_counts_as_tensor_data():
    assert attach(("last.pt", b"PK\3\4\0")).holds_tensor_data


def test_a_credential_file_is_known_by_its_path_or_its_name():
    netrc = write(".netrc", "machine example.org\npassword fake1\n")
    wide = "OPENAI=fake2\r\n".encode("utf-16")
    reader = attach(("login.txt", netrc), (".env", wide), ("client.p12", b"\0key"))
    assert contents(reader.path / "attachments") == {
        "login.txt": f"machine example.org\npassword {MARKER}\n".encode(),
        "env": f"OPENAI={MARKER}\r\n".encode(),
    }
    assert "credentials" in reader.data("attachments")["files"][2]["reason"]
