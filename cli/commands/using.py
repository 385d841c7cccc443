"""The commands that use a model on rows."""

from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

from snugfit.cli import options as o
from snugfit.cli.commands.flags import use_of
from snugfit.cli.running import show, watched

commands = Typer()
ANSWERS = "More than a prediction"
DRIFTED = 4  # the exit code


@commands.command(
    epilog=o.examples(
        "predict run new.csv --out predictions.csv --keep id",
        "predict run new.csv --interval 0.9 --reasons 3",
        "predict run --out-of-fold --keep id",
    )
)
@o.with_options(o.DIALECT)
def predict(
    run: o.Run,
    data: o.MaybeData = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help=".csv, .tsv, .parquet or .arrow; by default standard output.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Carry a column through unchanged.")] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Predict the positive class above this probability.")
    ] = None,
    out_of_fold: Annotated[
        bool, Option("--out-of-fold", help="Predict each training row by the models that did not see it.")
    ] = False,
    interval: Annotated[
        float | None,
        Option(
            metavar="SHARE", help="Add lower and upper, which hold that share of the labels.", rich_help_panel=ANSWERS
        ),
    ] = None,
    contributions: Annotated[
        bool, Option("--contributions", help="Add a base, and what each column adds to it.", rich_help_panel=ANSWERS)
    ] = False,
    reasons: Annotated[
        int | None, Option(metavar="N", help="Add the N largest contributions, in words.", rich_help_panel=ANSWERS)
    ] = None,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    cluster: o.Cluster = None,
    **shared: Any,
) -> None:
    """Write a prediction for each row, in order."""
    flags = locals() | shared
    if not data and not out_of_fold:
        raise BadParameter("Give the rows to predict, or --out-of-fold for the training rows.", param_hint="DATA")
    with watched(max_mem) as caller:
        from snugfit.automl.api import serving
        from snugfit.automl.model.answers import Asked

        asked = Asked(interval=interval, contributions=contributions, reasons=reasons, threshold=threshold)
        write = serving.predict_out_of_fold if out_of_fold else serving.predict
        write(use_of(flags), out, keep or [], caller, asked)


@commands.command(
    epilog=o.examples("forecast run --out next.csv", "forecast run latest.csv --future prices.csv --out next.csv")
)
@o.with_options(o.DIALECT)
def forecast(
    run: o.Run,
    data: Annotated[
        list[str] | None,
        Argument(metavar="[HISTORY]...", help="Rows to go on from; by default the training rows.", show_default=False),
    ] = None,
    future: Annotated[
        list[str] | None, Option(metavar="FILE", help="The --known columns at the steps to forecast.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help=".csv, .tsv, .parquet or .arrow; by default standard output.")
    ] = None,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    **shared: Any,
) -> None:
    """Write the next steps of each series, from a run with --horizon."""
    flags = locals() | shared
    with watched(max_mem) as caller:
        from snugfit.automl.api import forecasting

        forecasting.forecast(use_of(flags), future or [], out, caller)


@commands.command(epilog=o.examples("evaluate run test.csv", "evaluate run test.csv --by region"))
@o.with_options(o.DIALECT)
def evaluate(
    run: o.Run,
    data: o.Data,
    by: Annotated[str | None, Option(metavar="COL", help="Also score the rows of each of its values.")] = None,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    **shared: Any,
) -> None:
    """Score a model on labelled rows."""
    flags = locals() | shared
    with watched(max_mem) as caller:
        from snugfit.automl.api import serving

        result = serving.evaluate(use_of(flags), caller, by)
    show(result, as_json, "evaluated")


@commands.command(epilog=o.examples("drift run new.csv", "drift run new.csv --fail --json"))
@o.with_options(o.DIALECT)
def drift(
    run: o.Run,
    data: o.Data,
    fail: Annotated[bool, Option("--fail", help=f"Exit with {DRIFTED} if a column has drifted.")] = False,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    **shared: Any,
) -> None:
    """Find the columns that are no longer like the training rows."""
    flags = locals() | shared
    with watched(max_mem) as caller:
        from snugfit.automl.api import serving

        result = serving.drift(use_of(flags), caller)
    show(result, as_json, "drifted")
    if fail and result["drifted"]:
        raise Exit(DRIFTED)


@commands.command(epilog=o.examples("explain run test.csv", "explain run one_row.csv"))
@o.with_options(o.DIALECT)
def explain(
    run: o.Run, data: o.MaybeData = None, as_json: o.Json = False, max_mem: o.MaxMem = None, **shared: Any
) -> None:
    """Show how much the model leans on each column, or the reasons for one row."""
    flags = locals() | shared
    with watched(max_mem) as caller:
        from snugfit.automl.api import reporting

        result = reporting.explain(use_of(flags), caller)
    show(result, as_json, "explained")
