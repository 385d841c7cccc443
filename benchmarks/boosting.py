"""Boosting beside LightGBM and XGBoost: the same trees, and then the time to their loss with sampling.

python benchmarks/boosting.py 20000x32 1000000x32 100000x256 [FILE:LABEL ...] [--trees 100] [--repeats 3] [--sampled]

Every route runs once. snugfit's fastest and the peers' fastest then take turns, and each keeps its best time.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import lightgbm
import numpy as np
import xgboost

from harness import best_of
from problems import Problem

LEAVES = 63
RATE = 0.1
L2 = 1.0
SHARES = (0.25, 0.1, 0.05)  # of the rows
SCREENED_COLUMNS = 32


@dataclass
class Route:
    name: str
    fit: Callable
    loss_of: Callable  # a fitted model

    def __post_init__(self):
        self.seconds, model = best_of(1, self.fit)
        self.loss = self.loss_of(model)

    def repeat(self):
        self.seconds = min(self.seconds, best_of(1, self.fit)[0])

    def __str__(self):
        return f"{self.name} {self.seconds:.2f} s ({self.loss:.4f})"


def with_snugfit(problem, trees, threads, **more):
    settings = {"trees": trees, "leaves": LEAVES, "learning_rate": RATE, "l2": L2, "model_mib": 999} | more
    return Route(
        f"snugfit{more or ''}",
        lambda: problem.fit("gbdt", threads, **settings),
        lambda arrays: problem.loss(problem.margins("gbdt", arrays)),
    )


def with_lightgbm(problem, trees, threads, **more):
    settings = {"objective": problem.task, "num_class": problem.objective.outputs, "num_leaves": LEAVES} | more
    settings |= {"learning_rate": RATE, "lambda_l2": L2, "num_threads": threads, "verbose": -1}
    categories = np.flatnonzero(problem.categorical).tolist()
    data = lightgbm.Dataset(*problem.training, params=settings, categorical_feature=categories).construct()
    return Route(
        f"lightgbm{more or ''}",
        lambda: lightgbm.train(settings, data, trees),
        lambda model: problem.loss(model.predict(problem.test_x, raw_score=True)),
    )


def with_xgboost(problem, trees, threads, **more):
    objective = {"binary": "binary:logistic", "multiclass": "multi:softprob", "regression": "reg:squarederror"}
    settings = {"objective": objective[problem.task], "grow_policy": "lossguide", "max_depth": 0} | more
    settings |= {"max_leaves": LEAVES, "eta": RATE, "lambda": L2, "nthread": threads}
    if problem.objective.target_names_output:
        settings["num_class"] = problem.objective.outputs
    kinds = ["c" if flag else "q" for flag in problem.categorical]
    data = xgboost.QuantileDMatrix(*problem.training, nthread=threads, feature_types=kinds, enable_categorical=True)
    return Route(
        f"xgboost{more or ''}",
        lambda: xgboost.train(settings, data, trees),
        lambda model: problem.loss(model.inplace_predict(problem.test_x, predict_type="margin")),
    )


def race(ours, peers, repeats):
    own = min(ours, key=lambda route: route.seconds)
    peer = min(peers, key=lambda route: route.seconds)
    for _ in range(repeats - 1):
        own.repeat()
        peer.repeat()
    print(f"    {peer.seconds / own.seconds:.1f}x, loss {own.loss / peer.loss - 1:+.1%}: {own}, against {peer}")
    print("    others:", ", ".join(str(route) for route in peers if route is not peer), flush=True)


def unsampled_peers(problem, trees, threads):
    return [
        with_lightgbm(problem, trees, threads),
        with_lightgbm(problem, trees, threads, use_quantized_grad=True),
        with_xgboost(problem, trees, threads),
    ]


def same_trees(problem, trees, repeats):
    for threads in (1, 2):
        print(f"  {threads} threads:")
        race([with_snugfit(problem, trees, threads)], unsampled_peers(problem, trees, threads), repeats)


def sampled(problem, trees, repeats):
    """Each side's quickest setting that reaches the loss of unsampled LightGBM, on two threads."""
    peers = unsampled_peers(problem, trees, 2)
    goal = peers[0].loss
    ours = []
    for share in SHARES:
        goss = {"data_sample_strategy": "goss", "top_rate": 0.6 * share, "other_rate": 0.4 * share}
        peers.append(with_lightgbm(problem, trees, 2, **goss))
        peers.append(with_xgboost(problem, trees, 2, subsample=share, sampling_method="gradient_based"))
        for rows in ({"row_share": share}, {"resident_rows": int(share * problem.train)}):
            ours.append(with_snugfit(problem, trees, 2, max_columns=SCREENED_COLUMNS, **rows))
    print(f"  to a loss of {goal:.4f}:")
    race([route for route in ours if route.loss <= goal], [route for route in peers if route.loss <= goal], repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("problems", nargs="+")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sampled", action="store_true")
    args = parser.parse_args()
    for name in args.problems:
        print(name)
        (sampled if args.sampled else same_trees)(Problem.named(name), args.trees, args.repeats)
