"""What a search does next: a pure function of its ledger and its schedule."""

from dataclasses import dataclass

from snugfit.automl.events import Trial
from snugfit.automl.search.ledger import Ledger, Lineup
from snugfit.automl.search.lightening import LEAST_TRIALS, is_hopeless, lighter_trials, next_to_lighten
from snugfit.automl.search.rooms import KNOWN_SHARE
from snugfit.automl.search.schedule import LIGHT_SHARE, Schedule

MOST_FRUITLESS = 25  # skipped or failed trials in a row
STALE_TRIALS = 15  # without a gain, after which a run with no budget of the user's ends
FUTILE_TRIALS = 500  # the same under --time: yet more would only fit the validation rows
LEAST_TRIAL_SECONDS = 0.25
LEAST_TRIALS_FOR_QUICK = 3  # with fewer, each one is too precious to spend on a rough model
QUICK_SHARE = 0.5  # of the time for trials, after which the quick one stops
EARLY_SHARE = 0.2  # of the budget, for which known subjects may wait under limits
UPKEEP_SHARE = 0.06  # of the time that blending and saving may take
FEW_CANDIDATES = 4  # up to here every trial is blended at once, since each changes much
HASTE = 0.9  # a trial is begun again if it has this share of the time that it took before
REFIT_GAIN = 0.01  # of the loss, about, for learning from a random holdout too
SAME_LOSS = 1.002  # blends of the same trials differ by this much, with where they began
SAME_SHARE = 0.05  # of the weight; a member this light may lack its refit


@dataclass(frozen=True)
class Quick:
    """Start a rough trial, for a first model within seconds."""

    seconds: float


@dataclass(frozen=True)
class Plain:
    """Start the one fit of a run without validation."""

    seconds: float


@dataclass(frozen=True)
class Derive:
    """Make the derived features, or open those that are there."""


@dataclass(frozen=True)
class SearchKnown:
    """Make the ensemble for subjects that training saw."""

    seconds: float


@dataclass(frozen=True)
class Explore:
    """Ask the planner for a trial, and start it."""


@dataclass(frozen=True)
class Repeat:
    """Start a member of the saved model again, since its files are lost."""

    member: Trial
    seconds: float


@dataclass(frozen=True)
class Lighten:
    """Start a trial again, with settings that meet the user's limits."""

    trial: Trial
    seconds: float


@dataclass(frozen=True)
class Refit:
    """Start a member again, on all rows."""

    member: Trial
    seconds: float


@dataclass(frozen=True)
class Wait:
    """For a running trial."""


@dataclass(frozen=True)
class Reblend:
    """Choose the members and their weights."""


@dataclass(frozen=True)
class Conclude:
    """Stop exploring. An untimed run blends afresh, so that its model does not depend on when it blended before."""

    reblend: bool


@dataclass(frozen=True)
class Save:
    lineup: Lineup


@dataclass(frozen=True)
class Finish:
    """With or without a model."""


Start = Quick | Plain | Derive | SearchKnown | Explore | Repeat | Lighten | Refit
Action = Start | Wait | Reblend | Conclude | Save | Finish


def next_action(ledger: Ledger, schedule: Schedule) -> Action:
    if ledger.concluded:
        return _ending(ledger, schedule)
    if ledger.busy_workers >= schedule.slots:  # a blend would only queue, and its wait would be taken for its cost
        return Wait()
    if save := _due_save(ledger, schedule):
        return save
    if _blend_is_due(ledger, schedule):
        return Reblend()
    if ledger.claimed_workers < schedule.slots and (start := _next_start(ledger, schedule)):
        return start
    if ledger.running:
        return Wait()
    changed = _has_new_candidates(ledger) or (not schedule.timed and len(ledger.candidates()) > 1)
    return Conclude(reblend=changed and schedule.can_save(ledger))


def _has_new_candidates(ledger: Ledger) -> bool:
    return [trial.number for trial in ledger.candidates()] != ledger.blended


def _blend_is_due(ledger: Ledger, schedule: Schedule) -> bool:
    if not _has_new_candidates(ledger) or not schedule.can_save(ledger):
        return False
    affordable = ledger.upkeep_seconds <= UPKEEP_SHARE * schedule.spent
    return ledger.blend is None or affordable or len(ledger.candidates()) <= FEW_CANDIDATES


def _due_lightening(ledger: Ledger, schedule: Schedule) -> Action | None:
    trial = next_to_lighten(ledger)
    seconds = schedule.light_seconds(ledger)
    if trial is None or seconds <= LEAST_TRIAL_SECONDS:
        return None
    affordable = sum(light.seconds for light in lighter_trials(ledger)) <= LIGHT_SHARE * schedule.spent
    if schedule.timed and ledger.blend and not affordable and _may_explore(ledger, schedule):
        return None
    if trial.derived and not ledger.has_features:
        return None if ledger.running else Derive()
    return Lighten(trial, seconds)


def _next_start(ledger: Ledger, schedule: Schedule) -> Action | None:
    if lightening := _due_lightening(ledger, schedule):
        return lightening
    seconds = schedule.trial_seconds(ledger)
    if not schedule.splits.folds:
        if ledger.whole or ledger.saved or len(ledger.trials) > ledger.earlier:
            return None
        return Plain(seconds) if ledger.has_features else Derive()
    if not ledger.trials and schedule.trials >= LEAST_TRIALS_FOR_QUICK:
        return Quick(QUICK_SHARE * seconds)
    if schedule.has_subjects and not ledger.searched_known and _knows_spare_room(ledger, schedule):
        return None if ledger.running else SearchKnown(max(KNOWN_SHARE * seconds, 0))
    repeats = [
        member
        for member in ledger.lost_members()
        if not ledger.has_tried(member, "repeat") and seconds > max(HASTE * member.seconds, LEAST_TRIAL_SECONDS)
    ]
    if not repeats and (is_hopeless(ledger) or not _may_explore(ledger, schedule)):
        return None
    if not ledger.has_features:
        return None if ledger.running else Derive()
    return Repeat(repeats[0], seconds) if repeats else Explore()


def _knows_spare_room(ledger: Ledger, schedule: Schedule) -> bool:
    """Under limits, the first trials show how little the run's own ensemble can do with."""
    if not ledger.is_limited:
        return True
    is_early = ledger.counted < LEAST_TRIALS and schedule.spent < EARLY_SHARE * schedule.seconds
    return ledger.blend is not None and not (is_early and _may_explore(ledger, schedule))


def _may_explore(ledger: Ledger, schedule: Schedule) -> bool:
    latest = ledger.trials[ledger.earlier :][-MOST_FRUITLESS:]
    if len(latest) == MOST_FRUITLESS and all(trial.state in ("skipped", "failed") for trial in latest):
        return False
    if ledger.out_of_ideas or schedule.trial_seconds(ledger) <= LEAST_TRIAL_SECONDS:
        return False
    if schedule.trials < float("inf"):
        return ledger.counted < schedule.trials
    return len(ledger.trials) - ledger.last_gain <= (FUTILE_TRIALS if schedule.patient else STALE_TRIALS)


def _ending(ledger: Ledger, schedule: Schedule) -> Action:
    if len(ledger.running) >= schedule.refit_slots:
        return Wait()
    if ledger.blend is None and _blend_is_due(ledger, schedule):  # the last one turned out to pass the limits
        return Reblend()
    if ledger.blend is None and (lightening := _due_lightening(ledger, schedule)):
        return lightening
    seconds = schedule.refit_seconds(ledger)
    for member in schedule.wanted_refits(ledger):
        if not ledger.has_tried(member, "refit") and seconds > HASTE * schedule.refit_cost(member):
            return Refit(member, seconds) if ledger.has_features or not member.derived else Derive()
    if ledger.running:
        return Wait()
    return _due_save(ledger, schedule) or Finish()


def _due_save(ledger: Ledger, schedule: Schedule) -> Save | None:
    lineup = ledger.lineup()
    if lineup is None or lineup == ledger.saved or not may_replace(lineup, ledger, schedule):
        return None
    return Save(lineup)


def may_replace(lineup: Lineup, ledger: Ledger, schedule: Schedule) -> bool:
    """A model gives way only to one that is no worse, or that was made for new limits.

    The final one is held only against what the command inherited, so that timing does not decide it.
    """
    rival = ledger.inherited if ledger.concluded else ledger.saved
    if rival is None:
        return True
    is_ruled_out = ledger.forgone_known is not None and rival.limits != lineup.limits
    if rival.known and not lineup.known and not is_ruled_out:
        return False
    loss = _expected_loss(lineup, schedule)
    bar = _expected_loss(rival, schedule)
    if lineup.known and not rival.known and not ledger.concluded and rival.comparable:
        has_shared_room = ledger.is_limited and rival.limits == lineup.limits
        return has_shared_room or loss <= SAME_LOSS * bar
    if schedule.splits.ordered and lineup.refitted_share < rival.refitted_share - SAME_SHARE:
        return False  # it has not seen the latest rows
    if not rival.comparable or rival.limits != lineup.limits:  # once its members are back, the blend has all it had
        return ledger.concluded and not ledger.lost_members()
    return loss <= SAME_LOSS * bar if ledger.concluded else loss < bar


def _expected_loss(lineup: Lineup, schedule: Schedule) -> float:
    gain = REFIT_GAIN if schedule.splits.folds == 1 else 0
    return lineup.blend.loss * (1 - gain * lineup.refitted_share)
