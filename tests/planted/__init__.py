"""Analyses whose truth is known, sound or with a planted error, for every check in xhos.

Each module has ``trial(size, seed)``, which makes one analysis at one of ``SIZES`` and returns the
verdicts by (check, case), and ``TRIALS``, the number that ``benchmarks/checks.py`` makes. The case
without an error is ``SOUND``. A check fires unless its verdict is "pass" or "inconclusive".
"""

SOUND = "sound"
#: The recipes whose numbers of simulations, mocks and features the analyses copy.
SIZES = ("quickstart", "survey")
