"""The rate of this machine's time-stamp counter, which emulated guests read directly.

A guest that calibrates it while six others boot can be wrong by a factor of four, and its clock with it.
"""

import ctypes
import mmap
import time

# rdtsc; shl $32, %rdx; or %rdx, %rax; ret
_READ_COUNTER = bytes.fromhex("0f31 48c1e220 4809d0 c3")


def counter_khz() -> int:
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(_READ_COUNTER)
    read = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(page)))

    def sample() -> tuple[int, int, int]:
        before, ticks, after = time.monotonic_ns(), read(), time.monotonic_ns()
        return after - before, after, ticks

    # The quickest of several readings is the one that nothing interrupted.
    _, start, first = min(sample() for _ in range(20))
    time.sleep(0.1)
    _, end, last = min(sample() for _ in range(20))
    return round((last - first) * 1e6 / (end - start))
