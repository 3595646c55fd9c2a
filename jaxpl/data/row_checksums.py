"""Detects changes to a table that is read again in each pass, whether it is in memory or in a file."""

import numpy as np
from scipy import sparse

from jaxpl.errors import InputError

UNREAD = 0


class RowChecksums:
    """Each row's checksum at its first read: the sum of its values' bits times a random weight per column, mod 2^64."""

    def __init__(self, layer_name: str, shape: tuple[int, int]) -> None:
        self.layer_name = layer_name
        self.recorded = np.full(shape[0], UNREAD, np.uint64)
        self.column_weights = np.random.default_rng(0).integers(2**64, size=shape[1], dtype=np.uint64) | np.uint64(1)

    def verify_rows(self, rows: slice | np.ndarray, block: np.ndarray | sparse.csr_array) -> None:
        """Record the checksums of `block`, which holds all columns of `rows`; raise InputError if any has changed."""
        if isinstance(block, np.ndarray):
            checksums = np.einsum("np,p->n", _convert_to_bits(block), self.column_weights)
        else:
            bits = _convert_to_bits(block.data).astype(np.uint64, copy=False)
            checksums = sparse.csr_array((bits, block.indices, block.indptr), block.shape) @ self.column_weights
        checksums[checksums == UNREAD] = 1
        recorded = self.recorded[rows]
        if ((recorded != UNREAD) & (recorded != checksums)).any():
            raise InputError(
                f"the values of layer {self.layer_name!r} were changed in place after the fit, and a table this large "
                "is read again instead of being copied: fit a copy, such as a layer of counts, or change them later"
            )
        self.recorded[rows] = checksums


def _convert_to_bits(values: np.ndarray) -> np.ndarray:
    if values.itemsize < 8:
        return values.view(f"u{values.itemsize}")
    # The low bits of a float64 count are all 0, so its products would keep only 12 bits: fold the high half in.
    bits = (values if values.itemsize == 8 else values.astype(np.float64)).view(np.uint64)
    return bits ^ (bits >> np.uint64(32))
