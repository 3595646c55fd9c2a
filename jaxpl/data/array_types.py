"""Shapes of the arrays that this package passes around. Features are rows, and NaN marks a missing value."""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

type Values = Float[np.ndarray, "features samples"]
type Terms = Float[np.ndarray, "terms samples"]
type Names = Shaped[np.ndarray, " features"]  # str objects
type FeatureMask = Bool[np.ndarray, " features"]
type FeatureFloats = Float[np.ndarray, " features"]
type FeatureIntegers = Int[np.ndarray, " features"]
type SampleFloats = Float[np.ndarray, " samples"]
type SampleIntegers = Int[np.ndarray, " samples"]
type Indices = Int[np.ndarray, " count"]
type IndexPairs = Int[np.ndarray, "count 2"]
