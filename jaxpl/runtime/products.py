"""Matrix products that are accurate enough for the certificate, on any device."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax


def multiply(left: Array, right: Array) -> Array:
    """Return `left @ right` at full precision: the default on GPUs and TPUs is coarser than `tol`.

    On a CPU the default is already full, and asking for HIGHEST selects a kernel six times slower.
    """
    return lax.platform_dependent(
        left,
        right,
        cpu=partial(jnp.matmul, precision=lax.Precision.DEFAULT),
        default=partial(jnp.matmul, precision=lax.Precision.HIGHEST),
    )
