"""Keeps our descriptors from taking the number of a standard stream that is closed, as by `>&-`."""

import os


def fill_closed_streams() -> list[int]:
    """Returns their numbers. A program that is started later still finds them closed."""
    filled = []
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        filled.append(descriptor)
    os.close(descriptor)
    return filled


def stream_identity(descriptor: int) -> list[int] | None:
    """Equal in two processes that write to the same pipe, terminal or file."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return [status.st_dev, status.st_ino]
