"""Exact Ising probabilities, by listing all states of a small network.

States are -1/+1, and `P(x) ~ exp(sum_j thresholds_j x_j + sum over j < k of couplings_jk x_j x_k)`.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp, softmax

from jaxpl.errors import InputError

MAX_NODES = 20


def states(p: int) -> np.ndarray:
    """List all states of a network.

    Parameters
    ----------
    p : int
        The number of nodes, from 1 to 20.

    Returns
    -------
    array of shape (2**p, p)
        From all -1 to all +1, with the last node changing fastest.
    """
    if not 1 <= p <= MAX_NODES:
        raise InputError(
            f"exact probabilities list all 2^p states and need 1 to {MAX_NODES} nodes, not {p:,}: "
            "draw Gibbs samples instead"
        )
    return 2 * np.indices((2,) * p, dtype=np.int8).reshape(p, -1).T - 1


def potentials(couplings: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """Compute the unnormalised probability of every state.

    Parameters
    ----------
    couplings : array or sparse matrix of shape (p, p)
        Symmetric, with a zero diagonal.
    thresholds : array of shape (p,)

    Returns
    -------
    array of shape (2**p,)
        In the order of `states(p)`.
    """
    return np.exp(_compute_log_potentials(couplings, thresholds))


def probabilities(couplings: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """Compute the probability of every state.

    Parameters
    ----------
    couplings, thresholds
        As for `potentials`.

    Returns
    -------
    array of shape (2**p,)
        In the order of `states(p)`.
    """
    return softmax(_compute_log_potentials(couplings, thresholds))


def partition_function(couplings: ArrayLike, thresholds: ArrayLike, *, log: bool = False) -> float:
    """Compute the sum of all potentials.

    Parameters
    ----------
    couplings, thresholds
        As for `potentials`.
    log : bool
        Whether to return the logarithm, which does not overflow.

    Returns
    -------
    float
    """
    total = logsumexp(_compute_log_potentials(couplings, thresholds))
    return float(total if log else np.exp(total))


def conditional_probability(
    couplings: ArrayLike, thresholds: ArrayLike, event: Mapping[int, int], given: Mapping[int, int] | None = None
) -> float:
    """Compute P(event | given), with all other nodes summed out.

    Parameters
    ----------
    couplings, thresholds
        As for `potentials`.
    event, given : mapping
        From a node's index to -1 or +1.

    Returns
    -------
    float

    Examples
    --------
    >>> chain = [[0, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0]]
    >>> round(conditional_probability(chain, [-0.1] * 3, {0: 1, 2: 1}, given={1: 1}), 4)
    0.4761
    """
    log_potentials = _compute_log_potentials(couplings, thresholds)
    all_states = states(np.size(thresholds))
    is_possible = _match_states(all_states, given or {})
    return float(softmax(log_potentials[is_possible])[_match_states(all_states, event)[is_possible]].sum())


def _match_states(all_states: np.ndarray, fixed: Mapping[int, int]) -> np.ndarray:
    p = all_states.shape[1]
    for node, value in fixed.items():
        if node not in range(p):
            raise InputError(f"there is no node {node!r}: give a position from 0 to {p - 1}")
        if value not in (-1, 1):
            raise InputError(f"node {node} is set to {value!r}: a state is -1 or +1")
    return (all_states[:, list(fixed)] == list(fixed.values())).all(axis=1)


def _compute_log_potentials(couplings: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    tau = np.asarray(thresholds, float)
    x = states(tau.size)
    omega = np.asarray(sparse.csr_array(couplings).toarray() if sparse.issparse(couplings) else couplings)
    if tau.ndim != 1 or omega.shape != (tau.size, tau.size):
        raise InputError(f"couplings must be p x p and thresholds p long, not {omega.shape} and {tau.shape}")
    if not (np.isfinite(omega).all() and np.isfinite(tau).all()):
        raise InputError("couplings and thresholds must be finite")
    if not np.allclose(omega, omega.T) or omega.diagonal().any():
        raise InputError("couplings must be symmetric, with a zero diagonal")
    return np.einsum("sj,sj->s", x @ (omega / 2) + tau, x)
