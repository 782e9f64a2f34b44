import itertools

import fakes
import numpy as np

from search.distances import distance, far_apart


def test_samples_far_apart_share_few_decisions():
    chosen = far_apart(fakes.grid(9, 9, 9), np.random.default_rng(0), 5, lambda e: np.zeros(len(e)))
    assert [distance(*pair) for pair in itertools.combinations(chosen, 2)] == [3] * 10
