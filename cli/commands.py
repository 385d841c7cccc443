"""The commands. Each turns its flags into a call of the library, and shows the result."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import snugfit
from snugfit.cli import options as o
from snugfit.cli.running import explained, show, size, watched

if TYPE_CHECKING:
    from snugfit.automl.api.serving import Use
    from snugfit.automl.config import Config

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
cache = typer.Typer(
    no_args_is_help=True, help="List or clear the dataset caches.", epilog=o.examples("cache list", "cache clear")
)
app.add_typer(cache, name="cache")


def _config(flags: dict[str, Any]) -> "Config":
    from snugfit.automl.config import Config
    from snugfit.automl.config_file import load_config

    given = {key: value for key, value in flags.items() if key in Config.model_fields and value not in ([], ())}
    return load_config(flags["config"], given, flags["pins"] or [])


def _use(flags: dict[str, Any]) -> "Use":
    from snugfit.automl.api.serving import Use
    from snugfit.automl.data.options import checked_dialect

    dialect = checked_dialect(
        *(flags.get(key) for key in ("encoding", "separator", "decimal", "header", "skip_bad_rows"))
    )
    return Use(
        flags["run"], flags["data"] or [], size(flags["max_mem"]), flags.get("threads"), dialect, flags.get("cluster")
    )


def _stopped(run: Any) -> str:
    from snugfit.automl.search.run_folder import MODEL, STATE

    if not run or not (run / STATE).exists():
        return "Stopped before the first trial. What was read is kept in the cache."
    kept = f"The best model so far is {run / MODEL}." if (run / MODEL).exists() else "There is no model yet."
    return f"Stopped. {kept} Go on with: snugfit resume {shlex.quote(str(run))}"


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"snugfit {snugfit.__version__}")
        raise typer.Exit


@app.callback(epilog=o.examples("train data.csv --label col --max-mem 16G"))
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """AutoML for tables that holds to a memory cap and a deadline."""


@app.command(epilog=o.examples("train data.csv --label col --max-mem 16G --time 10m", "train --config experiment.yaml"))
def train(
    data: o.MaybeData = None,
    label: o.Label = None,
    task: o.Task = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Such as roc_auc, log_loss, f1, rmse or mae.")] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The positive class; by default the rarer one.")
    ] = None,
    trainers: Annotated[str | None, Option(metavar="LIST", help="Some of gbdt,forest,linear,mlp.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed of every random draw.")] = None,
    config: o.ConfigFile = None,
    pins: o.Pins = None,
    out: Annotated[str | None, Option(metavar="RUN", help="The run's folder; by default a new one in runs/.")] = None,
    overwrite: Annotated[bool | None, Option("--overwrite", help="Replace the run in --out.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Read the data, print the plan, and stop.")] = False,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    time: o.Time = None,
    trials: o.Trials = None,
    threads: o.Threads = None,
    max_disk: o.MaxDisk = None,
    max_model_size: Annotated[
        str | None, Option(metavar="SIZE", help="A limit on model.snug.", rich_help_panel=o.BUDGET)
    ] = None,
    cluster: o.Cluster = None,
    validation: Annotated[
        float | None,
        Option(metavar="SHARE", help="Hold out this share; 0 for a plain fit.", rich_help_panel=o.VALIDATION),
    ] = None,
    folds: Annotated[
        int | None, Option(metavar="N", help="Cross-validate on N folds.", rich_help_panel=o.VALIDATION)
    ] = None,
    validation_data: o.ValidationData = None,
    test: Annotated[
        list[str] | None, Option(metavar="FILE", help="Score the final model on it.", rich_help_panel=o.VALIDATION)
    ] = None,
    group: o.Group = None,
    order_by: o.OrderBy = None,
    weight: o.Weight = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip_bad_rows: o.SkipBadRows = None,
) -> None:
    """Search for the best model within a memory cap and a deadline."""
    flags, folder = dict(locals()), None
    with watched(lambda: _stopped(folder and folder.path)) as caller:
        from snugfit.automl.api import training
        from snugfit.automl.search.run_folder import RunFolder

        resolved = _config(flags)
        if dry_run:
            result = training.dry_run(resolved, caller)
        else:
            folder = RunFolder.new(resolved.out, resolved.data[0], resolved.overwrite)
            result = training.train(resolved, folder, caller)
    show(result, as_json, "planned" if dry_run else "trained")


@app.command(epilog=o.examples("predict run new.csv --out predictions.csv --keep id"))
def predict(
    run: o.Run,
    data: o.Data,
    out: Annotated[
        str | None, Option(metavar="FILE", help=".csv, .tsv, .parquet or .arrow; by default standard output.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="Carry a column through unchanged.")] = None,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    cluster: o.Cluster = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip_bad_rows: o.SkipBadRows = None,
) -> None:
    """Write a prediction for each row, in order."""
    flags = dict(locals())
    with watched() as caller:
        from snugfit.automl.api import serving

        serving.predict(_use(flags), out, keep or [], caller)


@app.command(epilog=o.examples("evaluate run test.csv"))
def evaluate(
    run: o.Run,
    data: o.Data,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip_bad_rows: o.SkipBadRows = None,
) -> None:
    """Score a model on labelled rows."""
    flags = dict(locals())
    with watched() as caller:
        from snugfit.automl.api import serving

        result = serving.evaluate(_use(flags), caller)
    show(result, as_json, "evaluated")


@app.command(epilog=o.examples("inspect data.csv --label col"))
def inspect(
    data: o.MaybeData = None,
    label: o.Label = None,
    config: o.ConfigFile = None,
    pins: o.Pins = None,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip_bad_rows: o.SkipBadRows = None,
) -> None:
    """Show how each column is read, and why."""
    flags = dict(locals())
    with watched() as caller:
        from snugfit.automl.api import serving

        resolved = _config(flags)
        result = serving.inspect(resolved.data, resolved.read_options(), resolved.max_mem, caller)
    show(result, as_json, "inspected")


@app.command(epilog=o.examples("prepare 'parts/*.csv' --label col"))
def prepare(
    data: o.MaybeData = None,
    label: o.Label = None,
    task: o.Task = None,
    config: o.ConfigFile = None,
    pins: o.Pins = None,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    max_disk: o.MaxDisk = None,
    threads: o.Threads = None,
    cluster: o.Cluster = None,
    validation_data: o.ValidationData = None,
    group: o.Group = None,
    order_by: o.OrderBy = None,
    weight: o.Weight = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    skip_bad_rows: o.SkipBadRows = None,
) -> None:
    """Only build the cache, which later runs reuse."""
    flags = dict(locals())
    with watched(lambda: _stopped(None)) as caller:
        from snugfit.automl.api import training

        result = training.prepare(_config(flags), caller)
    show(result, as_json, "prepared")


@app.command(epilog=o.examples("resume run", "resume run --time 10m"))
def resume(
    run: o.Run,
    as_json: o.Json = False,
    time: o.Time = None,
    trials: o.Trials = None,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    cluster: o.Cluster = None,
) -> None:
    """Go on with a run that was stopped, or give a finished one more."""
    given, folder = {"time": time, "trials": trials, "max_mem": max_mem, "threads": threads, "cluster": cluster}, None
    with watched(lambda: _stopped(folder and folder.path)) as caller:
        from snugfit.automl.api import training
        from snugfit.automl.search.run_folder import RunFolder

        folder = RunFolder.existing(run)
        result = training.resume(folder, given, caller)
    show(result, as_json, "trained")


@app.command(epilog=o.examples("init data.csv --label col"))
def init(
    data: o.Data,
    label: Annotated[str, Option(metavar="COL", help="The column to predict.", show_default=False)],
    out: Annotated[str, Option(metavar="FILE", help="Where to write it.")] = "experiment.yaml",
) -> None:
    """Write a commented experiment to start from."""
    with watched() as caller:
        from snugfit.automl.api.starter import write_starter

        write_starter(data, label, out, caller)
    print(f"Wrote {out}. Edit it, then run: snugfit train --config {shlex.quote(out)}")


@app.command(epilog=o.examples("leaderboard run", "leaderboard runs/*"))
def leaderboard(
    runs: Annotated[list[str], Argument(help="The folders of runs.", show_default=False)], as_json: o.Json = False
) -> None:
    """List the trials of runs, best first, and compare the runs."""
    with explained():
        from snugfit.automl.report.leaderboard import standings

        result = [standings(run) for run in runs]
    show({"runs": result} if as_json else result, as_json, "leaderboard")


@app.command(epilog=o.examples("explain run test.csv"))
def explain(run: o.Run, data: o.MaybeData = None, as_json: o.Json = False, max_mem: o.MaxMem = None) -> None:
    """Show how much the model leans on each column."""
    flags = dict(locals())
    with watched() as caller:
        from snugfit.automl.api import reporting

        result = reporting.explain(_use(flags), caller)
    show(result, as_json, "explained")


@app.command(epilog=o.examples("report run", "report run test.csv --out report.html"))
def report(
    run: o.Run,
    data: o.MaybeData = None,
    out: Annotated[str | None, Option(metavar="FILE", help="By default report.html in the run's folder.")] = None,
    max_mem: o.MaxMem = None,
) -> None:
    """Write one self-contained HTML page about a run."""
    flags = dict(locals())
    with watched() as caller:
        from snugfit.automl.api import reporting

        path = reporting.report(_use(flags), out, caller)
    print(path)


@app.command(epilog=o.examples("doctor"))
def doctor(as_json: o.Json = False, max_mem: o.MaxMem = None) -> None:
    """Compile every kernel, and show the cores, memory and enforcement found."""
    with watched() as caller:
        from snugfit.automl.api.machine import doctor

        result = doctor(size(max_mem), caller)
    show(result, as_json, "examined")


def _show_caches(clear: bool, as_json: bool) -> None:
    with explained():
        from snugfit.automl.api.machine import caches

        entries = caches(clear)
    show({"caches": entries} if as_json else entries, as_json, "caches")


@cache.command("list", epilog=o.examples("cache list"))
def list_caches(as_json: o.Json = False) -> None:
    """List the dataset caches, the least recently used first."""
    _show_caches(False, as_json)


@cache.command("clear", epilog=o.examples("cache clear"))
def clear_caches(as_json: o.Json = False) -> None:
    """Delete the dataset caches that no run is using."""
    _show_caches(True, as_json)
