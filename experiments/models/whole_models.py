"""Seven pretrained models beside ONNX Runtime and `torch.compile`'s default back end.

Each is tuned for ten minutes. The run resumes. It needs the extra `peers`, `onnxscript`,
`transformers` and a C++ compiler. With names or `--seconds`, nothing is published.
"""

import argparse
import gc
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

from experiments.models.graphs import alternately, session_of, tuned
from experiments.models.pretrained import MODELS, PAST, chosen, exported, inputs_of, module_of

SECONDS, TOKENS, LENGTHS, ROUNDS = 600, 32, (16, 128), 5
PROMPT = "The three laws of motion say that"

# An engine is a function of the inputs that gives the first output. A decoder's is a function
# that starts a sequence, and gives such a function.


def graph_of(name):
    """From the file that ONNX Runtime reads, so that no PyTorch counts toward our memory."""
    import metaschedule as ms

    return ms.from_onnx(*exported(name), past=PAST if MODELS[name].is_decoder else None)


def ours(name, database):
    import metaschedule as ms

    model = ms.compile(graph_of(name), database=database)
    if not MODELS[name].is_decoder:
        return lambda **inputs: model(**inputs)[0]

    def start():
        cache = model.new_cache()
        return lambda **inputs: model(cache, **inputs)[0]

    return start


def onnx_runtime(name, threads):
    session = session_of(exported(name)[0], threads)
    if not MODELS[name].is_decoder:
        return lambda **inputs: session.run(None, inputs)[0]
    shapes = {each.name: [*each.shape[:2], 0, each.shape[3]] for each in session.get_inputs()[1:]}

    def start():
        past = {key: np.zeros(shape, "float32") for key, shape in shapes.items()}

        def step(**inputs):
            logits, *present = session.run(None, inputs | past)
            past.update(zip(shapes, present, strict=True))
            return logits

        return step

    return start


def pytorch(name, threads, compiled=True):
    import torch

    from metaschedule.models.pytorch.kv_cache import cache_argument

    torch.set_num_threads(threads)
    module = module_of(name)
    code = torch.compile(module) if compiled else module

    def run(inputs, **more):
        with torch.no_grad():
            return code(**{key: torch.from_numpy(each) for key, each in inputs.items()}, **more)

    if not MODELS[name].is_decoder:
        return lambda **inputs: run(inputs)[0].numpy()
    argument = cache_argument(module)

    def start():
        state = {"use_cache": True, "logits_to_keep": 1}

        def step(**inputs):
            result = run(inputs, **state)
            state[argument] = result[argument]
            return result.logits.numpy()

        return step

    return start


def greedy(start):
    def generate(input_ids):
        step, tokens = start(), []
        for _ in range(TOKENS):
            tokens.append(int(step(input_ids=input_ids)[0, -1].argmax()))
            input_ids = np.array([tokens[-1:]])
        return np.array(tokens)

    return generate


def encoded(name, text):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODELS[name].source)(text, return_tensors="np").input_ids


def cases(name):
    if MODELS[name].is_decoder:
        return {f"{TOKENS} tokens": {"input_ids": encoded(name, PROMPT)}}
    lengths = [0] if MODELS[name].shape else LENGTHS
    return {f"{n} tokens" if n else "": inputs_of(name, n) for n in lengths}


def peak_megabytes(name, engine, *arguments):
    """While running, in a process of its own that has no PyTorch."""
    command = [sys.executable, "-W", "ignore", "-m", __spec__.name, "--peak"]
    return float(
        subprocess.check_output([*command, json.dumps([name, engine.__name__, arguments])])
    )


def print_peak(name, engine, arguments):
    run = {each.__name__: each for each in (ours, onnx_runtime)}[engine](name, *arguments)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    for length in (8, 8) if MODELS[name].is_decoder else LENGTHS:
        (greedy(run) if MODELS[name].is_decoder else run)(**inputs_of(name, length))
    print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)


def compared(name, database, seconds, threads):
    """The seconds of each engine in each case, and our memory and ONNX Runtime's."""
    tuned(graph_of(name), database, seconds)
    engines = [ours(name, database), onnx_runtime(name, threads), pytorch(name, threads)]
    eager, times = pytorch(name, threads, compiled=False), {}
    if MODELS[name].is_decoder:
        eager, *engines = map(greedy, [eager, *engines])
    for label, inputs in cases(name).items():
        right = eager(**inputs)
        allowed = 0 if MODELS[name].is_decoder else 1e-3 * np.abs(right).max()
        errors = [float(np.abs(each(**inputs) - right).max()) for each in engines]
        if not np.all(np.array(errors) <= allowed):
            raise SystemExit(f"{name}: ours, ONNX Runtime and torch.compile are off by {errors}")
        times[label] = alternately(engines, inputs, ROUNDS)
    peaks = peak_megabytes(name, ours, str(database)), peak_megabytes(name, onnx_runtime, threads)
    return {"times": times, "peaks": peaks}


def report(results):
    from experiments.harness.publishing import geomean, table

    rows, speeds = [], []
    for name, result in results.items():
        ratios = {label: min(others) / own for label, (own, *others) in result["times"].items()}
        speeds.append(geomean(ratios.values()))
        own, theirs = result["peaks"]
        for label, times in result["times"].items():
            title = f"{MODELS[name].title}, {label}".removesuffix(", ")
            memory = f"{own:.0f} / {theirs:.0f} = {own / theirs:.2f}"
            rows.append(
                [title, *[f"{e * 1e3:.1f}" for e in times], f"{ratios[label]:.2f}×", memory]
            )
    header = ["Model", "Ours, ms", "ONNX Runtime", "`torch.compile`", "Speed over the faster"]
    text = table([*header, "MB, ours / ONNX Runtime's"], rows)
    text += f"\n\nThe mean over the models is {geomean(speeds):.2f}×, the least {min(speeds):.2f}×."
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=SECONDS, help="of tuning for each model")
    parser.add_argument("--peak", help=argparse.SUPPRESS)
    options = chosen(parser)
    if options.peak:  # before metaschedule is imported, which would count against the rival
        return print_peak(*json.loads(options.peak))
    from importlib.metadata import version

    import metaschedule as ms
    from experiments.harness.publishing import cached, machine, publish

    def resumed(name):
        stem, target = f"whole-{name}-{options.seconds}", ms.Target()
        if not (path := cached(f"{stem}.json")).exists():
            database = cached(f"{stem}.db")
            with warnings.catch_warnings(action="ignore"):
                result = compared(name, database, options.seconds, target.num_cores)
            path.write_text(json.dumps(result | {"machine": machine()}))
        print(stem, path.read_text(), flush=True)
        return json.loads(path.read_text())

    results = {name: resumed(name) for name in options.names or MODELS}
    text = report(results)
    if options.names or options.seconds != SECONDS:
        return print(text)
    versions = f"ONNX Runtime {version('onnxruntime')}, PyTorch {version('torch')}"
    machines = " and ".join(sorted({each["machine"] for each in results.values()}))
    note = f"{versions}. From `python -m {__spec__.name}`, on {machines}."
    publish("results/models.md", "whole-models", f"{text}\n\n{note}")


if __name__ == "__main__":
    main()
