//! Rewrites of one node in terms of the nodes that it uses. They hold for every value, NaNs and zeros too.

use super::views;
use crate::{BinaryOp, Builder, CompareOp, Op, Place, Scalar, Type, UnaryOp, Value, scalar};

/// Adds a node in its simplest form.
pub fn push(builder: &mut Builder, mut op: Op, ty: Type) -> Value {
    views::compose_place(builder, &mut op);
    let rewritten = match op {
        Op::Binary(op, a, b) if !builder.scalar_type(a).is_float() => rewrite_binary(builder, op, a, b),
        Op::Binary(BinaryOp::Div, a, b) => rewrite_division(builder, a, b),
        Op::Unary(UnaryOp::Not, a) => rewrite_not(builder, a),
        Op::Compare(op, a, b) => rewrite_compare(builder, op, a, b),
        Op::Select(condition, a, b) => rewrite_select(builder, condition, a, b),
        Op::Cast(a) => rewrite_cast(builder, a, &ty),
        Op::Extract(tuple, index) => rewrite_extract(builder, tuple, index),
        Op::Load { ref place, .. } => rewrite_load(builder, place, &ty),
        _ => views::compose(builder, &op, &ty),
    };
    rewritten.unwrap_or_else(|| builder.push(op, ty))
}

pub fn binary(builder: &mut Builder, op: BinaryOp, a: Value, b: Value) -> Value {
    push(builder, Op::Binary(op, a, b), builder.ty(a).clone())
}

pub fn not(builder: &mut Builder, a: Value) -> Value {
    push(builder, Op::Unary(UnaryOp::Not, a), builder.ty(a).clone())
}

/// The comparison of integers that holds exactly when `op` does not.
pub fn negated(op: CompareOp) -> CompareOp {
    use CompareOp::*;
    match op {
        Eq => Ne,
        Ne => Eq,
        Lt => Ge,
        Le => Gt,
        Gt => Le,
        Ge => Lt,
    }
}

/// Whether every value of `from` is one of `to`, both being integer types or `bool`.
pub fn widens(from: Scalar, to: Scalar) -> bool {
    let whole = |ty: Scalar| ty.is_integer() || ty == Scalar::Bool;
    whole(from) && whole(to) && to.limits().0 <= from.limits().0 && from.limits().1 <= to.limits().1
}

fn rewrite_binary(builder: &mut Builder, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
    use BinaryOp::*;
    let ty = builder.scalar_type(a);
    let commutes = matches!(op, Add | Mul | And | Or | Xor | Min | Max);
    let constant = |builder: &mut Builder, bits| builder.push(Op::Const(bits), ty.into());
    match (op, builder.constant(a), builder.constant(b)) {
        (_, Some(_), Some(_)) => None,
        (_, Some(_), None) if commutes => Some(binary(builder, op, b, a)),
        (Sub, _, Some(bits)) => {
            let negative = constant(builder, scalar::unary(UnaryOp::Neg, ty, bits));
            Some(binary(builder, Add, a, negative))
        }
        // Rounding down makes these right for negative numbers too.
        (FloorDiv | Mod, _, Some(bits)) if bits.is_power_of_two() && scalar::to_integer(ty, bits) > 0 => {
            let (op, bits) = if op == Mod { (And, bits - 1) } else { (Shr, bits.ilog2().into()) };
            let b = constant(builder, bits);
            Some(binary(builder, op, a, b))
        }
        (_, _, Some(outer)) if commutes => match builder[a].op {
            Op::Binary(inner_op, a, inner) if inner_op == op => {
                let b = constant(builder, scalar::binary(op, ty, builder.constant(inner)?, outer));
                Some(builder.binary(op, a, b))
            }
            _ => None,
        },
        (Sub | Xor, ..) if a == b => Some(constant(builder, 0)),
        (Sub, ..) => match builder[a].op {
            Op::Binary(Add, x, y) if x == b || y == b => Some(if x == b { y } else { x }),
            _ => None,
        },
        _ if commutes && b < a && builder.constant(b).is_none() => Some(builder.binary(op, b, a)),
        _ => None,
    }
}

/// Dividing by a power of two is multiplying by its reciprocal, where that is exact.
fn rewrite_division(builder: &mut Builder, a: Value, b: Value) -> Option<Value> {
    let ty = builder.scalar_type(b);
    let divisor = scalar::to_float(ty, builder.constant(b)?);
    let reciprocal = scalar::from_float(ty, 1.0 / divisor);
    let is_exact = divisor.to_bits() << 12 == 0 && scalar::to_float(ty, reciprocal) * divisor == 1.0;
    let reciprocal = is_exact.then(|| builder.push(Op::Const(reciprocal), ty.into()))?;
    Some(builder.binary(BinaryOp::Mul, a, reciprocal))
}

fn rewrite_not(builder: &mut Builder, a: Value) -> Option<Value> {
    match builder[a].op {
        Op::Unary(UnaryOp::Not, a) => Some(a),
        Op::Compare(op, a, b) if matches!(op, CompareOp::Eq | CompareOp::Ne) || !builder.scalar_type(a).is_float() => {
            Some(builder.compare(negated(op), a, b))
        }
        _ => None,
    }
}

/// A comparison of a widened `bool` with zero is that `bool` or its opposite.
fn rewrite_compare(builder: &mut Builder, op: CompareOp, a: Value, b: Value) -> Option<Value> {
    let Op::Cast(flag) = builder[a].op else { return None };
    match op {
        _ if builder.constant(b) != Some(0) || *builder.ty(flag) != Type::BOOL => None,
        CompareOp::Ne | CompareOp::Gt => Some(flag),
        CompareOp::Eq | CompareOp::Le => Some(not(builder, flag)),
        _ => None,
    }
}

fn rewrite_select(builder: &mut Builder, condition: Value, a: Value, b: Value) -> Option<Value> {
    if *builder.ty(a) != Type::BOOL {
        return None;
    }
    let known = |value, if_condition| if value == condition { Some(if_condition) } else { builder.constant(value) };
    let (op, invert, other) = match (known(a, 1), known(b, 0)) {
        (_, Some(0)) => (BinaryOp::And, false, a),
        (Some(1), _) => (BinaryOp::Or, false, b),
        (Some(_), _) => (BinaryOp::And, true, b),
        (_, Some(_)) => (BinaryOp::Or, true, a),
        _ => return None,
    };
    let condition = if invert { not(builder, condition) } else { condition };
    Some(binary(builder, op, condition, other))
}

fn rewrite_cast(builder: &mut Builder, a: Value, ty: &Type) -> Option<Value> {
    let Op::Cast(original) = builder[a].op else { return None };
    let (first, middle, last) = (builder.scalar_type(original), builder.scalar_type(a), ty.as_scalar()?);
    let keeps_low_bits = first.is_integer() && middle.is_integer() && last.is_integer() && last.size() <= middle.size();
    (widens(first, middle) || keeps_low_bits).then(|| builder.cast(original, last))
}

/// An element of a table at constant indices is a constant.
fn rewrite_load(builder: &mut Builder, place: &Place, ty: &Type) -> Option<Value> {
    let Op::Table(bytes) = &builder[place.view].op else { return None };
    let element = ty.as_scalar().filter(|ty| !ty.is_complex())?;
    let bytes = bytes.chunks(element.size() as usize).nth(builder.position(place)? as usize)?;
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    Some(builder.push(Op::Const(scalar::normalise(element, bits)), ty.clone()))
}

fn rewrite_extract(builder: &mut Builder, tuple: Value, index: u32) -> Option<Value> {
    let Op::Select(condition, a, b) = builder[tuple].op else { return None };
    let splits = |value: Value| matches!(builder[value].op, Op::Pack(_));
    if !splits(a) && !splits(b) {
        return None;
    }
    let [a, b] = [a, b].map(|side| {
        let ty = builder.ty(side).part(index as usize).expect("the tuple has that field");
        crate::deeper(|| push(builder, Op::Extract(side, index), ty))
    });
    Some(push(builder, Op::Select(condition, a, b), builder.ty(a).clone()))
}
