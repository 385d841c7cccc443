"""Gradient-boosted trees behind the trainer protocol."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from snugfit.trainers.base.arrays import F32, F64, I32, Arrays, F32x2, expect, indices
from snugfit.trainers.base.plan import Plan
from snugfit.trainers.gbdt.joint import common_terms, holds_anywhere
from snugfit.trainers.gbdt.settings import GbdtSettings
from snugfit.trainers.gbdt.stream import Stream
from snugfit.trainers.gbdt.workspace import Workspace, is_streamed, plan, rounds_a_call
from snugfit.trainers.losses import link_offset, margins
from snugfit.trainers.protocol import TRAIN, VALID, Allowance, Fit, Page, Rows, Shape, Traits
from snugfit.trainers.resident import ladder, select
from snugfit.trainers.shapley.nodes import boosted_nodes
from snugfit.trainers.shapley.protocol import Explainer, Linked
from snugfit.trainers.shapley.trees import TreeShapley
from snugfit.trainers.tree.scoring import Trees, add_trees, checked, compact, first_trees, join

# Each setting with its least value, in the order of the harm that lowering it does.
LADDER = (
    ("histograms", 16),
    ("max_columns", 256),
    ("resident_rows", 250_000),
    ("max_columns", 128),
    ("histograms", 4),
    ("model_mib", 2),
    ("resident_rows", 20_000),
    ("max_columns", 32),
    ("resident_rows", 2000),
    ("leaves", 8),
    ("model_mib", 1),
)
# Once it screens or streams at all, a moderate number is as good as the most that fit, and quicker.
FIRST_RUNGS = {"max_columns": 512, "resident_rows": 4_000_000}
# Haste first thins the rows, which costs little while a tree still sees this many, and then raises the rate.
HASTY_ROWS = 50_000
HASTY_ROW_SHARE = 0.1
HASTY_RATE = 0.2
THINNING_STEP = 0.8
RATE_STEP = 1.15
LIGHT_RATE = 0.5  # the most that makes up for fewer rounds
TELLING_SPLITS = 2000  # the first ones show what matters; later ones chase noise


@dataclass
class GbdtPredictor:
    columns: I32
    trees: Trees
    baseline: F32
    offset: F32

    def __call__(self, page: Page) -> F32x2:
        scores = np.repeat(self.baseline[:, None], page.rows, axis=1)
        add_trees(self.trees, page.codes(self.columns), scores)
        return margins(scores, self.offset)

    def explainer(self, background: Page, players: I32) -> Explainer:
        nodes = boosted_nodes(self.trees, len(self.baseline))
        of_scores = TreeShapley(nodes, self.columns, self.baseline, background, players)
        return Linked(of_scores, lambda scores: margins(scores, self.offset), len(self.baseline))

    def column_uses(self) -> F64:
        return np.bincount(self.trees.splits[:TELLING_SPLITS, 0], minlength=len(self.columns)).astype(np.float64)


class Gbdt:
    settings = GbdtSettings
    traits = Traits(
        threaded=True,
        joint=True,
        prunable=True,
        any_loss=True,
        monotone=True,
        size_setting="model_mib",
        rows_setting="resident_rows",
        columns_setting="max_columns",
        free_settings=("histograms",),
        brief={"trees": 40},
        shown={"leaves": "leaves", "learning_rate": "rate"},
    )

    def plan(self, shape: Shape, settings: GbdtSettings, threads: int) -> Plan:
        return plan(shape, settings, threads)

    def rows_held(self, shape: Shape, settings: GbdtSettings) -> int:
        return settings.sample_rows(shape)

    def shrink(self, shape: Shape, settings: GbdtSettings) -> Iterator[GbdtSettings]:
        whole = {
            "histograms": settings.pool_size(),
            "max_columns": shape.columns,
            "resident_rows": settings.sample_rows(shape),
        }
        return ladder(settings, LADDER, whole, FIRST_RUNGS)

    def cost(self, shape: Shape, settings: GbdtSettings) -> float:
        """The factors are nanoseconds, from timings."""
        rows = settings.sample_rows(shape)
        width = settings.width(shape) * settings.column_share
        depth = np.log2(settings.leaves)
        row_passes = rows * (settings.row_share * depth * (0.2 * width + 1.5) + 4)
        searches = settings.leaves * width * (float(shape.bins.mean()) + 40)
        gradients = 3 * rows * shape.outputs
        one_round = (row_passes + searches) * settings.trees_a_round(shape) + gradients
        if is_streamed(shape, settings):
            one_round += shape.rows * (2 * shape.outputs + (0.5 * shape.columns + 20) * settings.learning_rate)
        loading = 2 * shape.rows * width
        return float(1e-9 * (_likely_rounds(shape, settings) * one_round + loading))

    def traffic(self, shape: Shape, settings: GbdtSettings) -> tuple[float, int]:
        """Of a joint fit on the whole shape: about how many sums its peers make, and the bytes of one."""
        sums = _likely_rounds(shape, settings) * settings.trees_a_round(shape) * (settings.leaves + 2)
        return sums, int(16 * settings.width(shape) * shape.bins.mean())

    def hasten(self, shape: Shape, settings: GbdtSettings, factor: float) -> GbdtSettings:
        goal = self.cost(shape, settings) / factor
        least_share = min(1.0, max(HASTY_ROWS / settings.sample_rows(shape), HASTY_ROW_SHARE))
        while self.cost(shape, settings) > goal and settings.row_share > least_share:
            row_share = max(settings.row_share * THINNING_STEP, least_share)
            settings = replace(settings, row_share=row_share, sampling="gradient")
        while self.cost(shape, settings) > goal and settings.learning_rate < HASTY_RATE:
            settings = replace(settings, learning_rate=settings.learning_rate * RATE_STEP)
        return settings

    def lighten(self, settings: GbdtSettings, steps: int | None, share: float) -> GbdtSettings:
        rounds = max(int(share * (steps or settings.trees)), 1)
        rate = max(min(settings.learning_rate / share, LIGHT_RATE), settings.learning_rate)
        return replace(settings, trees=rounds, learning_rate=rate)

    def fit(self, rows: Rows, settings: GbdtSettings, allowance: Allowance) -> Fit:
        shape, settings = common_terms(rows.shape, settings, allowance.peers)
        workspace = Workspace(shape, settings, allowance)
        state = workspace.state
        baseline = shape.objective.baseline(workspace.loss)
        state.scores[:] = baseline[:, None]
        valid = select(rows, VALID)
        valid.labels_into(workspace.target[workspace.valid_start :], state.weight[workspace.valid_start :])
        with contextlib.ExitStack() as stack:
            stream = None
            if is_streamed(shape, settings):
                stream = Stream(rows, valid, workspace, stack.enter_context(rows.row_state()), allowance.seed)
            else:
                train = select(rows, TRAIN)
                train.labels_into(workspace.target, state.weight)
                workspace.load(train, valid, indices(np.random.default_rng(allowance.seed).permutation(shape.columns)))
            parts, curve, hurried = _boost(workspace, stream, allowance)
        arrays = {"baseline": baseline, "offset": link_offset(workspace.loss)}
        del workspace, state, stream  # joining copies the trees, into the room that this frees
        return Fit(arrays | join(parts)._asdict(), np.array(curve), hurried)

    def cut(self, arrays: Arrays, step: int) -> Arrays:
        trees = Trees(*(arrays[name] for name in Trees._fields))
        count = step * len(arrays["baseline"]) // trees.values.shape[1]
        return arrays | first_trees(trees, min(count, len(trees.starts) - 1))._asdict()

    def predictor(self, arrays: Arrays, columns: int, outputs: int) -> GbdtPredictor:
        baseline = expect(arrays["baseline"], np.float32, outputs)
        offset = expect(arrays["offset"], np.float32, 1)
        used, trees = compact(checked(arrays, columns, outputs))
        return GbdtPredictor(used, trees, baseline, offset)


def _likely_rounds(shape: Shape, settings: GbdtSettings) -> float:
    """Rounds until early stopping grow with the rows, and with the classes that a tree serves."""
    if not shape.valid_rows:
        return settings.trees
    needed = 0.15 * shape.rows**0.5 * settings.leaf_outputs(shape) ** 0.5 / settings.learning_rate
    return float(min(settings.trees, needed + settings.rounds_without_gain(shape)))


def _boost(workspace: Workspace, stream: Stream | None, allowance: Allowance) -> tuple[list[Trees], list[float], bool]:
    """Boost until the rounds, the patience, the room or the time run out."""
    shape = workspace.shape
    settings = workspace.settings
    room = plan(shape, settings, 1).model
    last_round = settings.trees if allowance.steps is None else min(settings.trees, allowance.steps)
    validated = holds_anywhere(allowance.peers, shape.valid_rows > 0)
    parts: list[Trees] = []
    curve: list[float] = []
    done = 0
    best_round = 0
    next_draw = 0 if stream else last_round
    streamed_parts = 0  # those that the stream's scores include
    draw_seconds = 0.0
    call_seconds = 0.0
    while not parts or (done < last_round and room >= settings.round_bytes(shape)):  # even 0 rounds give a part
        must_draw = done >= next_draw
        needed_seconds = call_seconds + draw_seconds if must_draw else call_seconds
        if parts and holds_anywhere(allowance.peers, allowance.seconds_left < needed_seconds):
            return parts, curve, True
        if stream and must_draw:
            started = time.monotonic()
            stream.redraw(join(parts[streamed_parts:]) if parts else None)
            next_draw = min(done + stream.rounds_a_draw(done), last_round)
            streamed_parts = len(parts)
            draw_seconds = time.monotonic() - started
        started = time.monotonic()
        rounds = min(rounds_a_call(shape, settings), next_draw - done, room // settings.round_bytes(shape))
        trees, losses = workspace.boost(done, rounds)
        parts.append(trees)
        curve[done:] = losses.tolist()
        if losses.min() < curve[best_round]:
            best_round = done + int(losses.argmin())
        done += rounds
        room -= sum(array.nbytes for array in trees)
        call_seconds = time.monotonic() - started
        if validated and done - best_round >= settings.rounds_without_gain(shape):
            break
    return parts, curve, False
