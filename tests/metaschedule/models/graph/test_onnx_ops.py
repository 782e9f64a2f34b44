"""The node test cases that the onnx package generates, for every operator that we convert."""

import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from node_cases import DISPUTED, agrees, arrays, imported
from onnx.backend.test.case import node as generators

import metaschedule as ms
from metaschedule.models.onnx.operators import CONVERTERS

EXPANDED = {"DynamicQuantizeLinear", "RotaryEmbedding", "Shrink"}
# Without cases: one of another domain, and those that the oldest onnx lacks or has at opset 1.
TESTED = EXPANDED | {name for name in CONVERTERS if onnx.defs.has(name)} - {"Not"}
SPELLINGS = {"batchnorm", "greaterequal", "instancenorm", "lessequal", "rangeop"}
# The reason for which a case may be refused. Any other refusal fails.
REFUSALS = {
    "": [": type ", "the oldest"],
    "Attention": ["its CastLike"],
    "BatchNormalization": ["training"],
    "Dropout": ["training"],
    "Gemm": ["3 dimensions"],
    "Identity": ["type"],
    "MaxPool": ["more outputs"],
    "Mod": ["floats"],
    "Pow": ["exponent"],
    "ScatterElements": ["mean"],
    "ScatterND": ["mean"],
    "Resize": ["mode '", "antialiasing"],
}


@pytest.fixture(scope="module")
def cases():
    wanted = {name.lower() for name in TESTED} | SPELLINGS
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(generators.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{generators.__name__}.{module.name}")
    found = {}
    for case in generators._NodeTestCases:
        if "expanded" not in case.name and case.name not in DISPUTED:
            found.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return found


def passes(case, operator, runner):
    try:
        graph, feed = imported(case)
    except ms.WorkloadError as error:
        reason = str(error).splitlines()[-1]
        assert any(each in reason for each in REFUSALS[""] + REFUSALS.get(operator, [])), case.name
        return False
    for result, wanted in zip(runner(graph)(**feed), arrays(case.data_sets[0][1]), strict=True):
        assert agrees(result, wanted, case), case.name
    return True


@pytest.mark.parametrize("operator", sorted(TESTED))
def test_node_cases(cases, operator):
    assert sum(passes(case, operator, lambda graph: graph.evaluate) for case in cases[operator])


NATIVE = "Attention AveragePool Concat Conv ConvTranspose Div Gather Gemm LRN Pad Slice TopK Where"


@pytest.mark.parametrize("operator", [*NATIVE.split(), "ScatterND"])
def test_a_sample_of_node_cases_through_native_kernels(cases, operator, untuned):
    assert any(passes(case, operator, untuned) for case in reversed(cases[operator]))


@pytest.mark.parametrize("bits", [4, 8])
def test_onnx_runtimes_quantised_product(bits, untuned):
    rng, each = np.random.default_rng(0), 8 // bits
    numbers, zeros = rng.integers(0, 2**bits, (5, 3, 16)), rng.integers(0, 2**bits, (5, 4))
    x, scales = rng.random((2, 1, 40), "float32"), rng.random((5, 3), "float32")

    def packed(values):
        return sum(values[..., n::each] << n * bits for n in range(each)).astype("uint8")

    given = {"w": packed(numbers), "s": scales.ravel(), "z": packed(zeros[:, : 2 + each]).ravel()}
    node = onnx.helper.make_node(
        "MatMulNBits",
        ["x", *given],
        ["y"],
        domain="com.microsoft",
        K=40,
        N=5,
        bits=bits,
        block_size=16,
    )
    ends = [[onnx.helper.make_tensor_value_info(*e)] for e in (("x", 1, x.shape), ("y", 1, None))]
    weights = [onnx.numpy_helper.from_array(value, name) for name, value in given.items()]
    graph = ms.from_onnx(
        onnx.helper.make_model(onnx.helper.make_graph([node], "g", *ends, weights))
    )
    right = ((numbers - zeros[:, :3, None]) * scales[..., None]).reshape(5, 48)[:, :40]
    np.testing.assert_allclose(untuned(graph)(x=x)[0], x @ right.T, 1e-4, 1e-3)
