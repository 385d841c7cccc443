"""Where each trainer's next settings come from: the portfolio, then TPE, with the user's pins on top."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any, Literal

import yaml

from snugfit.automl.config import Config, Range, Space
from snugfit.automl.events import Origin, Trial
from snugfit.automl.search.tree_size import probing_values, sized_values
from snugfit.automl.tasks.task import Task
from snugfit.trainers.base.draws import subseed
from snugfit.trainers.protocol import Shape
from snugfit.trainers.registry import BUILT_IN, TRAINERS

# The sizes behind the portfolio's tags.
SMALL_ROWS = 10_000
MODEST_ROWS = 20_000
LARGE_ROWS = 150_000
WIDE_COLUMNS = 300


@dataclass(frozen=True)
class Proposal:
    trainer: str
    values: dict[str, Any]
    origin: Origin
    derived: bool = True
    portion: float = 1.0  # of the training rows
    replaces: int | None = None
    promotes: int | None = None
    steps: int | None = None  # for a refit: those that validation chose
    pairs: bool = False
    workers: int = 1  # of a cluster, that share each fit

    @property
    def settings(self) -> Any:
        return TRAINERS[self.trainer].settings(**self.values)

    @staticmethod
    def in_place_of(member: Trial, origin: Origin) -> "Proposal":
        steps = member.steps if origin == "refit" else None
        return Proposal(
            trainer=member.trainer,
            values=member.settings,
            origin=origin,
            derived=member.derived,
            pairs=member.pairs,
            portion=member.portion,
            replaces=member.number,
            steps=steps,
            workers=member.workers,
        )


@functools.cache
def _built_in(name: str) -> Any:
    text = resources.files("snugfit.configs").joinpath(name).read_text("utf-8")
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _shape_tags(shape: Shape) -> set[str]:
    holds = {"small": shape.rows < SMALL_ROWS, "large": shape.rows > LARGE_ROWS, "wide": shape.columns > WIDE_COLUMNS}
    holds["modest"] = shape.rows < MODEST_ROWS and not holds["wide"]
    return {tag for tag, is_so in holds.items() if is_so}


class Proposer:
    def __init__(self, config: Config, shape: Shape, task: Task, ordered: bool = False) -> None:
        self.config = config
        self.task = task
        self._tags = {"all"} | task.tags | _shape_tags(shape)
        if ordered:
            self._tags.add("ordered")
        self._portfolio = _built_in("portfolio.yaml")
        self.entries: list[dict[str, Any]] = [
            entry
            for entry in self._portfolio["trials"]
            if entry["trainer"] in config.trainers and entry.get("only", "all") in self._tags
        ]
        known = self._portfolio["rotation"]
        others = [name for name in config.trainers if name not in known]
        self.entries[1:1] = [{"trainer": name, "settings": {}} for name in others]  # early, since they were asked for
        self.rotation = [name for name in known if name in config.trainers] + others
        self.spaces = {trainer: self._space(trainer) for trainer in config.trainers}

    def _for_data(self, by_tag: dict[str, Any]) -> dict[str, Any]:
        return {name: value for tag, values in by_tag.items() if tag in self._tags for name, value in values.items()}

    def _space(self, trainer: str) -> Space:
        spans = {**TRAINERS[trainer].traits.space, **self._for_data(_built_in("spaces.yaml").get(trainer, {}))}
        space: Space = {name: span if isinstance(span, list) else Range(**span) for name, span in spans.items()}
        space |= self.config.search.get(trainer, {})
        return {name: span for name, span in space.items() if name not in self.pins(trainer)}

    def pins(self, trainer: str) -> dict[str, Any]:
        return self.config.settings.get(trainer, {})

    def fixed(self, trainer: str) -> set[str]:
        """The settings that the search must leave alone when it hastens a trial."""
        return self.pins(trainer).keys() | self.config.search.get(trainer, {}).keys()

    def _proposal(self, trainer: str, values: dict[str, Any], origin: Origin) -> Proposal:
        values = self._for_data(self._portfolio["shared"].get(trainer, {})) | values
        defaults = TRAINERS[trainer].settings()
        for name, span in self.config.search.get(trainer, {}).items():  # the user's ranges bind the portfolio too
            value = values.get(name, getattr(defaults, name))
            if isinstance(span, list):
                values[name] = value if value in span else span[0]
            else:
                values[name] = span.high if value is None else min(max(value, span.low), span.high)
        derived = values.pop("derived", True)
        pairs = values.pop("pairs", False)
        return Proposal(trainer, values | self.pins(trainer), origin, derived, pairs=derived and pairs)

    def plain(self) -> Proposal:
        trainer = self.config.trainers[0]
        return Proposal(trainer, self._portfolio["plain"].get(trainer, {}) | self.pins(trainer), "plain", derived=False)

    def quick(self) -> Proposal:
        quick = self._portfolio["quick"]
        quickest = next(iter(quick))
        trainer = quickest if quickest in self.config.trainers else self.config.trainers[0]
        return self._proposal(trainer, quick.get(trainer, {}) | {"derived": False}, "quick")

    def _written(self, entry: dict[str, Any]) -> dict[str, Any]:
        return dict(entry["settings"] | self._for_data(entry.get("when", {})))

    def from_entry(self, entry: dict[str, Any], past: Sequence[Trial] = ()) -> Proposal:
        """`past` holds the trials of the entry's trainer, which tell how large its trees should be."""
        own = self._entries_of(entry["trainer"])
        probes = [turn for turn, other in enumerate(own) if other.get("probe")]
        values = self._written(entry)
        if entry.get("probe"):
            values = probing_values(self._written(own[0]) | values, past[0] if past else None)
        elif probes and probes[0] < len(past):
            values = sized_values(values, first=past[0], probe=past[probes[0]])
        return self._proposal(entry["trainer"], values, "portfolio")

    def _entries_of(self, trainer: str) -> list[dict[str, Any]]:
        return [entry for entry in self.entries if entry["trainer"] == trainer]

    def promoted(self, trial: Trial) -> Proposal:
        """A sample's settings for all rows, without those that the governor sets anew."""
        traits = TRAINERS[trial.trainer].traits
        governed = (traits.rows_setting, traits.size_setting, *traits.free_settings)
        values = {name: value for name, value in trial.settings.items() if name not in governed}
        if trial.origin == "quick" and (entries := self._entries_of(trial.trainer)):
            values = self.from_entry(entries[0]).values
        values = values | self.pins(trial.trainer)
        return Proposal(trial.trainer, values, "promoted", promotes=trial.number, pairs=trial.pairs)

    def paced(self, proposal: Proposal, pace: Literal["hasty", "thorough"]) -> Proposal:
        values = self._portfolio["paces"][proposal.trainer][pace]
        free = {name: value for name, value in values.items() if name not in self.fixed(proposal.trainer)}
        return replace(proposal, values=proposal.values | free)

    def has_paces(self, trainer: str) -> bool:
        return trainer in self._portfolio["paces"]

    def next_for(self, trainer: str, turn: int, past: list[Trial], shape: Shape) -> Proposal:
        """`turn` counts this trainer's earlier proposals."""
        entries = self._entries_of(trainer)
        if turn < len(entries):
            return self.from_entry(entries[turn], past)
        from snugfit.automl.search.study import propose

        def cost(values: dict[str, Any]) -> float:
            return TRAINERS[trainer].cost(shape, self._proposal(trainer, values, "tpe").settings)

        own_number = list(BUILT_IN).index(trainer) if trainer in BUILT_IN else zlib.crc32(trainer.encode())
        seed = subseed(self.config.seed, own_number, turn)
        return self._proposal(trainer, propose(self.spaces[trainer], past, seed, cost), "tpe")
