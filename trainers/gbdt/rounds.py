"""Boosting rounds on resident rows. A team of threads runs `boost` together, many rounds a call."""

from typing import NamedTuple

from snugfit.trainers.base.arrays import F32, F64, I64, LANES, U8, F32x2, F64x2, I64x2, f32, i64
from snugfit.trainers.base.draws import mix, uniform
from snugfit.trainers.base.jit import apart, helper, inline, kernel
from snugfit.trainers.base.jit.primitives import load_word
from snugfit.trainers.base.threads import meet
from snugfit.trainers.gbdt.sampling import (
    CHUNK,
    KEPT_HESSIAN,
    KEPT_SIZE,
    LOSS,
    SIZE,
    SIZE_FLOOR,
    choose_columns,
    chunk_total,
    mark_sampled,
    measure,
    pack,
    thin,
)
from snugfit.trainers.losses import Loss, differentiate
from snugfit.trainers.protocol import TRAIN, VALID
from snugfit.trainers.tree.grower import grow
from snugfit.trainers.tree.histogram import gradient_of, hessian_of
from snugfit.trainers.tree.leaves import LEAF, TOTAL
from snugfit.trainers.tree.link import REALS, WORDS, Link, add_over_peers
from snugfit.trainers.tree.members import mark_leaves
from snugfit.trainers.tree.monotone import Order, make_monotone
from snugfit.trainers.tree.scoring import BLOCK, CUT_SHIFT, RULE_SHIFT, Trees, add_values, find_leaves
from snugfit.trainers.tree.searching import Growth
from snugfit.trainers.tree.splitting import COLUMN, CUT, IN_SET, RULE, SET, SET_WORDS, Limits
from snugfit.trainers.tree.team import FIRST_WORD, LAST_WORD, OWN_TOTAL, Own, Team
from snugfit.trainers.tree.tiles import Matrix

HEADROOM = 2.0**30  # what the packed gradients' sizes add up to; rounding adds at most the row count
MIN_HESSIAN = 1e-3
MOST_L2 = 1e11  # in packed units: keeps a split's merit within float32
ROW_DRAWS, ROUNDING_DRAWS, COLUMN_DRAWS, NODE_DRAWS = range(1, 5)  # the uses of one tree's seed
MAX_STEP = 8.0  # for log-odds and log links, where a leaf of surprising rows would otherwise explode


class Boosting(NamedTuple):
    loss: Loss
    seed: int
    row_share: float
    by_gradient: int
    column_share: float
    max_step: float


class State(NamedTuple):
    """Training rows come first and validation rows after, each padded to whole chunks with weight 0."""

    rows: int  # training rows in use
    valid_chunk: int  # the first chunk of validation rows
    target: F32  # [rows * loss.width]
    weight: F32
    scores: F32x2
    gradient: F32x2
    hessian: F32x2
    projected: F32x2  # [2, rows]: for vector leaves, the one gradient and hessian that shape the tree
    leaves: U8
    sums: F64x2  # [4, chunks]


@inline
def _share(first: int, last: int, thread: int, threads: int) -> tuple[int, int]:
    return first + (last - first) * thread // threads, first + (last - first) * (thread + 1) // threads


@inline
def _training_chunks(state: State) -> int:
    return (state.rows + CHUNK - 1) // CHUNK


@inline
def _own_chunks(state: State, part: int, thread: int, threads: int) -> tuple[int, int]:
    """This thread's chunks of the TRAIN or of the VALID rows."""
    first, last = (state.valid_chunk, state.sums.shape[1]) if part == VALID else (0, _training_chunks(state))
    return _share(first, last, thread, threads)


@inline
def _leaf_value(gradient: float, hessian: float, growth: Growth, max_step: float) -> float:
    step = min(max(abs(gradient) - growth.l1, 0.0) / (hessian + growth.l2 + MIN_HESSIAN), max_step)
    return -step if gradient > 0 else step


@helper
def _project(state: State, start: int, stop: int, seed: int) -> None:
    """One random direction in the space of the outputs."""
    gradient, hessian = state.projected[0], state.projected[1]
    for i in range(start, stop):
        gradient[i], hessian[i] = 0, 0
    for k in range(len(state.scores)):
        factor = f32(3.46) * (uniform(seed, k) - f32(0.5))  # the root of 12, for a variance of 1
        for i in range(start, stop):
            gradient[i] += factor * state.gradient[k, i]
            hessian[i] += state.hessian[k, i]


@helper
def _sample_rows(
    boosting: Boosting,
    state: State,
    team: Team,
    link: Link,
    gradient: F32,
    hessian: F32,
    root: I64,
    seed: int,
    thread: int,
    threads: int,
) -> tuple[float, float]:
    """Sample and pack this thread's rows. Returns the integers that a gradient and a hessian of 1 become."""
    sums, chunks = state.sums, _training_chunks(state)
    first, last = _share(0, chunks, thread, threads)
    seed = mix(seed, link.rank)
    slope, base = 0.0, boosting.row_share
    if boosting.row_share < 1 and boosting.by_gradient:
        for chunk in range(first, last):
            sums[SIZE, chunk] = measure(gradient, hessian, chunk * CHUNK, (chunk + 1) * CHUNK)[0]
        meet(team.arrivals, threads)
        mean = chunk_total(sums, SIZE, 0, chunks) / state.rows + 1e-20
        slope, base = base / (1 + SIZE_FLOOR) / mean, base * SIZE_FLOOR / (1 + SIZE_FLOOR)
    for chunk in range(first, last):
        start, stop = chunk * CHUNK, (chunk + 1) * CHUNK
        if boosting.row_share < 1:
            thin(gradient, hessian, start, stop, f32(slope), f32(base), mix(seed, ROW_DRAWS))
        sums[KEPT_SIZE, chunk], sums[KEPT_HESSIAN, chunk] = measure(gradient, hessian, start, stop)
    meet(team.arrivals, threads)
    size = chunk_total(sums, KEPT_SIZE, 0, chunks)
    mass = chunk_total(sums, KEPT_HESSIAN, 0, chunks)
    if link.address:
        if thread == 0:
            link.reals[0], link.reals[1] = size, mass
        add_over_peers(link, REALS, 2, team.arrivals, thread, threads)
        size, mass = link.reals[0], link.reals[1]
    scales = f32(HEADROOM / (size + 1e-12)), f32(HEADROOM / (mass + 1e-12))

    total, rows = 0, 0
    for start in range(first * CHUNK, last * CHUNK, CHUNK):
        total += pack(gradient, hessian, start, scales, mix(seed, ROUNDING_DRAWS), team.pairs)
        rows += mark_sampled(hessian, start, state.leaves, team.sampled)
    team.shares[thread, FIRST_WORD] = first * CHUNK // LANES
    team.shares[thread, LAST_WORD] = last * CHUNK // LANES
    team.shares[thread, OWN_TOTAL] = total
    team.sizes[thread, 0] = rows
    meet(team.arrivals, threads)
    root[TOTAL] = 0
    for owner in range(threads):
        root[TOTAL] += team.shares[owner, OWN_TOTAL]
    if link.address:
        if thread == 0:
            link.words[0, 0] = root[TOTAL]
        add_over_peers(link, WORDS, 1, team.arrivals, thread, threads)
        root[TOTAL] = link.words[0, 0]
    return scales


@helper
def _record(own: Own, leaves: int, trees: Trees, tree: int, sets: int) -> int:
    """Store the splits of a grown tree. Returns how many category sets are now stored."""
    first = trees.starts[tree]
    trees.starts[tree + 1] = first + leaves - 1
    for s in range(leaves - 1):
        split, cut = own.history[s], own.history[s, CUT]
        if split[RULE] == IN_SET:
            for word in range(SET_WORDS):
                trees.sets[sets, word] = split[SET + word]
            cut, sets = sets, sets + 1
        trees.splits[first + s, 0] = split[COLUMN]
        trees.splits[first + s, 1] = split[LEAF] | split[RULE] << RULE_SHIFT | cut << CUT_SHIFT
    return sets


@apart
def _sum_leaves(state: State, leaves: int, sums: F64, thread: int, threads: int) -> None:
    """The gradient and hessian of each output in each leaf. Threads take whole outputs, to keep the order of adds."""
    first, last = _share(0, len(state.scores), thread, threads)
    for k in range(first, last):
        own = sums[2 * leaves * k :]
        for at in range(2 * leaves):
            own[at] = 0
        gradient, hessian = state.gradient[k], state.hessian[k]
        for start in range(0, state.rows, 8):  # the rows that pad a chunk have weight 0
            eight_leaves = i64(load_word(state.leaves, start))  # one load, since each waits for the stores before it
            for step in range(8):
                at = 2 * (eight_leaves >> 8 * step & 255)
                own[at] += gradient[start + step]
                own[at + 1] += hessian[start + step]


@helper
def _fit_vector_leaves(sums: F64, growth: Growth, values: F32x2, rate: float, max_step: float) -> None:
    for k in range(values.shape[1]):
        for leaf in range(len(values)):
            at = 2 * (len(values) * k + leaf)
            values[leaf, k] = rate * _leaf_value(sums[at], sums[at + 1], growth, max_step)


@helper
def _update(state: State, matrix: Matrix, trees: Trees, tree: int, thread: int, threads: int) -> None:
    """Add a tree's values to this thread's scores. The leaves of training rows are known by now."""
    for part in range(TRAIN, VALID + 1):
        first, last = _own_chunks(state, part, thread, threads)
        for start in range(first * CHUNK, last * CHUNK, BLOCK):
            stop = min(start + BLOCK, last * CHUNK)
            if part == VALID:
                find_leaves(trees, tree, matrix.codes, start, stop, state.leaves)
            add_values(trees, tree, state.leaves, start, stop, state.scores)


@inline
def _differentiate_rows(
    boosting: Boosting, state: State, first_part: int, vector: bool, round_number: int, thread: int, threads: int
) -> None:
    """The losses and derivatives of this thread's rows: from TRAIN on for all, or from VALID on for those alone."""
    for part in range(first_part, VALID + 1):
        first, last = _own_chunks(state, part, thread, threads)
        for chunk in range(first, last):
            start, stop = chunk * CHUNK, (chunk + 1) * CHUNK
            state.sums[LOSS, chunk] = differentiate(
                boosting.loss, state.scores, state.target, state.weight, start, stop, state.gradient, state.hessian
            )
            if vector and part == TRAIN:
                _project(state, start, stop, mix(~boosting.seed, round_number))


@inline
def _packed_limits(growth: Growth, scales: tuple[float, float]) -> Limits:
    l2 = min((growth.l2 + MIN_HESSIAN) * scales[1], MOST_L2)
    return Limits(growth.l1 * scales[0], l2, max(MIN_HESSIAN * scales[1], 1.0))


@inline
def _fit_leaves(
    leaves: I64x2, scales: tuple[float, float], growth: Growth, values: F32x2, rate: float, max_step: float
) -> None:
    for leaf in range(len(values)):
        pair = leaves[leaf, TOTAL]
        gradient, hessian = gradient_of(pair) / scales[0], hessian_of(pair) / scales[1]
        values[leaf, 0] = rate * _leaf_value(gradient, hessian, growth, max_step)


@kernel
def boost(
    boosting: Boosting,
    growth: Growth,
    matrix: Matrix,
    state: State,
    team: Team,
    order: Order,
    link: Link,
    own: Own,
    first_round: int,
    rates: F64,
    trees: Trees,
    curve: F64,
    thread: int,
    threads: int,
) -> None:
    """Grow a round of trees for each rate. `curve` gets the validation loss before each, and after the last.

    A large helper is called in one place only, since each further call would be compiled anew.
    """
    vector = trees.values.shape[1] > 1
    trees_a_round = 1 if vector else len(state.scores)
    tree, sets = 0, 0
    for turn in range(rates.size + 1):
        round_number, finished = first_round + turn, turn == rates.size
        _differentiate_rows(boosting, state, VALID if finished else TRAIN, vector, round_number, thread, threads)
        meet(team.arrivals, threads)
        if thread == 0:
            curve[turn] = chunk_total(state.sums, LOSS, state.valid_chunk, state.sums.shape[1])
        if finished:
            break
        for output in range(trees_a_round):
            seed = mix(mix(boosting.seed, round_number), output)
            gradient = state.projected[0] if vector else state.gradient[output]
            hessian = state.projected[1] if vector else state.hessian[output]
            root = own.leaves[0]
            scales = _sample_rows(boosting, state, team, link, gradient, hessian, root, seed, thread, threads)
            choose_columns(matrix, boosting.column_share, mix(seed, COLUMN_DRAWS), own)
            units = _packed_limits(growth, scales)
            leaves = grow(matrix, growth, units, team, own, link, mix(seed, NODE_DRAWS), thread, threads)
            first_word, last_word = team.shares[thread, FIRST_WORD], team.shares[thread, LAST_WORD]
            mark_leaves(team.members, leaves, first_word, last_word, state.leaves)

            if vector:
                meet(team.arrivals, threads)
                _sum_leaves(state, leaves, link.reals, thread, threads)
                if link.address:
                    add_over_peers(link, REALS, 2 * leaves * len(state.scores), team.arrivals, thread, threads)
                meet(team.arrivals, threads)
            if thread == 0:
                values = trees.values[trees.starts[tree] + tree :][:leaves]
                sets = _record(own, leaves, trees, tree, sets)
                if vector:
                    _fit_vector_leaves(link.reals, growth, values, rates[turn], boosting.max_step)
                else:
                    _fit_leaves(own.leaves, scales, growth, values, rates[turn], boosting.max_step)
                if len(order.reach):
                    make_monotone(own.history, own.leaves, matrix.directions, order, values)
            meet(team.arrivals, threads)
            _update(state, matrix, trees, tree, thread, threads)
            tree += 1
