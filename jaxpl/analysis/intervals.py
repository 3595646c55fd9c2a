"""Percentile intervals of bootstrap draws, and of their differences."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from jaxpl.memory import require_memory

QUANTILES = (0.025, 0.975)
BYTES_PER_DIFFERENCE = 100

type Draws = Float[np.ndarray, "statistics resamples"]


def compute_percentile_interval(draws: Draws) -> Float[np.ndarray, "2 statistics"]:
    """Return the lower and upper quantiles, by bootnet's definition."""
    if not len(draws):
        return np.empty((2, 0))
    return np.quantile(draws, QUANTILES, axis=-1, method="weibull").astype(float)


def build_difference_table(
    names: Shaped[np.ndarray, " statistics"], estimates: Float[np.ndarray, " statistics"], draws: Draws
) -> pd.DataFrame:
    """Return the difference of every two statistics, with its interval."""
    purpose = f"comparing every two of {len(names):,}"
    require_memory(BYTES_PER_DIFFERENCE * len(names) ** 2, purpose, "bootstrap a smaller network")
    first, second = np.triu_indices(len(names), 1)
    intervals = [compute_percentile_interval(row - draws[index + 1 :]) for index, row in enumerate(draws)]
    lower, upper = np.hstack([np.empty((2, 0)), *intervals])
    columns = {"first": names[first], "second": names[second], "difference": estimates[first] - estimates[second]}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper, "differs": (lower > 0) | (upper < 0)})
