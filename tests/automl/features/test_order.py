"""Ordered data: levels, statistics from the past, the holdout and the refit."""

import numpy as np
import pandas as pd
import pytest

from snugfit.automl.features.derive import Effort, derive
from snugfit.automl.folds import splits
from snugfit.automl.folds.rows import SplitRows

from support import set_up


def shops(rng, days, growth):
    """Twelve shops, each with its own level and growth, and a weekly pattern."""
    day, shop = np.repeat(days, 12), np.tile(np.arange(12), len(days))
    sales = 100 + 20 * shop + growth * day * (shop - 3) / 10 + 15 * (day % 7 == 5) + rng.normal(0, 2, len(day))
    dates = pd.Timestamp("2022-01-03") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"day": dates, "shop": [f"s{n}" for n in shop], "y": sales})


def rmse(result, frame):
    return result.load().evaluate(frame)["metrics"]["rmse"]


def test_each_categorys_trend_carries_on(train, rng):
    result = train(shops(rng, np.arange(300), growth=1), order_by="day", trials=2)
    assert rmse(result, shops(rng, np.arange(300, 360), growth=1)) < 4  # the last known level would miss by 12
    assert result.score < 4
    assert sum(member["weight"] for member in result.summary["members"]) == pytest.approx(1, abs=0.001)
    assert result.summary["accounting"]["trained_on"] == 3600


@pytest.mark.parametrize(("stray", "rows"), [("2032-05-01", 1), ("1970-01-01", 70), (None, 70)])
def test_stray_times_do_not_bend_the_trend(train, rng, stray, rows):
    past = shops(rng, np.arange(300), growth=1)
    past.loc[rng.choice(3600, rows), "day"] = pd.Timestamp(stray)
    assert rmse(train(past, order_by="day"), shops(rng, np.arange(300, 360), growth=1)) < 5


def test_a_level_that_jumps_among_the_latest_rows_reaches_the_model(train, rng):
    past = shops(rng, np.arange(300), growth=0)
    past.loc[past.index >= 12 * 260, "y"] += 50
    future = shops(rng, np.arange(300, 330), growth=0).assign(y=lambda frame: frame.y + 50)
    assert rmse(train(past, order_by="day", trials=2), future) < 12  # the old level would miss by 50


def test_a_categorys_recent_rate_reaches_a_classifier(train, rng):
    def table(times):
        item = rng.integers(0, 300, len(times))
        is_hot = (item + times // 1500 * (item % 3 == 0)) % 2  # a third of the items turn every so often
        return pd.DataFrame(
            {"t": times, "item": [f"i{n}" for n in item], "y": rng.random(len(times)) < 0.1 + 0.8 * is_hot}
        )

    result = train(table(np.repeat(np.arange(5700), 3)), order_by="t", trials=2)
    assert result.load().evaluate(table(np.repeat(np.arange(5700, 5990), 5)))["metrics"]["roc_auc"] > 0.8


def test_no_feature_of_a_row_changes_with_later_labels(tmp_path, rng):
    def derived(frame, name):
        run = set_up(frame, tmp_path / name, order_by="day").run
        index = derive(run, Effort(10, 2**28, 1, 2**26, 60, ("levels", "statistics")))
        rows = SplitRows(run, 0, index)
        assert index.has_levels(0) and len(index.chosen(0))
        page = rows.pages[0]
        return page.values(np.arange(rows.shape.columns, dtype=np.int32)), run.task.decode(page.levels())

    frame = shops(rng, np.arange(200), growth=1)
    reversed_late = frame.assign(y=[*frame.y[:1920], *frame.y[1920:][::-1]])
    (values, levels), (other_values, other_levels) = derived(frame, "a"), derived(reversed_late, "b")
    np.testing.assert_allclose(levels, other_levels, rtol=1e-4)
    assert np.abs(values - other_values).mean() < 0.02 * np.abs(values).mean()  # the bins are those of the refit


def test_the_holdout_is_bounded_when_times_are_few(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(splits, "MOST_VALID_ROWS", 200)
    frame = pd.DataFrame({"year": np.arange(6000) % 3, "x": rng.random(6000), "y": rng.random(6000)})
    found = set_up(frame, tmp_path, order_by="year").run.splits
    assert 150 < found.valid_rows[0] < 250
    assert (found.train_rows(0), found.train_rows(1)) == (4000, 6000)
