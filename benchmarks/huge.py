"""A very wide table, far larger than memory: one generated part under many names, read and learned under a cap.

python benchmarks/huge.py FOLDER [--names 157] [--rows 25000] [--columns 4209] [--max-mem 1G] [--time 10m]

The defaults are 324 GB of 17-digit numbers. They take 3 GB of disk, which FOLDER keeps for the next run, and 17 GB for
the cache. The part lies in the page cache, so the disk's speed is left out. Validation and test rows are other rows.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from harness import SNUGFIT, measure
from tables import labels_for

CLASSES = 3
HELD_OUT_SHARE = 0.2  # of the part's rows, for validation and again for the test
WRITTEN_CELLS = 4_000_000  # at a time


def written(folder, name, rows, columns, seed):
    path = folder / f"{name}-{rows}x{columns}.csv"
    if not path.exists():
        step = max(1, WRITTEN_CELLS // columns)
        with path.with_suffix(".partial").open("wb") as file:
            for start in range(0, rows, step):
                rng = np.random.default_rng([seed, start])
                x = rng.standard_normal((columns, min(step, rows - start)))
                frame = pl.from_numpy(x.T, orient="row").with_columns(label=labels_for(x, CLASSES, rng))
                frame.write_csv(file, include_header=not start)
        path.with_suffix(".partial").rename(path)
    return path


def run(args, work):
    held_out = int(HELD_OUT_SHARE * args.rows)
    part = written(args.folder, "part", args.rows, args.columns, seed=0)
    validation = written(args.folder, "validation", held_out, args.columns, seed=1)
    test = written(args.folder, "test", held_out, args.columns, seed=2)
    if not args.names:
        return
    (work / "parts").mkdir()
    for number in range(args.names):
        os.link(part, work / "parts" / f"{number:04}.csv")
    size = args.names * part.stat().st_size
    print(f"{args.names * args.rows:,} x {args.columns:,}, {size / 1e9:.1f} GB, under {args.max_mem}", flush=True)
    data = [work / "parts", "--label", "label", "--validation-data", validation]
    common = ["--max-mem", args.max_mem, "--json"]
    cache = {"SNUGFIT_CACHE": str(work / "cache")}
    prepare = measure(*SNUGFIT, "prepare", *data, *common, **cache)
    rate = size / 1e9 / prepare.seconds
    print(f"prepare  {prepare} | {rate:.2f} GB/s | cache {prepare.json['cache_mib']:,.0f} MiB", flush=True)
    train = measure(*SNUGFIT, "train", *data, "--time", args.time, "--out", work / "run", *common, **cache)
    print(f"train    {train} | cache reused: {train.json['cache_reused']}", flush=True)
    evaluate = measure(*SNUGFIT, "evaluate", work / "run", test, *common, **cache)
    shares = pl.read_csv(test, columns=["label"])["label"].value_counts(normalize=True)["proportion"].to_numpy()
    loss = evaluate.json["metrics"]["log_loss"]
    print(f"evaluate {evaluate} | test log loss {loss:.4f}, against {-shares @ np.log(shares):.4f} for a constant")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--names", type=int, default=157, help="0 only writes the files")
    parser.add_argument("--rows", type=int, default=25_000)
    parser.add_argument("--columns", type=int, default=4209)
    parser.add_argument("--max-mem", default="1G")
    parser.add_argument("--time", default="10m")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.folder) as work:
        run(args, Path(work))
