"""Boosting against slow, obvious twins and against LightGBM."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest

from snugfit.trainers.gbdt.settings import GbdtSettings
from snugfit.trainers.gbdt.trainer import Gbdt
from snugfit.trainers.losses import Amounts, TwoClasses
from snugfit.trainers.memory import MemoryRows
from snugfit.trainers.protocol import Allowance, Labels

from fixtures import TASKS, labels_of, margins_of, problem, valid_loss


def predict(rows, threads=1, **settings):
    return margins_of(Gbdt(), Gbdt().fit(rows, GbdtSettings(**settings), Allowance(threads=threads)).arrays, rows)


def regression(codes, target, categorical=0, objective=None):
    codes, target = np.atleast_2d(codes).astype(np.uint8), np.asarray(target, np.float32)
    labels = Labels(target, np.ones_like(target), np.zeros(len(target), np.uint8))
    return MemoryRows(codes, labels, objective or Amounts(), np.full(len(codes), categorical, np.uint8))


def slow_tree(codes, target, leaves, min_rows, l1, l2):
    """Best-first growth that tries every cut, with missing values on either side."""

    def shrunk(rows):
        return np.sign(target[rows].sum()) * max(abs(target[rows].sum()) - l1, 0)

    def merit(rows):
        return shrunk(rows) ** 2 / (len(rows) + l2)

    def best_split(rows):
        options = [(0, rows, rows)]
        for column in codes[:, rows]:
            for cut in np.unique(column):
                for left in (column <= cut, (column <= cut) & (column > 0)):
                    if min(left.sum(), (~left).sum()) >= min_rows:
                        options.append((merit(rows[left]) + merit(rows[~left]) - merit(rows), rows[left], rows[~left]))
        return max(options, key=lambda option: option[0])

    groups, values = [np.arange(len(target))], np.zeros(len(target))
    while len(groups) < leaves:
        splits = [best_split(rows) for rows in groups]
        chosen = max(range(len(groups)), key=lambda leaf: splits[leaf][0])
        groups[chosen : chosen + 1] = splits[chosen][1:]
    for rows in groups:
        values[rows] = shrunk(rows) / (len(rows) + l2)
    return values


@pytest.mark.parametrize(("columns", "l1", "l2"), [(3, 0, 0), (18, 2, 5), (35, 0, 1)])
def test_a_tree_equals_its_slow_twin(columns, l1, l2):
    rng = np.random.default_rng(columns)
    codes = rng.integers(0, 9, (columns, 500))
    target = (codes[0] == 0) + np.sin(codes[2]) * (codes[-1] > 3) + rng.normal(0, 0.2, 500)
    fast = predict(regression(codes, target), trees=1, leaves=9, learning_rate=1, min_leaf_rows=10, l1=l1, l2=l2)
    np.testing.assert_allclose(fast[0], slow_tree(codes, target, 9, 10, l1, l2), atol=1e-3)


@pytest.mark.parametrize("threads", [1, 2])
def test_narrow_columns_that_share_bytes_give_the_slow_twins_tree(threads):
    rng = np.random.default_rng(0)
    highest = [1, 2, 2, 2, 3, 3, 5, 7, 16, 16, 30, 2, 2, 4, 9, 2] * 2
    codes = np.array([rng.integers(column % 3 > 0, top + 1, 6400) for column, top in enumerate(highest)])
    target = np.sin(codes[1:12] * 2).sum(axis=0) + (codes[0] == 0) + rng.normal(0, 0.2, 6400)
    settings = {"trees": 1, "leaves": 12, "learning_rate": 1, "min_leaf_rows": 10}
    fast = predict(regression(codes, target), threads, **settings)
    np.testing.assert_allclose(fast[0], slow_tree(codes, target, 12, 10, 0, 0), atol=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_loss_matches_lightgbm(task):
    """Within 8%: on these 5,000 rows, LightGBM's own loss moves that much when it is given other bins."""
    rows = problem(task, 20_000)
    (target, _, role), x = labels_of(rows), rows.pages[0].all_values.T
    parameters = {
        "objective": task,
        "num_leaves": 15,
        "lambda_l2": 1,
        "verbose": -1,
        "num_class": rows.shape.outputs,
        "num_threads": 1,
    }
    peer = lightgbm.train(parameters, lightgbm.Dataset(x[role == 0], target[role == 0], categorical_feature=[0]), 100)
    theirs = np.ascontiguousarray(np.atleast_2d(peer.predict(x, raw_score=True).T), np.float32)
    assert valid_loss(rows, predict(rows, trees=100, leaves=15, l2=1)) < 1.08 * valid_loss(rows, theirs)


@pytest.mark.parametrize("threads", [2, 3, 5])
@pytest.mark.parametrize("vector_leaves", [False, True])
def test_threads_and_the_histogram_pool_change_nothing(threads, vector_leaves):
    rows, settings = problem("multiclass", 40_000), {"trees": 3, "leaves": 40, "vector_leaves": vector_leaves}
    np.testing.assert_array_equal(predict(rows, **settings), predict(rows, threads, histograms=2, **settings))


def test_one_split_separates_any_set_of_categories():
    codes = np.random.default_rng(0).integers(0, 200, 20_000)
    target = np.isin(codes, np.random.default_rng(1).choice(200, 90))
    fast = predict(regression(codes, target, categorical=1), trees=1, leaves=2, learning_rate=1)
    np.testing.assert_allclose(fast[0], target, atol=1e-3)


def test_depth_wise_growth_fills_each_level_first():
    codes = np.arange(1, 65).repeat(20)
    settings = {"trees": 1, "leaves": 4, "learning_rate": 1}
    rows = regression(codes, np.where(codes > 32, 100 + codes, codes / 100))
    low_leaves = [
        len(np.unique(predict(rows, growth=growth, **settings)[0, codes <= 32])) for growth in ("leaf", "depth")
    ]
    assert low_leaves == [1, 2]


def test_schedules_lower_the_rate():
    assert GbdtSettings(trees=100).rates(98, 2).tolist() == [0.1, 0.1]
    for schedule in ("linear", "cosine"):
        rates = GbdtSettings(trees=100, schedule=schedule).rates(0, 100)
        assert rates[0] == 0.1 and rates[-1] < 0.01 and (np.diff(rates) < 0).all()


def test_stops_early_and_the_curve_is_the_true_loss():
    rows = problem("binary")
    fit = Gbdt().fit(rows, GbdtSettings(patience=10), Allowance())
    assert len(fit.curve) < 300
    cut = margins_of(Gbdt(), Gbdt().cut(fit.arrays, 17), rows)
    assert fit.curve[17] / rows.shape.valid_rows == pytest.approx(valid_loss(rows, cut), rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "expected"), [("squared", np.mean), ("poisson", np.mean), ("tweedie", np.mean), ("absolute", np.median)]
)
def test_each_loss_estimates_what_it_should(loss, expected):
    codes = np.arange(4000) % 2 + 1
    amounts = np.random.default_rng(0).exponential(codes**2)
    mean, deviation = amounts.mean(), amounts.std()
    objective = Amounts(offset=mean / deviation, spread=0.3)
    found = predict(regression(codes, (amounts - mean) / deviation, objective=objective), trees=300, loss=loss)[0, :2]
    np.testing.assert_allclose(
        found * deviation + mean, [expected(amounts[codes == code]) for code in (1, 2)], rtol=0.03
    )


def test_an_outlier_does_not_overflow_the_packed_sums():
    codes = np.arange(20_000) % 4 + 1
    target = np.where(np.arange(20_000) == 3, 1e7, codes == 1)
    found = predict(regression(codes, target), trees=1, learning_rate=1)[0, :4]
    np.testing.assert_allclose(found, [1, 0, 0, 2000], atol=0.05)


def test_screening_finds_the_few_columns_that_matter():
    rows = problem("binary", 6000, 600)
    screened, whole = (valid_loss(rows, predict(rows, trees=80, leaves=8, max_columns=most)) for most in (24, None))
    assert screened < 1.05 * whole


def test_streaming_keeps_a_rare_class():
    rows = problem("regression", 60_000)
    for page in rows.pages:
        page.labels().target[:] = page.labels().target > 2.4
    share = float(labels_of(rows).target.mean())
    rows.shape = replace(rows.shape, objective=TwoClasses((1 - share, share)))
    settings = {"trees": 80, "leaves": 8, "l2": 1}
    assert valid_loss(rows, predict(rows, resident_rows=3000, **settings)) < 1.15 * valid_loss(
        rows, predict(rows, **settings)
    )
