"""The kernels of `sweep.py`, each as our program and as the calls of three libraries."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes  # noqa: F401 - gives NumPy the type bfloat16
import numpy as np

import metaschedule as ms
from experiments.harness.turns import from_python
from experiments.models.graphs import session_of
from metaschedule import ops, te
from metaschedule.compiler.measurement.inputs import make_inputs

BAG = 16  # rows that an embedding bag sums


class Case(NamedTuple):
    """`make(n)` is the workload. The rivals are Python and ONNX text over its inputs a, b and c."""

    make: Callable[[int], ms.Workload]
    numpy: str | None
    torch: str | None
    onnx: str | None
    positive: bool = False


def program(inputs, shape, body):
    """`inputs` are pairs of a shape and a type, and `body` takes their tensors and the indices."""
    tensors = [te.placeholder(own, dtype, name) for (own, dtype), name in zip(inputs, "abc")]
    return ms.Workload(tensors, [te.compute(shape, lambda *at: body(*tensors, *at), "y")])


def mapped(function, dtype="float32", count=1):
    def body(*arguments):
        return function(*(each[arguments[count:]] for each in arguments[:count]))

    return lambda n: program([((n, n), dtype)] * count, (n, n), body)


def unary(name, dtype="float32", positive=False):
    numpy = f"np.{name}(a)" if hasattr(np, name) else None
    onnx = f"y = {name.title()}(a)" if name not in ("expm1", "log1p") else None
    return Case(mapped(getattr(te, name), dtype), numpy, f"torch.{name}(a)", onnx, positive)


def binary(sign, name, dtype, positive=False):
    function = eval(f"lambda a, b: a {sign} b")
    text = f"a {sign} b"
    return Case(mapped(function, dtype, 2), text, text, name and f"y = {name}(a, b)", positive)


def power(dtype):
    return Case(mapped(te.power, dtype, 2), "a ** b", "a ** b", "y = Pow(a, b)", True)


def cast(source, goal, code):
    make = mapped(lambda a: a.astype(goal), source)
    return Case(make, f"a.astype('{goal}')", f"a.to(torch.{goal})", f"y = Cast<to={code}>(a)")


def reduced(name, axis, dtype="float32"):
    def make(n):
        k, reducer = te.reduce_axis(n), getattr(te, name)
        return program(
            [((n, n), dtype)], (n,), lambda a, i: reducer(a[i, k] if axis else a[k, i], axis=k)
        )

    torch = f"a.{name if name == 'sum' else 'a' + name}({axis})"
    onnx = f"axes = Constant<value_ints=[{axis}]>() y = Reduce{name.title()}<keepdims=0>(a, axes)"
    return Case(make, f"a.{name}({axis})", torch, onnx)


def moved(shape, body, numpy, torch, onnx, dtype="float32"):
    return Case(lambda n: program([((n, n), dtype)], shape(n), body(n)), numpy, torch, onnx)


def transposed(dtype):
    calls = "a.T.copy()", "a.T.contiguous()", "y = Transpose(a)"
    return moved(lambda n: (n, n), lambda n: lambda a, i, j: a[j, i], *calls, dtype)


def product(dtype, numpy=True):
    def make(n):
        return ops.matmul(n // 2, n // 2, n // 2, dtype=dtype)

    return Case(make, "a @ b" if numpy else None, "a @ b", "y = MatMul(a, b)")


def ints(**values):
    return " ".join(f"{name} = Constant<value_ints={own}>()" for name, own in values.items())


def total(n):
    i, j = te.reduce_axis(n), te.reduce_axis(n)
    return program([((n, n), "float32")], (1,), lambda a, _: te.sum(a[i, j], [i, j]))


def down_columns(n):
    a = te.placeholder((n, n), name="a")
    return ms.Workload([a], [te.cumsum(a, 0)])


def embedding_bag(n):
    k = te.reduce_axis(BAG)
    inputs = [((16 * n, 64), "float32"), ((n, BAG), "int64")]
    return program(inputs, (n, 64), lambda a, b, i, j: te.sum(a[b[i, k], j], k))


def gathered_rows(n):
    inputs = [((4 * n, n), "float32"), ((n,), "int64")]
    return program(inputs, (n, n), lambda a, b, i, j: a[b[i], j])


def looked_up(n):
    inputs = [((4096,), "float32"), ((n, n), "int64")]
    return program(inputs, (n, n), lambda a, b, i, j: a[b[i, j]])


def with_bias(n):
    inputs = [((n, n), "float32"), ((n,), "float32")]
    return program(inputs, (n, n), lambda a, b, i, j: a[i, j] + b[j])


def joined(n):
    def body(a, b, i, j):
        return te.if_then_else(j < n, a[i, j], b[i, j - n])

    return program([((n, n), "float32")] * 2, (n, 2 * n), body)


def padded(n):
    def body(a, i, j):
        return te.if_then_else(te.all(i >= 1, i <= n, j >= 1, j <= n), a[i - 1, j - 1], 0)

    return body


def planes(n):
    inputs = [((n, n, 3), "uint8")]
    return program(inputs, (3, n, n), lambda a, c, i, j: a[i, j, c].astype("float32"))


_SLICE = "first = Constant<value_ints={}>() " + "{} y = Slice(a, first, last, axes, steps)"
_STENCIL = "a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]"
_NORM = "(a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) * b + c"
_PRODUCT = "a @ b", "a @ b", "y = MatMul(a, b)"
CASES = {
    "add": binary("+", "Add", "float32"),
    "divide": binary("/", "Div", "float32", True),
    "add a row": Case(with_bias, "a + b", "a + b", "y = Add(a, b)"),
    "ReLU": Case(mapped(lambda a: te.max(a, 0)), "np.maximum(a, 0)", "a.relu()", "y = Relu(a)"),
    "select": Case(
        mapped(lambda a, b: te.if_then_else(a > 0, a, b), count=2),
        "np.where(a > 0, a, b)", "torch.where(a > 0, a, b)",
        "zero = Constant<value_float=0.0>() test = Greater(a, zero) y = Where(test, a, b)",
    ),
    **{name: unary(name) for name in ("exp", "expm1", "tanh", "erf", "sigmoid", "sin", "round")},
    **{name: unary(name, positive=True) for name in ("log", "log1p", "sqrt")},
    "power": power("float32"),
    "add, float64": binary("+", "Add", "float64"),
    **{f"{name}, float64": unary(name, "float64") for name in ("exp", "tanh", "erf", "cos")},
    "log, float64": unary("log", "float64", True),
    "power, float64": power("float64"),
    "add, float16": binary("+", "Add", "float16"),
    "multiply, bfloat16": binary("*", None, "bfloat16"),
    "add, int64": binary("+", "Add", "int64"),
    "multiply, int16": binary("*", "Mul", "int16"),
    "exclusive or, uint8": binary("^", "BitwiseXor", "uint8"),
    "divide, int32": binary("//", "Div", "int32", True),
    "float32 to int8": cast("float32", "int8", 3),
    "float32 to int32": cast("float32", "int32", 6),
    "float32 to float16": cast("float32", "float16", 10),
    "int64 to float32": cast("int64", "float32", 1),
    "sum of rows": reduced("sum", 1),
    "sum of columns": reduced("sum", 0),
    "sum of rows, float64": reduced("sum", 1, "float64"),
    "sum of all": Case(total, "a.sum()", "a.sum()", "y = ReduceSum(a)"),
    "maximum of rows": reduced("max", 1),
    "minimum of columns, int8": reduced("min", 0, "int8"),
    "argmax": Case(
        lambda n: ops.argmax(n, n), "a.argmax(1)", "a.argmax(1)", "y = ArgMax<axis=1>(a)"
    ),
    "softmax": Case(lambda n: ops.softmax(n, n), None, "a.softmax(1)", "y = Softmax(a)"),
    "layer norm": Case(
        lambda n: ops.layer_norm(n, n), _NORM, "torch.layer_norm(a, b.shape, b, c)",
        "y = LayerNormalization(a, b, c)",
    ),
    "running totals of rows": Case(
        lambda n: ops.cumsum(n, n), "a.cumsum(1)", "a.cumsum(1)",
        "axis = Constant<value_int=1>() y = CumSum(a, axis)",
    ),
    "running totals of columns": Case(
        down_columns, "a.cumsum(0)", "a.cumsum(0)",
        "axis = Constant<value_int=0>() y = CumSum(a, axis)",
    ),
    "transpose": transposed("float32"),
    "transpose, uint8": transposed("uint8"),
    "transpose, float64": transposed("float64"),
    "every other column": moved(
        lambda n: (n, n // 2), lambda n: lambda a, i, j: a[i, 2 * j],
        "a[:, ::2].copy()", "a[:, ::2].contiguous()",
        _SLICE.format([0], ints(last=[1 << 30], axes=[1], steps=[2])),
    ),
    "reverse rows": moved(
        lambda n: (n, n), lambda n: lambda a, i, j: a[i, n - 1 - j], "a[:, ::-1].copy()",
        "a.flip(1)", _SLICE.format([-1], ints(last=[-1 << 30], axes=[1], steps=[-1])),
    ),
    "repeat columns": moved(
        lambda n: (n, 2 * n), lambda n: lambda a, i, j: a[i, j // 2],
        "a.repeat(2, 1)", "a.repeat_interleave(2, 1)", None,
    ),
    "pad": moved(
        lambda n: (n + 2, n + 2), padded, "np.pad(a, 1)", "F.pad(a, (1, 1, 1, 1))",
        ints(pads=[1] * 4) + " y = Pad(a, pads)",
    ),
    "stencil": moved(
        lambda n: (n - 2, n - 2),
        lambda n: lambda a, i, j: a[i, j + 1] + a[i + 2, j + 1] + a[i + 1, j] + a[i + 1, j + 2],
        _STENCIL, _STENCIL, None,
    ),
    "concatenate": Case(
        joined, "np.hstack((a, b))", "torch.cat((a, b), 1)", "y = Concat<axis=1>(a, b)"
    ),
    "pixels to planes": Case(
        planes, "a.transpose(2, 0, 1).astype('float32', 'C')",
        "a.permute(2, 0, 1).contiguous().float()",
        "t = Transpose<perm=[2,0,1]>(a) y = Cast<to=1>(t)",
    ),
    "gather rows": Case(gathered_rows, "a.take(b, 0)", "a.index_select(0, b)", "y = Gather(a, b)"),
    "look up": Case(looked_up, "a.take(b)", "a.take(b)", "y = Gather(a, b)"),
    "embedding bag": Case(
        embedding_bag, "a.take(b, 0).sum(1)", "F.embedding_bag(b, a, mode='sum')",
        ints(axes=[1]) + " rows = Gather(a, b) y = ReduceSum(rows, axes)",
    ),
    "matrix times vector": Case(lambda n: ops.matmul(n, 1, n), *_PRODUCT),
    "vector times matrix": Case(lambda n: ops.matmul(1, n, n), *_PRODUCT),
    "product": product("float32"),
    "product, float64": product("float64"),
    "product, float16": product("float16", numpy=False)._replace(torch=None),
    "product, int8": Case(
        product("int8").make, None, "torch._int_mm(a, b)", "y = MatMulInteger(a, b)"
    ),
}  # fmt: skip


def inputs_of(name, n):
    case, workload = CASES[name], CASES[name].make(n)
    inputs = make_inputs(workload)
    if case.positive:
        inputs = [np.abs(each) + (each == 0).astype(each.dtype) for each in inputs]
    return dict(zip("abc", inputs))


def side(function):
    """Every side allocates its result. Results are compared as flat float64."""
    result = function()
    result = result.double() if hasattr(result, "double") else result
    return from_python(function, np.asarray(result, "float64").ravel())


def our_sides(name, n, database):
    workload, inputs = CASES[name].make(n), inputs_of(name, n)
    kernels = {"untuned": ms.build(workload)}
    if database:
        kernels["tuned"] = ms.compile(workload, database)
    call = f"lambda: kernel({', '.join(inputs)})"
    return {key: side(eval(call, inputs | {"kernel": each})) for key, each in kernels.items()}


def numpy_sides(name, n):
    text = CASES[name].numpy
    return {"NumPy": side(eval(f"lambda: {text}", inputs_of(name, n) | {"np": np}))} if text else {}


def torch_sides(name, n):
    import torch

    def tensor(array):
        if array.dtype == "bfloat16":
            return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
        return torch.from_numpy(array)

    scope = {key: tensor(each) for key, each in inputs_of(name, n).items()}
    scope |= {"torch": torch, "F": torch.nn.functional}
    text = CASES[name].torch
    return {"PyTorch": side(eval(f"lambda: {text}", scope))} if text else {}


def onnx_sides(name, n, threads):
    import onnx
    from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Lacking

    if not (text := CASES[name].onnx):
        return {}
    inputs = inputs_of(name, n)
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> g () => (y) {{{text}}}'
    )
    for key, each in inputs.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(each.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(key, dtype, each.shape))
    try:
        session = session_of(model.SerializeToString(), threads)
    except Lacking:
        return {}
    return {"ONNX Runtime": side(lambda: session.run(None, inputs)[0])}
