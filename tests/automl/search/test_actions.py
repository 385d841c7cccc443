"""The next action and the schedule, with no worker and no clock."""

import math
from dataclasses import replace

import pytest

from snugfit.automl.events import Trial
from snugfit.automl.folds.splits import Splits
from snugfit.automl.search.actions import (
    Conclude,
    Derive,
    Explore,
    Finish,
    Plain,
    Quick,
    Reblend,
    Refit,
    Repeat,
    Save,
    Wait,
    next_action,
)
from snugfit.automl.search.blend import Blend
from snugfit.automl.search.ledger import Ledger, Lineup
from snugfit.automl.search.schedule import Schedule

FOLDS = Schedule(Splits([100] * 6, 600, False, ""), seconds=60)
UNTIMED = replace(FOLDS, seconds=math.inf, trials=2)
HOLDOUT = replace(FOLDS, splits=Splits([200], 1000, False, ""))
ORDERED = replace(FOLDS, splits=Splits([200], 1000, False, "", ordered=True))
PLAIN = Schedule(Splits([], 1000, False, ""), trials=1)


def trial(number, loss=10.0, state="completed", origin="portfolio", seconds=2.0, **more):
    return Trial(number, "gbdt", {}, origin, state=state, losses=[loss], seconds=seconds, **more)


def refit(number, of, **more):
    return trial(number, origin="refit", replaces=of, **more)


def blend(member, loss=10.0):
    return Blend({member: 1.0}, loss=loss)


def ledger(*earlier, now=(), lost=(), inherited=None, **fields):
    """`earlier` trials are those of other commands. With a `blend`, it has blended all that it has."""
    made = Ledger(list(earlier), saved=inherited)
    made.trials += now
    made.whole = {t.number for t in made.trials if t.completed and t.number not in lost}
    if "blend" in fields:
        made.blended = [t.number for t in made.candidates()]
    vars(made).update(fields)
    return made


def settled(*now, **fields):
    """Trial 1 is blended and saved, and the features are there."""
    usual = {"blend": blend(1), "saved": Lineup(blend(1)), "has_features": True}
    return ledger(now=(trial(1), *now), **(usual | fields))


def at(schedule, spent, **changes):
    return replace(schedule, spent=spent, **changes)


FIRST = Lineup(blend(1))
REFITTED = Lineup(blend(1), {1: 2})
ELSEWHERE = Lineup(blend(1, loss=1), comparable=False)
CASES = {
    # A new run, stage by stage
    "it opens with a quick trial": (ledger(), FOLDS, Quick),
    "but not with only two trials": (ledger(), UNTIMED, Derive),
    "features wait for the quick trial": (ledger(now=[trial(1, state="running")]), at(FOLDS, 1, slots=2), Wait),
    "a finished trial is blended": (ledger(now=[trial(1)]), FOLDS, Reblend),
    "and saved": (ledger(now=[trial(1)], blend=blend(1)), FOLDS, Save),
    "then come the features": (settled(has_features=False), FOLDS, Derive),
    "and more trials": (settled(), FOLDS, Explore),
    "one at a time": (settled(trial(2, state="running")), FOLDS, Wait),
    "or one for each worker": (settled(trial(2, state="running")), at(FOLDS, 1, slots=2), Explore),
    "a blend waits for a free worker": (settled(trial(2), trial(3, state="running"), blended=[1]), FOLDS, Wait),
    "a worse blend is not saved": (settled(trial(2), blend=blend(2, 11)), FOLDS, Explore),
    "blending waits while it is too costly": (
        settled(*map(trial, range(2, 7)), blended=[1], upkeep_seconds=5),
        at(FOLDS, 10),
        Explore,
    ),
    "the trials are used up": (settled(trial(2)), UNTIMED, Conclude(reblend=True)),
    "a skipped trial does not count": (settled(trial(2, state="skipped")), UNTIMED, Explore),
    "nothing fits the time": (settled(out_of_ideas=True), FOLDS, Conclude(reblend=False)),
    "no gain and no budget": (settled(*map(trial, range(2, 18))), at(FOLDS, 1, patient=False), Conclude),
    "it is done": (settled(concluded=True), FOLDS, Finish),
    "a plain fit": (ledger(has_features=True), PLAIN, Plain),
    "is the only one": (settled(), PLAIN, Conclude),
    # Short deadlines
    "with no time for features": (settled(has_features=False), at(FOLDS, 58.5), Conclude),
    "a late first model is still made": (ledger(now=[trial(1)]), at(FOLDS, 61), Reblend),
    "but no late second one": (settled(trial(2, 5), blended=[1]), at(FOLDS, 61), Conclude(reblend=False)),
    "trials stop in time for the refit": (settled(), at(ORDERED, 56.2), Conclude),
    "where folds would go on": (settled(), at(FOLDS, 56.2), Explore),
    # Failed trials
    "a failed quick trial is not the end": (ledger(now=[trial(1, state="failed")]), FOLDS, Derive),
    "many in a row are": (settled(*(trial(n, state="failed") for n in range(2, 27))), FOLDS, Conclude),
    "unless an earlier command had them": (ledger(*(trial(n, state="failed") for n in range(30))), FOLDS, Derive),
    "with no model it gives up": (ledger(now=[trial(1, state="failed")], concluded=True), FOLDS, Finish),
    "a failed plain fit is not tried again": (ledger(now=[trial(1, state="failed")]), PLAIN, Conclude),
    # Refits
    "a member learns from the holdout": (settled(concluded=True), HOLDOUT, Refit),
    "not with folds": (settled(concluded=True), FOLDS, Finish),
    "not without the time": (settled(concluded=True), at(ORDERED, 59), Finish),
    "the refit is saved": (settled(refit(2, of=1), concluded=True), ORDERED, Save(REFITTED)),
    "unless it was cut short": (settled(refit(2, of=1, hurried=True), concluded=True), ORDERED, Finish),
    "or failed": (settled(refit(2, of=1, state="failed"), concluded=True), ORDERED, Finish),
    # Resuming
    "before any model": (ledger(trial(1)), FOLDS, Reblend),
    "the same model is not saved again": (ledger(trial(1), inherited=FIRST, blend=blend(1)), FOLDS, Derive),
    "a refit is not repeated": (
        ledger(trial(1), refit(2, of=1), inherited=REFITTED, blend=blend(1), concluded=True),
        ORDERED,
        Finish,
    ),
    "an interrupted refit is": (
        ledger(trial(1), refit(2, of=1, hurried=True), inherited=FIRST, blend=blend(1), concluded=True),
        ORDERED,
        Refit,
    ),
    "a refitted model does not give way to one that lacks the latest rows": (
        ledger(trial(1), refit(2, of=1), now=[trial(3, 5)], inherited=REFITTED, blend=blend(3, 5), concluded=True),
        at(ORDERED, 59),
        Finish,
    ),
    "but to a better refitted one": (
        ledger(
            trial(1), refit(2, of=1), trial(3, 5), refit(4, of=3), inherited=REFITTED, blend=blend(3, 5), concluded=True
        ),
        ORDERED,
        Save(Lineup(blend(3, 5), {3: 4})),
    ),
    "lost members come back first": (ledger(trial(1), lost=[1], inherited=FIRST, has_features=True), FOLDS, Repeat),
    "what is left of a model does not replace it": (
        ledger(trial(1), trial(2, 12), lost=[1], inherited=FIRST, blend=blend(2, 12), concluded=True),
        FOLDS,
        Finish,
    ),
    "a model from other folds stays until its members are back": (
        ledger(trial(1), now=[trial(2, 0.5)], lost=[1], inherited=ELSEWHERE, blend=blend(2, 0.5), concluded=True),
        FOLDS,
        Finish,
    ),
    "and then gives way": (
        ledger(
            trial(1),
            now=[trial(2, origin="repeat", replaces=1)],
            lost=[1],
            inherited=ELSEWHERE,
            blend=blend(2),
            concluded=True,
        ),
        FOLDS,
        Save,
    ),
}


@pytest.mark.parametrize(("given", "schedule", "expected"), CASES.values(), ids=CASES)
def test_the_next_action(given, schedule, expected):
    before = repr(given)
    action = next_action(given, schedule)
    assert (type(action) if isinstance(expected, type) else action) == expected
    assert repr(given) == before


@pytest.mark.parametrize(
    ("schedule", "seconds"),
    [
        (UNTIMED, math.inf),
        (at(FOLDS, 10), 50 - 0.15 - 1.2),  # blending and saving, and the top columns
        (at(HOLDOUT, 10), 48.65 - 1.2 * 2.1),  # and a refit
        (at(FOLDS, 10, other_seconds=3, test_rows=1000), 48.65 - 3 - 1.2),  # and the test rows
        (at(FOLDS, 10, test_rows=10**6), 48.65 - 24),  # but never more than two fifths for those
    ],
)
def test_what_is_left_for_trials(schedule, seconds):
    given = ledger(now=[trial(1, row_seconds=0.001)], blend=blend(1))
    assert schedule.trial_seconds(given) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("schedule", "wanted"),
    [
        (HOLDOUT, [1]),  # 2 is too slow, and 3 too light
        (ORDERED, [1, 2, 3]),
        (replace(HOLDOUT, splits=Splits([20], 1000, False, "")), []),
        (replace(HOLDOUT, splits=Splits([200], 1000, True, "")), []),
    ],
)
def test_which_members_are_refitted(schedule, wanted):
    given = ledger(now=[trial(1), trial(2, seconds=15), trial(3)], blend=Blend({1: 0.5, 2: 0.4, 3: 0.1}))
    assert [member.number for member in schedule.wanted_refits(given)] == wanted


def test_files_are_kept_for_the_candidates_the_saved_members_and_their_refits():
    trials = [trial(number, loss=number) for number in range(1, 22)]
    given = ledger(*trials, refit(22, of=21), refit(23, of=20), inherited=Lineup(blend(21), {21: 22}))
    assert given.needless() == {19, 20, 23}
