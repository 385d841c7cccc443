"""Building the cache, and planning a run without making it."""

from dataclasses import replace
from typing import Any

from snugfit.automl.api.command import begin
from snugfit.automl.api.session import Caller
from snugfit.automl.config import Config
from snugfit.automl.data.cache.caches import folder_size
from snugfit.automl.data.cache.dataset import Manifest
from snugfit.automl.folds.dealing import largest_hand
from snugfit.automl.folds.work import WorkFolder
from snugfit.automl.runtime.executor import run_one
from snugfit.automl.runtime.joint import most_peers
from snugfit.automl.search.planner import Planner
from snugfit.automl.search.proposals import Proposal
from snugfit.automl.search.rooms import Rooms
from snugfit.automl.search.run_folder import RunState
from snugfit.automl.units import MIB
from snugfit.trainers.protocol import SamplesRows, Shape
from snugfit.trainers.registry import TRAINERS


def _planned_trial(planner: Planner, proposal: Proposal, rooms: Rooms, shape: Shape) -> dict[str, Any]:
    proposal = planner.placed(proposal, rooms)
    decision = planner.decision(proposal, rooms)
    trainer = TRAINERS[proposal.trainer]

    def resident(setting: str | None, whole: int) -> int:
        return min(getattr(decision.settings, setting) or whole, whole) if setting else whole

    traits = trainer.traits
    held = resident(traits.rows_setting, shape.rows)
    if isinstance(trainer, SamplesRows):
        held = trainer.rows_held(largest_hand(shape, proposal.workers), decision.settings)
    rows = min(proposal.workers * held, shape.rows)
    columns = resident(traits.columns_setting, shape.columns)
    return {
        "trainer": proposal.trainer,
        "planned_mib": round(decision.planned / MIB, 1),
        "workers": proposal.workers,
        "resident_rows": rows,
        "resident_columns": columns,
        "streams": rows < shape.rows or columns < shape.columns,
        "shrunk": decision.changes,
        "skipped": decision.skipped,
    }


def dry_run(config: Config, caller: Caller) -> dict[str, Any]:
    """Builds the cache, and says what the governor would do with each trial of the portfolio."""
    state = RunState(config.time, config.trials)
    with begin(config.model_copy(update={"time": None}), caller, RunState(seconds=None, trials=1)) as command:
        setup = command.set_up(WorkFolder(command.session.scratch), state)
        planner = replace(command.planner(setup), workers=most_peers(command.executor))
        rooms = command.rooms(setup, state)
        proposer = planner.proposer
        proposals = map(proposer.from_entry, proposer.entries) if setup.run.splits.folds else [proposer.plain()]
        return {
            "rows": setup.run.splits.trainable,
            "columns": setup.shape.columns,
            "cache": str(command.data.folder),
            "cache_mib": round(folder_size(command.data.folder) / MIB, 1),
            "cap_mib": round(command.executor.budget.cap / MIB),
            "room_mib": round(rooms.work / MIB),
            "validation": setup.run.splits.description,
            "trials": [_planned_trial(planner, proposal, rooms, setup.shape) for proposal in proposals],
        }


def prepare(config: Config, caller: Caller) -> dict[str, Any]:
    with begin(config, caller, RunState(seconds=None, trials=1)) as command:
        folder = command.data.folder
        if config.horizon:
            from snugfit.automl.jobs import panel_jobs

            rows, notes = run_one(command.executor, "Reading", panel_jobs.rows_and_notes, folder)
        else:
            manifest = Manifest.load(folder)
            rows, notes = manifest.rows, manifest.notes
        command.tell(notes)
        return {
            "cache": str(folder),
            "rows": rows,
            "cache_mib": round(folder_size(folder) / MIB, 1),
            "cache_reused": command.data.reused,
        }
