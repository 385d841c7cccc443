"""The entry point. Commands import what they need when they run, so that --help is quick."""

import os
import signal
import sys
import time

STARTED = time.monotonic() - 0.03  # the interpreter's own start


def _terminate(number: int, frame: object) -> None:
    from snugfit.automl.errors import Terminated

    raise Terminated


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the work is done elsewhere, and idle threads take memory
    from snugfit.cli.commands import app

    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:  # as under nohup
            signal.signal(getattr(signal, name), _terminate)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="snugfit")
