"""The printed score against fresh rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

from snugfit.automl.folds.valid_rows import ValidRows, parts_of_each_class
from snugfit.automl.metrics import goodness
from snugfit.automl.search.stopping import cross_fitted_margins
from snugfit.automl.tasks.registry import TASKS
from snugfit.trainers.losses import LOGISTIC, Loss

from support import trials_of


def test_parts_of_ordered_rows_let_no_choice_rank_below_chance(rng):
    """Along this path all margins drift together, as they do when a model follows the latest training rows."""
    times = (np.arange(180) * 42 // 180).astype(np.uint8)

    def auc(parts_of):
        labels = rng.integers(0, 2, 180).astype(np.float32)
        noise = rng.normal(0, 0.05, (1, 180)).astype(np.float32)
        parts = parts_of(labels)
        valid = ValidRows(labels, labels, np.ones(180, np.float32), 0 * parts, parts, parts, parts)
        margins = cross_fitted_margins(lambda step: noise + np.float32(step / 20 - 0.2), 10, valid, Loss(LOGISTIC))
        return (rankdata(margins[0])[labels == 1].mean() - (labels.sum() + 1) / 2) / (180 - labels.sum())

    assert np.mean([auc(lambda labels: times // 7) for _ in range(100)]) < 0.485
    assert np.mean([auc(lambda labels: parts_of_each_class(labels, times)) for _ in range(100)]) == pytest.approx(
        0.5, abs=0.012
    )


def test_sparse_random_labels(train, rng, tmp_path):
    rows = (np.sort(rng.choice(20_000, 200, replace=False)) + 1 for _ in range(600))
    lines = (" ".join([str(rng.integers(2)), *(f"{index}:1" for index in row)]) for row in rows)
    (tmp_path / "data.svm").write_text("\n".join(lines))
    assert train(tmp_path / "data.svm", "label", trials=2).score < 0.57


def test_wide_random_labels(train, rng):
    codes = pd.DataFrame(rng.choice(list("abcdefghij"), (300, 500))).add_prefix("c")
    assert train(codes.assign(y=rng.integers(0, 2, 300)), trials=2).score < 0.6


def test_oversampled_random_labels(train, rng):
    frame = pd.DataFrame(rng.normal(size=(2000, 6)).round(4)).add_prefix("x").assign(y=np.arange(2000) < 300)
    result = train(pd.concat([frame[300:], *[frame[:300]] * 6]), trials=2)
    assert result.score < 0.58
    assert any("copies" in note for note in result.summary["notes"])


def test_known_and_new_subjects_are_both_served_and_scored(train, rng):
    price, weight = rng.normal(0, 5, 160), rng.normal(size=160).round(3)

    def sales(products, rows):
        which, x = rng.choice(products, rows), rng.normal(size=rows).round(3)
        y = price[which] + 5 * weight[which] + x + rng.normal(0, 0.3, rows)
        return pd.DataFrame({"product": [f"p{n}" for n in which], "weight": weight[which], "x": x, "y": y})

    result = train(sales(np.arange(80), 1600), trials=2)
    known, new = sales(np.arange(80), 500), sales(np.arange(80, 160), 500)
    model, printed = result.load(), result.summary["known_subjects"]
    assert printed["column"] == "product"
    assert (
        model.evaluate(known)["metrics"]["rmse"] == pytest.approx(printed["score"], rel=0.25) and printed["score"] < 0.6
    )
    assert model.evaluate(new)["metrics"]["rmse"] == pytest.approx(result.score, rel=0.25) and result.score < 6
    mixed = pd.concat([known, new]).sample(frac=1, random_state=0, ignore_index=False)
    one_by_one = [model.predict(mixed[row : row + 1])[0] for row in range(20)]
    np.testing.assert_allclose(model.predict(mixed)[:20], one_by_one, rtol=1e-4, atol=1e-4)


def test_trials_and_the_baseline_are_scored_as_the_ensemble_is(train, rng):
    x = rng.normal(size=3000)
    result = train(pd.DataFrame({"x": x, "y": x + rng.logistic(size=3000) > 3}), metric="f1")
    summary, (trial,) = result.summary, trials_of(result.path)
    assert 0.05 < summary["threshold"] < 0.3
    assert trial["score"] == pytest.approx(summary["score"], abs=0.03)
    share = summary["baseline"] / (2 - summary["baseline"])  # F1 of calling every row positive
    assert share == pytest.approx(0.07, abs=0.015)


def table(rng, rows, task, weighting, first=0):
    x = rng.normal(size=(3, rows)).round(3)
    cause = 1.5 * x[0] + np.abs(x[1]) + rng.logistic(0, 0.6, rows)
    labels = {"binary": cause > 2, "multiclass": np.digitize(cause, [1.5, 3]), "regression": np.exp(cause / 4) * 10}
    frame = pd.DataFrame(x.T, columns=list("abc")).assign(y=labels[task], t=first + np.arange(rows))
    frame["site"] = frame.t // 10
    if weighting == "balancing":
        frame["w"] = np.where(cause > 2, 4.0, 0.5)
    elif weighting == "with zeros":  # rows that do not count carry nonsense
        frame["w"] = rng.choice([0, 1, 3], rows)
        frame.loc[frame.w == 0, "y"] = 1e9 if task == "regression" else frame.y.max()
    return frame


SCHEMES = {
    "folds": {"ignore": ["t", "site"]},
    "holdout": {"ignore": ["t", "site"], "validation": 0.3},
    "groups": {"ignore": "t", "group": "site"},
    "order": {"ignore": "site", "order_by": "t", "validation": 0.3},
    "files": {"ignore": ["t", "site"]},
}
WEIGHTINGS = ("none", "balancing", "with zeros")
# Each metric of each task meets one scheme and one weighting, and each task meets them all.
PAIRS = [(task, metric) for task in ("binary", "multiclass", "regression") for metric in TASKS[task].metrics]
CROSSED = [
    (task, metric, list(SCHEMES)[2 * number % 5], WEIGHTINGS[2 * number % 3])
    for number, (task, metric) in enumerate(PAIRS)
]


@pytest.mark.parametrize(("task", "metric", "scheme", "weighting"), CROSSED)
def test_the_printed_score_holds_and_beats_a_constant(train, rng, task, metric, scheme, weighting):
    options = SCHEMES[scheme] | {"task": task, "metric": metric, "trainers": "gbdt", "features": []}
    if weighting != "none":
        options["weight"] = "w"
    if scheme == "files":
        options["validation_data"] = table(rng, 1000, task, weighting)
    result = train(table(rng, 3000, task, weighting), **options)
    summary = result.summary
    fresh = result.load().evaluate(table(rng, 20_000, task, weighting, first=3000))["metrics"][metric]
    gain = goodness(metric, fresh) - goodness(metric, summary["baseline"])
    assert gain > summary["interval"]
    assert abs(fresh - summary["score"]) < max(2 * summary["interval"], 0.1 * gain)
