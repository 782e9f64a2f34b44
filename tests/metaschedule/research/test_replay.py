import fakes
import numpy as np
import pytest
from made_up import cut_short

import metaschedule as ms


@pytest.fixture
def ragged():
    """A grid of which only the points with p1 <= p0 were measured."""
    records = fakes.grid(3, 3).records
    return ms.ReplaySpace(
        r for r in records if r.candidate.decisions[1] <= r.candidate.decisions[0]
    )


def test_choices_follow_the_earlier_ones(ragged):
    asked = []

    def choose(choice):
        asked.append(choice)
        return 2

    assert ragged.sample(np.random.default_rng(0), choose).decisions == (2, 2)
    assert asked == [("p0", (1, 2, 3), (1 / 6, 2 / 6, 3 / 6)), ("p1", (1, 2), (0.5, 0.5))]
    for decisions in [(1, 2), (1,), (1, 1, 1), ([], 1)]:
        with pytest.raises(ms.InvalidCandidate):
            ragged.candidate(decisions)


def test_neighbours_mutations_and_encodings_stay_inside(ragged):
    rng, members = np.random.default_rng(0), list(ragged)
    centre = ragged.candidate((2, 2))
    assert {each.decisions for each in ragged.neighbors(centre)} == {(1, 1), (3, 2), (2, 1)}
    assert all(ragged.mutate(each, rng) in set(members) - {each} for each in members)
    assert len({tuple(ragged.encode(each)) for each in members}) == 6


@pytest.mark.parametrize("strategy", fakes.STRATEGIES)
def test_what_was_cut_short_is_replayed_so_and_stops_no_search(strategy):
    whole = fakes.grid(6, 6).records
    space = ms.ReplaySpace(cut_short(whole, 1.5e-3))
    result = fakes.replay(space, 36, strategy=strategy, batch_size=4)
    bounds = [each.slower_than for each in result.records if each.status != "ok"]
    assert bounds == [1.5e-3] * sum(each.seconds > 1.5e-3 for each in whole) and len(bounds) > 12
    assert result.best.candidate.decisions == (3, 3)
    assert {each.status for each in ms.ReplaySpace(space.records + whole).records} == {"ok"}


def test_a_kernel_tuner_file_gives_back_its_times(tmp_path):
    space = ms.ReplaySpace(fakes.write_cache(tmp_path / "cache.json", 4, 4))
    records = fakes.replay(space, 100, strategy="random").records
    assert len(records) == 16
    for record in records:
        assert record.seconds == pytest.approx(fakes.bowl(record.candidate.decisions))
        assert (record.phases["build"], record.phases["run"]) == pytest.approx((2, 1))


@pytest.mark.parametrize("strategy", ["evolutionary", "mcts"])
def test_one_of_our_spaces_replays_from_its_database(strategy, tmp_path):
    live = fakes.tiles(4, 5)(fakes.matmul())
    builder = fakes.Builder(lambda each: "no" if fakes.tile_of(each) == (2, 2) else None)
    measured = ms.measure(list(live), tmp_path / "a.db", builder=builder, runner=fakes.Runner())
    result = fakes.replay(ms.ReplaySpace(tmp_path / "a.db"), 100, strategy=strategy)

    def outcomes(records):
        return {each.candidate.key: (each.status, each.error, each.seconds) for each in records}

    assert len(measured) == 20 and outcomes(result.records) == outcomes(measured)
    assert fakes.tile_of(result.best.candidate) == (3, 3)


def test_what_cannot_be_replayed_is_refused(tmp_path):
    with pytest.raises(ms.ArgumentError, match="nothing to replay"):
        fakes.grid(2, cost=lambda point: None)
    with pytest.raises(ms.ArgumentError, match="one workload and target"):
        ms.ReplaySpace(fakes.grid(2).records + fakes.grid(3).records)
    with pytest.raises(ms.ArgumentError, match="made of records"):
        ms.ReplaySpace(fakes.grid(2))
    with pytest.raises(ms.MetaScheduleError, match="absent"):
        ms.ReplaySpace(tmp_path / "absent.db")
    assert list(tmp_path.iterdir()) == []


def test_its_size_is_known_however_large(ragged, monkeypatch):
    monkeypatch.setattr("metaschedule.core.space_size._COUNTED", 1)
    monkeypatch.setattr("metaschedule.core.space_size._WALKS", 1)
    assert ragged.size() == 6
