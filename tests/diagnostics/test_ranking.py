import numpy as np
import pytest
from planted import ranking as planted

from xhos.diagnostics.ranking import median_error, standings

FOMS = {"low": [95, 100, 105], "a": [190, 200, 210], "b": [200, 210, 220], "tight": [900, 901, 902]}


def test_arms_within_chance_tie_and_a_failed_arm_is_not_ranked():
    found = standings(FOMS, dict.fromkeys(FOMS, True) | {"tight": False})
    assert {name: s.rank for name, s in found.items()} == {"low": 3, "a": 1, "b": 1, "tight": None}
    assert {name: s.ties for name, s in found.items() if s.ties} == {"a": ["b"], "b": ["a"]}
    assert found["a"].spread == pytest.approx(10)


def test_one_seed_borrows_the_others_spread_or_gives_no_rank():
    calibrated = {"low": True, "once": True}
    found = standings({"low": FOMS["low"], "once": [106]}, calibrated)
    assert found["once"].spread == pytest.approx(5.3)
    assert found["once"].ties == ["low"]
    assert {s.rank for s in standings({"low": [1], "once": [9]}, calibrated).values()} == {None}


@pytest.mark.parametrize(
    ("seeds", "spreads"),
    [
        ((2, 2), (0.05, 0.05)),
        ((3, 3), (0.05, 0.05)),
        ((3, 3), (0.02, 0.1)),
        ((2, 8), (0.1, 0.05)),
        ((3, 1), (0.02, 0.18)),
        ((3, 1), (0.4, 0.4)),
    ],
)
def test_equal_arms_are_seldom_ranked_apart(seeds, spreads, rng):
    def apart():
        foms = {n: rng.lognormal(8, s, k) for n, s, k in zip("ab", spreads, seeds, strict=True)}
        return not standings(foms, {"a": True, "b": True})["a"].ties

    # 5%, and three times the error of 1,000 trials.
    assert np.mean([apart() for _ in range(1000)]) < 0.05 + 3 * 0.007


def test_many_seeds_give_the_normal_limit():
    logs = 0.1 * np.tile([-1, 1], 200)
    error = 0.1 * np.sqrt(2 / 400)
    for gap, ranks in ((1.9, [1, 1]), (2.05, [2, 1])):
        foms = {"a": np.exp(logs), "b": np.exp(logs + gap * error)}
        assert [s.rank for s in standings(foms, {"a": True, "b": True}).values()] == ranks


def test_seeds_that_agree_do_not_outweigh_the_error_of_their_mocks(rng):
    samples = rng.lognormal(8, 0.3, (2000, 100))
    errors = [median_error(*np.quantile(row, [0.16, 0.84]), 100) for row in samples[:50]]
    assert np.mean(errors) == pytest.approx(np.log(np.median(samples, axis=1)).std(), rel=0.08)
    foms, passed = {"a": [100, 100], "b": [105, 105]}, {"a": True, "b": True}
    assert standings(foms, passed)["a"].rank == 2
    assert standings(foms, passed, dict.fromkeys("ab", errors[0]))["a"].ties == ["b"]


def test_a_doubled_figure_of_merit_is_ranked_apart():
    verdicts = planted.trial("survey", 0)
    for check in ("ranking, 3 seeds each", "ranking, 3 seeds against 1"):
        assert verdicts[check, "one arm is twice as good"] == "ranked apart"
