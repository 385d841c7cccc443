"""Small models by default, and the limits on size and latency."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import snugfit
from snugfit.automl.config_file import load_config
from snugfit.automl.errors import BudgetError, InputError
from snugfit.automl.events import Trial
from snugfit.automl.folds.splits import Splits
from snugfit.automl.search import actions
from snugfit.automl.search.blend import Blend
from snugfit.automl.search.copies import added_loss, choose_copies
from snugfit.automl.search.costs import UNLIMITED, Cost, Footprint, limits_of
from snugfit.automl.search.ensemble import Prices, select_greedily
from snugfit.automl.search.ledger import Ledger, Lineup
from snugfit.automl.search.lightening import lightened
from snugfit.automl.search.limits import smaller_room
from snugfit.automl.search.schedule import Schedule
from snugfit.automl.search.summary import _baseline
from snugfit.automl.storage import unpacked_bytes
from snugfit.automl.units import parse_size
from snugfit.cli import results

from support import MIB, ROOT, make_table, trials_of

FOLDS = Schedule(Splits([100] * 6, 600, False, ""), seconds=60)
LIMITS = limits_of(max_latency=100)
LIGHT = Footprint(6, Cost(seconds=30), spread=1.0, shared=Cost(seconds=20))
HEAVY = replace(LIGHT, own=Cost(seconds=300))


def limited(*footprints, origin="portfolio", **fields):
    """Each trial is better than the last. All are measured and blended."""
    ledger = Ledger(limits=LIMITS, room=LIMITS, has_features=True, **fields)
    for number, footprint in enumerate(footprints, 1):
        losses = [2 - number / 10] * 6
        ledger.trials.append(Trial(number, "gbdt", {}, origin, state="completed", losses=losses, seconds=2))
        ledger.whole.add(number)
        ledger.footprints[number] = footprint
    ledger.blended = [trial.number for trial in ledger.candidates()]
    return ledger


def test_copies_are_kept_where_they_disagree_and_are_small():
    usual = Footprint(10, Cost(file=MIB / 10), spread=0.003)
    footprints = {1: usual, 2: replace(usual, spread=0), 3: replace(usual, own=Cost(file=3 * MIB)), 4: usual}
    weights = {1: 1.0, 2: 1.0, 3: 1.0, 4: 0.2}
    assert choose_copies(weights, footprints, 1.0, UNLIMITED) == {1: 9, 2: 1, 3: 2, 4: 2}
    assert choose_copies(weights, footprints, 1.0, limits_of(3.81 * MIB)) == {1: 6, 2: 1, 3: 1, 4: 1}
    assert added_loss(weights, footprints, {1: 5, 2: 1}) == pytest.approx(0.003 * (1 / 5 - 1 / 10))


def test_the_best_member_gives_way_to_two_that_fit_together():
    hessian = np.array([[1.05, 1, 1], [1, 1.06, 0.95], [1, 0.95, 1.06]])
    footprints = [replace(LIGHT, own=Cost(seconds=seconds)) for seconds in (75, 35, 35)]
    weights = select_greedily(hessian, -np.ones(3), Prices.of(footprints, LIMITS), loss=1)
    np.testing.assert_allclose(weights, [0, 0.5, 0.5], atol=0.01)


def test_a_trial_that_is_too_slow_is_lightened_once_and_not_for_ever():
    ledger = limited(LIGHT, HEAVY, blend=Blend({1: 1.0}, loss=9))
    ledger.saved = ledger.lineup()
    assert actions.next_action(ledger, FOLDS).trial.number == 2
    ledger.trials.append(Trial(3, "gbdt", {}, "light", state="failed", replaces=2))
    assert actions.next_action(ledger, FOLDS) == actions.Explore()


def test_a_hopeless_limit_is_given_up_when_nothing_gets_lighter_and_no_later_command_tries_again():
    ledger = limited(HEAVY, HEAVY, HEAVY, HEAVY)
    while isinstance(action := actions.next_action(ledger, FOLDS), actions.Lighten):
        values = lightened(action.trial, ledger).values
        assert all(trial.settings != values for trial in ledger.trials) and len(ledger.trials) < 20
        light = replace(action.trial, number=ledger.next_number, origin="light", replaces=action.trial.number)
        ledger.trials.append(replace(light, settings=values, losses=[9] * 6))
        ledger.whole.add(light.number)
        ledger.footprints[light.number] = HEAVY
        ledger.note_blend(None, final=False)
    assert action == actions.Conclude(False) and len(ledger.trials) > 5
    assert actions.next_action(replace(ledger), FOLDS) == actions.Conclude(False)


def test_a_refit_replaces_copies_only_if_it_is_as_good():
    ledger = limited(LIGHT, blend=Blend({1: 1.0}, loss=9), concluded=True)
    assert isinstance(actions.next_action(ledger, FOLDS), actions.Refit)
    ledger.trials.append(Trial(2, "gbdt", {}, "refit", state="completed", replaces=1))
    ledger.whole.add(2)
    for gap, refits, copies in (0.3, {1: 2}, 1), (0.9, {}, 2):
        ledger.footprints[2] = replace(LIGHT, copies=1, gap=gap)
        assert (ledger.lineup().refits, ledger.lineup().copies) == (refits, {1: copies})


def test_a_model_that_turns_out_too_slow_is_chosen_again_in_less_room():
    ledger = limited(LIGHT, blend=Blend({1: 1.0}, loss=9), concluded=True)
    ledger.drop_blend(smaller_room(ledger, ledger.lineup(), found=Cost(seconds=95)))
    assert actions.next_action(ledger, FOLDS) == actions.Reblend()
    ledger.note_blend(Blend({1: 1.0}, loss=9), final=True)
    assert ledger.lineup().copies == {1: 1}


def test_under_new_limits_only_the_final_model_replaces_a_better_one():
    ledger = limited(LIGHT, blend=Blend({1: 1.0}, loss=9), saved=Lineup(Blend({1: 1.0}, loss=5)))
    assert not actions.may_replace(ledger.lineup(), ledger, FOLDS)
    ledger.concluded = True
    assert actions.may_replace(ledger.lineup(), ledger, FOLDS)


def test_a_latency_needs_its_unit():
    for given in "200us", "0.2 ms", "200µs", 2e-4:
        assert load_config(None, {"data": "x", "max_latency": given}).max_latency == pytest.approx(2e-4)
    for given in "200", 200, "0us", float("nan"):
        with pytest.raises(InputError, match="200us"):
            load_config(None, {"data": "x", "max_latency": given})


def test_a_finished_run_takes_new_limits_and_its_score_stays_honest(run, table, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    model = copy / "model.snug"
    before = model.read_bytes()
    assert len(before) < unpacked_bytes(model) / 2

    with pytest.raises(BudgetError, match=r"No model meets --max-latency 1us: .* The earlier model is kept"):
        snugfit.resume(copy, max_latency="1us", threads=1)
    assert model.read_bytes() == before

    limit = int(0.9 * len(before))
    done = snugfit.resume(copy, max_model_size=limit, max_latency="5s", threads=1)
    limits = done.summary["limits"]
    assert model.stat().st_size <= limit and 0 < limits["latency"] < 5
    assert load_config(copy / "config.yaml", {}).max_model_size == limit
    assert len([trial for trial in trials_of(copy) if trial["origin"] not in ("light", "refit")]) == 5

    results.trained(done.summary)
    assert "of 5000ms for a row" in capsys.readouterr().out

    fresh = make_table(4000, seed=1)
    assert done.load().evaluate(fresh)["metrics"]["roc_auc"] == pytest.approx(done.score, abs=0.015)
    held_out = roc_auc_score(pd.read_csv(table).outcome == "yes", done.out_of_fold()["p_yes"])
    assert held_out == pytest.approx(done.score, abs=0.003)


def test_a_lighter_trial_meets_the_size_and_keeps_its_constraint_intervals_and_reasons(train, rng):
    frame = pd.DataFrame(rng.uniform(-2, 2, (3000, 3)), columns=["a", "b", "c"])
    frame["y"] = frame.a + np.sin(3 * frame.b) * frame.c + rng.normal(0, 0.05, len(frame))
    options = {"trainers": "gbdt", "folds": 3, "monotone": {"a": "up"}, "features": [], "threads": 1}
    done = train(frame[:2000], max_model_size="40K", **options)
    assert (done.path / "model.snug").stat().st_size <= 40 * 1024
    assert [trial["origin"] for trial in trials_of(done.path)][:2] == ["portfolio", "light"]
    assert done.summary["limits"]["unlimited_score"] < done.score < 0.4

    model = done.load()
    new = frame[2000:]
    assert 0.75 * done.score < model.evaluate(new)["metrics"]["rmse"] < 1.1 * done.score
    assert (np.diff(model.predict(pd.DataFrame({"a": np.linspace(-1.9, 1.9, 300), "b": 0.5, "c": 1}))) >= 0).all()
    lower, upper = model.predict_interval(new, 0.9).T
    assert 0.87 < ((lower <= new.y) & (new.y <= upper)).mean() < 0.98
    np.testing.assert_allclose(sum(model.contributions(new[:5]).values()), model.predict(new[:5]), atol=1e-3)


def test_a_refit_is_rounded_only_as_far_as_it_was_checked(train, rng):
    """A process's weights cancel, so they need their bits. Only the refit has enough rows for rounding to be tried."""
    frame = pd.DataFrame(rng.uniform(-2, 2, (1500, 2)), columns=["a", "b"])
    frame["y"] = np.sin(2 * frame.a) * frame.b + rng.normal(0, 0.02, len(frame))
    options = {"trainers": "kernel", "kernel": {"steps": 20}, "features": [], "threads": 1}
    done = train(frame[:1050], folds=3, max_model_size="40K", **options)
    assert [done.summary["fits"][key] for key in ("made", "kept", "refits")] == [3, 1, 1]
    assert done.load().evaluate(frame[1050:])["metrics"]["rmse"] < 1.15 * done.score


def test_a_refusal_names_a_size_that_works_and_a_second_one_trains_nothing(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "stored" / "format-1-run", tmp_path / "stored") / "run"
    counts = []
    for _ in range(2):
        with pytest.raises(BudgetError, match="No model meets --max-model-size 8K") as refusal:
            snugfit.resume(run, max_model_size="8K", threads=1)
        counts.append(len(trials_of(run)))
    assert counts[0] == counts[1]
    named = re.search(r"needs --max-model-size (\S+)\. ", str(refusal.value))[1]
    snugfit.resume(run, max_model_size=named, threads=1)
    assert 0.7 * parse_size(named) < (run / "model.snug").stat().st_size <= parse_size(named)


def test_known_subjects_get_the_room_that_they_need_or_are_said_to_lose_it(tmp_path, rng, capsys):
    which = rng.integers(0, 200, 2500)
    frame = pd.DataFrame({"customer_id": [f"c{number}" for number in which], "x": rng.normal(size=2500).round(3)})
    frame["y"] = rng.normal(0, 2, 200)[which] + frame.x + rng.normal(0, 0.3, 2500)
    frame[:2000].to_csv(tmp_path / "sales.csv", index=False)
    options = {"trials": 2, "folds": 3, "threads": 1, "out": tmp_path / "run"}

    done = snugfit.train(tmp_path / "sales.csv", "y", max_model_size="45K", max_latency="5s", **options)
    assert (done.path / "model.snug").stat().st_size <= 45 * 1024
    error = done.load().evaluate(frame[2000:])["metrics"]["rmse"]
    assert error == pytest.approx(done.summary["known_subjects"]["score"], rel=0.2) and error < 0.5

    done = snugfit.resume(done.path, max_model_size="20K", threads=1)
    assert (done.path / "model.snug").stat().st_size <= 20 * 1024
    assert done.summary["known_subjects"] is None and done.summary["limits"]["forgone_known_score"] < 0.5
    assert done.load().evaluate(frame[2000:])["metrics"]["rmse"] == pytest.approx(done.score, rel=0.15)
    results.trained(done.summary)
    assert f"known subjects are taken as new, and score about {done.score:.4f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("metric", "unlimited", "known", "expected"),
    [
        ("rmse", 4.4177, None, "they cost the score nothing"),
        ("r2", 4.4177, None, "without them, the score would be 4.4177"),
        ("rmse", 4.4147, 0.3, "known subjects score 0.5000 instead of 0.3000; new ones lose nothing"),
        ("rmse", 4.0, 0.3, "known subjects score 0.5000 instead of 0.3000; new ones score 4.4147 instead of 4.0000"),
        ("rmse", 4.0, 0.6, "without them, the score would be 4.0000"),
    ],
)
def test_only_a_better_score_is_called_a_cost(metric, unlimited, known, expected):
    summary = {"metric": metric, "score": 4.4147, "limits": {"unlimited_score": unlimited}}
    summary["known_subjects"] = known and {"score": 0.5, "unlimited_score": known}
    assert results.summary._cost_of_limits(summary) == expected


def test_a_baseline_loses_its_rounding_error_but_not_its_scale():
    assert _baseline(Blend({}, score=0.8, baseline=-7.7716e-16)) == 0
    assert _baseline(Blend({}, score=1e-16, baseline=7e-16)) == 7e-16
