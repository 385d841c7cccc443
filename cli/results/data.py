"""What was read, and what a run would do with it."""

from snugfit.automl.units import counted
from snugfit.cli.results.layout import (
    MOST_LISTED,
    Result,
    facts_grid,
    format_mib,
    print_parts,
    print_unlisted,
    table_of,
)

LONGEST_EXAMPLES = 60


def inspected(result: Result) -> None:
    def span(column: Result) -> str:
        known = [end for end in (column["min"], column["max"]) if end is not None]
        ends = [f"{end:.6g}" if isinstance(end, float) else end for end in known]
        return " to ".join(ends)

    def row(column: Result) -> list[str]:
        name = (
            f"{column['name']} (label)" if column["name"] in result.get("labels", [result["label"]]) else column["name"]
        )
        examples = " | ".join(column["examples"])[:LONGEST_EXAMPLES]
        return [name, column["kind"], f"{column['missing']:,}", span(column), examples, column["why"]]

    columns = result["columns"]
    print_parts(f"{counted(result['rows'], 'row')}, {counted(len(columns), 'column')}", "")
    print_parts(table_of("Column,Kind,>Missing,Range,Examples,Why", map(row, columns[:MOST_LISTED])))
    print_unlisted(len(columns), "columns")
    print_parts(*result["notes"])


def prepared(result: Result) -> None:
    verb = "Already cached" if result["cache_reused"] else "Cached"
    print_parts(f"{verb}: {counted(result['rows'], 'row')}, {format_mib(result['cache_mib'])}, in {result['cache']}")


def planned(plan: Result) -> None:
    def row(trial: Result) -> list[str]:
        how = "streams" if trial["streams"] else "resident"
        if trial["workers"] > 1:
            how += f" on {trial['workers']} workers"
        if trial["skipped"]:
            how = f"skipped: {trial['skipped']}"
        resident = f"{trial['resident_rows']:,} x {trial['resident_columns']:,}"
        return [trial["trainer"], format_mib(trial["planned_mib"]), resident, how, " ".join(trial["shrunk"])]

    facts = {
        "Data": f"{counted(plan['rows'], 'row')}, {counted(plan['columns'], 'feature')}, {plan['validation']}",
        "Cache": f"{format_mib(plan['cache_mib'])} in {plan['cache']}",
        "Memory": f"{format_mib(plan['room_mib'])} for a trial, under a cap of {format_mib(plan['cap_mib'])}",
    }
    print_parts(
        facts_grid(facts.items()), "", table_of("Trainer,>Planned,>Resident,How,Shrunk", map(row, plan["trials"]))
    )
