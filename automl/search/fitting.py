"""The job that runs one trial: fit each split, choose where to stop, and predict the validation rows."""

import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from snugfit.automl.folds.checksums import trial_checksum
from snugfit.automl.folds.dealing import keep_own_pages
from snugfit.automl.folds.rows import DerivedIndex, RunData, SplitRows
from snugfit.automl.folds.valid_rows import ValidRows
from snugfit.automl.model.ensemble import SOURCES
from snugfit.automl.search.pruning import Bar
from snugfit.automl.search.scoring import cross_fitted_scores
from snugfit.automl.search.stopping import (
    SMALL_HOLDOUT_CELLS,
    WHOLE_PATH,
    cross_fitted_margins,
    cross_fitted_steps,
    valid_margins,
)
from snugfit.automl.storage import read_group, write_archive
from snugfit.trainers.base.arrays import Array, F32x2
from snugfit.trainers.base.draws import subseed
from snugfit.trainers.base.threads import in_order
from snugfit.trainers.losses import derivatives
from snugfit.trainers.protocol import Allowance, Alone, Peers
from snugfit.trainers.registry import TRAINERS

FITTING_SHARE = 0.93  # of a trial's time; the rest scores and saves it
ENTRY_BYTES = 400  # that an array takes in a zip, apart from its data
SCORED_CELLS = 2**16  # at a time, so that they stay in cache
ALONE = Alone()


@dataclass(frozen=True)
class TrialJob:
    number: int
    trainer: str
    settings: Any
    derived: bool
    pairs: bool
    portion: float
    splits: list[int]  # one for each fit; a split named twice gets two seeds
    parallel: int
    threads: int
    seconds: float
    bar: Bar = Bar()
    steps: int | None = None  # for a refit


@dataclass
class TrialResult:
    losses: list[float] = field(default_factory=list)
    score: float | None = None
    steps: int | None = None
    hurried: bool = False
    pruned: bool = False
    model_bytes: int = 0
    row_seconds: float = 0.0
    checksum: int | None = None


class _Trial:
    def __init__(self, run: RunData, job: TrialJob, scratch: Path, peers: Peers) -> None:
        self.run = run
        self.peers = peers
        self.is_leader = peers.rank == 0  # it alone stores and scores
        self.job = job
        self.scratch = scratch  # each fitted path waits there until all folds have had their say
        self.trainer = TRAINERS[job.trainer]
        self.index = run.derived_index() if job.derived else DerivedIndex()
        if not job.pairs:
            self.index = self.index.without_pairs()
        if job.derived and job.splits[0] == run.splits.folds > 1:  # a refit of folds takes the first fold's features
            self.index = replace(self.index, slots=self.index.slots[:1].repeat(run.splits.folds + 1, axis=0))
        self.deadline = time.monotonic() + job.seconds * FITTING_SHARE
        self.valid = ValidRows.load(run.work) if job.splits[0] < run.splits.folds else None
        self.result = TrialResult()

    def fit(self, number: int) -> Array:
        job = self.job
        waves_left = math.ceil(len(job.splits) / job.parallel) - number // job.parallel
        until = time.monotonic() + (self.deadline - time.monotonic()) / waves_left
        allowance = Allowance(subseed(self.run.seed, job.number, number), job.threads, until, job.steps, self.peers)
        rows = SplitRows(self.run, job.splits[number], self.index, job.portion, self.trainer.traits.monotone)
        if self.peers.count > 1:
            keep_own_pages(rows, self.peers)
        fitted = self.trainer.fit(rows, job.settings, allowance)
        if self.is_leader:
            write_archive(self.scratch / str(number), {}, [("fit", fitted.arrays)])
        self.result.hurried |= fitted.hurried
        return fitted.curve

    def finish(self, number: int, step: int, length: int) -> tuple[F32x2 | None, int]:
        """Store one fit as it was at a step. Returns the margins of its validation rows, and its size."""
        split = self.job.splits[number]
        rows = SplitRows(self.run, split, self.index, monotone=self.trainer.traits.monotone)
        path = read_group(self.scratch / str(number), "fit")
        arrays = self.trainer.cut(path, step)
        if not self.has_small_holdout:
            path = {}
        predictor = self.trainer.predictor(arrays, rows.shape.columns, rows.shape.outputs)
        columns = rows.view[predictor.columns]
        if not np.array_equal(columns, predictor.columns):
            arrays = arrays | {SOURCES: columns}
        header = {"columns": columns.tolist(), "levels": split if rows.departure_scale else None}
        write_archive(self.run.work.fit(self.job.number, number), header, [("member", arrays)])
        size = sum(array.nbytes + ENTRY_BYTES for array in arrays.values())
        if self.valid is None:
            return None, size
        if not self.has_small_holdout:
            return valid_margins(rows, predictor, self.job.threads), size
        del arrays, predictor

        def margins_at(step: int) -> F32x2:
            at_step = self.trainer.predictor(self.trainer.cut(path, step), rows.shape.columns, rows.shape.outputs)
            return valid_margins(rows, at_step, self.job.threads)

        return cross_fitted_margins(margins_at, length, self.valid, self.run.task.loss), size

    @property
    def has_small_holdout(self) -> bool:
        splits = self.run.splits
        return splits.folds == 1 and splits.valid_rows[0] * self.run.task.objective.outputs <= SMALL_HOLDOUT_CELLS

    def finish_all(self, curves: list[Array]) -> F32x2:
        job = self.job
        steps = cross_fitted_steps(curves) if self.valid else [WHOLE_PATH] * len(curves)
        margins = np.zeros((self.run.task.objective.outputs, self.valid.rows if self.valid else 0), np.float32)
        started = time.monotonic()
        finished = in_order(
            lambda fit: self.finish(fit, steps[fit], len(curves[fit])), range(len(curves)), job.parallel
        )
        for split, (predicted, size) in zip(job.splits, finished, strict=True):
            self.result.model_bytes += size
            if self.valid and predicted is not None:
                margins[:, self.valid.fold == split] += predicted / job.splits.count(split)
        if self.valid:
            self.result.row_seconds = (time.monotonic() - started) / self.valid.rows * self.run.splits.folds
            self.result.steps = int(np.median(steps))
        return margins

    def score(self, valid: ValidRows, margins: F32x2) -> None:
        if not np.isfinite(margins).all():
            raise FloatingPointError("its predictions are not finite")
        task = self.run.task
        for fold in range(self.run.splits.folds):
            own = np.flatnonzero(valid.fold == fold)
            pieces = np.array_split(own, len(own) * len(margins) // SCORED_CELLS + 1)
            losses = (
                derivatives(task.loss, margins.take(rows, axis=1), valid.target[rows], valid.weight[rows])[0]
                for rows in pieces
            )
            self.result.losses.append(sum(losses))
        self.result.score = cross_fitted_scores(task, valid, lambda: valid.pieces_of(margins), by_part=False).whole
        margins.tofile(self.run.work.margins(self.job.number))


def run_trial(run: RunData, job: TrialJob, peers: Peers = ALONE, waited: float = 0.0) -> TrialResult:
    """Each peer of a joint trial runs this, after it has `waited` for the others."""
    job = replace(job, seconds=job.seconds - waited)
    with run.work.scratch() as scratch:
        trial = _Trial(run, job, Path(scratch), peers)
        curves = list(in_order(trial.fit, range(job.bar.folds), job.parallel))
        first_losses = [float(curve.min()) for curve in curves]
        if sum(first_losses) > job.bar.loss:
            return TrialResult(first_losses, pruned=True)
        curves += in_order(trial.fit, range(job.bar.folds, len(job.splits)), job.parallel)
        if not trial.is_leader:
            return trial.result
        margins = trial.finish_all(curves)
    if trial.valid:
        trial.score(trial.valid, margins)
    trial.result.checksum = trial_checksum(run.work, run.stamp, job.number, job.derived)
    return trial.result
