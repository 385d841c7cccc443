"""What every registered trainer must do, a plugin's too. What is asked of each follows from its traits."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from snugfit.trainers.memory import MemoryPage
from snugfit.trainers.protocol import UNUSED, VALID, Allowance, WeighsColumns
from snugfit.trainers.registry import BUILT_IN, TRAINERS

from fixtures import TASKS, labels_of, margins_of, problem, valid_loss

# A trainer that these do not name runs with its defaults. The first two only save time.
QUICK = {
    "gbdt": {"trees": 150, "leaves": 15},
    "forest": {"trees": 100},
    "mlp": {"width": 48, "epochs": 15},
    "kernel": {"steps": 40, "block_rows": 64, "cell_rows": 100, "rank": 128},
}
TOKEN = {
    "gbdt": {"trees": 8, "row_share": 0.5, "column_share": 0.8},
    "forest": {"trees": 4},
    "mlp": {"epochs": 0.2},
    "kernel": {"steps": 2, "block_rows": 64, "cell_rows": 100, "rank": 32, "resident_rows": 3000, "exact_rows": 500},
}
ENDLESS = {
    "gbdt": {"patience": 10**6, "model_mib": 999, "trees": 10**6},
    "forest": {"trees": 10**5, "model_mib": 999},
    "linear": {"l2": 0},
    "mlp": {"epochs": 10_000},
    "kernel": {},
}


@pytest.fixture(params=list(TRAINERS))
def name(request):
    return request.param


def settings_of(name, table=QUICK, resident_rows=None):
    trainer = TRAINERS[name]
    values = dict(table.get(name, {}))
    if resident_rows and (limit := trainer.traits.rows_setting):
        values[limit] = min(resident_rows, values.get(limit, resident_rows))
    return trainer.settings(**values)


def fitted(name, rows, settings=None, allowance=None):
    trainer = TRAINERS[name]
    fit = trainer.fit(rows, settings or settings_of(name), allowance or Allowance())
    return trainer.cut(fit.arrays, int(fit.curve.argmin()))


def margins(name, rows, settings=None, allowance=None):
    return margins_of(TRAINERS[name], fitted(name, rows, settings, allowance), rows)


def test_its_traits_name_settings_that_it_has(name):
    traits = TRAINERS[name].traits
    named = {traits.size_setting, traits.rows_setting, traits.columns_setting} - {None}
    named |= {*traits.free_settings, *traits.brief, *traits.shown, *traits.space}
    assert named - {"derived"} <= vars(TRAINERS[name].settings()).keys()


@pytest.mark.parametrize("task", TASKS)
def test_learns(name, task):
    rows = problem(task)
    assert valid_loss(rows, margins(name, rows)) < 0.7 * valid_loss(rows)


@pytest.mark.parametrize("task", TASKS)
def test_learns_when_a_third_of_the_rows_fit(name, task):
    rows = problem(task, 9000)
    assert valid_loss(rows, margins(name, rows, settings_of(name, resident_rows=2200))) < 0.7 * valid_loss(rows)


def test_result_depends_on_the_seed_and_not_on_threads(name):
    rows = problem("multiclass", 40_000)
    settings = settings_of(name, TOKEN, resident_rows=20_000)
    usual = margins(name, rows, settings, Allowance(seed=1))
    np.testing.assert_array_equal(usual, margins(name, rows, settings, Allowance(seed=1, threads=3)))
    if TRAINERS[name].traits.seeded:
        assert not np.array_equal(usual, margins(name, rows, settings, Allowance(seed=2)))


def test_never_looks_at_rows_that_are_unused_or_weigh_nothing(name):
    rows = problem("regression", valid_share=0)
    target, weight, role = rows.pages[0].labels()
    truth = target.copy()
    target[:600] = 50
    role[:300] = UNUSED
    weight[300:600] = 0
    rows.shape = replace(rows.shape, rows=2700)
    trainer = TRAINERS[name]
    predicted = margins_of(trainer, trainer.fit(rows, settings_of(name), Allowance()).arrays, rows)
    assert np.sqrt(np.mean((predicted[0] - truth)[:600] ** 2)) < 0.7


@pytest.mark.parametrize(("step", "resident_rows"), [(0, None), (0, 1000), (2, None)])
def test_a_refit_stops_at_the_step_that_validation_chose(name, step, resident_rows):
    rows = problem("binary", 2000)
    trainer = TRAINERS[name]
    settings = settings_of(name, TOKEN, resident_rows)
    fit = trainer.fit(rows, settings, Allowance())
    step = min(step, len(fit.curve) - 1)
    role = rows.pages[0].labels().role
    role[role == VALID] = UNUSED
    rows.shape = replace(rows.shape, valid_rows=0)
    refitted = trainer.fit(rows, settings, Allowance(steps=step)).arrays
    chosen = trainer.cut(fit.arrays, step)
    np.testing.assert_allclose(margins_of(trainer, refitted, rows), margins_of(trainer, chosen, rows), atol=1e-4)


def test_one_row_scores_as_it_does_in_a_batch(name):
    rows = problem("multiclass")
    page = rows.pages[0]
    predictor = TRAINERS[name].predictor(fitted(name, rows), rows.shape.columns, rows.shape.outputs)
    alone = MemoryPage(0, page.all_codes[:, 77:78], page.all_values[:, 77:78], labels_of(rows))
    np.testing.assert_allclose(predictor(alone)[:, 0], predictor(page)[:, 77], atol=1e-5)
    if isinstance(predictor, WeighsColumns):
        assert len(predictor.column_uses()) == len(predictor.columns)
        assert predictor.columns[predictor.column_uses().argmax()] in (0, 1, 2, 3, 4, 18)  # those with signal


def test_a_passed_deadline_gives_a_model_that_says_if_it_was_cut_short(name):
    rows = problem("binary", 30_000)
    trainer = TRAINERS[name]
    settings = settings_of(name, ENDLESS)
    fit = trainer.fit(rows, settings, Allowance(deadline=time.monotonic()))
    found = margins_of(trainer, fit.arrays, rows)
    assert np.isfinite(found).all()
    assert fit.hurried or name not in ENDLESS
    if not fit.hurried:
        np.testing.assert_array_equal(found, margins_of(trainer, trainer.fit(rows, settings, Allowance()).arrays, rows))


def test_allocates_no_more_than_its_plan(name, monkeypatch):
    monkeypatch.setattr("snugfit.trainers.base.plan.HUGE_BYTES", 2**62)  # tracemalloc sees no mapped pages
    rows = problem("multiclass", 60_000, 40)
    trainer = TRAINERS[name]
    settings = settings_of(name, TOKEN)
    plan = trainer.plan(rows.shape, settings, 1)
    fitted(name, problem("multiclass", 300), settings)  # its imports are not in its plan
    tracemalloc.start()
    trainer.fit(rows, settings, Allowance())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.4 * plan.working < peak <= plan.working + plan.model


def test_ladder_descends_to_a_size_that_does_not_depend_on_the_rows(name):
    trainer = TRAINERS[name]
    shape = problem("binary").shape

    def sizes(rows):
        big = replace(shape, rows=rows)
        plans = (trainer.plan(big, settings, 1) for settings in trainer.shrink(big, trainer.settings()))
        return [plan.working + plan.model for plan in plans]

    many = sizes(10**7)
    assert many == sorted(many, reverse=True)
    if trainer.traits.rows_setting:  # without one, it is skipped on rows that do not fit
        assert many[-1] == sizes(2**33)[-1] < 16 * 2**20


def test_hastening_lowers_the_cost(name):
    trainer = TRAINERS[name]
    shape = replace(problem("binary").shape, rows=10**6)
    settings = trainer.settings()
    most = 0.6 if name in BUILT_IN else 1  # a plugin need not have a quicker way
    assert 0 < trainer.cost(shape, trainer.hasten(shape, settings, 3)) <= most * trainer.cost(shape, settings)


def test_refuses_arrays_that_point_outside_the_page(name):
    arrays = fitted(name, problem("binary"))
    with pytest.raises(ValueError, match="out of range"):
        TRAINERS[name].predictor(arrays, 3, 1)


def test_the_briefest_settings_shrink_and_hasten(name):
    shape = problem("multiclass", 60_000, 40).shape
    trainer = TRAINERS[name]
    brief = trainer.settings(**trainer.traits.brief | ({"cell_rows": 0} if name == "kernel" else {}))
    smallest = [brief, *trainer.shrink(shape, brief)][-1]
    assert trainer.plan(shape, smallest, 1).working <= trainer.plan(shape, brief, 1).working
    assert trainer.cost(shape, trainer.hasten(shape, brief, 1e9)) <= trainer.cost(shape, brief)
