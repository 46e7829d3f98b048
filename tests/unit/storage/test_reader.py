import json
import os
import shutil
import struct
import unicodedata
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write
from support.stored_bundles import FAILURE, contents, edit_manifest, make_bundle, write_zip

import artifacts
from artifacts._storage.locate import locate
from artifacts._storage.manifest import new_manifest
from artifacts._storage.reader import BundleReader
from artifacts.errors import BundleError


@pytest.fixture
def folder():
    return make_bundle(files={"source/café.py": "x = 1\n"})


def declare_size(path, size):
    """Change what the zip's directory says that its last entry expands to."""
    raw = bytearray(path.read_bytes())
    struct.pack_into("<I", raw, raw.rindex(b"PK\1\2") + 24, size)
    path.write_bytes(raw)


@pytest.mark.parametrize("target", [2, "2", "0002", ".artifacts/0002", Path(".artifacts/0002")])
def test_a_bundle_is_found_by_number_or_path(target):
    for _ in range(3):
        make_bundle()
    assert locate(target).path == Path(".artifacts/0002")


def test_an_output_directory_gives_its_newest_bundle(folder):
    for name in ("9999", "10000"):
        shutil.copytree(folder, folder.with_name(name))
    Path(".artifacts/10001").mkdir()
    assert locate(".artifacts").path.name == "10000"


@pytest.mark.parametrize(
    "target", ["missing", "7", "empty", "notes.txt", "site", "a\nb", "a\0", 1.5]
)
def test_what_is_no_bundle_gets_one_line(target):
    os.mkdir("empty")
    write("notes.txt", "text")
    write("site/manifest.json", '{"name": "a web app"}')
    with pytest.raises(BundleError) as caught:
        artifacts.load(target)
    assert "\n" not in str(caught.value)


def test_a_bundle_stays_readable_after_a_change_of_directory(folder):
    bundle = artifacts.load(1)
    os.chdir(folder)
    assert bundle.to_dict()["failure"] == FAILURE


def test_a_newer_format_opens_with_a_warning(folder):
    edit_manifest(folder, format_version=2, novelty=[1])
    with pytest.warns(UserWarning, match="format 2"):
        assert artifacts.load(folder).to_dict()["failure"] == FAILURE


def test_absent_sections_have_defaults():
    summary = artifacts.load(make_bundle(failure=None)).to_dict()
    assert summary["failure"] is summary["config_hash"] is summary["rank"] is None
    assert summary["findings"] == summary["parameters"] == []
    assert summary["replay"] == {"verdict": "unavailable", "reason": "this bundle has no replay"}


def test_the_summary_tags_non_finite_floats():
    folder = make_bundle(parameters={"parameters": [{"name": "w", "max": float("inf")}]})
    assert artifacts.load(folder).to_dict()["parameters"] == [
        {"name": "w", "max": {"$float": "inf"}}
    ]


@pytest.mark.parametrize("text", ['{"type": "Ru', "", "[1]", "[" * 99_999], ids=len)
def test_a_damaged_section_is_ignored_with_a_warning(folder, text):
    (folder / "data/failure.json").write_text(text)
    reader = BundleReader.open(folder)
    assert reader.data("failure") is None
    assert "data/failure.json is damaged" in reader.warnings[0]


def test_edited_and_missing_files_are_reported(folder):
    (folder / "source/café.py").write_text("x = 2\n")
    (folder / "data/failure.json").unlink()
    assert BundleReader.open(folder).damaged_files() == ["data/failure.json", "source/café.py"]


def test_an_oversized_text_file_is_not_read(folder):
    os.truncate(folder / "data/failure.json", 10**9)
    reader = BundleReader.open(folder)
    assert reader.data("failure") is None
    assert "over 64 MB" in reader.warnings[0]


@pytest.mark.parametrize("name", ["../x", "/etc/passwd", "a/../../x", "..\\x", "C:/x", "a/.. /x"])
def test_a_manifest_that_names_a_file_outside_is_refused(folder, name):
    edit_manifest(folder, files={name: {}})
    with pytest.raises(BundleError, match="outside the bundle"):
        BundleReader.open(folder)


@pytest.mark.parametrize("linked", ["source", "source/café.py"])
def test_links_in_a_folder_are_not_followed(folder, linked, tmp_path):
    (folder / linked).rename("private")
    (folder / linked).symlink_to(tmp_path / "private")
    assert BundleReader.open(folder).read_text("source/café.py") is None


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_in_place_of_a_file_does_not_block(folder):
    (folder / "data/failure.json").unlink()
    os.mkfifo(folder / "data/failure.json")
    assert BundleReader.open(folder).data("failure") is None


def test_names_from_the_data_cannot_reach_outside(folder):
    write(".artifacts/private.txt", "mine")
    assert BundleReader.open(folder).read_text("../private.txt") is None


def test_a_zip_repacked_by_macos_opens(folder):
    entries = {"My run/": b"", "My run/.DS_Store": b"x"}
    for name, content in contents(folder).items():
        entries[f"My run/{unicodedata.normalize('NFD', name)}"] = content
        entries[f"__MACOSX/My run/{name}"] = b"\0\5\26\7"
    reader = BundleReader.open(write_zip(entries))
    assert reader.data("failure") == FAILURE
    assert reader.damaged_files() == []


def test_a_zip_repacked_by_windows_opens(folder):
    entries = {f"0001/{name}".replace("/", "\\"): data for name, data in contents(folder).items()}
    assert BundleReader.open(write_zip(entries)).damaged_files() == []


def test_a_zipped_output_directory_gives_its_newest_bundle(folder):
    make_bundle(failure={"type": "Newest"}, files={"attachments/manifest.json": "{}"})
    assert BundleReader.open(write_zip(contents(".artifacts"))).data("failure")["type"] == "Newest"


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "a/../../x", "..\\x", "C:\\x"])
def test_a_zip_entry_that_points_outside_is_refused(folder, name):
    with pytest.raises(BundleError, match="points outside"):
        BundleReader.open(write_zip({**contents(folder), name: b""}))


def test_a_link_in_a_zip_is_refused(folder):
    link = zipfile.ZipInfo("source/link")
    link.external_attr = 0o120777 << 16
    with pytest.raises(BundleError, match="points outside"):
        BundleReader.open(write_zip({**contents(folder), link: b"../../private"}))


@pytest.mark.parametrize(("name", "size"), [("output.log", 4 * 10**9), ("data/x.json", 10**8)])
def test_a_zip_bomb_is_refused_before_it_is_expanded(folder, name, size):
    path = write_zip({**contents(folder), name: b"0"})
    declare_size(path, size)
    with pytest.raises(BundleError, match="expand"):
        BundleReader.open(path)


def test_an_entry_that_understates_its_size_is_not_expanded(folder):
    path = write_zip({**contents(folder), "output.log": bytes(10**7)})
    declare_size(path, 10)
    assert BundleReader.open(path).read_text("output.log") is None


def test_a_zip_with_too_many_entries_is_refused():
    path = write_zip(dict.fromkeys(map(str, range(50_001)), b""), compression=zipfile.ZIP_STORED)
    with pytest.raises(BundleError, match="more than 50,000 files"):
        BundleReader.open(path)


def test_a_huge_list_of_entries_is_refused_unread(folder):
    path = write_zip(contents(folder))
    raw = bytearray(path.read_bytes())
    struct.pack_into("<I", raw, len(raw) - 10, 10**9)
    path.write_bytes(raw)
    with pytest.raises(BundleError, match="list of files is over"):
        BundleReader.open(path)


def test_compression_that_cannot_be_bounded_is_refused(folder):
    with pytest.raises(BundleError, match="deflate"):
        BundleReader.open(write_zip(contents(folder), compression=zipfile.ZIP_BZIP2))


def test_a_truncated_zip_is_refused(folder):
    path = write_zip(contents(folder))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(BundleError, match="cut short"):
        BundleReader.open(path)


@given(data=st.data())
def test_a_corrupted_zip_opens_or_gives_our_error(folder, data):
    raw = bytearray(write_zip(contents(folder)).read_bytes())
    damage = st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
    for place, byte in data.draw(st.lists(damage, min_size=1, max_size=4)):
        raw[int(place * len(raw))] = byte
    Path("corrupt.zip").write_bytes(raw)
    with suppress(BundleError):
        reader = BundleReader.open("corrupt.zip")
        assert reader.data("failure") == FAILURE or "data/failure.json" in reader.damaged_files()


FIELDS = st.sampled_from(["size", "status", "name", "count", "kind", "omitted", "replay", "a/b"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(FIELDS | st.text(max_size=4), inner)
    ),
    max_leaves=8,
)


@given(fields=st.dictionaries(st.sampled_from(list(new_manifest())), ANY_JSON, max_size=4))
def test_any_manifest_opens_or_gives_our_error(folder, fields):
    (folder / "manifest.json").write_text(json.dumps({**new_manifest(), **fields}))
    with suppress(BundleError):
        reader = BundleReader.open(folder)
        summary = json.loads(json.dumps(artifacts.Bundle(reader).to_dict(), allow_nan=False))
        assert summary["failure"] == FAILURE
        assert set(reader.damaged_files()) <= set(reader.manifest["files"])
