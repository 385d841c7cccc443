"""Start-up, and predictions from Python beside XGBoost with the same trees.

python benchmarks/latency.py
"""

import tempfile
import timeit

import numpy as np
import pandas as pd
import xgboost

import snugfit

from harness import SNUGFIT, best_of, measure
from tables import generate

if __name__ == "__main__":
    print(f"--help: {min(measure(*SNUGFIT, '--help').seconds for _ in range(5)):.2f} s")
    (x, y), (many, _) = generate(50_000, 32), generate(1_000_000, 32, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        print(f"compiling: {measure(*SNUGFIT, 'doctor', SNUGFIT_KERNELS=f'{folder}/kernels')}")
        options = {"trainers": "gbdt", "validation": 0, "gbdt": {"trees": 500, "leaves": 63}, "out": f"{folder}/run"}
        model = snugfit.train(np.column_stack([x, y]), "column_33", **options).load()
    settings = {
        "objective": "binary:logistic",
        "grow_policy": "lossguide",
        "max_depth": 0,
        "max_leaves": 63,
        "eta": 0.1,
    }
    peer = xgboost.train(settings, xgboost.DMatrix(x, y), 500)
    frame = pd.DataFrame(x[:1], columns=model.about["columns"])
    for name, row in {"numpy": x[:1], "dict": frame.to_dict("list"), "pandas": frame}.items():
        seconds = min(timeit.repeat(lambda row=row: model.predict_proba(row), number=200, repeat=3)) / 200
        print(f"one row, {name}: {1000 * seconds:.2f} ms")
    ours, theirs = (
        best_of(2, lambda predict=predict: predict(many))[0] for predict in (model.predict_proba, peer.inplace_predict)
    )
    print(f"a million rows: snugfit {ours:.2f} s, xgboost {theirs:.2f} s, {theirs / ours:.1f}x")
