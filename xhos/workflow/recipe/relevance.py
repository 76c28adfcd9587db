"""The parts of a recipe that its plan does not use, each with the reason.

A default may lie in such a part. A value that the user gave may not, which ``usage`` checks.
"""

from collections.abc import Sequence

from xhos.workflow.arms import OWN_TRAINING
from xhos.workflow.points import Arm, Point
from xhos.workflow.recipe.inputs import is_simulator


def _sources(point: Point) -> None:
    document = point.document
    for name in document.named(("sources",)):
        source = document.mapping(("sources", name))
        is_fiducial = source.get("fiducial", "fiducial" in str(source.get("catalog")))
        if is_simulator(document, name) and (is_fiducial or source.get("design") is not None):
            reason = f"{name} is not simulated over ranges of parameters"
            document.set_aside(("sources", name, "cosmologies"), reason)
    if all(source.observed for source in point.sources.values()):
        for step in (step for arm in point.arms for step in arm.chain):
            if step.name == "add_noise":
                reason = "every source is observed, and so gets no noise"
                document.set_aside((*step.key, step.name, "seed"), reason)


def _takes(arm: Arm, setting: str) -> bool:
    """Whether the compressor of ``arm`` reads this field of ``Training``."""
    compressor = arm.fit["compressor"]
    if setting == "network":
        return arm.reads_maps
    if setting in ("hidden", "weight_decay"):
        return compressor in ("vmim", "mse")
    if setting == "summaries":
        return compressor == "vmim"
    return True


def _training(point: Point) -> None:
    document, arms = point.document, point.arms
    for setting in OWN_TRAINING:
        for arm in arms:
            if not _takes(arm, setting):
                reason = f"the compressor of {arm.name} has no use for it"
                document.set_aside(("arms", arm.name, "training", setting), reason)
        if not any(_takes(arm, setting) and setting not in arm.entry.fit for arm in arms):
            reason = "each arm either sets its own, or has a compressor with no use for it"
            document.set_aside(("inference", "training", setting), reason)
    if all("compressor" in arm.entry.fit for arm in arms):
        document.set_aside(("inference", "compressor"), "each arm sets its own")


def _inference(point: Point, seeds: int) -> None:
    document, arms = point.document, point.arms
    _training(point)
    for arm in arms:
        if (arm.entry.seeds or 0) > seeds:
            reason = f"the run has only {seeds} of the seeds that {arm.name} asks for"
            document.set_aside(("arms", arm.name, "seeds"), reason)
    if len(point.sources) == 1:
        document.set_aside(("inference", "draws"), "there is no source but the training set")
    if document.get(("inference", "leaks")) and not any(arm.leaks for arm in arms):
        document.set_aside(("inference", "leaks"), "leak checks are for flat maps")
    if document.get(("inference", "fisher")) and not any(arm.fisher for arm in arms):
        reason = "it needs such an arm, and more mocks of one cosmology than a band has features"
        document.set_aside(("inference", "fisher"), reason)
    if not any(arm.cut for arm in arms):
        document.set_aside(("systematic", "aim"), "no arm searches for a safe cut")
    if all(arm.reads_maps for arm in arms):
        for key in (("systematic",), ("survey", "likelihood"), ("survey", "level")):
            if document.get(key) is not None:
                document.set_aside(key, "it is for arms with a summary, and all read maps")


def set_aside_unused(points: Sequence[Point]) -> None:
    """Note in each point's document what the plan has left unused."""
    seeds = max(point.turn for point in points) + 1
    for point in points:
        _sources(point)
        for name in point.document.named(("arms",)):
            if name not in (arm.name for arm in point.arms):
                point.document.set_aside(("arms", name), "that arm does not run at this seed")
        if point.inference:
            _inference(point, seeds)
