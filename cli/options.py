"""Options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

Command = Callable[..., None]

BUDGET = "Budget"
VALIDATION = "Validation"
READING = "Reading"
DECISIONS = "Decisions"
FORECASTING = "Forecasting"
DATA_HELP = "Files, globs, folders, s3://, gs:// or postgresql:// addresses, or - for a pipe."

Data = Annotated[list[str], Argument(help=DATA_HELP, show_default=False)]
MaybeData = Annotated[list[str] | None, Argument(help=DATA_HELP, show_default=False)]
Run = Annotated[str, Argument(help="A run's folder, or its model.snug.", show_default=False)]
Label = Annotated[list[str] | None, Option(metavar="COL", help="The column to predict; it may repeat.")]
Task = Annotated[
    str | None, Option(metavar="NAME", help="binary, multiclass, regression or multilabel; by default it is guessed.")
]
ConfigFile = Annotated[str | None, Option("--config", metavar="FILE", help="A YAML experiment. Flags override it.")]
Pins = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Pin any config key, such as gbdt.leaves=63.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

MaxMem = Annotated[
    str | None, Option(metavar="SIZE", help="The memory cap, such as 512M or 16G.", rich_help_panel=BUDGET)
]
MaxDisk = Annotated[
    str | None, Option(metavar="SIZE", help="The most that all dataset caches may take.", rich_help_panel=BUDGET)
]
MaxModelSize = Annotated[str | None, Option(metavar="SIZE", help="A limit on model.snug.", rich_help_panel=BUDGET)]
MaxLatency = Annotated[
    str | None, Option(metavar="TIME", help="A limit for one row from Python, such as 200us.", rich_help_panel=BUDGET)
]
Time = Annotated[
    str | None, Option("--time", metavar="TIME", help="The deadline, such as 90s or 2h.", rich_help_panel=BUDGET)
]
Trials = Annotated[int | None, Option(metavar="N", help="Stop after this many trials.", rich_help_panel=BUDGET)]
Threads = Annotated[
    int | None, Option(metavar="N", min=1, help="By default one for each core.", rich_help_panel=BUDGET)
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler, or `local`.", rich_help_panel=BUDGET)]

ValidationData = Annotated[
    list[str] | None, Option(metavar="FILE", help="Validate on this file.", rich_help_panel=VALIDATION)
]
Group = Annotated[
    str | None, Option(metavar="COL", help="Keep each of its values in one fold.", rich_help_panel=VALIDATION)
]
OrderBy = Annotated[
    str | None, Option(metavar="COL", help="Train on the past, validate on the future.", rich_help_panel=VALIDATION)
]
Weight = Annotated[str | None, Option(metavar="COL", help="The column of row weights.", rich_help_panel=VALIDATION)]

Horizon = Annotated[
    int | None, Option(metavar="N", help="Forecast N steps of --order-by.", rich_help_panel=FORECASTING)
]
Series = Annotated[
    list[str] | None, Option(metavar="COL", help="It tells series apart; it may repeat.", rich_help_panel=FORECASTING)
]
Known = Annotated[
    list[str] | None, Option(metavar="COL", help="Its future is known; it may repeat.", rich_help_panel=FORECASTING)
]
Gaps = Annotated[
    str | None, Option(metavar="KIND", help="A step with no row is unknown, or zero.", rich_help_panel=FORECASTING)
]

Ignore = Annotated[
    list[str] | None, Option(metavar="COL", help="Leave out a name, a glob or a range a..d.", rich_help_panel=READING)
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.", rich_help_panel=READING)]
Query = Annotated[
    str | None,
    Option(metavar="SQL", help="The rows to take from a SQLite or PostgreSQL database.", rich_help_panel=READING),
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding.", rich_help_panel=READING)]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="The character between fields, `tab` or `spaces`.", rich_help_panel=READING)
]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: . or ,", rich_help_panel=READING)]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header", help="Whether a row names the columns.", rich_help_panel=READING, show_default=False
    ),
]
SkipBadRows = Annotated[
    bool | None, Option("--skip-bad-rows", help="Count and skip broken rows.", rich_help_panel=READING)
]

# Those that always come together, by their keywords.
COLUMN_ROLES = {
    "group": Group,
    "order_by": OrderBy,
    "weight": Weight,
    "horizon": Horizon,
    "series": Series,
    "known": Known,
    "gaps": Gaps,
    "ignore": Ignore,
}
DIALECT = {
    "sheet": Sheet,
    "query": Query,
    "encoding": Encoding,
    "separator": Separator,
    "decimal": Decimal,
    "header": Header,
    "skip_bad_rows": SkipBadRows,
}


def with_options(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Adds options after a command's own. It gets their values in its last parameter, `**shared`."""

    def add(command: Command) -> Command:
        signature = inspect.signature(command)
        *parameters, _ = signature.parameters.values()
        for group in groups:
            for name, option in group.items():
                parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
                parameters.append(parameter)
            command.__annotations__ |= group
        vars(command)["__signature__"] = signature.replace(parameters=parameters)
        return command

    return add


def examples(*commands: str) -> str:
    return "\n\n".join(["Examples:", *(f"snugfit {command}" for command in commands)])
