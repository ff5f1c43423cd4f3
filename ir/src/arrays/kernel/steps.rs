//! The schedule for several steps of a stencil in one pass over memory.
//!
//! A block takes a tile, and each thread keeps a patch of it in registers. At each step, threads show each other the
//! edges of their patches through shared memory. The tile's own edges have no true neighbours, so each step spoils a
//! little more of its rim. Tiles overlap by that much, and only their middles are stored.

use hashbrown::HashMap;

use super::items::{Inputs, Row};
use super::{Kernel, element, shared_array};
use crate::arrays::parts::{scalar_reference, unsigned};
use crate::arrays::plan::{Patches, Step};
use crate::{BinaryOp, Builder, CacheHint, Register, Scalar, Value};

/// A position in a thread's patch, or near it.
type Cell = [i64; 2];

/// Where a thread's patch is. Each pair is for the two axes.
struct Patch {
    cells: Vec<Cell>,
    /// The indices of its first cell in the region, which it may be outside.
    corner: [Value; 2],
    /// The first line of cells that it stores, and how many.
    kept: [(Value, Value); 2],
}

/// The memory from the first element of the region or its border to the last, all of which is safe to load.
struct Memory {
    /// Its start in the array that is read, and in the one that has the border of every other step.
    starts: [Value; 2],
    /// The offsets from there of the patch's first cell and of the last element, both unsigned.
    corner: Value,
    last: Value,
}

impl Kernel<'_> {
    pub(super) fn steps(&self, builder: &mut Builder, patches: Patches) {
        let (stage, thread) = (&self.stages[0], self.thread(builder));
        let (row, patch) = (self.row(builder, thread), self.patch(builder, patches));
        let memory = self.memory(builder, patches, &patch);
        let start = |&cell: &Cell| {
            // A cell that is far outside takes any element.
            let offset = self.offset_of(builder, &memory, cell);
            let offset = builder.min(offset, memory.last);
            let value = load(builder, memory.starts[0], offset);
            (builder.variable(value), self.fixed_inputs(builder, &row, &patch, cell))
        };
        let (slots, fixed): (Vec<_>, Vec<_>) = patch.cells.iter().map(start).unzip();
        let border = self.border(builder, patches, &patch, &memory);

        let [zero, one] = [0, 1].map(|number| self.number(builder, number));
        builder.for_range(zero, self.span, one, |builder, step| {
            let old: Vec<_> = slots.iter().map(|&slot| builder.get(slot)).collect();
            let known = self.exchange(builder, patches, &patch.cells, &old);
            for ((cell, &slot), mut inputs) in patch.cells.iter().zip(&slots).zip(fixed) {
                for (operand, [y, x]) in self.shifts() {
                    inputs[operand] = vec![known[&[cell[0] + y, cell[1] + x]]];
                }
                let result = self.compute(builder, stage, &row, &inputs, 1)[0];
                let new = builder.extract(result, 0);
                builder.set(slot, new);
            }
            // The border is loaded again, which costs the many threads without one no registers.
            let has_border = builder.cast(border, Scalar::Bool);
            builder.when(has_border, |builder| {
                let parity = builder.binary_with(BinaryOp::And, step, 1);
                let is_odd = builder.cast(parity, Scalar::Bool);
                let start = builder.select(is_odd, memory.starts[0], memory.starts[1]);
                // A zero that comes from the step keeps the offsets and bits from being worked out before the loop.
                let none = builder.binary_with(BinaryOp::Shr, step, 16);
                let none = builder.cast(none, builder.scalar_type(memory.corner));
                let memory = Memory { corner: builder.add(memory.corner, none), ..memory };
                let none = builder.cast(none, Scalar::U32);
                let border = builder.add(border, none);
                for (nth, (&cell, &slot)) in patch.cells.iter().zip(&slots).enumerate() {
                    let bit = builder.binary_with(BinaryOp::And, border, 1 << nth);
                    let is_border = builder.cast(bit, Scalar::Bool);
                    builder.when(is_border, |builder| {
                        let offset = self.offset_of(builder, &memory, cell);
                        let value = load(builder, start, offset);
                        builder.set(slot, value);
                    });
                }
            });
        });

        let valid = builder.bool(true);
        let corner = Row { offsets: self.item(builder, stage, &row, &patch.corner, 1, valid).offsets, ..row };
        for (cell, slot) in patch.cells.iter().zip(slots) {
            let indices = cell.map(|index| self.number(builder, index));
            let [y, x] = [0, 1].map(|axis| is_among(builder, indices[axis], patch.kept[axis]));
            let (valid, value) = (builder.and(y, x), builder.get(slot));
            let (item, result) = (self.item(builder, stage, &corner, &indices, 1, valid), builder.tuple(vec![value]));
            builder.when(valid, |builder| self.store(builder, stage, &item, &[result]));
        }
    }

    /// The operands that are views of the region, with their shifts.
    fn shifts(&self) -> impl Iterator<Item = (usize, Cell)> {
        self.operands.iter().enumerate().filter_map(|(at, operand)| match operand.access.step {
            Step::Shifted(shift) => Some((at, shift.map(i64::from))),
            _ => None,
        })
    }

    fn extent(&self, axis: usize) -> Value {
        self.stages[0].inner.axes[axis].extent
    }

    fn patch(&self, builder: &mut Builder, patches: Patches) -> Patch {
        let (block, thread) = (self.register(builder, Register::BlockIdx(0)), self.thread(builder));
        let (tile, across) = (self.stages[0].inner.locate(builder, 2, block), patches.threads[1]);
        let seat = [(BinaryOp::Shr, across.ilog2().into()), (BinaryOp::And, i64::from(across) - 1)];
        let seat = seat.map(|(op, by)| builder.binary_with(op, thread, by));
        let [y, x] = [0, 1].map(|axis| {
            let [before, after] = patches.reach[axis].map(i64::from);
            let [rim, rims] = [before, before + after].map(|reach| builder.times(self.span, reach));
            let side = self.number(builder, patches.side(axis) as i64);
            let (middle, own) = (builder.sub(side, rims), builder.times(seat[axis], patches.shape[axis].into()));
            let (start, first) = (builder.mul(tile[axis], middle), builder.sub(rim, own));
            let left = builder.sub(self.extent(axis), start);
            (builder.sub(start, first), (first, builder.min(middle, left)))
        });
        let [height, width] = patches.shape.map(i64::from);
        let cells = (0..height).flat_map(|y| (0..width).map(move |x| [y, x])).collect();
        Patch { cells, corner: [y.0, x.0], kept: [y.1, x.1] }
    }

    /// The corners of the border may be in no operand, and so outside the array.
    fn memory(&self, builder: &mut Builder, patches: Patches, patch: &Patch) -> Memory {
        let all = || self.shifts().map(|(_, shift)| shift).chain([[0; 2]]);
        let (first, last) = (all().min().unwrap_or_default(), all().max().unwrap_or_default());
        let start = |builder: &mut Builder, (operand, shift): (usize, Cell)| {
            let back = [0, 1].map(|axis| self.number(builder, first[axis] - shift[axis]));
            let (base, back) = (self.operands[operand].base.expect("it is in memory"), self.distance(builder, back));
            let ty = builder.view_type(base).element.as_scalar().expect("the region holds scalars");
            let back = builder.cast(back, Scalar::I64);
            builder.reference(base, back, scalar_reference(ty))
        };
        let source = start(builder, self.shifts().next().expect("a stencil has neighbours"));
        let other = if patches.alternates { start(builder, (self.operands.len() - 1, [0; 2])) } else { source };
        let corner = [0, 1].map(|axis| builder.plus(patch.corner[axis], -first[axis]));
        let last = [0, 1].map(|axis| builder.plus(self.extent(axis), last[axis] - first[axis] - 1));
        let [corner, last] = [corner, last].map(|indices| {
            let distance = self.distance(builder, indices);
            builder.cast(distance, unsigned(self.index))
        });
        Memory { starts: [source, other], corner, last }
    }

    /// The bytes in so many rows and columns of the region.
    fn distance(&self, builder: &mut Builder, [rows, columns]: [Value; 2]) -> Value {
        let (operand, _) = self.shifts().next().expect("a stencil has neighbours");
        let along = builder.times(columns, self.operands[operand].size);
        builder.mul_add(rows, self.stages[0].inner.axes[0].strides[operand], along)
    }

    /// Where a cell is in memory. For one that is before its start, that is a very large number.
    fn offset_of(&self, builder: &mut Builder, memory: &Memory, cell: Cell) -> Value {
        let indices = cell.map(|index| self.number(builder, index));
        let distance = self.distance(builder, indices);
        let distance = builder.cast(distance, unsigned(self.index));
        builder.add(memory.corner, distance)
    }

    /// The inputs that are the same at every step, with gaps for the others. A cell outside takes the nearest.
    fn fixed_inputs(&self, builder: &mut Builder, row: &Row, patch: &Patch, cell: Cell) -> Inputs {
        let indices = [0, 1].map(|axis| {
            let (index, last) = (builder.plus(patch.corner[axis], cell[axis]), builder.plus(self.extent(axis), -1));
            let index = builder.min(index, last);
            builder.binary_with(BinaryOp::Max, index, 0)
        });
        let (stage, valid) = (&self.stages[0], builder.bool(true));
        let item = self.item(builder, stage, row, &indices, 1, valid);
        let load = |operand: usize| match self.operands[operand].access.step {
            Step::Shifted(_) => Vec::new(),
            _ => self.load(builder, stage, &item, operand),
        };
        self.input_operands(stage).map(load).collect()
    }

    /// A `uint32` with a bit for each cell that is in the border.
    fn border(&self, builder: &mut Builder, patches: Patches, patch: &Patch, memory: &Memory) -> Value {
        let is_within = |builder: &mut Builder, cell: Cell, reach: [[u8; 2]; 2]| {
            let [y, x] = [0, 1].map(|axis| {
                let [before, after] = reach[axis].map(i64::from);
                let lines = (self.number(builder, -before), builder.plus(self.extent(axis), before + after));
                let index = builder.plus(patch.corner[axis], cell[axis]);
                is_among(builder, index, lines)
            });
            builder.and(y, x)
        };
        let none = builder.number(Scalar::U32, 0);
        let [first, last] = [0, patch.cells.len() - 1].map(|nth| is_within(builder, patch.cells[nth], [[0; 2]; 2]));
        let (bits, all_inside) = (builder.variable(none), builder.and(first, last));
        builder.branch(
            all_inside,
            |_| {},
            |builder| {
                let all = patch.cells.iter().enumerate().fold(none, |all, (nth, &cell)| {
                    let [inside, near] = [[[0; 2]; 2], patches.reach].map(|reach| is_within(builder, cell, reach));
                    let offset = self.offset_of(builder, memory, cell);
                    let beyond = builder.less(memory.last, offset);
                    let (excluded, bit) = (builder.or(inside, beyond), builder.number(Scalar::U32, 1 << nth));
                    let bit = builder.select(near, bit, none);
                    let bit = builder.select(excluded, none, bit);
                    builder.or(all, bit)
                });
                builder.set(bits, all);
            },
        );
        builder.get(bits)
    }

    /// The value of each cell of the patch and of each of their neighbours.
    fn exchange(&self, builder: &mut Builder, patches: Patches, cells: &[Cell], own: &[Value]) -> HashMap<Cell, Value> {
        let mut known: HashMap<_, _> = cells.iter().copied().zip(own.iter().copied()).collect();
        let neighbours = cells.iter().flat_map(|cell| self.shifts().map(move |(_, [y, x])| [cell[0] + y, cell[1] + x]));
        let mut wanted: Vec<_> = neighbours.filter(|cell| !known.contains_key(cell)).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let shape = patches.shape.map(i64::from);
        let in_own_patch = |cell: Cell| [0, 1].map(|axis| cell[axis].rem_euclid(shape[axis]));
        let shown: Vec<_> =
            cells.iter().copied().filter(|&cell| wanted.iter().any(|&other| in_own_patch(other) == cell)).collect();

        let (thread, block) = (self.thread(builder), i64::from(self.plan.block));
        let shared = shared_array(builder, 0, builder.scalar_type(own[0]), shown.len() as u64 * block as u64);
        // Neighbouring threads are in neighbouring banks. Past the tile's edge is some other thread, which does no harm.
        let place = |builder: &mut Builder, cell: Cell| {
            let [down, across] = [0, 1].map(|axis| cell[axis].div_euclid(shape[axis]));
            let other = builder.plus(thread, down * i64::from(patches.threads[1]) + across);
            let other = builder.binary_with(BinaryOp::And, other, block - 1);
            let nth = shown.iter().position(|&shown| shown == in_own_patch(cell)).expect("the cell is shown");
            let index = builder.plus(other, nth as i64 * block);
            element(builder, shared, index)
        };
        // The step before may still be reading.
        self.barrier(builder);
        for &cell in &shown {
            let place = place(builder, cell);
            builder.store(place, known[&cell]);
        }
        self.barrier(builder);
        for cell in wanted {
            let place = place(builder, cell);
            known.insert(cell, builder.load(place, CacheHint::None));
        }
        known
    }
}

/// Whether an index is among `count` from `first` on.
fn is_among(builder: &mut Builder, index: Value, (first, count): (Value, Value)) -> Value {
    let (ty, past) = (unsigned(builder.scalar_type(index)), builder.sub(index, first));
    let [past, count] = [past, count].map(|number| builder.cast(number, ty));
    builder.less(past, count)
}

fn load(builder: &mut Builder, start: Value, offset: Value) -> Value {
    let offset = builder.cast(offset, Scalar::I64);
    let view = builder.reference(start, offset, (**builder.view_type(start)).clone());
    builder.read(view, &[])
}
