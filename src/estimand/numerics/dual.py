"""Exact derivatives of row-wise NumPy code, by dual numbers. They nest, for higher derivatives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from estimand.numerics.arrays import Smooth

Function = Callable[..., Smooth]
Partial = Function | None
"""A partial derivative as a function of (result, *arguments); None finds it by finite differences."""

_tags = itertools.count(1)


class Dual(NDArrayOperatorsMixin):
    """A value with its derivative along one direction. The tag tells nested directions apart."""

    __slots__ = ("tag", "tangent", "value")

    def __init__(self, value: Smooth, tangent: Smooth, tag: int) -> None:
        self.value, self.tangent, self.tag = value, tangent, tag

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Smooth, **options: Any) -> Smooth:
        if method != "__call__" or options:
            return NotImplemented
        if ufunc in STEPS:
            return ufunc(*map(plain, inputs))
        return _chain(ufunc, _PARTIALS.get(ufunc, ()), inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Smooth:
        if function is not np.where:
            return NotImplemented
        condition, *branches = args
        tag = max(map(_tag, branches))
        (a, da), (b, db) = (_split(branch, tag) for branch in branches)
        return Dual(np.where(condition, a, b), np.where(condition, da, db), tag)


def plain(x: Smooth) -> Any:
    """The value, without any derivatives."""
    while isinstance(x, Dual):
        x = x.value
    return x


def is_zero(x: Smooth) -> bool:
    """True for a derivative that vanishes by the function's form, whatever the numbers."""
    return type(x) is float and x == 0.0


def differentiable(*partials: Partial) -> Callable[[Function], Function]:
    """Let a function of plain arrays take dual numbers, given what is known of its partial derivatives."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def extended(*inputs: Smooth) -> Smooth:
            return _chain(extended, partials, inputs) if any(map(_tag, inputs)) else function(*inputs)

        return extended

    return decorate


def derivative(function: Function, inputs: Sequence[Smooth], which: int = 0) -> tuple[Smooth, Smooth]:
    """A function's value, and its derivative with respect to one input."""
    tag = next(_tags)
    seeded = [Dual(x, 1.0, tag) if k == which else x for k, x in enumerate(inputs)]
    return _split(function(*seeded), tag)


def derivatives(
    function: Function, inputs: Sequence[Smooth], second: bool = True
) -> tuple[Smooth, list[Smooth], dict[tuple[int, int], Smooth]]:
    """The value, every first derivative, and the second derivatives (j, k) with j <= k that are not zero."""
    value = None if inputs else function()
    firsts: list[Smooth] = [0.0] * len(inputs)
    seconds = {}
    for j in range(len(inputs)):
        if not second:
            value, firsts[j] = derivative(function, inputs, j)
            continue
        for k in range(j, len(inputs)):
            tag = next(_tags)
            seeded = [Dual(x, 1.0, tag) if i == k else x for i, x in enumerate(inputs)]
            result, slope = derivative(function, seeded, j)
            value = _split(result, tag)[0]
            firsts[j], curvature = _split(slope, tag)
            if not is_zero(curvature):
                seconds[j, k] = curvature
            if is_zero(firsts[j]):
                break
    return value, firsts, seconds


def _tag(x: Smooth) -> int:
    return x.tag if isinstance(x, Dual) else 0


def _split(x: Smooth, tag: int) -> tuple[Smooth, Smooth]:
    return (x.value, x.tangent) if _tag(x) == tag else (x, 0.0)


def _chain(function: Function, partials: Sequence[Partial], inputs: Sequence[Smooth]) -> Dual:
    # With few rows, a fit spends most of its time here, so the helpers above are written out.
    tag = 0
    for x in inputs:
        if type(x) is Dual and x.tag > tag:
            tag = x.tag
    values = [x.value if type(x) is Dual and x.tag == tag else x for x in inputs]
    result = function(*values)
    total: Smooth = 0.0
    for k, x in enumerate(inputs):
        if x is values[k]:
            continue
        partial = partials[k] if k < len(partials) else None
        term = partial(result, *values) if partial else _difference(function, values, k)
        if not (type(x.tangent) is float and x.tangent == 1.0):
            term = x.tangent if type(term) is float and term == 1.0 else term * x.tangent
        total = term if type(total) is float and total == 0.0 else total + term
    return Dual(result, total, tag)


def _difference(function: Function, values: Sequence[Smooth], k: int) -> Smooth:
    """A central difference. The step follows each value, as one step for all is wrong for log near zero."""
    size = np.abs(plain(values[k]))
    step = 1e-5 * np.where(size > 0, size, 1e-3)
    up, down = (function(*values[:k], values[k] + sign * step, *values[k + 1 :]) for sign in (1, -1))
    return (up - down) / (2 * step)


@differentiable(lambda p, x: p * (1 - p))
def logistic(x: Smooth) -> Smooth:
    """Several times faster than SciPy's `expit`, because NumPy's `exp` is vectorized."""
    return 1 / (1 + np.exp(-x))


@differentiable(lambda _, x: logistic(x))
def softplus(x: Smooth) -> Smooth:
    """log(1 + exp(x)), safe in both tails."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@differentiable(lambda _, x: -special.zeta(3, x) * 2)
def trigamma(x: Smooth) -> Smooth:
    return special.zeta(2, x)


def _exceeds(a: Smooth, b: Smooth) -> Smooth:
    return (a > b) + 0.5 * (a == b)


def _log_normal_density(x: Smooth) -> Smooth:
    return -0.5 * x * x - 0.5 * np.log(2 * np.pi)


STEPS = {
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.isfinite, np.isnan),
    *(np.logical_and, np.logical_or, np.logical_not, np.sign, np.floor, np.ceil, np.rint, np.floor_divide),
}
"""Functions that are flat wherever they do not jump."""

_PARTIALS: dict[Any, tuple[Partial, ...]] = {
    np.add: (lambda *_: 1.0, lambda *_: 1.0),
    np.subtract: (lambda *_: 1.0, lambda *_: -1.0),
    np.multiply: (lambda _, a, b: b, lambda _, a, b: a),
    np.divide: (lambda _, a, b: 1 / b, lambda r, a, b: -r / b),
    np.power: (lambda _, a, b: b * a ** (b - 1), lambda r, a, b: r * np.log(a)),
    np.remainder: (lambda *_: 1.0, lambda _, a, b: -np.floor(a / b)),
    np.maximum: (lambda _, a, b: _exceeds(a, b), lambda _, a, b: _exceeds(b, a)),
    np.minimum: (lambda _, a, b: _exceeds(b, a), lambda _, a, b: _exceeds(a, b)),
    np.logaddexp: (lambda r, a, b: np.exp(a - r), lambda r, a, b: np.exp(b - r)),
    np.positive: (lambda *_: 1.0,),
    np.negative: (lambda *_: -1.0,),
    np.absolute: (lambda _, x: np.sign(x),),
    np.square: (lambda _, x: 2 * x,),
    np.sqrt: (lambda r, x: 0.5 / r,),
    np.cbrt: (lambda r, x: 1 / (3 * r * r),),
    np.exp: (lambda r, x: r,),
    np.expm1: (lambda _, x: np.exp(x),),
    np.log: (lambda _, x: 1 / x,),
    np.log2: (lambda _, x: 1 / (x * np.log(2)),),
    np.log10: (lambda _, x: 1 / (x * np.log(10)),),
    np.log1p: (lambda _, x: 1 / (1 + x),),
    np.sin: (lambda _, x: np.cos(x),),
    np.cos: (lambda _, x: -np.sin(x),),
    np.tan: (lambda r, x: 1 + r * r,),
    np.sinh: (lambda _, x: np.cosh(x),),
    np.cosh: (lambda _, x: np.sinh(x),),
    np.tanh: (lambda r, x: 1 - r * r,),
    np.arctan: (lambda _, x: 1 / (1 + x * x),),
    np.arcsin: (lambda _, x: 1 / np.sqrt(1 - x * x),),
    np.arcsinh: (lambda _, x: 1 / np.sqrt(1 + x * x),),
    special.expit: (lambda p, x: p * (1 - p),),
    special.logit: (lambda _, p: 1 / (p * (1 - p)),),
    special.ndtr: (lambda _, x: np.exp(_log_normal_density(x)),),
    special.ndtri: (lambda z, p: np.exp(-_log_normal_density(z)),),
    special.log_ndtr: (lambda r, x: np.exp(_log_normal_density(x) - r),),
    special.gammaln: (lambda _, x: special.digamma(x),),
    special.digamma: (lambda _, x: trigamma(x),),
    special.xlogy: (lambda _, a, b: np.log(b), lambda _, a, b: np.where(a == 0, 0.0, a / b)),
}
