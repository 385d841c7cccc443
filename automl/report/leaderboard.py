"""A run's trials, the best first."""

import math
from typing import Any

from snugfit.automl.search.run_folder import RunFolder


def standings(run: str) -> dict[str, Any]:
    folder = RunFolder.existing(run)
    state = folder.state()
    summary = state.summary or {}
    trials = sorted(folder.trials(), key=lambda t: t.loss if t.state == "completed" and t.losses else math.inf)
    return {
        "run": str(folder.path),
        "state": "finished" if summary else "unfinished",
        "metric": summary.get("metric"),
        "score": summary.get("score", state.history[-1][1] if state.history else None),
        "seconds": state.spent,
        "members": summary.get("members", []),
        "trials": [vars(trial) for trial in trials],
    }
