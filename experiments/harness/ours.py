"""Our kernels as sides to time. Each function runs in a host of its own."""

import metaschedule as ms
from experiments.harness.turns import Side, arguments, from_python


def native(kernel, inputs, out):
    """The kernel in its native timing loop."""
    out[...] = float("nan")
    result = kernel(*inputs, out=out).copy()
    return Side(lambda calls: kernel.time(*inputs, out=out, number=calls), result)


def called(kernel, inputs, out):
    """The kernel as called from Python."""
    return from_python(lambda: kernel(*inputs, out=out), None)


def _arguments(workload, sizes):
    return arguments([info.shape_at(sizes) for info in workload.args_info])


def benchmark_sides(workload, database, weights, traces):
    """The tuned kernel in three ways, the untuned one, and those of `traces`, by name."""
    inputs, out = _arguments(workload, {})
    kernel = ms.compile(workload, database=database)
    sides = {
        "ours": native(kernel, inputs, out),
        "ours from Python": called(kernel, inputs, out),
        "untuned": native(ms.build(workload), inputs, out),
    }
    if weights:
        given = {info.name: array for info, array in zip(workload.args_info, inputs)}
        frozen = ms.build(_with_constants(workload, weights), kernel.records[0].candidate.trace)
        frozen = frozen.freeze(**{name: given.pop(name) for name in weights})
        sides["frozen"] = native(frozen, list(given.values()), out)
    for name, trace in traces.items():
        sides[name] = native(ms.build(workload, ms.Trace.from_json(trace)), inputs, out)
    return sides


def _with_constants(workload, names):
    data = workload.as_json()
    for info, tensor in zip(workload.args_info, data["definition"]["tensors"]):
        if info.name in names:
            tensor["constant"] = True
    return ms.Workload.from_json(data)


def tuned_sides(runs, sizes):
    """The best kernel of each (workload, database) in `runs`, natively and from Python."""
    sides = {}
    inputs, out = _arguments(next(iter(runs.values()))[0], sizes)
    for name, (workload, database) in runs.items():
        kernel = ms.compile(workload, database=database)
        sides[name] = native(kernel, inputs, out)
        sides[f"{name} from Python"] = called(kernel, inputs, out)
    return sides


def overhead_sides(workload, database, sizes):
    """A dispatching kernel natively and from Python, and each of its variants alone."""
    inputs, out = _arguments(workload, sizes)
    kernel = ms.compile(workload, database=database)
    sides = {"native": native(kernel, inputs, out), "from Python": called(kernel, inputs, out)}
    for place, record in enumerate(kernel.records):
        sides[f"variant {place}"] = native(ms.build(workload, record.candidate.trace), inputs, out)
    return sides
