//! Loading, computing and storing items.

use super::params::Space;
use super::{Kernel, Stage};
use crate::arrays::parts::{Totals, scalar_reference};
use crate::arrays::plan::{Step, WIDEST_ACCESS};
use crate::{BinaryOp, Builder, CacheHint, CompareOp, Op, Place, Scalar, Type, Value};

/// A row, or with `Plan::outer` some neighbouring ones.
pub(super) struct Row {
    /// Where each operand is at the start of the row.
    pub offsets: Vec<Value>,
    /// For each of the neighbours, the values of the passes so far.
    pub values: Vec<Vec<Value>>,
    /// How many of the neighbours the item before has too, if items overlap. They are not stored.
    pub repeated: Option<Value>,
}

/// Neighbouring elements that one thread takes.
pub(super) struct Item {
    /// Where each operand of the kernel is at the first of them. Loading there is safe even if the item is not valid.
    pub offsets: Vec<Value>,
    pub length: usize,
    pub valid: Value,
    /// As [`Row::repeated`].
    repeated: Option<Value>,
}

/// For each input operand of a stage, its value at each element of an item.
pub(super) type Inputs = Vec<Vec<Value>>;

impl Kernel<'_> {
    /// The row with this item number.
    pub(super) fn row(&self, builder: &mut Builder, item: Value) -> Row {
        let zero = |base: Option<Value>| builder.number(if base.is_some() { Scalar::I64 } else { self.index }, 0);
        let start: Vec<_> = self.operands.iter().map(|operand| operand.base).map(zero).collect();
        let mut indices = self.outer.item(builder, item);
        let last = indices.last_mut().zip(self.outer.axes.last()).filter(|_| self.plan.outer.overlaps);
        let repeated = last.map(|(index, axis)| {
            let (latest, wanted) = (builder.plus(axis.extent, -i64::from(self.plan.outer.vector)), *index);
            *index = builder.min(wanted, latest);
            builder.sub(wanted, *index)
        });
        let offsets = self.advance(builder, &start, &self.outer, &indices, self.plan.items_are_rows());
        Row { offsets, values: vec![Vec::new(); self.plan.outer.vector.into()], repeated }
    }

    /// The item at these inner indices. It has `length` elements, unless items are rows.
    pub(super) fn item(
        &self,
        builder: &mut Builder,
        stage: &Stage<'_>,
        row: &Row,
        indices: &[Value],
        length: usize,
        valid: Value,
    ) -> Item {
        let mut offsets = self.advance(builder, &row.offsets, &stage.inner, indices, !self.plan.items_are_rows());
        for operand in stage.operands.clone().filter(|&operand| self.operands[operand].access.stays) {
            offsets[operand] = row.offsets[operand];
        }
        Item { offsets, length: length.max(row.values.len()), valid, repeated: row.repeated }
    }

    /// Moves offsets by `indices`. With `has_items`, the operands' steps describe the last axis.
    fn advance(
        &self,
        builder: &mut Builder,
        from: &[Value],
        space: &Space,
        indices: &[Value],
        has_items: bool,
    ) -> Vec<Value> {
        let mut offsets = from.to_vec();
        for operand in space.operands.clone() {
            for (axis, &index) in indices.iter().enumerate() {
                let stride = if has_items && axis + 1 == indices.len() {
                    self.step(builder, space, operand)
                } else {
                    space.axes[axis].strides[operand - space.operands.start]
                };
                let ty = builder.scalar_type(offsets[operand]);
                let (index, stride) = (builder.cast(index, ty), builder.cast(stride, ty));
                offsets[operand] = builder.mul_add(index, stride, offsets[operand]);
            }
        }
        offsets
    }

    /// An operand's stride on the last axis of the space that items lie in.
    fn step(&self, builder: &mut Builder, space: &Space, operand: usize) -> Value {
        match self.operands[operand].access.step {
            Step::Zero => self.number(builder, 0),
            Step::Unit | Step::Packed | Step::Shifted(_) => self.number(builder, self.operands[operand].size),
            Step::Any | Step::Tiled => space.axes[space.axes.len() - 1].strides[operand - space.operands.start],
        }
    }

    /// Where an operand is at one element of an item.
    fn offset(&self, builder: &mut Builder, stage: &Stage<'_>, item: &Item, operand: usize, element: usize) -> Value {
        if element == 0 {
            return item.offsets[operand];
        }
        let step = self.step(builder, if self.plan.items_are_rows() { &self.outer } else { &stage.inner }, operand);
        let step = builder.cast(step, builder.scalar_type(item.offsets[operand]));
        let distance = builder.times(step, element as i64);
        builder.add(item.offsets[operand], distance)
    }

    /// The real type that a packed operand is moved as, and the places and types of the accesses that cover an item.
    fn packets(&self, builder: &mut Builder, item: &Item, operand: usize) -> Option<(Scalar, Vec<(Place, usize)>)> {
        let super::Operand { base, size, access, .. } = self.operands[operand];
        let base = base.filter(|_| access.step == Step::Packed && item.length > 1)?;
        let ty = builder.view_type(base).element.as_scalar()?;
        let moved = if ty == Scalar::Bool { Scalar::U8 } else { ty.part().unwrap_or(ty) };
        let bytes = size as u64 * item.length as u64;
        let packets = (0..bytes).step_by(WIDEST_ACCESS as usize).map(|at| {
            let offset = builder.plus(item.offsets[operand], at as i64);
            let view = builder.reference(base, offset, scalar_reference(moved));
            (Place { view, indices: Vec::new() }, (bytes.min(WIDEST_ACCESS) / moved.size()) as usize)
        });
        Some((moved, packets.collect()))
    }

    /// An operand's value at each element of an item.
    pub(super) fn load(&self, builder: &mut Builder, stage: &Stage<'_>, item: &Item, operand: usize) -> Vec<Value> {
        let base = self.operands[operand].base;
        if let (Some(base), Some((moved, packets))) = (base, self.packets(builder, item, operand)) {
            let ty = builder.view_type(base).item();
            let mut parts = Vec::new();
            for (place, count) in packets {
                let packet =
                    builder.push(Op::Load { place, hint: CacheHint::None }, Type::tuple(vec![moved.into(); count]));
                parts.extend(builder.split(packet));
            }
            if ty == Type::BOOL {
                return parts.into_iter().map(|byte| builder.cast(byte, Scalar::Bool)).collect();
            }
            let mut parts = parts.into_iter();
            return (0..item.length).map(|_| builder.join(&ty, &mut parts)).collect();
        }
        let distinct = if self.operands[operand].access.step == Step::Zero { 1 } else { item.length };
        let values = (0..distinct).map(|element| {
            let offset = self.offset(builder, stage, item, operand, element);
            let Some(base) = base else {
                // This shows later passes that the index is not negative.
                let index = builder.binary_with(BinaryOp::And, offset, self.index.limits().1 as i64);
                return builder.cast(index, Scalar::I64);
            };
            let view = builder.reference(base, offset, (**builder.view_type(base)).clone());
            builder.read(view, &[])
        });
        values.collect::<Vec<_>>().repeat(item.length / distinct)
    }

    pub(super) fn input_operands(&self, stage: &Stage<'_>) -> impl Iterator<Item = usize> {
        stage.operands.clone().filter(|&operand| !self.operands[operand].is_output)
    }

    pub(super) fn load_all(&self, builder: &mut Builder, stage: &Stage<'_>, item: &Item) -> Inputs {
        self.input_operands(stage).map(|operand| self.load(builder, stage, item, operand)).collect()
    }

    /// Stores the first fields of `results`, a tuple for each element, to the stage's outputs.
    pub(super) fn store(&self, builder: &mut Builder, stage: &Stage<'_>, item: &Item, results: &[Value]) {
        let outputs = stage.operands.clone().filter(|&operand| self.operands[operand].is_output);
        for (field, operand) in outputs.enumerate() {
            let values: Vec<_> = results.iter().map(|&result| builder.extract(result, field)).collect();
            if let Some((moved, packets)) = self.packets(builder, item, operand) {
                let parts: Vec<_> = values.iter().flat_map(|&value| builder.split(value)).collect();
                let mut parts = parts.into_iter();
                for (place, count) in packets {
                    let packet = parts.by_ref().take(count).map(|part| builder.cast(part, moved)).collect();
                    let packet = builder.tuple(packet);
                    builder.store(place, packet);
                }
            } else if let Some(base) = self.operands[operand].base {
                for (element, value) in values.into_iter().enumerate() {
                    let offset = self.offset(builder, stage, item, operand, element);
                    let view = builder.reference(base, offset, (**builder.view_type(base)).clone());
                    let repeated = item.repeated.unwrap_or_else(|| self.number(builder, 0));
                    let is_own = builder.compare_with(CompareOp::Le, repeated, element as i64);
                    builder.when(is_own, |builder| builder.write(view, &[], value));
                }
            }
        }
    }

    /// Runs the stage's body on each element of an item, and gives its results.
    pub(super) fn compute(
        &self,
        builder: &mut Builder,
        stage: &Stage<'_>,
        row: &Row,
        inputs: &Inputs,
        length: usize,
    ) -> Vec<Value> {
        let run = |element: usize| {
            let earlier = &row.values[element % row.values.len()];
            let Some(pass) = stage.pass else {
                let parts = builder.split(earlier[0]);
                return builder.tuple(parts);
            };
            let mut inputs = inputs.iter().map(|input| input[element]);
            let saved = self.nest.passes[..self.plan.passes.start.into()].iter().flat_map(|pass| &pass.fold);
            let mut args: Vec<_> = saved.map(|fold| builder.join(&fold.ty, &mut inputs)).collect();
            args.extend(earlier.iter().copied().chain(inputs));
            self.call(builder, pass.body, &args)
        };
        (0..length).map(run).collect()
    }

    /// Computes and stores loaded items, and adds their elements to `totals`, one for each neighbouring row.
    pub(super) fn finish(
        &self,
        builder: &mut Builder,
        stage: &Stage<'_>,
        row: &Row,
        items: &[(Item, Inputs)],
        totals: Option<&Totals<'_>>,
    ) {
        let shares = |builder: &mut Builder, results: &[Value]| {
            let Some(totals) = totals else { return Vec::new() };
            let field = stage.pass.map_or(0, |pass| pass.streams.iter().filter(|stream| stream.is_output()).count());
            let elements: Vec<_> = results.iter().map(|&result| builder.extract(result, field)).collect();
            if row.values.len() > 1 { elements } else { vec![tree(builder, totals, elements)] }
        };
        // Without branches round them, the loads of all items are issued before the first is waited for.
        let unguarded = stage.pass.is_none_or(|pass| pass.repeatable);
        let mut masked = vec![Vec::new(); row.values.len()];
        for (item, inputs) in items {
            if unguarded {
                let results = self.compute(builder, stage, row, inputs, item.length);
                builder.when(item.valid, |builder| self.store(builder, stage, item, &results));
                for ((share, masked), totals) in
                    shares(builder, &results).into_iter().zip(&mut masked).zip(totals.iter().cycle())
                {
                    masked.push(builder.select(item.valid, share, totals.identity));
                }
            } else {
                builder.when(item.valid, |builder| {
                    let results = self.compute(builder, stage, row, inputs, item.length);
                    self.store(builder, stage, item, &results);
                    for (index, share) in shares(builder, &results).into_iter().enumerate() {
                        totals.inspect(|totals| totals.add(builder, index, share));
                    }
                });
            }
        }
        if let Some(totals) = totals.filter(|_| unguarded) {
            for (index, shares) in masked.into_iter().enumerate() {
                let share = tree(builder, totals, shares);
                totals.add(builder, index, share);
            }
        }
    }

    /// Does all the work of one element, or of one element of each neighbouring row.
    pub(super) fn visit(
        &self,
        builder: &mut Builder,
        stage: &Stage<'_>,
        row: &Row,
        indices: &[Value],
        totals: Option<&Totals<'_>>,
    ) {
        let valid = builder.bool(true);
        let item = self.item(builder, stage, row, indices, 1, valid);
        let inputs = self.load_all(builder, stage, &item);
        self.finish(builder, stage, row, &[(item, inputs)], totals);
    }
}

/// Combines values pairwise, half with half, which is how a CPU's vector instructions do it.
pub(super) fn tree(builder: &mut Builder, totals: &Totals<'_>, mut values: Vec<Value>) -> Value {
    while values.len() > 1 {
        let upper = values.split_off(values.len().div_ceil(2));
        for (low, high) in values.iter_mut().zip(upper) {
            *low = (totals.combine)(builder, *low, high);
        }
    }
    values[0]
}
