"""Primitives and sampling instructions that an outside file defines."""

import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te, testing
from metaschedule.core import plugins

ROOT = Path(__file__).parents[4]
EXAMPLE = ROOT / "examples" / "extra_primitive.py"
MATMUL = ops.matmul(m=12, n=32, k=16)
BLOCK = MATMUL.args_info[-1].name

pytestmark = pytest.mark.usefixtures("forget_primitives")


@pytest.fixture
def example():
    return plugins.load_file(EXAMPLE)


def fresh(workload=MATMUL):
    return ms.Schedule(workload, seed=0)


def assert_right(sch):
    rng = np.random.default_rng(0)
    inputs = [rng.random(list(map(int, e.shape)), "float32") for e in sch.workload.args_info[:-1]]
    result = ms.build(sch.workload, sch.trace)(*inputs)
    np.testing.assert_allclose(result, sch.workload.evaluate(*inputs), rtol=1e-4)


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_example_is_short_and_is_that_of_the_docs():
    text = EXAMPLE.read_text()
    assert len(text.splitlines()) < 40
    definition = text[text.index("@ms.primitive") : text.index("\n\n\nclass")]
    assert definition in (ROOT / "docs" / "reference" / "plugins.md").read_text()


def test_a_primitive_prints_is_stored_and_replays(example):
    sch = fresh()
    padded = sch.pad_rows(BLOCK, 1, extra=sch.sample_categorical([3, 8], decision=0))
    sch.vectorize(sch.get_loops(padded)[-1])
    assert "b2 = sch.pad_rows(b1, 1, extra=v0)" in str(sch.trace).splitlines()
    assert (16, 35) in [each.shape for each in sch.plan.buffers]
    assert_right(sch)
    printed = fresh()
    exec(str(sch.trace), {"sch": printed})
    stored = ms.Trace.from_json(json.loads(json.dumps(sch.trace.as_json()))).apply(fresh())
    for again in (printed, stored):
        assert (again.trace, again.plan.key) == (sch.trace, sch.plan.key)


@pytest.mark.parametrize("workload", [MATMUL, ops.matmul(m=4, n=te.var("n", 1, 64), k=8)])
def test_its_arguments_are_in_the_key_where_they_change_the_program(example, workload):
    def by_hand(sch):
        padded = sch.pad_rows(BLOCK, 1, sch.sample_categorical([1, 2, 3]))
        sch.split(sch.get_loops(padded)[1], [None, 8])  # the same loops for each

    assert len(list(ms.design_space(workload, schedule=by_hand))) == 3


def test_a_trace_without_its_plug_in_is_kept_and_names_it(example, forget_primitives):
    @ms.primitive
    def sample_extra(view):
        return [3, 5]

    sch = fresh()
    sch.pad_rows(BLOCK, 1, sch.sample_extra(decision=5))
    data, text = sch.trace.as_json(), str(sch.trace)
    forget_primitives()
    trace = ms.Trace.from_json(data)
    assert (trace.as_json(), str(trace), trace.decisions) == (data, text, (5,))
    with pytest.raises(ms.ScheduleError, match="pad_rows, primitive sample_extra, which is not"):
        trace.apply(fresh())
    assert not hasattr(fresh(), "pad_rows")


@pytest.mark.parametrize("kind", ["pad_rows", "plugin:split", "plugin:__class__", "plugin:a()"])
def test_a_stored_name_is_checked(example, kind):
    with pytest.raises(ms.FormatError):
        ms.Trace.from_json({"version": 1, "instructions": [[kind, [], {}, [], None]]})


def test_a_primitive_may_change_the_algorithm():
    @ms.primitive
    def winograd_inner_product(view, block):
        """Half as many products: the rest depend on a row or a column alone."""
        (a, b), (m, n), (depth,), _ = view.definition(block)
        k = te.reduce_axis(depth // 2)
        rows = te.compute((m,), lambda i: te.sum(a[i, 2 * k] * a[i, 2 * k + 1], k), name="rows")
        cols = te.compute((n,), lambda j: te.sum(b[2 * k, j] * b[2 * k + 1, j], k), name="cols")

        def pair(i, j):
            return te.sum((a[i, 2 * k] + b[2 * k + 1, j]) * (a[i, 2 * k + 1] + b[2 * k, j]), k)

        pairs = te.compute((m, n), pair, name="pairs")
        view.redefine(block, lambda i, j: pairs[i, j] - rows[i] - cols[j])
        return pairs, rows

    sch = fresh()
    pairs, rows = sch.winograd_inner_product(BLOCK)
    assert [sch.get(loop).extent for loop in sch.get_loops(pairs)] == [12, 32, 8]
    assert (sch.get(rows).name, sch.get(BLOCK).reducer) == ("rows", None)
    assert_right(sch)


def test_a_primitive_may_use_a_blocks_own_expression_and_other_primitives():
    @ms.primitive
    def backwards(view, loop):
        block = view.get(loop).block
        old = view.definition(block)
        (depth,) = old.reduced
        k = te.reduce_axis(depth)
        view.redefine(block, lambda *at: te.sum(old.term(*at, depth - 1 - k), axis=k))
        return view.split(view.get_loops(block)[-1], [None, 3])

    sch = fresh()
    outer, inner = sch.backwards(sch.get_loops(BLOCK)[-1])
    assert [each.kind for each in sch.trace.instructions][2:] == ["backwards"]
    assert (sch.get(outer).extent, sch.get(inner).extent) == (6, 3)
    assert sch.get(BLOCK).reads[0].strides["k"] == -1
    assert_right(sch)


def test_a_sampling_instruction_is_a_choice_of_a_space():
    @ms.primitive
    def sample_power(view, loop, base=2):
        return {base**n: n for n in range(1, 9) if base**n <= view.get(loop).extent}

    def by_hand(sch):
        j = sch.get_loops(BLOCK)[1]
        sch.split(j, [None, sch.sample_power(j, base=3, name="columns")])

    space = ms.design_space(MATMUL, schedule=by_hand)
    candidate = space.candidate((0, 9))
    assert space.choices(candidate)[1] == ("columns", (3, 9, 27), (1 / 6, 2 / 6, 3 / 6))
    assert candidate.trace.with_decision("columns", 3).apply(fresh()).plan.loops[2].extent == 3
    with pytest.raises(ms.ScheduleError, match="4 is no option"):
        candidate.trace.with_decision("columns", 4).apply(fresh())
    assert len(list(space)) == 3


def read(value):
    def change(view, block):
        source = view.definition(block).inputs[0]
        view.replace_reads(block, source, lambda i, k: value(source, i, k))

    return change


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda view, block: 1 / 0, ZeroDivisionError, "zero"),
        (lambda view, block: 3, ms.PluginError, "must return blocks"),
        (lambda view, block: view.sample_categorical([1, 2]), ms.PluginError, "Sample outside"),
        (read(lambda a, i, k: a[i, k + 1]), ms.ScheduleError, "outside the shape"),
        (read(lambda a, i, k: a[i, a[i, k].astype("int32")]), ms.ScheduleError, "Guard it"),
        (read(lambda a, i, k: a[i, k].astype("float64")), ms.ScheduleError, "astype"),
        (read(lambda a, i, k: a[i, te.reduce_axis(2)]), ms.ScheduleError, "no value there"),
        (read(lambda a, i, k: te.placeholder((12,))[i]), ms.ScheduleError, "not of this schedule"),
    ],
)
def test_a_primitive_that_fails_leaves_the_schedule_alone(change, error, message):
    @ms.primitive
    def faulty(view, block):
        view.cache_read(block, 1)
        return change(view, block)

    sch = fresh()
    with pytest.raises(error, match=message):
        sch.faulty(BLOCK)
    assert (str(sch), sch.block_names, sch.trace) == (str(fresh()), [BLOCK], ms.Trace())


def test_a_block_cannot_read_what_comes_after_it():
    @ms.primitive
    def circular(view, first, second):
        (own,) = view.definition(second).inputs
        view.redefine(first, lambda *at: own[at])

    sch = fresh()
    with pytest.raises(ms.ScheduleError, match="not computed ahead"):
        sch.circular(BLOCK, sch.cache_write(BLOCK))


@pytest.mark.parametrize("name", ["split", "copy", "trace", "get_mine", "_mine", "<lambda>"])
def test_a_name_must_be_free(name):
    def function(view):
        pass

    function.__name__ = name
    with pytest.raises(ms.PluginError):
        ms.primitive(function)


def test_two_files_cannot_share_a_name_but_one_may_be_edited(tmp_path):
    text = "import metaschedule as m\n@m.primitive\ndef mark(v):\n    v.annotate('root', 'v', {})"
    for version in (1, 2):
        (tmp_path / "a.py").write_text(text.format(version))
        plugins.load_primitives(str(tmp_path / "a.py"))
        sch = fresh()
        assert sch.mark() is None and sch.plan.annotations["root"] == {"v": version}
    (tmp_path / "b.py").write_text(text.format(3))
    with pytest.raises(ms.PluginError, match=r"a\.py and .*b\.py"):
        plugins.load_primitives(str(tmp_path / "b.py"))


def test_an_entry_point_loads_when_it_is_called_and_not_when_it_is_read(tmp_path, monkeypatch):
    (tmp_path / "lab_primitives.py").write_text(EXAMPLE.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    entry = importlib.metadata.EntryPoint("pad_rows", "lab_primitives:pad_rows", "")
    monkeypatch.setattr(plugins, "_entry_points", lambda group: {"pad_rows": entry})
    trace = ms.Trace.from_json(
        {"version": 1, "instructions": [["plugin:pad_rows", [], {}, [], None]]}
    )
    with pytest.raises(ms.ScheduleError, match="not loaded"):
        trace.apply(fresh())
    assert "lab_primitives" not in sys.modules
    sch = fresh()
    assert sch.get(sch.pad_rows(BLOCK, 0, 1)).name.endswith("_padded")
    del sys.modules["lab_primitives"]


def test_the_check_passes_a_right_primitive(example):
    testing.check_primitive(lambda sch, block: sch.pad_rows(block, 0, 5), samples=1)


def test_the_check_catches_wrong_ones():
    @ms.primitive
    def halved(view, block):
        """Right only for an even extent."""
        old = view.definition(block)
        k = te.reduce_axis(old.reduced[0] // 2)
        view.redefine(
            block, lambda i, j: te.sum(old.term(i, j, 2 * k) + old.term(i, j, 2 * k + 1), k)
        )

    calls = []

    @ms.primitive
    def moody(view, block):
        calls.append(block)
        view.annotate(block, "calls", len(calls))

    odd = ops.matmul(m=4, n=8, k=7)
    with pytest.raises(ms.PluginError, match=r"(?s)\[4, 7\].*wrong_result.*sch.halved"):
        testing.check_primitive(lambda sch, block: sch.halved(block), [MATMUL, odd], samples=1)
    with pytest.raises(ms.PluginError, match="another program when replayed"):
        testing.check_primitive(lambda sch, block: sch.moody(block), [odd])
    with pytest.raises(ms.PluginError, match=r"applies to no block.*no input 5"):
        testing.check_primitive(lambda sch, block: sch.cache_read(block, 5), [odd])


SCRIPT = """
import metaschedule as ms
from beside import factor

SCALE = 1.0

@ms.primitive
def scaled(view, block):
    source = view.definition(block).inputs[0]
    view.replace_reads(block, source, lambda *at: source[at] * factor(SCALE))

workload = ms.ops.matmul(m=4, n=8, k=4)
for SCALE in (1.0, 2.0):
    sch = ms.Schedule(workload)
    sch.scaled(sch.block_names[0])
    print(ms.measure([ms.Candidate(workload, sch.trace)])[0].status)
"""


def test_workers_run_the_present_definition_from_a_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text("def factor(value):\n    return value\n")
    assert python(tmp_path, "script.py").stdout.split() == ["ok", "wrong_result"]


def test_a_dask_worker_needs_none_of_the_files(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "lab.py").write_text(EXAMPLE.read_text().replace("+ extra", "+ twice(extra)"))
    (tmp_path / "lab_helpers.py").write_text("def twice(value):\n    return 2 * value\n")
    with open(tmp_path / "lab.py", "a") as file:
        file.write("from lab_helpers import twice\n")
    space = ms.load_plugin("space", f"{tmp_path / 'lab.py'}:space", MATMUL, ms.Target())
    for file in tmp_path.glob("*.py"):
        file.unlink()
    candidate = space.sample(np.random.default_rng(0))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, set_as_default=False, **loopback) as client:
        (record,) = ms.measure(
            [candidate], builder=ms.DaskBuilder(client), runner=ms.DaskRunner(client)
        )
    assert (record.status, record.error) == ("ok", None) and "pad_rows" in str(candidate.trace)


def test_the_example_takes_part_in_a_comparison():
    lines = python(ROOT, "-m", "experiments.spaces.padded_rows", "--quick").stdout.splitlines()
    (row,) = [line.split("|") for line in lines if line.startswith("| pad_rows")]
    assert float(row[2]) > 0
