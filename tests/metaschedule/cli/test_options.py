"""The words that name workloads."""

import contextlib
import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.cli.options import parse_workloads
from metaschedule.ops.argument_parsing import parse_size, parse_value

fuzz = settings(max_examples=300)


def test_words_give_the_workloads_that_python_gives():
    t = te.var("m", 1, 128)
    expected = {
        "matmul m=8 n=16 k=32": [ops.matmul(8, 16, 32)],
        "MatMul k=32 n=16 m=8 b_t=True": [ops.matmul(8, 16, 32, b_t=True)],
        "matmul m=8 n=8 k=8 a_t=0 dtype=float64": [ops.matmul(8, 8, 8, dtype="float64")],
        "matmul m=1..128 n=m k=64": [ops.matmul(t, t, 64)],
        "matmul m=8,16,64 n=4 k=4": [ops.matmul(te.var("m", sizes=[8, 16, 64]), 4, 4)],
        "conv2d n=1 h=9 w=9 ci=2 co=4 kernel=3x1": [ops.conv2d(1, 9, 9, 2, 4, (3, 1))],
        "layer_norm m=2 n=8 epsilon=1E-3": [ops.layer_norm(2, 8, 1e-3)],
        "dense m=2 n=2 k=2 activation=relu": [ops.dense(2, 2, 2, activation="relu")],
        "gmm softmax m=2 n=3 SFM": [ops.GMM(), ops.softmax(2, 3), ops.SFM()],
    }
    for words, workloads in expected.items():
        found = parse_workloads(words.split())
        assert found == workloads, words
        assert [w.tuning_sizes for w in found] == [w.tuning_sizes for w in workloads]


def test_a_file_gives_workloads_by_function_or_by_name(tmp_path):
    file = tmp_path / "a=b ops.py"
    file.write_text(
        "from metaschedule import ops\n"
        "def square(n, transposed=False):\n"
        "    return ops.matmul(n, n, n, b_t=transposed)\n"
        "layers = [square(2), square(3)]\n"
    )
    square = parse_workloads([f"{file}:square", "n=4", "transposed=yes"])
    assert square == [ops.matmul(4, 4, 4, b_t=True)]
    assert parse_workloads([f"{file}:layers"]) == [ops.matmul(2, 2, 2), ops.matmul(3, 3, 3)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("matmull m=1 n=1 k=1", "Did you mean 'matmul'"),
        ("matmul m=8", "needs n=... k=..."),
        ("matmul m=8 n=8 k=8 a_tt=1", "Did you mean 'a_t'"),
        ("matmul m=8 m=9", "given twice"),
        ("matmul m = 8", "with no spaces"),
        ("m=8 matmul", "name an operator before"),
        ("matmul m=big n=8 k=8", "not a size"),
        ("matmul m=8.5 n=8 k=8", "not a size"),
        ("matmul m=1-64 n=8 k=8", "1..2048"),
        ("matmul m=1,024 n=8 k=8", "without commas"),
        ("matmul m=-8 n=8 k=8", "m must be a whole number"),
        ("matmul m=64..8 n=8 k=8", "64..8"),
        ("matmul m=n n=m k=8", "a value of its own"),
        ("matmul m=8 n=8 k=8 a_t=maybe", "true or false"),
        ("matmul m=8 n=8 k=8 dtype=float23", "float32"),
        ("layer_norm m=8 n=8 epsilon=nan", "is a number"),
        ("C2D n=2", "It takes none"),
        ("ops.py", "ops.py:dense"),
        ("missing.py:dense", "missing.py"),
    ],
)
def test_bad_words_are_refused_with_their_cause(words, message):
    with pytest.raises(ms.MetaScheduleError) as refusal:
        parse_workloads(words.split())
    assert message in str(refusal.value)


sizes = st.integers(0, 10**18 - 1)


@fuzz
@given(sizes | st.tuples(sizes, sizes) | st.lists(sizes, min_size=2, max_size=4))
def test_a_size_reads_back_as_written(size):
    parts = [size] if isinstance(size, int) else size
    assert parse_size("m", (".." if isinstance(size, tuple) else ",").join(map(str, parts))) == size


numbers = st.integers(0, 9) | st.sampled_from([-1, 64, 2**31, 2**63, 10**17, 10**30])
values = st.one_of(
    st.integers(0, 9).map(str),
    numbers.map(str),
    st.builds(
        str.join,
        st.sampled_from(["..", ",", "x", ".", "e", "...", " "]),
        st.lists(numbers.map(str), min_size=2, max_size=3),
    ),
    st.sampled_from(["m", "n", "h", "true", "int8", "relu", "inf", "٣", "²", "9" * 5000]),
    st.text(max_size=6),
)


@st.composite
def calls(draw):
    """A good call of an operator, with one or two of its arguments spoilt."""
    name = draw(st.sampled_from(sorted(ops.OPERATORS)))
    parameters = inspect.signature(ops.OPERATORS[name]).parameters
    given = {key: "4" for key, each in parameters.items() if each.default is each.empty}
    given |= draw(st.dictionaries(st.sampled_from(list(parameters)), values, max_size=2))
    return [name, *(f"{key}={text}" for key, text in given.items())]


@fuzz
@given(calls() | st.lists(st.just("norm") | st.text("mn=.,x01 \0-é", max_size=6), max_size=4))
def test_any_words_are_read_or_refused(words):
    with contextlib.suppress(ms.MetaScheduleError):
        assert all(workload.tuning_sizes for workload in parse_workloads(words))


@fuzz
@given(values, st.sampled_from([inspect.Parameter.empty, 1, 1.0, True, "text"]))
def test_a_value_has_the_type_of_its_default_or_is_refused(text, default):
    parameter = inspect.Parameter("p", inspect.Parameter.KEYWORD_ONLY, default=default)
    with contextlib.suppress(ms.MetaScheduleError):
        value = parse_value("p", text, parameter)
        if isinstance(default, bool | float | str):
            assert type(value) is type(default)
