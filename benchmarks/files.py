"""Whole commands on large files of numbers with a column `label`, beside the usual routes through the peers.

python benchmarks/files.py TRAIN TEST [--max-mem 384M] [--trees 50] [--peers lightgbm,xgboost,external] [--set K=V]
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from harness import SNUGFIT, measure


def load(path, rows=None):
    import numpy as np
    import polars as pl

    if path.endswith(".svm"):
        from sklearn.datasets import load_svmlight_file

        return load_svmlight_file(path, n_features=2**16, dtype=np.float32, zero_based=True)
    with open(path) as file:
        frame = pl.read_csv(path, schema=dict.fromkeys(file.readline().strip().split(","), pl.Float32), n_rows=rows)
    x = np.nan_to_num(frame.drop("label").to_numpy(writable=True), copy=False, nan=np.nan, posinf=1e30, neginf=-1e30)
    return x, frame["label"].to_numpy()


def external_matrix(path, folder):
    import numpy as np
    import xgboost
    from pyarrow import csv

    class Pieces(xgboost.DataIter):
        def reset(self):
            self.batches = iter(csv.open_csv(path, csv.ReadOptions(block_size=2**24)))

        def next(self, consume):
            if (batch := next(self.batches, None)) is not None:
                table = np.asarray(batch.to_tensor(null_to_nan=True), np.float32)
                consume(data=table[:, :-1].clip(-1e30, 1e30), label=table[:, -1].copy())
            return batch is not None

    (pieces := Pieces(cache_prefix=f"{folder}/pages")).reset()
    return xgboost.ExtMemQuantileDMatrix(pieces)


def peer_train(route, args):
    """Prints the seconds from its start until the data is binned."""
    began = time.time() - 0.03  # the interpreter's own start
    classes = args.classes
    if route == "lightgbm":
        import lightgbm

        settings = {
            "objective": "binary" if classes == 2 else "multiclass",
            "num_class": 1 if classes == 2 else classes,
            "num_leaves": 63,
            "histogram_pool_size": 6000,  # MB; at 100,000 columns its histograms would take 25 GB
            "verbose": -1,
        }
        data = lightgbm.Dataset(*load(args.train, args.rows), params=settings).construct()
        print(time.time() - began)
        lightgbm.train(settings, data, args.trees).save_model(f"{args.folder}/model.json")
        return
    import xgboost

    settings = (
        {"objective": "binary:logistic"} if classes == 2 else {"objective": "multi:softprob", "num_class": classes}
    )
    settings |= {"eta": 0.1} | (
        {"max_depth": 6} if route == "external" else {"max_depth": 0, "max_leaves": 63, "grow_policy": "lossguide"}
    )
    data = (
        external_matrix(args.train, args.folder)
        if route == "external"
        else xgboost.QuantileDMatrix(*load(args.train, args.rows))
    )
    print(time.time() - began)
    xgboost.train(settings, data, args.trees).save_model(f"{args.folder}/model.json")


def peer_predict(route, args):
    """Prints the log loss."""
    import numpy as np
    import polars as pl

    x, y = load(args.test)
    model = __import__("lightgbm" if route == "lightgbm" else "xgboost").Booster(model_file=f"{args.folder}/model.json")
    chances = model.predict(x) if route == "lightgbm" else model.inplace_predict(x)
    chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
    pl.from_numpy(chances).write_csv(f"{args.folder}/predictions.csv")
    print(-np.log(chances[np.arange(len(y)), y.astype(int)].clip(1e-15)).mean())


def race(args, folder):
    for path in (args.train, args.test):  # into the page cache, or whoever runs first would pay for the disk
        with open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere)
    cap = ["--max-mem", args.max_mem]
    cache = {"SNUGFIT_CACHE": f"{folder}/cache"}
    run = f"{folder}/run"
    pins = [word for pin in (f"gbdt.trees={args.trees}", "gbdt.leaves=63", *args.set) for word in ("--set", pin)]
    plain = ["--trainers", "gbdt", "--trials", 1, "--validation", 0, *pins]
    read = measure(*SNUGFIT, "prepare", args.train, "--label", "label", *cap, SNUGFIT_CACHE=f"{folder}/other")
    budget = ["--time", args.time] if args.time else plain
    train = measure(*SNUGFIT, "train", args.train, "--label", "label", *budget, *cap, "--out", run, **cache)
    predict = measure(*SNUGFIT, "predict", run, args.test, *cap, "--out", f"{folder}/p.csv", **cache)
    loss = measure(*SNUGFIT, "evaluate", run, args.test, *cap, "--json", **cache).json["metrics"]["log_loss"]
    print(f"snugfit   read {read.seconds:7.2f} s | train {train} | predict {predict} | log loss {loss:.4f}", flush=True)
    print("          shrunk:", json.loads(Path(run, "trials.json").read_text())[-1]["shrunk"])
    for route in filter(None, args.peers.split(",")):
        train, predict = (
            measure(sys.executable, *sys.argv, "--folder", folder, "--step", f"{step}:{route}")
            for step in ("train", "predict")
        )
        print(
            f"{route:9} read {train.json:7.2f} s | train {train} | predict {predict} | log loss {predict.json:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("train", "test", "--folder", "--step", "--time"):
        parser.add_argument(name)
    parser.add_argument("--max-mem", default="384M")
    parser.add_argument("--peers", default="lightgbm,xgboost")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--trees", type=int, default=50)
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--rows", type=int, help="the peers read only this many rows")
    args = parser.parse_args()
    if args.step:
        step, route = args.step.split(":")
        (peer_train if step == "train" else peer_predict)(route, args)
    else:
        with tempfile.TemporaryDirectory(dir=Path(args.train).parent) as folder:
            race(args, folder)
