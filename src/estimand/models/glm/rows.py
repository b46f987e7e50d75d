"""A generalized linear model over rows that are in memory: all of them, or one piece of a stream."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from estimand.data.sample import Sample
from estimand.design.matrix import Design
from estimand.distributions.family import Family, FamilyLaw
from estimand.distributions.links import LINKS, Link
from estimand.models.likelihood import Likelihood
from estimand.models.response import Response
from estimand.numerics.arrays import Array, Smooth
from estimand.numerics.dual import derivative
from estimand.numerics.linear import Basis
from estimand.numerics.taylor import Predictor
from estimand.uncertainty.sandwich import Scores


@dataclass(frozen=True)
class Problem:
    """Everything that the likelihood needs. Its coordinates are the basis's, then the extra parameter."""

    family: Family
    link: Link
    design: Design
    sample: Sample
    response: Response
    weights: Array
    basis: Basis
    predictor: Predictor

    @property
    def rank(self) -> int:
        return len(self.predictor.matrix)

    def likelihood(self, extra: float | None = None) -> Likelihood:
        """In all the coordinates or, given the extra parameter, in the coefficients alone."""

        def kernel(y: Smooth, precision: Smooth, eta: Smooth, free: Smooth = extra) -> Smooth:
            return self.family.kernel(y, precision, self.link, eta, free)

        free = [Predictor.of(self.rank)] if extra is None and self.family.extra else []
        likelihood = Likelihood(
            kernel, (self.response.y, self.response.precision), [self.predictor, *free], self.weights
        )
        return likelihood if self.weights.all() else likelihood.take(np.flatnonzero(self.weights))

    def pearson(self, mean: Array, around: Smooth = None) -> float:
        gaps = self.response.y - (mean if around is None else around)
        return float(self.weights @ (self.response.precision * gaps**2 / self.family.variance(mean)))


@dataclass(frozen=True)
class Rowwise:
    """The rows at one point."""

    problem: Problem
    point: Array

    @cached_property
    def eta(self) -> Array:
        return self.problem.predictor(self.point)

    @cached_property
    def mean(self) -> Array:
        with np.errstate(all="ignore"):
            return self.problem.link.mean(self.eta)

    def valid_mean(self) -> Array:
        """NaN out of the family's range. Rows without weight are left out."""
        problem = self.problem
        with np.errstate(all="ignore"):
            return FamilyLaw(problem.family, problem.link, 1.0, self.eta).mean()[problem.weights > 0]

    def information(self, extra: float) -> Array:
        """The expected information that each row has about its linear predictor."""
        problem = self.problem
        with np.errstate(all="ignore"):
            mean, slope = derivative(problem.link.mean, [self.eta])
            information = slope**2 / problem.family.variance(mean, extra)
        # A mean that rounds to the end of its range gives 0/0, where the limit is zero.
        return problem.weights * problem.response.precision * np.where(np.isfinite(information), information, 0)

    def information_matrix(self, extra: float) -> Array:
        """The extra parameter is orthogonal to the rest."""
        gram = self.problem.predictor.gram(self.information(extra))
        if not self.problem.family.extra:
            return gram

        def slope(extra: Smooth) -> Smooth:
            return derivative(self._kernel, [self.eta, extra], 1)[1]

        with np.errstate(all="ignore"):
            curvature = np.broadcast_to(derivative(slope, [self.point[-1]])[1], len(self.eta))
        return linalg.block_diag(gram, -self.problem.weights @ curvature)

    def scores(self, root: Array, to_theta: Array, extra: float) -> Scores:
        problem, rank = self.problem, self.problem.rank
        each = problem.weights / problem.sample.repeats
        whitened = root[:rank, :rank].T @ problem.predictor.matrix
        with np.errstate(all="ignore"):
            values = whitened * (each * derivative(self._kernel, [self.eta, extra])[1])
            if problem.family.extra:
                slope = derivative(self._kernel, [self.eta, self.point[-1]], 1)[1]
                values = np.vstack([values, root[-1, -1] * each * slope])
        whitened *= np.sqrt(self.information(extra) / problem.sample.repeats)
        return Scores(values, to_theta @ root, rank, each, lambda: [whitened], whitened)

    def log_likelihood(self) -> float:
        problem, response = self.problem, self.problem.response
        with np.errstate(all="ignore"):
            kernel = self._kernel(self.eta, self.point[-1] if problem.family.extra else 0.0)
        return float(problem.weights @ (kernel + problem.family.constant(response.y, response.precision)))

    def deviance(self) -> float:
        """Unscaled, as in R: for a normal model, the residual sum of squares."""
        family = self.problem.family
        extra = self.point[-1] if family.extra and not family.extra_is_scale else 0.0
        with np.errstate(all="ignore"):
            saturated = self._kernel(self.problem.response.y, extra, LINKS["identity"])
            return float(2 * self.problem.weights @ (saturated - self._kernel(self.eta, extra)))

    def _kernel(self, eta: Smooth, extra: Smooth, link: Link | None = None) -> Smooth:
        response = self.problem.response
        return self.problem.family.kernel(response.y, response.precision, link or self.problem.link, eta, extra)
