"""Every option, declared once. The command line builds its flags from these fields."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

from numpy.typing import ArrayLike, DTypeLike

from jaxpl.errors import InputError, format_names
from jaxpl.families import FAMILIES

if TYPE_CHECKING:
    from pandas import DataFrame, Series

type Alpha = ArrayLike | Mapping[str, float] | Series  # one, or one per node
type EdgeBudget = int | Mapping[Any, int]  # edges in all, or by pair of layers
type PerSampleValues = ArrayLike | DataFrame | Series  # a value per sample, or the names of columns
type PenaltyWeights = Mapping[Any, float] | DataFrame | Sequence[Mapping[Any, float] | DataFrame]

COUPLINGS = ("and", "or", "symmetric", "concord")
SHARED_COUPLINGS = ("symmetric", "concord")
TRANSFORMS = ("none", "rank", "log", "log_cpm", "clr", "pearson", "log_normalised")
COVARIATE_KINDS = ("numeric", "categorical")
RULES = ("auto", "ebic", "cv", "stars")
ASSUMPTIONS = ("none", "unimodal", "r-concave")
_BYTES_PER_UNIT = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def _declare_option(default: Any, help_text: str, choices: tuple[str, ...] | None = None) -> Any:
    return field(default=default, metadata={"help": help_text, "choices": choices})


class OptionKeywords(TypedDict, total=False):
    """The fields of `Options` as keyword arguments, so that an editor can offer and check them."""

    family: str | Mapping[Any, str]
    coupling: Literal["and", "or", "symmetric", "concord"] | None
    regulators: Iterable[str] | None
    penalty_weights: "PenaltyWeights | None"
    covariates: "PerSampleValues | None"
    covariate_kinds: str | Mapping[str, str] | None
    factors: int
    top_variance: int | Mapping[str, int] | None
    layer: str | Mapping[str, str] | None
    mask_var: ArrayLike | Mapping[str, ArrayLike] | None
    memory: float | str | None
    transform: str | Mapping[str, str] | None
    missing: Literal["impute", "drop"]
    outliers: Literal["downweight", "keep"] | None
    tol: float
    dtype: DTypeLike
    progress: bool | None
    seed: int
    groups: "PerSampleValues | None"
    strata: "PerSampleValues | None"


@dataclass(frozen=True)
class Options:
    """The options that all entry points share. docs/reference.md describes each."""

    family: str | Mapping[Any, str] = _declare_option(
        "auto",
        "kind of node, for all or by layer or column; auto: two values are binary, and text is categorical",
        ("auto", *FAMILIES),
    )
    coupling: str | None = _declare_option(
        None, "how conditionals are tied; by default and if every node is binary, otherwise or", COUPLINGS
    )
    regulators: Iterable[str] | None = _declare_option(
        None, "regress each node on these features only; an edge's source is the regulator"
    )
    penalty_weights: "PenaltyWeights | None" = _declare_option(
        None, "penalty multipliers, by pair of layers or as a table of named pairs"
    )
    covariates: "PerSampleValues | None" = _declare_option(
        None, "a table of variables to adjust for; they are not nodes"
    )
    covariate_kinds: str | Mapping[str, str] | None = _declare_option(
        None, "take covariates as a slope or as levels, for all or by name", COVARIATE_KINDS
    )
    factors: int = _declare_option(0, "adjust for this many leading principal components")
    top_variance: int | Mapping[str, int] | None = _declare_option(None, "keep this many features per layer")
    layer: str | Mapping[str, str] | None = _declare_option(
        None, "the layer of an AnnData to use in place of X, or raw"
    )
    mask_var: ArrayLike | Mapping[str, ArrayLike] | None = _declare_option(
        None, "the features of an AnnData to use: a mask, or a column of var"
    )
    memory: float | str | None = _declare_option(None, "a cap on device memory, in bytes or such as 4GB")
    transform: str | Mapping[str, str] | None = _declare_option(
        None, "applied to continuous features, for all or by layer", TRANSFORMS
    )
    missing: str = _declare_option("impute", "impute uses every sample; drop keeps complete rows", ("impute", "drop"))
    outliers: str | None = _declare_option(
        None,
        "whether outlier samples get less weight; by default they do, except in a fit with a stated penalty or rule",
        ("downweight", "keep"),
    )
    tol: float = _declare_option(1e-4, "largest violation of the optimality conditions that counts as converged")
    dtype: str = _declare_option("float32", "precision of the solver", ("float32", "float64"))
    progress: bool | None = _declare_option(None, "show a bar; by default on a terminal or in a notebook")
    seed: int = _declare_option(0, "seed of every shuffle, resample and imputation")
    groups: "PerSampleValues | None" = _declare_option(None, "a label per sample; resamples keep equal labels together")
    strata: "PerSampleValues | None" = _declare_option(
        None, "a label per sample; resamples keep the labels' proportions"
    )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Return validated options. A value of None selects the default."""
        names = [option.name for option in fields(cls)]
        for name in set(keywords) - set(names):
            suggestions = get_close_matches(name, names, 1)
            advice = (
                f"did you mean {suggestions[0]!r}?" if suggestions else f"the shared options are {', '.join(names)}"
            )
            raise InputError(f"unknown option {name!r}: {advice}")
        stated = {name: value for name, value in keywords.items() if value is not None}
        if "dtype" in stated:
            stated["dtype"] = getattr(stated["dtype"], "__name__", str(stated["dtype"]))
        return cls(**stated)

    def __post_init__(self) -> None:
        for option in fields(self):
            if choices := option.metadata["choices"]:
                stated = getattr(self, option.name)
                choices = ("auto", *FAMILIES) if option.name == "family" else choices  # some are registered later
                accepts_mapping = option.name in ("family", "transform", "covariate_kinds")
                for value in _list_values(stated) if accepts_mapping or stated is None else [stated]:
                    require_choice(option.name, value, choices)
        for count in _list_values(self.top_variance):
            require_integer("top_variance", count, minimum=1)
        require_integer("factors", self.factors, minimum=0)
        require_integer("seed", self.seed, minimum=0)
        require_number("tol", self.tol, positive=True)
        if self.memory_bytes is not None:
            require_number("memory", self.memory_bytes, positive=True)

    def should_downweight(self, default: bool) -> bool:
        """Return whether outlier samples get less weight. `default` applies unless `outliers` is stated."""
        return default if self.outliers is None else self.outliers == "downweight"

    @property
    def memory_bytes(self) -> float | None:
        if not isinstance(self.memory, str):
            return self.memory
        size = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) *((?:[kmgt]i?)?)b?", self.memory.strip().lower())
        if not size:
            raise InputError(f"memory={self.memory!r} is not a size: write it like '4GB' or '500MB'")
        return float(size[1]) * _BYTES_PER_UNIT[size[2]]

    def to_record(self) -> dict[str, Any]:
        """Return the options as JSON values. A table is replaced by its shape, so that no sample is saved."""
        return {option.name: _convert_to_json(getattr(self, option.name)) for option in fields(self)}


@dataclass(frozen=True)
class SelectionOptions:
    """How `fit` and `bootstrap` select the penalty: one of `alpha`, `edges` and `select`."""

    alpha: "Alpha | None" = _declare_option(
        None, "the penalty: a pair enters the empty graph when its correlation exceeds it"
    )
    edges: EdgeBudget | None = _declare_option(None, "search for about this many edges, in all or by pair of layers")
    select: str | None = _declare_option(None, "the rule that chooses the penalty (default: auto)", RULES)
    gamma: float | None = _declare_option(None, "EBIC's extra cost per edge (default: 0.25 if all binary, else 0.5)")
    alphas: ArrayLike | None = _declare_option(None, "the penalties that ebic, cv or stars choose among")

    def __post_init__(self) -> None:
        stated = [name for name in ("alpha", "edges", "select") if getattr(self, name) is not None]
        if len(stated) > 1:
            raise InputError(f"{format_names(stated)} each set the penalty: give only one of them")
        for name in ("gamma", "alphas"):
            if getattr(self, name) is not None and self.rule in ("alpha", "edges"):
                raise InputError(f"{name} belongs to select, and has no use with {self.rule}: leave one out")
        if self.select is not None:
            require_choice("select", self.select, RULES)
        if self.gamma is not None:
            require_number("gamma", self.gamma)
        for count in _list_values(self.edges):
            require_integer("edges", count, minimum=0)

    @property
    def rule(self) -> str:
        if self.alpha is not None:
            return "alpha"
        return "edges" if self.edges is not None else self.select or "auto"

    def to_record(self) -> dict[str, Any]:
        return {option.name: _convert_to_json(getattr(self, option.name)) for option in fields(self)}


def document_options[Entry: Callable[..., Any]](entry: Entry) -> Entry:
    """List the options in an entry point's signature and docstring, for `help` and for completion in a notebook."""
    signature = inspect.signature(entry)
    declared = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    shared = [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in fields(Options)
    ]
    entry.__signature__ = signature.replace(parameters=declared + shared)  # type: ignore[attr-defined]
    lines = [f"    {option.name}: {option.metadata['help']}." for option in fields(Options)]
    entry.__doc__ = "\n".join([inspect.getdoc(entry) or "", "", "Options:", *lines])
    return entry


def get_named_option(option: Any, name: str) -> Any:
    """Return the value for `name` of an option that is either one value or a mapping by layer or column."""
    return {str(key): value for key, value in option.items()}.get(name) if isinstance(option, Mapping) else option


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not known: choose from {format_names(choices, len(choices))}")


def require_integer(name: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")


def require_number(name: str, value: object, positive: bool = False) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf") or (positive and value == 0):
        raise InputError(f"{name} must be a finite number {'above' if positive else 'of at least'} 0, not {value!r}")


def _list_values(option: Any) -> list[Any]:
    if option is None:
        return []
    return list(option.values()) if isinstance(option, Mapping) else [option]


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            ":".join(map(str, key)) if isinstance(key, tuple) else str(key): _convert_to_json(value[key])
            for key in value
        }
    if getattr(value, "shape", None):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, list | tuple | range):
        return f"an array of shape ({len(value)},)"
    value = value.item() if hasattr(value, "item") else value
    return "inf" if value == float("inf") else value
