"""The commands that lead to a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from snugfit.cli import options as o
from snugfit.cli.commands.flags import cap_flag, config_of
from snugfit.cli.running import show, watched

commands = Typer()


def _stopped(run: Path | None) -> str:
    from snugfit.automl.runtime.shell import quoted
    from snugfit.automl.search.run_folder import MODEL, STATE

    if run is None or not (run / STATE).exists():
        return "Stopped before the first trial. What was read is kept in the cache."
    kept = f"The best model so far is {run / MODEL}." if (run / MODEL).exists() else "There is no model yet."
    return f"Stopped. {kept} Go on with: snugfit resume {quoted(run)}"


@commands.command(
    epilog=o.examples("train data.csv --label col --max-mem 16G --time 10m", "train --config experiment.yaml")
)
@o.with_options(o.COLUMN_ROLES, o.DIALECT)
def train(
    data: o.MaybeData = None,
    label: o.Label = None,
    task: o.Task = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Such as roc_auc, log_loss, f1, rmse or mae.")] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The positive class; by default the rarer one.")
    ] = None,
    cost: Annotated[
        str | None,
        Option(metavar="fn=N,fp=N", help="What a missed positive and a false alarm cost.", rich_help_panel=o.DECISIONS),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="CHANCE", help="Call a row positive above this chance.", rich_help_panel=o.DECISIONS),
    ] = None,
    monotone: Annotated[
        list[str] | None,
        Option(metavar="COL=WAY", help="Predictions only go up with it, or only down.", rich_help_panel=o.DECISIONS),
    ] = None,
    quantiles: Annotated[
        str | None, Option(metavar="LIST", help="Predict these, such as 0.05,0.5,0.95.", rich_help_panel=o.DECISIONS)
    ] = None,
    trainers: Annotated[str | None, Option(metavar="LIST", help="Some of gbdt,forest,linear,mlp.")] = None,
    text_model: Annotated[
        str | None, Option(metavar="NAME", help="A sentence encoder for text, from a model hub or a folder.")
    ] = None,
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
    max_model_size: o.MaxModelSize = None,
    max_latency: o.MaxLatency = None,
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
    **shared: Any,
) -> None:
    """Search for the best model within a memory cap and a deadline."""
    flags = locals() | shared
    folder = None
    with watched(cap_flag(flags), lambda: _stopped(folder.path if folder else None)) as caller:
        from snugfit.automl.api import preparing, training
        from snugfit.automl.search.run_folder import RunFolder

        resolved = config_of(flags)
        if dry_run:
            result = preparing.dry_run(resolved, caller)
        else:
            folder = RunFolder.new(resolved.out, resolved.data[0], resolved.overwrite)
            result = training.train(resolved, folder, caller)
    show(result, as_json, "planned" if dry_run else "trained")


@commands.command(epilog=o.examples("resume run", "resume run --time 10m", "resume run --max-latency 200us"))
def resume(
    run: o.Run,
    as_json: o.Json = False,
    time: o.Time = None,
    trials: o.Trials = None,
    max_mem: o.MaxMem = None,
    threads: o.Threads = None,
    max_model_size: o.MaxModelSize = None,
    max_latency: o.MaxLatency = None,
    cluster: o.Cluster = None,
) -> None:
    """Go on with a run that was stopped, or give a finished one more time or new limits."""
    given = {"time": time, "trials": trials, "max_mem": max_mem, "threads": threads, "cluster": cluster}
    given |= {"max_model_size": max_model_size, "max_latency": max_latency}
    folder = None
    with watched(max_mem, lambda: _stopped(folder.path if folder else None)) as caller:
        from snugfit.automl.api import training
        from snugfit.automl.search.run_folder import RunFolder

        folder = RunFolder.existing(run)
        result = training.resume(folder, given, caller)
    show(result, as_json, "trained")


@commands.command(epilog=o.examples("inspect data.csv --label col"))
@o.with_options(o.DIALECT)
def inspect(
    data: o.MaybeData = None,
    label: o.Label = None,
    config: o.ConfigFile = None,
    pins: o.Pins = None,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    ignore: o.Ignore = None,
    **shared: Any,
) -> None:
    """Show how each column is read, and why."""
    flags = locals() | shared
    with watched(cap_flag(flags)) as caller:
        from snugfit.automl.api import serving

        resolved = config_of(flags)
        result = serving.inspect(resolved.data, resolved.read_options(), resolved.max_mem, caller)
    show(result, as_json, "inspected")


@commands.command(epilog=o.examples('prepare "parts/*.csv" --label col'))
@o.with_options(o.COLUMN_ROLES, o.DIALECT)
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
    **shared: Any,
) -> None:
    """Only build the cache, which later runs reuse."""
    flags = locals() | shared
    with watched(cap_flag(flags), lambda: _stopped(None)) as caller:
        from snugfit.automl.api import preparing

        result = preparing.prepare(config_of(flags), caller)
    show(result, as_json, "prepared")


@commands.command(epilog=o.examples("init data.csv --label col"))
def init(
    data: o.Data,
    label: Annotated[list[str], Option(metavar="COL", help="The column to predict.", show_default=False)],
    out: Annotated[str, Option(metavar="FILE", help="Where to write it.")] = "experiment.yaml",
    sheet: o.Sheet = None,
    query: o.Query = None,
) -> None:
    """Write a commented experiment to start from."""
    with watched(max_mem=None) as caller:
        from snugfit.automl.api.starter import write_starter
        from snugfit.automl.data.options import Dialect, ReadOptions
        from snugfit.automl.runtime.shell import quoted

        options = ReadOptions(label[0], dialect=Dialect(sheet=sheet, query=query), more_labels=tuple(label[1:]))
        write_starter(data, options, out, caller)
    print(f"Wrote {out}. Edit it, then run: snugfit train --config {quoted(out)}")
