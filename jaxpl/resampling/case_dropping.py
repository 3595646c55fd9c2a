"""Refit on subsamples of decreasing size, for the stability of centralities (Epskamp, Borsboom and Fried, 2018)."""

from functools import partial

import numpy as np

from jaxpl.analysis.centrality_stability import Subsamples
from jaxpl.data.dataset import MIN_SAMPLES
from jaxpl.fitting.resampler import Resampler
from jaxpl.options import SelectionOptions
from jaxpl.resampling.runner import ResampleRunner

DROPPED_FRACTIONS = np.linspace(0.05, 0.75, 10)


def drop_cases(
    runner: ResampleRunner, selection_options: SelectionOptions, resampler: Resampler, resample_count: int
) -> Subsamples:
    repeat_count = max(resample_count // len(DROPPED_FRACTIONS), 10)
    dropped_fractions = []
    fits = []

    def draw_rows(fraction_index: int, repeat_index: int) -> np.ndarray:
        return resampler.draw_subsample(
            fraction_index * repeat_count + repeat_index, 1 - DROPPED_FRACTIONS[fraction_index]
        )

    for fraction_index, fraction in enumerate(DROPPED_FRACTIONS):
        if len(draw_rows(fraction_index, 0)) < 2 * MIN_SAMPLES:
            break
        fits += list(
            runner.iterate_fits(
                selection_options, f"dropping {fraction:.0%} of cases", repeat_count, partial(draw_rows, fraction_index)
            )
        )
        dropped_fractions += [round(float(fraction), 3)] * repeat_count
    return Subsamples.from_fits(dropped_fractions, fits)
