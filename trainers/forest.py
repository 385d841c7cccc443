"""Random forests and extra trees. Past memory, the trees are shared out among disjoint subsets of the rows."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from snugfit.trainers.base.arrays import BINS, I32, Arrays, F32x2, expect, indices, padded
from snugfit.trainers.base.draws import subseed
from snugfit.trainers.base.plan import MIB, Plan
from snugfit.trainers.base.threads import in_order
from snugfit.trainers.protocol import Allowance, Fit, Page, Rows, Shape, Traits, setting
from snugfit.trainers.resident import Selection, ladder, page_bytes, row_capacity, window, window_count
from snugfit.trainers.shapley.nodes import forest_nodes
from snugfit.trainers.shapley.protocol import Explainer, Linked
from snugfit.trainers.shapley.trees import TreeShapley
from snugfit.trainers.tree.deep import NO_COLUMN, STACK_WORDS, DeepTrees, Rules, Sample, Scratch, add_deep, grow_deep
from snugfit.trainers.tree.partition import LOOKAHEAD

LEAST_TREES = 20  # fewer are no forest
LADDER = (("resident_rows", 100_000), ("model_mib", 2), ("resident_rows", 2000), ("model_mib", 1))
PRIOR_TREES = 0.1  # the votes that the classes' shares get, so that no class is ever ruled out
LEAST_PRIOR = 1e-6
LEAST_CHANCE = 1e-7
ROWS_IN_FLIGHT = 16  # down one tree at a time, so that their cache misses overlap
STACK_NODES = 260  # one for each level that a tree may have, and a few to spare
BYTES_A_LEAF = 16  # typically, for each leaf that a tree could have


@dataclass(frozen=True)
class ForestSettings:
    trees: int = setting(100, "The number of trees.", 1, 10**5)
    extra: bool = setting(False, "Extra trees: random thresholds on all rows, in place of best ones on a bootstrap.")
    column_share: float | None = setting(None, "The share of columns tried at a split; by default the root.", 0.001, 1)
    min_leaf_rows: int = setting(1, "The fewest rows in a leaf.", 1)
    max_depth: int = setting(64, "The deepest that a tree grows.", 1, 255)
    resident_rows: int | None = setting(None, "Grow each tree on a subset of at most this many rows.", 100)
    model_mib: float = setting(8.0, "The most that one fit's trees take; leaves grow so that about 20 trees fit.", 0.01)

    @property
    def most_leaves(self) -> int:
        """A few fully grown trees would fill the model, and be no forest."""
        return int(self.model_mib * MIB / BYTES_A_LEAF / min(self.trees, LEAST_TREES)) + 1

    def leaf_rows(self, shape: Shape) -> int:
        return max(self.min_leaf_rows, -(-row_capacity(shape, self.resident_rows) // self.most_leaves))

    def tries(self, shape: Shape) -> int:
        return max(1, round(shape.columns * self.column_share if self.column_share else shape.columns**0.5))

    def tree_size(self, shape: Shape) -> tuple[int, int]:
        """The most nodes and entries of one tree."""
        rows = row_capacity(shape, self.resident_rows)
        leaves = min(rows // self.min_leaf_rows, self.most_leaves, 2**self.max_depth) + 1
        return 2 * leaves, min(rows, leaves * shape.outputs) + 1

    def tree_bytes(self, shape: Shape) -> int:
        nodes, entries = self.tree_size(shape)
        return 12 * nodes + 8 * entries

    def trees_that_fit(self, shape: Shape) -> float:
        """Trees are typically a third of their largest size."""
        return 1 + 3 * self.model_mib * MIB / self.tree_bytes(shape)


@dataclass
class ForestPredictor:
    columns: I32
    trees: DeepTrees
    prior: F32x2  # empty for regression
    outputs: int

    def __call__(self, page: Page) -> F32x2:
        sums = np.zeros((self.outputs, page.rows), np.float32)
        add_deep(self.trees, page.codes(self.columns), np.empty(ROWS_IN_FLIGHT, np.int32), sums)
        return self._margins(sums)

    def explainer(self, background: Page, players: I32) -> Explainer:
        of_sums = TreeShapley(forest_nodes(self.trees), self.columns, np.zeros(self.outputs), background, players)
        return Linked(of_sums, self._margins, self.outputs)

    def _margins(self, sums: F32x2) -> F32x2:
        count = len(self.trees.roots)
        if not self.prior.size:
            return sums / np.float32(count)
        chance = (np.maximum(sums, 0) + PRIOR_TREES * self.prior) / np.float32(count + PRIOR_TREES)
        if self.outputs == 1:  # the other class has no output
            chance /= np.maximum(1 - chance, LEAST_CHANCE)
        return np.asarray(np.log(chance))


class Forest:
    settings = ForestSettings
    traits = Traits(
        threaded=True,
        promise=0.3,
        size_setting="model_mib",
        rows_setting="resident_rows",
        brief={"trees": 40},
        shown={"trees": "trees", "min_leaf_rows": "leaf", "extra": "extra"},
    )

    def plan(self, shape: Shape, settings: ForestSettings, threads: int) -> Plan:
        rows = row_capacity(shape, settings.resident_rows)
        plan = Plan()
        plan.add(np.uint8, codes=(shape.columns, padded(rows)), own_goes_right=(threads, BINS))
        plan.add(np.uint8, own_is_present=(threads, padded(shape.outputs)))
        plan.add(np.float32, amount=rows, weight=rows, own_sums=(threads, padded(BINS + 2), shape.outputs))
        plan.add(np.float32, own_weights=(threads, BINS))
        plan.add(np.int32, output=rows, own_rows=(threads, 2, rows + LOOKAHEAD), own_counts=(threads, BINS))
        plan.add(np.int32, own_order=(threads, padded(shape.columns)), own_present=(threads, padded(shape.outputs)))
        plan.add(
            np.int64,
            own_pairs=(threads, 2, rows),
            own_occupied=(threads, 16),
            own_stack=(threads, STACK_NODES, STACK_WORDS),
        )
        tree = settings.tree_bytes(shape)
        plan.passing = page_bytes(shape) * threads + 8 * rows + (threads + 1) * tree
        plan.model = min(settings.trees * tree, max(int(settings.model_mib * MIB), tree))
        return plan

    def shrink(self, shape: Shape, settings: ForestSettings) -> Iterator[ForestSettings]:
        return ladder(settings, LADDER, {"resident_rows": shape.rows})

    def cost(self, shape: Shape, settings: ForestSettings) -> float:
        """The factors are nanoseconds, from timings."""
        rows = row_capacity(shape, settings.resident_rows)
        trees = min(settings.trees, settings.trees_that_fit(shape))
        tree = rows * np.log2(rows / settings.leaf_rows(shape) + 2) * (3.5 * settings.tries(shape) + 10)
        windows = min(trees, window_count(shape.rows, rows))
        scoring = 100 * shape.valid_rows
        loading = windows * shape.rows * (shape.columns / 2 + 10)
        return float(1e-9 * (trees * (tree + scoring) + loading))

    def hasten(self, shape: Shape, settings: ForestSettings, factor: float) -> ForestSettings:
        fitting = settings.trees_that_fit(shape)
        least = min(settings.trees, LEAST_TREES, int(fitting / 2) + 1)
        return replace(settings, trees=max(least, int(min(settings.trees, fitting) / factor)))

    def lighten(self, settings: ForestSettings, steps: int | None, share: float) -> ForestSettings:
        return replace(settings, trees=max(int(share * settings.trees), 1))

    def fit(self, rows: Rows, settings: ForestSettings, allowance: Allowance) -> Fit:
        trees, hurried = _grow_forest(rows, settings, allowance, self.plan(rows.shape, settings, allowance.threads))
        prior = np.array(rows.shape.objective.output_shares, np.float32).clip(LEAST_PRIOR)
        return Fit(_join(trees)._asdict() | {"prior": prior}, np.zeros(1), hurried)

    def cut(self, arrays: Arrays, step: int) -> Arrays:
        return arrays

    def predictor(self, arrays: Arrays, columns: int, outputs: int) -> ForestPredictor:
        nodes = expect(arrays["nodes"], np.int32, None, 3)
        amounts = expect(arrays["amounts"], np.float32, None)
        roots = expect(arrays["roots"], np.int32, None, within=(0, len(nodes)))
        entries = expect(arrays["outputs"], np.int32, len(amounts), within=(0, outputs))
        prior = expect(arrays["prior"], np.float32, outputs if arrays["prior"].size else 0)
        expect(nodes[:, 0], np.int32, None, within=(NO_COLUMN, columns))
        is_leaf = nodes[:, 0] == NO_COLUMN
        first = nodes[:, 1]  # a leaf's entry, or a split's child
        leaves_fit = (first >= 0) & (nodes[:, 2] >= 0) & (nodes[:, 2] <= len(amounts) - first)
        splits_end = (first > np.arange(len(nodes), dtype=np.int32)) & (first < len(nodes) - 1)
        if not len(roots) or not np.where(is_leaf, leaves_fit, splits_end).all():
            raise ValueError("a tree points outside itself")
        used = np.arange(nodes[:, 0].max(initial=0) + 1, dtype=np.int32)
        return ForestPredictor(used, DeepTrees(roots, nodes, entries, amounts), prior[:, None], outputs)


class _Grower:
    """Resident rows, and a scratch space for each thread that grows trees on them."""

    def __init__(self, shape: Shape, settings: ForestSettings, allowance: Allowance, buffers: Arrays) -> None:
        self._shape = shape
        self._allowance = allowance
        self._tree_size = settings.tree_size(shape)
        self._rows = 0
        self._sample = Sample(
            buffers["codes"], shape.categorical, buffers["output"], buffers["amount"], buffers["weight"]
        )
        self._idle = [
            Scratch(*parts) for parts in zip(*(buffers[f"own_{name}"] for name in Scratch._fields), strict=True)
        ]
        self._rules = Rules(
            tries=settings.tries(shape),
            min_rows=settings.leaf_rows(shape),
            max_depth=settings.max_depth,
            bootstrap=not settings.extra,
            random_cuts=settings.extra,
        )

    def load(self, chosen: Selection) -> None:
        sample = self._sample
        self._rows = len(chosen)
        chosen.codes_into(np.arange(self._shape.columns, dtype=np.int32), sample.codes, threads=self._allowance.threads)
        chosen.labels_into(sample.amount, sample.weight)
        if self._shape.objective.target_names_output:
            sample.output[:] = sample.amount
            sample.amount[:] = 1

    def grow(self, number: int) -> DeepTrees:
        nodes, entries = self._tree_size
        tree = DeepTrees(
            roots=np.zeros(1, np.int32),
            nodes=np.empty((nodes, 3), np.int32),
            outputs=np.empty(entries, np.int32),
            amounts=np.empty(entries, np.float32),
        )
        scratch = self._idle.pop()
        sizes = grow_deep(self._sample, self._rows, self._rules, subseed(self._allowance.seed, number), scratch, tree)
        self._idle.append(scratch)
        nodes, entries = divmod(sizes, 2**32)
        tree.nodes.resize((nodes, 3), refcheck=False)  # in place, since a copy is not in the plan
        tree.outputs.resize(entries, refcheck=False)
        tree.amounts.resize(entries, refcheck=False)
        return tree


def _grow_forest(
    rows: Rows, settings: ForestSettings, allowance: Allowance, plan: Plan
) -> tuple[list[DeepTrees], bool]:
    """The trees, and whether the deadline stopped them. Its buffers are freed before the trees are joined."""
    grower = _Grower(rows.shape, settings, allowance, plan.allocate())
    capacity = row_capacity(rows.shape, settings.resident_rows)
    windows = min(window_count(rows.shape.rows, capacity), settings.trees)
    trees: list[DeepTrees] = []
    room = plan.model
    for number in range(windows):
        grower.load(window(rows, number, capacity, allowance.seed))
        window_room = room // (windows - number)
        started = time.monotonic()
        for tree in in_order(grower.grow, range(number, settings.trees, windows), allowance.threads):
            size = sum(array.nbytes for array in tree)
            if trees and size > room:
                break
            trees.append(tree)
            room -= size
            window_room -= size
            if allowance.seconds_left < 2 * (time.monotonic() - started):  # another tree is already under way
                return trees, True
            started = time.monotonic()
            if window_room < size:
                break
        if room < size:
            break
    return trees, False


def _join(trees: list[DeepTrees]) -> DeepTrees:
    roots = np.cumsum([0] + [len(tree.nodes) for tree in trees])[:-1]
    entries = 0
    for root, tree in zip(roots, trees, strict=True):
        tree.nodes[:, 1] += np.where(tree.nodes[:, 0] == NO_COLUMN, entries, root).astype(np.int32)
        entries += len(tree.amounts)
    return DeepTrees(
        roots=indices(roots),
        nodes=np.concatenate([tree.nodes for tree in trees]),
        outputs=np.concatenate([tree.outputs for tree in trees]),
        amounts=np.concatenate([tree.amounts for tree in trees]),
    )
