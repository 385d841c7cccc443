"""Cells that could be read in two ways get the one that fits, or stop the reading."""

import numpy as np
import pandas as pd
import pytest

from snugfit.automl.data.cells import dates
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import Encoder
from snugfit.automl.data.columns.encoding import encode
from snugfit.automl.data.sources.addresses import Address
from snugfit.automl.data.sources.database import query_result
from snugfit.automl.errors import InputError
from snugfit.automl.model.tables import memory_table

from support import schema_of

COLUMNS = np.arange(2, dtype=np.int32)
RACES = range(600, 7200, 37)


def frame(cells):
    return pd.DataFrame({"x": list(cells), "other": 1})


@pytest.fixture
def trained(tmp_path):
    def trained(cells, **options):
        frame(cells).to_csv(tmp_path / "t.csv", index=False)
        return schema_of(tmp_path / "t.csv", ignore=("other",), **options)[0]

    return trained


def span(schema, cells):
    """The lowest and the highest value that new rows are read as."""
    encoder = Encoder.from_stored(*schema.encoder.stored())
    table = memory_table(frame(cells), [])
    block = next(iter(table.chunks(COLUMNS))).parse()
    observed = encode(encoder, block, COLUMNS, Conventions(table.chunks, new_rows=True))[1]
    assert not observed.strays
    return observed.tallies[0, :2].tolist()


def days(first, last, form):
    return list(pd.date_range(f"{first}-01-15", f"{last}-12-15", periods=300).strftime(form))


def with_hours(seconds):
    return [f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}" for second in seconds]


def as_stopwatch(seconds):
    return [text[3:] if text.startswith("00") else text[1:] for text in with_hours(seconds)]


@pytest.mark.parametrize("years", [(1940, 2002), (1912, 2005), (1945, 1965), (1995, 2024), (2020, 2045)])
@pytest.mark.parametrize("training", ["%Y-%m-%d", "%m/%d/%y", "%d-%b-%y"])
def test_two_digit_years_lie_in_one_span(trained, years, training):
    schema = trained(days(*years, training))
    expected = [pd.Timestamp(day).timestamp() for day in (f"{years[0]}-01-15", f"{years[1]}-12-15")]
    assert schema.encoder.profile.ranges[0].tolist() == expected
    assert span(schema, days(*years, "%m/%d/%y")) == span(schema, days(*years, "%Y-%m-%d")) == expected


@pytest.mark.parametrize(
    ("training", "cell", "expected"),
    [
        (days(1850, 1890, "%F"), "06/28/64", "1864-06-28"),
        ([*days(2015, 2024, "%F"), *["1900-01-01", "9999-12-31"] * 50], "06/28/31", "2031-06-28"),
        ([*days(2015, 2026, "%m/%d/%y"), "01/01/70"], "01/01/70", "1970-01-01"),
        ([*days(1850, 1870, "%m/%d/%Y"), *days(1860, 1890, "%m/%d/%y")], "06/28/88", "1888-06-28"),
    ],
)
def test_a_new_year_takes_the_century_of_the_training_rows(trained, training, cell, expected):
    assert dates.iso_text(span(trained(training), [cell])[0]) == expected


def test_two_digit_years_stop_where_training_spans_centuries(trained):
    with pytest.raises(InputError, match=r"two-digit years, such as '06/28/64'.*more than a century"):
        span(trained(days(1850, 2020, "%F")), ["06/28/64"])


def test_without_a_first_year_the_century_starts_in_1969():
    instants = dates.parse_dates(Strings.of(["06/28/68", "06/28/69"]), dates.MONTH_FIRST)
    assert list(map(dates.iso_text, instants)) == ["2068-06-28", "1969-06-28"]


@pytest.mark.parametrize("training", [with_hours(RACES), as_stopwatch(RACES), [f"PT{second}S" for second in RACES]])
def test_two_fields_are_minutes_where_the_training_rows_say_so(trained, training):
    schema = trained(training)
    assert schema.encoder.profile.ranges[0].tolist() == span(schema, as_stopwatch(RACES)) == [RACES[0], RACES[-1]]
    assert span(schema, ["45:10"]) == [2710, 2710]
    assert span(schema, ["12:30"]) == [750, 750]


@pytest.mark.parametrize(
    ("training", "cells", "expected"),
    [
        (with_hours(RACES), ["1:30"], [5400, 5400]),
        (with_hours(range(0, 7200, 37)), ["1:30", "45:10"], [90, 2710]),
        (with_hours(range(0, 86_400, 431)), ["10:30"], [37_800, 37_800]),
        ([*with_hours(range(30_000, 60_000, 431)), "09:30", "12:00"], ["09:30"], [34_200, 34_200]),
        ([f"{hour}:15" for hour in range(100)], ["45:10"], [162_600, 162_600]),
        ([*as_stopwatch(range(30, 1200, 7)), "1:05:00"], ["0:30", "1:05:00"], [30, 3900]),
        ([f"1:{second}.4" for second in range(10, 60)], ["1:34.4", "1:35"], [94.4, 95]),
    ],
)
def test_the_reading_of_two_fields(trained, training, cells, expected):
    assert span(trained(training), cells) == expected


def test_clocks_stop_where_both_readings_are_plausible(trained):
    with pytest.raises(InputError, match=r"'1:30'.*hours and minutes or minutes and seconds"):
        span(trained(with_hours(range(0, 7200, 37))), ["1:30"])
    with pytest.raises(InputError, match="in training a time such as 12:30 was read as hours"):
        span(trained(as_stopwatch(range(600, 3600, 37))), as_stopwatch(RACES))


@pytest.mark.parametrize("training", [as_stopwatch(RACES), with_hours(RACES)])
def test_a_label_of_minutes_and_seconds(trained, training):
    rule = trained(training, label="x", task="regression").label
    block = next(iter(memory_table(frame(as_stopwatch(RACES)), []).chunks(COLUMNS))).parse()
    assert rule.read(block, 0).values.tolist() == list(RACES)


@pytest.mark.parametrize("options", [{}, {"label": "x"}])
@pytest.mark.parametrize("form", ["%.2f", "%.3f"])
def test_files_with_different_decimal_marks_are_named(tmp_path, options, form):
    table = frame(np.arange(10, 60) / 7)
    table.to_csv(tmp_path / "a.csv", index=False, float_format=form)
    table.to_csv(tmp_path / "b.csv", index=False, float_format=form, sep=";", decimal=",")
    table.to_csv(tmp_path / "c.csv", index=False, float_format=form, sep=";")
    for names in (["a.csv", "b.csv"], ["b.csv", "a.csv"]):
        with pytest.raises(InputError, match=r"'x' has decimal points in .*a\.csv.* decimal commas in .*b\.csv"):
            schema_of(*(tmp_path / name for name in names), **options)
    schema = schema_of(tmp_path / "a.csv", tmp_path / "c.csv")[0]
    assert schema.encoder.profile.ranges[0] == pytest.approx([10 / 7, 59 / 7], abs=0.01)


@pytest.mark.parametrize("login", ["ann:p@ss?w=rd", "ann:12?w=rd", "ann:p@ss/x?w=r@d", "ann:p@ss?w=r&d"])
def test_an_address_whose_login_has_no_certain_end_is_neither_shown_nor_used(tmp_path, login):
    address = f"postgresql://{login}@db/shop"
    assert str(Address.parse(address).public()) == "postgresql://..."
    with pytest.raises(InputError, match=r"^postgresql://\.\.\.: it is unclear where the login"):
        query_result(address, "name", query=None, scratch=tmp_path)
