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
from snugfit.cli.results.trials import trial_table

BARS = "▁▂▃▄▅▆▇█"
NAME_WIDTH = 9
GAUGE_WIDTH = 30
WIDE_TERMINAL = 100  # columns that the full table of trials needs
OTHER_LINES = 9  # the title, the table's head, and the last few notes
LEAST_TRIALS = 3
MOST_TRIALS = 25
MOST_STOPPED = 2
MOST_WORKERS = 6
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
            console=self.console,
            get_renderable=self.render,
            transient=True,
            refresh_per_second=REFRESHES_A_SECOND,
            redirect_stdout=False,
            vertical_overflow="crop",
        )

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
                self._started = event
                self._origin = time.monotonic() - event.spent
            case Stage():
                if event.name != self._stage.name:
                    self._stage_began = time.monotonic()
                self._stage = event
            case Trial():
                self._trials[event.number] = event
            case Best():
                self._bests.append(event)
            case Memory():
                self._memory[event.worker] = event.used

    def _gauges(self) -> Table:
        now = time.monotonic()
        grid = Table.grid(padding=(0, 2))
        for width in (NAME_WIDTH, GAUGE_WIDTH, None):
            grid.add_column(width=width, no_wrap=True)

        def gauge(name: str, done: float, total: float, text: str) -> None:
            bar = ProgressBar(total, done, GAUGE_WIDTH, complete_style="cyan")
            grid.add_row(Text(literal(name), "bold"), bar, text)

        if self._stage.total:
            gauge("Progress", self._stage.done, self._stage.total, stage_progress(self._stage, now - self._stage_began))
        if started := self._started:
            for worker, used in list(self._memory.items())[:MOST_WORKERS]:
                gauge(worker or "Memory", used, started.cap, f"{format_size(used)} of {format_size(started.cap)}")
            spent = now - self._origin
            done = sum(trial.state not in ("running", "skipped") for trial in list(self._trials.values()))
            if started.seconds:
                gauge("Time", spent, started.seconds, f"{format_duration(spent)} of {format_duration(started.seconds)}")
            elif self._trials and started.trials:
                gauge("Trials", done, started.trials, f"{done} of {started.trials}, {format_duration(spent)}")
        if self._bests:
            best = self._bests[-1]
            score = f"{METRICS[best.metric].title} {number(best.score)}"
            grid.add_row(Text("Best", "bold"), Text(self._sparkline(now), "green"), score)
        return grid

    def _higher_is_better(self) -> bool:
        return bool(self._bests) and METRICS[self._bests[0].metric].higher_is_better

    def _merit_at(self, seconds: float) -> float | None:
        """The score of the model that was saved by then, with the sign that makes higher better."""
        for best in reversed(self._bests):
            if best.seconds <= seconds:
                return best.score if self._higher_is_better() else -best.score
        return None

    def _sparkline(self, now: float) -> str:
        """The saved model's merit from the start until now."""
        spent = now - self._origin
        merits = [self._merit_at(spent * (step + 1) / GAUGE_WIDTH) for step in range(GAUGE_WIDTH)]
        known = [merit for merit in merits if merit is not None] or [0]
        low = min(known)
        span = (max(known) - low) or 1
        tallest = len(BARS) - 1
        return "".join(" " if merit is None else BARS[round(tallest * (merit - low) / span)] for merit in merits)

    def _shown_trials(self, trials: list[Trial], lines: int) -> list[Trial]:
        """Those that are running, the best, and the latest that went wrong."""
        running = [trial for trial in trials if trial.state == "running"]
        stopped = [trial for trial in trials if trial.state in ("skipped", "failed")][-MOST_STOPPED:]
        best = by_score((trial for trial in trials if trial.state == "completed"), self._higher_is_better())
        lines_for_best = max(lines - len(running) - len(stopped), 1)
        return (running + best[:lines_for_best] + stopped)[:lines]

    def render(self) -> RenderableType:
        trials = list(self._trials.values())
        gauges = self._gauges()
        title = f"{self._stage.name}: {len(trials)} trials so far" if len(trials) > 1 else self._stage.name
        parts: list[RenderableType] = [Text(title, "bold"), gauges]
        if trials:
            free_lines = self.console.height - gauges.row_count - OTHER_LINES
            shown = self._shown_trials(trials, max(LEAST_TRIALS, min(free_lines, MOST_TRIALS)))
            weights = self._bests[-1].weights if self._bests else {}
            narrow = self.console.width < WIDE_TERMINAL
            parts += ["", trial_table(shown, weights, time.monotonic() - self._origin, narrow)]
        return Group(*parts)
