"""The commands that look at finished runs."""

import glob
import os
from typing import Annotated

from typer import Argument, Option, Typer

from snugfit.cli import options as o
from snugfit.cli.commands.flags import use_of
from snugfit.cli.running import explained, show, watched

commands = Typer()


def _folders(pattern: str) -> list[str]:
    """Windows' shells leave patterns to the program."""
    return [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern)) or [pattern]


@commands.command(epilog=o.examples("leaderboard run", "leaderboard runs/*"))
def leaderboard(
    runs: Annotated[list[str], Argument(help="The folders of runs.", show_default=False)], as_json: o.Json = False
) -> None:
    """List the trials of runs, best first, and compare the runs."""
    with explained():
        from snugfit.automl.report.leaderboard import standings

        result = [standings(run) for pattern in runs for run in _folders(pattern)]
    show({"runs": result} if as_json else result, as_json, "leaderboard")


@commands.command(epilog=o.examples("report run", "report run test.csv --out report.html"))
def report(
    run: o.Run,
    data: o.MaybeData = None,
    out: Annotated[str | None, Option(metavar="FILE", help="By default report.html in the run's folder.")] = None,
    max_mem: o.MaxMem = None,
    sheet: o.Sheet = None,
    query: o.Query = None,
) -> None:
    """Write one self-contained HTML page about a run."""
    flags = dict(locals())
    with watched(max_mem) as caller:
        from snugfit.automl.api import reporting

        path = reporting.report(use_of(flags), out, caller)
    print(path)
