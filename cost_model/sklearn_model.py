"""Any scikit-learn regressor as a cost model."""

from __future__ import annotations

import inspect
import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import metaschedule as ms
from cost_model.learned import Examples, LearnedModel
from cost_model.threads import one_thread

_GROWTH = 1.06  # a refit waits until some task has grown by this factor
_MAX_DEVIATIONS = 6


class SklearnModel(LearnedModel):
    """Fits a clone of `regressor` to the log of speed, less the `prior`.

    Features reach it standardised, and with weights if it takes them. The model has `uncertainty`
    if the regressor is a forest, or if its `predict` takes `return_std`.
    """

    def __init__(
        self, regressor: Any, features: Any = None, *, prior: str = "auto", head_start: str = "auto"
    ) -> None:
        methods = all(hasattr(regressor, name) for name in ("fit", "predict", "get_params"))
        if not methods or isinstance(regressor, type):
            raise ms.ArgumentError(
                f"give a scikit-learn regressor, such as Ridge(), not {regressor!r:.60}"
            )
        super().__init__(features, prior, head_start)
        self._regressor = regressor
        self._settled = np.zeros(0, int)  # the rows of each task at the last refit

    def resolved(self) -> dict[str, Any]:
        """A parameter of the regressor that is an object is given as its `repr`."""
        params = json.loads(json.dumps(self._regressor.get_params(), default=repr))
        return super().resolved() | {"regressor": type(self._regressor).__name__, "params": params}

    def _fit(self, examples: Examples) -> None:
        from sklearn.base import clone
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.utils.validation import has_fit_parameter

        counts = np.bincount(examples.tasks)
        if len(counts) == len(self._settled) and (counts < _GROWTH * self._settled).all():
            return
        prior, weights = self._prior(examples.features), examples.weights(examples.speed)
        self._slope, self._columns = examples.slope(prior), examples.varying()
        chosen = examples.features[:, self._columns].astype(float)
        self._centre, self._scale = chosen.mean(axis=0), chosen.std(axis=0)
        labels = examples.centred(examples.speed - self._slope * prior, weights)
        self._fitted = clone(self._regressor)
        weighted = has_fit_parameter(self._fitted, "sample_weight")
        with warnings.catch_warnings(), one_thread():
            warnings.simplefilter("ignore", ConvergenceWarning)
            options = {"sample_weight": weights} if weighted else {}
            self._fitted.fit(self._inputs(examples.features), labels, **options)
        self._settled = counts

    def _inputs(self, features: np.ndarray) -> np.ndarray:
        standard = (features[:, self._columns] - self._centre) / self._scale
        return np.asarray(np.clip(standard, -_MAX_DEVIATIONS, _MAX_DEVIATIONS), "float32")

    def _scores(self, features: np.ndarray) -> np.ndarray:
        with one_thread():
            learned = np.ravel(self._fitted.predict(self._inputs(features)))
        return np.asarray(self._slope * self._prior(features) + learned)

    @property
    def uncertainty(self) -> Any:
        """`uncertainty(candidates)`, where the regressor can give one."""
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        if isinstance(self._regressor, RandomForestRegressor | ExtraTreesRegressor):
            spread = self._between_trees
        elif "return_std" in inspect.signature(self._regressor.predict).parameters:
            spread = self._reported
        else:
            raise AttributeError(f"{type(self._regressor).__name__} gives no uncertainty")

        def uncertainty(candidates: Sequence[ms.Candidate]) -> np.ndarray:
            if not self._ready():
                return np.ones(len(candidates))
            return self._mean_over_sizes(candidates, spread)

        return uncertainty

    def _between_trees(self, features: np.ndarray) -> np.ndarray:
        inputs = self._inputs(features)
        return np.asarray(np.std([tree.predict(inputs) for tree in self._fitted], axis=0))

    def _reported(self, features: np.ndarray) -> np.ndarray:
        with one_thread():
            return np.asarray(self._fitted.predict(self._inputs(features), return_std=True)[1])


def random_forest(
    features: Any = None,
    trees: int = 32,
    seed: int = 0,
    *,
    prior: str = "auto",
    head_start: str = "auto",
) -> SklearnModel:
    """A random forest, whose uncertainty is the spread between its trees."""
    from sklearn.ensemble import RandomForestRegressor

    regressor = RandomForestRegressor(trees, max_features=0.25, random_state=seed)
    return SklearnModel(regressor, features, prior=prior, head_start=head_start)


def mlp(
    features: Any = None,
    width: int = 96,
    epochs: int = 30,
    seed: int = 0,
    *,
    prior: str = "auto",
    head_start: str = "auto",
) -> SklearnModel:
    """A perceptron with two hidden layers of `width`."""
    from sklearn.neural_network import MLPRegressor

    regressor = MLPRegressor(
        hidden_layer_sizes=(width, width),
        alpha=0.1,
        learning_rate_init=0.002,
        max_iter=epochs,
        random_state=seed,
    )
    return SklearnModel(regressor, features, prior=prior, head_start=head_start)
