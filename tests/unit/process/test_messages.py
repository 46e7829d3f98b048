import socket

import pytest

from artifacts._process.channel import Channel
from artifacts._process.messages import ErrorOutline, ExportBegan, ProcessInfo, Ready


@pytest.fixture
def ends():
    channels = [Channel(end.detach()) for end in socket.socketpair()]
    yield channels
    for channel in channels:
        channel.connection.close()


@pytest.mark.parametrize(
    "message",
    [
        Ready(),
        ExportBegan("out/0001", ErrorOutline("ValueError", "two\nlines", [["a.py", 3, "f"]])),
        ProcessInfo(["donn\udce9es.py"], None, {"type": "Ready"}, ["secret"]),
    ],
)
def test_a_message_arrives_as_it_was_sent(ends, message):
    script, supervisor = ends
    script.send(message)
    assert supervisor.receive(wait=True) == message
    assert supervisor.receive(wait=False) is None
