"""The shapes that executables are compiled for. With fewer shapes, more tables share a cached executable.

A large fit pads little, since padding costs more than compiling. A small one takes standard shapes.
"""

from itertools import count
from typing import Any

import numpy as np

from jaxpl.parallel import allocate_aligned_zeros, round_up

MIN_STANDARD_SIZE = 32  # rows or slots in a standard shape
TILE = 256  # slots that a scan takes at a time, which lets it skip the padding
ROUNDED_CORRELATION_SIZES = range(
    512, 4097
)  # columns of a correlation matrix; a larger one's padding costs more than compiling
MAX_SAMPLES_WITH_SPARE_SLOTS = 1024  # with more, spare slots would take too much address space


def round_up_size(size: int) -> int:
    """Round up to one of a few sizes per doubling."""
    step = max(8, 2 ** (size.bit_length() - (5 if size > 1024 else 4)))
    return round_up(size, step)


def round_up_to_power_of_two(size: int) -> int:
    """Round up to a power of two."""
    return max(2 ** (size - 1).bit_length(), MIN_STANDARD_SIZE)


def choose_capacity(slots: int, samples: int) -> int:
    """Return a slot count of 16,384, 65,536 and so on. Unused slots are never read or written, so they cost nothing."""
    if samples > MAX_SAMPLES_WITH_SPARE_SLOTS:
        return round_up_to_power_of_two(max(slots, TILE))
    return next(room for room in (2**14 * 4**power for power in count()) if room >= slots)


def round_down_to_power_of_two(limit: float) -> int:
    """Return the largest power of two that is at most `limit`, or 1."""
    return 2 ** int(np.log2(max(limit, 1)))


def pad_with_zeros(array: Any, shape: tuple[int, ...]) -> Any:
    """Return a host `array`, padded with zeros to `shape`."""
    if array.shape == shape:
        return array
    larger = allocate_aligned_zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
