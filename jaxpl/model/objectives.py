"""The objectives as plain JAX functions of dense arrays. They take `jit`, `grad` and `vmap`.

A pseudolikelihood is not a joint density: it gives no likelihood-ratio test and no standard error.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpl.families.gaussian import compute_gaussian_loss
from jaxpl.families.ising import compute_logistic_loss


def gaussian_conditional(precision: ArrayLike, x: ArrayLike) -> tuple[Array, Array]:
    """Compute each feature's conditional distribution given the others.

    Parameters
    ----------
    precision : array of shape (p, p)
    x : array of shape (n, p)
        Centred samples.

    Returns
    -------
    mean : array of shape (n, p)
    variance : array of shape (p,)
    """
    diagonal = jnp.diagonal(jnp.asarray(precision))
    return -_multiply_off_diagonal(precision, x) / diagonal, 1 / diagonal


def gaussian_log_pseudolikelihood(precision: ArrayLike, x: ArrayLike) -> Array:
    """Compute the sum over samples and nodes of log p(x_j | rest).

    Parameters
    ----------
    precision : array of shape (p, p)
    x : array of shape (n, p)
        Centred samples.

    Returns
    -------
    scalar array

    Examples
    --------
    >>> precision = jnp.linalg.inv(jnp.array([[1.0, 0.5], [0.5, 1.0]]))
    >>> round(float(gaussian_log_pseudolikelihood(precision, jnp.array([[1.0, 0.0]]))), 3)
    -2.384
    """
    losses = compute_gaussian_loss(
        -_multiply_off_diagonal(precision, x), jnp.asarray(x), jnp.diagonal(jnp.asarray(precision))
    )
    return -jnp.sum(losses + 0.5 * jnp.log(2 * jnp.pi))


def ising_conditional(couplings: ArrayLike, thresholds: ArrayLike, x: ArrayLike) -> Array:
    """Compute the log odds of each node being +1, given the others.

    Parameters
    ----------
    couplings : array of shape (p, p)
    thresholds : array of shape (p,)
    x : array of shape (n, p)
        Samples coded -1/+1.

    Returns
    -------
    array of shape (n, p)
    """
    return 2 * (jnp.asarray(thresholds) + _multiply_off_diagonal(couplings, x))


def ising_log_pseudolikelihood(couplings: ArrayLike, thresholds: ArrayLike, x: ArrayLike) -> Array:
    """Compute the sum over samples and nodes of log P(x_j | rest).

    Parameters
    ----------
    couplings : array of shape (p, p)
    thresholds : array of shape (p,)
    x : array of shape (n, p)
        Samples coded -1/+1.

    Returns
    -------
    scalar array

    Examples
    --------
    >>> round(float(ising_log_pseudolikelihood(jnp.zeros((2, 2)), jnp.zeros(2), jnp.ones((1, 2)))), 3)
    -1.386
    """
    return -jnp.sum(compute_logistic_loss(ising_conditional(couplings, thresholds, x), (jnp.asarray(x) + 1) / 2))


def symmetric_objective(precision: ArrayLike, z: ArrayLike, alpha: ArrayLike) -> Array:
    """Compute what `coupling="symmetric"` minimises for continuous nodes, up to a constant.

    Parameters
    ----------
    precision : array of shape (p, p)
    z : array of shape (n, p)
        Standardised samples.
    alpha : float or array of shape (p, p)
        The penalty, times any penalty weights.

    Returns
    -------
    scalar array
    """
    return -gaussian_log_pseudolikelihood(precision, z) / jnp.shape(z)[0] + _compute_l1_penalty(precision, alpha)


def ising_objective(couplings: ArrayLike, thresholds: ArrayLike, x: ArrayLike, alpha: ArrayLike) -> Array:
    """Compute what `coupling="symmetric"` minimises for binary nodes.

    Parameters
    ----------
    couplings, thresholds, x
        As for `ising_conditional`.
    alpha : float or array of shape (p, p)
        The penalty, times any penalty weights.

    Returns
    -------
    scalar array
    """
    scale = jnp.std(jnp.asarray(x), axis=0)
    standardised = jnp.asarray(couplings) * jnp.outer(scale, scale)
    return -ising_log_pseudolikelihood(couplings, thresholds, x) / jnp.shape(x)[0] + _compute_l1_penalty(
        standardised, alpha
    )


def concord_objective(omega: ArrayLike, z: ArrayLike, alpha: ArrayLike) -> Array:
    """Compute what `coupling="concord"` minimises.

    Parameters
    ----------
    omega : array of shape (p, p)
        CONCORD's parameter matrix.
    z, alpha
        As for `symmetric_objective`.

    Returns
    -------
    scalar array
    """
    diagonal = jnp.diagonal(jnp.asarray(omega))
    rows = jnp.asarray(z) * diagonal + _multiply_off_diagonal(omega, z)
    return 0.5 * jnp.sum(rows**2) / jnp.shape(z)[0] - jnp.sum(jnp.log(diagonal)) + _compute_l1_penalty(omega, alpha)


def _zero_diagonal(matrix: ArrayLike) -> Array:
    return jnp.where(jnp.eye(jnp.shape(matrix)[-1], dtype=bool), 0.0, jnp.asarray(matrix))


def _multiply_off_diagonal(matrix: ArrayLike, x: ArrayLike) -> Array:
    return jnp.matmul(jnp.asarray(x), _zero_diagonal(matrix).T, precision=lax.Precision.HIGHEST)


def _compute_l1_penalty(matrix: ArrayLike, alpha: ArrayLike) -> Array:
    return jnp.sum(jnp.asarray(alpha) * jnp.abs(_zero_diagonal(matrix)))
