"""The table of trials, and the leaderboard."""

from typing import Any

from rich.table import Table
from rich.text import Text

from snugfit.automl.events import Trial
from snugfit.automl.phrases import key_settings, literal, memory_use, number, remark
from snugfit.automl.units import format_duration
from snugfit.cli.results.layout import Result, is_narrow, print_parts, table_of

NARROW_SETTINGS = 23
STATE_STYLES = {"running": "cyan", "skipped": "yellow", "failed": "yellow"}


def trial_table(trials: list[Trial], weights: dict[int, float], now: float = 0, narrow: bool = False) -> Table:
    table = table_of(">#,Trainer,Settings,>Score,>Time,>Plan/used,>Weight,Governor")
    table.padding = (0, 0, 0, 0)
    trainer, settings = table.columns[1:3]
    trainer.no_wrap = True
    settings.no_wrap = True
    settings.max_width = NARROW_SETTINGS if narrow else None
    for trial in trials:
        running = trial.state == "running"
        cells = (
            trial.number,
            trial.trainer,
            key_settings(trial),
            "running" if running else number(trial.score),
            format_duration(max(now - trial.started, 0) if running else trial.seconds),
            memory_use(trial),
            f"{weights[trial.number]:.2f}" if trial.number in weights else "",
            remark(trial),
        )
        style = STATE_STYLES.get(trial.state, "")
        table.add_row(*(Text(literal(cell), no_wrap=bool(now), overflow="ellipsis") for cell in cells), style=style)
    return table


def leaderboard(runs: list[Result]) -> None:
    def row(run: Result) -> list[Any]:
        trials = sum(Trial(**trial).explores for trial in run["trials"])
        scores = number(run["score"]), number(run["test_score"])
        return [run["run"], run["metric"] or "-", *scores, trials, format_duration(run["seconds"]), run["state"]]

    for run in runs:
        weights = {member["trial"]: member["weight"] for member in run["members"]}
        trials = [Trial(**trial) for trial in run["trials"]]
        print_parts(Text(literal(run["run"]), "bold"), trial_table(trials, weights, narrow=is_narrow()), "")
    print_parts(table_of("Run,Metric,>Score,>Test,>Trials,>Time,State", map(row, runs)))
