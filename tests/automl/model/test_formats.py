"""One table with every kind of column: a model trained on it in any format predicts the same on all the others."""

import contextlib
import json
import sqlite3

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

import snugfit

ROWS = 300
SEED = 7


def every_kind(rng):
    """Each column moves the label, so that the model has a use for it."""
    order = {name: rng.permutation(ROWS) for name in "abcdefghijklmnop"}
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(order["e"], "D")
    frame = pd.DataFrame(
        {
            "amount": np.where(order["a"] < 20, np.nan, order["a"] / 8 - 9),
            "count": order["b"] // 8,
            "member": order["c"] < 100,
            "region": pd.Categorical(np.array(["EMEA", "NA", "Zürich"])[order["d"] // 100]),
            "day": days,
            "booked": (pd.Timestamp("2021-06-01") + pd.to_timedelta(order["f"], "D")).strftime("%Y%m%d").astype(int),
            "seen": (pd.Timestamp("2022-01-01 09:30") + pd.to_timedelta(order["g"], "D")).tz_localize("Europe/Berlin"),
            "took": pd.to_timedelta(order["h"] * 1013, "s"),
            "opens": (pd.Timestamp(0) + pd.to_timedelta(order["i"] * 4, "min")).time,
            "zip": [f"{code // 50 * 2011 + 501:05}" for code in order["j"]],
            "share": order["k"] // 3 / 100,
            "chance": 10.0 ** (-50 - order["l"] // 5),
            "vector": np.column_stack([order["m"] / 4, order["n"] / 2 - 70]).tolist(),
            "note": [f"{'very ' * (place // 60)}good, order {place}" for place in order["o"]],
        }
    )
    return frame.assign(y=sum(order[name] for name in "abcdefghijklmno") / 8)


def spelled(column, form):
    return column.map(form.format, na_action="ignore")


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """By name: the table or its file, and the keywords that it needs."""
    folder = tmp_path_factory.mktemp("forms")
    frame = every_kind(np.random.default_rng(SEED))
    local = frame.seen.dt.tz_localize(None)
    seconds = frame.took.dt.total_seconds().astype(int)
    flat = frame.assign(vector=frame.vector.map(json.dumps))

    frame.to_csv(folder / "plain.csv", index=False)
    exported = flat.assign(
        member=np.where(frame.member, "WAHR", "FALSCH"),
        day=frame.day.dt.strftime("%d.%m.%Y"),
        seen=local.dt.strftime("%d.%m.%Y %H:%M"),
        took=[f"{second // 3600}:{second // 60 % 60:02}:{second % 60:02}" for second in seconds],
        zip=frame.zip.astype(int),
        share=spelled(frame.share, "{:.0%}"),
    )
    exported.to_csv(folder / "exported.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    frame.astype({"took": "timedelta64[ns]", "day": "datetime64[ms]"}).to_parquet(folder / "table.parquet")
    feather.write_feather(frame.assign(zip=frame.zip.astype(float), member=frame.member * 1), folder / "table.arrow")
    flat.assign(seen=local, took=frame.took.astype(str)).to_excel(folder / "table.xlsx", index=False)
    texts = frame.assign(seen=frame.seen.astype(str), opens=frame.opens.astype(str))
    records = texts.assign(took=frame.took.map(pd.Timedelta.isoformat), day=frame.day.astype(str)).to_dict("records")
    lines = (json.dumps({name: cell for name, cell in record.items() if cell == cell}) for record in records)
    (folder / "table.jsonl").write_text("\n".join(lines))
    with contextlib.closing(sqlite3.connect(folder / "table.db")) as database:
        texts.assign(vector=flat.vector, took=frame.took.astype(str)).to_sql("sales", database, index=False)

    found = {path.name: (path, {}) for path in folder.iterdir()}
    found["table.db"] = (folder / "table.db", {"query": "select * from sales"})
    in_memory = {"pandas": frame, "polars": pl.from_pandas(frame), "pyarrow": pa.Table.from_pandas(frame)}
    return found | {name: (table, {}) for name, table in in_memory.items()}


FILES = ["plain.csv", "exported.csv", "table.parquet", "table.arrow", "table.xlsx", "table.jsonl", "table.db"]


@pytest.mark.filterwarnings("error::UserWarning", "ignore:Column 'seen' had no time zone")
@pytest.mark.parametrize("name", [*FILES, "pandas", "polars", "pyarrow"])
def test_a_model_from_any_format_predicts_the_same_on_all_others(forms, name, tmp_path):
    data, keywords = forms[name]
    trees = {"trees": 60, "leaves": 8}
    run = snugfit.train(data, "y", trainers="gbdt", validation=0, gbdt=trees, out=tmp_path / "run", **keywords)
    model = run.load()
    frame = forms["pandas"][0]
    assert model.columns == list(frame.columns[:-1])
    expected = model.predict(data, **keywords)
    assert np.corrcoef(expected, frame.y)[0, 1] > 0.9
    for other, (table, own) in forms.items():
        np.testing.assert_array_equal(model.predict(table, **own), expected, other)
    if name == "exported.csv":  # it has percent signs, and one row cannot show that 0.15 is a fraction
        with pytest.raises(snugfit.InputError, match=r"'share'.*percent sign"):
            model.predict(frame.iloc[0])
        frame = frame.assign(share=spelled(frame.share, "{:.0%}"))
    for row, record in enumerate(frame[:5].to_dict("records")):
        ones = [record, [record], frame.iloc[row], frame[row : row + 1], list(frame.itertuples())[row]]
        np.testing.assert_allclose([model.predict(one)[0] for one in ones], expected[row], rtol=1e-6)
