"""How many times over `prepare` reads a file with a column `label`. Linux only.

python benchmarks/passes.py DATA.csv [--gigabytes 5] [--max-mem 384M]

It counts every byte that the command's processes read: the file, its sample, the cache, and Python's own modules.
With --gigabytes, the rows of a smaller CSV file are first repeated into one file of that size.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import psutil

from harness import SNUGFIT, measure


def repeated(path, size, copy):
    with path.open("rb") as source, copy.open("wb") as sink:
        sink.write(header := source.readline())
        while sink.tell() < size:
            source.seek(len(header))
            shutil.copyfileobj(source, sink, 2**22)
    return copy


def bytes_read():
    """Of this process, and of all below it that have ended. Watching their memory adds a little."""
    return psutil.Process().io_counters().read_chars


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--gigabytes", type=float)
    parser.add_argument("--max-mem", default="384M")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.data.parent) as folder:
        data = repeated(args.data, args.gigabytes * 1e9, Path(folder, "data.csv")) if args.gigabytes else args.data
        before = bytes_read()
        options = ["--label", "label", "--max-mem", args.max_mem, "--json"]
        run = measure(*SNUGFIT, "prepare", data, *options, SNUGFIT_CACHE=f"{folder}/cache")
        size = data.stat().st_size
        print(f"{size / 1e9:.2f} GB, {run.json['rows']:,} rows: read {(bytes_read() - before) / size:.3f} times, {run}")
