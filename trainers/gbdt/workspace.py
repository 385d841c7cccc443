"""The buffers of one boosting fit: their plan, and the kernel calls that use them."""

import numpy as np

from snugfit.trainers.base.arrays import BINS, F64, I32, LANES, U8x2, indices, padded
from snugfit.trainers.base.plan import MIB, Plan
from snugfit.trainers.base.threads import as_team, for_each
from snugfit.trainers.gbdt.joint import summed
from snugfit.trainers.gbdt.rounds import MAX_STEP, Boosting, State, boost
from snugfit.trainers.gbdt.sampling import CHUNK
from snugfit.trainers.gbdt.screening import screening_bytes
from snugfit.trainers.gbdt.settings import GbdtSettings
from snugfit.trainers.losses import ROBUST
from snugfit.trainers.protocol import Allowance, Shape
from snugfit.trainers.resident import Selection, page_bytes
from snugfit.trainers.tree.histogram import LOOKAHEAD, STRIDE
from snugfit.trainers.tree.link import Exchange
from snugfit.trainers.tree.monotone import Order
from snugfit.trainers.tree.scoring import Trees, first_trees
from snugfit.trainers.tree.searching import Growth
from snugfit.trainers.tree.splitting import RECORD, SET_WORDS
from snugfit.trainers.tree.team import Own, Team, group_count
from snugfit.trainers.tree.tiles import (
    SPARE_CELLS,
    TILE,
    TRANSPOSED_ROWS,
    Matrix,
    build_tile,
    byte_starts,
    histogram_cells,
    share_bytes,
)

CELLS_A_THREAD = 200_000  # fewer are not worth meeting for
CELLS_A_CALL = 4e7  # some tens of milliseconds
MOST_ROUNDS_A_CALL = 25
GATHERING_TILES = 4
NO_STEP_LIMIT = 1e30
SHARED_VALUES_A_ROW = 2  # of a mean leaf: a shared byte with more values takes longer to drain than it saves


def _whole_chunks(rows: int) -> int:
    return -(-rows // CHUNK) * CHUNK


def _team_size(shape: Shape, settings: GbdtSettings, threads: int) -> int:
    cells = settings.sample_rows(shape) * settings.width(shape)
    return max(1, min(threads, cells // CELLS_A_THREAD))


def rounds_a_call(shape: Shape, settings: GbdtSettings) -> int:
    """Enough to hide the cost of a call, few enough to look at the clock and the curve in time."""
    cells = settings.sample_rows(shape) * (settings.width(shape) + 8 * settings.leaf_outputs(shape))
    cells += settings.leaves * settings.width(shape) * BINS
    return int(np.clip(CELLS_A_CALL / cells / settings.trees_a_round(shape), 1, MOST_ROUNDS_A_CALL))


def is_streamed(shape: Shape, settings: GbdtSettings) -> bool:
    return settings.sample_rows(shape) < shape.rows or settings.width(shape) < shape.columns


def plan(shape: Shape, settings: GbdtSettings, threads: int) -> Plan:
    train = _whole_chunks(settings.sample_rows(shape))
    rows = train + _whole_chunks(shape.valid_rows)
    width = settings.width(shape)
    leaves = settings.leaves
    tiles = -(-width // TILE)
    team = _team_size(shape, settings, threads)
    cells = int(histogram_cells(np.sort(shape.bins)[-width:]).sum()) + SPARE_CELLS
    trees = rounds_a_call(shape, settings) * settings.trees_a_round(shape)
    sets = trees * leaves if shape.categorical.any() else 0
    projected_rows = train if settings.vector_leaves else 0
    ordered_leaves = 0 if shape.directions is None else leaves
    ordered_pairs = ordered_leaves * (leaves - 1) // 2 + 1

    buffers = Plan()
    buffers.add(np.uint8, codes=(width, rows), tiles=(tiles, (train + LANES) * TILE), leaves=rows)
    buffers.add(np.float32, target=(rows, *shape.objective.target_shape), weight=rows, projected=(2, projected_rows))
    buffers.add(np.float32, **dict.fromkeys(("scores", "gradient", "hessian"), (shape.outputs, rows)))
    buffers.add(np.float64, sums=(4, rows // CHUNK), reals=2 * leaves * settings.leaf_outputs(shape))
    buffers.add(np.int32, listed=train + LOOKAHEAD)
    buffers.add(np.int64, pairs=train, gathered=train if tiles >= GATHERING_TILES else 0)
    buffers.add(np.int64, sampled=train // LANES, members=(leaves, train // LANES))
    buffers.add(np.int64, arrivals=8, shares=(team, 8), sizes=(team, padded(leaves)), found=(team, 2, RECORD))
    buffers.add(np.int64, pool=(settings.pool_size(), cells), partial=(team - 1, cells), words=(2, cells))
    buffers.add(np.int64, own_leaves=(team, leaves, RECORD), own_history=(team, leaves, RECORD))
    buffers.add(np.int64, own_counts=(team, TILE * STRIDE), own_ordered=(team, BINS + SPARE_CELLS))
    buffers.add(np.uint8, own_active=(team, padded(width)), own_quads=(team, padded(tiles)))
    buffers.add(np.int32, **dict.fromkeys(("own_merits", "own_keys", "own_ranks"), (team, 2 * BINS)))
    buffers.add(np.int32, new_starts=trees + 1, new_splits=(trees * leaves, 2))
    buffers.add(np.int64, new_sets=(sets, SET_WORDS))
    buffers.add(np.float32, new_values=(trees * leaves, settings.leaf_outputs(shape)))
    buffers.add(np.int32, ordered=(ordered_pairs, 3))
    buffers.add(np.float32, pressures=ordered_pairs)
    buffers.add(np.int64, reach=(ordered_leaves, SET_WORDS))

    buffers.passing = 4 * rows + threads * page_bytes(shape)  # the picks, and pages
    if is_streamed(shape, settings):
        buffers.passing += (threads + 1) * shape.page_rows * (min(width, 64 * leaves) + 20 * shape.outputs)
    if width < shape.columns:
        buffers.passing += screening_bytes(shape, train, threads)
    one_round = settings.round_bytes(shape)
    buffers.model = min(settings.trees * one_round, max(int(settings.model_mib * MIB), one_round))
    return buffers


def _reorder(codes: U8x2, order: list[int]) -> None:
    """codes[:] = codes[order], with room for one column only."""
    for first in range(len(order)):
        if order[first] == first:
            continue
        spare = codes[first].copy()
        place = first
        while order[place] != first:
            source = order[place]
            codes[place] = codes[source]
            order[place] = place
            place = source
        codes[place] = spare
        order[place] = place


class Workspace:
    """Resident rows, and trees grown on them. One tree builder serves whole and streamed data."""

    def __init__(self, shape: Shape, settings: GbdtSettings, allowance: Allowance) -> None:
        self.shape = shape
        self.settings = settings
        self.threads = allowance.threads
        self.peers = allowance.peers
        self.loss = shape.objective.loss(settings.loss)
        buffers = plan(shape, settings, allowance.threads).allocate()
        self._codes = buffers["codes"]
        self._tiles = buffers["tiles"]
        self.valid_start = len(buffers["pairs"])
        self.target = buffers["target"]
        buffers["target"] = self.target.ravel()
        self.state = State(0, self.valid_start // CHUNK, *(buffers[name] for name in State._fields[2:]))
        self._team = Team(1, *(buffers[name] for name in Team._fields[1:]))
        self._exchange = Exchange(allowance.peers, buffers["words"], buffers["reals"])
        self._order = Order(*(buffers[name] for name in Order._fields))
        self._own = [Own(*parts) for parts in zip(*(buffers[f"own_{name}"] for name in Own._fields), strict=True)]
        self._new = Trees(*(buffers[f"new_{name}"] for name in Trees._fields))
        self._boosting = Boosting(
            loss=self.loss,
            seed=allowance.seed,
            row_share=settings.row_share,
            by_gradient=settings.sampling == "gradient",
            column_share=settings.column_share,
            max_step=NO_STEP_LIMIT if self.loss.kind == ROBUST else MAX_STEP,
        )
        self._growth = Growth(
            leaves=settings.leaves,
            max_depth=settings.max_depth,
            by_depth=settings.growth == "depth",
            min_rows=settings.min_leaf_rows,
            l1=settings.l1,
            l2=settings.l2,
            category_rows=settings.category_rows,
            node_share=settings.node_share,
            random_cuts=settings.random_cuts,
            by_direction=settings.leaf_outputs(shape) == 1,
        )

    def load(self, train: Selection, valid: Selection, columns: I32) -> None:
        """Read the codes of the rows whose labels and scores are already in `state`."""
        self.state = self.state._replace(rows=len(train))
        self.state.weight[len(train) : self.valid_start] = 0
        train.codes_into(columns, self._codes, threads=self.threads)
        valid.codes_into(columns, self._codes, at=self.valid_start, threads=self.threads)
        self._arrange(columns)

    def _arrange(self, columns: I32) -> None:
        """Let narrow columns share bytes, make those of a byte neighbours, and build the tiles."""
        rows = self.state.rows
        gaps = summed(self.peers, self._codes[:, :rows].min(axis=1, initial=1) == 0) > 0
        lowest = np.where(gaps | (self.shape.bins[columns] < 2), 0, 1)
        most_values = SHARED_VALUES_A_ROW * self.valid_start * self.settings.row_share / self.settings.leaves
        shared = share_bytes(self.shape.bins[columns] - lowest, int(most_values))
        order = np.concatenate(shared)
        lowest[[places[0] for places in shared if len(places) == 1]] = 0
        _reorder(self._codes, order.tolist())

        self._columns = columns = columns[order]
        starts = byte_starts(shared)
        bins = self.shape.bins[columns]
        self._matrix = Matrix(
            codes=self._codes,
            tiles=self._tiles[: len(starts) // TILE],
            starts=starts,
            lowest=indices(lowest[order]),
            bins=indices(bins),
            offsets=indices(np.append(0, np.cumsum(histogram_cells(bins)))),
            categorical=self.shape.categorical[columns],
            directions=np.zeros_like(columns) if self.shape.directions is None else self.shape.directions[columns],
        )
        self._team = self._team._replace(groups=group_count(len(shared), len(self._own)))
        for_each(self._build_tile, range(len(self._matrix.tiles)), self.threads)

    def _build_tile(self, tile: int) -> None:
        build_tile(self._matrix, tile, self.state.rows, np.empty(TRANSPOSED_ROWS, np.uint8))

    def boost(self, first_round: int, rounds: int) -> tuple[Trees, F64]:
        """New trees, and the summed validation loss before each round and after the last."""
        rates = self.settings.rates(first_round, rounds)
        curve = np.zeros(rounds + 1)
        threads = len(self._own)
        shared = self._boosting, self._growth, self._matrix, self.state, self._team, self._order, self._exchange.link

        def member(thread: int) -> None:
            boost(*shared, self._own[thread], first_round, rates, self._new, curve, thread, threads)

        as_team(member, threads)
        self._exchange.raise_failure()
        self.peers.add(curve)
        trees = first_trees(self._new, rounds * self.settings.trees_a_round(self.shape))
        trees.splits[:, 0] = self._columns[trees.splits[:, 0]]
        return trees, curve
