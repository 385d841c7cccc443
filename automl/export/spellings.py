"""A model knows categories by their hashes, which ONNX cannot compute. This finds their texts in the training rows."""

import numpy as np

from snugfit.automl.data.cells.booleans import TRUTHS
from snugfit.automl.data.cells.keys import KeyIndex
from snugfit.automl.data.cells.strings import EXACT
from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import BY_MEANING, CATEGORY
from snugfit.automl.data.columns.encoding import encode
from snugfit.automl.data.columns.page import EncodedPage
from snugfit.automl.data.columns.vocabulary import DICTIONARY_SIZE, OTHER
from snugfit.automl.data.sources.sample import OPENING
from snugfit.automl.data.sources.source import Block, text_of
from snugfit.automl.export.inputs import Input
from snugfit.automl.export.page import CODES, UNSEEN, EncodedGraph
from snugfit.automl.export.rows import InputBlock
from snugfit.automl.recipes.statistics import cross_keys
from snugfit.trainers.base.arrays import I32, I64, Array, indices
from snugfit.trainers.graphs.builder import TEXT

# These may mean something although no training row has them. The encoder says what.
MISSING_WORDS = (
    *("", " ", "-", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "NaN", "nat", "NaT", "null", "(null)", "\\N"),
    *("none", "nil", "missing", "-nan", "#value!", "#div/0!", "#num!", "#ref!", "\u2013", "\u2014"),
    *(sign * count for sign in "*-." for count in (1, 2, 3, 4)),
)
TEXTS_AT_ONCE = 4096


def _variants(text: str) -> list[str]:
    """The usual ways in which other programs would write it."""
    bare = text.strip()
    digits = bare.removesuffix(".0")
    if digits.isascii() and digits.isdigit():
        return [form + end for form in (digits, digits.lstrip("0") or "0") for end in ("", ".0")]
    return [bare, bare.lower(), bare.upper(), bare.title(), bare.capitalize()]


class Spellings:
    """It keeps only the texts that the model tells from an unseen one."""

    def __init__(self, page: EncodedGraph) -> None:
        self._page = page
        self.inputs = [own for own in page.inputs if own.spelled is not None]
        self._texts: dict[str, set[str]] = {own.name: set() for own in self.inputs}
        self._lookups = [(atoms, KeyIndex(keys), np.zeros(len(keys), bool)) for atoms, keys in page.lookups]
        self._codes_met = {own.name: np.zeros(CODES, bool) for own in self.inputs}

        read = [self._feature(own) for own in self.inputs]
        read += [feature for atoms, _ in page.lookups for feature in atoms[:, 0].tolist()]
        self._encoder = page.encoder.subset(indices(read), set())
        self._columns = np.flatnonzero(np.isin(page.encoder.names, self._encoder.names))

    def _feature(self, own: Input) -> int:
        return int(self._page.encoder.features.number[own.spelled])

    def add(self, block: Block, places: I32, conventions: Conventions) -> None:
        """`places` says where each of the model's columns is in the block."""
        encoder = self._page.encoder
        rows = EncodedPage(self._encoder, encode(self._encoder, block, places[self._columns], conventions)[0])
        looked_up: dict[int, Array] = {}  # by feature: the rows whose text leads to a key of a table
        for atoms, index, met in self._lookups:
            found = index.find(cross_keys(rows, atoms))
            met[found[found >= 0]] = True
            for feature in atoms[atoms[:, 1] == 0, 0].tolist():
                looked_up[feature] = looked_up.get(feature, False) | (found >= 0)

        for own in self.inputs:
            assert own.spelled is not None
            place = int(places[encoder.features.column[own.spelled]])
            first, codes = rows.codes(encoder.features.number[[own.places.start, own.spelled]])[:, : rows.rows]
            self._codes_met[own.name][codes] = True
            matters = (codes != OTHER) | looked_up.get(self._feature(own), False)
            by_meaning = own.part == CATEGORY and own.style & BY_MEANING
            strings = text_of(block, place, exact=True) if by_meaning else block.strings(place, exact=True)
            if own.part != CATEGORY:
                matters &= first == 0  # it is no number
                # Training knew a very long word by its opening, under which `predict` never finds it.
                openings = block.strings(place).take(slice(None), OPENING).keys()
                known = encoder.vocabulary(own.spelled).find(openings)
                self._codes_met[own.name][known[known < DICTIONARY_SIZE] + OTHER + 1] = True
            strings = strings.take(np.flatnonzero(matters))
            self._texts[own.name].update(strings.texts(KeyIndex(strings.keys(EXACT)).first_rows()))

    def incomplete(self) -> list[str]:
        """The columns with a value that the model knows, and that no row so far has spelled."""
        encoder = self._page.encoder
        lacking = {feature for atoms, _, met in self._lookups if not met.all() for feature in atoms[:, 0].tolist()}
        names = []
        for own in self.inputs:
            feature = self._feature(own)
            coded = min(len(encoder.dictionaries[feature]), DICTIONARY_SIZE)
            is_lacking = feature in lacking and encoder.features.keyed[own.spelled]
            if is_lacking or not self._codes_met[own.name][OTHER + 1 :][:coded].all():
                names.append(own.name)
        return names

    def _entries(self, own: Input, texts: list[str]) -> I64:
        """What the encoder makes of each text in a new row."""
        feature = self._feature(own)
        encoder = self._page.encoder.subset(indices([feature]), set())
        entries = [np.empty(0, np.int64)]
        for first in range(0, len(texts), TEXTS_AT_ONCE):
            block = InputBlock([own], [np.array(texts[first : first + TEXTS_AT_ONCE], TEXT)[:, None]])
            rows = EncodedPage(encoder, block.encoded(encoder))
            codes = rows.codes(indices([feature]))[0, : rows.rows]
            entries.append(rows.keys(feature) * CODES + codes)
        return np.concatenate(entries)

    def table(self, own: Input) -> tuple[list[str], I64]:
        """The texts of the training rows, those of their variants that mean the same, and each one's entry."""
        seen = sorted(self._texts[own.name])
        seen_entries = self._entries(own, seen)
        others = {variant for text in (*seen, *MISSING_WORDS, *TRUTHS) for variant in _variants(text)}
        variants = sorted(others.union(MISSING_WORDS) - self._texts[own.name])
        entries = self._entries(own, variants)
        kept = (entries % CODES != UNSEEN % CODES) | np.isin(entries, seen_entries[seen_entries // CODES != OTHER])
        return seen + [variants[place] for place in np.flatnonzero(kept)], np.append(seen_entries, entries[kept])
