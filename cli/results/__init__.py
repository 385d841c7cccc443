"""Results as people read them: one function for each."""

from snugfit.cli.results.data import inspected, planned, prepared
from snugfit.cli.results.explanations import explained
from snugfit.cli.results.machine import caches, examined
from snugfit.cli.results.summary import trained
from snugfit.cli.results.trials import leaderboard
from snugfit.cli.results.using import drifted, evaluated, exported

__all__ = [
    "caches",
    "drifted",
    "evaluated",
    "examined",
    "explained",
    "exported",
    "inspected",
    "leaderboard",
    "planned",
    "prepared",
    "trained",
]
