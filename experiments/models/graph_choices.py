"""What combining layers gains on MiniLM. It takes 2 minutes, and resumes."""

import argparse
import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import publish, source, state, table
from experiments.models.graphs import tuned

TEXT = {"batch_size": 1, "sequence_length": (8, 128)}


def minilm_file():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def sentence(length):
    rng = np.random.default_rng(length)
    return {
        "input_ids": rng.integers(1000, 30000, (1, length)),
        "attention_mask": np.ones((1, length), "int64"),
        "token_type_ids": rng.integers(0, 2, (1, length)),
    }


def choices(state, scale, rounds):
    graph, lengths = ms.from_onnx(minilm_file(), TEXT), (11, 50, 128)
    header = [*[f"{n} tokens, ms" for n in lengths], "trials"]
    forms = {name: graph.combined(name) for name in ("none", "concat", "batch")}
    models, own, trials = {}, {}, {}
    for name, form in forms.items():
        others = [each.tasks() for each in forms.values()]
        own[name] = {w: n for w, n in form.tasks().items() if any(o.get(w) != n for o in others)}
        database = state(f"combine-{name}.db")
        trials[name] = tuned(own[name], database, 25 * scale)
        with warnings.catch_warnings(action="ignore"):  # the other tasks are not counted
            models[name] = ms.compile(form, database=database)
    times = {(name, n): [] for name in forms for n in lengths}
    for _ in range(rounds):
        for (name, n), samples in times.items():
            calls = models[name].profile(**sentence(n))
            samples.append(sum(row.seconds for row in calls if row.workload in own[name]))
    rows = [
        [name, *[f"{statistics.median(times[name, n]) * 1e3:.3f}" for n in lengths], trials[name]]
        for name in forms
    ]
    return (
        "MiniLM's Q, K and V layers and the kernels that read them, after 25 s of tuning for each "
        f"form:\n\n{table(['form', *header], rows)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tune for seconds, afresh")
    if parser.parse_args().quick:
        with tempfile.TemporaryDirectory() as folder:
            return print(choices(Path(folder).joinpath, 0.03, 1))
    publish("results/models.md", "choices", f"{choices(state, 1, 7)}\n\n{source()}")


if __name__ == "__main__":
    main()
