"""An attribute or an input that is empty, or at its default, means the same as none."""

import numpy as np
import pytest
from onnx import AttributeProto, defs, helper

import metaschedule as ms
from metaschedule.models.onnx.operators import CONVERTERS

NEWEST = min(defs.onnx_opset_version(), 29)
IMAGE, CHANNELS = (1, 2, 4, 4), (2,)
# A tuple is the shape of an input, and anything else a constant. The rest take images.
INPUTS = {
    "BitShift": [np.uint8([8]), np.uint8([1])],
    "BatchNormalization": [IMAGE, *[CHANNELS] * 3, np.array([1e-5, 1.0])],
    "ConstantOfShape": [[2]],
    "Conv": [IMAGE, (2, 2, 3, 3)],
    "ConvTranspose": [IMAGE, (2, 2, 3, 3)],
    "CumSum": [IMAGE, 1],
    "DequantizeLinear": [np.ones(IMAGE, "int8"), np.float32(0.5)],
    "Gather": [IMAGE, [0]],
    "GatherElements": [CHANNELS, [1]],
    "GatherND": [IMAGE, [[0, 1]]],
    "Gemm": [(2, 2)] * 3,
    "GroupNormalization": [IMAGE, CHANNELS, CHANNELS],
    "InstanceNormalization": [IMAGE, CHANNELS, CHANNELS],
    "Mod": [[-7], [3]],
    "OneHot": [[1], 3, [0, 1]],
    "Pad": [IMAGE, [1] * 8],
    "QuantizeLinear": [np.ones(IMAGE, "float32"), np.float32(0.5)],
    "Range": [0, 3, 1],
    "Reshape": [IMAGE, [0, -1]],
    "Resize": [IMAGE, np.float32([]), np.float32([1, 1, 1.5, 2])],
    "ScatterElements": [CHANNELS, [1], (1,)],
    "ScatterND": [CHANNELS, [[1]], (1,)],
    "TopK": [IMAGE, [2]],
}
REQUIRED = {"axes": [0], "axis": 1, "ends": [1], "kernel_shape": [2, 2], "num_groups": 2}
REQUIRED |= {"pads": [1] * 8, "size": 3, "starts": [0], "to": 1}
REQUIRED |= {"direction": "LEFT", "equation": "abcd->a", "k": 2}
EMPTY = {AttributeProto.STRING: "", AttributeProto.INTS: [], AttributeProto.FLOATS: []}


def versions(operator):
    first = 11 if operator == "Resize" else 7
    found = {}
    for opset in range(first, NEWEST + 1):
        if defs.has(operator, opset):
            schema = defs.get_schema(operator, opset)
            found.setdefault(schema.since_version, (opset, schema))
    return [(opset, schema) for opset, schema in found.values() if schema.attributes]


def result(m, schema, attributes):
    feed, names = {}, []
    for each in INPUTS.get(schema.name, [IMAGE] * schema.min_input)[: schema.max_input]:
        if isinstance(each, tuple):
            names.append(m.input(f"x{len(feed)}", *each, dtype="float64"))
            feed[names[-1]] = m.rng.uniform(-2, 2, each)
        else:
            names.append(each)
    required = {name: REQUIRED[name] for name, a in schema.attributes.items() if a.required}
    y = getattr(m, schema.name)(*names, **required)
    m.nodes[-1].attribute.extend(attributes)
    return ms.from_onnx(m.finish(y)).evaluate(**feed)[0]


@pytest.mark.parametrize("operator", [n for n in CONVERTERS if versions(n) and n != "Constant"])
def test_every_attribute_of_every_version_written_out(model, operator):
    for opset, schema in versions(operator):
        optional = [each for each in schema.attributes.values() if not each.required]
        defaults = [each.default_value for each in optional if each.default_value.type]
        empty = [
            helper.make_attribute(each.name, EMPTY[int(each.type)], attr_type=int(each.type))
            for each in optional
            if int(each.type) in EMPTY
        ]
        wanted = result(model(opset), schema, [])
        for written in filter(None, (defaults, empty)):
            found = result(model(opset), schema, written)
            np.testing.assert_array_equal(found, wanted, f"opset {opset}", strict=True)


def test_convolutions_without_padding(model):
    m = model()
    x, w = m.input("x", 1, 1, 4), np.ones((1, 1, 2), "float32")
    outputs = [m.Conv(x, w, auto_pad=""), m.Conv(x, w, auto_pad="VALID", pads=[1, 1])]
    results = ms.from_onnx(m.finish(*outputs)).evaluate(x=np.float32([[[1, 2, 3, 4]]]))
    assert [each.ravel().tolist() for each in results] == [[3, 5, 7]] * 2


def test_empty_inputs_outputs_and_constants(model):
    m, nothing = model(opset=18), np.float32([])
    x, ones = m.input("x", 1, 2), np.ones(2, "float32")
    inverse = m.LayerNormalization(x, ones, "", epsilon=0.0, outputs=3)[2]
    m.nodes[-1].output[1] = ""  # and an input of that name is still left out
    same = m.BatchNormalization(x, ones, ones, ones, ones, epsilon=0.0, outputs=3)[0]
    m.nodes[-1].output[1:] = ["", ""]
    no_shape = m.Constant()
    m.nodes[-1].attribute.append(
        helper.make_attribute("value_ints", [], attr_type=AttributeProto.INTS)
    )
    outputs = [m.Reshape(inverse, no_shape), same, m.Clip(x, "", 2.0), m.Clip(x, nothing, 2.0)]
    outputs.append(m.Pad(x, [0, 1, 0, 0], nothing, np.int64([])))
    results = ms.from_onnx(m.finish(*outputs)).evaluate(x=np.float32([[-1, 3]]))
    assert [e.tolist() for e in results] == [0.5, [[-1, 3]], [[-1, 2]], [[-1, 2]], [[0, -1, 3]]]


def test_values_that_mean_nothing_are_named(model):
    m = model(opset=23)
    x, w = m.input("x", *IMAGE), m.random(2, 2, 1, 1)
    outputs = [m.Conv(x, w, auto_pad="SAME"), m.ConvTranspose(x, w, auto_pad="SAME")]
    outputs += [m.Gelu(x, approximate="fast"), m.MaxPool(x), m.Clip(x, m.random(2))]
    outputs += [m.Flatten(x, axis=5)]
    with pytest.raises(ms.WorkloadError) as caught:
        ms.from_onnx(m.finish(*outputs))
    assert str(caught.value).splitlines()[1:] == [
        "  Clip: the shape (2,) where one number belongs",
        "  Conv: auto_pad 'SAME'",
        "  ConvTranspose: auto_pad 'SAME'",
        "  Flatten: the axes [5] of 4 dimensions",
        "  Gelu: the approximation 'fast'",
        "  MaxPool: invalid, since the attribute kernel_shape is missing",
    ]


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_norm_scales_groups_and_later_channels(model, opset, count):
    m = model(opset)
    scale, bias, x = m.random(count), m.random(count), m.random(3, 6, 5)
    y = m.GroupNormalization(m.input("x", "n", 6, 5), scale, bias, num_groups=2)
    groups = x.reshape(3, 2, 15)
    groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    wanted = groups.reshape(3, count, -1) * scale[:, None] + bias[:, None]
    (found,) = ms.from_onnx(m.finish(y), {"n": (1, 4)}).evaluate(x=x)
    np.testing.assert_allclose(found, wanted.reshape(x.shape), atol=1e-6, strict=True)


def test_attention_with_a_zero_scale_a_precision_and_a_mask_of_integers(model):
    m = model(opset=23)
    x, mask = m.input("x", *IMAGE), m.rng.integers(-2, 2, (4, 4))
    outputs = [m.Attention(x, x, x, mask, scale=0.0, softmax_precision=code) for code in (1, 11)]
    data, shares = m.random(*IMAGE), np.exp(mask) / np.exp(mask).sum(1, keepdims=True)
    for found in ms.from_onnx(m.finish(*outputs)).evaluate(x=data):
        np.testing.assert_allclose(found, np.float32(shares @ data), atol=1e-6, strict=True)


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(("opset", "axes"), [(7, (1, 2, 3)), (12, (1, 2, 3)), (13, 3)])
def test_the_default_axes_of_softmax(model, operator, opset, axes):
    m = model(opset)
    y, x = getattr(m, operator)(m.input("x", *IMAGE)), m.random(*IMAGE)
    shares = np.exp(x) / np.exp(x).sum(axes, keepdims=True)
    (found,) = ms.from_onnx(m.finish(y)).evaluate(x=x)
    np.testing.assert_allclose(found, shares if operator == "Softmax" else np.log(shares), 1e-5)
