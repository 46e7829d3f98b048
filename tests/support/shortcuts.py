"""Work that an export in the test's own process can leave out."""

from unittest import mock

from artifacts._export import stages


def only_final_views():
    """The earlier ones are for a process that dies while exporting, and are overwritten."""
    return mock.patch.object(stages, "write_views", lambda _writer: None)
