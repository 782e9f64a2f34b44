"""TVM, PyTorch and NumPy as sides to time. Each function runs in a host of its own.

`kind` names an operator, `options` has its stride, padding and the like, and `shapes` those of its
arguments, in our layout: channels last, and weights as (kernel..., in / groups, out).
"""

import importlib.metadata

import numpy as np

from experiments.harness.turns import Side, aligned, arguments, from_python


def version(distribution):
    return importlib.metadata.version(distribution)


def tvm_sides(library, shapes):
    import tvm

    inputs, output = arguments(shapes)
    module = tvm.runtime.load_module(str(library))
    tensors = [tvm.runtime.from_dlpack(each) for each in (*inputs, output)]
    module["main"](*tensors)

    def time(calls):
        return module.time_evaluator("main", tvm.cpu(), number=calls, repeat=1)(*tensors).mean

    return {"tvm": Side(time, output.copy())}


def numpy_sides(kind, options, shapes):
    """Ways to write the operator in NumPy, which has no convolutions."""
    inputs, out = arguments(shapes)
    x, y = inputs[0], inputs[-1]
    ways = {}
    if kind == "matmul":
        y = y.mT if options.get("b_t") else y
        ways["matmul"] = lambda: np.matmul(x, y, out=out)
        if x.ndim == 2:
            ways["dot"] = lambda: np.dot(x, y, out=out)
    elif kind == "scores":
        query, key = x.transpose(0, 2, 1, 3), y.transpose(0, 2, 3, 1)
        dense_query, dense_key = _copy(query), _copy(key)
        ways["strided"] = lambda: np.matmul(query, key, out=out)
        ways["contiguous"] = lambda: np.matmul(dense_query, dense_key, out=out)
    elif kind == "norm":
        flat = x.ravel()
        ways["dot"] = lambda: np.sqrt(flat.dot(flat), out=out)
    elif kind == "softmax":

        def softmax():
            np.exp(np.subtract(x, x.max(axis=1, keepdims=True), out=out), out=out)
            return np.multiply(out, 1 / out.sum(axis=1, keepdims=True), out=out)

        ways["in place"] = softmax
    return {f"numpy {name}": from_python(way, way().copy()) for name, way in ways.items()}


def torch_sides(kind, options, shapes):
    """Ways to write the operator in eager PyTorch. Layouts are changed outside the timed call."""
    import torch

    torch.set_grad_enabled(False)
    arrays, output = arguments(shapes)
    ways = torch_ways(kind, options, list(map(torch.from_numpy, arrays)), torch.from_numpy(output))

    def result_of(way):
        return in_our_layout(kind, way().to_dense()).numpy().reshape(output.shape).copy()

    return {f"torch {name}": from_python(way, result_of(way)) for name, way in ways.items()}


def in_our_layout(kind, result):
    return result.movedim(1, -1) if "conv" in kind else result


def torch_ways(kind, options, inputs, out):
    """On the device of the tensors given."""
    import torch

    x, y = inputs[0], inputs[-1]
    if kind == "matmul":
        product = torch.mm if x.dim() == 2 else torch.bmm
        ways = {"mm": lambda: product(x, y, out=out)}
        if y.shape[-1] == 1:
            vector, result = y[:, 0], out[:, 0]
            ways["mv"] = lambda: torch.mv(x, vector, out=result)
    elif kind == "scores":
        query, key, result = x[0].permute(1, 0, 2), y[0].permute(1, 2, 0), out[0]
        dense_query, dense_key = _tensor(query), _tensor(key)
        ways = {
            "strided": lambda: torch.bmm(query, key, out=result),
            "contiguous": lambda: torch.bmm(dense_query, dense_key, out=result),
        }
    elif kind == "norm":
        flat = x.flatten()
        ways = {
            "vector_norm": lambda: torch.linalg.vector_norm(flat),
            "dot": lambda: torch.dot(flat, flat).sqrt_(),
        }
    elif kind == "softmax":
        ways = {"softmax": lambda: torch.softmax(x, 1, out=out)}
    elif kind == "layer norm":
        ways = {"layer_norm": lambda: torch.nn.functional.layer_norm(x, x.shape[1:], *inputs[1:])}
    else:
        ways = _convolutions(kind, options, *inputs)
    return ways


def _convolutions(kind, options, data, weight, *epilogue):
    """The convolution with channels first, channels last, and on oneDNN's own tensors."""
    import torch

    options = dict(options)
    if kind == "depthwise conv":
        weight, options["groups"] = weight[0, :, :, None], data.shape[-1]
    if data.dim() == 3:  # only two and three dimensions have a channels-last form
        data, weight = data[:, None], weight[None]
        options |= {"stride": (1, options["stride"]), "padding": (0, options["padding"])}
    transposed = kind == "transposed conv"
    data, weight = data.movedim(-1, 1), weight.movedim((-2, -1), (0, 1) if transposed else (1, 0))
    function = getattr(torch, f"conv{'_transpose' * transposed}{data.dim() - 2}d")

    def last(tensor):
        return _tensor(tensor.movedim(1, -1)).movedim(-1, 1)

    def way(x, w):
        if not epilogue:
            return lambda: function(x, w, **options)
        bias, offset, scale = epilogue[0], *(each[:, None, None] for each in epilogue[1:])

        def with_epilogue():
            y = function(x, w, bias, **options)
            return torch.addcmul(offset, y, scale, out=y).relu_()

        return with_epilogue

    ways = {
        "channels first": way(_tensor(data), _tensor(weight)),
        "channels last": way(last(data), last(weight)),
    }
    if torch.backends.mkldnn.is_available() and not (epilogue or transposed or data.is_cuda):
        ways["oneDNN tensors"] = way(_tensor(data).to_mkldnn(), _tensor(weight).to_mkldnn())
    return ways


def _copy(array):
    result = aligned(array.shape)
    result[...] = array
    return result


def _tensor(view):
    import torch

    return view.contiguous() if view.is_cuda else torch.from_numpy(_copy(view.numpy()))
