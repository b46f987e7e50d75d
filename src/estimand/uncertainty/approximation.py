"""θ as normal or t around its estimate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from estimand.numerics.arrays import Array
from estimand.numerics.linear import inverse_root
from estimand.protocols import Draws, Unidentified
from estimand.uncertainty.correction import FewUnits, Residual


@dataclass(frozen=True)
class Approximation:
    estimate: Array
    root: Array
    method: str
    df: float = np.inf
    unidentified: Sequence[Unidentified] = ()
    log_sigma: int | None = None
    """In a normal model, where log σ is. It is drawn with the coefficients, from their exact posterior."""
    correction: Residual | FewUnits | None = None
    """For intervals from draws. The delta method's stay as the textbooks have them."""

    def degrees_of_freedom(self, loadings: Array) -> Array:
        return np.full(len(loadings), self.df)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        widening, df = self.correction.drawn() if self.correction else (1.0, self.df)
        standard, stretch = standard_draws(count, self.root.shape[1], df, rng)
        standard *= widening
        theta = self.estimate + standard @ self.root.T
        if self.log_sigma is not None:
            theta[:, self.log_sigma] = self.estimate[self.log_sigma] + np.log(stretch)
        return Draws(theta, standard)


@dataclass(frozen=True)
class WithLogSize(Approximation):
    """θ ends in the log of a negative binomial's size, which is far from normal when the counts are nearly Poisson.

    The log of the variance-to-mean ratio is drawn instead. It stops at zero, the Poisson law.
    """

    mean_count: float = 1.0

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        draws, log_size = super().draw(count, rng), self.estimate[-1]
        centre = np.log1p(self.mean_count * np.exp(-log_size))
        log_ratio = centre + np.expm1(-centre) * (draws.theta[:, -1] - log_size)
        draws.theta[:, -1] = np.log(self.mean_count / np.expm1(np.maximum(log_ratio, 1e-9)))
        return draws


def standard_draws(count: int, size: int, df: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Standard multivariate t draws, and the factor by which each stretches a normal one.

    They come in opposite pairs, with exactly the right covariance, which removes most simulation noise.
    """
    half = (count + 1) // 2
    normal = rng.standard_normal((half, size))
    if 8 * size <= half:
        normal = normal @ inverse_root(normal.T @ normal / half)
    stretch = np.ones(half)
    if np.isfinite(df):
        stretch = np.sqrt(df / special.chdtri(df, (rng.permutation(half) + 0.5) / half))
    standard = normal * stretch[:, None]
    return np.vstack([standard, -standard])[:count], np.tile(stretch, 2)[:count]
