"""Sparse graphical models by penalised pseudolikelihood."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from jaxpl.api import bootstrap, compare, edge_tests, fit, fit_path, load, stability_selection
    from jaxpl.data.covariance import Covariance
    from jaxpl.errors import ConvergenceWarning, InputError
    from jaxpl.estimators import GaussianNetwork, IsingNetwork
    from jaxpl.io.reader import read_table
    from jaxpl.model.objectives import gaussian_log_pseudolikelihood, ising_log_pseudolikelihood
    from jaxpl.results.bootstrap import Bootstrap
    from jaxpl.results.comparison import Comparison
    from jaxpl.results.edge_tests import EdgeTests
    from jaxpl.results.network import Network
    from jaxpl.results.network_path import Path
    from jaxpl.results.stability import Stability
    from jaxpl.simulation.simulated_study import simulate

# Names are imported on first use, so that `jaxpl --help` and reading a file do not wait for JAX.
_EXPORTS_BY_MODULE = {
    "api": ("bootstrap", "compare", "edge_tests", "fit", "fit_path", "load", "stability_selection"),
    "data.covariance": ("Covariance",),
    "errors": ("ConvergenceWarning", "InputError"),
    "estimators": ("GaussianNetwork", "IsingNetwork"),
    "io.reader": ("read_table",),
    "model.objectives": ("gaussian_log_pseudolikelihood", "ising_log_pseudolikelihood"),
    "results.bootstrap": ("Bootstrap",),
    "results.comparison": ("Comparison",),
    "results.edge_tests": ("EdgeTests",),
    "results.network": ("Network",),
    "results.network_path": ("Path",),
    "results.stability": ("Stability",),
    "simulation.simulated_study": ("simulate",),
}
__all__ = [
    "Bootstrap", "Comparison", "ConvergenceWarning", "Covariance", "EdgeTests", "GaussianNetwork", "InputError",
    "IsingNetwork", "Network", "Path", "Stability", "bootstrap", "compare", "edge_tests", "fit", "fit_path",
    "gaussian_log_pseudolikelihood", "ising_log_pseudolikelihood", "load", "read_table", "simulate",
    "stability_selection",
]  # fmt: skip


def __getattr__(name: str) -> object:
    for module_name, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"jaxpl.{module_name}"), name)
    raise AttributeError(f"module 'jaxpl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
