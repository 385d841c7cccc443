"""More threads than this machine has cores, as where a container hides its quota: does a search collapse?

python benchmarks/many_threads.py DATA LABEL [--threads 16] [--trials 8] [--max-mem 256M 1G]

snugfit never takes more threads than it finds cores, so it is told here that there are as many.
"""

import argparse
import tempfile
from pathlib import Path

from harness import SNUGFIT, measure

PRETENCE = "from snugfit.automl.runtime import system\nsystem.available_cores = lambda: {}\n"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data")
    parser.add_argument("label")
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--max-mem", nargs="+", default=["256M", "1G"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(PRETENCE.format(options.threads))
        train = [*SNUGFIT, "train", options.data, "--label", options.label, "--trials", options.trials, "--json"]
        train += ["--out", f"{folder}/run", "--overwrite"]
        for cap in options.max_mem:
            for name, environment in {"own cores": {}, f"{options.threads} threads": {"PYTHONPATH": folder}}.items():
                with tempfile.TemporaryDirectory() as cache:
                    run = measure(*train, "--max-mem", cap, SNUGFIT_CACHE=cache, **environment)
                print(f"{cap:>5} {name:12}{run}  score {run.json['score']:.6f}  {run.json['trials']}", flush=True)
