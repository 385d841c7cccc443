"""Generated series, and their reading in this process."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from snugfit.automl.data.cache.dataset import MANIFEST, SCHEMA
from snugfit.automl.data.columns.schema import infer_schema
from snugfit.automl.data.options import PanelOptions, ReadOptions
from snugfit.automl.data.panel import store
from snugfit.automl.data.panel.rows import find_roles
from snugfit.automl.data.sources.opening import open_sources
from snugfit.automl.data.sources.sample import Sample
from snugfit.automl.data.sources.source import Wanted
from snugfit.automl.jobs import panel_jobs


def make_sales(shops=8, days=130, seed=0):
    """Daily, with a weekly season. A low `price` lifts the same day's `units`, which `visitors` gives away."""
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2024-01-01", periods=days)
    parts = []
    for shop in range(shops):
        price = np.where(rng.random(days) < 0.2, 8.0, 10.0)
        level = 50 * 2**shop * np.exp(rng.normal(0, 0.02, days).cumsum() + rng.normal(0, 0.03, days))
        units = (level * np.where(dates.day_of_week > 4, 1.5, 1) * np.where(price < 10, 1.4, 1)).round()
        columns = {"date": dates.strftime("%Y-%m-%d"), "units": units, "price": price, "visitors": 3 * units}
        parts.append(pd.DataFrame({"shop": f"shop {shop}", **columns, "area": 100 + shop % 3}))
    return pd.concat(parts, ignore_index=True)


def read_panels(frame, folder, series=("shop",), known=(), zero_gaps=False):
    """The cache of a table with `date` and `units`, made by the jobs themselves."""
    own = Path(tempfile.mkdtemp(dir=folder))
    path = own / "sales.csv"
    frame.to_csv(path, index=False)
    options = ReadOptions("units", "regression", order_by="date", panel=PanelOptions(series, known, zero_gaps))
    [source] = open_sources([str(path)], options.dialect, ["units"], own)
    scan = source.scan(Wanted(1.0, 0, own / "sample", 2**30), lambda size: None)
    schema = infer_schema(Sample([scan], source.columns, 1), options)
    schema.save(own / SCHEMA)
    store.save_roles(own, find_roles(schema, options.panel, source.name)[0])
    buckets, skipped, notes = panel_jobs.deal(own, [str(path)], options.dialect, own, len(frame))
    panel_jobs.arrange(own, buckets, [str(path)], options.dialect, skipped, notes)
    return store.PanelCache.open(own / MANIFEST)


def all_panels(cache):
    return [panel for bucket in range(cache.buckets) for panel in cache.panels(bucket)]
