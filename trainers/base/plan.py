"""A job's statement of its memory. The same statement gives the estimate and does the allocation."""

import contextlib
import math
import mmap
import sys
from dataclasses import dataclass, field

import numpy as np

from snugfit.trainers.base.arrays import U8, Arrays

MIB = 2**20
CACHE_LINE = 64
HUGE_BYTES = 4 * MIB  # holds at least one whole huge page


def _zeroed_bytes(size: int) -> U8:
    """A large buffer gets huge pages, in which scattered rows are read twice as fast. Its plan counts all of it."""
    if sys.platform == "linux" and size >= HUGE_BYTES:
        try:
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError as error:
            raise MemoryError(error.strerror) from None
        with contextlib.suppress(OSError):  # some kernels are built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8)
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size]


@dataclass
class Plan:
    buffers: dict[str, tuple[type[np.generic], tuple[int, ...]]] = field(default_factory=dict)
    passing: int = 0  # bytes that come and go: pages being read, numpy's temporaries
    model: int = 0  # the most that the fitted model takes

    def add(self, dtype: type[np.generic], **shapes: int | tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            self.buffers[name] = dtype, shape if isinstance(shape, tuple) else (shape,)

    @property
    def working(self) -> int:
        """Bytes needed while fitting, apart from the model."""
        sizes = (np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in self.buffers.values())
        return sum(sizes) + self.passing

    def allocate(self) -> Arrays:
        """Zeroed buffers that start on a cache line, so that vector loads and threads do not straddle one."""
        arrays = {}
        for name, (dtype, shape) in self.buffers.items():
            size = np.dtype(dtype).itemsize * math.prod(shape)
            arrays[name] = _zeroed_bytes(size).view(dtype).reshape(shape)
        return arrays
