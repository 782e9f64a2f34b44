"""What a few dozen rows of one task say about a good estimate's errors.

Those errors are small, and spread over many features, so trees fitted to so few rows split on
noise. A kernel regression instead corrects a program by the errors of those that resemble it.
"""

from __future__ import annotations

import numpy as np

from cost_model.threads import one_thread

_NOISE = 0.15  # the variance of an error that no other program shares, over that of the rest
_LEVEL = 3.0  # and of the task's level


class Refiner:
    def __init__(self, features: np.ndarray, errors: np.ndarray) -> None:
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        varying = (features != features[0]).any(axis=0)
        units = features.std(axis=0, dtype=float) * np.sqrt(varying.sum())
        self._units = np.where(varying, units, np.inf)
        kernel = kernels.Matern(nu=0.5) + _LEVEL
        self._process = GaussianProcessRegressor(kernel, alpha=_NOISE, optimizer=None)
        with one_thread():
            self._process.fit(features / self._units, errors)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        with one_thread():
            known = features[:, : len(self._units)]  # another problem may have added columns
            return np.asarray(self._process.predict(known / self._units))
