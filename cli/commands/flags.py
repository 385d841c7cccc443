"""Turns a command's flags into what the library takes."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from snugfit.cli.running import size

if TYPE_CHECKING:
    from snugfit.automl.api.serving import Use
    from snugfit.automl.config import Config


def cap_flag(flags: dict[str, Any]) -> str | None:
    """--max-mem, unless a --set may override it."""
    return None if any(pin.startswith("max_mem") for pin in flags["pins"] or []) else flags["max_mem"]


def config_of(flags: dict[str, Any]) -> "Config":
    from snugfit.automl.config import Config
    from snugfit.automl.config_file import load_config

    given = {key: value for key, value in flags.items() if key in Config.model_fields and value not in ([], ())}
    return load_config(flags["config"], given, flags["pins"] or [])


def use_of(flags: dict[str, Any]) -> "Use":
    from snugfit.automl.api.serving import Use
    from snugfit.automl.data.options import Dialect, checked_dialect

    dialect = checked_dialect(**{field.name: flags.get(field.name) for field in fields(Dialect)})
    return Use(
        run=flags["run"],
        data=flags["data"] or [],
        max_mem=size(flags["max_mem"]),
        threads=flags.get("threads"),
        dialect=dialect,
        cluster=flags.get("cluster"),
        checks_dialect=bool(flags["data"]),
    )
