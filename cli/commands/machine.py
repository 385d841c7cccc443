"""The commands about this machine and its caches."""

from typer import Typer

from snugfit.cli import options as o
from snugfit.cli.running import explained, show, size, watched

commands = Typer()
cache = Typer(
    no_args_is_help=True, help="List or clear the dataset caches.", epilog=o.examples("cache list", "cache clear")
)
commands.add_typer(cache, name="cache")


@commands.command(epilog=o.examples("doctor"))
def doctor(as_json: o.Json = False, max_mem: o.MaxMem = None) -> None:
    """Compile every kernel, and show the cores, memory and enforcement found."""
    with watched(max_mem) as caller:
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
    _show_caches(clear=False, as_json=as_json)


@cache.command("clear", epilog=o.examples("cache clear"))
def clear_caches(as_json: o.Json = False) -> None:
    """Delete the dataset caches that no run is using."""
    _show_caches(clear=True, as_json=as_json)
