"""Judges columns of numbers: their decimal mark, and whether they are percentages, elapsed times or booleans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cells import dates
from snugfit.automl.data.cells.booleans import TRUTHS, are_booleans, truth_of
from snugfit.automl.data.cells.decimals import BOOLEANS, COMMA, ELAPSED, POINT, POINTS, SURVEY
from snugfit.automl.data.cells.keys import KeyIndex
from snugfit.automl.data.cells.numbers import CODE, GROUPED, NO_NUMBER, WORD, marked, parse_column
from snugfit.automl.data.cells.percentages import have_percent_sign, scale_fractions
from snugfit.automl.data.cells.strings import FOR_CATEGORIES
from snugfit.automl.data.columns import clocks
from snugfit.automl.data.columns.encoder import LARGEST_FINE, MAGNITUDE, NUMBER, WORDS, magnitudes
from snugfit.automl.data.columns.percent_units import Percentages, PlainNumbers
from snugfit.automl.data.columns.verdict import STRAY_SHARE, Part, Verdict, glance
from snugfit.automl.data.sources.sample import OPENING, SampledText
from snugfit.automl.data.sources.source import Source
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import F64, Array

EXTREME_SHARE = 0.01  # of a column's numbers must lie outside float32 for it to get a magnitude
LINEAR_SPAN = 1e6  # numbers that span a larger factor are told apart by their logarithm
LARGEST_POWER = 300  # of ten that a magnitude is scaled by, so that the scale itself is a normal float
FEW_TERMS = 20  # `30 days` with no more values than this is a category
LONGEST_BOOLEAN = max(map(len, TRUTHS))


class FileMark(NamedTuple):
    """What a file as a whole shows of its decimal mark."""

    mark: int | None
    separator: str | None


def count_numbers(values: F64) -> int:
    return int(np.count_nonzero(~np.isnan(values)))


def mark_evidence(text: SampledText) -> int | None:
    """The decimal mark that a column shows beyond doubt, if any."""
    point = count_numbers(text.numbers(POINT))
    comma = count_numbers(text.numbers(COMMA))
    mostly_words = 2 * max(point, comma) < np.count_nonzero(text.keys)
    if mostly_words or abs(point - comma) <= min(point, comma) // 1000:  # one cell in 1,000 may be a slip
        return None
    return COMMA if comma > point else POINT


def refuse_mixed_marks(name: str, text: SampledText, sources: Sequence[Source]) -> None:
    """A column has one decimal mark in training, so under either, the numbers of some files would be lost or wrong."""
    if len(sources) == 1 or ord(",") not in text.openings.data[: text.openings.offsets[-1]]:
        return
    point, comma = text.numbers(POINT), text.numbers(COMMA)
    by_point, by_comma = ~np.isnan(point), ~np.isnan(comma)
    if 2 * np.count_nonzero(by_point | by_comma) <= np.count_nonzero(text.keys):
        return
    points, commas = by_point & ~by_comma, by_comma & ~by_point
    separators = np.array([source.separator or "" for source in sources])
    if "," in separators and ";" in separators:  # they hint at what 1.234 and 1,234 mean
        points |= (np.abs(comma) > np.abs(point)) & (separators == ",")[text.files]
        commas |= (np.abs(point) > np.abs(comma)) & (separators == ";")[text.files]
    lead = np.bincount(text.files, weights=1.0 * commas - points)
    slips = STRAY_SHARE * np.bincount(text.files, weights=by_point | by_comma)
    with_points, with_commas = points & (lead < -slips)[text.files], commas & (lead > slips)[text.files]
    if with_points.any() and with_commas.any():
        first, second = (
            f"{sources[text.files[row]].name} ({text.openings.text(row)!r})"
            for row in (int(with_points.argmax()), int(with_commas.argmax()))
        )
        raise InputError(
            f"Column {name!r} has decimal points in {first} and decimal commas in {second}. "
            "Save the files with one decimal mark."
        )


def _dotted(text: SampledText) -> Array:
    """The cells such as 1.234, which a decimal comma would make a thousand times larger."""
    return np.asarray(np.abs(text.numbers(COMMA)) > np.abs(text.numbers(POINT)))


def dots_mark_thousands(text: SampledText) -> bool:
    """No program writes both 850 and 1.200 unless the second is the larger."""
    dotted = _dotted(text)
    last_bytes = text.openings.data[text.openings.offsets[1:] - 1]
    largest_plain = np.fmax.reduce(np.abs(text.numbers(POINT)[~dotted]), initial=0)
    return bool((dotted & (last_bytes == ord("0"))).any() and 100 <= largest_plain < 1000)


def settle_mark(name: str, text: SampledText, file: FileMark) -> tuple[int, InputError | None]:
    """The column's decimal mark, and the error to raise if the column does hold numbers and that is a guess."""
    for mark in (mark_evidence(text), file.mark):
        if mark is not None:
            return mark, None
    sign = "comma"
    doubtful = marked(text.numbers(POINT | SURVEY), GROUPED) & (text.numbers(COMMA) != text.numbers(POINT))
    if not doubtful.any() and file.separator == ";":  # the separator of lands that write thousands with dots
        sign = "dot"
        doubtful = _dotted(text)
    if not doubtful.any():
        return POINT, None
    return POINT, InputError(
        f"Column {name!r} holds {text.openings.text(int(doubtful.argmax()))!r}, and nothing shows whether the {sign} "
        "marks decimals or thousands. Pass --decimal , or --decimal ."
    )


def are_codes(text: SampledText, style: int, values: F64) -> bool:
    """Whole numbers with leading zeros, or with more digits than a float holds."""
    codes = np.count_nonzero(marked(text.numbers(style | SURVEY), CODE))
    return bool(codes > STRAY_SHARE * count_numbers(values) and not (values > np.floor(values)).any())


def unify_percentages(text: SampledText, values: F64) -> int:
    """Where some files have signs and others hold fractions, put all in points. Returns the flag for the style."""
    signed = have_percent_sign(text.openings) & np.isfinite(values)
    if np.count_nonzero(signed) <= STRAY_SHARE * count_numbers(values):
        return 0
    sizes = np.abs(values[signed])
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    trained = Percentages.around(np.array([values[signed].min(), values[signed].max()]), typical)
    plain = ~signed & np.isfinite(values) & (values != 0)
    for file in np.unique(text.files[plain]).tolist():  # as the file will be read, in `Conventions`
        own = text.files == file
        found = PlainNumbers(trained, others=int(np.count_nonzero(signed & own)))
        found.add(np.abs(values[plain & own]))
        are_fractions = found.are_fractions()
        if are_fractions or (are_fractions is None and found.others <= found.count):  # a workbook, or else refused
            scale_fractions(values, plain & own)
    return POINTS


def are_extreme(values: Array) -> Array:
    """Whether a column, or each of several, has numbers that float32 takes for 0 or for infinity."""
    sizes = np.abs(glance(values))
    extreme = ((sizes > 0) & (sizes < 1 / LARGEST_FINE)) | ((sizes > LARGEST_FINE) & (sizes < np.inf))
    return np.asarray(extreme.sum(axis=-1) > EXTREME_SHARE * (sizes > 0).sum(axis=-1))


def _magnitude(values: F64) -> Part:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    least, low, middle = np.quantile(sizes, [0, EXTREME_SHARE, 0.5], method="lower")
    scale = middle if low > middle / LINEAR_SPAN else least
    power = int(np.clip(np.log10(scale), -LARGEST_POWER, LARGEST_POWER))
    return Part(MAGNITUDE, style=0, cells=magnitudes(values, power), detail=power)


def as_numbers(name: str, text: SampledText, file: FileMark, forced: bool) -> Verdict | None:
    style, doubt = settle_mark(name, text, file)
    values = text.numbers(style)
    values[text.lengths > OPENING] = NO_NUMBER
    is_word = marked(values, WORD)
    words = np.count_nonzero(is_word)
    numbers = count_numbers(values)
    if not forced and (numbers <= words or are_codes(text, style, values)):
        return None
    if doubt:
        raise doubt
    why = "numbers with decimal commas" if style == COMMA else "numbers"
    style |= unify_percentages(text, values)
    verdict = Verdict("number", why, [Part(NUMBER, style, values)])
    if words > max(1, STRAY_SHARE * (numbers + words)):
        verdict.why += f"; the {words / (numbers + words):.0%} that are words are kept as categories"
        verdict.parts.append(Part(WORDS, FOR_CATEGORIES, text.openings.keys() * is_word))
    if are_extreme(values):
        verdict.parts.append(_magnitude(values))
    return verdict


def elapsed_seconds(text: SampledText, forced: bool) -> tuple[F64, int] | None:
    """If the column holds elapsed times: their seconds, and what the first of two fields counts.

    Unless `forced`, times that a clock could show are none.
    """
    few = text.openings.take(glance(np.flatnonzero(text.keys)))
    elapsed = count_numbers(parse_column(few.cells(), ELAPSED)) - count_numbers(parse_column(few.cells(), POINT))
    if 2 * elapsed <= few.rows:
        return None
    seconds = text.numbers(ELAPSED)
    first_field = clocks.first_field(text.openings, seconds)
    if first_field == clocks.MINUTES:
        clocks.read_as_minutes(seconds, text.openings)
    if forced or first_field == clocks.MINUTES:
        return seconds, first_field
    with_time = np.isin(few.data[: few.offsets[-1]], list(b":T")).any()
    if not with_time and len(np.unique(text.keys)) <= FEW_TERMS:
        return None
    times_of_day = count_numbers(dates.parse_dates(text.openings, dates.MONTH_FIRST))
    if count_numbers(seconds) - count_numbers(text.numbers(POINT)) <= times_of_day:
        return None
    return seconds, first_field


def as_elapsed(text: SampledText, forced: bool) -> Verdict | None:
    if (elapsed := elapsed_seconds(text, forced)) is None:
        return None
    seconds, first_field = elapsed
    return Verdict("number", "elapsed times, in seconds", [Part(NUMBER, ELAPSED, seconds, detail=first_field)])


def as_mixed_booleans(text: SampledText) -> Verdict | None:
    """True and false, where either has several spellings. With one each, they are a category or numbers."""
    if text.lengths.max(initial=0) > LONGEST_BOOLEAN:
        return None
    index = KeyIndex(text.openings.keys())
    if len(index.distinct) > len(TRUTHS):
        return None
    spellings = text.openings.texts(index.first_rows()[index.distinct != 0])
    if not are_booleans(spellings) or len(spellings) == len(set(map(truth_of, spellings))):
        return None
    return Verdict("number", "true and false, in several spellings", [Part(NUMBER, BOOLEANS, text.numbers(BOOLEANS))])
