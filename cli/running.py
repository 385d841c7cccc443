"""What surrounds every command: a view of its progress, and one clear message if it fails."""

import contextlib
import errno
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import typer

from snugfit.automl.errors import InputError, SnugfitError, Terminated
from snugfit.automl.phrases import literal
from snugfit.cli.main import STARTED

if TYPE_CHECKING:
    from snugfit.automl.api.session import Caller


def _fail(message: str, code: int) -> typer.Exit:
    with contextlib.suppress(OSError):  # after a hang-up there is no terminal
        print(literal(message), file=sys.stderr)
    return typer.Exit(code)


@contextlib.contextmanager
def explained(stopped: Callable[[], str] = lambda: "Stopped.") -> Iterator[None]:
    try:
        yield
    except SnugfitError as error:
        raise _fail(f"Error: {error}", error.exit_code) from None
    except KeyboardInterrupt as interrupt:
        raise _fail(stopped(), 143 if isinstance(interrupt, Terminated) else 130) from None
    except MemoryError:
        raise _fail("Error: the machine is out of memory. Free some, or lower --max-mem.", 3) from None
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(0) from None
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise _fail(f"Error: {error.filename or 'a file'}: {error.strerror or error}.", 3 if full else 2) from None


@contextlib.contextmanager
def watched(stopped: Callable[[], str] = lambda: "Stopped.") -> Iterator["Caller"]:
    with explained(stopped), contextlib.ExitStack() as stack:
        from snugfit.automl.runtime import worker

        worker.start_early()
        stack.callback(worker.drop_early)
        from snugfit.automl.api.session import Caller

        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from snugfit.cli.live import LiveView

            with LiveView() as view:
                yield Caller(view, True, STARTED)
        else:
            from snugfit.cli.lines import LineView

            yield Caller(LineView(), True, STARTED)


def size(text: str | None) -> int | None:
    from snugfit.automl.units import parse_size

    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise InputError(f"--max-mem: {error}.") from None


def show(result: Any, as_json: bool, view: str) -> None:
    """`view` names the function in `results` that lays it out."""
    with explained():
        if as_json:
            print(json.dumps(result))
        else:
            from snugfit.cli import results

            getattr(results, view)(result)
