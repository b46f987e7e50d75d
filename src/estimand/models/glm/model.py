"""Linear and generalized linear models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from estimand.answers.tabular import Statistics
from estimand.data.sample import Sample
from estimand.data.table import Table
from estimand.data.variable import Variable, precision_variable
from estimand.design import describe
from estimand.design.formula import Formula
from estimand.design.matrix import Design
from estimand.distributions.family import Family, FamilyLaw
from estimand.distributions.links import LINKS, Link
from estimand.errors import EstimandError, require_choice
from estimand.models.classical import r_squared
from estimand.models.classical.abilities import Dispersion, Submodel
from estimand.models.density import Density
from estimand.models.fitted import Fit, Maximized
from estimand.models.glm.checks import explained, observed_probabilities
from estimand.models.glm.density import glm_density
from estimand.models.glm.estimation import Estimation, Solution
from estimand.models.glm.rows import Problem, Rowwise
from estimand.models.response import Response, ResponseReader, learn_response
from estimand.models.study import Study
from estimand.numerics.arrays import Array
from estimand.numerics.taylor import Predictor
from estimand.protocols import Bound, Influence, Law, Outcome, Parameters
from estimand.uncertainty import sandwich
from estimand.uncertainty.approximation import Approximation, WithLogSize
from estimand.uncertainty.correction import Residual
from estimand.uncertainty.working import for_few_units


@dataclass(frozen=True, eq=False, repr=False)
class GlmSpecification:
    """θ is the coefficients, then the log of the family's extra parameter if it has one."""

    text: str
    family: Family
    link: Link
    study: Study
    design: Design
    sample: Sample
    read: ResponseReader
    outcome: Outcome
    variables: Mapping[str, Variable]
    notes: Sequence[str]

    @classmethod
    def of(cls, formula: Formula, rows: Sample, family: Family, link: Link, study: Study) -> GlmSpecification:
        return cls.of_sample(formula, study.sample(rows, formula.names), family, link, study)

    @classmethod
    def of_sample(
        cls, formula: Formula, sample: Sample, family: Family, link: Link, study: Study, design: Design | None = None
    ) -> GlmSpecification:
        read, sample = learn_response(formula.outcome, family, sample, study)
        design = design or Design.learn(formula.terms, study.freezer(sample))
        variables = describe.variables([design], sample.glimpse.table)
        if (name := study.precision_weights) and name not in variables:
            variables[name] = precision_variable(name)
        outcome = replace(read.outcome, link=link.name)
        return cls(formula.text, family, link, study, design, sample, read, outcome, variables, read.notes)

    @property
    def width(self) -> int:
        return self.design.width

    @property
    def response(self) -> Response:
        return self.read(self.sample)

    def estimation(self) -> Estimation:
        return Estimation.of(
            self.family, self.link, self.design, self.sample, self.read, self.study.weigher(self.sample)
        )

    def problem(self) -> Problem:
        return self.estimation().whole("A posterior")

    def density(self) -> Density:
        return glm_density(self.problem(), self.outcome, lambda parameters: Glm(**vars(self), parameters=parameters))

    def reference_posterior(self) -> Approximation | None:
        is_linear = (self.family.name, self.link.name) == ("normal", "identity")
        return _parameters(self.estimation().solve(), self.study) if is_linear else None

    def maximize(self, method: str | None) -> MaximizedGlm:
        require_choice("method", method, (None, "ml"))
        solution, found = self.estimation().solve(), self
        if solution.estimation.family is not self.family:
            note = "The counts vary no more than Poisson counts: the size is infinite, and this is the Poisson fit."
            found = replace(self, family=solution.estimation.family, notes=(*self.notes, note))
        if self.family.kind == "probability" and solution.is_nearly_separated:
            note = (
                "Few rows have an uncertain outcome, so the data are nearly separated and intervals are rough. "
                "Those of method='bayes' are more reliable."
            )
            found = replace(found, notes=(*found.notes, note))
        return MaximizedGlm(**vars(found), parameters=_parameters(solution, self.study), solution=solution)


@dataclass(frozen=True, eq=False, repr=False)
class Glm(GlmSpecification, Fit):
    parameters: Parameters

    @property
    def designs(self) -> Sequence[Design]:
        return [self.design]

    @property
    def coefficient_names(self) -> Sequence[str]:
        return self.design.labels

    def facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"Family": f"{self.family.name}, {self.link.name} link"}
        if self.family.extra:
            facts[self.family.extra.title()] = float(np.exp(self.parameters.estimate[-1]))
        return facts

    def bind(self, rows: Table, setting: Table) -> Bound:
        table = rows.assign(setting)
        extra = [Predictor.of(self.design.width)] if self.family.extra else []
        precision = self.study.precision(table) if self.family.extra_is_scale else 1.0
        return Bound(
            [self.design.encode(table), *extra],
            partial(FamilyLaw, self.family, self.link, precision),
            lambda name: {0: self.design.tangent(table, name)},
        )

    def law_at_mean(self, mean: Array, theta: Array) -> Law:
        return FamilyLaw(self.family, LINKS["identity"], 1.0, mean, theta[:, -1:] if self.family.extra else 0.0)

    @property
    def products(self) -> Sequence[Mapping[str, bool]]:
        return describe.products(self.design)

    def with_terms(self, renamed: Mapping[int, Mapping[str, Variable | None]]) -> Glm:
        return replace(self, **describe.renaming(self.design, self.variables, renamed))


@dataclass(frozen=True, eq=False, repr=False)
class MaximizedGlm(Glm, Maximized):
    solution: Solution

    @cached_property
    def log_likelihood(self) -> float:
        return self.solution.log_likelihood()

    @cached_property
    def deviance(self) -> float:
        return self.solution.deviance()

    @property
    def n_parameters(self) -> int:
        return len(self.solution.point)

    def influence(self) -> Influence:
        self.sample.require_held("unconditional=True")
        return _influence(self.solution, self.study)

    def refit(self, repeats: Array) -> Array:
        problem = self.solution.estimation.whole("The bootstrap")
        sample = replace(self.sample, repeats=repeats)
        problem = replace(problem, weights=problem.weights * repeats / self.sample.repeats, sample=sample)
        if np.linalg.eigvalsh(problem.predictor.cross(problem.predictor, repeats))[0] < 1e-9 * repeats.sum():
            raise EstimandError("A resample lacks the rows that identify a coefficient, such as a rare level.")
        theta = Estimation.held(problem).solve().theta()
        # A negative binomial resample may be Poisson, where the log of the size is infinite.
        return np.append(theta, [50.0] * (len(self.parameters.estimate) - len(theta)))

    def profile(self, parameter: int, value: float) -> float:
        return self.solution.holding(parameter, value).log_likelihood()

    def profile_deviance(self, parameter: int, value: float) -> float:
        return self.solution.holding(parameter, value, fixed_scale=True).deviance()

    def dispersion(self) -> Dispersion | None:
        if not self.family.extra_is_scale:
            return None
        value = self.family.variance(1.0, self.solution.working_extra)
        return Dispersion(float(value), self.solution.residual_df, self.solution.estimation.is_linear)

    def submodel(self, design: Design) -> Submodel:
        solution = replace(self, design=design).estimation().solve()
        return Submodel(solution.log_likelihood(), solution.deviance())

    def observed_probabilities(self) -> tuple[Array, Array]:
        return observed_probabilities(self.solution, self.study)

    def r_squared(self) -> Statistics:
        null = self.submodel(self.design.keeping((), intercept=True))
        return r_squared.table(explained(self.solution, null))

    def fit_statistics(self) -> dict[str, object]:
        # With an offset and an unusual link, the baseline may have no fit even though the model does.
        with suppress(EstimandError):
            return super().fit_statistics() | r_squared.facts(self.r_squared())
        return super().fit_statistics()


def _influence(solution: Solution, study: Study) -> Influence:
    df = solution.residual_df if solution.estimation.family.extra_is_scale else np.inf
    if solution.residual_df <= 0:
        raise EstimandError("Robust covariance needs more rows than coefficients. Use fewer terms.")
    return sandwich.influence(solution.scores(), solution.estimation.sample, study.sandwich or "HC1", df)


def _correction(solution: Solution) -> Residual | None:
    estimation = solution.estimation
    residual = Residual.of(estimation.sample.count, estimation.rank)
    if estimation.family.extra == "shape":  # Pearson's dispersion runs low in small skewed samples
        by_likelihood = residual.widening * np.exp((solution.working_extra - solution.point[-1]) / 2)
        return replace(residual, widening=max(float(by_likelihood), 1.0))
    return residual if estimation.family.extra == "size" else None


def _parameters(solution: Solution, study: Study) -> Approximation:
    estimation, theta = solution.estimation, solution.theta()
    family, sample = estimation.family, estimation.sample
    method, few = study.describe_covariance(sample), Rowwise(estimation.glimpse(), solution.point)
    # A step of this size along a null direction shows in any answer, yet keeps most means in range.
    reach = 0.1 * (np.std(few.eta) or 1)
    unidentified = [
        replace(free, direction=reach * free.direction)
        for free in describe.unidentified(estimation.design, estimation.basis, sample, len(theta))
    ]
    if study.sandwich:
        parameters = sandwich.robust_parameters(theta, _influence(solution, study), method, unidentified)
        parameters = for_few_units(parameters, solution.scores(), sample, study.sandwich)
    else:
        df = solution.residual_df if family.extra_is_scale else np.inf
        root = estimation.to_theta @ solution.root
        log_sigma = len(theta) - 1 if family.extra == "sigma" else None
        parameters = Approximation(theta, root, method, df, unidentified, log_sigma, _correction(solution))
    if family.extra == "size":
        mean = solution.total(lambda rows: rows.problem.sample.repeats @ rows.mean) / sample.count
        return WithLogSize(**vars(parameters), mean_count=float(mean))
    return parameters
