"""Tuning and timing whole models. Importing this loads neither side."""

from functools import partial
from pathlib import Path


def session_of(model, threads):
    """Of a file, or of its bytes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def tuned(work, database, seconds):
    """Tune until the database holds `seconds` of it. Gives the number of trials."""
    import metaschedule as ms

    done = Path(f"{database}.done")
    if not done.exists():
        with ms.Database(database) as store:
            spent = max((record.elapsed for record in store.records()), default=0)
        limit = max(seconds - spent, 1)
        result = ms.tune(work, database=database, time_limit=limit)
        done.write_text(str(len(result.records)))
    return int(done.read_text())


def alternately(engines, inputs, rounds):
    """Each engine's median seconds."""
    from experiments.harness.turns import Local, alternate, medians

    entrants = {place: Local(partial(each, **inputs)) for place, each in enumerate(engines)}
    return list(medians(alternate(entrants, 0, least=rounds)).values())
