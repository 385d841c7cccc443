"""The job that fills in the report's template."""

from importlib import resources
from pathlib import Path

from snugfit.automl.events import by_score
from snugfit.automl.metrics import METRICS
from snugfit.automl.phrases import key_settings, memory_use, number, remark
from snugfit.automl.report.findings import Findings
from snugfit.automl.runtime.budget import IDLE_WORKER, PARENT
from snugfit.automl.search.run_folder import RunFolder
from snugfit.automl.storage import replacing
from snugfit.automl.units import MIB, format_duration, format_size

LISTED_TRIALS, LISTED_COLUMNS = 40, 15


def write_page(folder: RunFolder, findings: Findings, data_note: str, path: Path) -> None:
    import jinja2

    from snugfit.automl.report import charts

    state = folder.state()
    trials = folder.trials()
    metric = METRICS[findings.evaluation["metric"]].title
    weights = {member["trial"]: member["weight"] for member in (state.summary or {}).get("members", [])}
    ranked = sorted(by_score(trials, METRICS[state.metric].higher_is_better), key=lambda t: t.number not in weights)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "number": number,
        "count": "{:,}".format,
        "duration": format_duration,
        "mib": lambda mib: format_size(mib * MIB),
        "key_settings": key_settings,
        "memory_use": memory_use,
        "remark": remark,
        "metric": lambda name: METRICS[name].title,
    }
    page = environment.from_string(resources.files(__package__).joinpath("template.html").read_text("utf-8")).render(
        name=folder.path.absolute().name,
        summary=state.summary,
        metric=metric,
        findings=findings,
        data_note=data_note,
        trials=ranked[:LISTED_TRIALS],
        trial_count=len(trials),
        weights=weights,
        progress=state.history and charts.progress(trials, state.history, state.spent, metric),
        memory=charts.memory(trials, state.cap / MIB, (PARENT + IDLE_WORKER) / MIB),
        importances=findings.importances and charts.importances(findings.importances[:LISTED_COLUMNS], metric),
        effects=[(effect.column, charts.effect(effect)) for effect in findings.effects],
        curves={name: charts.curve(name, *points) for name, points in findings.curves.items()},
    )
    with replacing(path) as unfinished:
        unfinished.write_text(page, "utf-8")
