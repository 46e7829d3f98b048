import os
import random
import zipfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import write
from support.stored_bundles import make_bundle, start_bundle

import artifacts
from artifacts._storage.archive import TOO_LARGE, pack
from artifacts._storage.reader import BundleReader
from artifacts._values.text import safe_file_name
from artifacts.errors import BundleError

TENSORS = "replay/tensors.safetensors"


def noise(size):
    return b"\0" + random.Random(size).randbytes(size)


def names_in(path):
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist())


def no_views(reader):
    return {}


@pytest.fixture
def bundle():
    return artifacts.load(make_bundle(files={TENSORS: noise(100), "output.log": "step 1"}))


def test_tensor_data_stays_out_and_is_marked_omitted(bundle):
    path = bundle.zip()
    reader = BundleReader.open(path)
    assert path == bundle.path.with_suffix(".zip")
    assert TENSORS not in names_in(path)
    assert reader.manifest["files"][TENSORS]["omitted"]
    assert not reader.holds_tensor_data
    assert reader.damaged_files() == []


def test_tensor_data_goes_in_on_request(bundle):
    assert BundleReader.open(bundle.zip(with_data=True)).read_bytes(TENSORS) == noise(100)


def test_the_zipped_page_links_to_no_omitted_file(bundle):
    link = f'href="./{TENSORS}"'
    assert link in BundleReader.open(bundle.zip(with_data=True)).read_text("index.html")
    assert link not in BundleReader.open(bundle.zip()).read_text("index.html")


def test_a_zip_can_be_zipped_again_without_its_data(bundle):
    full = bundle.zip("full.zip", with_data=True)
    assert TENSORS not in names_in(artifacts.load(full).zip())
    assert TENSORS in names_in(full)


def test_files_and_links_added_by_hand_stay_out(bundle, tmp_path):
    write(bundle.path / "notes.txt", "never redacted")
    (bundle.path / "output.log").unlink()
    (bundle.path / "output.log").symlink_to(write(tmp_path / "private", "mine"))
    assert not {"notes.txt", "output.log"} & names_in(bundle.zip())


def test_an_edited_file_is_packed_as_it_is_and_still_shows_as_edited(bundle):
    write(bundle.path / "output.log", "shortened")
    reader = BundleReader.open(bundle.zip())
    assert reader.read_text("output.log") == "shortened"
    assert reader.damaged_files() == ["output.log"]


def test_an_interrupted_export_is_zipped_without_its_tensors():
    writer = start_bundle()
    writer.write_file("output.log", "step 1")
    writer.write_file("values", b"1", tensor_data=True)
    path = artifacts.Bundle(BundleReader.open(writer.path)).zip()
    assert names_in(path) == {"manifest.json", "index.html", "report.md", "output.log"}


def test_a_users_file_is_never_overwritten(bundle):
    path = write("report.zip", "mine")
    with pytest.raises(BundleError, match="exists"):
        bundle.zip(path)
    assert path.read_text() == "mine"


def test_the_zip_of_another_bundle_is_never_overwritten(bundle):
    other = start_bundle(ids={"attempt": "other"})
    other.commit(complete=True)
    artifacts.load(other.path).zip("report.zip")
    with pytest.raises(BundleError, match="exists"):
        bundle.zip("report.zip")


def test_the_default_name_steps_around_a_users_file(bundle):
    write(".artifacts/0001.zip", "mine")
    assert bundle.zip().name == bundle.zip().name == "0001-2.zip"
    assert sorted(os.listdir(".artifacts")) == [".gitignore", "0001", "0001-2.zip", "0001.zip"]


def test_a_directory_as_the_target_receives_the_zip(bundle):
    assert bundle.zip(".") == Path("0001.zip")


def test_an_unwritable_target_is_a_clear_error(bundle):
    write("file", "")
    with pytest.raises(BundleError, match="cannot write"):
        bundle.zip("file/report.zip")


def test_the_largest_optional_files_are_dropped_to_fit():
    files = {"attachments/large": noise(900_000), "attachments/small": noise(200_000)}
    packed = pack(BundleReader.open(make_bundle(files=files)), None, no_views, limit=500_000)
    assert packed.left_out == {"attachments/large": TOO_LARGE}
    assert packed.size < 500_000


def test_nothing_is_dropped_when_that_would_not_be_enough():
    reader = BundleReader.open(make_bundle(files={TENSORS: noise(900_000), "a": noise(200_000)}))
    assert pack(reader, None, no_views, with_data=True, limit=500_000).left_out == {}


NAMES = st.lists(st.text(max_size=8).map(safe_file_name), min_size=1, max_size=2).map("/in-".join)


@settings(max_examples=50)
@given(st.dictionaries(NAMES, st.binary() | st.text(), max_size=4), st.booleans())
@example({"desktop.ini": "a", "._notes": "b", "__MACOSX/in-it": "c"}, False)
def test_files_survive_a_round_trip(files, with_data):
    files = {f"attachments/{index}/{name}": files[name] for index, name in enumerate(files)}
    folder = BundleReader.open(make_bundle(files=files))
    zipped = BundleReader.open(pack(folder, None, no_views, with_data=with_data).path)
    assert zipped.damaged_files() == []
    for name in folder.manifest["files"]:
        if with_data or not folder.is_tensor_data(name):
            assert zipped.read_bytes(name) == folder.read_bytes(name)
        else:
            assert not zipped.has(name)
