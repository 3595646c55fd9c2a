"""scikit-learn estimators: thin wrappers over `jaxpl.fit`, for `Pipeline` and `GridSearchCV`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from jaxpl.analysis.held_out_score import HeldOutScorer
from jaxpl.api import fit
from jaxpl.data.containers import convert_columnar_table, convert_to_frame
from jaxpl.data.dataset import MIN_SAMPLES
from jaxpl.data.footprint import require_memory_for_tables
from jaxpl.errors import InputError, format_names

try:
    from sklearn.base import BaseEstimator
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("the estimators need scikit-learn: pip install 'jaxpl[sklearn]'") from error


class _HiddenParameter:
    """A parameter that only `get_params` shows: scikit-learn takes whatever has a `transform` for a transformer."""

    def __get__(self, estimator: object, owner: type) -> None:
        if estimator is not None:
            raise AttributeError("a network estimator is no transformer: its `transform` option is in get_params()")

    def __set__(self, estimator: object, value: str | None) -> None:
        vars(estimator)["transform"] = value


@dataclass(eq=False, repr=False)
class _NetworkEstimator(BaseEstimator):  # type: ignore[misc]  # scikit-learn has no type hints
    """The parameters are those of `jaxpl.fit`. Covariates are names of columns, so that a split keeps them."""

    alpha: Any = None
    _: KW_ONLY
    edges: int | None = None
    select: str | None = None
    gamma: float | None = None
    alphas: Sequence[float] | None = None
    coupling: str | None = None
    penalty_weights: Any = None
    covariates: str | Sequence[str] | None = None
    covariate_kinds: str | Mapping[str, str] | None = None
    factors: int = 0
    top_variance: int | None = None
    missing: str = "impute"
    memory: float | str | None = None
    tol: float = 1e-4
    dtype: str = "float32"
    progress: bool | None = None
    seed: int = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name, as scikit-learn's estimators do."""
        return {name: vars(self)[name] for name in self._get_param_names()}

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean log pseudolikelihood per sample. It compares networks, and is not a likelihood.

        It is in the units of `X` and covers features below `top_variance`, so `transform` and that can be searched.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            Samples of the fitted features.
        y
            Ignored.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        table = self._binarise(self._validate_table(X, is_training=False))
        return self._scorer.compute_score(table) / len(table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit_network(self, table: pd.DataFrame, family: str, transform: str | None = None) -> None:
        options = {name: getattr(self, name) for name in _NetworkEstimator._get_param_names()}
        table = self._binarise(table)
        self.network_ = fit(table, family=family, transform=transform, **options)
        self._scorer = HeldOutScorer.from_training_table(self.network_.predictor, table)

    def _get_covariate_names(self) -> list[str]:
        names = [self.covariates] if isinstance(self.covariates, str) else self.covariates
        if names is not None and not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
            raise InputError("an estimator's covariates must be names of columns of X, so that a split keeps them")
        return list(names or ())

    def _binarise(self, table: pd.DataFrame) -> pd.DataFrame:
        return table

    def _validate_table(self, X: Any, is_training: bool) -> pd.DataFrame:
        X = convert_columnar_table(X)
        require_memory_for_tables(X, self.top_variance)
        self._get_covariate_names()
        if _has_text_or_categories(X):  # which scikit-learn would turn into floats, or refuse
            frame = convert_to_frame(validate_data(self, X, reset=is_training, skip_check_array=True), "X")
            return frame.set_axis(getattr(self, "feature_names_in_", range(frame.shape[1])), axis=1)
        values = validate_data(
            self,
            X,
            reset=is_training,
            accept_sparse="csr",
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            ensure_min_samples=MIN_SAMPLES if is_training else 1,
            ensure_min_features=2 if is_training else 1,
        )
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(convert_to_frame(values, "X").to_numpy(), index, getattr(self, "feature_names_in_", None))


def _has_text_or_categories(X: Any) -> bool:
    """Return whether `X` has non-numeric columns."""
    if isinstance(X, pd.DataFrame):
        return not all(map(types.is_numeric_dtype, X.dtypes))
    return isinstance(X, np.ndarray) and X.dtype.kind in "OU" and any(isinstance(cell, str) for cell in X.flat)


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianNetwork(_NetworkEstimator):
    """A network of continuous features. The parameters are those of `jaxpl.fit`.

    Attributes
    ----------
    network_ : Network
        The fitted network.
    precision_ : ndarray
        The dense precision matrix, in the order of `network_.nodes`. An excluded feature has a row of zeros.
    location_ : ndarray
        Each feature's mean, after any transform.
    """

    transform: _HiddenParameter = _HiddenParameter()

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the network.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            Samples are in rows.
        y
            Ignored.

        Returns
        -------
        self
        """
        table = self._validate_table(X, is_training=True)
        self._fit_network(table, "gaussian", self.get_params()["transform"])
        self.precision_ = self.network_.precision.toarray()
        features = self.network_.features
        self.location_ = table.mean(numeric_only=True).rename(str).reindex(features.names).to_numpy(float, copy=True)
        if features.layers[0].transform != "none" or _has_text_or_categories(table):
            self.location_[features.usable] = np.nanmean(self.network_.predictor.encode_samples(table).values, axis=1)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class IsingNetwork(_NetworkEstimator):
    """A network of binary features. The parameters are those of `jaxpl.fit`, and `binarize`.

    A column with two values is taken as it is, whatever they are. One with more is cut at `binarize`: a
    number, or "median", which warns because it is only a default. With None it is refused.

    Attributes
    ----------
    network_ : Network
        The fitted network.
    cuts_ : ndarray
        The value above which each column is in its upper state; NaN where it was not cut.
    """

    binarize: float | str | None = "median"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the network.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
            Samples are in rows.
        y
            Ignored.

        Returns
        -------
        self
        """
        table = self._validate_table(X, is_training=True)
        self.cuts_ = self._choose_cuts(table)
        self._fit_network(table, "ising")
        return self

    def _choose_cuts(self, table: pd.DataFrame) -> np.ndarray:
        if isinstance(self.binarize, str) and self.binarize != "median":
            raise InputError(f"binarize must be a number, 'median' or None, not {self.binarize!r}")
        is_number = table.dtypes.map(types.is_any_real_numeric_dtype).to_numpy(bool)
        is_graded = is_number & (table.nunique().to_numpy() > 2) & ~table.columns.isin(self._get_covariate_names())
        if self.binarize is None or not is_graded.any():
            return np.full(len(is_graded), np.nan)
        if self.binarize != "median":
            return np.where(is_graded, self.binarize, np.nan)
        warnings.warn(
            f"the columns {format_names(table.columns[is_graded])} have more than two values, and were cut at their "
            "medians: pass binarize=<number> to choose the cut, or binarize=None to refuse them",
            stacklevel=3,
        )
        # Where the median is the largest value, nothing would lie above it.
        cuts = np.full(len(is_graded), np.nan)
        numbers = table.loc[:, is_graded].astype(float)
        cuts[is_graded] = np.minimum(numbers.median(), numbers.where(numbers < numbers.max()).max())
        return cuts

    def _binarise(self, table: pd.DataFrame) -> pd.DataFrame:
        if not (is_cut := ~np.isnan(self.cuts_)).any():
            return table
        values = table.loc[:, is_cut].to_numpy(dtype=float, na_value=np.nan)
        binarised = table.copy()
        binarised[table.columns[is_cut]] = np.where(np.isnan(values), np.nan, values > self.cuts_[is_cut])
        return binarised
