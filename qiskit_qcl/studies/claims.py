"""Evaluation of a paper's claims from one value per seed."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

HELD = "held"
NOT_HELD = "not held"
WITHIN_SPREAD = "within the spread"


@dataclass(frozen=True)
class Claim:
    """A paper's statement, our verdict on it, and the numbers behind the verdict."""

    claim: str
    verdict: str
    evidence: str


def evaluate_claim(
    claim: str, metric: str, values: ArrayLike, lower_bound: float = -math.inf, upper_bound: float = math.inf
) -> Claim:
    """Compare Student's 95% interval of the mean of `values` with the bounds that `claim` requires of `metric`.

    Returns:
        The claim as `HELD` if the interval lies within the bounds, `NOT_HELD` if it lies outside them, and otherwise
        `WITHIN_SPREAD`.
    """
    sample = np.asarray(values, dtype=float)
    mean = sample.mean()
    margin = math.inf
    margin_text = "from one seed"
    if len(sample) > 1:
        # Scaled here, since SciPy has no interval for a scale of zero, which seeds that agree would give.
        margin = stats.t.interval(0.95, df=len(sample) - 1)[1] * stats.sem(sample)
        margin_text = f"± {margin:.3f}"
    if lower_bound < mean - margin and mean + margin < upper_bound:
        verdict = HELD
    elif mean + margin <= lower_bound or upper_bound <= mean - margin:
        verdict = NOT_HELD
    else:
        verdict = WITHIN_SPREAD
    bounds = [
        f"{side} {bound:g}" for side, bound in (("above", lower_bound), ("below", upper_bound)) if math.isfinite(bound)
    ]
    return Claim(claim, verdict, f"{metric} {mean:.3f} {margin_text}; needs {' and '.join(bounds)}")
