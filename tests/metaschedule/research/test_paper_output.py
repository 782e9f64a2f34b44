"""Tables and figures that go straight into a paper."""

import csv
import json

import numpy as np
import pytest

import metaschedule as ms
from metaschedule.research import calls, figures, line_styles

NAME = "=a_b & 100%\n\\input{x}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    spaces = {
        name: ms.ReplaySpace(ms.ReplaySpace(name).records[::40]) for name in ms.replay_spaces()[:2]
    }
    arms = {NAME: ("random", "random"), "best": ("evolutionary", "oracle")}
    ms.compare(spaces, arms=arms, seeds=3, trials=12, out=out)
    return out


def test_csv_has_every_key_and_keeps_names_as_text(folder, tmp_path):
    rows = ms.Comparison.load(folder)
    rows.to_csv(tmp_path / "rows.csv")
    with open(tmp_path / "rows.csv", newline="") as file:
        found = list(csv.DictReader(file))
    assert list(found[0]) == list(rows[0]) and found[0]["arm"] == f"'{NAME}"
    assert [float(each["regret"]) for each in found] == [row["regret"] for row in rows]
    assert json.loads(found[1]["options"]) == rows[1]["options"] and found[0]["p_value"] == ""


def test_latex_keeps_names_as_text(folder):
    rows = ms.Comparison.load(folder)
    for table, columns in ((rows, "llrrrr"), (rows.summary(), "lrrrr")):
        lines = table.to_latex().splitlines()
        assert lines[0] == rf"\begin{{tabular}}{{{columns}}}" and lines[-1] == r"\end{tabular}"
        assert r"=a\_b \& 100\% \textbackslash{}input\{x\} & " in lines[4]
        assert f"{table[0]['regret']:.2f}" in lines[4] and "".join(lines).isascii()
        assert {e.count(" & ") for e in lines if e.endswith("\\\\")} == {len(columns) - 1}


def test_the_page_opens_with_the_answer_and_the_figure(folder, tmp_path):
    body = ms.report(folder, tmp_path).read_text().partition("</h1>")[2].lstrip()
    assert body.startswith("<p>best has the least regret across the 2 workloads: 1.00")
    assert body.index('alt="regret"') < body.index("<table>")
    assert (tmp_path / "summary.tex").read_text() == ms.Comparison.load(folder).summary().to_latex()
    pdfs = [each.read_bytes() for each in tmp_path.glob("*.pdf")]
    assert len(pdfs) >= 4 and all(b"/FontFile2" in e and b"/Type3" not in e for e in pdfs)


def test_the_figure_ends_at_the_summary_and_stays_above_the_optimum(folder):
    experiment = calls.load(folder)
    curves, regrets = experiment.regret_curves(), [e["regret"] for e in experiment.across()]
    assert [each.mean[-1] for each in curves] == pytest.approx(np.repeat(regrets, 2))
    assert all(np.nanmin(e.low) >= e.optimum for e in (*curves, *experiment.curves()))
    for figure in (figures.regret(curves), figures.curves(experiment.curves(), "seconds")):
        assert len({(e.get_ylim(), e.get_yscale(), e.get_xscale()) for e in figure.axes}) == 1
        assert all(list(each.lines[-1].get_ydata()) == [1, 1] for each in figure.axes)


def test_an_arm_keeps_its_look_and_differs_from_the_others_in_grey():
    default, mine = "evolutionary/xgboost/default+0", "mine.py:Climber/xgboost/default+0"
    few = line_styles.of_arms({"evolutionary": default, "mine": mine})
    others = {f"arm {n}": f"arm {n}+0" for n in range(14)}
    many = line_styles.of_arms(others | {"Climber": mine, "xgboost": default})
    assert many["xgboost"] == few["evolutionary"]
    assert all(many["Climber"][key] == few["mine"][key] for key in ("color", "linestyle"))
    assert len({(each["linestyle"], each["marker"]) for each in many.values()}) == 16
