"""The entry point. Commands import what they need when they run, so that --help is quick."""

import contextlib
import gc
import os
import signal
import sys

import snugfit.cli.started  # noqa: F401
from snugfit.automl.errors import Terminated
from snugfit.automl.runtime.streams import protect_streams

COMMANDS_WITHOUT_WORKER = ("cache", "leaderboard")
HELP_FLAGS = ("-h", "--help")


def _terminate(number: int, frame: object) -> None:
    raise Terminated


def _needs_worker(arguments: list[str]) -> bool:
    """A guess, since reading the flags takes as long as half of a worker's start. A wrong one only costs time."""
    if not arguments or arguments[0].startswith("-") or arguments[0] in COMMANDS_WITHOUT_WORKER:
        return False
    return not any(flag in arguments for flag in HELP_FLAGS)


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the work is done elsewhere, and idle threads take memory
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
    gc.disable()  # until a session begins: imports make many objects, and no garbage
    protect_streams()
    with contextlib.ExitStack() as stack:
        stack.callback(gc.freeze)  # or Python would search them all for garbage as it exits
        if _needs_worker(sys.argv[1:]):
            from snugfit.automl.runtime import worker

            with contextlib.suppress(OSError):  # the command will try again, and explain it
                worker.start_early()
            stack.callback(worker.drop_early)
        from snugfit.cli.commands import app

        for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
            number = getattr(signal, name, None)  # Windows has no SIGHUP, and only Windows has SIGBREAK
            if number and signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, _terminate)
        # A pattern may be one of columns, as in --ignore "sched_*". Those of files are expanded where they are read.
        app(prog_name="snugfit", windows_expand_args=False)
