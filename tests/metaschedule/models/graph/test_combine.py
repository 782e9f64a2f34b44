from types import SimpleNamespace

import pytest

import metaschedule as ms


def shapes(graph):
    """The shapes of the constants of each kernel that has any, and how often it runs."""
    found = {
        tuple(i.shape for i in w.args_info if i.name in w._program.constants): count
        for w, count in graph.tasks().items()
    }
    return {key: count for key, count in found.items() if key}


def branches(m, widths, activations):
    x = m.input("x", "n", 4)
    ends = [getattr(m, name)(m.dense(x, 4, width)) for width, name in zip(widths, activations)]
    proto = m.finish(*ends)
    return proto, ms.from_onnx(proto, {"n": (1, 8)})


@pytest.mark.parametrize(
    ("widths", "options", "expected"),
    [
        ((2, 3, 5), {}, {((4, 10), (10,)): 1}),
        ((5, 5, 5), {"to_batch": True}, {((3, 4, 5), (3, 5)): 1}),
        ((5, 5), {}, {((4, 5), (5,)): 2}),
        ((5, 5), {"min_branches": 2}, {((4, 10), (10,)): 1}),
        ((5, 2, 5, 5), {"to_batch": True}, {((3, 4, 5), (3, 5)): 1, ((4, 2), (2,)): 1}),
    ],
)
def test_dense_layers_that_share_an_input_become_one(model, widths, options, expected):
    m = model()
    proto, graph = branches(m, widths, ["Relu"] * 4)
    graph = ms.combine_parallel_dense(graph, **options)
    assert shapes(graph) == expected
    assert all("max(" in str(w) for w in graph.tasks() if w._program.constants)
    model.check(proto, graph.evaluate, x=m.random(3, 4))


@pytest.mark.parametrize("to_batch", [False, True])
def test_only_the_bias_comes_along_when_activations_differ(model, to_batch):
    m = model()
    proto, graph = branches(m, (3, 3, 3), ["Relu", "Tanh", "Sigmoid"])
    graph = ms.combine_parallel_dense(graph, to_batch=to_batch)
    assert shapes(graph) == {((3, 4, 3), (3, 3)) if to_batch else ((4, 9), (9,)): 1}
    model.check(proto, graph.evaluate, x=m.random(2, 4))


def test_branches_that_meet_in_one_expression(model):
    m = model()
    x = m.input("x", 3, 4)
    gate, up, skip = (m.MatMul(x, m.random(4, 5)) for _ in range(3))
    proto = m.finish(m.Add(m.Mul(m.Sigmoid(gate), up), skip))
    graph = ms.from_onnx(proto)
    assert shapes(graph) == {((4, 15),): 1}
    model.check(proto, graph.evaluate, x=m.random(3, 4))


def test_the_general_form_batches_any_kind(model):
    m = model()
    x = m.input("x", 1, 2, 5, 5)
    convolutions = [m.Relu(m.conv_bn(x, 2, 4, 3)) for _ in range(3)]
    proto = m.finish(*convolutions, *[m.MatMul(x, m.input(name, 5, 6)) for name in "abc"])
    inputs = {"x": m.random(1, 2, 5, 5)} | {name: m.random(5, 6) for name in "abc"}
    graph = ms.from_onnx(proto)
    for kind, convs, products in (("Conv", 1, 3), ("matmul", 3, 1), (None, 1, 1)):
        combined = ms.combine_parallel(graph, kind)
        counts = {w.name: count for w, count in combined.tasks().items()}
        assert (counts["conv_relu"], counts["matmul"]) == (convs, products)
        model.check(proto, combined.evaluate, **inputs)


def test_bad_options_are_named(resnet):
    graph = ms.from_onnx(resnet, {"batch": 1})
    with pytest.raises(ms.ArgumentError, match="Did you mean 'concat'"):
        graph.combined("concta")
    with pytest.raises(ms.ArgumentError, match="at least 2"):
        ms.combine_parallel_dense(graph, min_branches=1)
    with pytest.raises(ms.ArgumentError, match="Did you mean 'conv'"):
        ms.combine_parallel(graph, "conv2")


@pytest.mark.parametrize("fastest", ["none", "concat", "batch"])
def test_auto_stores_the_fastest_form_for_compiling(model, encoder, tokens, fastest, tmp_path):
    graph, target = ms.from_onnx(encoder, {"batch": 1, "length": 6}), ms.Target()
    wanted = graph.combined(fastest).tasks()
    model.check(encoder, graph.combined(fastest).evaluate, **tokens(1, 6))

    def tune(workloads, trials):
        times = {w: SimpleNamespace(seconds=1 if w in wanted else 99) for w in workloads}
        return SimpleNamespace(tasks=[SimpleNamespace(workload=w, best=times[w]) for w in times])

    auto = graph.combined("auto")
    with ms.Database(tmp_path / "tuning.db") as database:
        assert auto._resolve(database, target, tune).tasks() == wanted
    with ms.Database(tmp_path / "tuning.db") as database:
        assert graph._resolve(database, target).tasks() == wanted
        assert auto._resolve(database, target, pytest.fail).tasks() == wanted  # not measured again
        apart = graph.combined("none")
        assert apart._resolve(database, target).tasks() == apart.tasks()
