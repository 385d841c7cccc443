"""Generated tables with a learnable label.

python benchmarks/tables.py OUT.csv ROWS COLUMNS [--classes 3] [--seed 1] [--sparse 75 [--crosses 2000]]
"""

import argparse

import numpy as np
import polars as pl


def labels_for(x, classes, rng):
    """From thresholded products of the first 24 columns of x, which is [columns, rows]."""
    rule, scores = np.random.default_rng(7), np.zeros((classes, x.shape[1]), np.float32)
    for score in scores[1:]:
        for a, b, c in rule.integers(0, min(len(x), 24), (30, 3)):
            score += rule.normal() * np.sin(x[a]) * (x[b] > rule.normal(0, 0.5)) + rule.normal(0, 0.3) * x[c]
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=0)


def generate(rows, columns, classes=2, seed=0):
    """x as [rows, columns], and the labels."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((columns, rows), np.float32)
    return np.ascontiguousarray(x.T), labels_for(x, classes, rng)


def write_dense(file, rows, columns, classes, seed):
    step = max(1, 4_000_000 // columns)
    for start in range(0, rows, step):
        x, y = generate(min(step, rows - start), columns, classes, [seed, start])
        pl.from_numpy(x).with_columns(label=y).write_csv(file, include_header=not start, float_precision=5)


def write_sparse(file, rows, columns, values, seed, crosses=0):
    """Like word counts: a few columns are common and most are rare.

    The label is linear in them, and in `crosses` pairs of thresholds on columns that are common enough to meet.
    """
    rule = np.random.default_rng(8)
    left, right = (10 * (np.array([[columns / 100], [columns / 10]]) / 10) ** rule.random((2, crosses))).astype(int)
    cuts, strengths = rule.uniform(0, 0.5, (2, crosses)), rule.normal(size=crosses)
    rng, effect = np.random.default_rng(seed), np.random.default_rng(7).normal(size=columns + 1)
    for _ in range(rows):
        indices = np.unique((columns ** rng.random(2 * values)).astype(int))
        indices = np.sort(rng.permutation(indices)[:values])
        amounts = rng.random(len(indices))
        row = np.zeros(columns + 1, np.float32)
        row[indices] = amounts
        crossed = strengths @ ((row[left] > cuts[0]) & (row[right] > cuts[1]))
        label = int(0.6 * amounts @ effect[indices] + crossed + rng.logistic() > 0)
        file.write(f"{label} {' '.join(map('{}:{:.4f}'.format, indices.tolist(), amounts.tolist()))}\n".encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out")
    for name in ("rows", "columns", "--classes", "--seed", "--sparse", "--crosses"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    with open(args.out, "wb") as file:
        if args.sparse:
            write_sparse(file, args.rows, args.columns, args.sparse, args.seed or 0, args.crosses or 0)
        else:
            write_dense(file, args.rows, args.columns, args.classes or 2, args.seed or 0)
