"""The numbers of one fit. The field names are part of the saved format."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxpl.solver.conditionals import Conditionals


@dataclass(frozen=True)
class Estimate:
    conditionals: Conditionals
    alpha: Float[np.ndarray, " nodes"]
    kkt: Float[np.ndarray, " nodes"]  # the largest violation of the optimality conditions
    exists: Bool[np.ndarray, " nodes"]  # False where a refit has no minimum
