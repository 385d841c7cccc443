"""Sparse rows: crosses, fields and dense entries against plain matrices, and whole runs that need them."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import snugfit
from snugfit.automl.data.cells.binning import Bins, fit_bins, to_codes
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.sources.libsvm import count_entries
from snugfit.automl.features import crossing
from snugfit.automl.features.fields import FIRST_CODE, MOST_MEMBERS, field_bins, find_fields
from snugfit.automl.recipes.crosses import Crosses
from snugfit.automl.recipes.text import TextScores
from snugfit.automl.recipes.tokens import PAIRS, Vocabulary
from snugfit.trainers.base.arrays import BINS, indices
from snugfit.trainers.online import Sparse


def rows_of(matrix):
    """With the entries of each row in no order."""
    rows, columns = np.nonzero(matrix)
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), rows))
    starts = indices(rows.searchsorted(np.arange(len(matrix) + 1)))
    return Sparse(starts, indices(columns[order]), matrix[rows, columns][order].astype(np.float32))


def matrix_of(rows, columns):
    return sparse.csr_array((rows.values, rows.features, rows.starts), (len(rows.starts) - 1, columns)).toarray()


def scattered(rng, rows, shares):
    return (rng.normal(size=(rows, len(shares))) * (rng.random((rows, len(shares))) < shares)).astype(np.float32)


def test_rows_are_joined_taken_and_crossed_as_a_matrix_is(rng):
    matrix = scattered(rng, 200, np.full(8, 0.3))
    picks = rng.permutation(200)[:150]
    rows = Sparse.join([rows_of(matrix[:70]), rows_of(matrix[70:])]).take(picks)
    pairs = indices([[2, 0], [2, 1], [5, 2], [7, 0]])
    crossed = Crosses(8, pairs, np.full(4, 2, np.float32)).extend(rows)
    expected = np.hstack([matrix, 2 * matrix[:, pairs[:, 0]] * matrix[:, pairs[:, 1]]])
    np.testing.assert_array_equal(matrix_of(crossed, 12), expected[picks])


@pytest.mark.parametrize("candidates", [10_000, 600])
def test_the_screen_finds_the_pairs_that_matter(candidates, rng, monkeypatch):
    monkeypatch.setattr(crossing, "MOST_CANDIDATES", candidates)
    shares = 0.6 / np.arange(1, 101) ** 0.5
    matrix = scattered(rng, 8000, shares)
    misses = rng.normal(size=8000) + 2 * matrix[:, 0] * matrix[:, 99] - 2 * matrix[:, 7] * matrix[:, 12]
    screen = crossing.PairScreen(shares)
    screen.add(rows_of(matrix), misses.astype(np.float32), np.ones(8000, np.float32))
    assert sorted(screen.chosen(1.0)[:2].tolist()) == [[12, 7], [99, 0]]
    assert len(screen.chosen(1.0)) <= 4


def test_rows_that_lack_a_rare_class_make_no_crosses(rng):
    shares = np.full(60, 0.1)
    misses = 0.03 - (rng.random(8000) < 0.03)
    screen = crossing.PairScreen(shares)
    screen.add(rows_of(rng.random((8000, 60)) < shares), misses.astype(np.float32), np.full(8000, 0.03, np.float32))
    assert len(screen.chosen(1.0)) == 0


def test_one_hot_columns_become_fields_and_others_do_not(rng):
    blocks = [np.eye(size)[rng.integers(0, size, 6000)] for size in (5, 40, 300)]
    matrix = np.hstack([*blocks, rng.random((6000, 60)) < 0.45])
    truth = np.repeat([0, 1, 2, -1], [5, 40, 300, 60])
    order = np.argsort(-matrix.sum(axis=0), kind="stable")
    fields = find_fields(rows_of(matrix[:, order]), len(order))
    assert np.bincount(fields[fields >= 0] // BINS).tolist() == [5, 40, MOST_MEMBERS]
    assert (fields // BINS == truth[order])[fields >= 0].all()
    assert field_bins(fields).counts.tolist() == [FIRST_CODE + size for size in (5, 40, MOST_MEMBERS)]


@pytest.fixture
def recipe(rng):
    matrix = scattered(rng, 3000, np.full(6, 0.4))
    fields = indices([-1, -1, -1, FIRST_CODE, FIRST_CODE + 1, FIRST_CODE + 2])
    numbers = fit_bins(np.vstack([rng.normal(size=3000), matrix.T[[2, 0]]])).bins
    return TextScores(
        text=0,
        kind=PAIRS,
        vocabulary=Vocabulary(indices(np.arange(6)), np.ones(6, np.float32)),
        crosses=Crosses(6, indices([[1, 0], [4, 2]]), np.ones(2, np.float32)),
        weights=np.zeros((9, 1), np.float32),
        dense=indices([1, -1, 0, -1, -1, -1]),
        fields=fields,
        bins=Bins._make(map(np.concatenate, zip(numbers, field_bins(fields), strict=True))),
    )


def test_entries_get_the_codes_of_their_columns(recipe, rng):
    matrix = scattered(rng, 500, np.full(6, 0.4))
    scores = rng.normal(size=(1, 500)).astype(np.float32)
    field = ((matrix[:, 3:] != 0) * [1, 2, 3]).max(axis=1)
    expected = to_codes(np.vstack([scores, matrix.T[[2, 0]], field]), recipe.bins)
    np.testing.assert_array_equal(TextScores.from_stored(recipe.stored()).codes_of(rows_of(matrix), scores), expected)


@pytest.mark.parametrize(
    "damage",
    [
        {"crosses": indices([[1, 0], [6, 2]])},
        {"crosses": indices([[4, 2], [1, 0]])},
        {"cross_scales": np.ones(1, np.float32)},
        {"fields": indices([-1, -1, -1, 2, 3, BINS + 2])},
        {"fields": indices([2, 3, 4])},
    ],
)
def test_tables_that_do_not_fit_together_are_refused(damage, recipe):
    with pytest.raises(ValueError, match=r"out of range|an array is|do not fit"):
        TextScores.from_stored(recipe.stored() | damage)


@pytest.mark.parametrize("options", [{"folds": 3, "trials": 2}, {"validation": 0}])
def test_a_label_that_only_pairs_of_columns_explain_is_learned(options, train, rng, tmp_path):
    """Each of 300 columns takes its sign from a field, so none says anything alone."""
    kind = rng.integers(0, 4, 25_000)
    item = rng.integers(0, 300, 25_000)
    signs = rng.permuted(np.tile([0, 0, 1, 1], (300, 1)), axis=1)
    labels = signs[item, kind]
    columns = np.column_stack([kind, 10 + 10 * item]).ravel()
    rows = np.repeat(np.arange(25_000), 2)
    matrix = sparse.csr_array((rng.uniform(1, 1.1, 50_000), (indices(rows), indices(columns))))
    dump_svmlight_file(matrix[:24_000], labels[:24_000], str(tmp_path / "train.svm"), zero_based=False)
    model = train(tmp_path / "train.svm", "label", trainers=["gbdt"], threads=1, gbdt={"trees": 20}, **options).load()
    predicted = model.predict(matrix[24_000:])
    assert (predicted == labels[24_000:]).mean() > 0.9
    assert model.predict(matrix[[24_000]]) == predicted[0]


def test_entries_are_counted_however_they_are_spelled():
    rows = ["1:1 2:0.50", "0:1.0  10:-5e-1\t20:0", "", "qid:4 3:0.0e5 7:-0 9:nan 12:-Inf", "30:0", "1:0.007 " * 20]
    entries = count_entries(Strings.of(rows))
    assert entries.counts.tolist() == [2, 2, 0, 1, 0, 20]
    assert entries.has_index_zero.tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("zero_based", [True, False])
def test_a_file_and_its_matrix_get_the_same_predictions(zero_based, train, rng, tmp_path):
    values = rng.random((1500, 60)).astype(np.float32)
    values *= rng.random((1500, 60)) < rng.uniform(0.1, 0.6, (1500, 1))
    label = np.count_nonzero(values, axis=1) / 10 + values[:, 0]
    matrix = sparse.csr_matrix(values)
    for name, base in {"own": zero_based, "other": not zero_based}.items():
        dump_svmlight_file(matrix, label, str(tmp_path / f"{name}.svm"), zero_based=base)
    model = train(tmp_path / "own.svm", "label").load()
    from_file = model.predict(tmp_path / "own.svm")
    assert np.corrcoef(from_file, label)[0, 1] > 0.95
    np.testing.assert_allclose(model.predict(matrix), from_file, atol=1e-6)
    with pytest.raises(snugfit.InputError, match=r"59 columns.*at least 60"):
        model.predict(matrix[:, 1:])
    if not zero_based:
        with pytest.raises(snugfit.InputError, match=r"index 0.*zero_based=False"):
            model.predict(tmp_path / "other.svm")


def test_a_bad_sparse_row_can_be_skipped(train, tmp_path):
    lines = [f"{row % 2} {row % 2 + 1}:1 5:{row}" for row in range(200)]
    (tmp_path / "rows.svm").write_text("\n".join([*lines, "1 3:1 broken", *lines]))
    with pytest.raises(snugfit.InputError, match="line 201"):
        train(tmp_path / "rows.svm", "label")
    accounting = train(tmp_path / "rows.svm", "label", skip_bad_rows=True).summary["accounting"]
    assert (accounting["trained_on"], accounting["skipped"]) == (400, 1)
