"""How a result's edges were selected. The field names are the keys of `run["selection"]`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class PenaltySelection:
    """The rule that chose the penalty of a fit. A field is None unless the rule sets it."""

    rule: str  # alpha, edges, noise (the default rule), ebic, cv or stars
    tested: bool | None = None  # noise: edges passed a threshold on the t statistics of a refit
    false_edges: float | None = None  # noise: the pairs expected to pass that threshold among independent features
    inflation: float | None = None  # noise: the variance of null correlations, relative to independent samples
    gamma: float | None = None  # ebic
    related: bool | None = None  # ebic: whether the sample size allowed for `groups`
    alpha: float | None = None  # cv, stars: the chosen penalty
    measure: str | None = None  # cv, stars: the name of the score
    alphas: tuple[float, ...] | None = None  # cv, stars: the candidates, decreasing
    scores: tuple[float, ...] | None = None  # cv, stars: one per candidate


@dataclass(frozen=True, kw_only=True)
class StabilitySelection:
    rule: str = "stability"
    alpha: float
    bound: float  # on the expected number of false edges
    pfer: float
    pairs: int  # complementary pairs of half-samples
    assumption: str
    path_half_samples: int
    retested: bool  # whether a refit on all samples removed indirect pairs


@dataclass(frozen=True, kw_only=True)
class DiscoverySelection:
    """Tests of pairs at a false discovery rate."""

    rule: str  # tests or comparison
    fdr: float
    tested_pairs: int
    null_spread: float  # the scale of the central statistics; 1 under the null
    widening: float  # the factor on every standard error
    tall: bool  # whether there were enough samples for nearly unpenalised regressions
    hidden_factors: int | None = None  # tests: the latent factors of the residuals
    paired: bool | None = None  # comparison: whether the groups share subjects


type Selection = PenaltySelection | StabilitySelection | DiscoverySelection

RECORD_BY_RULE: dict[str, type[Selection]] = {
    "stability": StabilitySelection,
    "tests": DiscoverySelection,
    "comparison": DiscoverySelection,
}


def parse_selection(entries: Mapping[str, Any]) -> Selection:
    """Return the record of `run["selection"]`."""
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in entries.items()}
    return RECORD_BY_RULE.get(entries["rule"], PenaltySelection)(**fields)


def serialise_selection(selection: Selection) -> dict[str, Any]:
    """Return `run["selection"]`, without the fields that are None."""
    entries = {key: value for key, value in asdict(selection).items() if value is not None}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in entries.items()}
