"""Cuts a forked child off from what it still shares with its parent: files, memory and signals."""

import ctypes
import fcntl
import mmap
import os
import resource
import signal
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MAX_COPIED_BYTES = 64 * 2**20
_LARGE_BLOCK_BYTES = 2**18
_M_MMAP_THRESHOLD = -3
_PR_SET_PDEATHSIG = 1
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000


class Region(NamedTuple):
    start: int
    size: int
    permissions: str
    offset: int
    inode: int
    path: str


def mappings() -> list[Region]:
    regions = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, offset, _, inode, *path = os.fsdecode(line).split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        regions.append(
            Region(start, end - start, permissions, int(offset, 16), int(inode), "".join(path))
        )
    return regions


def leave_parent(parent: int) -> None:
    """Hear no signal that is meant for the run, die with it, and die first if memory runs out."""
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def return_large_blocks() -> None:
    """A tape's small objects would land in freed activations, and the heap would only grow."""
    with suppress(AttributeError):  # Not glibc.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def unshare(keep: int) -> int:
    """Returns the descriptor of the sink that now takes all writes to the parent's files."""
    opened = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # The listing's own.
            opened[descriptor] = os.fstat(descriptor)
    del opened[keep]
    shared = [region for region in mappings() if region.permissions == "rw-s"]
    by_inode = {status.st_ino: descriptor for descriptor, status in opened.items()}
    room = _Room()
    for region in shared:
        _make_private(region, by_inode.get(region.inode), room)
    sink = os.memfd_create("sink")
    fcntl.fcntl(sink, fcntl.F_SETFL, os.O_APPEND)
    # Never read, so that what is sent goes nowhere and no answer comes.
    near, far = (end.detach() for end in socket.socketpair())
    os.set_inheritable(far, False)
    mapped = {region.inode for region in shared}
    for descriptor, status in opened.items():
        access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        if stat.S_ISSOCK(status.st_mode) and descriptor > 2:
            os.dup2(near, descriptor)
        elif access == os.O_WRONLY or descriptor in (1, 2):
            os.dup2(sink, descriptor)
        elif stat.S_ISREG(status.st_mode):
            is_copied = access == os.O_RDWR and status.st_ino not in mapped
            _reopen(descriptor, as_copy=is_copied and room.take(status.st_size))
        elif not stat.S_ISDIR(status.st_mode) and not _is_plain_device(descriptor, status):
            _put(os.open(os.devnull, os.O_RDWR), descriptor)
    return sink


class _Room:
    left = _MAX_COPIED_BYTES

    def take(self, size: int) -> bool:
        fits = size <= self.left
        self.left -= size if fits else 0
        return fits


def _is_plain_device(descriptor: int, status: os.stat_result) -> bool:
    """Such as /dev/urandom, from which a read takes nothing away."""
    return stat.S_ISCHR(status.st_mode) and not os.isatty(descriptor)


def _put(new: int, descriptor: int) -> None:
    os.dup2(new, descriptor)
    os.close(new)


def _reopen(descriptor: int, *, as_copy: bool) -> None:
    """An inherited descriptor shares its position, so a read here would skip the parent's lines."""
    try:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        new = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        if as_copy:
            with open(new, "rb") as original:
                new = os.memfd_create("copy")
                os.write(new, original.read(_MAX_COPIED_BYTES))
        os.lseek(new, position, os.SEEK_SET)
    except OSError:
        new = os.open(os.devnull, os.O_RDWR)
    _put(new, descriptor)


def _make_private(region: Region, descriptor: int | None, room: _Room) -> None:
    """Shared tensors, `np.memmap` and multiprocessing's values. Failing that, read-only."""
    with suppress(OSError):
        if descriptor is not None and _map_over(region, mmap.MAP_PRIVATE, descriptor):
            return
        if os.stat(region.path).st_ino == region.inode:
            with open(region.path, "rb") as file:
                if _map_over(region, mmap.MAP_PRIVATE, file.fileno()):
                    return
    is_memory = region.path.endswith(" (deleted)")  # Else it may be a device's registers.
    if is_memory and room.take(region.size):
        contents = ctypes.string_at(region.start, region.size)
        if _map_over(region._replace(offset=0), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1):
            ctypes.memmove(region.start, contents, region.size)
            return
    address, size = ctypes.c_void_p(region.start), ctypes.c_size_t(region.size)
    ctypes.CDLL(None).mprotect(address, size, mmap.PROT_READ)


def _map_over(region: Region, flags: int, descriptor: int) -> bool:
    map_memory = ctypes.CDLL(None).mmap
    map_memory.restype = ctypes.c_void_p
    address = map_memory(
        ctypes.c_void_p(region.start),
        ctypes.c_size_t(region.size),
        mmap.PROT_READ | mmap.PROT_WRITE,
        flags | _MAP_FIXED | _MAP_NORESERVE,
        descriptor,
        ctypes.c_long(region.offset),
    )
    return bool(address == region.start)
