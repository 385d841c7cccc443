"""The live view. It fits 80 x 24, and shows more trials on a taller terminal."""

import time
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from snugfit.automl.events import Best, Event, Memory, Note, Stage, Started, Trial, by_score
from snugfit.automl.metrics import METRICS
from snugfit.automl.phrases import literal, number, stage_progress
from snugfit.automl.units import format_duration, format_size
from snugfit.cli.results import trial_table

BARS = "▁▂▃▄▅▆▇█"
GAUGE = 30
REFRESHES_A_SECOND = 1.5


class LiveView:
    def __init__(self) -> None:
        self.console = Console(stderr=True, highlight=False)
        self._started: Started | None = None
        self._stage = Stage("Starting")
        self._stage_began = time.monotonic()
        self._origin = time.monotonic()
        self._trials: dict[int, Trial] = {}
        self._bests: list[Best] = []
        self._memory: dict[str, int] = {}
        self._live = Live(
            console=self.console, get_renderable=self.render, transient=True, refresh_per_second=REFRESHES_A_SECOND,
            redirect_stdout=False, vertical_overflow="crop",
        )  # fmt: skip

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self._live.stop()

    def __call__(self, event: Event) -> None:
        match event:
            case Note():
                self.console.print(Text(literal(event.text)))
            case Started():
                self._started, self._origin = event, time.monotonic() - event.spent
            case Stage():
                self._stage_began = self._stage_began if event.name == self._stage.name else time.monotonic()
                self._stage = event
            case Trial():
                self._trials[event.number] = event
            case Best():
                self._bests.append(event)
            case Memory():
                self._memory[event.worker] = event.used

    def _gauges(self) -> Table:
        grid, now = Table.grid(padding=(0, 2)), time.monotonic()
        for width in (9, GAUGE, None):
            grid.add_column(width=width, no_wrap=True)

        def gauge(name: str, done: float, total: float, text: str) -> None:
            grid.add_row(Text(literal(name), "bold"), ProgressBar(total, done, GAUGE, complete_style="cyan"), text)

        if self._stage.total:
            gauge("Progress", self._stage.done, self._stage.total, stage_progress(self._stage, now - self._stage_began))
        if started := self._started:
            for worker, used in list(self._memory.items())[:6]:
                gauge(worker or "Memory", used, started.cap, f"{format_size(used)} of {format_size(started.cap)}")
            spent = now - self._origin
            done = sum(t.state not in ("running", "skipped") for t in list(self._trials.values()))
            if started.seconds:
                gauge("Time", spent, started.seconds, f"{format_duration(spent)} of {format_duration(started.seconds)}")
            elif self._trials and started.trials:
                gauge("Trials", done, started.trials, f"{done} of {started.trials}, {format_duration(spent)}")
        if self._bests:
            best = self._bests[-1]
            grid.add_row(
                Text("Best", "bold"),
                Text(self._sparkline(now), "green"),
                f"{METRICS[best.metric].title} {number(best.score)}",
            )
        return grid

    def _sparkline(self, now: float) -> str:
        """The saved model's score from the start until now; higher is better."""
        sign = 1 if METRICS[self._bests[0].metric].higher_is_better else -1
        moments = [(now - self._origin) * (step + 1) / GAUGE for step in range(GAUGE)]
        scores = [
            next((sign * best.score for best in self._bests[::-1] if best.seconds <= moment), None)
            for moment in moments
        ]
        known = [score for score in scores if score is not None] or [0]
        low, span = min(known), max(known) - min(known) or 1
        return "".join(" " if score is None else BARS[round(7 * (score - low) / span)] for score in scores)

    def render(self) -> RenderableType:
        trials, gauges = list(self._trials.values()), self._gauges()
        parts: list[RenderableType] = [
            Text(self._stage.name + f": {len(trials)} trials so far" * (len(trials) > 1), "bold"),
            gauges,
        ]
        if trials:
            running = [trial for trial in trials if trial.state == "running"]
            stopped = [trial for trial in trials if trial.state in ("skipped", "failed")][-2:]
            higher = bool(self._bests) and METRICS[self._bests[0].metric].higher_is_better
            best = by_score((trial for trial in trials if trial.state == "completed"), higher)
            room = max(3, min(self.console.height - gauges.row_count - 9, 25))
            shown = (running + best[: max(room - len(running) - len(stopped), 1)] + stopped)[:room]
            weights = self._bests[-1].weights if self._bests else {}
            parts += ["", trial_table(shown, weights, time.monotonic() - self._origin, self.console.width < 100)]
        return Group(*parts)
