"""The importance of columns, and the reasons for one row."""

import math
from collections.abc import Callable, Iterable

from snugfit.automl.metrics import METRICS
from snugfit.automl.phrases import number
from snugfit.automl.units import counted
from snugfit.cli.results.layout import LONGEST_VALUE, MOST_LISTED, Result, print_parts, table_of

BAR_WIDTH = 20
DIGITS = 4  # of the largest number in a column


def _alike(numbers: Iterable[float]) -> Callable[[float], str]:
    """One format for all of these, with the decimals that the largest needs."""
    largest = max(map(abs, numbers), default=0) or 1
    decimals = DIGITS - 1 - math.floor(math.log10(largest))
    if abs(decimals) > 3 * DIGITS:
        return lambda value: f"{value:.{DIGITS - 1}e}"
    return lambda value: f"{value:z,.{max(decimals, 0)}f}"


def _bar(value: float, largest: float) -> str:
    return "█" * round(BAR_WIDTH * value / largest) if value > 0 else ""


def _explained_row(result: Result) -> None:
    contributions = [entry for entry in result["contributions"] if entry["contribution"]]
    amounts = [entry["contribution"] for entry in contributions]
    total = result["base"] + sum(amounts)
    spelled = _alike([*amounts, result["base"], total])

    def row(entry: Result) -> list[str]:
        amount = entry["contribution"]
        sign = "+" if amount > 0 else "-"
        bar = _bar(abs(amount), abs(amounts[0]))
        return [entry["column"], entry["value"][:LONGEST_VALUE] or "(empty)", sign + spelled(abs(amount)), bar]

    rows = [["(a typical row)", "", spelled(result["base"]), ""], *map(row, contributions[:MOST_LISTED])]
    if len(contributions) > MOST_LISTED:
        rows.append(["(the other columns)", "", spelled(sum(amounts[MOST_LISTED:])), ""])
    rows.append(["(this row)", "", spelled(total), ""])
    if result["probability"] is None:
        heading = f"The prediction is {spelled(result['prediction'])}."
    else:
        heading = f"The prediction is {result['prediction']!r}, with a probability of {number(result['probability'])}."
    print_parts(heading, f"What each column adds to {result['explains']}:", *result["notes"], "")
    print_parts(table_of("Column,Value,>Effect,", rows))


def explained(result: Result) -> None:
    if "contributions" in result:
        _explained_row(result)
        return
    importances = [found["importance"] for found in result["importances"]]
    spelled = _alike(importances)

    def row(found: Result) -> list[str]:
        bar = _bar(found["importance"], importances[0])
        return [found["column"], spelled(found["importance"]), spelled(found["spread"]), bar]

    title = METRICS[result["metric"]].title
    heading = f"How much {title} worsens when a column is shuffled, on {counted(result['rows'], 'row')}."
    print_parts(heading, *result["notes"], "", table_of("Column,>Importance,>±,", map(row, result["importances"])))
