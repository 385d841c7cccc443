"""Looks for columns that give the label away."""

import numpy as np

from snugfit.automl.features.association import explained_by_codes, label_directions
from snugfit.automl.features.catalogue import rising_features
from snugfit.automl.folds.rows import DerivedIndex, RunData
from snugfit.automl.folds.sample import RowSample, rows_for_labels

LEAK_EXPLAINS = 0.97  # of the label's variance
MOST_FEATURES = 10_000
CELLS = 2_000_000
LEAST_ROWS = 1000  # that are drawn, however wide the table
MOST_ROWS = 10_000
FEWEST_ROWS = 20  # in fewer, any column may fit by chance
PAGES = 8
MOST_NAMED = 5


def leak_notes(run: RunData) -> list[str]:
    encoder = run.dataset.schema.encoder
    if encoder.total > MOST_FEATURES or run.dataset.manifest.rows <= FEWEST_ROWS:
        return []
    rows = int(np.clip(CELLS // encoder.total, LEAST_ROWS, MOST_ROWS))
    sample = RowSample.draw(run.dataset.pages, rows_for_labels(rows, run.task), seed=0, most_pages=PAGES)
    labels = label_directions(run.task.encode(sample.target()), run.task)
    if not labels.any():  # the sample lacks a rare label
        return []
    features = np.setdiff1d(run.view(DerivedIndex(), 0, monotone=True), rising_features(run))
    names = [
        encoder.names[encoder.features.column[feature]]
        for feature, codes in zip(features, sample.codes(features), strict=True)
        if explained_by_codes(codes, labels) > LEAK_EXPLAINS
    ]
    advice = "If it is not known when you predict, leave it out with --ignore."
    return [f"{name!r} alone predicts the label almost perfectly. {advice}" for name in dict.fromkeys(names)][
        :MOST_NAMED
    ]
