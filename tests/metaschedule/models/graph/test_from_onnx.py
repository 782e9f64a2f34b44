import numpy as np
import onnx
import pytest

import metaschedule as ms
from metaschedule import te


@pytest.mark.parametrize("batch", [1, (1, 3)])
def test_an_encoder_with_symbolic_sizes(model, encoder, tokens, batch):
    graph = ms.from_onnx(encoder, {"batch": batch, "length": (2, 12)})
    for length in (1, 5, 16):
        model.check(encoder, graph.evaluate, **tokens(1 if batch == 1 else 2, length))
    # Embedding, mask, and for each layer: QKV, scores, softmax, heads, three dense and two norms.
    assert sorted(graph.tasks().values()) == [1, 1, 2, 2, 2, 2, 2, 4]
    with pytest.raises(ms.ArgumentError, match=r"cannot run at .*length = 17"):
        graph.evaluate(**tokens(1, 17))


def test_a_cnn_runs_channels_last_with_batch_norm_folded(model, resnet):
    graph = ms.from_onnx(resnet, {"batch": 1})
    model.check(resnet, graph.evaluate, image=model().random(1, 3, 12, 12))
    shapes = {tuple(info.shape for info in w.args_info): n for w, n in graph.tasks().items()}
    assert shapes[(6, 6, 5), (3, 3, 5, 5), (5,), (6, 6, 5)] == 2
    assert shapes[(36, 5), (5, 8), (8,), (36, 8), (36, 8)] == 2  # 1×1, with its residual
    assert sum(shapes.values()) == 11


def test_all_that_is_unsupported_is_in_one_error(model):
    m = model()
    x = m.input("x", 2, 3)
    y = m.Add(m.Asin(m.Asin(x)), m.Relu(x, leak=0.1))
    m.Det(x)  # leads to no output
    proto = m.finish(m.Mine(y, domain="my.ops"), m.Cast(x, to=13), m.Reshape(x, m.Cast(x, to=7)))
    with pytest.raises(ms.WorkloadError) as caught:
        ms.from_onnx(proto)
    assert str(caught.value).splitlines()[1:] == [
        "  Asin (2 times)",
        "  Cast: type uint64",
        "  Relu: the attribute leak",
        "  Reshape: a shape or a parameter that depends on data",
        "  my.ops.Mine",
    ]


def test_old_opsets_take_attributes_and_flatten_the_softmax(model):
    m = model(opset=9)
    x = m.Slice(m.Unsqueeze(m.input("x", 3, 5), axes=[0]), starts=[1], ends=[99], axes=[2])
    x = m.Pad(m.Clip(x, min=-0.5, max=0.5), pads=[0, 1, 0, 0, 0, 0], value=0.25)
    data = m.random(3, 5)
    exp = np.exp(np.pad(data[:, 1:].clip(-0.5, 0.5), [(1, 0), (0, 0)], constant_values=0.25))
    (result,) = ms.from_onnx(m.finish(m.Softmax(x))).evaluate(x=data)
    np.testing.assert_allclose(result, exp[None] / exp.sum(), rtol=1e-5)


def test_shape_arithmetic_over_symbolic_sizes(model):
    m = model()
    x = m.input("x", "n", "seq len", 6)
    shape = m.Shape(x)
    rows = m.Reshape(m.dense(m.Reshape(x, [-1, 6]), 6, 6), shape)
    wanted = m.Concat(m.Slice(shape, [0], [2]), [-1], axis=0)
    last = m.Expand(m.Slice(x, [-1], [2**63 - 1], [1]), m.Where(m.Equal(wanted, -1), 1, wanted))
    steps = m.Cast(m.Range(0, m.Div(m.Mul(m.Gather(shape, 1), 4), 2), 2), to=1)
    mean = m.ReduceMean(x, axes=[1], keepdims=0)
    proto = m.finish(rows, last, steps, shape, mean, m.Not(m.Equal(shape, 6)), x)
    proto.graph.output[5].type.tensor_type.elem_type = onnx.TensorProto.BOOL
    graph = ms.from_onnx(proto, {"n": [1, 4], "seq len": te.var("t", 1, 9)})
    for sizes in ((1, 1), (3, 6)):
        model.check(proto, graph.evaluate, x=m.random(*sizes, 6))
    with pytest.raises(ms.ArgumentError, match="n must be at least 1"):
        graph.evaluate(x=m.random(0, 2, 6))


def test_an_image_of_any_size_is_upsampled(model):
    m = model()
    x = m.conv_bn(m.input("x", 1, 2, "h", "w"), 2, 3, 3, stride=2)
    proto = m.finish(m.Resize(x, "", np.array([1, 1, 2, 3], "float32")))
    graph = ms.from_onnx(proto, {"h": (4, 9), "w": (4, 9)})
    model.check(proto, graph.evaluate, x=m.random(1, 2, 7, 4))


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"batch": 1}, "give a size or a range .* length"),
        ({"batch": 1, "lenght": 4}, "Did you mean 'length'"),
        ({"batch": 0, "length": 4}, "batch takes a positive whole number"),
        ({"batch": 1, "length": "8..128"}, "length takes a positive whole number"),
        ({"batch": 1, "length": (9, 2)}, "low <= high"),
        ({"batch": 1, "length": 17}, "the sizes 17 and 16 must be equal"),
    ],
)
def test_bad_dimensions_are_named(encoder, dims, message):
    with pytest.raises(ms.MetaScheduleError, match=message):
        ms.from_onnx(encoder, dims)


def test_files_with_their_weights_beside_them(model, resnet, tmp_path):
    path, whole = tmp_path / "my model.onnx", onnx.ModelProto()
    whole.CopyFrom(resnet)
    onnx.save(resnet, path, save_as_external_data=True, location="weights", size_threshold=0)
    graph = ms.from_onnx(path, {"batch": 1})
    assert graph.name == "my model"
    model.check(whole, graph.evaluate, image=model().random(1, 3, 12, 12))
    (tmp_path / "weights").unlink()
    with pytest.raises(ms.FormatError, match="weights"):
        ms.from_onnx(path, {"batch": 1})


def test_damaged_files_are_refused(resnet, tmp_path):
    path, whole = tmp_path / "model.onnx", resnet.SerializeToString()
    with pytest.raises(ms.ArgumentError, match="cannot read"):
        ms.from_onnx(path)
    for content in (b"", whole[: len(whole) // 2], b"version https://git-lfs.github.com/spec/v1"):
        path.write_bytes(content)
        with pytest.raises(ms.FormatError, match="ONNX model"):
            ms.from_onnx(path)


def random_network(m):
    """Layers, views and branches over images, which all the passes have to get through."""
    rng = m.rng
    pool = [(m.input("x", 2, 4, 4, 6), (2, 4, 4, 6))]

    def layer(x, shape):
        n, c, h, w = shape
        alike = [name for name, other in pool if other == shape]
        order = rng.permutation(4)
        return [
            lambda: (m.conv_bn(x, c, 4, int(rng.choice([1, 3]))), (n, 4, h, w)),
            lambda: (m.conv_bn(x, c, c, 1), shape),
            lambda: (m.Conv(x, m.random(c, 1, 3, 3), group=c, pads=[1] * 4), shape),
            lambda: (m.dense(x, w, 6), (n, c, h, 6)),
            lambda: (m.dense(x, w, w), shape),
            lambda: (m.Tanh(x), shape),
            lambda: (m.Mul(x, m.random(*[rng.choice([1, each]) for each in shape])), shape),
            lambda: (m.Sub(m.random(w), m.Div(x, 3.0)), shape),
            lambda: (m.Add(x, str(rng.choice(alike))), shape),
            lambda: (m.Mul(x, m.Sigmoid(x)), shape),
            lambda: (m.Softmax(x, axis=int(order[0])), shape),
            lambda: (m.Sub(x, m.ReduceMax(x, axes=order[:2].tolist())), shape),
            lambda: (m.Transpose(x, perm=order.tolist()), tuple(shape[p] for p in order)),
            lambda: (m.Reshape(x, [shape[p] for p in order]), tuple(shape[p] for p in order)),
            lambda: (m.Reshape(x, [n, 1, c * h, w]), (n, 1, c * h, w)),
            lambda: (m.Concat(x, str(rng.choice(alike)), axis=1), (n, 2 * c, h, w)),
            lambda: (m.Slice(x, [-1], [-99], [2], [-2]), (n, c, (h + 1) // 2, w)),
            lambda: (m.Gather(x, [-1, 0], axis=3), (n, c, h, 2)),
            lambda: (m.MatMul(x, m.Transpose(x, perm=[0, 1, 3, 2])), (n, c, h, h)),
        ][rng.integers(19)]

    for _ in range(12):
        make = layer(*pool[max(len(pool) - rng.geometric(0.6), 0)])
        pool += [make() for _ in range(rng.choice([1, 1, 1, 2]))]
    read = {name for node in m.nodes for name in node.input}
    return m.finish(*[name for name, _ in pool if name not in read or rng.random() < 0.1])


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_keep_their_values(model, seed):
    m = model(seed=seed)
    proto = random_network(m)
    graph = ms.from_onnx(proto).combined(["none", "concat", "batch"][seed % 3], 2)
    graph = ms.combine_parallel(graph, min_branches=2) if seed % 2 else graph
    model.check(proto, graph.evaluate, x=m.random(2, 4, 4, 6))
