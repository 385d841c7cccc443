"""Turns a request's body into the body of its answer. It knows no server library."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic_core import to_json

from snugfit.automl.data.columns.tally import held
from snugfit.automl.data.sources.csv_rows import CAUSES
from snugfit.automl.data.sources.source import BLOCK_CELLS
from snugfit.automl.data.sources.tokenizer import EMPTY
from snugfit.automl.errors import InputError
from snugfit.automl.model.answers import PREDICTION_ALONE, Answer, Answerer, Asked, contributors_of
from snugfit.automl.model.contributions import Contributor
from snugfit.automl.model.model import Model
from snugfit.automl.model.one_row import OneRow
from snugfit.automl.model.output import Formatter
from snugfit.automl.model.reading import Batch, Reader, Table
from snugfit.automl.model.tables import row_block
from snugfit.automl.server.csv_bodies import CsvBodies
from snugfit.automl.server.json_bodies import JsonRows, json_table, parse_json
from snugfit.automl.server.limits import LEAST_ROOM, Limits
from snugfit.automl.tasks.task import Spelled
from snugfit.trainers.base.arrays import indices

JSON, CSV = "application/json", "text/csv"
BLOCK_ROWS = 512  # at a time, so that the members' pages stay small
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
# How each option is read from its text, and what it must be.
OPTIONS: dict[str, tuple[Any, str]] = {
    "interval": (float, "a number"),
    "reasons": (int, "a whole number"),
    "contributions": (lambda text: _TRUTHS[text.lower()], "true or false"),
    "threshold": (float, "a number"),
}
_NO_COLUMNS = indices([])


class Question(NamedTuple):
    body: bytes
    media_type: str
    options: Mapping[str, Any]
    charset: str = "utf-8"
    has_header: bool = True


class Reply(NamedTuple):
    body: bytes
    notes: list[str]


def _asked(options: Mapping[str, Any]) -> Asked:
    values = {}
    for name, given in options.items():
        if name not in OPTIONS:
            raise InputError(f"There is no option {name[:40]!r}. There are: {', '.join(OPTIONS)}.")
        read, kind = OPTIONS[name]
        try:
            if given is not None:
                values[name] = read(str(given))
        except (ValueError, KeyError):
            raise InputError(f"The option {name} must be {kind}.") from None
    return Asked(**values) if values else PREDICTION_ALONE


def _check_rows(reader: Reader) -> list[str]:
    """A file's unreadable cells count as missing, with a note. A client's are refused, since nobody may read notes."""
    tally, encoder = reader.tally, reader.encoder
    for place in tally.troubled(encoder):
        example = tally.strays.get(place, "a cell").replace("the table, ", "").replace("The request, ", "")
        raise InputError(
            f"Column {encoder.name_at(place)!r} must hold a {held(encoder, place)}, or be empty. It has {example}."
        )
    for cause in tally.skipped.keys() - {CAUSES[EMPTY]}:
        raise InputError(f"The body has a line that is no row: a {cause}.")
    return reader.check()


class Service:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.limits = Limits(LEAST_ROOM)  # until the room that is left has been measured
        self.explains = False
        self._one_row = OneRow(model)
        self._csv = CsvBodies(model)
        self._names = model.target.column_names
        self._plain_formatter = Formatter("csv", [], model.target, [])
        self._plain_header = self._plain_formatter.header()
        self._typed_classes: dict[int, list[Any]] = {}  # by label

    @functools.cached_property
    def _contributors(self) -> list[Contributor]:
        return contributors_of(self.model)

    def _answerer(self, asked: Asked) -> Answerer:
        if asked.explains and not self.explains:
            raise InputError("Reasons and contributions need more memory. Start the server with a larger --max-mem.")
        return Answerer(self.model, asked, self._contributors if asked.explains else None)

    def _spellings(self, label: int, column: Spelled) -> list[Any]:
        """Classes are in the label's own type, as they are in Python."""
        rule = self.model.labels[label]
        if rule.tags:
            return column.spellings
        if label not in self._typed_classes:
            self._typed_classes[label] = rule.values(column.spellings)
        return self._typed_classes[label]

    def records(self, answer: Answer) -> list[dict[str, Any]]:
        columns = []
        for place, column in enumerate(self.model.target.columns(answer.prediction)):
            if isinstance(column, Spelled):
                spellings = self._spellings(place, column)
                columns.append([spellings[number] for number in column.numbers.tolist()])
            elif column.ndim == 1:
                columns.append(column.tolist())
            else:
                columns += column.tolist()
        columns += [values.tolist() for values in answer.more.values()]
        names = [*self._names, *answer.more]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def _answers(
        self, table: Table, asked: Asked, answerer: Answerer, reader: Reader
    ) -> Iterator[tuple[Batch, Answer]]:
        row_cells = len(self._names) + answerer.row_cells
        reader.row_cells = max(row_cells, BLOCK_CELLS // BLOCK_ROWS)
        for batch, _ in reader.map(table, answerer.quoted_columns, lambda batch: batch):
            self.limits.check_cells(reader.tally.rows * row_cells, of="answer")
            if batch.encoded.rows == 1 and not answerer.names:
                yield batch, Answer(self._one_row.predict_encoded(batch.encoded, asked.threshold), {})
            elif batch.encoded.rows:
                yield batch, answerer(batch)

    def _csv_reply(self, question: Question) -> Reply:
        asked = _asked(question.options)
        answerer = self._answerer(asked)
        reader = Reader(self.model, threads=1)
        table = self._csv.table(question.body, question.charset, question.has_header, self.limits)
        formatter, parts = self._plain_formatter, [self._plain_header]
        if answerer.names:
            formatter = Formatter("csv", [], self.model.target, answerer.names)
            parts = [formatter.header()]
        for batch, answer in self._answers(table, asked, answerer, reader):
            parts.append(formatter.format(batch.block, _NO_COLUMNS, *answer)[0])
        return Reply(b"".join(parts), _check_rows(reader))

    def _json_reply(self, rows: JsonRows, asked: Asked) -> Reply:
        answerer = self._answerer(asked)
        reader = Reader(self.model, threads=1)
        records = []
        if rows.records:
            for _, answer in self._answers(json_table(rows.records, self.model), asked, answerer, reader):
                records += self.records(answer)
        notes = _check_rows(reader)
        return Reply(to_json(rows.in_kind(records), inf_nan_mode="null"), notes)

    def reply(self, question: Question) -> Reply:
        """Raises InputError or Refusal."""
        if question.media_type == CSV:
            return self._csv_reply(question)
        rows = parse_json(question.body, self.model, self.limits)
        return self._json_reply(rows, _asked({**question.options, **rows.params}))

    def _quick_csv_reply(self, question: Question) -> Reply | None:
        is_usual = question.has_header and question.charset.lower() == "utf-8"
        record = self._csv.plain_record(question.body) if is_usual else None
        if record and (found := self._one_row.predict([record], _asked(question.options).threshold)):
            line, _ = self._plain_formatter.format(row_block([]), _NO_COLUMNS, found[0], {})
            return Reply(b"".join([self._plain_header, line]), found[1])
        line_ends = max(question.body.count(b"\n", 0, -1), question.body.count(b"\r", 0, -2))
        return self._csv_reply(question) if line_ends <= question.has_header else None

    def quick_reply(self, question: Question) -> Reply | None:
        """For a small body. None unless it is one row, for its prediction alone."""
        if question.options.keys() - {"threshold"}:
            return None
        if question.media_type == CSV:
            return self._quick_csv_reply(question)
        rows = parse_json(question.body, self.model, self.limits)
        if len(rows.records) != 1 or rows.params or not {list, dict}.isdisjoint(map(type, rows.records[0].values())):
            return None
        asked = _asked(question.options)
        if (found := self._one_row.predict(rows.records, asked.threshold)) is None:
            return self._json_reply(rows, asked)
        return Reply(to_json(rows.in_kind(self.records(Answer(found[0], {}))), inf_nan_mode="null"), found[1])
