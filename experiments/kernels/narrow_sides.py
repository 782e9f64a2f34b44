"""Products of narrow types as sides to time. Each function runs in a host of its own.

Weights are constant, so every library may lay them out ahead of time.
"""

import ml_dtypes
import numpy as np

from experiments.harness.turns import Side, aligned, from_python

GROUP = 32


def _placed(values):
    """A copy with the alignment that every side gets."""
    room = aligned((-(-values.nbytes // 4),)).view("uint8")[: values.nbytes]
    room = room.view(values.dtype).reshape(values.shape)
    room[...] = values
    return room


def operands(kind, m, n, k):
    """The same in every process. Halves are small whole numbers, so that all totals are exact."""
    rng = np.random.default_rng(0)
    if kind == "int8":
        return [_placed(rng.integers(-128, 128, each, "int8")) for each in ((m, k), (k, n))]
    if kind == "int4":
        x, w = rng.standard_normal((m, k), "float32"), rng.bytes(n * k // 2)
        w = np.frombuffer(w, "uint8").reshape(n, k // GROUP, GROUP // 2)
        return [_placed(each) for each in (x, w, rng.random((n, k // GROUP), "float32"))]
    dtype = ml_dtypes.bfloat16 if kind == "bfloat16" else kind
    return [_placed(rng.integers(-3, 4, each).astype(dtype)) for each in ((m, k), (k, n))]


def our_sides(kind, shape, workload, database):
    import metaschedule as ms

    x, *weights = operands(kind, *shape)
    names = [each.name for each in workload.args_info[1:]]
    sides = {}
    for name, kernel in (("ours", ms.compile(workload, database)), ("untuned", ms.build(workload))):
        frozen = kernel.freeze(**dict(zip(names, weights)))
        out = _placed(frozen(x))
        sides[name] = from_python(lambda f=frozen, out=out: f(x, out=out), out.astype("float64"))
    return sides


def torch_sides(kind, shape):
    import torch

    torch.set_grad_enabled(False)
    x, w = (
        torch.from_numpy(each.view("int16")).view(torch.bfloat16)
        if kind == "bfloat16"
        else torch.from_numpy(each)
        for each in operands(kind, *shape)
    )
    rows = w.T.contiguous()
    if kind == "bfloat16":
        ways = {"mm": lambda: x @ w, "linear": lambda: torch.nn.functional.linear(x, rows)}
        wide = w.float()
        ways["through float32"] = lambda: (x.float() @ wide).bfloat16()
    else:
        shifted, n = (x.int() + 128).to(torch.uint8), len(rows)
        packed = torch.ops.onednn.qlinear_prepack(rows, list(x.shape))
        weight = packed, torch.ones(n), torch.zeros(n, dtype=torch.int64)
        rest = None, 1.0, 0, torch.float32, "none", [], ""
        ways = {
            "_int_mm": lambda: torch._int_mm(x, w),
            "_int_mm of rows": lambda: torch._int_mm(x, rows.T),
            "qlinear": lambda: torch.ops.onednn.qlinear_pointwise(
                shifted, 1.0, 128, *weight, *rest
            ),
        }
    return {f"PyTorch {name}": from_python(f, f().double().numpy()) for name, f in ways.items()}


def onnxruntime_sides(kind, shape, threads):
    x, w, *scales = operands(kind, *shape)
    if kind == "int8":
        shifted, zero = _placed(x.view("uint8") ^ 128), np.array(128, "uint8")
        ways = {
            "MatMulInteger": (x, [w], {}),
            "MatMulInteger of unsigned": (shifted, [w, zero], {}),
        }
    else:
        options = {"domain": "com.microsoft", "N": shape[1], "K": shape[2], "block_size": GROUP}
        ways = {
            f"MatMulNBits{title}": (x, [w, *scales], options | {"bits": 4, "accuracy_level": level})
            for title, level in (("", 0), (" with x rounded to int8", 4))
        }
    result = np.zeros(shape[:2], "int32" if kind == "int8" else "float32")
    sides = {
        f"ONNX Runtime {n}": _session(n.split()[0], *e, result, threads) for n, e in ways.items()
    }
    return {name: Side(e.time, None) if "rounded" in name else e for name, e in sides.items()}


def _session(operator, x, constants, attributes, result, threads):
    import onnxruntime
    from onnx import helper, numpy_helper

    def described(name, array):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, array.shape)

    given = [numpy_helper.from_array(each, f"c{n}") for n, each in enumerate(constants)]
    node = helper.make_node(operator, ["x", *(each.name for each in given)], ["y"], **attributes)
    graph = helper.make_graph([node], "one", [described("x", x)], [described("y", result)], given)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding, out = session.io_binding(), _placed(result)
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    session.run_with_iobinding(binding)
    return from_python(
        lambda kept=(x, out): session.run_with_iobinding(binding), out.astype("float64")
    )
