"""A force-directed layout: edges are springs, nodes repel as charges, and gravity attracts them to the origin.

Points are complex numbers internally. Without springs the charges would fill a disc evenly, about 1.8 apart.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Complex, Float
from scipy import sparse

from jaxpl.graph.columns import EdgeEnds, EdgeWeights

MAX_EXACT_NODES = 600  # beyond this many nodes, repulsion is summed on a grid
GRID_SIZE = 80
ASPECT_RATIO = 1.5
GOLDEN_ANGLE = np.pi * (3 - 5**0.5)
MOMENTUM = 0.85
INITIAL_STIFFNESS = 60.0  # high stiffness removes edge crossings
FINAL_STIFFNESS = 4.0  # low stiffness leaves space for labels
REST_LENGTH = 1.1  # of a spring, so that an edge is visible between its nodes
SATURATION_LENGTH = 0.3  # as a fraction of the radius; the force of longer springs saturates, so modules separate

type Points = Float[np.ndarray, "nodes 2"]
type ComplexPoints = Complex[np.ndarray, " nodes"]


def compute_layout(node_count: int, source: EdgeEnds, target: EdgeEnds, weight: EdgeWeights) -> Points:
    """Return positions that are centred and within [-1, 1]. The result is deterministic."""
    if node_count < 2:
        return np.zeros((node_count, 2))
    springs = _build_springs(node_count, source, target, weight)
    node_stiffness = springs.sum(axis=1)
    pairs = sparse.triu(springs, format="coo")
    identity = sparse.eye_array(node_count, format="csr")
    incidence = identity[pairs.row] - identity[pairs.col]
    incidence_transposed = sparse.csr_array(incidence.T)
    compute_repulsion = _compute_exact_repulsion if node_count <= MAX_EXACT_NODES else _build_grid_repulsion()
    points = _initialise_points(springs, node_stiffness)
    velocity = np.zeros(node_count, complex)
    step_count = 240 if node_count <= MAX_EXACT_NODES // 3 else 100
    for step in range(step_count):
        progress = min(step / (0.7 * step_count), 1)
        stiffness = INITIAL_STIFFNESS * (FINAL_STIFFNESS / INITIAL_STIFFNESS) ** progress
        edge_vectors = incidence @ points
        length = np.abs(edge_vectors) + 1e-9
        saturation = 1 + progress * length / (SATURATION_LENGTH * node_count**0.5)
        tension = pairs.data * (1 - progress * REST_LENGTH / length) / saturation
        gravity = points.real / ASPECT_RATIO + 1j * points.imag * ASPECT_RATIO
        force = compute_repulsion(points) - stiffness * (incidence_transposed @ (tension * edge_vectors)) - gravity
        velocity = MOMENTUM * velocity + force / (stiffness * node_stiffness + 3)
        max_speed = 0.25 * np.sqrt(node_count) * (1 - step / step_count) ** 2
        velocity *= max_speed / np.maximum(np.abs(velocity), max_speed)
        points += velocity
    positions = np.column_stack([points.real, points.imag])
    positions -= (positions.min(axis=0) + positions.max(axis=0)) / 2
    return positions / np.abs(positions).max()


def fill_missing_positions(positions: Points, is_missing: Bool[np.ndarray, " nodes"]) -> Points:
    """Return `positions` with the nodes of `is_missing` spread evenly on an annulus around the others."""
    known = positions[np.isfinite(positions[:, 0])]
    indices = np.arange(is_missing.sum())
    low, high = (known.min(axis=0), known.max(axis=0)) if len(known) else np.zeros((2, 2))
    centre = (low + high) / 2
    semi_axes = np.maximum((high - low) / 2, (high - low).max() / 4 or 1)
    radius = np.hypot(*((known - centre) / semi_axes).T).max(initial=1) * 1.05
    points = radius * np.sqrt(1 + indices / (len(known) + len(indices))) * np.exp(1j * GOLDEN_ANGLE * indices)
    filled = positions.copy()
    filled[is_missing] = centre + semi_axes * np.column_stack([points.real, points.imag])
    return filled


def _build_springs(node_count: int, source: EdgeEnds, target: EdgeEnds, weight: EdgeWeights) -> sparse.csr_array:
    """Return symmetric stiffnesses, normalised by node strength so that dense groups do not collapse to a point."""
    rows = np.concatenate([source, target])
    columns = np.concatenate([target, source])
    magnitude = np.tile(np.abs(weight) + 1e-9, 2)
    strength = np.bincount(rows, magnitude, node_count)
    stiffness = magnitude / np.sqrt(strength[rows] * strength[columns])
    return sparse.csr_array((stiffness, (rows, columns)), (node_count, node_count))


def _initialise_points(springs: sparse.csr_array, node_stiffness: Float[np.ndarray, " nodes"]) -> ComplexPoints:
    """Return noise that is smoothed along the edges, so that neighbours start close together."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(len(node_stiffness)) + 1j * rng.standard_normal(len(node_stiffness))
    points = noise
    for _ in range(60):
        points = (springs @ points + 0.3 * points) / (node_stiffness + 0.3)
    points = points - points.mean() + 0.01 * noise
    # Small components keep their noise and would start far out, so distances are replaced by their ranks.
    return points / np.abs(points) * np.sqrt(1 + np.argsort(np.argsort(np.abs(points))))


def _compute_exact_repulsion(points: ComplexPoints) -> ComplexPoints:
    x = points.real.astype(np.float32)
    y = points.imag.astype(np.float32)
    dx = x[:, None] - x
    dy = y[:, None] - y
    inverse_square = 1 / (dx * dx + dy * dy + np.float32(0.01))
    return np.einsum("ij,ij->i", dx, inverse_square) + 1j * np.einsum("ij,ij->i", dy, inverse_square)


def _build_grid_repulsion() -> Callable[[ComplexPoints], ComplexPoints]:
    """Return a linear-time repulsion: interpolate the charges onto a grid, and convolve with one charge's field."""
    side = 2 * GRID_SIZE  # padded, so that the convolution does not wrap around
    offsets = np.fft.fftfreq(side, 1 / side)
    displacements = offsets[:, None] + 1j * offsets
    kernel = np.fft.fft2(displacements / (np.abs(displacements) ** 2).clip(min=1)).astype(np.complex64)

    def compute_repulsion(points: ComplexPoints) -> ComplexPoints:
        cell_size = max(np.ptp(points.real), np.ptp(points.imag)) / (GRID_SIZE - 2)
        x, row = np.modf((points.real - points.real.min()) / cell_size)
        y, column = np.modf((points.imag - points.imag.min()) / cell_size)
        corners = (row * side + column).astype(int) + np.array([[0], [1], [side], [side + 1]])
        corner_weights = np.array([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y])
        charge = np.bincount(corners.ravel(), corner_weights.ravel(), side * side).astype(np.float32)
        field = np.fft.ifft2(np.fft.fft2(charge.reshape(side, side)) * kernel).ravel()
        return (field[corners] * corner_weights).sum(axis=0) / cell_size

    return compute_repulsion
