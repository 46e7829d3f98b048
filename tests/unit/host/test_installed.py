import sys
from pathlib import Path

import pytest
from support import write
from support.projects import install

from artifacts._host.installed import installed_packages


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site-packages").mkdir()
    return tmp_path / "site-packages"


def versions(*folders):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(map(str, folders)))
        return {package.key: package.version for package in installed_packages()}


def test_every_form_of_metadata_is_read(site):
    install(site, "New_Style.Name", "1.0")
    write(site / "folder.egg-info/PKG-INFO", "Name: folder\nVersion: 2.0\n")
    write(site / "file.egg-info", "Name: file\nVersion: 3.0\n")
    write(site / "egg-4.0.egg/EGG-INFO/PKG-INFO", "Name: egg\nVersion: 4.0\n")
    assert versions(site, site / "egg-4.0.egg", site / "missing") == {
        "egg": "4.0",
        "file": "3.0",
        "folder": "2.0",
        "new-style-name": "1.0",
    }


def test_metadata_in_another_encoding_still_names_its_package(site):
    metadata = Path(install(site, "old", "1.0"), "METADATA")
    metadata.write_bytes(b"Name: old\r\nVersion: 1.0\r\nAuthor: Ren\xe9\r\n\r\nVersion: 9\r\n")
    assert versions(site) == {"old": "1.0"}


def test_an_upgrade_during_the_process_is_seen(site):
    install(site, "alpha", "1.0")
    assert versions(site) == {"alpha": "1.0"}
    install(site, "alpha", "2.0")
    assert versions(site) == {"alpha": "2.0"}
