"""A recipe's plan, for tests that look inside it."""

from pathlib import Path

from xhos.workflow.engine.ledger import Ledger
from xhos.workflow.engine.store import Store
from xhos.workflow.planning import load, plan


def planned(recipe, overrides=None):
    return plan(load(recipe, overrides), Ledger(Store(Path("nowhere"))))
