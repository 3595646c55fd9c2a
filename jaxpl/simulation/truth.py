"""Simulated data with its true network, and the scoring of an edge table against it."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxpl import __version__
from jaxpl.data.containers import is_ordered
from jaxpl.errors import InputError
from jaxpl.io.output import Writer, write_output_directory


class Score(NamedTuple):
    """Precision is 1 when no edge was reported, and recall is 1 when there was none to find."""

    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Simulated data and the network that it was drawn from.

    Attributes
    ----------
    data : DataFrame or dict of DataFrames
        Samples by features, or such a table per layer.
    covariates : DataFrame or None
        The `batch` of each sample; None without a batch effect.
    edges : DataFrame
        `source`, `target` and `weight`, strongest first; `source_layer` and `target_layer` with layers, and `signed`
        with categorical features.
    """

    data: pd.DataFrame | dict[str, pd.DataFrame]
    covariates: pd.DataFrame | None
    edges: pd.DataFrame

    def score(self, edges: pd.DataFrame) -> Score:
        """Compare an edge table with the true network, ignoring direction and sign.

        Parameters
        ----------
        edges : DataFrame
            With the columns `source` and `target`.

        Returns
        -------
        Score
            `precision`, `recall` and `f1`.
        """
        if not isinstance(edges, pd.DataFrame) or not {"source", "target"} <= set(edges.columns):
            raise InputError("score needs a table with `source` and `target` columns, such as network.edges")
        ends = [table[end] for end in ("source", "target") for table in (self.edges, edges)]
        codes, names = pd.factorize(pd.concat(ends))
        source, target = codes.reshape(2, -1)
        pairs = np.minimum(source, target) * len(names) + np.maximum(source, target)
        true_count = len(self.edges)
        found_count = len(pd.unique(pairs[len(self.edges) :]))
        correct_count = true_count + found_count - len(pd.unique(pairs))
        return Score(
            precision=correct_count / found_count if found_count else 1.0,
            recall=correct_count / true_count if true_count else 1.0,
            f1=2 * correct_count / (true_count + found_count) if true_count + found_count else 1.0,
        )

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write `data.csv` (or a file per layer), `covariates.csv` and `truth.csv`.

        Parameters
        ----------
        folder : path
            The output directory.

        Returns
        -------
        list of Path
            The files written.
        """
        writers: dict[str, Writer] = {
            f"{name}.csv": partial(_write_numbers, layer) for name, layer in self._get_layers().items()
        }
        if self.covariates is not None:
            writers["covariates.csv"] = self.covariates.to_csv
        writers["truth.csv"] = partial(self.edges.to_csv, index=False, float_format="%.7g")
        write_output_directory(Path(folder), {"kind": "simulation", "versions": {"jaxpl": __version__}}, writers)
        return [Path(folder) / name for name in writers]

    @property
    def ordered_layers(self) -> list[str]:
        """The stems of the saved files whose numbers stand for ordered levels."""
        return [name for name, layer in self._get_layers().items() if is_ordered(layer.iloc[:, 0])]

    def __repr__(self) -> str:
        samples, features = zip(*(layer.shape for layer in self._get_layers().values()), strict=True)
        return f"Simulation({samples[0]:,} samples, {sum(features):,} features, {len(self.edges):,} edges)"

    def _get_layers(self) -> dict[str, pd.DataFrame]:
        return self.data if isinstance(self.data, dict) else {"data": self.data}


def _write_numbers(table: pd.DataFrame, path: Path) -> None:
    """Write row by row, because `to_csv` is many times slower on a wide table."""
    if isinstance(table.dtypes.iloc[0], pd.CategoricalDtype):
        table.to_csv(path, lineterminator="\n")
        return
    row_format = ",%.6g" * table.shape[1]
    with path.open("w", encoding="utf-8") as file:
        file.write(",".join(["id", *table.columns]) + "\n")
        for sample, row in zip(table.index, table.to_numpy(), strict=True):
            file.write(sample + (row_format % tuple(row.tolist())).replace("nan", "") + "\n")
