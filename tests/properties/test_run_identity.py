"""A change of one ingredient makes a new run, and a change of a label does not."""

import contextlib
import tempfile
from pathlib import Path

import fakes
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metaschedule as ms
from metaschedule.core.plugins import load_file

SOURCE = """
import metaschedule as ms

class Stepper(ms.SearchStrategy):
    def __init__(self, steps, path):
        self.steps, self.path = steps, path

    def start(self, context):
        self.left = list(context.space)[{source}::self.steps[0]]

    def ask(self, n):
        batch, self.left = self.left[:n], self.left[n:]
        return batch
"""
INGREDIENTS = ("source", "option", "captured", "file", "space", "builder", "runner", "batch_size")


class Flat(ms.CostModel):
    def __init__(self, score):
        self.score = score

    def update(self, records):
        pass

    def predict(self, candidates):
        return [self.score] * len(candidates)


class Builder(ms.Builder):
    def __init__(self, flags):
        self.flags = flags

    def build(self, candidates):
        return [ms.Build(each) for each in candidates]


class Runner(ms.Runner):
    exact = True

    def __init__(self, seconds):
        self.seconds = seconds

    def run(self, builds):
        return [ms.Measurement({(): (self.seconds,)}) for _ in builds]


def plugins(values, label):
    """Each is made anew, so only its value can tell that it is the same."""
    Path("mine.py").write_text(SOURCE.format(**values))
    Path("weights.bin").write_bytes(bytes(values["file"]))
    strategy = load_file("mine.py").Stepper([values["option"]], "weights.bin")
    strategy.name, captured = label, values["captured"]
    how = {"builder": Builder([values["builder"]]), "runner": Runner(values["runner"])}
    how["batch_size"] = values["batch_size"]
    return (strategy, lambda: Flat(captured), fakes.tiles(3, 2 + values["space"])), how


def tuned(values, label):
    search, how = plugins(values, label)
    how |= dict(zip(("strategy", "cost_model", "space"), search))
    return ms.tune(fakes.matmul(), 2, "a.db", warm_start=False, **how).records[0].timestamp


def compared(values, label):
    search, how = plugins(values, label)
    (row,) = ms.compare(fakes.matmul(), *search, seeds=1, trials=2, out="out", **how)
    assert row["arm"] == label and row["best_seconds"] == pytest.approx(values["runner"])
    return row["wall_seconds"]


def collected(values, label):
    (*_, space), how = plugins(values, label)
    space.__name__ = label
    del how["batch_size"]
    return ms.collect(fakes.matmul(), 2, "a.db", space=space, **how)[0]["run"]


@pytest.mark.parametrize(
    ("run", "ingredients"),
    [(tuned, INGREDIENTS), (compared, INGREDIENTS), (collected, ("space", "builder", "runner"))],
    ids=["tune", "compare", "collect"],
)
@settings(max_examples=3)
@given(data=st.data())
def test_each_ingredient_makes_a_new_run_and_no_label_does(run, ingredients, data):
    values = {name: data.draw(st.integers(1, 2)) for name in INGREDIENTS}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        first = run(values, "one")
        seen = [first]
        for name in data.draw(st.permutations(ingredients)):
            other = run(values | {name: values[name] + 1}, "one")
            assert other not in seen, name
            seen.append(other)
            assert run(values, data.draw(st.sampled_from(["one", "two"]))) == first, name
