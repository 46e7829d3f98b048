import pytest
from support.replays import replay_of

from artifacts._sections import replay as section


@pytest.fixture
def replay():
    return replay_of


@pytest.fixture
def edit_scene(monkeypatch):
    """Takes a function that changes the scene after the playback and before the replay."""
    write_replay = section.write_replay

    def before_the_replay(edit):
        def edit_and_write(scene, writer):
            edit(scene)
            write_replay(scene, writer)

        monkeypatch.setattr(section, "write_replay", edit_and_write)

    return before_the_replay
