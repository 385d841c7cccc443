"""The label: whether it holds classes or amounts, and how its cells become targets."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells.booleans import are_booleans, truth_of
from snugfit.automl.data.cells.codes import code_width, padded_codes
from snugfit.automl.data.cells.decimals import COMMA, ELAPSED, FRACTIONS, POINT, POINTS, SECONDS, SURVEY
from snugfit.automl.data.cells.keys import KeyIndex
from snugfit.automl.data.cells.numbers import WORD, marked, parse_column
from snugfit.automl.data.cells.percentages import LARGER_SHARE, LARGEST_FRACTION
from snugfit.automl.data.cells.strings import EXACT, Strings, loosely
from snugfit.automl.data.columns.clocks import UNSETTLED
from snugfit.automl.data.columns.conventions import EXAMPLE_LENGTH, Conventions
from snugfit.automl.data.columns.encoder import BY_MEANING
from snugfit.automl.data.columns.kinds import missing_level
from snugfit.automl.data.columns.number_kinds import (
    FileMark,
    are_codes,
    elapsed_seconds,
    settle_mark,
    unify_percentages,
)
from snugfit.automl.data.columns.percent_units import Percentages
from snugfit.automl.data.columns.tags import read_tags, tag_cells
from snugfit.automl.data.options import MAX_CLASSES
from snugfit.automl.data.sources.sample import SampledText
from snugfit.automl.data.sources.source import Block, CellType, text_of
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import F64, Array, indices

AMOUNTS = "regression"  # how the reading options say that the label holds amounts
FEW_NUMBERS = 20  # whole numbers with at most this many values are classes
LEAST_REPEATS = 3  # rows for each value, on average, if whole numbers are to be classes
# More whole numbers are classes if they count from 0 or 1, and each has so many rows, within this factor of the others.
LEAST_CLASS_ROWS, MOST_UNEVEN = 10, 3
# Past so many rows, a label with this share of distinct values holds no classes.
FEW_LABELS, MOST_DISTINCT_SHARE = 100, 0.9
SPREADS = 4  # nearly all amounts lie within this many of their spreads from the median

# What classes are in Python. Those of a file of text are `spelled`: numbers or booleans if they look it.
_VALUE_TYPES = {
    CellType.UNTYPED: "spelled",
    CellType.INTEGER: "spelled",
    CellType.BOOLEAN: "spelled",
    CellType.FLOAT: "float",
}
_INTEGER = re.compile(r"0|-?[1-9]\d*")
_FLOAT = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?|-?inf")


class Targets(NamedTuple):
    values: F64  # amounts, or places in `spellings`; NaN where there is no label. For tags, [tags, rows] of 0 and 1.
    spellings: list[str]
    unreadable: str | None = None  # the first word among amounts, or the first tag that is not known


class Identity(NamedTuple):
    """Equal for spellings of one class, and in the order that classes are listed."""

    is_word: bool
    number: float = 0.0
    word: str = ""


@dataclass(frozen=True)
class LabelRule:
    name: str
    amounts: bool
    mark: int  # the style of its numbers
    missing: int  # the style of its classes
    median: float = 0.0
    spread: float = 0.0
    value_type: str = "text"
    tags: list[str] = field(default_factory=list)  # if its cells hold those
    first_field: int = UNSETTLED  # of elapsed times such as 45:10
    is_guess: bool = False  # it holds classes only because the sample's numbers looked like them

    @property
    def holds_classes(self) -> bool:
        return not self.amounts and not self.tags

    def read(self, block: Block, column: int, conventions: Conventions | None = None) -> Targets:
        """`conventions` are those of the block's file."""
        if self.tags:
            has, unknown = read_tags(tag_cells(block, column), self.tags)
            return Targets(has.T, [], unknown)
        return (
            self._amounts(block, column, conventions or Conventions()) if self.amounts else self._classes(block, column)
        )

    def _amounts(self, block: Block, column: int, conventions: Conventions) -> Targets:
        values = block.numbers(indices([column]), np.full(1, self.mark, np.uint8))[0]
        span = self.median + SPREADS * self.spread * np.array([-1.0, 1.0])
        if self.mark & POINTS:
            trained = Percentages.around(span, typical=abs(self.median))
            conventions.settle_percentages(values, block, column, self.name, self.mark, trained)
        if self.mark & ELAPSED:
            conventions.settle_clocks(values, block, column, self.name, self.first_field, span)
        stray = None
        if (words := marked(values, WORD)).any():
            row = int(words.argmax())
            stray = f"{block.strings(column).text(row)[:EXAMPLE_LENGTH]!r} at {block.locate(row)}"
        return Targets(np.where(np.isfinite(values), values, np.nan), [], stray)

    def _classes(self, block: Block, column: int) -> Targets:
        strings = text_of(block, column, exact=True) if self.missing & BY_MEANING else block.strings(column, exact=True)
        index = KeyIndex(strings.keys(EXACT))
        spellings = strings.texts(index.first_rows())
        known = Strings.of([spelling.strip() for spelling in spellings]).keys(self.missing) != 0
        return Targets(np.where(known[index.numbers], index.numbers, np.nan), spellings)

    def identities(self, spellings: list[str]) -> list[Identity]:
        """Of spellings that are seen together: 2134 is 02134 only beside it, and likewise 1 and True."""
        if are_booleans(spellings) and len(set(map(loosely, spellings))) > len(set(map(truth_of, spellings))):
            return [Identity(is_word=False, number=float(bool(truth_of(spelling)))) for spelling in spellings]
        strings = Strings.of([spelling.strip() for spelling in spellings])
        if (width := code_width(strings)) > 1:
            strings = padded_codes(strings, width)
        numbers = parse_column(strings.cells(), self.mark | SURVEY)
        if self.mark & COMMA:  # a typed number is spelled with a point
            numbers = np.where(np.isnan(numbers), parse_column(strings.cells(), POINT | SURVEY), numbers)
        return [
            Identity(is_word=False, number=number) if number == number else Identity(is_word=True, word=loosely(text))
            for text, number in zip(strings.texts(range(strings.rows)), numbers.tolist(), strict=True)
        ]

    def places(self, spellings: list[str], classes: list[str]) -> list[int]:
        """Where each spelling is among a model's classes, or -1."""
        identities = self.identities([*classes, *spellings])
        known = {identity: place for place, identity in enumerate(identities[: len(classes)])}
        exact = {name: place for place, name in enumerate(classes)}
        truths = {truth_of(name): place for place, name in enumerate(classes)} if are_booleans(classes) else {}
        return [
            exact.get(spelling, known.get(identity, truths.get(truth_of(spelling), -1)))
            for spelling, identity in zip(spellings, identities[len(classes) :], strict=True)
        ]

    def values(self, classes: list[str]) -> list[Any]:
        """The classes in the label's own type."""
        if self.value_type == "text":
            return list(classes)
        if all(name.lower() in ("false", "true") for name in classes):
            return [truth_of(name) for name in classes]
        if self.value_type == "spelled" and all(map(_INTEGER.fullmatch, classes)):
            return list(map(int, classes))
        return list(map(float, classes)) if all(map(_FLOAT.fullmatch, classes)) else list(classes)


def too_many_classes(name: str, count: int, numeric: bool) -> InputError:
    advice = "They are numbers, so use --task regression." if numeric else "Check that it is the column to predict."
    return InputError(f"The label {name!r} has at least {count:,} distinct values, too many for classes. {advice}")


class HoldsAmounts(InputError):
    """A label's sample looked like classes, and all its rows do not."""


def _number_classes(distinct: F64, counts: Array) -> bool:
    """Whether numbers stand for classes, going by their values alone."""
    if len(distinct) <= 2:
        return True
    if (distinct % 1 != 0).any() or counts.sum() < LEAST_REPEATS * len(distinct):
        return False
    numbered = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
    even = counts.min() >= LEAST_CLASS_ROWS and counts.max() <= MOST_UNEVEN * counts.min()
    return bool(len(distinct) <= FEW_NUMBERS or (numbered and even and len(distinct) <= MAX_CLASSES))


def _too_varied(text: SampledText) -> int:
    """The number of distinct values, if they are too many for classes; else 0."""
    classes = len(KeyIndex(text.keys).distinct)
    filled = np.count_nonzero(text.keys)
    unrepeated = filled > FEW_LABELS and classes > MOST_DISTINCT_SHARE * filled
    return classes if unrepeated or classes > 2 * MAX_CLASSES else 0  # spellings may yet be merged


def _amount_rule(name: str, text: SampledText, style: int, values: F64) -> LabelRule:
    style |= SECONDS | unify_percentages(text, values)
    numbers = values[np.isfinite(values)]
    if not len(numbers):
        return LabelRule(name, amounts=True, mark=style, missing=0)
    if not style & POINTS and np.mean(np.abs(numbers) > LARGEST_FRACTION) < LARGER_SHARE:
        style |= FRACTIONS
    median = float(np.median(numbers))
    misses = np.abs(numbers - median)
    spread = float(np.median(misses[misses > 0])) if misses.any() else 0.0
    return LabelRule(name, amounts=True, mark=style, missing=0, median=median, spread=spread)


def judge_label(name: str, text: SampledText, task: str | None, file: FileMark) -> LabelRule:
    """`task` is AMOUNTS, `classes`, or None to guess."""
    may_be_amounts = task == AMOUNTS or (task is None and not text.categorical)
    if may_be_amounts and (elapsed := elapsed_seconds(text, forced=task is not None)) is not None:
        seconds, first_field = elapsed
        return replace(_amount_rule(name, text, ELAPSED, seconds), first_field=first_field)
    mark, doubt = settle_mark(name, text, file)
    values = text.numbers(mark)
    is_word = marked(values, WORD)
    numbers = values[np.isfinite(values)]
    numeric = len(numbers) > int(np.count_nonzero(is_word))
    amounts = may_be_amounts
    is_guess = False
    if amounts and task is None:
        codes = are_codes(text, mark, values) and not _too_varied(text)
        is_guess = numeric and not codes
        amounts = is_guess and not _number_classes(*np.unique(numbers, return_counts=True))
    if amounts:
        if np.count_nonzero(is_word) > len(numbers):
            example = text.openings.text(int(is_word.argmax()))
            raise InputError(f"The label {name!r} holds words such as {example!r}, so it cannot be a regression.")
        if doubt:
            raise doubt
        return _amount_rule(name, text, mark, values)
    if classes := _too_varied(text):
        raise too_many_classes(name, classes, numeric)
    return LabelRule(
        name,
        amounts=False,
        mark=mark,
        missing=missing_level(text, trusted=text.categorical or not numeric) | BY_MEANING,
        value_type=_VALUE_TYPES.get(text.type(), "text"),
        is_guess=is_guess,
    )


class Classes(NamedTuple):
    names: list[str]
    counts: list[int]
    numbers: dict[str, int]  # by spelling
    merged: list[list[str]]  # the spellings of each class that has several


def merge_spellings(rule: LabelRule, spellings: Counter[str]) -> Classes:
    """Each class is named by its commonest spelling, trimmed."""
    groups: dict[Identity, list[str]] = {}
    ranked = sorted(spellings, key=lambda spelling: (-spellings[spelling], spelling))
    for spelling, identity in zip(ranked, rule.identities(ranked), strict=True):
        groups.setdefault(identity, []).append(spelling)
    ordered = [groups[identity] for identity in sorted(groups)]
    counts = [sum(spellings[spelling] for spelling in group) for group in ordered]
    numbers = np.array([identity.number for identity in sorted(groups) if not identity.is_word])  # they come first
    if rule.is_guess and not _number_classes(numbers, np.array(counts[: len(numbers)])):
        raise HoldsAmounts(
            f"The label {rule.name!r} looked like classes in a sample of the rows, but holds {len(numbers):,} "
            "different numbers. Give --task regression, or train on it alone."
        )
    if len(ordered) > MAX_CLASSES:
        raise too_many_classes(rule.name, len(ordered), numeric=not min(groups).is_word)
    return Classes(
        names=[group[0].strip() for group in ordered],
        counts=counts,
        numbers={spelling: number for number, group in enumerate(ordered) for spelling in group},
        merged=[group for group in ordered if len(group) > 1],
    )
