"""Every command, interface, trainer and format on a table and on a tenth of it.

python benchmarks/commands.py [--rows 500000]

Reading is raced against polars (scikit-learn for LibSVM) with LightGBM's binning.
"""

import argparse
import gzip
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import dump_svmlight_file

from harness import SNUGFIT, measure
from tables import generate

COLUMNS = 20
PEER_READERS = {
    "csv": "polars.read_csv(path).to_numpy()",
    "csv.gz": "polars.read_csv(path).to_numpy()",
    "parquet": "polars.read_parquet(path).to_numpy()",
    "arrow": "polars.read_ipc(path).to_numpy()",
    "npy": "numpy.load(path)",
    "svm": "sklearn.datasets.load_svmlight_file(path)[0]",
}


def write_forms(folder, rows):
    x, y = generate(rows, COLUMNS, seed=11)
    frame = pl.from_numpy(x).with_columns(label=y)
    frame.write_csv(folder / "d.csv", float_precision=5)
    frame.write_parquet(folder / "d.parquet")
    frame.write_ipc(folder / "d.arrow")
    (folder / "d.csv.gz").write_bytes(gzip.compress((folder / "d.csv").read_bytes(), 1))
    np.save(folder / "d.npy", frame.to_numpy())
    dump_svmlight_file(np.where(np.abs(x) > 1, x, 0).round(3), y, str(folder / "d.svm"))


def timings(folder):
    def snugfit(*arguments, program=SNUGFIT):
        with tempfile.TemporaryDirectory() as cache:
            return measure(*program, *arguments, SNUGFIT_CACHE=cache)

    for form, reader in PEER_READERS.items():
        path, label = folder / f"d.{form}", f"column_{COLUMNS + 1}" if form == "npy" else "label"
        yield f"prepare {form}", snugfit("prepare", path, "--label", label)
        code = f"import lightgbm, {reader.split('(')[0].rpartition('.')[0]}; path = {str(path)!r}"
        yield "  the peer", measure(sys.executable, "-c", f"{code}; lightgbm.Dataset({reader}).construct()")
    data, run = str(folder / "d.csv"), str(folder / "run")
    plain = {"data": data, "label": "label", "validation": 0, "out": run, "overwrite": True}
    flags = ["train", data, "--label", "label", "--validation", 0, "--out", run, "--overwrite"]
    for trainer, pin in {"forest": "trees=10", "linear": "l2=1", "mlp": "epochs=0.3", "gbdt": "trees=100"}.items():
        yield f"train {trainer}, flags", snugfit(*flags, "--trainers", trainer, "--set", f"{trainer}.{pin}")
    plain |= {"gbdt": {"trees": 100}}
    (folder / "plain.yaml").write_text(str(plain))
    yield "train gbdt, YAML", snugfit("train", "--config", folder / "plain.yaml")
    yield "train gbdt, Python", snugfit("-c", f"import snugfit; snugfit.train(**{plain})", program=[sys.executable])
    for form in ("csv", "parquet"):
        yield f"predict {form}", snugfit("predict", run, folder / f"d.{form}", "--out", folder / f"p.{form}")
    yield (
        "predict, Python",
        snugfit("-c", f"import snugfit; snugfit.load({run!r}).predict({data!r})", program=[sys.executable]),
    )
    yield "inspect", snugfit("inspect", data)
    for command in ("evaluate", "explain", "report"):
        yield command, snugfit(command, run, data)
    yield "leaderboard", snugfit("leaderboard", run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        write_forms(Path(small), rows // 10)
        write_forms(Path(large), rows)
        for (name, tenth), (_, whole) in zip(timings(Path(small)), timings(Path(large)), strict=True):
            print(f"{name:22} {tenth} | {whole}", flush=True)
