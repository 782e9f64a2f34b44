import numpy as np

import metaschedule as ms


class Climber(ms.SearchStrategy):
    def __init__(self, brood=8):
        self.brood = brood

    def start(self, context):
        self.context, self.best, self.seen = context, None, set()

    def ask(self, n):
        space, rng = self.context.space, self.context.rng
        count = n * self.brood
        drawn = [space.sample(rng) for _ in range(n if self.best else count)]
        if self.best:
            drawn += [space.mutate(self.best.candidate, rng) for _ in range(count)]
        new = [each for each in dict.fromkeys(drawn) if each not in self.seen] or drawn
        scores = self.context.cost_model.predict(new)
        return [new[place] for place in np.argsort(scores)[::-1][:n]]

    def tell(self, records):
        for record in records:
            self.seen.add(record.candidate)
            if record.status == "ok" and (not self.best or record.cost < self.best.cost):
                self.best = record
