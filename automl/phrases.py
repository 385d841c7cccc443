"""Words and numbers as the terminal and the report print them."""

from typing import TYPE_CHECKING, Any

from snugfit.automl.units import MIB, format_duration, format_size

if TYPE_CHECKING:
    from snugfit.automl.events import Stage, Trial

_CONTROLS = [*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: repr(chr(code))[1:-1] for code in _CONTROLS}
SETTLED_SECONDS = 0.3  # before that, a speed says little


def literal(value: Any) -> str:
    """Users' text with its control characters spelled out, so that a terminal shows them and does not obey them."""
    return str(value).translate(_ESCAPES)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if 1e4 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if 0.001 <= abs(value) < 10 or not value:
        return f"{value:.4f}"
    return f"{value:.5g}"


def baseline_name(summary: dict[str, Any]) -> str:
    if "horizon" not in summary:
        return "a constant guess"
    return "the seasonal naive forecast" if summary["seasons"] else "the naive forecast"


def _setting_words(short: str, value: Any) -> str:
    if isinstance(value, bool):
        return short if value else ""
    return f"{short} {value:.3g}" if isinstance(value, int | float) else f"{short} {value}".strip()


def key_settings(trial: "Trial") -> str:
    from snugfit.trainers.registry import TRAINERS

    trainer = TRAINERS.get(trial.trainer)
    shown = trainer.traits.shown if trainer else {}
    words = [_setting_words(short, trial.settings[name]) for name, short in shown.items() if name in trial.settings]
    if trial.settings.get("loss", "squared") != "squared":
        words.append(trial.settings["loss"])
    if trial.pairs:
        words.append("pairs")
    if trial.portion < 1:
        words.append(f"{100 * trial.portion:.2g}% of rows")
    return ", ".join(filter(None, words))


def memory_use(trial: "Trial") -> str:
    measured = "-" if trial.measured_mib is None else format_size(max(trial.measured_mib, 1) * MIB)
    return f"{format_size(trial.planned_mib * MIB)}/{measured}"


def remark(trial: "Trial") -> str:
    """What the governor, or the search, did with it."""
    if trial.state in ("skipped", "failed"):
        return f"{trial.state}: {trial.reason}"
    words = []
    if trial.workers > 1:
        words.append(f"on {trial.workers} workers")
    if trial.shrunk:
        words.append(f"shrunk: {' '.join(trial.shrunk)}")
    if trial.state == "pruned":
        words.append("pruned")
    if not trial.explores:
        words.append(f"{trial.origin} of {trial.replaces}")
    if trial.hurried:
        words.append("cut short")
    return ", ".join(words)


def stage_progress(stage: "Stage", seconds: float) -> str:
    if not stage.in_bytes:
        return f"{stage.done:.0f} of {stage.total:.0f}"
    text = f"{format_size(stage.done)} of {format_size(stage.total)}"
    if stage.done and seconds > SETTLED_SECONDS:
        left = seconds * (stage.total / stage.done - 1)
        text += f", {format_size(stage.done / seconds)}/s, {format_duration(left)} left"
    return text
