"""Left to itself, glibc keeps the largest picture that each thread has ever held, which doubles the process's size."""

import ctypes

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def keep_heap_small() -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 256 << 10)  # larger blocks go back to the system as they are freed
    libc.mallopt(_M_ARENA_MAX, 2)
    libc.malloc_trim(0)
