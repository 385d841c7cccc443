"""`snugfit.train` and `snugfit.resume`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from snugfit.automl.api import training
from snugfit.automl.api.run import Run, as_files
from snugfit.automl.api.session import Caller
from snugfit.automl.config_file import load_config
from snugfit.automl.errors import InputError
from snugfit.automl.events import Listener, ignore
from snugfit.automl.jobs.staging import scratch_folder
from snugfit.automl.search.run_folder import RunFolder

TABLE_KEYS = ("data", "validation_data", "test")
COLUMN_KEYS = ("weight", "group", "order_by")


def _take_function(options: dict[str, Any]) -> Callable[..., float] | None:
    """A metric of the user's own is no part of the config, which is stored."""
    return options.pop("metric") if callable(options.get("metric")) else None


def train(
    data: Any = None,
    label: str | Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    listener: Listener = ignore,
    **options: Any,
) -> Run:
    """Search for a model. `options` are the keys of an experiment, such as `max_mem="4G"` or `gbdt={"leaves": 63}`.

    `data` is one or more paths, or a table in memory. The cap covers snugfit's worker and its own use
    of this process, but not what the caller holds.
    """
    if hasattr(label, "shape"):
        raise InputError("`label` names a column of `data`. For X and y, use SnugfitClassifier or SnugfitRegressor.")
    options |= {"data": data, "label": label}
    if options.get("positive") is not None:  # a class in its own type, such as True
        options["positive"] = str(options["positive"])
    function = _take_function(options)
    named = [options[key] for key in COLUMN_KEYS if isinstance(options.get(key), str)]
    for several in (label, options.get("series"), options.get("known")):
        named += [several] if isinstance(several, str) else several or []
    with scratch_folder() as scratch:
        for key in TABLE_KEYS:
            is_empty_list = isinstance(options.get(key), list) and not options[key]  # of files
            if options.get(key) is not None and not is_empty_list:
                options[key] = as_files(options[key], scratch / key, named)
        resolved = load_config(config, options)
        folder = RunFolder.new(resolved.out, resolved.data[0], resolved.overwrite)
        return Run(folder.path, training.train(resolved, folder, Caller(listener), function))


def resume(run: str | os.PathLike[str], *, listener: Listener = ignore, **options: Any) -> Run:
    """Go on with a run. `options` may hold `time`, `trials`, `max_mem`, `threads` and `cluster`.

    With only `max_model_size` or `max_latency`, the members are chosen again from the trials that are there.
    A run whose `metric` was a function needs that again.
    """
    folder = RunFolder.existing(run)
    function = _take_function(options)
    return Run(folder.path, training.resume(folder, options, Caller(listener), function))
