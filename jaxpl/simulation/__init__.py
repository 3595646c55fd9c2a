"""Data with a known network."""

from jaxpl.simulation.simulated_study import simulate
from jaxpl.simulation.truth import Score, Simulation

__all__ = ["Score", "Simulation", "simulate"]
