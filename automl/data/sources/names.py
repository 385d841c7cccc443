"""Lists of column names, held once however many files have them."""

import functools

from snugfit.automl.data.sources.source import unique_names

LISTED_NAMES = 5


@functools.lru_cache(4)
def shared_names(written: tuple[str, ...]) -> list[str]:
    return unique_names(list(written))


def listed(names: list[str]) -> str:
    more = f" and {len(names) - LISTED_NAMES:,} more" if len(names) > LISTED_NAMES else ""
    return ", ".join(map(repr, names[:LISTED_NAMES])) + more
