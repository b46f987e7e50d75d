"""What an interval from draws allows for in a small sample, beyond the textbook standard error."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg

from estimand.numerics.arrays import Array, blocks

LEAST_DRAWN_DF = 9.0
"""All quantities share the draws, and longer tails would take many of them out of range."""


class Correction(Protocol):
    def __call__(self, loadings: Array) -> tuple[Array, Array]:
        """For each row of `loadings`, the factor that undoes its standard error's bias, and its degrees of freedom."""


@dataclass(frozen=True)
class Residual:
    """A spread by maximum likelihood has divisor n. This gives it n − p, and a t law, as in a linear model."""

    widening: float
    df: float

    @classmethod
    def of(cls, observations: float, parameters: int) -> Residual:
        df = max(observations - parameters, 1.0)
        return cls(float(np.sqrt(1 + parameters / df)), float(df))

    def __call__(self, loadings: Array) -> tuple[Array, Array]:
        return np.full(len(loadings), self.widening), np.full(len(loadings), self.df)

    def drawn(self) -> tuple[float, float]:
        return self.widening, self.df


@dataclass(frozen=True)
class FewUnits:
    """The bias and Satterthwaite's degrees of freedom of a sandwich over clusters or rows, under a working model.

    Each unit's estimated score is its true one less its share of their sum, so their covariance is known.
    """

    shares: Array
    """(units, coordinates, coordinates): each unit's information, in coordinates where that of all is I."""
    variances: Array
    """Likewise, of each unit's true score."""
    pooled: Array
    """The summed variance of the other units, which are too light to follow. The factor is taken to suit them."""
    count: float
    """Of all units."""
    factor: float
    """What the sandwich was multiplied by."""
    model_root: Array
    """From those coordinates to θ; with several outcomes, from each one's in turn."""
    robust_root: Array

    @cached_property
    def root(self) -> Array:
        """The root for loadings to be taken along, from which a quantity's direction can be recovered.

        A singular sandwich would lose it, so that gets a trace of the model's own root, too faint to move any error.
        """
        if np.linalg.matrix_rank(self._whitened(self.robust_root), rtol=1e-6) == self.model_root.shape[1]:
            return self.robust_root
        return np.hstack([self.robust_root, 1e-9 * self.model_root])

    @cached_property
    def _to_coordinates(self) -> Array:
        return np.asarray(linalg.pinv(self._whitened(self.root), rtol=1e-14))

    def _whitened(self, root: Array) -> Array:
        sizes = np.linalg.norm(self.model_root, axis=1, keepdims=True) + 1e-300  # so that units do not matter
        return np.linalg.lstsq(self.model_root / sizes, root / sizes)[0]

    def __call__(self, loadings: Array) -> tuple[Array, Array]:
        followed, size, _ = self.shares.shape
        widening, df = np.ones(len(loadings)), np.full(len(loadings), self.count - 1.0)
        whole = self.variances.sum(axis=0) + self.pooled
        for part in blocks(len(loadings), 64):
            # (quantities, outcomes, coordinates), and then (quantities, outcomes, units, coordinates)
            directions = (loadings[part] @ self._to_coordinates).reshape(len(loadings[part]), -1, size)
            pulls, spreads = (np.tensordot(directions, each, (2, 2)) for each in (self.shares, self.variances))
            own = np.vecdot(spreads, directions[:, :, None]).sum(axis=1)
            # The estimated influences have covariance M = diag(own) + PR' + RP', which need not be formed.
            p, r = (np.concatenate(x.swapaxes(0, 1), -1) for x in (pulls, pulls @ whole / 2 - spreads))
            lost, cross = 2 * np.vecdot(p, r), p.mT @ r
            rest = np.vecdot(directions @ self.pooled, directions).sum(axis=1)
            true, seen = own.sum(axis=1) + rest, (own + lost).sum(axis=1) + rest / self.factor
            square = np.vecdot(own, own + 2 * lost) + 2 * (cross * cross.mT + (p.mT @ p) * (r.mT @ r)).sum(axis=(1, 2))
            square += (rest / self.factor) ** 2 / max(self.count - followed, 1)
            measured = seen > 1e-6 * true
            widening[part][measured] = np.sqrt(true[measured] / (self.factor * seen[measured]))
            df[part][measured] = seen[measured] ** 2 / square[measured]
        return widening, df

    def drawn(self) -> tuple[float, float]:
        """One widening and t law for the draws, wide enough that each quantity's interval lies among them."""
        widening, df = self(self.root)
        # Among many units, one rare level should not lengthen the tails of all that is read from the draws alone.
        least = df.min() if self.count == len(self.shares) else np.median(df)
        return float(np.median(widening)), float(max(least, min(self.count - 1, LEAST_DRAWN_DF)))
