"""The passes that standardise a streamed table: its regression on the covariates, and its sums of products."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxpl.data.device_chunks import DevicePass
from jaxpl.data.gram import estimate_device_bytes, sum_products_on_device, sum_products_on_host
from jaxpl.data.kernels import Kernel, call_in_place, multiply_like, sum_row_products
from jaxpl.data.stream import Stream
from jaxpl.parallel import copy_rows
from jaxpl.runtime.arrays import AnyArray

CHUNK_CELLS = 2**24  # in one matrix product on the host
CHUNK_SAMPLES = (1024, 8192)  # the least and the most in that product


class StandardisedStream(NamedTuple):
    """The table `(stream - loadings @ basis) * factor`, computed as each chunk is read."""

    stream: Stream
    basis: Float[np.ndarray, "c n"]
    loadings: Float[np.ndarray, "p c"]
    factor: Float[np.ndarray, " p"]

    def take_samples(self, samples: np.ndarray) -> Self:
        return self._replace(stream=self.stream[:, samples], basis=self.basis[:, samples])

    @property
    def kernel(self) -> Kernel:
        return Kernel(_standardise_chunk, (self.loadings, self.factor), (self.basis[1:],))

    def map_chunks[Result](self, work: Callable[[np.ndarray, slice], Result]) -> Iterator[Result]:
        """Yield the host function `work(chunk, samples)` for each chunk."""
        return self.stream.map(work, self.kernel)


def _standardise_chunk(values: AnyArray, loadings: AnyArray, factor: AnyArray, covariate_basis: AnyArray) -> AnyArray:
    values -= loadings[:, :1].astype(values.dtype)
    if len(covariate_basis):
        values -= multiply_like(values, loadings[:, 1:], covariate_basis)
    values *= factor[:, None].astype(values.dtype)
    return values


def regress_on_basis(stream: Stream, basis: np.ndarray, weights: np.ndarray) -> StandardisedStream:
    """Return the residuals on the orthonormal `basis`, divided by the features' approximate mean absolute deviation."""
    level = stream.estimate_means()
    sums = stream.sum(Kernel(_sum_first_moments, (level,), (basis * weights, weights)))
    loadings, deviation = sums[:, :-1], sums[:, -1]
    loadings[:, :1] += level
    return StandardisedStream(stream, basis, loadings, 1 / np.where(deviation > 0, deviation, 1.0))


def _sum_first_moments(values: AnyArray, level: AnyArray, weighted_basis: AnyArray, weights: AnyArray) -> AnyArray:
    """Return the deviations from `level` times the basis, and as a last column their weighted absolute sum."""
    values -= level
    on_basis = values @ weighted_basis.T.astype(values.dtype)
    absolute_sum = call_in_place("abs", values) @ weights.astype(values.dtype)
    return values.__array_namespace__().column_stack([on_basis, absolute_sum])


def _sum_powers(z: AnyArray, root_weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the weighted chunk, and its sums (3, features) of powers 2, 3 and 4."""
    z *= root_weights.astype(z.dtype)
    square = z * z
    sums = [sum_row_products(z, z), sum_row_products(square, z), sum_row_products(square, square)]
    return z, z.__array_namespace__().stack(sums)


def sum_products_and_powers(
    values: StandardisedStream, weights: np.ndarray, regulators: np.ndarray | None, out: np.ndarray
) -> np.ndarray:
    """Fill `out` with the weighted products, and return each node's sums (3, p) of powers 2, 3 and 4."""
    stream = values.stream
    p, n = stream.shape
    kernels = values.kernel, Kernel(_sum_powers, (), (np.sqrt(n * weights),))
    powers = np.zeros((3, p))

    def join_host_chunks() -> Iterator[np.ndarray]:
        step = int(np.clip(CHUNK_CELLS // p, *CHUNK_SAMPLES))
        joined = np.empty((step, p), out.dtype)

        def store_chunk(result: tuple[np.ndarray, np.ndarray], samples: slice) -> np.ndarray:
            joined[samples.start % step :][: samples.stop - samples.start] = result[0].T
            return result[1]

        for first in range(0, n, step):
            for chunk_powers in stream.map_on_host(store_chunk, kernels, slice(first, first + step)):
                np.add(powers, chunk_powers, out=powers)
            yield joined[: n - first].T

    def pad_device_chunks(device_pass: DevicePass) -> Iterator[AnyArray]:
        size = device_pass.chunks[0].stop
        for z, chunk_powers in stream.map_on_device(device_pass, lambda result, _: result, kernels):
            np.add(powers, np.asarray(chunk_powers), out=powers)
            if not isinstance(z, np.ndarray):
                with device_pass.device_context.precision():  # float64 values may have float32 products
                    converted = z.astype(out.dtype)
                yield converted
                continue
            yield copy_rows(np.zeros((p, size), z.dtype), z)

    device_pass = stream.plan_device_pass()
    if device_pass is None or estimate_device_bytes(out, regulators) > device_pass.available_bytes:
        sum_products_on_host(join_host_chunks(), regulators, out)
    else:
        device_context = replace(device_pass.device_context, dtype=out.dtype)
        sum_products_on_device(device_context, pad_device_chunks(device_pass), regulators, out)
    if regulators is None:
        powers[0] = out.diagonal()
    return powers
