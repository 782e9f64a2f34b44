"""Random search, the baseline."""

import metaschedule as ms
from search.base import Explorer


class RandomSearch(Explorer):
    """Samples the space by its own priors, without replacement."""

    def ask(self, n: int) -> list[ms.Candidate]:
        return self.fresh(n)
