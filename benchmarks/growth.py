"""How time and memory grow with the rows: one plain fit on one part, given 1, 10 and 100 times.

python benchmarks/growth.py PART.csv [--max-mem 384M]
"""

import argparse
import tempfile
from pathlib import Path

from harness import SNUGFIT, measure

PLAIN = ["--trainers", "gbdt", "--trials", 1, "--validation", 0, "--set", "gbdt.trees=50"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part")
    parser.add_argument("--max-mem", default="384M")
    args = parser.parse_args()
    for times in (1, 10, 100):
        with tempfile.TemporaryDirectory(dir=Path(args.part).parent) as folder:
            options = ["--label", "label", *PLAIN, "--max-mem", args.max_mem, "--out", f"{folder}/run", "--json"]
            run = measure(*SNUGFIT, "train", *[args.part] * times, *options, SNUGFIT_CACHE=f"{folder}/cache")
        print(f"{run.json['rows']:>12,} rows: {run}", flush=True)
