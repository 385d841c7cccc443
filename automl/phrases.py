"""Words and numbers as the terminal and the report print them."""

from typing import TYPE_CHECKING, Any

from snugfit.automl.units import MIB, format_duration, format_size

if TYPE_CHECKING:
    from snugfit.automl.events import Stage, Trial

_CONTROLS = [*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: repr(chr(code))[1:-1] for code in _CONTROLS}
_KEY_SETTINGS = {
    "gbdt": {"leaves": "leaves", "learning_rate": "rate"},
    "forest": {"trees": "trees", "min_leaf_rows": "leaf"},
    "linear": {"l2": "l2", "l1": "l1"},
    "mlp": {"width": "width", "epochs": "epochs"},
}


def literal(value: Any) -> str:
    """Users' text with its control characters spelled out, so that a terminal shows them and does not obey them."""
    return str(value).translate(_ESCAPES)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return (
        f"{value:,.0f}"
        if 1e4 <= abs(value) < 1e15
        else f"{value:.4f}"
        if 0.001 <= abs(value) < 10 or not value
        else f"{value:.5g}"
    )


def key_settings(trial: "Trial") -> str:
    words = [f"{short} {trial.settings[name]:.3g}" for name, short in _KEY_SETTINGS.get(trial.trainer, {}).items()]
    words += [trial.settings["loss"]] if trial.settings.get("loss", "squared") != "squared" else []
    words += ["extra"] * bool(trial.settings.get("extra")) + [f"{100 * trial.row_share:.2g}% of rows"] * (
        trial.row_share < 1
    )
    return ", ".join(words)


def memory_use(trial: "Trial") -> str:
    measured = "-" if trial.measured_mib is None else format_size(max(trial.measured_mib, 1) * MIB)
    return f"{format_size(trial.planned_mib * MIB)}/{measured}"


def remark(trial: "Trial") -> str:
    """What the governor, or the search, did with it."""
    if trial.state in ("skipped", "failed"):
        return f"{trial.state}: {trial.reason}"
    words = [f"shrunk: {' '.join(trial.shrunk)}"] * bool(trial.shrunk) + ["pruned"] * (trial.state == "pruned")
    return ", ".join(words + ["refit"] * (trial.origin == "refit") + ["cut short"] * trial.hurried)


def stage_progress(stage: "Stage", seconds: float) -> str:
    if not stage.in_bytes:
        return f"{stage.done:.0f} of {stage.total:.0f}"
    text = f"{format_size(stage.done)} of {format_size(stage.total)}"
    if stage.done and seconds > 0.3:
        text += (
            f", {format_size(stage.done / seconds)}/s, {format_duration(seconds * (stage.total / stage.done - 1))} left"
        )
    return text
