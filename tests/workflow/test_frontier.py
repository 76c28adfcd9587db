"""The recipe that weighs ways of cutting, on small flat maps."""

import numpy as np
import pytest

import xhos
from xhos.plots import systematics
from xhos.workflow.analyses.systematics import frontier

FLAT = {"catalog": "lognormal_patches", "pixels": 32, "pixel_arcmin": 15, "shells": 3}
MOCKS = FLAT | {"fiducial": True, "realisations": 24}
DIRTY = MOCKS | {"baryons": True, "baryon_strength": 20}
SMALL = {
    "simulations": FLAT | {"cosmologies": 24, "realisations": 32},
    "clean": MOCKS,
    "contaminated": DIRTY,
    "other": DIRTY | {"baryon_model": "ejection"},
    "prepare.1": None,
    "n_gal": 100,
    "bands": 3,
    "edges": [400, 200, 100, 50],
    "aims": [0.5, 50, 60],
    "seed": 0,
    "inference.training": {"max_steps": 100, "flow_layers": 0},
    "inference.draws": 200,
    "inference.leaks": False,
    **{
        f"arms.{n}": None
        for n in ("cl", "snr_cuts", "joint_snr_cuts", "fine_bands", "all_bins", "nulled_near")
    },
}


def test_the_recommendation_can_be_pasted_into_a_recipe(tmp_path, monkeypatch, no_figures):
    # Four held-out cosmologies cannot pass calibration, so here every strategy counts.
    best = frontier._best
    monkeypatch.setattr(
        frontier, "_best", lambda s, most: best([x | {"verdict": "pass"} for x in s], most)
    )
    results = xhos.run("safe-information", tmp_path / "out", SMALL, progress=False)
    (found,) = results.record["frontiers"]
    chosen, strategies = found["recommended"], found["strategies"]
    assert [(s["arm"], bool(s["cuts"])) for s in strategies] == [
        (arm, cut) for cut in (True, False) for arm in ("whole_bands", "nulled_far")
    ]
    assert all(s["bias"]["mocks"] == s["other_bias"]["mocks"] == 12 for s in strategies)
    assert strategies[0]["bias"]["shift"] < strategies[2]["bias"]["shift"]
    assert 0.02 < strategies[1]["survives"] < 0.2
    assert chosen["estimate"]["tension"] <= 0.3
    assert chosen["ratio"] == pytest.approx(chosen["fom"] / found["baseline"]["fom"])
    assert found["lines"] in repr(results)
    for text in (repr(results), results.report.read_text()):
        assert "0.3σ (a shift of 1.52 posterior widths)" in text
    assert f"use <b>{chosen['arm']}</b>" in results.report.read_text()
    assert len(systematics.frontier(found, 3).legends[0].texts) == 2
    np.testing.assert_array_equal(*(results.draws("whole_bands", aim=aim) for aim in (50, 60)))

    def without_baseline(strategies, most):
        return best([s | {"verdict": "pass"} for s in strategies if s["cuts_itself"]], most)

    monkeypatch.setattr(frontier, "_best", without_baseline)
    again = xhos.run("safe-information", tmp_path / "out", SMALL, progress=False)
    assert "No cut of whole_bands both passes" in again.report.read_text()

    start = f"sources:\n  simulations: {SMALL['simulations']}\nprepare:\n"
    start += "  - add_noise: {sigma_e: 0.26, n_gal: 100, seed: 1}\n"
    (tmp_path / "mine.yaml").write_text(start + found["lines"])
    assert f"768 sample × {chosen['features']} feature" in xhos.dry_run(tmp_path / "mine.yaml")


def strategy(arm, verdict, shift, fom):
    estimate, foms = {"shift": shift, "fom": fom}, [0.99 * fom, fom, 1.01 * fom]
    return {"arm": arm, "verdict": verdict, "estimate": estimate, "foms": foms, "mock_error": 0.01}


def test_only_a_calibrated_strategy_within_the_threshold_is_recommended():
    others = [strategy("a", "fail", 0.1, 9), strategy("b", "biased", 0.2, 8)]
    others.append(strategy("c", "pass", 0.4, 7))
    eligible = [strategy("worse", "pass", 0.1, 4), strategy("wanted", "pass", 0.25, 5)]
    best = frontier._best([*others, *eligible], 0.3)
    assert (best["arm"], best["ties"]) == ("wanted", [])
    assert frontier._best(others, 0.3) is None


def test_a_lead_that_may_be_chance_is_called_a_tie():
    close = [strategy("a", "pass", 0.1, 5), strategy("b", "pass", 0.1, 4.9)]
    assert frontier._best(close, 0.3)["ties"] == ["b"]
    once = [s | {"foms": [fom]} for s, fom in zip(close, (9, 1), strict=True)]
    assert frontier._best(once, 0.3)["ties"] == ["b"]
