"""A model's scores, drift and export."""

import itertools

from rich.table import Table
from rich.text import Text

from snugfit.automl.metrics import METRICS
from snugfit.automl.phrases import literal, number
from snugfit.automl.units import counted
from snugfit.cli.results.layout import (
    LONGEST_VALUE,
    MOST_LISTED,
    Result,
    facts_grid,
    format_mib,
    is_narrow,
    print_parts,
    print_unlisted,
    table_of,
)

NARROW_METRICS = 2


def _confusion_table(confusion: Result) -> Table:
    table = table_of("True \\ predicted")
    for name in confusion["classes"]:
        table.add_column(Text(literal(name)), justify="right")
    for name, counts in zip([*confusion["classes"], "(unknown)"], confusion["counts"], strict=False):
        table.add_row(Text(literal(name)), *(f"{count:,}" for count in counts))
    return table


def _group_table(result: Result) -> Table:
    """The run's own metric comes first, with its interval. A narrow terminal gets only a few of the others."""
    own = result["metric"]
    others = [name for name in result["metrics"] if name != own]
    if is_narrow():
        others = others[:NARROW_METRICS]

    def row(value: str, group: Result) -> list[str]:
        scores = [group["metrics"][own], group["interval"], *(group["metrics"].get(name) for name in others)]
        return [value[:LONGEST_VALUE] or "(empty)", f"{group['rows']:,}", *map(number, scores)]

    headers = ["Value", ">Rows", f">{METRICS[own].title}", ">±", *(f">{METRICS[name].title}" for name in others)]
    return table_of(",".join(headers), itertools.starmap(row, result["groups"].items()))


def _label_table(labels: dict[str, Result]) -> Table:
    def row(label: str, metrics: Result) -> list[str]:
        shown = list(metrics.items())[: 1 + NARROW_METRICS]
        return [label, ", ".join(f"{METRICS[name].title} {number(value)}" for name, value in shown)]

    return table_of("Label,Scores", itertools.starmap(row, labels.items()))


def evaluated(result: Result) -> None:
    skipped = sum(result["skipped"].values())
    rows = f"{result['rows']:,} scored, {result['without_label']:,} without label, {skipped:,} skipped"
    scores = [(METRICS[name].title, number(value)) for name, value in result["metrics"].items()]
    if naive := result.get("seasonal_naive"):
        scores.append(("Seasonal naive", ", ".join(f"{METRICS[name].title} {number(naive[name])}" for name in naive)))
        scores += [(f"At or below q_{level}", f"{share:.1%}") for level, share in result["at_or_below"].items()]
    print_parts(*result["notes"], facts_grid([("Rows", rows), *scores]))
    if "labels" in result:
        print_parts("", _label_table(result["labels"]))
    if "confusion" in result:
        print_parts("", _confusion_table(result["confusion"]), f"{counted(result['rows'], 'row')} in all")
    if "groups" in result:
        print_parts("", f"By {result['by']}, with 95% intervals:", _group_table(result))


def drifted(result: Result) -> None:
    columns = result["columns"]
    changed = [column for column in columns if column["drifted"]]
    heading = f"{len(changed):,} of the model's {counted(len(columns), 'column')} drifted"
    print_parts(f"{heading}, in {counted(result['rows'], 'row')}.", *result["notes"])
    if changed:
        rows = ([column["name"], f"{column['reliance']:.1%}", column["why"]] for column in changed[:MOST_LISTED])
        print_parts("", table_of("Column,>Reliance,Why", rows))
    print_unlisted(len(changed), "columns")


def exported(result: Result) -> None:
    check = result["check"]
    rows = ([own["name"], own["type"], own["holds"]] for own in result["inputs"][:MOST_LISTED])
    print_parts(table_of("Input,Type,Holds", rows))
    print_unlisted(len(result["inputs"]), "inputs")
    facts = [
        ("File", f"{result['out']}, {format_mib(result['mib'])}"),
        ("Outputs", ", ".join(result["outputs"])),
        ("Checked", f"{check['agreeing']:,} of {check['rows']:,} rows agree with predict to {check['tolerance']:g}"),
    ]
    print_parts("", facts_grid(facts), *result["notes"])
