"""The multinomial logit model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from estimand.answers.answer import Answer
from estimand.answers.parameters import parameter_answer
from estimand.data.table import Table
from estimand.design import describe
from estimand.design.formula import Formula
from estimand.design.matrix import Design
from estimand.distributions.levels import CategoricalLaw
from estimand.errors import EstimandError, require_choice, show
from estimand.models.density import Density
from estimand.models.fitted import Fit
from estimand.models.likelihood import Likelihood
from estimand.models.outcomes.copies import by_part, coefficient_names, copies
from estimand.models.outcomes.leveled import LevelsSpecification, MaximizedLevels, Peak
from estimand.models.outcomes.levels import level_asked
from estimand.models.outcomes.likelihoods import CategoricalLikelihood, log_shares
from estimand.models.outcomes.sampled import Columns, filling
from estimand.models.study import Study
from estimand.numerics.arrays import Array
from estimand.numerics.linear import Basis
from estimand.numerics.taylor import Predictor
from estimand.protocols import Bound, Parameters, Unidentified


@dataclass(frozen=True, eq=False, repr=False)
class CategoricalSpecification(LevelsSpecification):
    """θ is the coefficients of each level after the first, one level after another."""

    @classmethod
    def of(cls, formula: Formula, table: Table, link: str | None, study: Study) -> CategoricalSpecification:
        require_choice("categorical link", link, (None, "logit"))
        if formula.terms.offsets:
            raise EstimandError("A categorical outcome takes no offset, since it is unclear which level that moves.")
        return cls(*cls.read(formula, table, study, "logit", is_ordered=False))

    @property
    def designs(self) -> Sequence[Design]:
        return copies(self.design, self.levels.count - 1)

    def likelihood(self, predictor: Predictor, codes: Array) -> Likelihood:
        return CategoricalLikelihood.of(predictor, codes, self.levels.count, self.weights)

    def start(self, predictor: Predictor) -> Array:
        return np.kron(np.log(self.shares[1:] / self.shares[0]), predictor.matrix.mean(axis=1))

    def to_theta(self, basis: Basis, point: Array) -> tuple[Array, Array]:
        jacobian = np.kron(np.eye(self.levels.count - 1), basis.transform)
        return jacobian @ point, jacobian

    def null_directions(self, basis: Basis) -> list[Unidentified]:
        size = self.design.width * (self.levels.count - 1)
        return [free for design in self.designs for free in describe.unidentified(design, basis, self.sample, size)]

    def fatal_gaps(self, counts: Array) -> Array:
        return counts == 0

    def maximize(self, method: str | None) -> MaximizedCategorical:
        peak = self.solve(method)
        return MaximizedCategorical(**vars(self), parameters=peak.parameters(), peak=peak)

    def density(self) -> Density:
        codes, later, weights = self.levels.labels.codes, self.levels.labels.levels[1:], self.weights
        columns = Columns(self.design, self.sample.table, weights)
        matrix = columns.matrix
        size, own = len(later) * len(matrix), (codes, np.arange(len(codes)))
        observed = (np.arange(1, self.levels.count)[:, None] == codes) * weights

        def logs(point: Array) -> Array:
            return log_shares(list(point.reshape(len(later), -1) @ matrix))

        def log_likelihood(point: Array) -> tuple[float, Array]:
            values = logs(point)
            return float(weights @ values[own]), ((observed - weights * np.exp(values[1:])) @ matrix.T).ravel()

        return Density(
            [unknown for k, level in enumerate(later) for unknown in columns.unknowns(f"{show(level)}: ", k, size)],
            np.zeros(size),
            log_likelihood,
            lambda point: logs(point)[own],
            filling(np.tile(columns.is_kept, len(later))),
            partial(Categorical, *vars(self).values()),
            unidentified=self.unidentified(columns.basis),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Categorical(CategoricalSpecification, Fit):
    parameters: Parameters

    @property
    def coefficient_names(self) -> Sequence[str]:
        return coefficient_names(self.design, self.levels.labels.levels[1:])

    @cached_property
    def coefficients(self) -> Answer:
        first, *later = self.levels.labels.levels
        title = f"Coefficients for the log odds against {self.levels.name} = {show(first)}"
        return by_part(parameter_answer(self, self.coefficient_names, title), self.design, self.levels.name, later)

    def facts(self) -> dict[str, object]:
        return {"Family": "categorical, logit link"}

    def bind(self, rows: Table, setting: Table) -> Bound:
        table, designs = rows.assign(setting), self.designs
        shared = self.design.encode(table)
        return Bound(
            [replace(shared, parameters=slice(design.first, design.first + design.width)) for design in designs],
            partial(CategoricalLaw, level_asked(self.outcome, setting)),
            lambda name: {k: design.tangent(table, name) for k, design in enumerate(designs)},
        )


@dataclass(frozen=True, eq=False, repr=False)
class MaximizedCategorical(Categorical, MaximizedLevels):
    peak: Peak

    def observed_probabilities(self) -> tuple[Array, Array]:
        """The levels have no order, but under the model any fixed order gives uniform probabilities."""
        shares = np.exp(log_shares([predictor(self.peak.point) for predictor in self.peak.likelihood.predictors]))
        levels, codes = np.arange(self.levels.count)[:, None], self.levels.labels.codes
        return (shares * (levels < codes)).sum(axis=0), np.minimum((shares * (levels <= codes)).sum(axis=0), 1)
