"""Timing with the constants in main memory."""

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.compiler import kind
from metaschedule.compiler.measurement import eviction, harness

pytestmark = pytest.mark.skipif(not eviction.can_evict(), reason="needs clflushopt")


def layer():
    x, w, bias = te.placeholder((4, 64)), te.placeholder((64, 32)), te.placeholder((32,))
    weights = {each: np.ones(each.shape, "float32") for each in (w, bias)}
    return ms.Graph([x], [ms.Graph.apply(ops.dense(4, 32, 64), x, w, bias)], weights)


def is_cold(record):
    assert record.status == "ok"
    return record.environment["runtime"].get("cold", False)


@pytest.mark.parametrize(("cold", "calls"), [(True, 3), (False, 0)])
def test_constants_and_nothing_else_are_evicted_before_each_call(monkeypatch, cold, calls):
    evicted, (workload,) = [], layer().tasks()
    monkeypatch.setattr(harness, "_harnesses", {})
    monkeypatch.setattr(harness, "_cold", False)
    harness.select("key", ms.Runtime(), cold, workload, ms.Target(), [{}], True)
    monkeypatch.setattr(harness, "evict", lambda spans: evicted.append({n for _, n in spans}))
    kernel = harness._harnesses["key"].untuned
    assert kernel.time(kernel.slots[0], 3) > 0
    assert evicted == [{4 * 64 * 32, 4 * 32}] * calls


def test_eviction_changes_no_value():
    values = np.arange(1001)
    eviction.evict([(values.ctypes.data + 3, values.nbytes - 3), (0, 0)])
    assert np.array_equal(values, np.arange(1001))


@pytest.mark.parametrize(
    ("megabytes", "given", "cold"),
    [(0, None, False), (4096, None, True), (4096, False, False), (0, True, True)],
)
def test_a_model_with_large_weights_is_tuned_cold(monkeypatch, megabytes, given, cold):
    monkeypatch.setattr(ms.Graph, "_weight_bytes", megabytes << 20)
    own = ms.LocalRunner(cold=given)
    assert is_cold(ms.tune(layer(), trials=2, runner=own).best) == cold
    assert own.cold is given


def test_what_cannot_be_cold(monkeypatch):
    candidate = ms.design_space(ops.softmax(4, 16)).default()
    assert not is_cold(*ms.measure([candidate], runner=ms.LocalRunner(cold=True)))
    with pytest.raises(ms.ArgumentError, match="True, False or None"):
        ms.LocalRunner(cold="yes")
    monkeypatch.setattr(kind, "can_evict", lambda: False)
    with pytest.raises(ms.ArgumentError, match="clflushopt"):
        ms.LocalRunner(cold=True)
