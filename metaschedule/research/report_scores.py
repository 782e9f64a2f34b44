"""The part of a report that shows the scores of cost models."""

from __future__ import annotations

from metaschedule.research import figures, score_table
from metaschedule.research.page import Page
from metaschedule.research.splits import grouped


def add(page: Page, found: score_table.Scores) -> None:
    page.text(
        "Top-k is a workload's best time over the best among the k ranked first. The noise ceiling "
        "ranks by one measurement and is tested on another. Predict times are for one candidate. "
        + score_table.legend(found.rows)
    )
    for title, rows in grouped(found.rows, score_table.title).items():
        page.heading(title)
        page.text(f"{rows[0]['test_records']} records of {rows[0]['workloads']} workloads.")
        page.table(*score_table.table([row for row in rows if row["limit"] is None]))
        plots = {each["model"]: each for each in found.plots if score_table.title(each) == title}
        points = {name: each["points"] for name, each in plots.items()}
        page.figure("predicted-against-measured", figures.predictions(points))
        if tables := {name: p["reliability"] for name, p in plots.items() if p["reliability"]}:
            page.figure("calibration", figures.reliability(tables))
        if any(row["limit"] for row in rows):
            own = [row for row in rows if not row["fine_tune"]]
            figure = figures.learning_curves(own, "train_records", "records trained on")
            page.figure("learning-curves", figure)
        if any(row["fine_tune"] for row in rows):
            own = [row for row in rows if row["limit"] is None]
            label = "records of each held-out workload"
            page.figure("fine-tuning", figures.learning_curves(own, "fine_tune", label))
        own = [e for e in found.workloads if score_table.title(e) == title and not e["fine_tune"]]
        models = list(grouped(own, lambda each: each["model"]).items())
        with page.folded("Top-1 / top-5 for each workload"):
            lines = [
                [f"{each[0]['workload']} ({each[0]['key']:.8}) {each[0]['sizes'] or ''}"]
                + [each[0]["target"], each[0]["records"]]
                + [f"{one['top1']:.2f} / {one['top5']:.2f}" for one in each]
                for each in zip(*(results for _, results in models))
            ]
            page.table(["Workload", "Target", "Records", *dict(models)], sorted(lines), left=2)
