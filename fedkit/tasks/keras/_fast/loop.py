"""`PlainTrainer.train` as one graph: for each job, for each epoch, for each batch, one step."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import optree
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from fedkit.data.examples import Examples
from fedkit.jobs import Fit, Fitted, Model, Vector, read_only
from fedkit.tasks.keras._fast.calls import Kind, Room, packed
from fedkit.tasks.keras._fast.graphs import Traced
from fedkit.tasks.keras._fast.lowering.products import settled
from fedkit.tasks.keras._fast.replicas import Program, program
from fedkit.tasks.keras._fast.steps import Steps
from fedkit.tasks.keras._fast.tracing import repeat, rounded_up, spec_of, when, with_xla
from fedkit.tasks.keras._fast.twin import Twin
from fedkit.tasks.keras.plain import Plan
from fedkit.tasks.keras.pool import Pool

type Programs = dict[tuple[Room, bool], Program]
"""By the size of a call, and by whether it stays in XLA."""

# With more false rows than this for each real one, short batches are quicker outside XLA.
_MOST_PADDING = 3
# Each new penalty adds one, with its compiled code.
_MOST_KINDS = 32


class Layout(NamedTuple):
    """What the clients' sizes decide of the compiled code."""

    room: Room
    all_full: bool
    mostly_full: bool

    @classmethod
    def of(cls, model: Model, sizes: Vector, work: Vector, batch_size: int | None) -> Layout:
        empty = (-sizes % (batch_size or 1)).sum()
        room = Room.needed(model, int(work.max()), int(sizes.max()))
        return cls(room, bool(empty == 0), bool(empty <= _MOST_PADDING * sizes.sum()))


class _Job(NamedTuple):
    """The tensors that each step of a job reads."""

    data: Sequence[tf.Tensor]
    per_example: Mapping[str, tf.Tensor]
    orders: tf.Tensor
    first_row: tf.Tensor
    told: Mapping[str, tf.Tensor]

    def arrays(self, rows: tf.Tensor) -> list[tf.Tensor]:
        """The arguments of a step on these of the client's rows."""
        batch = [tf.gather(array, self.first_row + rows) for array in self.data]
        return [
            *batch,
            *(tf.gather(a, rows) for a in optree.tree_leaves(self.per_example)),
            *optree.tree_leaves(self.told),
        ]


class TrainingLoop:
    """Trains jobs on any data shaped like `sample`. Each kind of job is compiled once, whatever the clients' sizes."""

    def __init__(self, twin: Twin, sample: Examples, batch_size: int | None) -> None:
        self._twin, self._sample, self._batch_size = twin, sample, batch_size
        self._plain = twin.plain
        self._flats = [flat for flat in twin.plain.variables.flats if sum(flat.sizes)]
        self.plain_steps = Steps(twin, sample, batch_size, Kind(), None)
        self._kinds: dict[Kind, tuple[Steps, Programs]] = {Kind(): (self.plain_steps, {})}

    def train(self, kind: Kind, call: Sequence[Plan], pool: Pool, layout: Layout) -> list[Fitted]:
        room = layout.room
        if (rows := call[0].order.size) > room.rows:  # A strategy asked for many steps, and that job is alone.
            room = room._replace(rows=2 ** rows.bit_length())
        room = room._replace(jobs=1) if kind.penalty else room._replace(client_rows=0)
        inputs = packed(kind, call, pool, room)
        steps, programs = self._traced(kind, call[0].fit)
        if (key := (room, self.stays_in_xla(steps, layout))) not in programs:
            with self._twin.at_work():
                if key not in programs:
                    programs[key] = self._program(steps, *key, inputs)
        losses, *tables = programs[key](*optree.tree_leaves(inputs))
        vectors = [read_only(tables.pop(0)) if start.size else [start] * len(call) for start in call[0].fit.start]
        return list(map(Fitted, map(Model, *vectors, strict=True), losses.ravel().tolist(), strict=True))

    def stays_in_xla(self, steps: Steps, layout: Layout) -> bool:
        """Whether these clients can be trained without ever leaving XLA, which small jobs gain most from."""
        return steps.full is not None and (layout.mostly_full if steps.paddable else layout.all_full)

    def _traced(self, kind: Kind, fit: Fit) -> tuple[Steps, Programs]:
        def known() -> tuple[Steps, Programs] | None:
            found = self._kinds.get(kind)
            return found if found and found[0].suit(fit) else None

        if found := known():
            return found
        with self._twin.at_work():
            found = known() or (Steps(self._twin, self._sample, self._batch_size, kind, fit), {})
            self._kinds[kind] = found
            if len(self._kinds) > _MOST_KINDS:
                del self._kinds[next(other for other in self._kinds if other.penalty)]
            return found

    def _program(self, steps: Steps, room: Room, in_xla: bool, inputs: dict[str, Any]) -> Program:
        of_any_length = [spec_of(array, None) for array in inputs["data"]]
        specs, structure = optree.tree_flatten(optree.tree_map(spec_of, inputs) | {"data": of_any_length})
        call = partial(self._call, steps, room, in_xla)
        return program(lambda *all: call(**structure.unflatten(all)), specs, self._twin)

    def _call(self, steps: Steps, room: Room, in_xla: bool, jobs: tf.Tensor, **inputs: Any) -> list[tf.Tensor]:
        """The losses, and each kind of vector that the model has, with a line for each job."""
        compiled = with_xla if in_xla else lambda function: function
        if room.jobs == 1:  # A table would copy a large model once more, and zero it first.
            loss = compiled(partial(self._train_job, steps, in_xla, 0))(**inputs)
            return [loss, *(flat.read()[None] for flat in self._flats)]
        tables, used = compiled(partial(self._train_jobs, steps, room, in_xla))(jobs, **inputs), tf.range(jobs)
        return [tf.gather(table, used) for table in tables]

    def _train_jobs(self, steps: Steps, room: Room, in_xla: bool, jobs: tf.Tensor, **inputs: Any) -> list[tf.Tensor]:
        places = room.jobs if in_xla else jobs

        def train_and_keep(index: tf.Tensor, *tables: tf.Tensor) -> list[tf.Tensor]:
            loss = self._train_job(steps, in_xla, index, **inputs)
            lines = [[loss[None]], *(flat.parts() for flat in self._flats)]
            return list(map(partial(_with_line, in_xla, index), tables, lines, strict=True))

        empty = [tf.zeros([places, sum(flat.sizes)], flat.dtype) for flat in self._flats]
        return repeat(jobs, train_and_keep, tf.zeros([places, 1], tf.float64), *empty)

    def _train_job(
        self,
        steps: Steps,
        in_xla: bool,
        index: tf.Tensor,
        by_job: Mapping[str, tf.Tensor],
        orders: tf.Tensor,
        per_example: Mapping[str, tf.Tensor],
        extra: Mapping[str, tf.Tensor],
        data: Sequence[tf.Tensor],
    ) -> tf.Tensor:
        """Leaves its result in the model's variables, and returns its mean loss."""
        line = {name: tf.gather(lines, index) for name, lines in by_job.items() if name != "weights"}
        # With more than eight operations ready at once, XLA wakes another thread, which costs a small job a tenth.
        plan, epoch = (settled(line["plans"]), self._full_batches) if in_xla else (line["plans"], self._epoch)
        slot, first, work, first_row, size, seed, steps_before = tf.unstack(plan)
        (rate, proximal), weights = tf.unstack(line["rates"]), tf.gather(by_job["weights"], slot)
        self._plain.begin((weights, line.get("statistics"), line.get("personal")), seed, rate, steps_before)
        steps.scratch.reset(seed)
        offered = {"proximal": proximal, "anchor": line.get("anchors", weights), "inputs": extra}
        offered["correction"] = line.get("corrections")
        job = _Job(data, per_example, orders, first_row, {name: offered[name] for name in steps.told})

        def train_epoch(n: tf.Tensor, total_loss: tf.Tensor) -> list[tf.Tensor]:
            rows = tf.minimum(size, work - n * size)
            self._twin.step.reset()
            epoch(steps, job, first + n * size, rows)
            return [total_loss + tf.cast(self._twin.step.loss(), tf.float64) * tf.cast(rows, tf.float64)]

        (total_loss,) = repeat(rounded_up(work, size), train_epoch, tf.zeros((), tf.float64))
        self._plain.optimizers.finish()
        return total_loss / tf.cast(work, tf.float64)

    def _epoch(self, steps: Steps, job: _Job, first: tf.Tensor, size: tf.Tensor) -> None:
        """Full batches go to XLA, if it can run the model, and the rest through an ordinary graph."""
        batch, done = self._batch_size or size, 0
        if steps.full is not None:
            done = size // batch * batch
            when(done > 0, lambda: with_xla(partial(self._full_batches, steps))(job, first, done))

        def step(n: tf.Tensor) -> None:
            rows = job.orders[first + done + n * batch : first + tf.minimum(done + (n + 1) * batch, size)]
            self._take(steps.any_size, job.arrays(rows))

        repeat(rounded_up(size - done, batch), step)

    def _full_batches(self, steps: Steps, job: _Job, first: tf.Tensor, size: tf.Tensor) -> None:
        """A short last batch is filled up with its own last row."""
        batch = self._batch_size

        def step(n: tf.Tensor) -> None:
            rows = tf.gather(job.orders, first + tf.minimum(n * batch + tf.range(batch), size - 1))
            self._take(steps.full, [*job.arrays(rows), tf.minimum(size - n * batch, batch)])

        repeat(rounded_up(size, batch), step)

    def _take(self, step: Traced, arrays: Sequence[tf.Tensor]) -> None:
        self._plain.optimizers.until_taken(partial(step, *arrays))


def _with_line(in_xla: bool, index: tf.Tensor, table: tf.Tensor, parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """The table with these parts side by side in one line. XLA would take ten times as long to join them first."""
    if not in_xla:
        return tf.tensor_scatter_nd_update(table, [[index]], tf.concat(parts, 0)[None])
    first = 0
    for part in parts:
        table = xla.dynamic_update_slice(table, part[None], [index, first])
        first += part.shape[0]
    return table
