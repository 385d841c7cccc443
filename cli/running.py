"""What surrounds every command: a view of its progress, and one clear message if it fails."""

import contextlib
import errno
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import typer

from snugfit.automl.errors import BudgetError, InputError, SnugfitError, Terminated
from snugfit.automl.phrases import literal
from snugfit.cli.started import STARTED

if TYPE_CHECKING:
    from snugfit.automl.api.session import Caller


# As shells report a process that a signal ended.
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143


def _fail(message: str, code: int) -> typer.Exit:
    with contextlib.suppress(OSError):  # after a hang-up there is no terminal
        print(literal(message), file=sys.stderr)
    return typer.Exit(code)


@contextlib.contextmanager
def explained(stopped: Callable[[], str] = lambda: "Stopped.") -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()  # a full disk must show here, and not while Python exits
    except SnugfitError as error:
        raise _fail(f"Error: {error}", error.exit_code) from None
    except KeyboardInterrupt as interrupt:
        raise _fail(stopped(), TERMINATED if isinstance(interrupt, Terminated) else INTERRUPTED) from None
    except MemoryError:
        raise _fail(
            "Error: the machine is out of memory. Free some, or lower --max-mem.", BudgetError.exit_code
        ) from None
    except BrokenPipeError:  # --out is a pipe whose reader has gone; the standard streams never raise this
        raise typer.Exit(PIPE_CLOSED) from None
    except OSError as error:
        kind = BudgetError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise _fail(f"Error: {error.filename or 'a file'}: {error.strerror or error}.", kind.exit_code) from None


@contextlib.contextmanager
def watched(max_mem: str | None, stopped: Callable[[], str] = lambda: "Stopped.") -> Iterator["Caller"]:
    """A cap below the floor is refused at once, before the library is imported."""
    with explained(stopped):
        from snugfit.automl.runtime.budget import check_floor
        from snugfit.automl.units import parse_size

        with contextlib.suppress(ValueError):  # what is no size is explained where it is read
            check_floor(parse_size(max_mem or ""))
        from snugfit.automl.api.session import Caller

        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from snugfit.cli.live import LiveView

            with LiveView() as view:
                yield Caller(view, is_command=True, started=STARTED)
        else:
            from snugfit.cli.lines import LineView

            yield Caller(LineView(), is_command=True, started=STARTED)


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
