"""Test error and peak memory on a folder of datasets, with techniques switched off in turn if asked.

python benchmarks/accuracy.py FOLDER [--time 60s] [--max-mem 1G] [--only a,b] [--without]

FOLDER holds NAME/train.csv.gz and NAME/test.csv.gz, and a manifest.json that lists each `name` and `label`.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from harness import SNUGFIT, measure

WITHOUT = {
    "text": ["--set", "features=statistics,arithmetic"],
    "statistics": ["--set", "features=text,arithmetic"],
    "arithmetic": ["--set", "features=text,statistics"],
    "mlp": ["--trainers", "gbdt,forest,linear"],
    "forest": ["--trainers", "gbdt,linear,mlp"],
    "linear": ["--trainers", "gbdt,forest,mlp"],
}


def errors(folder, entry, options):
    """The reported error, the test error, and the measurement. For ROC AUC the error is 1 less it."""
    with tempfile.TemporaryDirectory() as scratch:
        train, test = (folder / entry["name"] / f"{part}.csv.gz" for part in ("train", "test"))
        run = measure(
            *SNUGFIT,
            "train",
            train,
            "--label",
            entry["label"],
            *options,
            "--out",
            f"{scratch}/run",
            "--json",
            SNUGFIT_CACHE=scratch,
        )
        scores = (
            run.json["score"],
            measure(*SNUGFIT, "evaluate", f"{scratch}/run", test, "--json").json["metrics"][run.json["metric"]],
        )
    return *(1 - score if run.json["metric"] == "roc_auc" else score for score in scores), run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time", default="60s")
    parser.add_argument("--max-mem", default="1G")
    parser.add_argument("--only")
    parser.add_argument("--without", type=lambda text: text.split(","), nargs="?", const=list(WITHOUT), default=[])
    args = parser.parse_args()
    budget, ratios = ["--time", args.time, "--max-mem", args.max_mem], {name: [] for name in args.without}
    for entry in json.loads((args.folder / "manifest.json").read_text()):
        if entry["name"] in args.only.split(",") if args.only else entry.get("ranked", True):
            reported, tested, run = errors(args.folder, entry, budget)
            for name, found in ratios.items():
                found.append(errors(args.folder, entry, budget + WITHOUT[name])[0] / reported)
            changes = " ".join(f"{name} {found[-1] - 1:+.1%}" for name, found in ratios.items())
            print(f"{entry['name']:20} reported {reported:<10.5g} test {tested:<10.5g} {run} {changes}", flush=True)
    for name, found in ratios.items():
        print(f"without {name}: error {statistics.geometric_mean(found) - 1:+.1%}, at worst {max(found) - 1:+.1%}")
