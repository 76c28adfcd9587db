"""Each arm's posterior widths over the exact ones, on a Gaussian field.

Run as ``PYTHONPATH=tests python tests/benchmarks/exact.py``. Errors are over three seeds.
"""

import gaussian
import numpy as np

SIDE, SIMULATIONS, MOCKS = 32, 20_000, 500


def main():
    maps = gaussian.simulate(SIMULATIONS, SIDE, seed=1)
    mocks = gaussian.add_noise(gaussian.simulate(MOCKS, SIDE, seed=2))
    exact, noisy = gaussian.exact_widths(mocks), gaussian.add_noise(maps)
    edges = {n: noisy[:500].hos.starlet().hos.freeze_edges(n) for n in ("l1", "joint_l1")}
    arms = {
        "cl": lambda m: m.hos.cl(np.append(np.geomspace(600, 12_000, 10), 16_000)),
        "l1": lambda m: m.hos.starlet().hos.l1(edges["l1"]),
        "joint_l1": lambda m: m.hos.starlet().hos.joint_l1(edges["joint_l1"]),
        "cnn": lambda m: m,
    }
    for name, chain in arms.items():
        x = maps if name == "cnn" else chain(noisy)
        own = {"prepare": gaussian.add_noise, "max_steps": 2500} if name == "cnn" else {}
        ratios = []
        for seed in range(3):
            posterior = x.hos.fit(list(gaussian.PRIOR), gaussian.PRIOR, seed=seed, **own)
            widths = posterior.sample(chain(mocks), 1000).std("draw").values
            ratios.append(np.mean(widths / exact, axis=0))
        found = zip(gaussian.PRIOR, np.mean(ratios, 0), np.std(ratios, 0, ddof=1), strict=True)
        print(f"{name:9}", *(f"{p} {m:.3f} ± {e:.3f}  " for p, m, e in found), flush=True)


if __name__ == "__main__":
    main()
