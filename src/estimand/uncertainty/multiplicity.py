"""Inference on several quantities at once."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from estimand.errors import EstimandError
from estimand.numerics.arrays import Array, blocks
from estimand.uncertainty.approximation import standard_draws
from estimand.uncertainty.estimates import Estimates
from estimand.uncertainty.spread import MOST_INVALID

SIMULATIONS = 2**17


@dataclass(frozen=True)
class MaxT:
    """The distribution of the smallest p-value among correlated quantities, if every null is true."""

    smallest: Array
    count: int

    @classmethod
    def of(cls, estimates: Estimates, df: float, rng: np.random.Generator) -> "MaxT":
        if len(estimates.draws) and (estimates.standard is None or np.isnan(estimates.loadings).any()):
            draws = estimates.draws[:, np.ptp(np.nan_to_num(estimates.draws), axis=0) > 0]
            ordered = np.sort(draws, axis=0)
            below, above = (
                np.array([np.searchsorted(*pair, side=side) for pair in zip(ordered.T, draws.T, strict=True)])
                for side in ("right", "left")
            )
            tails = (np.minimum(below, len(draws) - above) - 0.5).min(axis=0, initial=len(draws) / 2)
            return cls(np.sort(2 * tails / len(draws)), max(draws.shape[1], 1))
        varying = estimates.loadings[:, estimates.standard_error > 0]
        _, singular, vectors = np.linalg.svd(varying / np.linalg.norm(varying, axis=0), full_matrices=False)
        root = (singular[:, None] * vectors)[singular > 1e-3]
        if len(root) <= 1:
            return cls(np.array([0.0, 1.0]), 1)
        size = min(SIMULATIONS, max(2**14, 2**24 // (len(root) + root.shape[1])))
        standard = standard_draws(2 * size, len(root), df, rng)[0][:size]
        largest = np.concatenate([np.abs(standard[part] @ root).max(axis=1) for part in blocks(size, 1024)])
        return cls(np.sort(2 * special.stdtr(df, -largest)), varying.shape[1])

    @property
    def _shares(self) -> Array:
        return np.linspace(0, 1, len(self.smallest))

    def p_values(self, single: Array) -> Array:
        """Adjusted p-values. Simulation cannot take them below the single ones, or above Bonferroni's."""
        adjusted = np.interp(single, self.smallest, self._shares)
        rare = adjusted * len(self.smallest) < 10
        return np.minimum(np.where(rare, 1, np.maximum(adjusted, single)), np.minimum(self.count * single, 1))

    def single_alpha(self, alpha: float) -> float:
        """The alpha for each interval, such that all of them hold together at `alpha`."""
        return float(np.clip(np.interp(alpha, self._shares, self.smallest), alpha / self.count, alpha))


def holm(single: Array) -> Array:
    order = np.argsort(single)
    adjusted = np.empty(len(single))
    adjusted[order] = np.maximum.accumulate(single[order] * np.arange(len(single), 0, -1))
    return np.minimum(adjusted, 1)


def wald(estimates: Estimates, null: Array) -> tuple[float, int, float, float]:
    """The F statistic that all quantities equal their nulls, its two degrees of freedom, and its p-value."""
    loadings, gaps = estimates.loadings, estimates.value - null
    if np.isinf(estimates.draws).any(axis=1).sum() > MOST_INVALID * len(estimates.draws):
        raise EstimandError("A joint test cannot take a ratio whose baseline may be zero. Test the differences.")
    if by_draws := len(estimates.draws) and estimates.standard is None:
        draws = estimates.draws[np.isfinite(estimates.draws).all(axis=1)]
        loadings = (draws - draws.mean(axis=0)) / np.sqrt(len(draws) - 1)
    errors = np.linalg.norm(loadings, axis=0)
    if not np.isfinite(errors).all() or not errors.any():
        raise EstimandError("A joint test needs quantities that have standard errors, and these have none.")
    loadings, gaps = (part[..., errors > 0] / errors[errors > 0] for part in (loadings, gaps))
    directions, singular, vectors = np.linalg.svd(loadings, full_matrices=False)
    rank = int((singular > 1e-7 * singular[0]).sum())
    widening, each = (1.0, np.full(rank, np.inf)) if by_draws else estimates.score_law(directions[:, :rank].T)
    statistic = float(np.mean((vectors[:rank] @ gaps / (widening * singular[:rank])) ** 2))
    if np.linalg.norm(gaps - (vectors[:rank] @ gaps) @ vectors[:rank]) > 1e-4 * (1 + np.linalg.norm(gaps)):
        raise EstimandError(
            f"These {len(gaps)} quantities vary in only {rank} independent ways, so they cannot be tested "
            "jointly against these values. Test fewer of them, or use adjust('max_t')."
        )
    df = _joint_degrees_of_freedom(each)
    tail = special.fdtrc(rank, df, statistic) if np.isfinite(df) else special.chdtrc(rank, rank * statistic)
    return statistic, rank, df, float(tail)


def _joint_degrees_of_freedom(each: Array) -> float:
    """Fai and Cornelius' rule, which matches the F's mean to that of its uncorrelated parts."""
    if each.min() == each.max() or each.min() <= 2:
        return float(each.min())
    mean = np.mean(1 + 2 / (each - 2))
    return float(2 * mean / (mean - 1))
