"""What a rerun takes from the bundle."""

import pytest
from support.stored_bundles import make_bundle

from artifacts._rerun.running import Recorded
from artifacts._storage.bundle_data import BundleData
from artifacts._storage.reader import BundleReader


@pytest.mark.parametrize(
    ("failure", "seconds"),
    [
        ({"kind": "hang", "message": "no progress for 2 s", "hang_seconds": 2.25}, 2.25),
        ({"kind": "hang", "message": "no progress for 1.5 s"}, 1.5),
        ({"kind": "hang", "message": "[REDACTED]"}, None),
        ({"kind": "exception", "message": "waited for 3 s"}, None),
    ],
)
def test_the_hang_timeout_is_the_field_or_else_that_of_an_older_bundle_s_message(failure, seconds):
    bundle = BundleData(BundleReader.open(make_bundle(failure=failure)))
    assert Recorded(bundle).hang_timeout == seconds
