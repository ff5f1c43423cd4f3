//! Does 64-bit integer arithmetic in 32 bits, and signed division as unsigned, where the ranges or the uses allow.
//!
//! A GPU has 32-bit registers and no divider. A narrowed value is widened again at once, so the rest of the function is
//! unchanged; where its user is narrowed too, the two casts cancel.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::ranges::{self, Finding, Findings, Interval};
use super::{algebra, dead, prune};
use crate::abi::Facts;
use crate::{BinaryOp, Builder, Copier, Function, Op, Rewrite, Scalar, Slot, Value};

/// The new function, and those of its additions, subtractions and multiplications that never wrap.
pub fn narrow(function: &Function, facts: Facts) -> (Function, EntitySet<Value>) {
    let findings = ranges::analyse(function, facts);
    let mut wide_slots = EntitySet::new();
    function.walk(function.body, &mut |value, node| match node.op {
        Op::Set(slot, _) if !findings[value].operands[0].fits(Scalar::I32) => _ = wide_slots.insert(slot),
        _ => {}
    });
    let high_bits_used = high_bits_used(function, &findings);
    let mut pass =
        Narrow { findings, wide_slots, high_bits_used, narrow_slots: SecondaryMap::new(), exact: EntitySet::new() };
    let mut function = Copier::rebuild(function, &mut pass);
    dead::remove_dead_code(&mut function);
    (function, pass.exact)
}

/// Whether the low 32 bits of an operation depend only on the low 32 bits of its operands.
fn keeps_to_low_bits(op: BinaryOp, found: &Finding) -> bool {
    use BinaryOp::*;
    matches!(op, Add | Sub | Mul | And | Or | Xor) || op == Shl && found.operands[1].fits(Scalar::U32)
}

/// The values of which more than the low 32 bits may matter. Hash functions mask or store away the rest.
fn high_bits_used(function: &Function, findings: &Findings) -> EntitySet<Value> {
    let (mut values, mut used) = (Vec::new(), EntitySet::new());
    function.walk(function.body, &mut |value, _| values.push(value));
    for value in values.into_iter().rev() {
        let (node, found) = (&function[value], &findings[value]);
        let is_mask = |operand| function.constant(operand).is_some_and(|bits| bits >> 32 == 0);
        let uses_high_bits = match node.op {
            Op::Cast(_) => node.ty.as_scalar().is_none_or(|ty| !ty.is_integer() || ty.size() == 8),
            // A mask that changes nothing is dropped.
            Op::Binary(BinaryOp::And, _, mask) if is_mask(mask) && found.choice.is_none() => false,
            Op::Binary(op, ..) if keeps_to_low_bits(op, found) => used.contains(value),
            _ => true,
        };
        if uses_high_bits {
            node.op.for_each_operand(|operand| _ = used.insert(operand));
        } else if let Op::Binary(BinaryOp::Shl, _, count) = node.op {
            used.insert(count);
        }
    }
    used
}

struct Narrow {
    findings: Findings,
    /// The source's slots that some assignment does not fit an `int32`.
    wide_slots: EntitySet<Slot>,
    high_bits_used: EntitySet<Value>,
    narrow_slots: SecondaryMap<Slot, Option<Slot>>,
    exact: EntitySet<Value>,
}

impl Rewrite for Narrow {
    const SHARES_VALUES: bool = true;

    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        let (node, finding) = (&copier.source[value], self.findings[value]);
        if let Op::Index { index, extent, .. } = node.op {
            let [index, extent] = [(index, 0), (extent, 1)].map(|(operand, position)| {
                let (operand, fits) = (copier.value(operand), finding.operands[position].fits(Scalar::I32));
                if fits { through(builder, operand, Scalar::I32) } else { operand }
            });
            return prune::pruned_index(builder, &node.op, index, extent, &finding);
        }
        if let Some(pruned) = prune::pruned(self, copier, builder, value, &finding) {
            return pruned;
        }
        match (self.narrowed(copier, builder, value, &finding), node.ty.as_scalar()) {
            (Some(narrow), Some(ty)) => cast(builder, narrow, ty),
            (Some(unit), None) => unit,
            (None, _) => copier.copy_node(self, builder, value),
        }
    }
}

impl Narrow {
    /// Adds the node in a narrower type, if it has one.
    fn narrowed(
        &mut self,
        copier: &mut Copier<'_>,
        builder: &mut Builder,
        value: Value,
        found: &Finding,
    ) -> Option<Value> {
        let source = copier.source;
        let (operands, fits) = (found.operands, found.range.fits(Scalar::I32));
        let is_wide = |value| matches!(source.ty(value).as_scalar(), Some(Scalar::I64 | Scalar::U64));
        let mut as_type = |value, ty| cast(builder, copier.value(value), ty);
        let op = match source[value].op {
            Op::Binary(op, a, b) if source.scalar_type(a).is_integer() => {
                let is_cut =
                    is_wide(a) && !fits && !self.high_bits_used.contains(value) && keeps_to_low_bits(op, found);
                let ty = if is_cut { Scalar::U32 } else { binary_type(op, source.scalar_type(a), found) };
                let [a, b] = [a, b].map(|operand| as_type(operand, ty));
                let (first_new, result) = (builder.nodes.next_key(), builder.binary(op, a, b));
                // A twin that was there before may run where this node's ranges do not hold.
                if found.safe && ty.is_signed() && result >= first_new && operands[..2].iter().all(|it| it.fits(ty)) {
                    self.exact.insert(result);
                }
                return Some(result);
            }
            Op::Compare(op, a, b) if is_wide(a) => {
                let ty = narrow_type(operands[0].hull(operands[1]))?;
                let [a, b] = [a, b].map(|operand| as_type(operand, ty));
                return Some(builder.compare(op, a, b));
            }
            Op::Cast(a) if is_wide(a) && source.scalar_type(value).is_float() => {
                return Some(as_type(a, narrow_type(operands[0])?));
            }
            Op::Cast(a) => return Some(copier.value(a)),
            Op::Unary(op, a) if is_wide(a) && fits && operands[0].fits(Scalar::I32) => {
                Op::Unary(op, as_type(a, Scalar::I32))
            }
            Op::Select(condition, a, b) if is_wide(a) && fits => {
                Op::Select(as_type(condition, Scalar::Bool), as_type(a, Scalar::I32), as_type(b, Scalar::I32))
            }
            Op::Get(slot) if is_wide(value) => Op::Get(self.narrow_slot(builder, slot)?),
            Op::Set(slot, new) if is_wide(new) => {
                let (slot, new) = (self.narrow_slot(builder, slot)?, cast(builder, copier.value(new), Scalar::I32));
                return Some(builder.push(Op::Set(slot, new), source.ty(value).clone()));
            }
            Op::For { .. } => return self.narrow_loop(copier, builder, value, operands),
            _ => return None,
        };
        Some(builder.push(op, Scalar::I32.into()))
    }

    fn narrow_slot(&mut self, builder: &mut Builder, slot: Slot) -> Option<Slot> {
        let make = || builder.temporary(Scalar::I32.into());
        (!self.wide_slots.contains(slot)).then(|| *self.narrow_slots[slot].get_or_insert_with(make))
    }

    fn narrow_loop(
        &mut self,
        copier: &mut Copier<'_>,
        builder: &mut Builder,
        value: Value,
        ranges: [Interval; 3],
    ) -> Option<Value> {
        let source = copier.source;
        let Op::For { start, stop, step, body } = source[value].op else { return None };
        let wide = source.scalar_type(start);
        let ty =
            if wide == Scalar::I64 && ranges.iter().all(|range| range.fits(Scalar::I32)) { Scalar::I32 } else { wide };
        let [start, stop, mut step] = [start, stop, step].map(|bound| cast(builder, copier.value(bound), ty));
        if ranges[2].low >= 0 {
            // This changes nothing, but shows LLVM which way the loop goes.
            step = builder.binary_with(BinaryOp::And, step, ty.limits().1 as i64);
        }
        let body = builder.block(&[ty.into()], |builder, params| {
            copier.bind_block(body, builder.current_block());
            let counter = cast(builder, params[0], wide);
            copier.splice(self, builder, body, &[counter])
        });
        Some(builder.push(Op::For { start, stop, step, body }, source.ty(value).clone()))
    }
}

/// The cheapest type in which an operation on `ty` gives the same result.
fn binary_type(op: BinaryOp, ty: Scalar, found: &Finding) -> Scalar {
    use BinaryOp::*;
    let ([left, right, _], fits) = (found.operands, found.range.fits(Scalar::I32));
    let both = left.hull(right);
    match op {
        FloorDiv | Mod if both.fits(Scalar::U32) && ty.size() >= 4 => Scalar::U32,
        FloorDiv | Mod if both.low >= 0 && ty.size() == 8 => Scalar::U64,
        _ if ty.size() < 8 => ty,
        _ if fits && keeps_to_low_bits(op, found) => Scalar::I32,
        Shr if right.fits(Scalar::U32) => narrow_type(left).unwrap_or(ty),
        FloorDiv if both.fits(Scalar::I32) && (left.low > i32::MIN.into() || right.low >= 0) => Scalar::I32,
        Mod | Min | Max => narrow_type(both).unwrap_or(ty),
        _ => ty,
    }
}

fn narrow_type(range: Interval) -> Option<Scalar> {
    [Scalar::I32, Scalar::U32].into_iter().find(|&ty| range.fits(ty))
}

fn cast(builder: &mut Builder, value: Value, ty: Scalar) -> Value {
    algebra::push(builder, Op::Cast(value), ty.into())
}

/// The same value, plainly widened from `narrow`, which it fits.
fn through(builder: &mut Builder, value: Value, narrow: Scalar) -> Value {
    let (ty, narrow) = (builder.scalar_type(value), cast(builder, value, narrow));
    builder.cast(narrow, ty)
}
