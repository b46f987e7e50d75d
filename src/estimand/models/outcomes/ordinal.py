"""The cumulative link model: P(outcome ≤ level) = F(threshold − xβ)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy import linalg

from estimand.answers.answer import Answer
from estimand.answers.parameters import parameter_answer
from estimand.data.table import Table
from estimand.design import describe
from estimand.design.formula import Formula
from estimand.design.matrix import Design
from estimand.distributions.levels import LATENTS, Latent, OrdinalLaw, gap_signs
from estimand.errors import EstimandError, require_choice, show
from estimand.models.density import Density, Unknown
from estimand.models.fitted import Fit
from estimand.models.likelihood import Likelihood
from estimand.models.outcomes.leveled import LevelsSpecification, MaximizedLevels, Peak
from estimand.models.outcomes.levels import level_asked
from estimand.models.outcomes.likelihoods import OrdinalLikelihood
from estimand.models.outcomes.sampled import Columns, filling
from estimand.models.study import Study
from estimand.numerics.arrays import Array, Smooth
from estimand.numerics.linear import Basis
from estimand.numerics.taylor import Predictor, RowDerivatives
from estimand.protocols import Bound, Parameters, Unidentified
from estimand.uncertainty.estimates import Estimates

PRIOR_SPAN = 8.0
"""About how far apart the outer thresholds are, by default, before the data are seen."""


@dataclass(frozen=True, eq=False, repr=False)
class OrdinalSpecification(LevelsSpecification):
    """θ is the slopes, an intercept that is minus the anchor's threshold, and the log of each gap between thresholds.

    Every θ thus has its thresholds in order. The anchor is the threshold nearest the median: were it an outer one,
    a rare level's uncertainty would spread to all the others.
    """

    @classmethod
    def of(cls, formula: Formula, table: Table, link: str | None, study: Study) -> OrdinalSpecification:
        require_choice("ordinal link", link, (None, *LATENTS))
        if () not in formula.terms.products:
            raise EstimandError("An ordinal model's thresholds are its intercepts. Remove the 0 or the -1.")
        return cls(*cls.read(formula, table, study, link or "logit", is_ordered=True))

    @property
    def latent(self) -> Latent:
        return LATENTS[self.outcome.link]

    @property
    def anchor(self) -> int:
        return int(np.argmin(np.abs(np.cumsum(self.shares)[:-1] - 0.5).round(12)))

    @property
    def signs(self) -> Array:
        return gap_signs(self.levels.count, self.anchor)

    @property
    def designs(self) -> Sequence[Design]:
        """With the intercept last, as in θ. In `design` it is first, so that it is never the column left out."""
        intercept, *slopes = self.design.terms
        return [replace(self.design, terms=(*slopes, intercept))]

    def likelihood(self, predictor: Predictor, codes: Array) -> Likelihood:
        return OrdinalLikelihood.of(predictor, codes, self.levels.count, self.weights, self.latent, self.anchor)

    def _overall_thresholds(self) -> Array:
        return self.latent.link.predictor(np.cumsum(self.shares)[:-1])

    def start(self, predictor: Predictor) -> Array:
        thresholds, anchor, matrix = self._overall_thresholds(), self.anchor, predictor.matrix
        eta = np.broadcast_to(-thresholds[anchor] - predictor.offset, matrix.shape[1])
        return np.append(matrix @ eta / len(eta), np.delete(thresholds - thresholds[anchor], anchor))

    def to_theta(self, basis: Basis, point: Array) -> tuple[Array, Array]:
        transform = np.roll(basis.transform, -1, axis=0)
        coefficients, thresholds = np.split(point, [transform.shape[1]])
        to_gaps = np.delete(np.diff(np.eye(self.levels.count - 1), axis=0), self.anchor, axis=1)
        gaps = to_gaps @ thresholds
        jacobian = linalg.block_diag(transform, to_gaps / gaps[:, None]) if len(gaps) else transform
        return np.append(transform @ coefficients, np.log(gaps)), jacobian

    def null_directions(self, basis: Basis) -> list[Unidentified]:
        moved = replace(basis, aliased=basis.aliased - 1, null_space=np.roll(basis.null_space, -1, axis=1))
        return describe.unidentified(self.designs[0], moved, self.sample, self.width + self.levels.count - 2)

    def fatal_gaps(self, counts: Array) -> Array:
        at_one_end: Smooth = ~counts[:, 1:].any(axis=1) | ~counts[:, :-1].any(axis=1)
        return (counts == 0) & at_one_end[:, None]

    def maximize(self, method: str | None) -> MaximizedOrdinal:
        peak = self.solve(method)
        return MaximizedOrdinal(**vars(self), parameters=peak.parameters(), peak=peak)

    def density(self) -> Density:
        """Its coordinates have the intercept first."""
        thresholds, anchor, weights, count = self._overall_thresholds(), self.anchor, self.weights, self.levels.count
        columns, signs = Columns(self.design, self.sample.table, weights), np.delete(self.signs, anchor, axis=0)
        width, intercept = len(columns.matrix), float(-thresholds[anchor] - np.mean(columns.offset))
        likelihood = self.likelihood(
            Predictor(slice(0, width), columns.matrix, columns.offset), self.levels.labels.codes
        )
        start = np.concatenate([[intercept], np.zeros(width - 1), np.log(np.diff(thresholds))])

        def by_row(point: Array) -> RowDerivatives:
            return likelihood.by_row(np.append(point[:width], signs @ np.exp(point[width:])), second=False)

        def log_likelihood(point: Array) -> tuple[float, Array]:
            total = by_row(point).total(weights, len(point))
            total.gradient[width:] = total.gradient[width:] @ signs * np.exp(point[width:])
            return total.value, total.gradient

        fill = filling(np.concatenate([np.roll(columns.is_kept, -1), np.ones(count - 2, dtype=bool)]))
        inner = self.levels.labels.levels[1:-1]
        gaps = [Unknown(f"Width of {show(level)}", "positive", scale=PRIOR_SPAN / count) for level in inner]
        return Density(
            [*columns.unknowns("", 0, len(start), intercept), *gaps],
            start,
            log_likelihood,
            lambda point: by_row(point).values,
            lambda draws: fill(np.hstack([draws[:, 1:width], draws[:, :1], draws[:, width:]])),
            partial(Ordinal, *vars(self).values()),
            unidentified=self.unidentified(columns.basis),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Ordinal(OrdinalSpecification, Fit):
    parameters: Parameters

    @property
    def coefficient_names(self) -> Sequence[str]:
        return self.design.labels[1:]

    @cached_property
    def coefficients(self) -> Answer:
        """The slopes, then the thresholds."""
        cuts = [f"{show(low)}|{show(high)}" for low, high in pairwise(self.levels.labels.levels)]
        title = f"Coefficients and thresholds on the cumulative {self.outcome.link} scale"
        answer, slopes = parameter_answer(self, [*self.coefficient_names, *cuts], title), self.design.width - 1
        theta = answer.sources[0]
        spaced = Estimates.concatenate([theta[slopes : slopes + 1], theta[slopes + 1 :].apply(np.exp)])
        thresholds = spaced.linear(np.column_stack([-np.ones(len(cuts)), self.signs]))
        named = [
            replace(q, contrast="threshold", subject=f"the threshold {q.term}") for q in answer.quantities[slopes:]
        ]
        note = "A positive coefficient goes with higher levels."
        return replace(
            answer,
            quantities=(*answer.quantities[:slopes], *named),
            sources=(Estimates.concatenate([theta[:slopes], thresholds]),),
            context=replace(answer.context, notes=(*answer.context.notes, note)),
        )

    def facts(self) -> dict[str, object]:
        return {"Family": f"ordinal, {self.outcome.link} link"}

    @cached_property
    def _law(self) -> partial[OrdinalLaw]:
        return partial(OrdinalLaw, self.latent.link, self.signs)

    def bind(self, rows: Table, setting: Table) -> Bound:
        table, design = rows.assign(setting), self.designs[0]
        return Bound(
            [design.encode(table), *(Predictor.of(design.width + k) for k in range(self.levels.count - 2))],
            partial(self._law, level_asked(self.outcome, setting)),
            lambda name: {0: design.tangent(table, name)},
        )


@dataclass(frozen=True, eq=False, repr=False)
class MaximizedOrdinal(Ordinal, MaximizedLevels):
    peak: Peak

    def observed_probabilities(self) -> tuple[Array, Array]:
        below, at_most = (self.latent.link.mean(end(self.peak.point)) for end in self.peak.likelihood.predictors)
        return below, at_most
