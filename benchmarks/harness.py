"""Times a command and measures the summed memory of its process tree, from outside."""

import contextlib
import json
import os
import sys
import tempfile
import time
from dataclasses import dataclass

import psutil

SNUGFIT = [sys.executable, "-m", "snugfit"]


@dataclass
class Measured:
    seconds: float
    peak_mib: float
    printed: str

    @property
    def json(self):
        return json.loads(self.printed.splitlines()[-1])

    def __str__(self):
        return f"{self.seconds:7.2f} s {self.peak_mib:6.0f} MiB"


def measure(*command, **environment):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | environment
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began, peak, family, listed = time.perf_counter(), 0, [], 0.0
        process = psutil.Popen(list(map(str, command)), stdout=out, stderr=err, env=environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                if time.perf_counter() - listed > 0.2:
                    family, listed = process.children(recursive=True), time.perf_counter()
                peak = max(peak, sum(member.memory_info().rss for member in (process, *family)))
            time.sleep(0.01)
        seconds = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed: {err.read()[-2000:]}")
        return Measured(seconds, peak / 2**20, out.read())


def best_of(repeats, work):
    """The shortest time, and the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result
