"""What the tests share: generated tables, and the command run and watched from outside."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from snugfit.automl.data.columns.describe import describe
from snugfit.automl.data.columns.schema import infer_schema
from snugfit.automl.data.options import Dialect, ReadOptions
from snugfit.automl.data.sources.opening import open_sources
from snugfit.automl.data.sources.sample import Sample, sample_share
from snugfit.automl.data.sources.source import Wanted

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "snugfit"]
PLAIN = ["--trainers", "gbdt", "--trials", "1", "--validation", "0", "--set", "gbdt.trees=20"]
MIB = 2**20


def make_table(rows, seed=0):
    """`outcome` depends on amount, size, city, the weekday of `day`, and a word in `note`."""
    rng = np.random.default_rng(seed)
    amount, size = rng.normal(0, 1, rows).round(4), rng.integers(0, 2000, rows)
    city = rng.choice(["Oslo", "Lima", "Zürich", "Kyiv", "Pune"], rows)
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D")
    mood = rng.choice(["great", "awful"], rows)
    filler = rng.choice([f"word{i}" for i in range(300)], (rows, 4))
    score = 1.5 * amount + size / 700 - 2 + 1.5 * (city == "Lima") + (day.day_of_week > 4)
    score += np.where(mood == "great", 1, -1)
    return pd.DataFrame({
        "id": [f"r{seed}-{row:06}" for row in range(rows)],
        "amount": np.where(rng.random(rows) < 0.03, np.nan, amount),
        "size": size,
        "city": city,
        "day": day.strftime("%Y-%m-%d"),
        "note": [" ".join([*words[:2], word, *words[2:]]) for words, word in zip(filler, mood, strict=True)],
        "outcome": np.where(score + rng.logistic(0, 0.5, rows) > 0, "yes", "no"),
    })  # fmt: skip


def numbers_table(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, columns)).round(3)).add_prefix("x")
    return frame.assign(y=(frame.x0 + frame.x1 * frame.x2 + rng.logistic(0, 0.3, rows) > 0).astype(int))


def save(frame, path):
    """Much quicker than pandas for large tables."""
    import polars

    polars.from_pandas(frame).write_csv(path)
    return path


@dataclass
class Result:
    code: int
    out: str
    err: str
    peak_mib: float | None
    seconds: float

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out), keep_default_na=False)


def start(*arguments, env=None, **options):
    return psutil.Popen([*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), **options)


def tree_bytes(processes):
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def snugfit(*arguments, code=0, stdin=subprocess.DEVNULL, **options):
    """Run the command and check its exit code. If it is given a cap, measure its whole process tree."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began, peak, polls = time.monotonic(), 0, 0
        process = start(*arguments, stdout=out, stderr=err, stdin=stdin, **options)
        tree = [process]
        is_watched = "--max-mem" in arguments
        if not is_watched:
            process.wait()
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)] if polls % 10 == 0 else tree
            peak, polls = max(peak, tree_bytes(tree)), polls + 1
            time.sleep(0.01)
        out.seek(0)
        err.seek(0)
        result = Result(
            process.returncode, out.read(), err.read(), peak / MIB if is_watched else None, time.monotonic() - began
        )
    assert result.code == code, result.err
    assert "Traceback" not in result.err
    return result


def compile_at_the_floor(kernels, out):
    """The peak MiB of a first run, which finds no kernels."""
    options = ["--label", "arrival", "--trials", 1, "--max-mem", "256M", "--out", out]
    result = snugfit("train", ROOT / "examples" / "flights.csv", *options, env={"SNUGFIT_KERNELS": str(kernels)})
    assert "Compiling kernels" in result.err
    return result.peak_mib


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def trials_of(run):
    path = Path(run) / "trials.json"
    return json.loads(path.read_text()) if path.exists() else []


def with_patch(folder, code):
    """An environment in which every Python process first runs `code`."""
    (folder / "patch").mkdir()
    (folder / "patch" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder / "patch")}


def schema_of(*paths, label=None, every_column=True, columns=None, ignore=(), task=None, **dialect):
    options = ReadOptions(label, task, Dialect(**dialect), columns or {}, ignore)
    with tempfile.TemporaryDirectory() as scratch:
        sources = open_sources(list(map(str, paths)), options.dialect, [label] if label else [], Path(scratch))
        share = sample_share(
            sum(s.estimated_rows for s in sources), len(sources[0].columns), sum(s.size for s in sources)
        )
        scans = [
            s.scan(Wanted(share, n, Path(scratch, f"sample{n}"), 2**30), lambda size: None)
            for n, s in enumerate(sources)
        ]
        schema = infer_schema(Sample(scans, sources[0].columns, 1), options, every_column)
        return schema, describe(schema, [scan.source for scan in scans], 2, lambda size: None)


def set_up(frame, folder, label="y", **options):
    """A run's folds for a table, made in this process."""
    from snugfit.automl.api.preparing import prepare
    from snugfit.automl.api.session import Caller
    from snugfit.automl.config import Config
    from snugfit.automl.folds.work import WorkFolder
    from snugfit.automl.search import validation

    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "data.csv", index=False)
    cache = prepare(Config(data=[str(folder / "data.csv")], label=label, **options), Caller())["cache"]
    return validation.set_up(Path(cache), WorkFolder(folder), validation.Wishes())


def inspect(*paths, **options):
    """What `snugfit inspect` finds, made in this process, with its columns by name."""
    found = schema_of(*paths, **options)[1]
    return found | {"columns": {column["name"]: column for column in found["columns"]}}
