import pytest

from artifacts._recorder import recorder as recording


@pytest.fixture
def recorder():
    yield recording.acquire()
    recording.release()
