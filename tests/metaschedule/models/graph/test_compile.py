import multiprocessing
import os
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te


@pytest.mark.parametrize("batch", [1, (1, 2)])
def test_an_encoder_runs_at_any_length(model, encoder, tokens, untuned, batch):
    run = untuned(ms.from_onnx(encoder, {"batch": batch, "length": (4, 12)}))
    rows = 1 if batch == 1 else 3
    for length in (5, 16, 1, 5):
        model.check(encoder, run, **tokens(rows, length))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: model.check(encoder, run, **tokens(rows, n)), [3, 9, 13]))
    inputs = tokens(rows, 4)
    with pytest.raises(ms.ArgumentError, match="outside"):
        run(ids=inputs["ids"] + 11, mask=inputs["mask"])
    with pytest.raises(ms.ArgumentError, match="'mask' must be int64"):
        run(ids=inputs["ids"], mask=inputs["mask"].astype("int32"))
    model.check(encoder, run, **inputs)


def test_a_cnn_names_its_untuned_tasks_and_times_its_operators(model, resnet):
    graph = ms.from_onnx(resnet, {"batch": 2})
    with pytest.warns(UserWarning, match=r"(?s)9 of the 9 tasks .* untuned.*maxpool\("):
        run = ms.compile(graph)
    assert run.untuned == list(graph.tasks())
    image = model().random(2, 12, 12, 3).transpose(0, 3, 1, 2)
    model.check(resnet, run, image=image)
    first = run(image=image)[1]
    assert not np.allclose(first, run(image=-image)[1])  # and so the first was not overwritten
    profile = run.profile(image=image)
    assert len(profile) == 11
    assert all(row.seconds > 0 for row in profile)
    assert "maxpool" in str(profile).splitlines()[1]


def test_weights_are_released_and_buffers_reused(untuned):
    x = y = te.placeholder((16, 64), name="x")
    arrays = {}
    for _ in range(10):
        w = te.placeholder((64, 64))
        arrays[w] = np.roll(np.eye(64, dtype="float32"), 1, axis=1)
        y = ms.Graph.apply(ops.matmul(16, 64, 64), y, w)
    run = untuned(ms.Graph([x], y, arrays))
    originals = [weakref.ref(arrays.pop(w)) for w in list(arrays)]
    data = np.random.default_rng(0).random((16, 64), "float32")
    np.testing.assert_array_equal(run(x=data)[0], np.roll(data, 10, axis=1))
    assert not any(each() is not None for each in originals)
    assert run._arena.size == 3 * data.nbytes


def test_the_compilers_code_does_not_stay_in_memory(model, untuned):
    def megabytes():
        maps = Path("/proc/self/smaps").read_text()
        return (
            sum(map(int, re.findall(r"(?s)r-xp [^\n]*libllvmlite.so\n.*?Rss: +(\d+)", maps))) >> 10
        )

    m = model()
    run = untuned(ms.from_onnx(m.finish(m.Neg(m.input("x", 3)))))
    after = megabytes()
    kernel = ms.build(ops.softmax(1, 2))  # which needs it again
    assert after < megabytes() / 2
    assert run(x=np.float32([1, 2, 3]))[0].tolist() == [-1, -2, -3]
    assert kernel(np.ones((1, 2), "float32")).tolist() == [[0.5, 0.5]]


def test_outputs_that_need_no_kernel(model, untuned):
    m = model()
    x = m.input("x", 2, 3)
    proto = m.finish(
        m.Reshape(x, [6]), m.Add(m.random(2), 1.0), m.Shape(x), m.ReduceMax(m.random(2))
    )
    model.check(proto, untuned(ms.from_onnx(proto)), x=m.random(2, 3))


def test_a_tuned_graph_is_compiled_as_it_was_combined(model, tmp_path):
    m = model()
    x = m.input("x", "n", 4, dtype="int64")
    embedded = m.Gather(m.random(3, 8), x)
    proto = m.finish(m.Sum(*[m.dense(embedded, 8, 8) for _ in range(3)]))
    graph = ms.from_onnx(proto, {"n": [2, 5]})
    batched = ms.combine_parallel_dense(graph, to_batch=True)
    result = ms.tune(batched, 4, tmp_path / "tuning.db", strategy="random", cost_model="random")
    assert {task.workload: task.weight for task in result.tasks} == batched.tasks() != graph.tasks()
    run = ms.compile(graph, database=tmp_path / "tuning.db")
    assert run.untuned == []
    model.check(proto, run, x=m.rng.integers(0, 3, (3, 4)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_another_threads_call_can_call(model, untuned, monkeypatch):
    m = model()
    run = untuned(ms.from_onnx(m.finish(m.Neg(m.input("x", 3)))))
    parent, load = os.getpid(), run._load
    inside, forked = threading.Event(), threading.Event()

    def slow_load(*arguments):
        bound = load(*arguments)
        if os.getpid() == parent:
            inside.set()
            forked.wait()
        return bound

    monkeypatch.setattr(run, "_load", slow_load)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(run, x=np.float32([1, 2, 3]))
        assert inside.wait(60)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(run(x=np.float32([4, 5, 6]))[0].tolist() != [-4, -5, -6])
        )
        child.start()
        child.join(30)
        child.kill()
        forked.set()
    assert child.exitcode == 0
    assert call.result()[0].tolist() == [-1, -2, -3]
