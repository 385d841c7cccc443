"""This machine, and its caches."""

import time

from snugfit.automl.units import format_duration, format_size
from snugfit.cli.results.layout import Result, facts_grid, format_mib, print_parts, table_of


def caches(entries: list[Result]) -> None:
    def row(entry: Result) -> list[str]:
        last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["last_used"]))
        return [entry["folder"], format_size(entry["size"]), last_used, entry["state"], entry["data"]]

    print_parts(
        table_of("Folder,>Size,>Last used,State,Data", map(row, entries)) if entries else "There are no caches."
    )


def examined(result: Result) -> None:
    compiled = f"compiled in {format_duration(result['compile_seconds'])}" if result["compile_seconds"] else "ready"
    memory = ", ".join(
        f"{format_mib(result[f'{key}_mib'])} {key.replace('_', ' ')}"
        for key in ("available", "default_cap", "floor", "idle_worker")
    )
    cache = result["cache"]
    if result["cache_in_memory"]:
        cache += " (in memory, outside the cap: point SNUGFIT_CACHE to a disk)"
    facts = {
        "System": result["system"],
        "Cores": result["cores"],
        "Memory": memory,
        "Enforcement": result["enforcement"],
        "Kernels": f"{compiled}, in {result['kernels']}",
        "Trainers": ", ".join(result["trainers"]),
        "Cache": cache,
    }
    print_parts(facts_grid(facts.items()))
