"""The summary that closes a run."""

from collections import Counter

from snugfit.automl.metrics import METRICS, goodness
from snugfit.automl.phrases import baseline_name, number
from snugfit.automl.runtime.shell import quoted
from snugfit.automl.units import counted, format_duration, format_latency, format_size
from snugfit.cli.results.layout import Result, facts_grid, format_mib, print_parts

TOP_COLUMNS = 5


def _with_interval(score: float | None, interval: float | None) -> str:
    return f"{number(score)} ± {number(interval)}" if interval else number(score)


def _score_line(summary: Result) -> str:
    if summary["score"] is None:
        return f"none, on {summary['validation']}"
    score = _with_interval(summary["score"], summary["interval"])
    return f"{METRICS[summary['metric']].title} {score}, on {summary['validation']}"


def _known_line(summary: Result) -> str | None:
    known = summary.get("known_subjects")
    if not known:
        return None
    return f"{_with_interval(known['score'], known['interval'])} on new rows of a {known['column']!r} that training saw"


def _threshold_line(summary: Result) -> str | None:
    if summary.get("threshold") is None or (summary["threshold"] == 0.5 and not summary.get("cost")):
        return None
    line = f"{summary['positive']!r} is predicted above a probability of {number(summary['threshold'])}"
    if summary.get("expected_cost") is None:
        return line
    return f"{line}, at a cost of {number(summary['expected_cost'])} a row"


def _own_metric_line(summary: Result) -> str | None:
    own = summary.get("own_metric")
    return f"{own['name']} {number(own['score'])}" if own else None


def _baseline_line(summary: Result) -> str | None:
    if summary["baseline"] is None:
        return None
    return f"{number(summary['baseline'])} for {baseline_name(summary)}"


def _test_line(summary: Result) -> str | None:
    test = summary.get("test")
    if not test:
        return None
    return f"{number(test['metrics'][test['metric']])} on {counted(test['rows'], 'row')}"


def _mixture(members: list[Result]) -> str:
    weights: Counter[str] = Counter()
    for member in members:
        weights.update({member["trainer"]: member["weight"]})
    shares = (f"{name} {weight / weights.total():.0%}" for name, weight in weights.most_common())
    return ", ".join(shares) or "a constant, since no column helps"


def _fits_line(summary: Result) -> str | None:
    fits = summary.get("fits")
    if not fits or fits["kept"] == fits["made"]:
        return None
    refits = f", with {counted(fits['refits'], 'refit')}" if fits["refits"] else ""
    return f"{fits['kept']} of {fits['made']} kept{refits}; that adds about {fits['added_loss']:.2%} to the loss"


def _is_better(metric: str, unlimited: float | None, score: float | None) -> bool:
    """As they are printed. By chance, a limited blend may score a little better."""
    if unlimited is None or score is None or number(unlimited) == number(score):
        return False
    return goodness(metric, unlimited) > goodness(metric, score)


def _cost_of_limits(summary: Result) -> str:
    limits = summary["limits"]
    score = summary["score"]
    if score is None:
        return "with no validation, their cost is not known"
    costs_score = _is_better(summary["metric"], limits["unlimited_score"], score)
    unlimited = number(limits["unlimited_score"])
    known = summary.get("known_subjects") or {}
    if "forgone_known_score" in limits:
        forgone = number(limits["forgone_known_score"])
        for_known = f"known subjects are taken as new, and score about {number(score)} instead of {forgone}"
    elif _is_better(summary["metric"], known.get("unlimited_score"), known.get("score")):
        for_known = f"known subjects score {number(known['score'])} instead of {number(known['unlimited_score'])}"
    else:
        return f"without them, the score would be {unlimited}" if costs_score else "they cost the score nothing"
    for_new = f"score {number(score)} instead of {unlimited}" if costs_score else "lose nothing"
    return f"{for_known}; new ones {for_new}"


def _limits_line(summary: Result) -> str | None:
    limits = summary.get("limits")
    if not limits:
        return None
    met = []
    if "max_model_size" in limits:
        met.append(f"{format_mib(summary['model_mib'])} of {format_size(limits['max_model_size'])}")
    if "max_latency" in limits:
        met.append(f"{format_latency(limits['latency'])} of {format_latency(limits['max_latency'])} for a row")
    return f"{' and '.join(met)}; {_cost_of_limits(summary)}"


def _forecast_line(summary: Result) -> str | None:
    if "horizon" not in summary:
        return None
    seasons = " and ".join(map(str, summary["seasons"])) or "none"
    steps = counted(summary["horizon"], "step")
    return f"{steps} of {summary['step']}, for {summary['series']:,} series; seasons: {seasons}"


def _next_line(summary: Result) -> str:
    run = quoted(summary["run"])
    if "horizon" not in summary:
        return f"snugfit predict {run} NEW.csv --out predictions.csv"
    return f"snugfit forecast {run}{' --future FUTURE.csv' if summary['known'] else ''} --out next.csv"


def trained(summary: Result) -> None:
    trials = ", ".join(f"{count} {name}" for name, count in summary["trials"].items() if count)
    top_columns = [found["column"] for found in summary["top_columns"][:TOP_COLUMNS] if found["importance"] > 0]
    facts = {
        "Horizon": _forecast_line(summary),
        "Score": _score_line(summary),
        "Your metric": _own_metric_line(summary),
        "Known": _known_line(summary),
        "Threshold": _threshold_line(summary),
        "Baseline": _baseline_line(summary),
        "Test": _test_line(summary),
        "Rows": ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in summary["accounting"].items()),
        "Trials": f"{trials}, in {format_duration(summary['seconds'])}",
        "Memory": f"{format_mib(summary['peak_mib'])} at the peak, under a cap of {format_mib(summary['cap_mib'])}",
        "Model": f"{format_mib(summary['model_mib'])}: {_mixture(summary['members'])}",
        "Fits": _fits_line(summary),
        "Limits": _limits_line(summary),
        "Top columns": ", ".join(top_columns),
        "Outlook": summary["advice"],
        "Next": _next_line(summary),
    }
    print_parts(facts_grid(facts.items()))
