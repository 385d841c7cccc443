"""How soon a whole command on sparse rows reaches the log loss of 100 rounds of a peer. The label has two classes.

python benchmarks/sparse_rows.py TRAIN TEST [--max-mem 512M] [--peer lightgbm] [--bins 2] [--depth 6] [--time 30s]

The peer reads the file itself, has no cap, and by default gets its quickest number of bins. snugfit makes plain fits
of ever more trees, each from the file. With --time it also searches.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import SNUGFIT, measure

LEAVES = 63
RATE = 0.1
ROUNDS = 100
OWN_ROUNDS = (10, 30, 100)


def peer(args):
    """Prints the seconds from opening the file to a fitted model, and the log loss."""
    import numpy as np
    from sklearn.datasets import load_svmlight_file
    from sklearn.metrics import log_loss

    library = __import__(args.peer)
    began = time.perf_counter()
    if args.peer == "xgboost":
        settings = {"objective": "binary:logistic", "eta": RATE, "max_bin": args.bins, "max_depth": args.depth}
        if not args.depth:
            settings |= {"max_leaves": LEAVES, "grow_policy": "lossguide"}
        model = library.train(settings, library.DMatrix(f"{args.train}?format=libsvm"), ROUNDS)
        columns = model.num_features()
        predict = model.inplace_predict
    else:
        settings = {"objective": "binary", "learning_rate": RATE, "max_bin": args.bins, "max_depth": args.depth}
        model = library.train(settings | {"num_leaves": LEAVES, "verbose": -1}, library.Dataset(args.train), ROUNDS)
        columns = model.num_feature()
        predict = model.predict
    seconds = time.perf_counter() - began
    test, labels = load_svmlight_file(args.test, dtype=np.float32, zero_based=True)
    test.resize(test.shape[0], columns)
    print(json.dumps([seconds, log_loss(labels, predict(test))]))


def own(args, *budget):
    with tempfile.TemporaryDirectory(dir=Path(args.train).parent) as folder:
        cap = ["--max-mem", args.max_mem]
        cache = {"SNUGFIT_CACHE": f"{folder}/cache"}
        run = f"{folder}/run"
        train = measure(*SNUGFIT, "train", args.train, "--label", "label", *budget, *cap, "--out", run, **cache)
        return train, measure(*SNUGFIT, "evaluate", run, args.test, *cap, "--json", **cache).json["metrics"]["log_loss"]


def race(args):
    measured = measure(sys.executable, *sys.argv, "--as-peer")
    peer_seconds, peer_loss = measured.json
    print(f"{args.peer:19}{peer_seconds:7.2f} s {measured.peak_mib:6.0f} MiB | log loss {peer_loss:.4f}", flush=True)
    plain = ["--trainers", "gbdt", "--trials", 1, "--validation", 0, "--set", f"gbdt.leaves={LEAVES}"]
    budgets = {f"{rounds} trees": [*plain, "--set", f"gbdt.trees={rounds}"] for rounds in OWN_ROUNDS}
    if args.time:
        budgets[args.time] = ["--time", args.time]
    for name, budget in budgets.items():
        train, loss = own(args, *budget)
        verdict = f"reached in {train.seconds / peer_seconds:.2f} of the time" if loss <= peer_loss else "not reached"
        print(f"snugfit, {name:10}{train} | log loss {loss:.4f} | {verdict}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("train", "test", "--time"):
        parser.add_argument(name)
    parser.add_argument("--max-mem", default="512M")
    parser.add_argument("--peer", choices=["xgboost", "lightgbm"], default="xgboost")
    parser.add_argument("--bins", type=int, default=2)
    parser.add_argument("--depth", type=int, default=0, help="of the peer's trees, in place of 63 leaves")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    (peer if args.as_peer else race)(args)
