import warnings

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import metaschedule as ms


class Model:
    """Builds an ONNX model: `m.Add(x, array)` adds a node, and gives the name of its output."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], [], []

    def input(self, name, *shape, dtype="float32"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def random(self, *shape, scale=1.0):
        return np.asarray(scale * self.rng.uniform(-1, 1, shape), "float32")

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
            given = [each if isinstance(each, str) else self.weight(each) for each in inputs]
            self.nodes.append(helper.make_node(operator, given, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def weight(self, value):
        array = np.asarray(value, "float32" if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def dense(self, x, inputs, outputs):
        return self.Add(
            self.MatMul(x, self.random(inputs, outputs, scale=0.4)), self.random(outputs)
        )

    def conv_bn(self, x, inputs, outputs, kernel, stride=1):
        weight = self.random(outputs, inputs, kernel, kernel, scale=2 / kernel / inputs**0.5)
        y = self.Conv(x, weight, pads=[kernel // 2] * 4, strides=[stride] * 2)
        statistics = [self.random(outputs) for _ in range(3)]
        return self.BatchNormalization(y, *statistics, self.random(outputs) + 1.5)

    def finish(self, *outputs):
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ends, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])

    @staticmethod
    def check(proto, run, **inputs):
        expected = ReferenceEvaluator(proto).run(None, inputs)
        for result, wanted in zip(run(**inputs), expected, strict=True):
            scale = max(np.abs(wanted).max(initial=0), 1)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-4 * scale, strict=True)


@pytest.fixture
def model():
    return Model


@pytest.fixture
def untuned():
    def compile_quietly(graph):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* run untuned")
            return ms.compile(graph)

    return compile_quietly


@pytest.fixture
def encoder():
    """Two transformer layers as PyTorch exports them, shape arithmetic and all."""
    m = Model()
    ids, mask = (m.input(name, "batch", "length", dtype="int64") for name in ("ids", "mask"))
    batch, length = (m.Unsqueeze(m.Gather(m.Shape(ids), axis), [0]) for axis in (0, 1))
    positions = m.Slice(np.arange(16)[None], [0], length, [1])
    x = m.Add(m.Gather(m.random(11, 8), ids), m.Gather(m.random(16, 8), positions))
    bias = m.Mul(m.Sub(1.0, m.Cast(m.Unsqueeze(mask, [1, 2]), to=1)), -1e30)
    split = m.Concat(batch, length, [2], [-1], axis=0)
    for _ in range(2):
        q, k, v = (
            m.Transpose(m.Reshape(m.dense(x, 8, 8), split), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        shares = m.Softmax(m.Add(m.Div(m.MatMul(q, k), 2.0), bias))
        heads = m.Reshape(m.Transpose(m.MatMul(shares, v), perm=[0, 2, 1, 3]), [0, 0, 8])
        x = m.LayerNormalization(m.Add(m.dense(heads, 8, 8), x), m.random(8), m.random(8))
        wide = m.dense(x, 8, 12)
        gelu = m.Mul(m.Mul(wide, m.Add(m.Erf(m.Div(wide, 2**0.5)), 1.0)), 0.5)
        x = m.LayerNormalization(m.Add(m.dense(gelu, 12, 8), x), m.random(8), m.random(8))
    return m.finish(x)


@pytest.fixture
def tokens():
    def make(batch, length):
        ids = np.random.default_rng(length).integers(0, 11, (batch, length))
        return {"ids": ids, "mask": (np.arange(length) <= length // 2) * np.ones_like(ids)}

    return make


@pytest.fixture
def resnet():
    """A stem, two bottleneck blocks and a classifier."""
    m = Model()
    x = m.Relu(m.conv_bn(m.input("image", "batch", 3, 12, 12), 3, 4, 3))
    x = m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for inputs in (4, 8):
        y = m.Relu(m.conv_bn(m.Relu(m.conv_bn(x, inputs, 5, 1)), 5, 5, 3))
        x = m.Relu(m.Sum(m.conv_bn(y, 5, 8, 1), x if inputs == 8 else m.conv_bn(x, 4, 8, 1)))
    features = m.Flatten(m.GlobalAveragePool(x))
    return m.finish(features, m.Gemm(features, m.random(10, 8), m.random(10), transB=1))
