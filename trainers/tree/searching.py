"""Finds the best splits of one or two new leaves: their histograms, and the search of each column.

`built` is the leaf whose rows are counted. `derived`, unless it is NO_LEAF, is its sibling, whose slot still holds
their parent's histogram. The pool holds this peer's rows alone, so each peer counts the leaf that it has less of.
"""

from typing import NamedTuple

from snugfit.trainers.base.arrays import I64, LANES, f32, i64
from snugfit.trainers.base.draws import mix, uniform
from snugfit.trainers.base.jit import helper, inline
from snugfit.trainers.base.threads import meet
from snugfit.trainers.tree.histogram import accumulate, drain, hessian_of
from snugfit.trainers.tree.leaves import NO_LEAF, ROWS, SLOT, TOTAL, adopt_best
from snugfit.trainers.tree.link import WORDS, Link, add_over_peers
from snugfit.trainers.tree.members import gather_pairs, list_rows
from snugfit.trainers.tree.splitting import COLUMN, GAIN, Limits, cut_at_share, order_categories, ranks_to_set, scan
from snugfit.trainers.tree.team import FIRST_WORD, LAST_WORD, Own, Team
from snugfit.trainers.tree.tiles import Matrix, columns_of


class Growth(NamedTuple):
    leaves: int
    max_depth: int
    by_depth: int
    min_rows: float
    l1: float
    l2: float
    category_rows: float  # a category with fewer rows in a leaf goes with the rare ones
    node_share: float  # of the tree's columns, searched at each node
    random_cuts: int
    by_direction: int  # 0 where the gradient is a projection, whose sign says nothing


@helper
def _count(matrix: Matrix, team: Team, own: Own, tile: int, leaf: int, part: int, threads: int) -> None:
    """Count an equal part of all threads' listed rows, for one tile."""
    quads = i64(own.quads[tile])
    parts = threads // team.groups
    gathered = len(team.gathered) > 0
    pairs = team.gathered if gathered else team.pairs
    rows = 0
    for owner in range(threads):
        rows += team.sizes[owner, leaf]
    low = rows * part // parts
    high = rows * (part + 1) // parts
    for owner in range(threads):
        base = team.shares[owner, FIRST_WORD] * LANES
        size = team.sizes[owner, leaf]
        start = base + max(low, 0)
        stop = base + min(high, size)
        if start < stop:
            accumulate(matrix.tiles[tile], team.listed, pairs, gathered, start, stop, quads, own.counts)
        low -= size
        high -= size
    histogram = team.partial[part - 1] if part else team.pool[own.leaves[leaf, SLOT]]
    drain(own.counts, matrix, tile, quads, own.ordered, histogram)


@inline
def _place(leaf: int, sibling: int) -> int:
    """Of a leaf in `found` and in a link's words: the same on every peer."""
    return int(sibling != NO_LEAF and leaf > sibling)


@helper
def _complete(
    matrix: Matrix, team: Team, own: Own, link: Link, tile: int, built: int, derived: int, part: int, parts: int
) -> None:
    """For this thread's columns of a tile: add up the parts, subtract, and write both histograms for any peers."""
    of_built = team.pool[own.leaves[built, SLOT]]
    of_derived = team.pool[own.leaves[max(derived, 0), SLOT]] if derived != NO_LEAF else of_built
    first, last = columns_of(matrix, tile)
    for column in range(first + (last - first) * part // parts, first + (last - first) * (part + 1) // parts):
        if not own.active[column]:
            continue
        start, stop = i64(matrix.offsets[column]), i64(matrix.offsets[column + 1])
        for other in range(parts - 1):
            partial = team.partial[other]
            for cell in range(start, stop):
                of_built[cell] += partial[cell]
        if derived != NO_LEAF:
            for cell in range(start, stop):
                of_derived[cell] -= of_built[cell]
        if link.address:
            for cell in range(start, stop):
                link.words[1 - _place(built, derived), cell] = of_derived[cell]
                link.words[_place(built, derived), cell] = of_built[cell]


@inline
def _exchange(team: Team, own: Own, link: Link, built: int, derived: int, thread: int, threads: int) -> None:
    """Add up the peers' histograms, and the row counts in their last cells."""
    cells = link.words.shape[1]
    leaves = 1 if derived == NO_LEAF else 2
    for turn in range(leaves if thread == 0 else 0):
        leaf, sibling = (derived, built) if turn else (built, derived)
        link.words[_place(leaf, sibling), cells - 1] = own.leaves[leaf, ROWS]
    add_over_peers(link, WORDS, leaves * cells, team.arrivals, thread, threads)
    for turn in range(leaves):
        leaf, sibling = (derived, built) if turn else (built, derived)
        own.leaves[leaf, ROWS] = link.words[_place(leaf, sibling), cells - 1]


@helper
def _search(
    matrix: Matrix,
    growth: Growth,
    units: Limits,
    own: Own,
    histogram: I64,
    leaf: I64,
    first: int,
    last: int,
    seed: int,
    best: I64,
) -> None:
    """Improve `best` by the columns from `first` to `last`."""
    if leaf[ROWS] < 2 * growth.min_rows:
        return
    row_hessian = hessian_of(leaf[TOTAL]) / leaf[ROWS]  # rows are not counted by bin, but estimated from hessians
    limits = Limits(f32(units.l1), f32(units.l2), f32(max(units.min_hessian, (growth.min_rows - 0.5) * row_hessian)))
    smoothing = max(growth.category_rows * row_hessian, 1.0)
    for column in range(first, last):
        if not own.active[column] or uniform(seed, 2 * column) >= growth.node_share:
            continue
        sums, offset = histogram, i64(matrix.offsets[column])
        bins = i64(matrix.bins[column])
        cuts = bins
        if matrix.categorical[column]:
            cuts = order_categories(histogram, offset, bins, smoothing, own.keys, own.ranks, own.ordered)
            sums, offset = own.ordered, 0
        low, high = 0, cuts - 1
        if growth.random_cuts:
            low = cut_at_share(sums, offset, cuts, uniform(seed, 2 * column + 1))
            high = low + 1
        direction = growth.by_direction * matrix.directions[column]
        if scan(sums, offset, low, high, leaf[TOTAL], limits, direction, own.merits, best):
            best[COLUMN] = column
            if matrix.categorical[column]:
                ranks_to_set(own.ranks, bins, best)


@helper
def find_splits(
    matrix: Matrix,
    growth: Growth,
    units: Limits,
    team: Team,
    own: Own,
    link: Link,
    built: int,
    derived: int,
    seed: int,
    thread: int,
    threads: int,
) -> None:
    """Where nothing must be added up between, each tile is searched as soon as it is counted, while it is in cache."""
    first_word, last_word = team.shares[thread, FIRST_WORD], team.shares[thread, LAST_WORD]
    end = list_rows(team.members[built], team.sampled, first_word, last_word, team.listed)
    if len(team.gathered):
        gather_pairs(team.pairs, team.listed, first_word * LANES, end, team.gathered)
    meet(team.arrivals, threads)

    tiles = len(matrix.tiles)
    group = thread % team.groups
    part = thread // team.groups
    parts = threads // team.groups
    leaves = 1 if derived == NO_LEAF else 2
    found = team.found[thread]
    found[0, GAIN], found[1, GAIN] = 0, 0
    at_once = tiles if parts > 1 or link.address else team.groups
    for start in range(0, tiles, at_once):
        stop = min(start + at_once, tiles)
        for tile in range(start + group, stop, team.groups):
            if own.quads[tile]:
                _count(matrix, team, own, tile, built, part, threads)
        if parts > 1:
            meet(team.arrivals, threads)
        for tile in range(start + group, stop, team.groups):
            _complete(matrix, team, own, link, tile, built, derived, part, parts)
        if link.address:
            _exchange(team, own, link, built, derived, thread, threads)
        for tile in range(start + group, stop, team.groups):
            low, high = columns_of(matrix, tile)
            first = low + (high - low) * part // parts
            last = low + (high - low) * (part + 1) // parts
            for turn in range(leaves):
                leaf, sibling = (derived, built) if turn else (built, derived)
                place = _place(leaf, sibling)
                histogram = link.words[place] if link.address else team.pool[own.leaves[leaf, SLOT]]
                _search(
                    matrix, growth, units, own, histogram, own.leaves[leaf], first, last, mix(seed, leaf), found[place]
                )
    meet(team.arrivals, threads)
    for turn in range(leaves):
        leaf, sibling = (derived, built) if turn else (built, derived)
        adopt_best(team.found, _place(leaf, sibling), threads, own.leaves[leaf])
