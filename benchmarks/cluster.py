"""One and two one-thread Dask workers.

python benchmarks/cluster.py fit 20000000x16 [--trees 60]    one boosting fit, beside xgboost.dask on the two
python benchmarks/cluster.py COMMAND...    beside a local run; such as: prepare 'parts/*.csv' --label label

The time of snugfit's fit is its trial's: meeting, loading the rows from the cache, boosting and storing. XGBoost's is
that of its rounds alone. Neither side's binning is timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array
import numpy as np
import polars as pl
import xgboost.dask
from distributed import Client, LocalCluster
from sklearn.metrics import log_loss
from xgboost.collective import Config

from harness import SNUGFIT, measure
from tables import generate

LEAVES = 63
RATE = 0.1
L2 = 1.0
PARTS = 20
TEST_ROWS = 200_000


def cluster_of(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=None
    )


def command_seconds(*options):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        out = ["--out", f"{folder}/run"] if sys.argv[1] == "train" else []
        return measure(*SNUGFIT, *sys.argv[1:], "--threads", 1, *out, *options, SNUGFIT_CACHE=f"{folder}/cache").seconds


def compare_command():
    seconds = {"local": command_seconds()}
    for workers in (1, 2):
        with cluster_of(workers) as cluster:
            seconds[workers] = command_seconds("--cluster", cluster.scheduler_address)
    print("local {:.1f} s, one worker {:.1f} s, two {:.1f} s".format(*seconds.values()))


def write_table(path, rows, columns, seed):
    x, y = generate(rows, columns, seed=seed)
    pl.from_numpy(x).with_columns(label=y).write_parquet(path, compression="uncompressed")


def read_table(path):
    """The label is the last column."""
    return pl.read_parquet(path).cast(pl.Float32).to_numpy(order="c")


def snugfit(folder, *arguments):
    environment = os.environ | {"SNUGFIT_CACHE": str(folder / "cache")}
    done = subprocess.run([*SNUGFIT, *map(str, arguments)], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def with_snugfit(cluster, folder, trees, resident_rows=None):
    """With all rows resident it does XGBoost's work. By default it boosts on samples."""
    workers = len(cluster.workers)
    run = folder / f"run-{workers}-{resident_rows}"
    settings = {"trees": trees, "leaves": LEAVES, "learning_rate": RATE, "l2": L2}
    if resident_rows:
        settings["resident_rows"] = resident_rows
    pins = [word for name, value in settings.items() for word in ("--set", f"gbdt.{name}={value}")]
    plain = ["--label", "label", "--trainers", "gbdt", "--trials", 1, "--validation", 0, "--max-mem", "4G"]
    snugfit(folder, "train", folder / "parts", *plain, *pins, "--cluster", cluster.scheduler_address, "--out", run)
    (trial,) = json.loads((run / "trials.json").read_text())
    if resident_rows and (trial["workers"] != workers or trial["shrunk"]):
        sys.exit(f"The search did not give the fit all {workers} workers and all rows: {trial}")
    snugfit(folder, "predict", run, folder / "test.parquet", "--out", run / "test.csv")
    return trial["seconds"], pl.read_csv(run / "test.csv")["p_1"].to_numpy(), trial["workers"]


class Stopwatch(xgboost.callback.TrainingCallback):
    def before_training(self, model):
        self.began = time.perf_counter()
        return model

    def after_training(self, model):
        model.set_attr(seconds=str(time.perf_counter() - self.began))
        return model


def with_xgboost(client, folder, part_shape, trees):
    workers = list(client.nthreads())
    parts = [
        client.submit(read_table, path, workers=[workers[number % len(workers)]])
        for number, path in enumerate(sorted((folder / "parts").iterdir()))
    ]
    table = dask.array.concatenate([dask.array.from_delayed(part, part_shape, np.float32) for part in parts])
    data = xgboost.dask.DaskQuantileDMatrix(client, table[:, :-1], table[:, -1])
    held = [len(own) for own in data.worker_map.values()]
    if held != [PARTS // len(workers)] * len(workers):
        sys.exit(f"Dask gave XGBoost's workers unequal parts: {held}")
    settings = {"objective": "binary:logistic", "grow_policy": "lossguide", "max_depth": 0, "max_leaves": LEAVES}
    settings |= {"eta": RATE, "lambda": L2, "nthread": 1}
    tracker = Config(tracker_host_ip="127.0.0.1")
    model = xgboost.dask.train(client, settings, data, trees, callbacks=[Stopwatch()], coll_cfg=tracker)["booster"]
    chances = model.inplace_predict(read_table(folder / "test.parquet")[:, :-1])
    return float(model.attr("seconds")), chances, len(held)


def compare_fit(folder, rows, columns, trees):
    (folder / "parts").mkdir()
    write_table(folder / "test.parquet", TEST_ROWS, columns, seed=PARTS)
    labels = read_table(folder / "test.parquet")[:, -1]

    def report(name, seconds, chances, workers):
        print(f"{name} on {workers}: {seconds:.2f} s, log loss {log_loss(labels, chances):.5f}", flush=True)
        return seconds

    with cluster_of(2) as cluster, Client(cluster) as client:
        paths = [folder / "parts" / f"{number:02}.parquet" for number in range(PARTS)]
        client.gather([client.submit(write_table, path, rows // PARTS, columns, n) for n, path in enumerate(paths)])
        two = report("snugfit", *with_snugfit(cluster, folder, trees, resident_rows=rows))
        report("snugfit with samples", *with_snugfit(cluster, folder, trees))
        peer = report("xgboost.dask", *with_xgboost(client, folder, (rows // PARTS, columns + 1), trees))
    with cluster_of(1) as cluster:
        one = report("snugfit", *with_snugfit(cluster, folder, trees, resident_rows=rows))
    print(f"two workers are {one / two:.2f} times as fast as one, and {peer / two:.2f} times as fast as xgboost.dask")


if __name__ == "__main__":
    if sys.argv[1:2] == ["fit"]:
        parser = argparse.ArgumentParser(usage=__doc__)
        parser.add_argument("shape")
        parser.add_argument("--trees", type=int, default=60)
        args = parser.parse_args(sys.argv[2:])
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            compare_fit(Path(scratch).absolute(), *map(int, args.shape.split("x")), args.trees)
    else:
        compare_command()
