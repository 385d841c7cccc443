"""Results as people read them. Users' text goes in as Text, which Rich never takes for markup."""

import shlex
import sys
import time
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from snugfit.automl.events import Trial
from snugfit.automl.metrics import METRICS
from snugfit.automl.phrases import key_settings, literal, memory_use, number, remark
from snugfit.automl.units import MIB, counted, format_duration, format_size

Result = dict[str, Any]
MOST_LISTED = 300


def _print(*parts: Any) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 160)
    for part in parts:
        console.print(Text(literal(part)) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def _table(headers: str, rows: Iterable[Iterable[Any]] = ()) -> Table:
    """Headers are divided by commas; one that starts with > is aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header in headers.split(","):
        table.add_column(
            header.lstrip(">"), justify="right" if header.startswith(">") else "left", no_wrap=header.startswith(">")
        )
    for row in rows:
        table.add_row(*(Text(literal(cell)) for cell in row))
    return table


def _facts(rows: Iterable[tuple[str, Any]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in rows:
        if value:
            grid.add_row(name, Text(literal(value)))
    return grid


def trial_table(trials: list[Trial], weights: dict[int, float], now: float = 0) -> Table:
    table = _table(">#,Trainer,Settings,>Score,>Time,>Plan/used,>Weight,Governor")
    table.padding = (0, 0, 0, 0)
    table.columns[1].no_wrap = table.columns[2].no_wrap = True
    table.columns[2].max_width = 23 if Console(stderr=True).width < 100 and sys.stderr.isatty() else None
    for trial in trials:
        running = trial.state == "running"
        cells = (
            trial.number, trial.trainer, key_settings(trial), "running" if running else number(trial.score),
            format_duration(max(now - trial.started, 0) if running else trial.seconds), memory_use(trial),
            f"{weights[trial.number]:.2f}" if trial.number in weights else "", remark(trial),
        )  # fmt: skip
        style = "cyan" if running else "yellow" if trial.state in ("skipped", "failed") else ""
        table.add_row(*(Text(literal(cell), no_wrap=bool(now), overflow="ellipsis") for cell in cells), style=style)
    return table


def _score_line(summary: Result) -> str:
    if summary["score"] is None:
        return "none: " + (
            "there were no validation rows" if summary["validation"] == "no validation" else "too few rows to tell"
        )
    interval = f" ± {number(summary['interval'])}" if summary["interval"] else ""
    title = METRICS[summary["metric"]].title
    return f"{title} {number(summary['score'])}{interval} on {summary['validation']}; a constant guess gets {number(summary['baseline'])}"


def trained(summary: Result) -> None:
    run, trials, test = shlex.quote(summary["run"]), summary["trials"], summary.get("test")
    members: dict[str, float] = {}
    for member in summary["members"]:
        members[member["trainer"]] = members.get(member["trainer"], 0) + member["weight"]
    shares = ", ".join(
        f"{name} {weight / sum(members.values()):.0%}" for name, weight in sorted(members.items(), key=lambda m: -m[1])
    )
    _print(_facts([
        ("Score", _score_line(summary)),
        ("Test", test and f"{METRICS[test['metric']].title} {number(test['metrics'][test['metric']])} on {counted(test['rows'], 'row')}"),
        ("Rows", ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in summary["accounting"].items())),
        ("Trials", ", ".join(f"{count} {name}" for name, count in trials.items() if count) + f", in {format_duration(summary['seconds'])}"),
        ("Memory", f"{format_size(summary['peak_mib'] * MIB)} at the peak, under a cap of {format_size(summary['cap_mib'] * MIB)}"),
        ("Model", f"{summary['run']}/model.snug ({format_size(summary['model_mib'] * MIB)}): {shares or 'a constant, since no column helps'}"),
        ("Top columns", ", ".join(found["column"] for found in summary["top_columns"][:5] if found["importance"] > 0)),
        ("Outlook", summary["advice"]),
        ("Next", f"snugfit predict {run} NEW.csv --out predictions.csv"),
    ]))  # fmt: skip


def planned(plan: Result) -> None:
    rows = (
        (
            trial["trainer"], format_size(trial["planned_mib"] * MIB), f"{trial['resident_rows']:,} x {trial['resident_columns']:,}",
            f"skipped: {trial['skipped']}" if trial["skipped"] else "streams" if trial["streams"] else "resident", " ".join(trial["shrunk"]),
        )
        for trial in plan["trials"]
    )  # fmt: skip
    facts = _facts([
        ("Data", f"{counted(plan['rows'], 'row')}, {counted(plan['columns'], 'feature')}, {plan['validation']}"),
        ("Cache", f"{format_size(plan['cache_mib'] * MIB)} in {plan['cache']}"),
        ("Memory", f"{format_size(plan['room_mib'] * MIB)} for a trial, under a cap of {format_size(plan['cap_mib'] * MIB)}"),
    ])  # fmt: skip
    _print(facts, "", _table("Trainer,>Planned,>Resident,How,Shrunk", rows))


def prepared(result: Result) -> None:
    verb = "Already cached" if result["cache_reused"] else "Cached"
    _print(f"{verb}: {counted(result['rows'], 'row')}, {format_size(result['cache_mib'] * MIB)}, in {result['cache']}")


def evaluated(result: Result) -> None:
    rows = f"{result['rows']:,} scored, {result['without_label']:,} without label, {sum(result['skipped'].values()):,} skipped"
    _print(
        *result["notes"],
        _facts([("Rows", rows), *((METRICS[name].title, number(value)) for name, value in result["metrics"].items())]),
    )
    if confusion := result.get("confusion"):
        table = _table("True \\ predicted")
        for name in confusion["classes"]:
            table.add_column(Text(literal(name)), justify="right")
        for name, counts in zip([*confusion["classes"], "(unknown)"], confusion["counts"], strict=False):
            table.add_row(Text(literal(name)), *(f"{count:,}" for count in counts))
        _print("", table, f"{counted(result['rows'], 'row')} in all")


def inspected(result: Result) -> None:
    def span(column: Result) -> str:
        ends = [
            f"{end:.6g}" if isinstance(end, float) else end for end in (column["min"], column["max"]) if end is not None
        ]
        return " to ".join(ends)

    columns = result["columns"]
    rows = (
        (
            c["name"] + " (label)" * (c["name"] == result["label"]),
            c["kind"],
            f"{c['missing']:,}",
            span(c),
            " | ".join(c["examples"])[:60],
            c["why"],
        )
        for c in columns[:MOST_LISTED]
    )
    more = [f"... and {len(columns) - MOST_LISTED:,} more columns; --json lists all."] * (len(columns) > MOST_LISTED)
    _print(
        f"{counted(result['rows'], 'row')}, {counted(len(columns), 'column')}",
        "",
        _table("Column,Kind,>Missing,Range,Examples,Why", rows),
        *more,
        *result["notes"],
    )


def explained(result: Result) -> None:
    top = max((found["importance"] for found in result["importances"]), default=0) or 1
    rows = (
        (f["column"], number(f["importance"]), number(f["spread"]), "█" * round(24 * max(f["importance"] / top, 0)))
        for f in result["importances"]
    )
    heading = f"How much {METRICS[result['metric']].title} worsens when a column is shuffled, on {counted(result['rows'], 'row')}."
    _print(heading, *result.get("notes", []), "", _table("Column,>Importance,>±,", rows))


def leaderboard(runs: list[Result]) -> None:
    for run in runs:
        weights = {member["trial"]: member["weight"] for member in run["members"]}
        _print(Text(literal(run["run"]), "bold"), trial_table([Trial(**trial) for trial in run["trials"]], weights), "")
    rows = (
        (r["run"], r["metric"] or "-", number(r["score"]), len(r["trials"]), format_duration(r["seconds"]), r["state"])
        for r in runs
    )
    _print(_table("Run,Metric,>Score,>Trials,>Time,State", rows))


def caches(entries: list[Result]) -> None:
    rows = (
        (
            e["folder"],
            format_size(e["size"]),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(e["last_used"])),
            e["state"],
            e["data"],
        )
        for e in entries
    )
    _print(_table("Folder,>Size,>Last used,State,Data", rows) if entries else "There are no caches.")


def examined(result: Result) -> None:
    compiled = f"compiled in {format_duration(result['compile_seconds'])}" if result["compile_seconds"] else "ready"
    memory = ", ".join(
        f"{format_size(result[f'{key}_mib'] * MIB)} {key.replace('_', ' ')}"
        for key in ("available", "default_cap", "floor", "idle_worker")
    )
    _print(_facts([
        ("System", result["system"]), ("Cores", result["cores"]), ("Memory", memory), ("Enforcement", result["enforcement"]),
        ("Kernels", f"{compiled}, in {result['kernels']}"),
        ("Cache", result["cache"] + " (in memory, outside the cap: point SNUGFIT_CACHE to a disk)" * result["cache_in_memory"]),
    ]))  # fmt: skip
