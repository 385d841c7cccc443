"""Infers the schema from a sample of the whole input, and builds the encoder for it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from snugfit.automl.data.cells.decimals import COMMA, POINT, POINTS, SURVEY
from snugfit.automl.data.cells.numbers import WORD
from snugfit.automl.data.columns.builder import Builder
from snugfit.automl.data.columns.date_kinds import are_integer_dates
from snugfit.automl.data.columns.encoder import NUMBER, Encoder
from snugfit.automl.data.columns.kinds import judge
from snugfit.automl.data.columns.labels import LabelRule, judge_label
from snugfit.automl.data.columns.number_kinds import (
    FileMark,
    are_extreme,
    dots_mark_thousands,
    mark_evidence,
    refuse_mixed_marks,
)
from snugfit.automl.data.columns.sparse_rows import judge_sparse
from snugfit.automl.data.columns.tags import find_tags, tag_cells
from snugfit.automl.data.columns.vector_kinds import as_vectors, vector_candidates
from snugfit.automl.data.columns.verdict import Part
from snugfit.automl.data.options import TAGS, ReadOptions
from snugfit.automl.data.sources.libsvm import PAIRS
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.sample import Sample, SampledText
from snugfit.automl.data.sources.source import BLOCK_CELLS
from snugfit.automl.errors import InputError
from snugfit.automl.storage import read_archive, write_archive
from snugfit.trainers.base.arrays import I32, Array, F64x2, indices
from snugfit.trainers.base.threads import in_order

MOST_WITNESSES = 200  # columns that are asked for the file's decimal mark
HEAD_ROWS = 40  # if so many numbers all have three decimals or fewer, their points may mark thousands


@dataclass
class Schema:
    """Kinds and reasons are listed for every column. The encoder reads the same list of names."""

    encoder: Encoder
    kinds: list[str]
    reasons: list[str]
    label: LabelRule | None
    group: str | None
    order_by: str | None
    weight: str | None
    mark: int
    more_labels: list[LabelRule] = field(default_factory=list)

    @property
    def labels(self) -> list[LabelRule]:
        return [] if self.label is None else [self.label, *self.more_labels]

    @property
    def has_several_labels(self) -> bool:
        """Tags count as several, however few they are."""
        return bool(self.more_labels or (self.label and self.label.tags))

    def rule_at(self, place: int) -> LabelRule:
        """The rule behind one of the cache's labels. All tags share one."""
        return self.labels[place if self.more_labels else 0]

    @property
    def names(self) -> list[str]:
        return self.encoder.names

    def save(self, path: Path) -> None:
        encoder, arrays = self.encoder.stored()
        header = vars(self) | {"encoder": encoder, "label": self.label and asdict(self.label)}
        header["more_labels"] = list(map(asdict, self.more_labels))
        write_archive(path, header, [("encoder", arrays)])

    @staticmethod
    def load(path: Path) -> "Schema":
        header, groups = read_archive(path)
        encoder = Encoder.from_stored(header.pop("encoder"), groups["encoder"])
        label = header.pop("label")
        more_labels = [LabelRule(**rule) for rule in header.pop("more_labels")]
        return Schema(encoder, label=label and LabelRule(**label), more_labels=more_labels, **header)


def _roles(columns: Columns, options: ReadOptions) -> dict[str, int]:
    """The column behind each of the options that name one."""
    names = {"label": options.label, "group": options.group, "order-by": options.order_by, "weight": options.weight}
    roles = {role: columns.find(name, f" for --{role}") for role, name in names.items() if name is not None}
    for place, name in enumerate(options.more_labels, 2):
        roles[f"label {place}"] = columns.find(name, " for --label")
    if len(set(roles.values())) < len(roles):
        raise InputError("Each --label, --group, --order-by and --weight must name different columns.")
    return roles


def _hints(columns: Columns, options: ReadOptions) -> dict[int, str]:
    hints: dict[int, str] = {}
    if (sparse := columns.get(PAIRS)) is not None:
        hints[sparse] = "text"
    for name in options.panel.series if options.panel else ():
        hints[columns.find(name, " for --series")] = "category"
    for pattern, kind in (*options.columns.items(), *((pattern, "ignored") for pattern in options.ignore)):
        hints |= dict.fromkeys(columns.select(pattern).tolist(), kind)
    return hints


def _may_be_thousands(values: F64x2) -> Array:
    thousandfold = 1000 * np.nan_to_num(values[:, :HEAD_ROWS], posinf=0, neginf=0).clip(-1e15, 1e15)
    return np.asarray(np.isclose(thousandfold, np.round(thousandfold), rtol=0, atol=1e-6).all(axis=1))


class _Inference:
    """Columns of plain numbers are taken many at a time. The hard ones are then judged one by one, from their text."""

    def __init__(self, sample: Sample, options: ReadOptions, every_column: bool) -> None:
        self.sample = sample
        self.options = options
        self.source = sample.scans[0].source
        self.builder = Builder(sample)
        columns = Columns(sample.names, self.source.name)
        self.roles = _roles(columns, options)
        self.labels = [column for role, column in self.roles.items() if role.startswith("label")]
        self.amounts = [*self.labels, self.roles["weight"]] if "weight" in self.roles else self.labels
        self.hints = _hints(columns, options)
        self.droppable = np.ones(len(sample.names), bool)
        self.droppable[[*self.hints, *self.roles.values()]] = False

        self.aside = {column: "set aside by the options" for column, kind in self.hints.items() if kind == "ignored"}
        for role, column in self.roles.items():
            if role == "order-by" or (column in self.labels and every_column):
                self.aside.pop(column, None)
            else:
                self.aside[column] = "the label" if column in self.labels else f"the {role}"
        for column, reason in self.aside.items():
            self.builder.reasons[column] = reason
        self.hard = [column for column, kind in self.hints.items() if column not in self.aside and kind != "ignored"]
        self.with_points: list[int] = []  # plain columns that have fractions

    def _no_rows(self) -> InputError:
        return InputError(f"{self.source.name} has a header but no rows.")

    def _add_if_plain(self, columns: I32, values: F64x2) -> tuple[list[int], list[int]]:
        """Returns the hard columns, and the plain ones that have fractions. Any thread may call it."""
        has_marks = (values.view(np.int64) >= WORD).any(axis=1)
        plain = ~has_marks & ~np.isnan(values).all(axis=1) & ~are_integer_dates(values) & ~are_extreme(values)
        fractional = (values > np.floor(values)).any(axis=1)
        separator = self.source.separator
        if separator is not None and (separator != "," or self.options.dialect.decimal == ","):
            plain &= ~(fractional & _may_be_thousands(values))  # 1.234 may be a thousand: they wait for the mark
        for column in columns[plain].tolist():
            self.builder.kinds[column] = "number"
            self.builder.reasons[column] = "numbers"
        part = Part(NUMBER, POINT, values if plain.all() else values[plain])
        self.builder.add_numbers(columns[plain], part, self.droppable[columns[plain]])
        return columns[~plain].tolist(), columns[plain & fractional].tolist()

    def add_plain_numbers(self) -> None:
        """A few columns at a time, so that the arrays on the way are small enough to be used again."""
        free = [c for c in range(len(self.sample.names)) if c not in self.aside and c not in self.hints]
        for group, values in self.sample.numbers(indices(free), POINT | SURVEY | POINTS):
            if not values.shape[1]:
                raise self._no_rows()
            step = max(BLOCK_CELLS // values.shape[1], 1)
            parts = [(group[at : at + step], values[at : at + step]) for at in range(0, len(group), step)]
            for hard, with_points in in_order(lambda part: self._add_if_plain(*part), parts, self.sample.threads):
                self.hard += hard
                self.with_points += with_points

    def add_vectors(self) -> None:
        unhinted = indices([column for column in self.hard if self.hints.get(column) in (None, "number")])
        for column in vector_candidates(self.sample, unhinted):
            if column not in self.roles.values() and (verdict := as_vectors(self.sample.vectors(column))):
                self.builder.add_vectors(column, verdict)
                self.hard.remove(column)

    def add_sparse_rows(self) -> None:
        for column in self.hard:
            if self.sample.names[column] == PAIRS and self.hints[column] == "text":
                self.builder.add_verdict(column, judge_sparse(self.sample, column), droppable=False)
                self.hard.remove(column)
                return

    def file_mark(self) -> FileMark:
        separator = self.source.separator
        if (stated := self.options.dialect.decimal) is not None:
            return FileMark(COMMA if stated == "," else POINT, separator)
        if separator == ",":
            return FileMark(POINT, separator)
        votes = [POINT for _ in self.with_points if separator]  # typed numbers show nothing of how text is written
        dotted_thousands = False
        for _, text in self.sample.texts(indices(sorted({*self.hard[:MOST_WITNESSES], *self.amounts}))):
            if (vote := mark_evidence(text)) is not None:
                votes.append(vote)
            elif not votes and not dotted_thousands:
                dotted_thousands = dots_mark_thousands(text)
        if votes.count(COMMA) > votes.count(POINT) or (dotted_thousands and not votes):
            return FileMark(COMMA, separator)
        return FileMark(POINT if POINT in votes or not separator else None, separator)

    def _weighty(self, text: SampledText, file: FileMark) -> SampledText:
        """Rows of weight 0 do not count, whatever their label is."""
        if "weight" not in self.roles:
            return text
        _, weights = next(self.sample.texts(indices([self.roles["weight"]])))
        counted = weights.numbers(file.mark or POINT) != 0
        return text.take(counted) if counted.any() else text

    def _label_rule(self, column: int, text: SampledText, file: FileMark) -> LabelRule:
        name = self.sample.names[column]
        if self.options.task == TAGS:
            return LabelRule(
                name, amounts=False, mark=0, missing=0, tags=find_tags(name, self.sample.read(column, tag_cells))
            )
        return judge_label(name, self._weighty(text, file), self.options.task, file)

    def judge_hard_columns(self, file: FileMark) -> list[LabelRule]:
        """Returns the labels' rules."""
        rules = {}
        wanted = {*self.hard, *self.amounts}
        sources = [scan.source for scan in self.sample.scans]
        hard = set(self.hard)
        for column, text in self.sample.texts(indices(sorted(wanted))):
            name = self.sample.names[column]
            holds_tags = column in self.labels and self.options.task == TAGS
            if self.hints.get(column) in (None, "number") and not holds_tags:
                refuse_mixed_marks(name, text, sources)
            if column in self.labels:
                rules[column] = self._label_rule(column, text, file)
            if column in hard:
                whole = self.sample.whole and column not in self.roles.values()
                verdict = judge(name, text, self.hints.get(column), file, whole)
                self.builder.add_verdict(column, verdict, self.droppable[column])
        if len(rules) < len(self.labels):
            raise self._no_rows()
        return [rules[column] for column in self.labels]

    def schema(self, file: FileMark, labels: list[LabelRule]) -> Schema:
        order_by = self.roles.get("order-by")
        if order_by is not None and self.builder.kinds[order_by] not in ("number", "date"):
            raise InputError(f"--order-by needs numbers or dates, and {self.options.order_by!r} holds neither.")
        encoder = self.builder.encoder(sum(scan.rows for scan in self.sample.scans), order_by)
        if file.mark == COMMA:  # so that a 1,5 beyond the sample is read in a column that looked whole
            looked_whole = np.isin(encoder.features.column, [*self.hard, *self.with_points], invert=True)
            encoder.features.style[(encoder.features.part == NUMBER) & looked_whole] |= COMMA
        names = {role: self.sample.names[column] for role, column in self.roles.items()}
        return Schema(
            encoder=encoder,
            kinds=self.builder.kinds,
            reasons=self.builder.reasons,
            label=next(iter(labels), None),
            more_labels=labels[1:],
            group=names.get("group"),
            order_by=names.get("order-by"),
            weight=names.get("weight"),
            mark=file.mark or POINT,
        )


def infer_schema(sample: Sample, options: ReadOptions, every_column: bool = False) -> Schema:
    """With `every_column`, the label is encoded as well, so that it can be described."""
    inference = _Inference(sample, options, every_column)
    inference.add_plain_numbers()
    inference.add_vectors()
    inference.add_sparse_rows()
    file = inference.file_mark()
    return inference.schema(file, inference.judge_hard_columns(file))
