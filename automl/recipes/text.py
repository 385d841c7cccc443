"""The columns that a text or a sparse row gives: scores of linear models, some entries as they are, and fields."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from snugfit.automl.data.cells.binning import Bins, stored_bins, to_codes
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.columns.page import EncodedPage
from snugfit.automl.recipes.crosses import RARER, Crosses
from snugfit.automl.recipes.tokens import BUCKETS, CHARACTERS, PAIRS, WORDS, Vocabulary, tokens
from snugfit.trainers.base.arrays import BINS, F64, I32, Array, Arrays, F32x2, U8x2, expect, f32, indices
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.base.jit.primitives import count_below16
from snugfit.trainers.online import Sparse, sparse_product

STRETCH = 2**16  # bytes of text that are turned into tokens at once
MOST_DENSE = 1024
MOST_FIELDS = 128
DENSE_A_SPAN = 200  # with more columns, fewer rows are scored at a time


@kernel
def _code_dense(rows: Sparse, dense: I32, origin: F64, edges: F32x2, codes: U8x2) -> None:
    """As `to_codes` does, for only the values that the rows hold."""
    last_group = edges.shape[1] // 16 - 2
    for row in range(rows.starts.size - 1):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            column = dense[rows.features[at]]
            if column >= 0:
                value = f32(rows.values[at] - origin[column])
                group = min(count_below16(edges[column], 0, value), last_group)
                codes[column, row] = 16 * group + count_below16(edges[column], 16 + 16 * group, value) + 1


@kernel
def _code_fields(rows: Sparse, fields: I32, codes: U8x2) -> None:
    """If a row does hold two entries of a field, the rarer one counts."""
    for row in range(rows.starts.size - 1):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            place = fields[rows.features[at]]
            if place >= 0 and rows.values[at] != 0:
                codes[place // BINS, row] = max(codes[place // BINS, row], place % BINS)


@dataclass
class TextScores:
    text: int
    kind: int
    vocabulary: Vocabulary
    crosses: Crosses
    weights: F32x2  # [1 + entries + crosses, scores]
    dense: I32  # the column of each vocabulary entry, or -1; empty if there are none
    fields: I32  # the same for fields, which are categories: BINS times the entry's field, plus its code there
    bins: Bins  # of the scores, the dense entries and the fields, in that order

    @functools.cached_property
    def places(self) -> I32:
        return self.vocabulary.places()

    @functools.cached_property
    def _empty_codes(self) -> U8x2:
        """Those of a row that holds nothing."""
        return to_codes(np.zeros((len(self.bins.counts), 1)), self.bins)

    @property
    def features(self) -> I32:
        return indices([])

    @property
    def texts(self) -> set[int]:
        return {self.text}

    @property
    def dense_count(self) -> int:
        return int(self.dense.max(initial=-1)) + 1

    @property
    def field_count(self) -> int:
        return int(self.fields.max(initial=-1)) // BINS + 1

    @functools.cached_property
    def _first_field(self) -> int:
        return len(self.bins.counts) - self.field_count

    def spans(self, page: EncodedPage) -> list[slice]:
        return page.text_spans(self.text, 4 * STRETCH // (len(self.bins.counts) // DENSE_A_SPAN + 1))

    def weigh(self, strings: Strings) -> Sparse:
        return self.vocabulary.weigh(tokens(strings, self.kind), self.places)

    def rows(self, page: EncodedPage, span: slice) -> Sparse:
        return self.weigh(page.text(self.text, span))

    def codes_of(self, rows: Sparse, scores: F32x2) -> U8x2:
        codes = np.repeat(self._empty_codes, scores.shape[1], axis=1)
        codes[: len(scores)] = to_codes(scores, self.bins)
        if len(self.dense):
            dense = slice(len(scores), None)
            _code_dense(rows, self.dense, self.bins.origin[dense], self.bins.edges[dense], codes[dense])
        if len(self.fields):
            _code_fields(rows, self.fields, codes[self._first_field :])
        return codes

    def codes(self, page: EncodedPage) -> Array:
        codes = np.empty((len(self.bins.counts), page.rows), np.uint8)
        for span in self.spans(page):
            rows = self.rows(page, span)
            scores = np.empty((self.weights.shape[1], span.stop - span.start), np.float32)
            sparse_product(self.crosses.extend(rows), self.weights, scores)
            codes[:, span] = self.codes_of(rows, scores)
        return codes

    def stored(self) -> Arrays:
        own = {"source": indices([self.text, self.kind]), "weights": self.weights, "dense": self.dense}
        if len(self.fields):
            own["fields"] = self.fields
        if len(self.crosses.pairs):
            own |= {"crosses": self.crosses.pairs, "cross_scales": self.crosses.scales}
        return own | self.vocabulary._asdict() | self.bins._asdict()

    @classmethod
    def from_stored(cls, arrays: Arrays) -> Self:
        buckets = expect(arrays["buckets"], np.int32, None, within=(0, BUCKETS))
        entries = len(buckets)
        crosses = Crosses.none(entries)
        if "crosses" in arrays:
            pairs = expect(arrays["crosses"], np.int32, None, 2, within=(0, entries))
            crosses = Crosses(entries, pairs, expect(arrays["cross_scales"], np.float32, len(pairs)))
        fields = indices([])
        if "fields" in arrays:
            fields = expect(arrays["fields"], np.int32, entries, within=(-1, MOST_FIELDS * BINS))
        text, kind = expect(arrays["source"], np.int32, 2).tolist()
        recipe = cls(
            text=text,
            kind=kind,
            vocabulary=Vocabulary(buckets, expect(arrays["factors"], np.float32, entries)),
            crosses=crosses,
            weights=expect(arrays["weights"], np.float32, 1 + entries + len(crosses.pairs), None),
            dense=expect(arrays["dense"], np.int32, entries if arrays["dense"].size else 0, within=(-1, MOST_DENSE)),
            fields=fields,
            bins=stored_bins(arrays),
        )
        width = recipe.weights.shape[1] + recipe.dense_count + recipe.field_count
        is_sorted = (np.diff(crosses.pairs[:, RARER]) >= 0).all()
        if kind not in (WORDS, CHARACTERS, PAIRS) or len(recipe.bins.counts) != width or not is_sorted:
            raise ValueError("a text model's tables do not fit together")
        return recipe
