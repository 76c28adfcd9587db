"""How often every check fires on a sound analysis, and on each planted error.

Run as ``PYTHONPATH=tests python tests/benchmarks/checks.py [MODULE ...]``, for all the modules of
``tests/planted`` or for those named. It prints the table for the docs. A share in brackets is that
of the verdict "inconclusive".
"""

import importlib
import pkgutil
import sys
from collections import defaultdict

import dask
import planted


def share(verdicts):
    inconclusive = verdicts.count("inconclusive") / len(verdicts)
    fired = 1 - verdicts.count("pass") / len(verdicts) - inconclusive
    if inconclusive:
        return f"{abs(fired):.1%} ({inconclusive:.0%})"
    return f"{fired:.1%}"


def rows(module):
    verdicts = defaultdict(lambda: defaultdict(list))
    for size in planted.SIZES:
        trials = [dask.delayed(module.trial)(size, seed) for seed in range(module.TRIALS)]
        for trial in dask.compute(*trials, scheduler="processes"):
            for case, verdict in trial.items():
                verdicts[case][size].append(verdict)
    for (check, case), by_size in sorted(verdicts.items(), key=lambda item: item[0][0]):
        shares = [share(by_size[size]) if size in by_size else "" for size in planted.SIZES]
        if case == planted.SOUND:
            case = f"**sound** (stated: {module.STATED[check]})"
        count = max(map(len, by_size.values()))
        yield f"| {check} | {case} | {' | '.join(shares)} | {count:,} |"


if __name__ == "__main__":
    names = sys.argv[1:] or [module.name for module in pkgutil.iter_modules(planted.__path__)]
    print(f"| check | analysis | {' | '.join(planted.SIZES)} | trials |\n|---|---|---|---|---|")
    for name in names:
        if not name.startswith("_"):
            print(*rows(importlib.import_module(f"planted.{name}")), sep="\n", flush=True)
