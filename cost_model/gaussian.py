"""A Gaussian process over plain parameters. From a few dozen rows it learns more than trees do.

It fits the ranks of the times, as normal scores, so that neither a failure nor a very slow
configuration sets the scale. The kernel is Gaussian, with a learned weight for each parameter's
magnitude, for whether two values are equal, and for whether they are powers of two.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.special import ndtri
from scipy.stats import rankdata

from cost_model.threads import one_thread

# The weights before any data, each to be divided by the number of parameters.
_MAGNITUDE, _SWITCH, _EQUALITY, _POWER = 6.0, 0.6, 0.5, 0.7
_NOISE = 0.02
_DOUBT = 1.0  # the standard deviation of the logarithm of each of those
_GROWTH = 1.2  # of the rows, before the weights are learned again
_STEPS = 10

_Pairs = list[tuple[int, int]]


class Process:
    """Fitted to rows of `DecisionFeatures` and their log speeds, whose unit its results have.

    `pairs` are each parameter's two columns. The `last` process of these rows saves some work.
    """

    def __init__(
        self, features: np.ndarray, speed: np.ndarray, pairs: _Pairs, last: Process | None
    ) -> None:
        count = max(int(_GROWTH ** int(math.log(len(speed), _GROWTH))), min(len(speed), 16))
        self.count, self._space = len(speed), _Embedding(features, pairs)
        rows, self._unit = self._space(features), float(speed.std())
        self._settled: tuple[int, bytes] = count, self._space.signature
        with one_thread():
            if last is not None and last._settled == self._settled:
                self._logs: np.ndarray = last._logs
            else:
                self._logs = _likeliest(rows[:count], _normal(speed[:count]), self._space)
            self._scales = np.sqrt(self._space.groups @ np.exp(self._logs[:-2]))
            self._rows, (noise, self._height) = rows * self._scales, np.exp(self._logs[-2:])
            covariance = self._covariance(self._rows) + noise * np.eye(len(rows))
            self._root = np.linalg.cholesky(covariance)
            self._pulls = cho_solve((self._root, True), _normal(speed))

    def mean(self, features: np.ndarray) -> np.ndarray:
        with one_thread():
            covariance = self._covariance(self._space(features) * self._scales)
            return np.asarray(self._unit * (self._pulls @ covariance))

    def deviation(self, features: np.ndarray) -> np.ndarray:
        with one_thread():
            covariance = self._covariance(self._space(features) * self._scales)
            known = solve_triangular(self._root, covariance, lower=True, check_finite=False)
        variance = np.maximum(self._height + 1 - (known * known).sum(0), 1e-9)
        return np.asarray(self._unit * np.sqrt(variance))

    def _covariance(self, others: np.ndarray) -> np.ndarray:
        """The constant stands for a mean that is not known."""
        return np.asarray(self._height * _kernel(self._rows, others) + 1)


class _Embedding:
    """Coordinates for the parameters that vary. Those of one of `groups` share a weight."""

    def __init__(self, features: np.ndarray, pairs: _Pairs) -> None:
        found = {pair: np.unique(features[:, pair[0]]) for pair in pairs}
        self._values = {pair: values for pair, values in found.items() if len(values) > 1}
        self.signature = b"|".join(values.tobytes() for values in found.values())
        weights, widths = [], []
        for values in self._values.values():
            switch = len(values) == 2
            weights += [_SWITCH if switch else _MAGNITUDE, _EQUALITY, _POWER]
            widths += [1, len(values) + 1, 1]
        self.priors = np.log(np.array(weights) / max(len(self._values), 1))
        self.groups = np.repeat(np.eye(len(widths)), widths, axis=0)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        parts = [np.zeros((len(features), 0))]
        for (magnitude, power), values in self._values.items():
            own, alignment = features[:, [magnitude]], features[:, [power]]
            equal = own == values
            equal = np.hstack([equal, ~equal.any(1, keepdims=True)])
            parts += [(own - values[0]) / np.ptp(values), equal / math.sqrt(2)]
            parts.append(np.abs(own) < alignment + 1.01)  # log2(1 + x) against log2(x)
        return np.hstack(parts, dtype=float)


def _normal(speed: np.ndarray) -> np.ndarray:
    scores = ndtri((rankdata(speed) - 0.5) / len(speed))
    return np.asarray((scores - scores.mean()) / (scores.std() or 1))


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = (first * first).sum(1)[:, None] + (second * second).sum(1) - 2 * first @ second.T
    return np.asarray(np.exp(-squares))


def _likeliest(rows: np.ndarray, labels: np.ndarray, space: _Embedding) -> np.ndarray:
    """The logarithms of the weights, the noise and the height, at the mode of their posterior."""
    start, identity = np.r_[space.priors, math.log(_NOISE), 0.0], np.eye(len(rows))

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = rows * np.sqrt(space.groups @ np.exp(logs[:-2]))
        values, (noise, height) = _kernel(scaled, scaled), np.exp(logs[-2:])
        root = np.linalg.cholesky(height * values + 1 + noise * identity)
        inverse = cho_solve((root, True), identity, check_finite=False)
        pulls, off = inverse @ labels, (logs - start) / _DOUBT
        by_entry = (inverse - np.outer(pulls, pulls)) / 2
        by_square = -by_entry * values * height
        by_column = 2 * (by_square.sum(1) @ scaled**2 - (by_square @ scaled * scaled).sum(0))
        rest = by_entry.trace() * noise, (by_entry * values).sum() * height
        total = (labels @ pulls + off @ off) / 2 + np.log(root.diagonal()).sum()
        return total, np.r_[by_column @ space.groups, rest] + off / _DOUBT

    bounds = np.c_[start - 5, start + 5]
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": _STEPS})
    return np.asarray(found.x)
