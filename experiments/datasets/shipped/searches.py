"""The programs of the data set `cpu-search`: whatever several different searches have tried.

Their own times are dropped, so this step bears some noise. It keeps the object code for the passes.
"""

import itertools

import metaschedule as ms
from experiments.datasets.shipped import timing

# For each space: how many distinct programs it gives, and the searches that take turns until then.
# Half of them ask no model, and the others ask three different ones.
SEARCHES = {
    "wide": (
        208,
        {
            "evolutionary": (80, "evolutionary:effort=4", "xgboost"),
            "pretrained": (48, "evolutionary:effort=4", "pretrained"),
            "annealing": (80, "annealing", "random"),
        },
    ),
    "default": (
        400,
        {
            "evolutionary": (96, "evolutionary:effort=4", "xgboost"),
            "annealing": (112, "annealing", "random"),
            "mcts": (96, "mcts", "random"),
            "analytic": (48, "evolutionary:effort=4", "analytic"),
            "droplet": (112, "droplet", "random"),
        },
    ),
}
_FEWEST = 16  # trials of a search


class Keeper(ms.LocalBuilder):
    """Builds each program once, and keeps its build by its key."""

    def __init__(self):
        super().__init__()
        self.builds = {}

    def build(self, candidates):
        new = [each for each in candidates if each.key not in self.builds]
        self.builds |= {each.candidate.key: each for each in super().build(new)}
        return [self.builds[each.key] for each in candidates]


def programs(workload):
    """For each program: the search that first tried it, and its build, packed."""
    found, keeper = {}, Keeper()
    for space, (wanted, searches) in SEARCHES.items():
        wanted, stale = len(found) + wanted, 0
        for seed, (name, search) in enumerate(itertools.cycle(searches.items())):
            if len(found) >= wanted or stale == 2:  # a small space runs out
                break
            trials, strategy, model = search
            trials, known = min(trials, max(wanted - len(found), _FEWEST)), len(found)
            how = {"space": space, "strategy": strategy, "cost_model": model, "builder": keeper}
            for record in ms.tune(workload, trials, seed=seed, **how).records:
                if record.failed:
                    print(f"{workload.name}: {record.status}: {record.error}", flush=True)
                elif (own := record.candidate).key not in found:
                    build = keeper.builds[own.key]
                    found[own.key] = (
                        f"{space}/{name}",
                        timing.packed(own, build.code, build.seconds),
                    )
            stale = stale + 1 if len(found) - known < trials / 4 else 0
    return list(found.values())
