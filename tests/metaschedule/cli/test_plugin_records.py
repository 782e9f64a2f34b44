"""Records of a plug-in primitive, where it is loaded and where it is not."""

from pathlib import Path

import pytest

import metaschedule as ms
from metaschedule import ops
from metaschedule.core import plugins

EXAMPLE = Path(__file__).parents[3] / "examples" / "extra_primitive.py"
MATMUL = ops.matmul(m=8, n=16, k=8)


@pytest.fixture
def stored(cli, forget_primitives):
    """`tuning.db` has a plain record and a faster one that needs `pad_rows`, which is unloaded."""
    plugins.load_file(EXAMPLE)
    plain, padded = ms.Schedule(MATMUL), ms.Schedule(MATMUL)
    padded.pad_rows(padded.block_names[0], 1, padded.sample_categorical([8, 16], decision=1))
    with ms.Database("tuning.db") as database:
        database.add(
            ms.Record(ms.Candidate(MATMUL, sch.trace), timings={(): (seconds,)})
            for sch, seconds in ((plain, 2e-6), (padded, 1e-6))
        )
    forget_primitives()
    return padded.trace


def test_without_the_plug_in_they_are_skipped_by_name(stored):
    with ms.Database("tuning.db") as database:
        with pytest.warns(UserWarning, match="pad_rows"):
            assert [record.seconds for record in database.records()] == [2e-6]
        with pytest.warns(UserWarning, match="pad_rows"):
            assert ms.compile(MATMUL, database).records[0].seconds == 2e-6
    assert not hasattr(ms.Schedule(MATMUL), "pad_rows")


@pytest.mark.filterwarnings("error::UserWarning")
def test_but_merging_dumping_and_importing_keep_them(cli, stored):
    assert cli("merge", "tuning.db", "--db", "merged.db").code == 0
    assert cli("dump", "log.jsonl", "--db", "merged.db").code == 0
    assert cli("import", "log.jsonl", "--db", "last.db").code == 0
    plugins.load_file(EXAMPLE)
    with ms.Database("last.db") as database:
        assert database.best(MATMUL).candidate.trace == stored


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("spec", [EXAMPLE, f"{EXAMPLE}:pad_rows"])
def test_a_command_loads_it_on_request(cli, stored, spec):
    with pytest.warns(UserWarning, match="pad_rows"):
        assert cli("export", "kernels.o").code == 0
    plain = Path("kernels.o").read_bytes()
    assert "sch.pad_rows(" in cli("--plugin", spec, "show").out
    assert cli("--plugin", spec, "export", "kernels.o").code == 0
    assert Path("kernels.o").read_bytes() != plain


@pytest.mark.parametrize("spec", ["absent.py", "absent_module", "a b", f"{EXAMPLE}:absent"])
def test_a_plug_in_that_is_not_there_is_named(refused, forget_primitives, spec):
    assert spec.rpartition(":")[2] in refused("--plugin", spec, "show")
