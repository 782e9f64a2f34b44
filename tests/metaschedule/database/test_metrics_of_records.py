"""Further named numbers, from a runner to the database and its dumps."""

import csv
import dataclasses
import json
import math

import fakes
import numpy as np
import pytest
from sample_records import record
from typer.testing import CliRunner

import metaschedule as ms
from metaschedule.cli import app
from metaschedule.problems.logs.reading import read_records


class Metered(fakes.Runner):
    def __init__(self, metrics, **options):
        super().__init__(**options)
        self.metrics = metrics

    def run(self, builds):
        for found in super().run(builds):
            yield dataclasses.replace(found, metrics=self.metrics(len(self.ran)))


def test_metrics_reach_the_database_and_its_dumps(tmp_path):
    path, wanted = tmp_path / "a.db", [{"joules": 0.5 * n, "error": -1e30} for n in (1, 2)]
    runner = Metered(lambda n: {"joules": np.float32(0.5 * n), "error": -1e30})
    assert [each.metrics for each in fakes.tune(None, 2, path, runner=runner).records] == wanted
    for name in ("a.jsonl", "a.csv"):
        CliRunner().invoke(app, ["dump", str(tmp_path / name), "--db", str(path)])
    for source in (path, tmp_path / "a.jsonl"):
        assert [each.metrics for each in read_records(source)] == wanted
    table = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [json.loads(row["metrics"]) for row in table] == wanted


def test_a_finalist_has_the_median_of_its_rounds(tmp_path):
    runner = Metered(lambda n: {"joules": n}, noise=1e-6)
    fakes.tune(None, 1, tmp_path / "a.db", runner=runner)
    assert [each.metrics for each in read_records(tmp_path / "a.db")] == [{"joules": 4}]


@pytest.mark.parametrize("bad", [{"a": math.nan}, {"a": "1"}, {"a": 10**400}, {1: 1.0}, [1.0]])
def test_what_is_no_named_number_is_refused(bad):
    with pytest.raises(ms.PluginError, match="finite numbers"):
        fakes.tune(None, 1, runner=Metered(lambda _: bad))
    with pytest.raises(ms.ArgumentError, match="finite numbers"):
        ms.Database(":memory:").add([record(metrics=bad)])
