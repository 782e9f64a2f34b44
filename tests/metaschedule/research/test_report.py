import base64
import json
from html.parser import HTMLParser

import fakes
import pytest
from made_up import Oracle, bowl, grid, tiled

import metaschedule as ms
from metaschedule import ops
from metaschedule.database import benchmark_log
from metaschedule.models.deploy import benchmark_entry
from metaschedule.research import figures

ODD = '_<script>alert(1)</script> "$\\frac{$ & ../行列'
TAGS = "html meta title style h1 h2 h3 p div table tr th td img pre details summary"


class Read(HTMLParser):
    """A page as a browser would parse it: its text, images and tables."""

    def __init__(self, path):
        super().__init__()
        self.text, self.images, self.tables, self._cell = "", {}, [], None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS.split()
        if tag == "img":
            kind, data = dict(attributes)["src"].split(",")
            assert kind == "data:image/png;base64"
            self.images.setdefault(dict(attributes)["alt"], base64.b64decode(data))
        elif tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self._cell = ""

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.tables[-1][-1].append(self._cell)
            self._cell = None

    def handle_data(self, data):
        self.text += data
        self._cell = None if self._cell is None else self._cell + data


def stored(path, records):
    with ms.Database(path) as database:
        database.add(records)
    return path


def test_a_database_with_odd_names(tmp_path):
    workload = ops.matmul(m=64, n=64, k=32)
    workload.name = ODD
    records = tiled(workload, lambda i, j: 1e-4 * bowl([i, j]))
    records[-1] = ms.Record(records[-1].candidate, "crash", error=ODD)
    for record in records:
        record.run = ODD
    path = ms.report(stored(tmp_path / "<b>.db", records), tmp_path / "out")
    page = Read(path)
    summary, failures = page.tables
    assert summary[1] == [f"{ODD} 64×32, 32×64", ODD, "36", "1", "100.0", "0.0%", "2.6"]
    assert failures[1][1:] == ["crash", ODD, "1"]
    assert str(min(records, key=lambda each: each.cost).candidate.plan) in page.text
    names = ["tuning-curves", "predicted-against-measured", "feature-importance"]
    assert len(list(path.parent.iterdir())) == 1 + 2 * len(names)
    for name in names:
        assert (path.parent / f"{name}.png").read_bytes() == page.images[name.replace("-", " ")]
        assert (path.parent / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_names_in_figures_are_no_formulas():
    figure = figures.bars(ODD, ["$x^2$"], {ODD: [1], "b": [2]}, "s")
    assert figure.axes[0].get_yticklabels()[0].get_text() == r"\$x^2\$"
    assert len(figure.legends[0].get_texts()) == 2


def test_unlike_configurations_have_their_own_sections(tmp_path):
    records = []
    for number, (cpu, pin) in enumerate([("one", True), ("one", False), ("two", True)], 1):
        environment = {"hardware": {"cpu": cpu}, "runtime": {"pin": pin}}
        records += grid(count=3, scale=number, environment=environment, timestamp=number)
    page = Read(ms.report(stored(tmp_path / "data.db", records), tmp_path))
    assert "3 hardware or runtime configurations" in page.text
    best = [float(row[4].replace(",", "")) for _, row in page.tables]
    assert [each / best[0] for each in best] == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("count", [0, 3])
def test_no_records_or_only_failures(tmp_path, count):
    records = [ms.Record(each.candidate, "timeout") for each in grid(count=count)]
    page = Read(ms.report(stored(tmp_path / "data.db", records), tmp_path))
    assert ("3 of 3 trials failed" if count else "no records") in page.text


def test_a_comparison(tmp_path):
    arms = {ODD: "random", "descent": "droplet"}
    ms.compare(fakes.grid(5, 5), arms, "random", seeds=3, trials=8, out=tmp_path)
    page = Read(ms.report(tmp_path, tmp_path / "out"))
    assert [row[0] for row in page.tables[0][1:]] == list(arms)
    assert set(page.images) == {
        "regret",
        "best by trials",
        "best by time",
        "time spent",
        "times in each space",
    }


def test_a_comparison_across_workloads(tmp_path):
    spaces = {ODD: fakes.grid(5, 5), "b": fakes.grid(6, 4)}
    rows = ms.compare(spaces, ["random", "droplet"], "random", seeds=3, trials=8, out=tmp_path)
    across, *_, spaces = Read(ms.report(tmp_path, tmp_path / "out")).tables
    assert across[2][0] == "droplet" and across[2][2].startswith(
        f"{rows.summary()[1]['ratio']:.2f}"
    )
    assert [line[:3:2] for line in spaces[1:]] == [[ODD, "25 candidates"], ["b", "24 candidates"]]


def test_scores(tmp_path):
    class Unsure(Oracle):
        def uncertainty(self, candidates):
            return [1.0] * len(candidates)

    records = grid(ODD, 30) + grid("b", 30)
    again = grid(ODD, 30, 2e-3, run="second") + grid("b", 30, 2e-3, run="second")
    ms.score(records + again, {ODD: Unsure}, fine_tune=5, learning_curve=10, out=tmp_path)
    page = Read(ms.report(tmp_path, tmp_path / "out"))
    assert [row[0] for row in page.tables[0][1:]] == [
        ODD,
        f"{ODD}, fine-tuned on 5",
        "noise ceiling",
    ]
    assert len(page.tables[1]) == 3 and len(page.images) == 4
    saved = json.loads((tmp_path / "scores.json").read_text())
    (tmp_path / "scores.json").write_text(json.dumps(saved | {"rows": [{"model": 1}]}))
    with pytest.raises(ms.FormatError, match="damaged"):
        ms.report(tmp_path, tmp_path / "out")


def test_a_benchmark_log_ranks_only_like_with_like(tmp_path):
    entries = [
        benchmark_entry.entry("slow", ODD, [4e-3], threads=1),
        benchmark_entry.entry("threaded", ODD, [1e-3], threads=2),
        benchmark_entry.entry("fast", ODD, [2e-3], threads=1),
        benchmark_entry.entry("smaller", ODD, [1e-6], threads=1, workload_args={"m": 1}),
        benchmark_entry.entry("elsewhere", ODD, [1e-6], threads=1) | {"hardware": "another"},
    ]
    benchmark_log.append(tmp_path / "log.jsonl", entries)
    page = Read(ms.report(tmp_path / "log.jsonl", tmp_path))
    assert [[(row[2], row[-1]) for row in table[1:]] for table in page.tables] == [
        [("fast", "1.00"), ("slow", "2.00"), ("smaller", "-")],
        [("threaded", "-")],
        [("elsewhere", "-")],
    ]


def test_bad_sources_and_places(tmp_path):
    (tmp_path / "text").write_text("hello")
    for source, message in (("missing", "no file"), (".", "no finished"), ("text", "database")):
        with pytest.raises(ms.MetaScheduleError, match=message):
            ms.report(tmp_path / source, tmp_path / "out")
    assert [each.name for each in tmp_path.iterdir()] == ["text"]
    with pytest.raises(ms.ArgumentError, match="cannot write"):
        ms.report(stored(tmp_path / "data.db", []), tmp_path / "text")
