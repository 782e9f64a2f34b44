"""`show` and `export`, on a database of real candidates with made-up times."""

import json
from pathlib import Path

import numpy as np
import pytest

import metaschedule as ms
from metaschedule import ops, te

STATIC = ops.softmax(4, 24)
DYNAMIC = ops.matmul(te.var("m", sizes=[1, 64]), 32, 16)
ONE_CORE = ms.Target("llvm -num-cores=1")


def candidates(workload, count, target=ONE_CORE):
    space, rng = ms.design_space(workload, target), np.random.default_rng(0)
    return list(dict.fromkeys(space.sample(rng) for _ in range(20 * count)))[:count]


@pytest.fixture
def best(cli):
    """Fills tuning.db, and gives the best candidate of the static workload."""
    slow, fast, broken = candidates(STATIC, 3)
    small, large = candidates(DYNAMIC, 2)
    with ms.Database("tuning.db") as database:
        database.add(
            [
                ms.Record(slow, "ok", {(): (4e-6,)}, run="a"),
                ms.Record(fast, "ok", {(): (2e-6,)}, run="b"),
                ms.Record(broken, "crash", error="SIGSEGV [red] \x1b[2J", run="b"),
                ms.Record(small, "ok", {(1,): (1e-6,), (64,): (9e-5,)}, run="a"),
                ms.Record(large, "ok", {(1,): (3e-6,), (64,): (2e-5,)}, run="a"),
            ]
        )
    return fast


def test_show_prints_traces_loop_nests_failures_and_the_dispatch_rule(cli, best):
    text = cli("show").out
    lines = [line.strip() for line in text.splitlines()]
    rule = ms.compile(DYNAMIC, database="tuning.db", target=ONE_CORE).rule
    assert "m <=" in rule
    for part in (best.trace, best.plan, rule):
        assert all(line.strip() in lines for line in str(part).splitlines())
    assert "2 us" in text and r"1 crash: SIGSEGV [red] \x1b[2J" in text and "\x1b" not in text
    assert "Best trace" not in cli("show", "tuning.db", "--brief").out


def test_show_gives_json_and_filters(cli, best):
    static, dynamic = cli("show", "--json").json["tasks"]
    assert (static["trials"], static["failed"], static["runs"]) == (3, 1, {"a": 1, "b": 2})
    assert (static["best"]["seconds"], static["best"]["loop_nest"]) == (2e-6, str(best.plan))
    assert [each["seconds"] for each in dynamic["best"]["sizes"]] == [3e-6, 2e-5]
    assert static["dispatch"] is None and "m <=" in dynamic["dispatch"]
    for name in ("softmax", STATIC.key[:8]):
        (task,) = cli("show", "--workload", name, "--run", "a", "--json").json["tasks"]
        assert task["best"]["seconds"] == 4e-6


def test_what_is_not_there_is_named_and_no_file_is_made(refused, best):
    assert "typo.db" in refused("show", "typo.db")
    assert "typo.db" in refused("export", "k.so", "--db", "typo.db")
    assert "Did you mean 'softmax'" in refused("show", "--workload", "sofmax")
    assert "no run 'c'" in refused("show", "--run", "c")
    assert ONE_CORE.key in refused("show", "--target", "llvm -num-cores=77")
    assert "name one library" in refused("export")
    assert "k.txt" in refused("export", "k.txt")
    assert "nowhere" in refused("export", "nowhere/k.o")
    assert {path.name.split("-")[0] for path in Path().iterdir()} == {"tuning.db"}


def test_an_export_holds_every_working_kernel(cli, best):
    failed = ops.norm(4, 4)
    with ms.Database("tuning.db") as database:
        database.add([ms.Record(candidates(failed, 1)[0], "timeout", error="slow")])
    outcome = cli("export", "kernels.so")
    assert outcome.code == 0 and "Left out norm" in outcome.out
    assert all(
        Path(name).is_file() and name in outcome.out for name in ("kernels.h", "kernels.json")
    )
    library, rng = ms.load("kernels.so"), np.random.default_rng(0)
    x, b = rng.random((4, 24), np.float32), rng.random((16, 32), np.float32)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(library["softmax"](x), expected, rtol=1e-5)
    for m in (1, 7, 100):
        a = rng.random((m, 16), np.float32)
        np.testing.assert_allclose(library["matmul"](a, b), a @ b, rtol=1e-5)


def test_export_asks_which_of_several_other_targets(cli, refused):
    targets = [ms.Target(f"llvm -mcpu=neoverse-n1 -num-cores={cores}") for cores in (77, 78)]
    with ms.Database("tuning.db") as database:
        database.add(ms.Record(candidates(STATIC, 1, t)[0], "ok", {(): (1e-6,)}) for t in targets)
    assert "--target" in refused("export", "k.o")
    assert cli("export", "k.o", "--target", targets[1].key).code == 0
    assert ms.Target(json.loads(Path("k.json").read_text())["target"]) == targets[1]
