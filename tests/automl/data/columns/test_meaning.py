"""A value means the same however a file spells it, in training and in new rows."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import Encoder
from snugfit.automl.data.columns.encoding import encode
from snugfit.automl.data.columns.labels import merge_spellings
from snugfit.automl.data.options import Dialect
from snugfit.automl.data.sources.opening import open_sources
from snugfit.automl.data.sources.source import Span
from snugfit.automl.errors import InputError
from snugfit.automl.model.reading import Table
from snugfit.automl.model.tables import memory_table

from support import inspect, schema_of

ROWS = 120
DAYS = pd.Series(pd.date_range("2023-01-01", periods=ROWS, freq="3D"))
EARLY_DAYS = DAYS[DAYS.dt.day <= 12]
BERLIN = (DAYS + pd.Timedelta(hours=9)).dt.tz_localize("Europe/Berlin")
SECONDS = pd.Series(np.arange(ROWS) * 1777)
ELAPSED = pd.to_timedelta(SECONDS, "s")
CLOCK = [f"{second // 3600}:{second // 60 % 60:02}:{second % 60:02}" for second in SECONDS]
FLAGS = np.arange(ROWS) % 3 == 0
CODES = pd.Series(np.arange(ROWS) % 9 * 1207 + 214)
SHARES = np.arange(ROWS) % 101
VECTORS = np.arange(3.0 * ROWS).reshape(ROWS, 3) % 17 / 4


@pytest.fixture
def write(tmp_path):
    """A file with the column x, and a column that keeps empty cells from being empty lines."""

    def write(cells, form="csv", **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{form}"
        frame = pd.DataFrame({"x": pd.Series(cells).reset_index(drop=True), "other": 1})
        getattr(frame, f"to_{form}")(path, index=False, **options)
        return path

    return write


def read(encoder, data):
    """The codes and keys of a file or of a column in memory, and any notes."""
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(data, Path):
            table = Table.of(open_sources([str(data)], Dialect(), ["x"], Path(scratch))[0], every_row=True)
        else:
            table = memory_table(pd.DataFrame({"x": pd.Series(data).reset_index(drop=True), "other": 1}), [])
        columns = np.arange(2, dtype=np.int32)
        conventions = Conventions(table.chunks, new_rows=True)
        parts = [encode(encoder, chunk.parse(), columns, conventions)[0] for chunk in table.chunks(columns)]
    return np.hstack([np.vstack([part.codes, part.keys]) for part in parts]).tolist(), conventions.notes


def trained(*paths, **options):
    return Encoder.from_stored(*schema_of(*paths, ignore=("other",), **options)[0].encoder.stored())


SPELLINGS = {
    "booleans": [FLAGS, FLAGS * 1, FLAGS * 1.0, *(np.where(FLAGS, *pair) for pair in (("yes", "NO"), ("t", "f")))],
    "codes": [CODES.map("{:05}".format), CODES, CODES * 1.0, CODES.astype("category"), CODES.map("{}.00".format)],
    "long codes": [(CODES * 10**7).map("{:013}".format), CODES * 1e7, CODES * 10**7],
    "many codes": [pd.Series(np.arange(2000) % 700).map("{:04}".format), np.arange(2000) % 700],
    "percentages": [[f"{share}%" for share in SHARES], SHARES / 100, [f"{share}.0 %" for share in SHARES]],
    "durations": [ELAPSED, ELAPSED.astype("timedelta64[ms]"), ELAPSED.astype("timedelta64[ns]"), CLOCK],
    "dates": [DAYS, *(DAYS.dt.strftime(form) for form in ("%Y%m%dT%H%M%S", "%d/%m/%Y", "%m/%d/%Y", "%Y%m%d"))],
    "dates as numbers": [DAYS.dt.strftime("%Y%m%d").astype(int), DAYS.dt.strftime("%Y%m%d").astype(float), DAYS],
    "zones": [BERLIN, BERLIN.dt.tz_localize(None), BERLIN.map(pd.Timestamp.isoformat)],
    "vectors": [list(VECTORS), VECTORS.tolist(), list(VECTORS.astype(np.float32))],
    "cases": [["Zürich", "north", "Straße"] * 40, ["ZÜRICH", "North.", "STRASSE"] * 40],
}


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("kind", SPELLINGS)
def test_trained_on_any_spelling_all_others_read_the_same(write, kind, form):
    files = [write(cells, form) for cells in SPELLINGS[kind]]
    for file in files:
        encoder = trained(file)
        expected = read(encoder, file)[0]
        assert len(set(expected[0])) > 1 and 0 not in expected[0]
        for other in (*files, *SPELLINGS[kind]):
            assert read(encoder, other)[0] == expected


@pytest.mark.parametrize("kind", SPELLINGS)
def test_training_files_may_differ_in_their_spelling(write, kind):
    files = [write(cells) for cells in SPELLINGS[kind]]
    encoder = trained(*files)
    codes = [read(encoder, file)[0] for file in files]
    assert codes == [codes[0]] * len(files) and 0 not in codes[0][0]
    alone, together = (inspect(*paths)["columns"]["x"] for paths in (files[:1], files))
    assert together["missing"] == 0 and (kind == "booleans" or together["max"] == alone["max"])


def test_another_case_counts_only_where_one_value_matches(write):
    encoder = trained(write(["us", "US", "Peru"] * 10))
    us, upper, peru, mixed, loud = read(encoder, ["us", "US", "Peru", "Us", "PERU"])[0][0]
    assert len({us, upper, peru, mixed}) == 4 and loud == peru


def test_a_slip_in_case_is_merged_in_training(write):
    path = write(["Oslo", "m", "M"] * 20 + ["OSLO"])
    assert inspect(path)["columns"]["x"]["why"] == "3 distinct values, and 1 other spelling of them"
    codes = read(trained(path), path)[0][0]
    assert codes[-1] == codes[0] and len(set(codes)) == 3


def test_letters_among_grades_are_no_booleans(write):
    encoder = trained(write(["A", "F", "T"] * 10))
    assert read(encoder, ["true", "0"])[0] == read(encoder, ["other", "other"])[0]


def test_zeros_that_tell_codes_apart_stay(write):
    assert inspect(write(["01", "001", "1"] * 10))["columns"]["x"]["why"] == "3 distinct values"


def test_points_without_their_sign(write):
    encoder = trained(signed := write([f"{share}%" for share in SHARES]))
    assert read(encoder, SHARES)[0] == read(encoder, signed)[0] == read(trained(write(SHARES)), signed)[0]


def test_a_zone_that_training_lacked_is_noted(write):
    assert "no time zone in training" in read(trained(write(DAYS)), BERLIN)[1]["x"]
    encoder = trained(write(BERLIN))
    assert read(encoder, BERLIN.dt.tz_convert("Asia/Tokyo")) == (read(encoder, BERLIN)[0], {})


def test_dates_that_show_no_order(write):
    iso, by_day, by_month = (trained(write(DAYS.dt.strftime(form))) for form in ("%F", "%d/%m/%Y", "%m/%d/%Y"))
    for encoder, form in ((iso, "%d.%m.%Y"), (by_month, "%d.%m.%Y"), (by_day, "%d/%m/%Y"), (by_month, "%m/%d/%Y")):
        assert read(encoder, EARLY_DAYS.dt.strftime(form)) == read(encoder, EARLY_DAYS)
    with pytest.raises(InputError, match="'x' holds dates such as '04/01/2023'"):
        read(iso, EARLY_DAYS.dt.strftime("%d/%m/%Y"))
    both = [write(DAYS.dt.strftime(form)) for form in ("%d/%m/%Y", "%m/%d/%Y")]
    with pytest.raises(InputError, match="files differ in their order"):
        trained(*both, write(EARLY_DAYS.dt.strftime("%d/%m/%Y")))


def test_an_order_that_only_late_rows_show_holds_from_the_first_row(write):
    encoder = trained(write(DAYS.dt.strftime("%m/%d/%Y")))
    days = pd.concat([EARLY_DAYS] * 800 + [DAYS])
    assert read(encoder, write(days.dt.strftime("%d/%m/%Y"))) == read(encoder, days)


def test_one_slip_does_not_turn_the_order(write):
    encoder = trained(write(DAYS.dt.strftime("%m/%d/%Y")))
    codes = read(encoder, [*EARLY_DAYS.dt.strftime("%m/%d/%Y"), "25/01/2023"])[0][0]
    assert codes == [*read(encoder, EARLY_DAYS)[0][0], 0]


@pytest.mark.parametrize(
    ("cells", "low", "high", "missing"),
    [
        ([0, 20240130, 20231231, 20240229, 99999999], "2023-12-31", "2024-02-29", 2),
        ([20240130, 20240131, 20250000, 20240132], 20240130, 20250000, 0),
        (["01:10 22 Mar", "13:00 05 Apr", "09:00 31 Mar"], "2000-03-22T01:10:00", "2000-04-05T13:00:00", 0),
        (["Feb 29", "Mar 22", "Mar 25"], "2000-02-29", "2000-03-25", 0),
        (["Feb-21", "Mar-22", "Mar-25"], "2021-02-01", "2025-03-01", 0),
        (["9:30", "26:15", "1:00"], 3600, 94_500, 0),
        (["9:30", "23:15", "1:00"], "1970-01-01T01:00:00", "1970-01-01T23:15:00", 0),
        (["850", "1.200", "14.355"], 850, 14_355, 0),
        (["850", "1.2", "14.355"], 1.2, 850, 0),
    ],
)
def test_forms_of_text(write, cells, low, high, missing):
    column = inspect(write(cells, sep=";"))["columns"]["x"]
    assert (column["min"], column["max"], column["missing"]) == (low, high, missing)


def test_dots_that_may_mark_thousands_stop_a_file_with_semicolons(write):
    with pytest.raises(InputError, match=r"whether the dot marks .* --decimal"):
        inspect(write(["1.234", "5.678", "9.100"], sep=";"))
    assert inspect(write(["1.234", "5.678", "9.100"], sep="\t"))["columns"]["x"]["max"] == 9.1


@pytest.mark.parametrize("powers", [(-120, -50), (40, 200), (-51, -50)])
def test_numbers_beyond_float32_keep_their_order(write, powers):
    values = np.sort(np.logspace(*powers, ROWS) * np.resize([1, -1], ROWS))
    assert (np.diff(read(trained(write(values)), values)[0][1]) > 0).all()


def test_typed_cells_keep_out_of_the_rules_for_text(write, tmp_path):
    table = pa.table(
        {
            "region": ["NA", "null", "West", None] * 30,
            "shop": pa.array(CODES).dictionary_encode(),
            "nanoseconds": 1_700_000_000 * 10**9 + np.arange(ROWS) * 10**9,
            "price": pa.array(np.arange(ROWS) / 8).cast(pa.decimal128(9, 3)),
            "basket": [list(range(row % 4 + 1)) for row in range(ROWS)],
            "trace": [[0.5] * (row % 4 + 1) for row in range(ROWS)],
        }
    )
    feather.write_feather(table, tmp_path / "typed.arrow")
    found = inspect(tmp_path / "typed.arrow", decimal=",", columns={"price": "number"})["columns"]
    kinds = [column["kind"] for column in found.values()]
    assert kinds == ["category", "category", "number", "number", "category", "number"]
    assert (found["region"]["missing"], found["price"]["max"]) == (30, 14.875)
    shops = (trained(write(CODES.astype(kind), "parquet")) for kind in ("category", int))
    assert [encoder.features.is_declared_category.tolist() for encoder in shops] == [[True], [False]]
    assert trained(write(ELAPSED, "parquet")).profile.ranges.tolist() == [[0, SECONDS.max()]]


def test_intervals_and_arrays_of_fixed_size(tmp_path):
    intervals = pa.array([pa.MonthDayNano([1, 2, 3 * 10**9]), pa.MonthDayNano([0, 0, 10**9]), None])
    arrays = pa.array([[1, 2], None, [3, None]], pa.list_(pa.int8(), 2))
    feather.write_feather(pa.table({"interval": intervals, "array": arrays}), tmp_path / "typed.arrow")
    found = inspect(tmp_path / "typed.arrow")["columns"].values()
    assert [(own["min"], own["max"], own["missing"]) for own in found] == [(1, 32 * 86_400 + 3, 1), (1, 3, 1)]


def test_a_workbooks_numbers_among_words_keep_their_point(write):
    encoder = trained(training := write(["1,125", "2,5", "refused"] * 10, sep=";"))
    assert read(encoder, write([1.125, 2.5, "refused"] * 10, "excel", engine="openpyxl")) == read(encoder, training)


@pytest.mark.parametrize("form", ["xlsx", "parquet"])
def test_text_in_a_typed_source_has_a_decimal_mark_of_its_own(tmp_path, form):
    frame = pd.DataFrame({"typed": [0.5, 1.25, 2], "commas": ["0,5", "1,25", "2"], "dots": ["1.141", "809", "1.993"]})
    (frame.to_excel if form == "xlsx" else frame.to_parquet)(tmp_path / f"table.{form}", index=False)
    assert [column["max"] for column in inspect(tmp_path / f"table.{form}")["columns"].values()] == [2, 2, 1993]


def test_what_polars_and_spark_write(tmp_path):
    frame = pl.DataFrame({"a": pl.Series(list("ab") * 60, dtype=pl.Categorical), "b": [["x", "y"], ["z"]] * 60})
    frame.with_columns(c=pl.struct(at=pl.Series(DAYS[:2].tolist() * 60).cast(pl.Datetime("ns")))).write_ipc(
        tmp_path / "p"
    )
    assert {column["why"] for column in inspect(tmp_path / "p")["columns"].values()} == {"2 distinct values"}
    far = pa.table({"x": np.array(["2020-01-01", "9999-12-31"], "datetime64[us]")})
    parquet.write_table(far, tmp_path / "s", use_deprecated_int96_timestamps=True, store_schema=False)
    assert inspect(tmp_path / "s")["columns"]["x"]["max"] == "9999-12-31"


def classes_of(*paths):
    rule = schema_of(*paths, label="x")[0].label
    spellings = Counter()
    for source in open_sources(list(map(str, paths)), Dialect(), ["x"], paths[0].parent):
        for chunk in source.chunks(Span(), np.zeros(1, np.int32)):
            targets = rule.read(chunk.parse(), 0)
            spellings.update(targets.spellings[int(place)] for place in targets.values if place == place)
    return rule.values(merge_spellings(rule, spellings).names)


@pytest.mark.parametrize(
    ("cells", "form", "classes"),
    [
        (pd.Categorical(np.arange(ROWS) % 30 * 7), "parquet", list(range(0, 210, 7))),
        ([f"{row % 30 * 7:04}" for row in range(ROWS)], "csv", [f"{code:04}" for code in range(0, 210, 7)]),
        (["EMEA", "NA", "APAC"], "csv", ["APAC", "EMEA", "NA"]),
        (["BUY", "NA", "SELL"], "csv", ["BUY", "SELL"]),
        (["BUY", "NA", "SELL", None], "parquet", ["BUY", "NA", "SELL"]),
        (["BUY", "N/A", "SELL"], "excel", ["BUY", "SELL"]),
        (["1", "2"], "parquet", ["1", "2"]),
        (["1", "2"], "csv", [1, 2]),
        ([1.0, np.nan, 2.0], "parquet", [1.0, 2.0]),
        (["TRUE", "FALSE"], "csv", [False, True]),
    ],
)
def test_classes_and_their_types(write, cells, form, classes):
    found = classes_of(write(cells, form, **({"engine": "openpyxl"} if form == "excel" else {})))
    assert found == classes and list(map(type, found)) == list(map(type, classes))


def test_a_class_is_one_in_every_spelling(write):
    assert classes_of(write([True, False] * 2), write([1, 0])) == [False, True]
    assert classes_of(write(["02134", "10001"] * 2), write([2134])) == ["10001", "02134"]
    rule = schema_of(write([True, False]), label="x")[0].label
    assert rule.places(["1", "no", "maybe"], ["False", "True"]) == [1, 0, -1]
    assert rule.places(["2134", "10001.0", "7"], ["02134", "10001"]) == [0, 1, -1]


def test_amounts_as_durations_and_percentages(write):
    def amounts(training, new):
        rule = schema_of(write(training, "parquet"), label="x")[0].label
        table = memory_table({"x": new}, [])
        return rule.read(next(iter(table.chunks(np.zeros(1, np.int32)))).parse(), 0).values.tolist()

    assert amounts(ELAPSED, CLOCK) == amounts(CLOCK, ELAPSED) == SECONDS.tolist()
    assert amounts([f"{share + 0.5}%" for share in SHARES], SHARES / 100) == SHARES.tolist()
    assert amounts(SHARES / 100, [f"{share}%" for share in SHARES]) == (SHARES / 100).tolist()
