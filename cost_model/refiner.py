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
        self._columns = np.flatnonzero((features != features[0]).any(axis=0))
        rows = features[:, self._columns].astype(float)
        self._units = rows.std(axis=0) * np.sqrt(len(self._columns))
        self._rows = rows / self._units
        covariance = self._covariance(features) + _NOISE * np.eye(len(rows))
        with one_thread():
            self._pulls = np.linalg.solve(covariance, errors)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray((self._covariance(features) * self._pulls).sum(axis=1))

    def _covariance(self, features: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import cdist  # SciPy takes a while to load

        distances = cdist(features[:, self._columns] / self._units, self._rows)
        return np.asarray(np.exp(-distances) + _LEVEL)
