"""Steps of a pass over chunks of samples. Each is written once, and runs in NumPy or compiled on an accelerator."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxpl.runtime.arrays import AnyArray


class Kernel(NamedTuple):
    """`function(values, *constants, *by_sample)` on a chunk (features, samples). It may overwrite a NumPy chunk."""

    function: Callable[..., Any]  # at module level, so that its compiled program can be stored
    constants: tuple[AnyArray, ...] = ()
    by_sample: tuple[AnyArray, ...] = ()  # arrays (..., all samples), of which the function gets the chunk's part

    def slice_samples(self, samples: slice) -> tuple[AnyArray, ...]:
        return tuple(array[..., samples] for array in self.by_sample)


def apply_kernels(kernels: Iterable[Kernel], values: AnyArray, samples: slice = slice(None)) -> Any:
    """Apply each kernel to the result of the one before, starting from the `values` of `samples`."""
    for kernel in kernels:
        values = kernel.function(values, *kernel.constants, *kernel.slice_samples(samples))
    return values


def call_in_place(name: str, values: AnyArray, *arguments: Any) -> AnyArray:
    """Return the elementwise function `name` of `values`. NumPy overwrites them, which saves an allocation."""
    if isinstance(values, np.ndarray):
        return getattr(np, name)(values, *arguments, out=values)
    return getattr(values.__array_namespace__(), name)(values, *arguments)


def multiply_like(values: AnyArray, left: AnyArray, right: AnyArray) -> AnyArray:
    """Return `left @ right` in the type and memory layout of `values`, so that arithmetic on the two is fast."""
    left, right = left.astype(values.dtype, copy=False), right.astype(values.dtype, copy=False)
    if isinstance(values, np.ndarray):
        return np.dot(right.T, left.T).T if values.flags.f_contiguous else np.dot(left, right)
    # A sum of a few outer products fuses with its consumer, where a matrix product is written to memory.
    return sum(left[:, k, None] * right[k] for k in range(len(right))) if 0 < len(right) <= 8 else left @ right


def sum_row_products(left: AnyArray, right: AnyArray) -> AnyArray:
    """Return the inner product of each row of `left` with the same row of `right`."""
    return np.einsum("pn,pn->p", left, right) if isinstance(left, np.ndarray) else (left * right).sum(axis=1)


def subtract_centres(values: AnyArray, centres: AnyArray) -> AnyArray:
    values -= centres.astype(values.dtype)
    return values


def sum_moments(values: AnyArray, projection: AnyArray) -> AnyArray:
    """Return `values @ projection.T`, and as a last column each feature's sum of squares."""
    moments = values @ projection.T.astype(values.dtype), sum_row_products(values, values)
    return values.__array_namespace__().column_stack(moments)
