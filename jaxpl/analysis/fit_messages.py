"""Messages about one fit: missed tolerances, separation, and the outcome of a refit."""

import numpy as np
import pandas as pd

from jaxpl.analysis.fits import InMemoryFit
from jaxpl.data.features import Features
from jaxpl.errors import format_names
from jaxpl.fitting.imputation import UNSETTLED
from jaxpl.graph.columns import format_pair_names
from jaxpl.records.estimate import Estimate
from jaxpl.records.messages import Message, Topic

MAX_PLAUSIBLE_LOG_ODDS = 6.0


def check_convergence(fit: InMemoryFit) -> list[Message]:
    """Return a message for each way in which `fit` did not converge."""
    messages = [] if fit.design.imputation_converged else [Message(Topic.CONVERGENCE, UNSETTLED)]
    if (is_unconverged := fit.solution.kkt > np.float64(fit.options.tol)).any():
        text = (
            f"{is_unconverged.sum():,} nodes did not converge ({format_names(fit.dataset.names[is_unconverged])}): "
            f"the largest violation is {fit.solution.kkt.max():.2g}, and tol is {fit.options.tol:g}. Try "
            "dtype='float64', a larger alpha or a larger tol."
        )
        messages.append(Message(Topic.CONVERGENCE, text))
    return messages


def check_separation(fit: InMemoryFit) -> list[Message]:
    """Return a message if a discrete node has log odds above `MAX_PLAUSIBLE_LOG_ODDS`."""
    design = fit.design
    if not design.nodes.discrete.any():
        return []
    slopes = fit.estimate.conditionals.slopes.tocoo()
    node = design.nodes.owner[slopes.row]
    partner = design.nodes.owner[slopes.col]
    log_odds = np.abs(slopes.data) * (design.scale / design.spread)[slopes.col]
    is_separated = design.nodes.discrete[node] & (log_odds > MAX_PLAUSIBLE_LOG_ODDS)
    ends = zip(node[is_separated], partner[is_separated], strict=True)
    pairs = dict.fromkeys(" - ".join(fit.dataset.names[sorted(pair)]) for pair in ends)
    text = (
        f"Perfect or near separation: {format_names(pairs, 10)} have log odds above {MAX_PLAUSIBLE_LOG_ODDS:g}. They "
        "were kept, but their size reflects the penalty more than the data."
    )
    return [Message(Topic.RESULT, text)] if pairs else []


def check_refit(features: Features, refit: Estimate, edges_with_refit: pd.DataFrame) -> list[Message]:
    """Return messages on the nodes without a minimum, and on the edges whose sign the refit reverses."""
    messages = []
    if not refit.exists.all():
        names = format_names(features.labels[features.usable][~refit.exists], 10)
        text = (
            f"No refit exists for {names}: their neighbours predict them exactly or separate their states. Their "
            "weights stay penalised."
        )
        messages.append(Message(Topic.CONVERGENCE, text))
    if "sign_flips" in edges_with_refit:
        pairs = format_names(format_pair_names(edges_with_refit[edges_with_refit["sign_flips"]]))
        messages.append(
            Message(Topic.RESULT, f"The refit reversed the sign of {pairs}: the data do not settle these signs.")
        )
    return messages
