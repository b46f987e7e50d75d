"""The working model behind a sandwich's correction: what each cluster or row is expected to say about θ."""

from dataclasses import dataclass, replace

import numpy as np

from estimand.data.sample import Sample
from estimand.numerics.arrays import Array
from estimand.numerics.linear import group_sums
from estimand.numerics.pieces import Pieces
from estimand.uncertainty.approximation import Approximation
from estimand.uncertainty.correction import FewUnits
from estimand.uncertainty.sandwich import LEVERAGE_POWER, Scores, textbook_factor

MOST_UNITS = 500
"""That are followed one by one. Where there are more, those that hold less than an even share are pooled."""
MOST_ENTRIES = 2**24
"""Of those units' information matrices, all together."""
CLUSTER_VARIANCE = 0.05
"""Of a cluster's shared error, beside a row's. With none, unequal clusters cover too little."""

Piece = tuple[Scores, Sample]


@dataclass(frozen=True)
class _Units:
    own: Array
    """(units, 2, coordinates, coordinates): each one's information, and its score's variance."""
    pooled: Array
    """The same, summed over all other units."""
    root: Array
    coefficients: int
    """Both are the scores' own, kept so that a stream needs no further pass for them."""


def for_few_units(robust: Approximation, pieces: Pieces[Piece], sample: Sample, kind: str) -> Approximation:
    """With a correction, where some units weigh much. HC2 and HC3 have their own allowance for leverage."""
    clusters, most = len(sample.cluster_names), min(MOST_UNITS, MOST_ENTRIES // len(robust.root) ** 2)
    if kind in LEVERAGE_POWER or not most:
        return robust
    units = (_clusters if clusters else _rows)(pieces, sample, most)
    if units is None:
        return robust
    values, vectors = np.linalg.eigh(units.own[:, 0].sum(axis=0) + units.pooled[0])
    whiten, undo = ((vectors * np.maximum(values, 1e-12) ** power) @ vectors.T for power in (-0.5, 0.5))
    shares, variances, pooled = (whiten @ part @ whiten for part in (*units.own.swapaxes(0, 1), units.pooled[1]))
    factor = textbook_factor(kind, clusters, sample.count, units.coefficients)
    few = FewUnits(shares, variances, pooled, clusters or sample.count, factor, units.root @ undo, robust.root)
    return replace(robust, root=few.root, correction=few)


def _clusters(pieces: Pieces[Piece], sample: Sample, most: int) -> _Units | None:
    count, total, units_of = len(sample.cluster_names), sample.count, sample.cluster_codes()
    is_heavy = np.ones(count, bool)
    if count > most:
        sizes = pieces.total(lambda piece: np.bincount(units_of(piece[1]), piece[1].repeats * _sizes(piece[0]), count))
        if not (is_heavy := sizes > _least(sizes.sum(), most)).any():
            return None

    def sums(piece: Piece) -> tuple[Array, Array, Array, int]:
        (scores, rows), units = piece, units_of(piece[1])
        # (factors, coordinates, clusters): each cluster's score, were all its rows to err alike.
        shared = np.array([group_sums(f * rows.repeats * scores.weights**0.5, units, count) for f in scores.factors()])
        found = _sums(scores, rows.repeats, _places(is_heavy)[units], is_heavy.sum() + 1, total)
        return found, shared, scores.root, scores.coefficients

    found, shared, root, coefficients = pieces.total(sums, lambda a, b: (a[0] + b[0], a[1] + b[1], *a[2:]))
    size, heavy, light = shared.shape[1], shared[..., is_heavy].T, np.hstack([*shared[..., ~is_heavy]])
    found[:, 1, :size, :size] += CLUSTER_VARIANCE * np.vstack([heavy @ heavy.mT, [light @ light.T]])
    return _Units(found[:-1], found[-1], root, coefficients)


def _rows(pieces: Pieces[Piece], sample: Sample, most: int) -> _Units | None:
    total, least = sample.count, -1.0

    def extent(piece: Piece) -> tuple[float, float]:
        return float((sizes := _sizes(piece[0])) @ piece[1].repeats), sizes.max()

    def sums(piece: Piece) -> _Units:
        (scores, rows), is_heavy = piece, _sizes(piece[0]) > least
        found = _sums(scores, np.where(is_heavy, 1, rows.repeats), _places(is_heavy), is_heavy.sum() + 1, total)
        own = np.repeat(found[:-1], rows.repeats[is_heavy].astype(int), axis=0)
        return _Units(own, found[-1], scores.root, scores.coefficients)

    if total > most:
        whole, greatest = pieces.total(extent, lambda a, b: (a[0] + b[0], max(a[1], b[1])))
        if greatest <= (least := _least(whole, most)):
            return None
    return pieces.total(sums, lambda a, b: replace(a, own=np.vstack([a.own, b.own]), pooled=a.pooled + b.pooled))


def _least(whole: float, most: int) -> float:
    """An even share, and a little more so that rounding does not part equal units."""
    return whole / most * (1 + 1e-9)


def _sizes(scores: Scores) -> Array:
    """The trace of one observation's information, in each row."""
    return np.sum([np.einsum("ij,ij->j", factor, factor) for factor in scores.factors()], axis=0)


def _places(is_heavy: Array) -> Array:
    """One for each heavy unit, and the next for all others."""
    return np.where(is_heavy, np.cumsum(is_heavy) - 1, is_heavy.sum())


def _sums(scores: Scores, repeats: Array, places: Array, count: int, total: float) -> Array:
    """For each place: its information, and its score's variance were its rows independent."""
    members = np.split(np.argsort(places, kind="stable"), np.cumsum(np.bincount(places, minlength=count))[:-1])
    sums = np.zeros((count, 2, len(scores.values), len(scores.values)))
    for factor in scores.factors():
        size = len(factor)
        for place, rows in enumerate(members):
            plain = (own := factor[:, rows]) * repeats[rows]
            sums[place, :, :size, :size] += plain @ own.T, plain * scores.weights[rows] @ own.T
    for extra in range(size, len(scores.values)):  # every row says as much about it as any other
        for power in (0, 1):
            sums[:, power, extra, extra] = np.bincount(places, repeats * scores.weights ** (power + 1), count) / total
    return sums
