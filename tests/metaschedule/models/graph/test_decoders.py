"""Decoders with a cache, on a small model that is written as PyTorch exports one."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import metaschedule as ms
from metaschedule.compiler.ir.dtypes import numpy_type
from metaschedule.models.graph import memory, narrowing

pytestmark = pytest.mark.filterwarnings("ignore:.*run untuned")
DIMS = {"batch": 1, "new": (1, 8), "total": "old + new"}


def decoder(m, layers=2):
    """4 heads of width 4 share 2 of keys and values. The mask hides padding."""
    ids = m.input("ids", "batch", "new", dtype="int64")
    mask = m.input("mask", "batch", "total", dtype="int64")
    pasts = [[m.input(f"{e}{n}", "batch", 2, "old", 4) for e in "kv"] for n in range(layers)]
    old, new = m.Gather(m.Shape(pasts[0][0]), 2), m.Gather(m.Shape(ids), 1)
    positions, seen = m.Range(old, m.Add(old, new), 1), m.Range(0, m.Add(old, new), 1)
    causal = m.LessOrEqual(seen, m.Unsqueeze(positions, [1]))
    bias = m.Where(m.And(causal, m.Cast(m.Unsqueeze(mask, [1, 2]), to=9)), 0.0, -3e38)
    x = m.Add(m.Gather(m.random(11, 16), ids), m.Gather(m.random(300, 16), positions))

    def heads(count):
        y = m.Reshape(m.dense(x, 16, 4 * count), [0, 0, count, 4])
        return m.Transpose(y, perm=[0, 2, 1, 3])

    def repeated(y):
        return m.Reshape(m.Expand(m.Unsqueeze(y, [2]), [1, 1, 2, 1, 1]), [0, 4, -1, 4])

    presents = []
    for pair in pasts:
        presents += [m.Concat(each, heads(2), axis=-2) for each in pair]
        k, v = map(repeated, presents[-2:])
        length = m.Shape(k, start=2, end=3)
        flat = m.Transpose(m.Reshape(k, m.Concat([-1], length, [4], axis=0)), perm=[0, 2, 1])
        k = m.Reshape(flat, m.Concat(m.Shape(k, end=2), [4], length, axis=0))
        shares = m.Softmax(m.Add(m.MatMul(m.Mul(heads(4), 0.7), m.Mul(k, 0.7)), bias))
        y = m.MatMul(m.Where(m.IsNaN(shares), 0.0, shares), v)
        x = m.Add(m.dense(m.Reshape(m.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, 16]), 16, 16), x)
    return m.finish(m.dense(x, 16, 11), *map(m.Identity, presents))


class Reference:
    """The model as ONNX runs it, with the cache passed in and out."""

    def __init__(self, proto, batch=1):
        self.evaluator = ReferenceEvaluator(proto)
        self.names = self.evaluator.input_names[2:]
        self.past = [np.zeros((batch, 2, 0, 4), "float32") for _ in self.names]
        self.rng = np.random.default_rng(0)

    def step(self, run, count):
        batch, _, old, _ = self.past[0].shape
        mask = np.tile(np.arange(old + count) % 5 != 3, (batch, 1)).astype("int64")
        inputs = {"ids": self.rng.integers(0, 11, (batch, count)), "mask": mask}
        right, *self.past = self.evaluator.run(None, inputs | dict(zip(self.names, self.past)))
        (found,) = run(**inputs)
        np.testing.assert_allclose(found, right, 1e-4, 1e-4, strict=True)


def with_cache(run, cache):
    return lambda **inputs: run(cache, **inputs)


@pytest.fixture
def proto(model):
    return decoder(model())


@pytest.fixture
def graph(proto):
    return ms.from_onnx(proto, DIMS, past=(0, 32))


@pytest.mark.parametrize("batch", [1, (1, 2)])
def test_one_model_serves_the_prompt_and_each_token(proto, batch):
    graph, rows = ms.from_onnx(proto, DIMS | {"batch": batch}, past=(0, 32)), np.max(batch)
    assert [each.name for each in graph.inputs] == ["ids", "mask"]
    run, reference = ms.compile(graph), Reference(proto, rows)
    cache = run.new_cache()
    for count in (5, 1, 1, 3, 117, 1, 1, 1):  # it outgrows its first room
        reference.step(with_cache(run, cache), count)
    assert len(cache) == 130
    Reference(proto, rows).step(run, 4)
    Reference(proto, rows).step(graph.evaluate, 4)


def test_sequences_are_apart_and_can_go_back(proto, graph):
    run = ms.compile(graph)
    pairs = [(Reference(proto), run.new_cache()) for _ in range(2)]
    for count in (3, 1, 2):
        for more, (reference, cache) in enumerate(pairs):
            reference.step(with_cache(run, cache), count + more)
    reference, cache = pairs[0]
    ids, mask = np.full((1, 1), 11), np.ones((1, 7), "int64")
    assert len(run.profile(cache, ids=ids - 1, mask=mask)) > 1
    with pytest.raises(ms.ArgumentError, match="outside"):
        run(cache, ids=ids, mask=mask)
    reference.step(with_cache(run, cache), 1)  # neither of those has added to it
    cache.truncate(2)
    reference.past = [each[:, :, :2] for each in reference.past]
    reference.step(with_cache(run, cache), 2)


@pytest.mark.parametrize("batch", [1, (1, 2)])
def test_a_step_writes_only_new_rows_and_attention_is_one_task(proto, batch):
    tasks = ms.from_onnx(proto, DIMS | {"batch": batch}, past=(0, 32)).tasks()
    ((attention, count),) = [each for each in tasks.items() if each[0].name == "attention"]
    assert count == 2
    for task in tasks:
        for stage in task._program.stages:
            shape = list(map(str, stage.buffer.shape))
            # Of what is as long as the past, only the mask and the scores are computed.
            assert "past + new" not in shape or "new" in shape or len(shape) <= 1 + (batch != 1)
    assert (
        sum("past" in str(each.shape) for each in attention.args_info if hasattr(each, "shape"))
        == 3
    )


def test_steps_share_their_plans_of_memory(proto, graph, monkeypatch):
    plans, place = [], memory._place
    monkeypatch.setattr(memory, "_place", lambda *given: plans.append(1) or place(*given))
    run = ms.compile(graph)
    cache = run.new_cache()
    for length in range(1, 257):
        run(cache, ids=np.zeros((1, 1), "int64"), mask=np.ones((1, length), "int64"))
    assert len(plans) <= 10


def test_attention_is_tuned_over_both_lengths(proto, tmp_path):
    graph = ms.from_onnx(proto, DIMS | {"new": [1, 4]}, past=[0, 9])
    (task,) = [each for each in graph.tasks() if each.name == "attention"]
    assert {*task.size_names} == {"new", "past"} and len(task.tuning_sizes) == 4
    result = ms.tune(task, 2, tmp_path / "tuning.db", strategy="random", cost_model="random")
    assert [each.status for each in result.records] == ["ok"] * 2


def test_a_decoder_runs_on_the_emulated_gpu(model):
    proto = decoder(model(), layers=1)
    graph = ms.from_onnx(proto, DIMS, past=(0, 32))
    run = ms.compile(graph, target="cuda -arch=sm_90", runtime=ms.Runtime(emulate=True))
    cache, reference = run.new_cache(), Reference(proto)
    for count in (5, 1, 2):
        reference.step(with_cache(run, cache), count)


def test_the_cache_of_onnxs_own_attention(model):
    m = model(opset=23)
    x = m.input("x", 1, 2, "new", 4)
    k, v = (m.input(name, 1, 2, "old", 4) for name in "kv")
    proto = m.finish(*m.Attention(x, x, x, "", k, v, outputs=3))  # both caches take the input
    run, data = ms.compile(ms.from_onnx(proto, {"new": 1}, past=(0, 8))), m.random(1, 2, 4, 4)
    cache = run.new_cache()
    for n in range(4):
        inputs = {"x": data[:, :, n : n + 1], "k": data[:, :, :n], "v": data[:, :, :n]}
        right = ReferenceEvaluator(proto).run(None, inputs)[0]
        np.testing.assert_allclose(run(cache, x=inputs["x"])[0], right, 1e-5, 1e-6, strict=True)


def test_outputs_that_lie_in_the_cache(model):
    m = model()
    new = m.Neg(m.input("x", "new", 3))
    whole = m.Concat(m.input("rows", "old", 3), new, axis=0)
    proto = m.finish(new, m.Reshape(whole, [-1]), whole)
    run, data = ms.compile(ms.from_onnx(proto, {"new": (1, 4)}, past=(0, 8))), m.random(5, 3)
    cache = run.new_cache()
    for start, end in ((0, 2), (2, 5)):
        last, every = run(cache, x=data[start:end])
        assert (last.tolist(), every.tolist()) == (
            (-data[start:end]).tolist(),
            list(-data[:end].ravel()),
        )


def test_bad_calls_are_refused(model, encoder):
    m = model()
    whole = m.Concat(m.input("rows", "batch", "old"), m.input("x", "batch", "new"), axis=1)
    proto = m.finish(m.Mul(whole, m.input("mask", "batch", "total")), whole)
    graph = ms.from_onnx(proto, DIMS | {"batch": (1, 2)}, past=(0, 32))
    run, ones = ms.compile(graph), np.ones((1, 2), "float32")
    cache = run.new_cache()
    run(cache, x=ones, mask=ones)
    for call, message in [
        (lambda: run(cache, x=ones, mask=ones), r"'mask' has the shape .* past = 2"),
        (lambda: run(cache, x=ones.T, mask=np.ones((2, 3), "float32")), "another batch"),
        (lambda: run(ones, mask=ones), "by name"),
        (lambda: ms.compile(graph)(cache, x=ones, mask=ones), "another model's"),
        (lambda: cache.truncate(3), "holds 2 positions"),
        (lambda: ms.from_onnx(proto, DIMS, past=8), r"past takes \(low, high\)"),
        (lambda: ms.from_onnx(proto, DIMS | {"total": "old + nw"}, past=(0, 8)), "'new'"),
    ]:
        with pytest.raises(ms.ArgumentError, match=message):
            call()
    assert len(cache) == 2
    with pytest.raises(ms.WorkloadError, match="has none"):
        ms.from_onnx(encoder, {"batch": 1, "length": 4}, past=(0, 8))


def test_a_cache_that_cannot_stay_in_place_is_refused(model):
    m = model()
    x, rows = m.input("x", "new", 3), m.input("rows", "old", 3)
    proto = m.finish(m.Neg(rows), m.Concat(rows, x, axis=0))
    with pytest.raises(ms.WorkloadError, match="reads its cache 'rows'"):
        ms.from_onnx(proto, {"new": 1}, past=(0, 8))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_weights_are_held_in_a_half_type_only_if_all_are_exact_in_it(proto, monkeypatch, dtype):
    monkeypatch.setattr(narrowing, "_LEAST_ELEMENTS", 128)
    for each in proto.graph.initializer:
        if each.data_type == 1 and len(each.dims) == 2:
            exact = numpy_helper.to_array(each)
            rounded = exact.astype(ml_dtypes.bfloat16).astype("float32")
            rounded[-1] = exact[-1].astype(numpy_type(dtype))
            each.CopyFrom(numpy_helper.from_array(rounded, each.name))
    graph = ms.from_onnx(proto, DIMS, past=(0, 32))
    assert {e.dtype.name for e in graph._network.constants.values() if e.size >= 128} == {dtype}
    run, reference = ms.compile(graph), Reference(proto)
    cache = run.new_cache()
    for count in (5, 1):
        reference.step(with_cache(run, cache), count)
