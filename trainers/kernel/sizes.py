"""How large each part of a fit is, and from that its memory and its time."""

from dataclasses import dataclass

import numpy as np

from snugfit.trainers.base.arrays import BINS
from snugfit.trainers.base.plan import MIB, Plan
from snugfit.trainers.gbdt.screening import screening_bytes
from snugfit.trainers.kernel.algebra import inverting_bytes
from snugfit.trainers.kernel.axes import SEGMENTS
from snugfit.trainers.kernel.cells import OVERLAP, Layout
from snugfit.trainers.kernel.low_rank import CHUNK_ROWS
from snugfit.trainers.kernel.model import CHUNK_CELLS
from snugfit.trainers.kernel.settings import MOST_RESIDENT, KernelSettings
from snugfit.trainers.protocol import Shape
from snugfit.trainers.resident import page_bytes, row_capacity

JUDGED_ROWS = 8192  # enough to weigh the two processes and to fit the link
LEAST_ROWS = 100  # are resident, however small the model must be


@dataclass(frozen=True)
class Sizes:
    shape: Shape
    settings: KernelSettings

    @property
    def warped(self) -> int:
        return min(self.shape.columns, self.settings.max_columns)

    @property
    def inputs(self) -> int:
        """At most: which columns are the strongest is not yet known."""
        return self.warped + min(self.warped, int(np.count_nonzero(self.shape.categorical | self.shape.gaps)))

    @property
    def _axes_bytes(self) -> int:
        categories = min(self.warped, int(np.count_nonzero(self.shape.categorical)))
        return 4 * self.warped * (self.warped + 2 * SEGMENTS + 8) + 4 * BINS * categories

    def _rows_within_model(self, overlap: float) -> int:
        row = 2 * self.inputs + overlap * (2 + 4 * self.shape.outputs)
        return max(int((self.settings.model_mib * MIB - self._axes_bytes) / row), LEAST_ROWS)

    @property
    def _capacity(self) -> int:
        return min(row_capacity(self.shape, self.settings.resident_rows), MOST_RESIDENT)

    @property
    def exact(self) -> bool:
        return self.shape.rows <= min(self.settings.exact_rows, self._capacity, self._rows_within_model(1))

    @property
    def rank(self) -> int:
        return min(self.settings.rank, self.shape.rows, self._rows_within_model(1) // 2)

    @property
    def resident(self) -> int:
        rows = self._capacity
        if self.exact or not self.settings.cell_rows:
            return rows
        return min(rows, max(self._rows_within_model(OVERLAP) - self.rank, self.rank))

    @property
    def layout(self) -> Layout:
        if self.exact:
            return Layout(1, self.shape.rows)
        if not self.settings.cell_rows:
            return Layout(0, 0)
        return Layout.of(self.resident, self.settings.cell_rows)

    @property
    def _block(self) -> int:
        return min(self.settings.block_rows, self.resident)

    def plan(self) -> Plan:
        shape = self.shape
        rows = self.resident
        layout = self.layout
        plan = Plan()
        # A window of rows may fall short of its capacity, and then have half as many cells that are twice as large.
        members = layout.members if self.exact else min(rows, int(OVERLAP * self.settings.cell_rows))
        plan.add(np.float64, room=max(members**2, self._block**2, self.rank * (self.rank + CHUNK_ROWS)))

        sample = 4 * rows * (3 * self.inputs + 2 * shape.outputs + 12)  # as inputs, as heights and as points
        parameters = 8 * 14 * (self.inputs + self.warped * (self.warped + SEGMENTS))
        tuning = parameters + 8 * self._block * (self._block + 4 * self.inputs + 4 * shape.outputs)
        streaming = 8 * self.rank * (self.rank + CHUNK_ROWS + 4 * shape.outputs)
        solving = members * (4 * self.inputs + 40 * shape.outputs)
        linking = 48 * min(rows, JUDGED_ROWS) * shape.outputs
        reading = page_bytes(shape) + 20 * CHUNK_CELLS + 32 * shape.page_rows * shape.outputs
        if shape.columns > self.warped:
            reading += screening_bytes(shape, rows, threads=1)
        inverting = inverting_bytes(max(members, self._block, self.rank))
        plan.passing = sample + inverting + max(tuning, streaming, solving, linking, reading)

        plan.model = self._axes_bytes + self.rank * (2 * self.inputs + 4 * shape.outputs)
        if layout.cells:
            overlap = 1 if self.exact else OVERLAP
            plan.model += 2 * self.inputs * rows + layout.cells * (4 * self.warped + 8)
            plan.model += int(overlap * (rows + layout.cells)) * (2 + 4 * shape.outputs)
        return plan

    # The constants below are nanoseconds, as measured.

    @property
    def _pair(self) -> float:
        """One covariance, and its use."""
        return 0.6 + 0.035 * self.inputs + 0.1 * self.shape.outputs

    def cell_seconds(self) -> float:
        members = self.layout.members
        return 1e-9 * (0.027 * members**3 + (self._pair + 4) * members**2 + self.resident * (15 + 1.2 * self.inputs))

    def seconds(self) -> float:
        shape = self.shape
        layout = self.layout
        block = self._block
        step = 8e5 + 0.06 * block**3 + 8 * self._pair * block**2 + self.resident * (6 + 0.3 * self.inputs)
        total = self.settings.steps * step + 3 * shape.rows * shape.columns
        total += 2 * shape.valid_rows * self._pair * (layout.members + self.rank)
        if not self.exact:
            passing_rows = shape.rows + 2 * min(self.resident, JUDGED_ROWS)
            total += passing_rows * self.rank * (self._pair + 1 + 0.03 * self.rank)
        return 1e-9 * total + layout.cells * self.cell_seconds()
