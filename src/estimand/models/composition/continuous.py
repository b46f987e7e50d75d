"""Continuous laws. The named families are closed under some flows, which keeps their means exact."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from estimand.models.composition.laws import Law, safe_exp
from estimand.numerics.arrays import Smooth
from estimand.numerics.dual import differentiable, is_zero, plain

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
SCORES = 0.3 * np.arange(-30, 31)
"""The normal scores at which an expectation is summed, by the trapezoid rule."""
FAR_SCORES = 0.3 * np.arange(-80, 81)
"""For the nodes of a nearby law, whose tails may be lighter."""


class Continuous(Law):
    kind = "amount"

    @abstractmethod
    def log_survival(self, y: Smooth) -> Smooth: ...

    @abstractmethod
    def node(self, log_survival: Smooth) -> tuple[Smooth, Smooth]:
        """The quantile with that much above it, and 1; or a nearby law's, and the ratio of the densities."""

    def log_cdf(self, y: Smooth) -> Smooth:
        return log_complement(self.log_survival(y))

    def cdf(self, y: Smooth) -> Smooth:
        return safe_exp(self.log_cdf(y))

    def mean(self) -> Smooth:
        return self.expect(lambda y: y)

    def variance(self) -> Smooth:
        mean = self.mean()
        return self.expect(lambda y: np.square(y - mean))

    def outcomes(self) -> list[tuple[Smooth, Smooth]]:
        scores, weights = special.roots_hermitenorm(5)
        nodes = (self.node(special.log_ndtr(-score)) for score in scores)
        return [(y, ratio * weight) for (y, ratio), weight in zip(nodes, weights / weights.sum(), strict=True)]

    def expect(self, function: Callable[[Smooth], Smooth]) -> Smooth:
        """NaN where the sum has not settled: its last terms matter, or every other node gives another."""
        median, ratio = self.node(np.log(0.5))
        centre, scores = plain(function(median)), SCORES if type(ratio) is float else FAR_SCORES
        total, mass, size, ripple, ends = 0.0, 0.0, 0.0, 0.0, 0.0
        for k, score in enumerate(scores):
            y, ratio = self.node(special.log_ndtr(-score))
            weight = ratio * (0.3 * np.exp(-0.5 * score**2 - LOG_ROOT_TWO_PI))
            term = weight * (function(y) - centre)
            total, mass, value = total + term, mass + plain(weight), plain(term)
            size, ripple = size + np.abs(value), value - ripple
            ends = ends + np.abs(value) if k in (0, len(scores) - 1) else ends
        settled = (np.abs(ripple) <= 2e-3 * size) & (ends <= 1e-7 * size) & (np.abs(mass - 1) < 1e-6)
        rounding = np.where(np.abs(plain(total)) < 1e-13 * size, plain(total), 0.0)  # a symmetric law's sum is zero
        return np.where(settled, centre + (total - rounding), np.nan)


def log_complement(log: Smooth) -> Smooth:
    """log(1 − p) from log p. It is NaN if p is above 1."""
    return np.where(log == 0, -np.inf, np.where(log < -700, 0.0, np.log(-np.expm1(log))))


@differentiable(lambda z, log: np.exp(log + 0.5 * z * z + LOG_ROOT_TWO_PI))
def _normal_score(log_cdf: Smooth) -> Smooth:
    return special.ndtri_exp(log_cdf)


@dataclass(frozen=True)
class Normal(Continuous):
    centre: Smooth
    log_sd: Smooth

    def _score(self, y: Smooth) -> Smooth:
        return (y - self.centre) * np.exp(-self.log_sd)

    def log_density(self, y: Smooth) -> Smooth:
        return -0.5 * np.square(self._score(y)) - (self.log_sd + LOG_ROOT_TWO_PI)

    def log_survival(self, y: Smooth) -> Smooth:
        return special.log_ndtr(-self._score(y))

    def log_cdf(self, y: Smooth) -> Smooth:
        return special.log_ndtr(self._score(y))

    def cdf(self, y: Smooth) -> Smooth:
        return special.ndtr(self._score(y))

    def node(self, log_survival: Smooth) -> tuple[Smooth, Smooth]:
        return self.centre - np.exp(self.log_sd) * _normal_score(log_survival), 1.0

    def mean(self) -> Smooth:
        return np.where(np.isnan(self.log_sd), np.nan, self.centre)

    def variance(self) -> Smooth:
        return np.exp(2 * self.log_sd)


@dataclass(frozen=True)
class LogNormal(Continuous):
    logs: Normal

    def log_density(self, y: Smooth) -> Smooth:
        log = np.log(y)
        return np.where(y <= 0, -np.inf, self.logs.log_density(log) - log)

    def log_survival(self, y: Smooth) -> Smooth:
        return np.where(y <= 0, 0.0, self.logs.log_survival(np.log(y)))

    def log_cdf(self, y: Smooth) -> Smooth:
        return np.where(y <= 0, -np.inf, self.logs.log_cdf(np.log(y)))

    def cdf(self, y: Smooth) -> Smooth:
        return np.where(y <= 0, 0.0, self.logs.cdf(np.log(y)))

    def node(self, log_survival: Smooth) -> tuple[Smooth, Smooth]:
        return np.exp(self.logs.node(log_survival)[0]), 1.0

    def mean(self) -> Smooth:
        return np.exp(self.logs.centre + 0.5 * self.logs.variance())

    def variance(self) -> Smooth:
        return self.mean() ** 2 * np.expm1(self.logs.variance())


@dataclass(frozen=True)
class Weibull(Continuous):
    """The cumulative hazard is (rate × y)^shape."""

    log_rate: Smooth
    log_shape: Smooth = 0.0

    @property
    def is_exponential(self) -> bool:
        return is_zero(self.log_shape)

    def _log_cumulative_hazard(self, y: Smooth) -> Smooth:
        return np.exp(self.log_shape) * (np.log(y) + self.log_rate)

    def log_density(self, y: Smooth) -> Smooth:
        if self.is_exponential:
            return np.where(y < 0, -np.inf, self.log_rate - np.exp(self.log_rate) * y)
        log = self._log_cumulative_hazard(y)
        return np.where(y <= 0, -np.inf, log - np.exp(log) + (self.log_shape - np.log(y)))

    def log_survival(self, y: Smooth) -> Smooth:
        return np.where(y <= 0, 0.0, -np.exp(self._log_cumulative_hazard(y)))

    def cdf(self, y: Smooth) -> Smooth:
        return 1 - safe_exp(self.log_survival(y))

    def node(self, log_survival: Smooth) -> tuple[Smooth, Smooth]:
        return np.exp(np.log(-log_survival) * np.exp(-self.log_shape) - self.log_rate), 1.0

    def mean(self) -> Smooth:
        return np.exp(special.gammaln(1 + np.exp(-self.log_shape)) - self.log_rate)

    def variance(self) -> Smooth:
        return np.exp(special.gammaln(1 + 2 * np.exp(-self.log_shape)) - 2 * self.log_rate) - self.mean() ** 2


@dataclass(frozen=True)
class Uniform(Continuous):
    low: float
    high: float

    def log_density(self, y: Smooth) -> Smooth:
        return np.where((y < self.low) | (y > self.high), -np.inf, 0 * y - np.log(self.high - self.low))

    def log_survival(self, y: Smooth) -> Smooth:
        inside = np.log1p((self.low - y) / (self.high - self.low))
        return np.where(y <= self.low, 0.0, np.where(y >= self.high, -np.inf, inside))

    def node(self, log_survival: Smooth) -> tuple[Smooth, Smooth]:
        return self.low - (self.high - self.low) * np.expm1(log_survival), 1.0

    def mean(self) -> Smooth:
        return (self.low + self.high) / 2
