import pytest

from xhos.diagnostics.ranking import standings

FOMS = {"low": [95, 100, 105], "a": [190, 200, 210], "b": [200, 210, 220], "tight": [900, 901, 902]}


def test_arms_within_their_spreads_tie_and_a_failed_arm_is_not_ranked():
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
