"""MiniLM, BERT-base and ResNet-50 beside OpenVINO, in float32 and in bfloat16. It resumes.

It needs the extra `peers`, `transformers`, `onnxscript`, and `pip install --no-deps openvino`,
which leaves out its telemetry. A CPU without BF16 instructions gives only our error in that type.
"""

import argparse
import warnings
from importlib.metadata import version

import numpy as np

import metaschedule as ms
from experiments.harness.publishing import cached, geomean, publish, source, table
from experiments.models.graphs import alternately, tuned
from experiments.models.pretrained import MODELS, exported, inputs_of

CASES = {"minilm": (11, 50, 128), "bert-base": (11, 50, 128), "resnet-50": (0,)}
PRECISIONS, ROUNDS, SECONDS = {"float32": "f32", "bfloat16": "bf16"}, 5, 45


def ours(graph, database):
    with warnings.catch_warnings(action="ignore"):
        model = ms.compile(graph, database)
    return lambda **inputs: model(**inputs)[0]


def theirs(name, precision, inputs):
    """Compiled for just these shapes, which is its fastest."""
    import openvino

    core = openvino.Core()
    model = core.read_model(exported(name)[0])
    model.reshape({key: each.shape for key, each in inputs.items()})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": PRECISIONS[precision],
        "INFERENCE_NUM_THREADS": ms.Target().num_cores,
        "ENABLE_CPU_PINNING": False,  # or it would keep our threads on one core too
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda **inputs: request.infer(inputs, share_inputs=True)[0]


def compared(name, precision, seconds):
    """A row for each length, with our speed over OpenVINO's if both were timed."""
    graph = ms.from_onnx(*exported(name)).with_precision(precision)
    timed = precision == "float32" or "avx512bf16" in ms.Target().features
    if database := cached(f"openvino-{name}-{precision}-{seconds}.db") if timed else None:
        tuned(graph, database, seconds)
    own = ours(graph, database)
    for length in CASES[name]:
        inputs = inputs_of(name, length)
        exact = theirs(name, "float32", inputs)
        engines = [own, exact if precision == "float32" else theirs(name, precision, inputs)]
        right = exact(**inputs)
        errors = [np.linalg.norm(e(**inputs) - right) / np.linalg.norm(right) for e in engines]
        if not errors[0] < (1e-4 if precision == "float32" else 0.1):
            raise SystemExit(f"{name} in {precision} is off by {errors[0]}")
        title = f"{MODELS[name].title}{f', {length} tokens' * bool(length)}, {precision}"
        if not timed:
            yield [title, "", "", "", f"{errors[0]:.1g}"], None
            continue
        mine, other = alternately(engines, inputs, ROUNDS)
        error = " / ".join(f"{each:.1g}" for each in errors[: 1 + (precision != "float32")])
        yield (
            [title, f"{mine * 1e3:.1f}", f"{other * 1e3:.1f}", f"{other / mine:.2f}×", error],
            other / mine,
        )


def main(seconds):
    rows = []
    for precision in PRECISIONS:
        found = [list(compared(name, precision, seconds)) for name in CASES]
        rows += [row for own in found for row, _ in own]
        if all(speed for own in found for _, speed in own):
            mean = geomean(geomean(speed for _, speed in own) for own in found)
            rows.append([f"**The three models, {precision}**", "", "", f"**{mean:.2f}×**", ""])
    text = table(["", "Ours, ms", "OpenVINO", "Our speed", "Relative error"], rows)
    note = f"With {seconds} s of tuning each and OpenVINO {version('openvino')}. {source()}"
    publish(
        "results/models.md",
        "openvino",
        f"{text}\n\n{note}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=SECONDS, help="of tuning for each model")
    main(parser.parse_args().seconds)
