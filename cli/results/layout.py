"""What the results are laid out with. Users' text goes in as Text, which Rich never takes for markup."""

import sys
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from snugfit.automl.phrases import literal
from snugfit.automl.units import MIB, format_size

Result = dict[str, Any]
MOST_LISTED = 300
LONGEST_VALUE = 30
PIPED_WIDTH = 160
NARROW_WIDTH = 100  # below it, a trial's settings are cut short


def print_parts(*parts: Any) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else PIPED_WIDTH)
    for part in parts:
        console.print(Text(literal(part)) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def is_narrow() -> bool:
    return sys.stdout.isatty() and Console().width < NARROW_WIDTH


def table_of(headers: str, rows: Iterable[Iterable[Any]] = ()) -> Table:
    """Headers are divided by commas; one that starts with > is aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header in headers.split(","):
        is_number = header.startswith(">")
        table.add_column(header.lstrip(">"), justify="right" if is_number else "left", no_wrap=is_number)
    for row in rows:
        table.add_row(*(Text(literal(cell)) for cell in row))
    return table


def facts_grid(rows: Iterable[tuple[str, Any]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in rows:
        if value:
            grid.add_row(name, Text(literal(value)))
    return grid


def print_unlisted(count: int, plural: str) -> None:
    """After a table that holds the first of `count` things."""
    if count > MOST_LISTED:
        print_parts(f"... and {count - MOST_LISTED:,} more {plural}; --json lists all.")


def format_mib(amount: float) -> str:
    return format_size(amount * MIB)
