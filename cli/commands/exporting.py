"""The command that hands a model to other runtimes."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

from snugfit.cli import options as o
from snugfit.cli.commands.flags import use_of
from snugfit.cli.running import show, watched

commands = Typer()


@commands.command(epilog=o.examples("export run --out model.onnx", "export model.snug train.csv --out model.onnx"))
@o.with_options(o.DIALECT)
def export(
    run: o.Run,
    out: Annotated[str, Option(metavar="FILE", help="The .onnx file to write.", show_default=False)],
    data: Annotated[
        list[str] | None,
        Argument(help="The training rows, if they are not where the run found them.", show_default=False),
    ] = None,
    as_json: o.Json = False,
    max_mem: o.MaxMem = None,
    **shared: Any,
) -> None:
    """Write the whole model as one standard ONNX file."""
    flags = locals() | shared
    with watched(max_mem) as caller:
        from snugfit.automl.api import exporting

        result = exporting.export_run(use_of(flags), out, caller)
    show(result, as_json, "exported")
