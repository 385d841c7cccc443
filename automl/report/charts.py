"""The report's charts, as SVG images."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from snugfit.automl.events import Trial
from snugfit.automl.report.findings import Effect

BLUE, GREY, ORANGE = "#2563a8", "#9aa4b1", "#d97a16"
WIDE, HALF, THIRD = 9.6, 4.7, 3.1  # inches
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "text.parse_math": False,  # a $ in a name is a $
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "date.converter": "concise",
}


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= 24 else name[:23] + "…"


def _chart(draw: Callable[[Any], object], width: float, height: float = 3.0, **labels: str) -> str:
    """As a data address for an <img>, where nothing can run."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs that only the browser has
        figure, image = Figure((width, height), layout="constrained"), io.BytesIO()
        axes = figure.subplots()
        draw(axes)
        axes.set(**labels)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def progress(trials: list[Trial], history: list[list[float]], end: float, metric: str) -> str:
    def draw(axes: Any) -> None:
        scored = [trial for trial in trials if trial.score is not None]
        axes.scatter([t.started + t.seconds for t in scored], [t.score for t in scored], 16, GREY, label="a trial")
        axes.step(*zip(*history, [end, history[-1][1]], strict=True), where="post", color=BLUE, label="the saved model")
        axes.legend(frameon=False)

    return _chart(draw, HALF, xlabel="seconds", ylabel=metric)


def memory(trials: list[Trial], cap: float, idle: float) -> str:
    def draw(axes: Any) -> None:
        ran = [trial for trial in trials if trial.measured_mib is not None]
        colours = [ORANGE if trial.shrunk else BLUE for trial in ran]
        axes.bar([t.number for t in ran], [idle + (t.measured_mib or 0) for t in ran], color=colours)
        axes.scatter(
            [t.number for t in ran], [idle + t.planned_mib for t in ran], 30, "black", marker="_", label="planned"
        )
        if stopped := [trial.number for trial in trials if trial.state in ("skipped", "failed")]:
            axes.scatter(stopped, [cap / 30] * len(stopped), 24, ORANGE, marker="x", label="skipped or failed")
        if cap < 8 * axes.get_ylim()[1]:
            axes.axhline(cap, color=ORANGE, linestyle="--", label="the cap")
        axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(frameon=False, ncols=3, loc="upper center")

    return _chart(draw, HALF, xlabel="trial (orange: shrunk)", ylabel="MiB, with the idle processes' allowance")


def _bars(axes: Any, names: list[str], values: list[float]) -> None:
    axes.barh(range(len(names)), values, color=BLUE)
    axes.set_yticks(range(len(names)), map(_short, names))
    axes.invert_yaxis()


def importances(found: list[dict[str, Any]], metric: str) -> str:
    names, values = [entry["column"] for entry in found], [entry["importance"] for entry in found]
    return _chart(
        lambda axes: _bars(axes, names, values),
        WIDE,
        0.7 + 0.22 * len(found),
        xlabel=f"how much {metric} worsens when shuffled",
    )


def effect(found: Effect) -> str:
    if found.values and isinstance(found.values[0], str):
        return _chart(lambda axes: _bars(axes, found.values, found.predictions), THIRD, 2.4, title=_short(found.column))
    return _chart(
        lambda axes: axes.plot(found.values, found.predictions, ".-", color=BLUE),
        THIRD,
        2.4,
        title=_short(found.column),
    )


def curve(name: str, x: list[float], y: list[float]) -> str:
    def draw(axes: Any) -> None:
        axes.plot(
            x,
            y,
            {"roc": "-", "calibration": "o-", "residuals": "."}[name],
            color=BLUE,
            markersize=4,
            alpha=0.35 if name == "residuals" else 1,
        )
        axes.axhline(0, color=GREY) if name == "residuals" else axes.plot([0, 1], [0, 1], "--", color=GREY)

    title, xlabel, ylabel = {
        "roc": ("ROC curve", "false positive rate", "true positive rate"),
        "calibration": ("Calibration", "predicted chance", "observed share"),
        "residuals": ("Residuals", "prediction", "label less prediction"),
    }[name]
    return _chart(draw, WIDE if name == "residuals" else HALF, 3.4, title=title, xlabel=xlabel, ylabel=ylabel)
