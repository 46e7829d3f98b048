import pytest
from support.replays import replay_of

from artifacts._replay.builder import ReplayBuilder


@pytest.fixture
def replay():
    return replay_of


@pytest.fixture
def edit_scene(monkeypatch):
    """Takes a function that changes the scene after the playback and before the replay."""
    builder = ReplayBuilder.__init__

    def before_the_replay(edit):
        def edit_and_build(self, scene, *others):
            edit(scene)
            builder(self, scene, *others)

        monkeypatch.setattr(ReplayBuilder, "__init__", edit_and_build)

    return before_the_replay
