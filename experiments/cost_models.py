"""How well each cost model ranks the programs of workloads that it has not seen.

    python experiments/cost_models.py collect    # over 20,000 records of 48 workloads; resumes
    python experiments/cost_models.py score      # every model, and the docs' tables and plots

Without a part, both run. With --quick they are tiny, and nothing is published.
"""

import argparse
import functools
import multiprocessing
import statistics
import time
from pathlib import Path

import numpy as np
from common import machine, publish, save_figure, state, table

import metaschedule as ms
from metaschedule import ops
from metaschedule.research import figures, scores

TRIALS, REPEATS, FOLDS = 430, 3, 3  # the spaces of some norms have fewer programs
AMOUNTS = {"fine_tune": 32, "learning_curve": (250, 1000, 4000)}
JOBS = []  # forked processes find their work here, so no record or feature is copied

# Four of each family, apart in aspect, channels, kernel and stride, with 1 to 15 MFLOP of work.
SUITE = {
    "C1D": [
        ops.conv1d(1, 256, 64, 128, 3, stride=2, padding=1),
        ops.conv1d(1, 2000, 8, 24, 9, padding=4),
        ops.conv1d(4, 19, 160, 96, 1),
        ops.conv1d(2, 333, 20, 40, 5, stride=3, padding=2),
    ],
    "C2D": [
        ops.conv2d(1, 48, 48, 3, 32, 7, stride=2, padding=3),
        ops.conv2d(1, 14, 14, 32, 48, 3, padding=1),
        ops.conv2d(1, 7, 7, 256, 160, 1),
        ops.conv2d(2, 9, 57, 12, 10, 5, padding=2),
    ],
    "C3D": [
        ops.conv3d(1, 4, 16, 16, 3, 32, 5, stride=2, padding=2),
        ops.conv3d(1, 6, 6, 6, 16, 24, 3, padding=1),
        ops.conv3d(1, 3, 7, 7, 96, 128, 1),
        ops.conv3d(1, 18, 10, 22, 4, 8, 3),
    ],
    "DEP": [
        ops.depthwise_conv2d(1, 56, 56, 32, 3, padding=1),
        ops.depthwise_conv2d(1, 14, 14, 480, 5, padding=2),
        ops.depthwise_conv2d(1, 75, 75, 24, 3, stride=2, padding=1),
        ops.depthwise_conv2d(4, 7, 7, 192, 7, padding=3),
    ],
    "DIL": [
        ops.conv2d(1, 40, 40, 3, 48, 7, stride=2, padding=3, dilation=2),
        ops.conv2d(1, 17, 17, 24, 32, 3, padding=4, dilation=4),
        ops.conv2d(1, 12, 12, 64, 80, 3, dilation=3),
        ops.conv2d(1, 64, 20, 6, 16, 3, padding=2, dilation=2),
    ],
    "GMM": [
        ops.batch_matmul(1, 128, 128, 128),
        ops.batch_matmul(1, 5, 768, 384),
        ops.batch_matmul(1, 509, 37, 101),
        ops.batch_matmul(24, 50, 64, 20),
    ],
    "GRP": [
        ops.conv2d(1, 28, 28, 32, 64, 3, stride=2, padding=1, groups=4),
        ops.conv2d(1, 10, 10, 128, 128, 3, padding=1, groups=16),
        ops.conv2d(1, 20, 20, 120, 96, 1, groups=3),
        ops.conv2d(1, 13, 27, 12, 48, 5, padding=2, groups=2),
    ],
    "T2D": [
        ops.conv2d_transpose(1, 4, 4, 96, 64, 4, stride=2, padding=1),
        ops.conv2d_transpose(1, 16, 16, 16, 24, 3, stride=2, padding=1),
        ops.conv2d_transpose(1, 9, 9, 48, 40, 2, stride=2),
        ops.conv2d_transpose(1, 24, 11, 10, 16, 5, padding=2),
    ],
    "CBR": [
        ops.conv2d_bn_relu(1, 64, 64, 3, 24, 3, stride=2, padding=1),
        ops.conv2d_bn_relu(1, 28, 28, 24, 144, 1),
        ops.conv2d_bn_relu(1, 7, 7, 72, 64, 3, padding=1),
        ops.conv2d_bn_relu(3, 21, 15, 8, 20, 5, stride=2, padding=2),
    ],
    "TBG": [
        ops.transpose_batch_matmul(1, 64, 8, 64),
        ops.transpose_batch_matmul(1, 197, 2, 32),
        ops.transpose_batch_matmul(8, 17, 12, 48),
        ops.transpose_batch_matmul(2, 40, 1, 512),
    ],
    "NRM": [
        ops.norm(512, 512),
        ops.norm(4099, 33),
        ops.norm(12, 2000, batch=6),
        ops.norm(30, 50, batch=128),
    ],
    "SFM": [
        ops.softmax(256, 256),
        ops.softmax(3, 10000),
        ops.softmax(3000, 10),
        ops.softmax(394, 197),
    ],
}


def workloads(quick):
    for family, members in SUITE.items():
        for workload in members[1:2] if quick else members:
            workload.name = family
            yield workload


def collect(path, quick):
    def progress(done, total):
        if done % TRIALS == 0:
            print(f"{done} of {total} records, {time.perf_counter() - began:.0f} s", flush=True)

    began = time.perf_counter()
    trials = 24 if quick else TRIALS
    rows = ms.collect(list(workloads(quick)), trials, path, repeats=REPEATS, progress=progress)
    for row in rows:
        best, median = row["best_seconds"] * 1e6, row["median_seconds"] * 1e6
        counts = f"{row['records']} records, {row['failed']} failed"
        print(f"{row['workload']}: {counts}, best {best:.1f} us, median {median:.1f} us")
    print(f"{sum(row['new'] for row in rows)} new in {time.perf_counter() - began:.0f} s")


class Extracted(ms.FeatureExtractor):
    """The features of all records, extracted once for every model and fold."""

    def __init__(self, name, records):
        extractor, candidates = ms.load_plugin("features", name), [r.candidate for r in records]
        began = time.perf_counter()
        self.matrix, self.names = extractor.extract(candidates), extractor.names
        self.microseconds = (time.perf_counter() - began) / len(records) * 1e6
        self.rows = {(each.workload.key, each.key): row for row, each in enumerate(candidates)}

    def extract(self, candidates):
        return self.matrix[[self.rows[each.workload.key, each.key] for each in candidates]]


def score(path, quick):
    if not Path(path).exists():
        raise SystemExit("There are no records yet. Run the part `collect` first.")
    with ms.Database(path) as database:
        records = database.records(target=ms.Target())
    for record in records:
        record.candidate.plan  # noqa: B018  (replayed now, and not in the time of the features)
    plan, sequence = Extracted("plan", records), Extracted("sequence", records)

    def model(name, features=plan):
        return functools.partial(ms.load_plugin, "cost model", name, features=features)

    models = {"random": "random", "analytic": "analytic"}
    models |= {name: model(name) for name in ("mlp", "random-forest", "xgboost-rank", "xgboost")}
    models["xgboost, sequence features"] = model("xgboost", sequence)
    amounts = {"fine_tune": 8, "learning_curve": (50, 100)} if quick else AMOUNTS
    run = functools.partial(ms.score, records, folds=FOLDS)
    kinds = ("workloads", "families")
    JOBS[:] = [functools.partial(run, models, hold_out=k, out=f"{path}.{k}") for k in kinds]
    JOBS.append(functools.partial(run, {k: models[k] for k in ("xgboost", "analytic")}, **amounts))
    with multiprocessing.get_context("fork").Pool(min(ms.Target().num_cores, 3)) as pool:
        *_, more = pool.map(run_job, range(len(JOBS)), chunksize=1)
    found = {kind: scores.Scores.load(Path(f"{path}.{kind}")) for kind in kinds}

    tasks = {record.candidate.workload.key for record in records}
    noise = statistics.median(r.spread for r in records if r.spread is not None)
    parts = [
        f"`python experiments/cost_models.py`, on {machine()}: {len(records):,} random programs of "
        f"{len(tasks)} workloads, {sum(r.status != 'ok' for r in records)} of them failed, each "
        f"timed {REPEATS} times (median spread {noise:.1%}), in {FOLDS} folds. The learned models' "
        f"times leave out the features, which take {plan.microseconds:.0f} µs a candidate from the "
        f"plan and {sequence.microseconds:.0f} µs from the sequence."
    ]
    for kind, each in found.items():
        parts += [f"Held-out {kind}:", table(*scores.table(each.rows))]
    parts += ["XGBoost's top-1 / top-5 by operator:", by_operator(found)]
    tuned = [row for row in more if row["model"] == "xgboost" and row["limit"] is None]
    parts += ["Held-out workloads, before and after fine-tuning:", table(*scores.table(tuned))]
    parts += [
        "![Predicted against measured](figures/cost-model-predictions.png)",
        "![Learning curves](figures/cost-model-learning.png)",
    ]
    plots = {p["model"]: p["points"] for p in found["workloads"].plots}
    del plots["random"]
    untuned = [row for row in more if not row["fine_tune"]]
    drawn = {
        "cost-model-predictions": figures.predictions(plots),
        "cost-model-learning": figures.learning_curves(
            untuned, "train_records", "records trained on"
        ),
    }
    if quick:
        print("\n\n".join(parts))
        return
    for name, figure in drawn.items():
        save_figure(figure, name)
    publish("cost-models.md", "cost-models", "\n\n".join(parts))


def run_job(number):
    return JOBS[number]()


def by_operator(found):
    def cell(results, family):
        own = [r for r in results.workloads if (r["model"], r["workload"]) == ("xgboost", family)]
        means = [np.mean([r[k] for r in own]) for k in ("top1", "top5")] if own else []
        return " / ".join(f"{mean:.2f}" for mean in means) or "-"

    rows = [[family, *(cell(each, family) for each in found.values())] for family in SUITE]
    return table(["Operator", *(f"Held-out {kind}" for kind in found)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["collect", "score"])
    parser.add_argument("--quick", action="store_true", help="a smoke test that publishes nothing")
    arguments = parser.parse_args()
    database = state("cost_models_quick.db" if arguments.quick else "cost_models.db")
    for part in (collect, score):
        if arguments.part in (None, part.__name__):
            part(database, arguments.quick)
