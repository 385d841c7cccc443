"""Which spans make each shard, and the check of the places where files were cut by a guess.

A span holds the rows that start within it, and its shard reports where the last of them ends. The first span of a file
starts at a row. If it ends where the second starts, so does that one, and so on. A shard that began anywhere else is
written again from the right place. So the cache depends on the files alone, however the shards are shared out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from snugfit.automl.data.sources.source import Reached, with_true_lines
from snugfit.automl.errors import InputError
from snugfit.automl.jobs.read_jobs import Scanned, Shard, Stretch
from snugfit.automl.units import MIB

LEAST_SHARD, MOST_SHARDS = 128 * MIB, 1000
SMALL_SHARD_SHARE = 0.25  # a shard that has less of the usual size takes the next file too

Written = Reached | InputError | None  # None if it was not begun


def shard_size(total: int) -> int:
    return max(LEAST_SHARD, total // MOST_SHARDS)


def plan_shards(batches: list[Scanned], size: int, first: int = 0) -> list[Shard]:
    """Large files are cut and small ones joined, by their sizes alone. They are numbered from `first`."""
    shards: list[Shard] = []
    has_room = False
    for batch in batches:
        for place, span_size in enumerate(batch.span_sizes):
            guess = batch.guesses.get(place)
            if not has_room or guess is not None:
                shards.append(Shard(first + len(shards), stretches=[], size=0, start=guess or 0))
            shard = shards[-1]
            start = shard.stretches.pop().start if shard.stretches and place else place
            shard.stretches.append(Stretch(batch.scans, start, place + 1))
            shard.size += span_size
            has_room = guess is None and shard.size < SMALL_SHARD_SHARE * size
    return shards


@dataclass
class Sharding:
    shards: list[Shard]
    write: Callable[[list[Shard]], list[Written]]
    at_once: int  # the most that are written before any is checked, and so before a bad row is reported

    def write_all(self) -> list[int]:
        """Returns the lines of its file that come before each shard, where the shard could not know them."""
        written: dict[int, Written] = {}
        lines_before: list[int] = []
        end = Reached(offset=0, lines=0)
        for number, shard in enumerate(self.shards):
            if shard.start and shard.start != end.offset:
                self.shards[number] = replace(shard, start=end.offset)
                written.pop(number, None)
            while (result := written.get(number)) is None:
                wave = [own for own in self.shards[number : number + self.at_once] if written.get(own.number) is None]
                written.update(zip((own.number for own in wave), self.write(wave), strict=True))
            lines_before.append(end.lines if shard.start else 0)
            if isinstance(result, InputError):
                raise type(result)(with_true_lines(str(result), lines_before[-1]))
            end = Reached(result.offset, lines_before[-1] + result.lines)
        return lines_before
