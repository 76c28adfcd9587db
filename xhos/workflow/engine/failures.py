"""What could not be made in a run, and which arms that costs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xhos.checks import InputError
from xhos.workflow.engine.stage import Stage
from xhos.workflow.points import Arm, Point


def described(error: BaseException) -> str:
    """An error in a sentence. One that xhos does not expect is named by its type."""
    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"There is not enough memory. {error}".strip()
    return f"{type(error).__name__}: {error}"


class Failures:
    """The error that stopped each stage. Nothing of it is stored, so a rerun tries again."""

    def __init__(self) -> None:
        self.errors: dict[Stage, Exception] = {}

    def add(self, stages: Iterable[Stage], error: Exception) -> None:
        for stage in stages:
            self.errors.setdefault(stage, error)

    def stopped(self, arm: Arm) -> Stage | None:
        """The first stage that failed among those that ``arm`` needs, if any did."""
        if not self.errors:
            return None
        return next((stage for stage in arm.needs if stage in self.errors), None)

    def survivors(self, points: Sequence[Point]) -> list[Point]:
        """``points`` with only their finished arms, and the reasons why the others failed.

        An arm that failed at one seed is left out at every seed, as they are reported together.
        """
        reasons: dict[str, dict[str, str]] = {}
        for point in points:
            failed = reasons.setdefault(repr(point.unseeded), {})
            for arm in point.arms:
                if stage := self.stopped(arm):
                    failed.setdefault(arm.name, described(self.errors[stage]))
        return [
            replace(
                point,
                arms=[arm for arm in point.arms if arm.name not in reasons[repr(point.unseeded)]],
                previews={n: s for n, s in point.previews.items() if s not in self.errors},
                failed=reasons[repr(point.unseeded)],
            )
            for point in points
        ]
