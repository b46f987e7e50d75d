"""What flows act on, and the laws of binary outcomes and of counts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Literal

import numpy as np
from scipy import special

from estimand.distributions.family import times
from estimand.numerics.arrays import Smooth


class Law(ABC):
    """A law in each row. It may be signed, with mass 1 but some of it negative, which a later flow can mend."""

    kind: ClassVar[Literal["probability", "count", "amount"]]

    @abstractmethod
    def log_density(self, y: Smooth) -> Smooth:
        """It is finite wherever y itself has positive mass, even if the law is signed."""

    @abstractmethod
    def mean(self) -> Smooth: ...

    @abstractmethod
    def variance(self) -> Smooth: ...

    @abstractmethod
    def cdf(self, y: Smooth) -> Smooth: ...

    @abstractmethod
    def outcomes(self) -> list[tuple[Smooth, Smooth]]:
        """A few values that roughly stand for the law, each with its chance."""

    def is_valid(self) -> Smooth:
        return True

    def if_valid(self, value: Smooth) -> Smooth:
        valid = self.is_valid()
        return value if valid is True else np.where(np.logical_not(valid), np.nan, value)

    def density(self, y: Smooth) -> Smooth:
        return self.if_valid(safe_exp(self.log_density(y)))


def safe_exp(log: Smooth) -> Smooth:
    """Where it underflows its derivative is zero, whatever became of the log's."""
    return np.where(log < -700, 0.0, np.exp(log))


@dataclass(frozen=True)
class Binary(Law):
    """The risk and its complement are both kept, so that neither loses its digits near zero."""

    kind = "probability"
    risk: Smooth
    complement: Smooth

    @classmethod
    def of_log_odds(cls, log_odds: Smooth) -> Binary:
        return cls(special.expit(log_odds), special.expit(-log_odds))

    def outcomes(self) -> list[tuple[Smooth, Smooth]]:
        return [(y, self.density(y)) for y in (np.zeros(1), np.ones(1))]

    def log_odds(self) -> Smooth:
        return np.log(self.risk) - np.log(self.complement)

    def is_valid(self) -> Smooth:
        return (self.risk >= 0) & (self.complement >= 0)

    def log_density(self, y: Smooth) -> Smooth:
        """y may be a share of trials."""
        return times(y, np.log(self.risk)) + times(1 - y, np.log(self.complement))

    def density(self, y: Smooth) -> Smooth:
        return self.if_valid(self.risk * (y == 1) + self.complement * (y == 0))

    def mean(self) -> Smooth:
        return self.if_valid(self.risk)

    def variance(self) -> Smooth:
        return self.mean() * self.complement

    def cdf(self, y: Smooth) -> Smooth:
        return self.if_valid(np.where(y >= 1, 1.0, self.complement * (y >= 0)))


class Count(Law):
    kind = "count"

    def outcomes(self) -> list[tuple[Smooth, Smooth]]:
        mean, sd, values = self.mean(), np.sqrt(self.variance()), [np.zeros(1)]
        for score in range(-2, 4):
            values.append(np.maximum(values[-1] + 1, np.rint(mean + score * sd)))
        below = [0.0, *(self.cdf((a + b) / 2) for a, b in pairwise(values)), 1.0]
        return [(y, b - a) for y, (a, b) in zip(values, pairwise(below), strict=True)]

    def density(self, y: Smooth) -> Smooth:
        return super().density(np.maximum(y, 0)) * ((y >= 0) & (y == np.floor(y)))


@dataclass(frozen=True)
class Poisson(Count):
    log_rate: Smooth

    def log_density(self, y: Smooth) -> Smooth:
        return y * self.log_rate - np.exp(self.log_rate) - special.gammaln(y + 1)

    def mean(self) -> Smooth:
        return np.exp(self.log_rate)

    def variance(self) -> Smooth:
        return self.mean()

    def cdf(self, y: Smooth) -> Smooth:
        return special.gammaincc(np.floor(np.maximum(y, 0)) + 1, self.mean()) * (y >= 0)


@dataclass(frozen=True)
class NegativeBinomial(Count):
    """The sum of `size` geometric counts, each with mean `odds`."""

    log_odds: Smooth
    log_size: Smooth = 0.0

    def log_density(self, y: Smooth) -> Smooth:
        size = np.exp(self.log_size)
        # For a large size, a difference of log-gammas is noise, and Stirling's series is exact.
        series = (size + y - 0.5) * np.log1p(y / size) + y * (self.log_size - 1) - y / (12 * size * (size + y))
        rising = np.where(size > 1e4, series, special.gammaln(y + size) - special.gammaln(size))
        return rising - special.gammaln(y + 1) + y * self.log_odds - (y + size) * np.log1p(np.exp(self.log_odds))

    def mean(self) -> Smooth:
        return np.exp(self.log_odds + self.log_size)

    def variance(self) -> Smooth:
        return self.mean() * (1 + np.exp(self.log_odds))

    def cdf(self, y: Smooth) -> Smooth:
        above = special.betainc(np.floor(np.maximum(y, 0)) + 1, np.exp(self.log_size), special.expit(self.log_odds))
        return (1 - above) * (y >= 0)


@dataclass(frozen=True)
class ZeroModified(Count):
    """A count that is kept with some probability, and is otherwise zero. Above 1, zeros are removed."""

    count: Law
    log_kept: Smooth

    def _zero(self) -> Smooth:
        return np.exp(self.log_kept + self.count.log_density(0.0)) - np.expm1(self.log_kept)

    def is_valid(self) -> Smooth:
        return self._zero() >= 0

    def log_density(self, y: Smooth) -> Smooth:
        return np.where(y == 0, np.log(self._zero()), self.log_kept + self.count.log_density(y))

    def mean(self) -> Smooth:
        return self.if_valid(np.exp(self.log_kept) * self.count.mean())

    def variance(self) -> Smooth:
        return np.exp(self.log_kept) * (self.count.variance() + self.count.mean() ** 2) - self.mean() ** 2

    def cdf(self, y: Smooth) -> Smooth:
        return self.if_valid((1 - np.exp(self.log_kept) * (1 - self.count.cdf(y))) * (y >= 0))
