import pytest

from artifacts._tracing import recorder as recording


@pytest.fixture
def recorder():
    yield recording.acquire()
    recording.release()
