import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import write
from support.stored_bundles import contents, make_bundle, start_bundle

from artifacts._storage.content import CHUNK_BYTES
from artifacts._storage.reader import BundleReader
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import MARKER, Redactor
from artifacts.errors import BundleError

TOKEN = "ghp_" + "a1B2" * 9
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.fixture(autouse=True)
def _temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))


def fill_disk_for_next_write(writer):
    (writer.path / ".partial").symlink_to("/dev/full")


def test_the_next_number_follows_the_highest_and_touches_nothing():
    Path(".artifacts/0002").mkdir(parents=True)
    write(".artifacts/0007.zip", "mine")
    Path(".artifacts/20260101").mkdir()
    assert make_bundle().name == "0008"
    assert os.listdir(".artifacts/0002") == []


def test_exporting_leaves_a_repository_clean():
    subprocess.run(["git", "init", "-q"], check=True)
    make_bundle(files={"source/train.py": "x = 1"})
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_a_finished_bundle_lists_each_file_with_its_hash():
    folder = make_bundle(files={"a/b.txt": "é"})
    files = contents(folder)
    assert set(files) == {".gitignore", "manifest.json", "data/failure.json", "a/b.txt"}
    assert BundleReader.open(folder).manifest["files"]["a/b.txt"] == {
        "sha256": hashlib.sha256("é".encode()).hexdigest(),
        "size": 2,
        "tensor_data": False,
        "omitted": False,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16", "utf-32"])
@pytest.mark.parametrize("as_path", [False, True])
def test_text_is_redacted_in_any_encoding(encoding, as_path):
    content = f"café {TOKEN}\n".encode(encoding)
    Path("notes").write_bytes(content)
    folder = make_bundle(files={"notes": Path("notes") if as_path else content})
    stored_as = "latin-1" if encoding == "latin-1" else "utf-8"
    assert (folder / "notes").read_bytes() == f"café {MARKER}\n".encode(stored_as)


@pytest.mark.parametrize("filler", ["line\n", "word ", "x"])
def test_a_secret_across_two_chunks_of_a_large_file_goes(filler):
    start = (filler * CHUNK_BYTES)[: CHUNK_BYTES - 10]
    folder = make_bundle(files={"big.log": f"{start}{TOKEN}\nend".encode()})
    is_exact = (folder / "big.log").read_text() == f"{start}{MARKER}\nend"
    assert is_exact


def test_binary_content_is_stored_as_it_is():
    content = bytes(range(256)) * 4
    assert (make_bundle(files={"image.png": content}) / "image.png").read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("batch.PT", b"\0", True),
        ("weights", b"\x93NUMPY\x01\0", True),
        ("weights", b'\x10\0\0\0\0\0\0\0{"a":{}}', True),
        ("notes.txt", b"text", False),
    ],
)
def test_tensor_files_are_known_by_suffix_or_content(name, content, expected):
    assert BundleReader.open(make_bundle(files={name: content})).holds_tensor_data is expected


def test_lone_surrogates_can_be_written_in_text_data_and_names():
    folder = make_bundle(files={"caf\udce9.txt": "\udce9\ud800"}, failure={"message": "\udce9"})
    reader = BundleReader.open(folder)
    assert reader.read_text("caf\ufffd.txt") == "\ufffd\ufffd"
    assert reader.data("failure") == {"message": "\ufffd"}
    assert reader.damaged_files() == []


def test_secrets_in_file_names_go_and_the_files_stay_apart():
    files = contents(make_bundle(files={f"{TOKEN}.txt": "1", f"{TOKEN}x.txt": "2"}))
    assert {b"1", b"2"} <= set(files.values())
    assert TOKEN not in repr(files)


def test_a_secret_recognised_late_leaves_the_files_written_before():
    files = {
        "output.log": "using opensesame9",
        "opensesame9.txt": "named after it",
        "source/train.py": 'api_key = "opensesame9"',
    }
    folder = make_bundle(files=files, failure={"message": "opensesame9 refused"})
    assert "opensesame9" not in repr(contents(folder))
    reader = BundleReader.open(folder)
    assert reader.read_text(f"{MARKER}.txt") == "named after it"
    assert reader.damaged_files() == []


def test_the_manifest_is_redacted_and_counts_each_redaction_once():
    writer = start_bundle()
    writer.record_section("git", "failed", f"cannot use {TOKEN}", 0.1)
    writer.commit()
    writer.commit(complete=True)
    manifest = BundleReader.open(writer.path).manifest
    assert manifest["sections"]["git"]["reason"] == f"cannot use {MARKER}"
    assert manifest["redactions"] == [{"kind": "GitHub token", "count": 1}]


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "a/../../x", "", "manifest.json", "C:/x"])
def test_a_name_outside_the_bundle_or_of_its_own_files_is_refused(name):
    with pytest.raises(BundleError, match="cannot be the name"):
        start_bundle().write_file(name, "text")


def test_an_adopted_file_can_be_removed_again():
    writer = start_bundle()
    write(writer.path / "replay/values", "abc")
    writer.adopt("replay/values", tensor_data=True)
    writer.commit()
    assert BundleReader.open(writer.path).holds_tensor_data
    writer.remove("replay/values")
    writer.commit(complete=True)
    assert BundleReader.open(writer.path).manifest["files"] == {}
    assert not (writer.path / "replay").exists()


def test_an_unusable_output_directory_falls_back_to_a_temporary_one(tmp_path):
    write("out", "a file")
    writer = start_bundle("out")
    assert writer.path.is_relative_to(tmp_path / "temporary")
    assert "cannot write to out" in writer.fell_back


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs a folder that root cannot write")
def test_a_read_only_output_directory_falls_back(tmp_path):
    assert start_bundle("/proc/self").path.is_relative_to(tmp_path / "temporary")


def test_a_deleted_working_directory_falls_back(tmp_path):
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir(tmp_path / "gone")
    assert start_bundle().path.is_relative_to(tmp_path / "temporary")


@needs_full_device
def test_a_full_disk_costs_the_file_and_not_the_bundle():
    writer = start_bundle()
    writer.write_file("first.txt", "kept")
    fill_disk_for_next_write(writer)
    with pytest.raises(BundleError, match="No space left"):
        writer.write_file("second.txt", "lost")
    fill_disk_for_next_write(writer)
    writer.commit()
    reader = BundleReader.open(writer.path)
    assert list(reader.manifest["files"]) == ["first.txt"]
    assert reader.damaged_files() == []


@needs_full_device
def test_on_a_full_disk_the_bundle_moves_to_another(tmp_path, monkeypatch):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_disk:
        monkeypatch.setattr(tempfile, "tempdir", other_disk)
        writer = start_bundle()
        writer.write_file("first.txt", "one")
        fill_disk_for_next_write(writer)
        writer.write_file("second.txt", b"two")
        writer.commit(complete=True)
        assert writer.path.is_relative_to(other_disk)
        assert "No space left" in writer.fell_back
        files = contents(writer.path)
        assert (files["first.txt"], files["second.txt"]) == (b"one", b"two")
    assert os.listdir(".artifacts") == []


def test_another_writer_can_finish_an_incomplete_bundle():
    first = start_bundle(ids={"attempt": "abc"})
    first.write_file("committed.txt", TOKEN)
    first.commit()
    first.write_file("uncommitted.txt", "b")
    second = BundleWriter.resume(first.path, Redactor())
    second.write_file("late.txt", TOKEN)
    second.commit(complete=True)
    manifest = BundleReader.open(first.path).manifest
    assert manifest["complete"]
    assert manifest["ids"]["attempt"] == "abc"
    assert set(manifest["files"]) == {"committed.txt", "uncommitted.txt", "late.txt"}
    assert manifest["redactions"] == [{"kind": "GitHub token", "count": 2}]


def test_our_own_files_keep_their_names_whatever_the_secret(tmp_path):
    writer = BundleWriter.create(tmp_path, Redactor(["trace|failure"]), {})
    assert writer.write_file("traceback.txt", "") == "traceback.txt"
    assert writer.write_json("data/failure.json", None) == "data/failure.json"
    assert writer.write_file("attachments/trace.txt", "") == "attachments/[REDACTED].txt"


def test_a_constant_that_another_source_file_makes_a_secret_goes_everywhere():
    writer = start_bundle()
    writer.write_file("output.log", "using opensesame")
    writer.write_file("source/words.py", 'WORD = "opensesame"')
    writer.write_file("source/db.py", "from words import WORD\nconnect(password=WORD)")
    writer.commit(complete=True)
    assert not any(b"opensesame" in content for content in contents(writer.path).values())
