//! What the scalar operations mean. Constant folding and the evaluator both use this, and code generation must agree.
//!
//! A real scalar is held in a `u64`: a signed integer sign-extended, a float as its bits, anything else zero-extended.

use half::{bf16, f16};

use crate::{BinaryOp, CompareOp, Scalar, UnaryOp};

/// Brings the low bits of `bits` into the form in which a `ty` is held.
#[inline]
pub fn normalise(ty: Scalar, bits: u64) -> u64 {
    let spare = 64 - ty.bits();
    if ty.is_signed() { ((bits << spare) as i64 >> spare) as u64 } else { bits << spare >> spare }
}

/// The value of an integer or a `bool`.
#[inline]
pub fn to_integer(ty: Scalar, bits: u64) -> i128 {
    if ty.is_signed() { (bits as i64).into() } else { bits.into() }
}

/// The length of `range(start, stop, step)`, unless the step is zero.
pub fn trips(start: i128, stop: i128, step: i128) -> Option<u128> {
    Some((stop - start + step - step.signum()).checked_div(step)?.max(0) as u128)
}

/// The value of a float, exactly.
#[inline]
pub fn to_float(ty: Scalar, bits: u64) -> f64 {
    match ty {
        Scalar::F16 => f16::from_bits(bits as u16).to_f64(),
        Scalar::BF16 => bf16::from_bits(bits as u16).to_f64(),
        Scalar::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// The nearest float of type `ty`, in one rounding.
#[inline]
pub fn from_float(ty: Scalar, value: f64) -> u64 {
    match ty {
        Scalar::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
        Scalar::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
        Scalar::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// An `f32` that rounds to any narrower type as `value` itself would (Boldo and Melquiond's rounding to odd).
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | 1)
}

#[inline(always)]
pub fn cast(bits: u64, from: Scalar, to: Scalar) -> u64 {
    if from.is_float() {
        let value = to_float(from, bits);
        return match to {
            Scalar::Bool => (value != 0.0).into(),
            _ if to.is_float() => from_float(to, value),
            _ => (value as i128).clamp(to.limits().0, to.limits().1) as u64,
        };
    }
    match (to, from.is_signed()) {
        (Scalar::Bool, _) => (bits != 0).into(),
        (Scalar::F32, true) => (bits as i64 as f32).to_bits().into(),
        (Scalar::F32, false) => (bits as f32).to_bits().into(),
        (_, true) if to.is_float() => from_float(to, bits as i64 as f64),
        (_, false) if to.is_float() => from_float(to, bits as f64),
        _ => normalise(to, bits),
    }
}

#[inline]
pub fn unary(op: UnaryOp, ty: Scalar, a: u64) -> u64 {
    let sign = 1 << (ty.bits() - 1);
    match op {
        UnaryOp::Neg if ty.is_float() => a ^ sign,
        UnaryOp::Abs if ty.is_float() => a & !sign,
        UnaryOp::Neg => normalise(ty, a.wrapping_neg()),
        UnaryOp::Abs => normalise(ty, to_integer(ty, a).unsigned_abs() as u64),
        UnaryOp::Not => normalise(ty, !a),
    }
}

#[inline(always)]
pub fn binary(op: BinaryOp, ty: Scalar, a: u64, b: u64) -> u64 {
    if ty.is_float() {
        // An `f64` has more than twice the digits of the narrower types, so rounding twice changes nothing.
        return from_float(ty, float_binary(op, to_float(ty, a), to_float(ty, b)));
    }
    let in_width = b < ty.bits().into();
    let bits = match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div | BinaryOp::FloorDiv => floor_divide(ty, a, b).0,
        BinaryOp::Mod => floor_divide(ty, a, b).1,
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shr if ty.is_signed() => (a as i64 >> b.min(63)) as u64,
        BinaryOp::Shl | BinaryOp::Shr if !in_width => 0,
        BinaryOp::Shl => a << b,
        BinaryOp::Shr => a >> b,
        BinaryOp::Min => to_integer(ty, a).min(to_integer(ty, b)) as u64,
        BinaryOp::Max => to_integer(ty, a).max(to_integer(ty, b)) as u64,
    };
    normalise(ty, bits)
}

#[inline]
fn float_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        // As on the GPU, -0.0 is below 0.0.
        BinaryOp::Min if a == b => f64::from_bits(a.to_bits() | b.to_bits()),
        BinaryOp::Max if a == b => f64::from_bits(a.to_bits() & b.to_bits()),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        _ => unreachable!("{op:?} is not defined for floats"),
    }
}

/// The quotient and the remainder.
#[inline]
fn floor_divide(ty: Scalar, a: u64, b: u64) -> (u64, u64) {
    if b == 0 {
        return (0, 0);
    }
    if !ty.is_signed() {
        return (a / b, a % b);
    }
    let (a, b) = (a as i64, b as i64);
    let (quotient, rest) = (a.wrapping_div(b), a.wrapping_rem(b));
    let rounded_up = rest != 0 && (rest < 0) != (b < 0);
    if rounded_up { ((quotient - 1) as u64, (rest + b) as u64) } else { (quotient as u64, rest as u64) }
}

#[inline(always)]
pub fn compare(op: CompareOp, ty: Scalar, a: u64, b: u64) -> bool {
    let order = if ty.is_float() {
        to_float(ty, a).partial_cmp(&to_float(ty, b))
    } else {
        Some(to_integer(ty, a).cmp(&to_integer(ty, b)))
    };
    order.map_or(op == CompareOp::Ne, |order| match op {
        CompareOp::Eq => order.is_eq(),
        CompareOp::Ne => order.is_ne(),
        CompareOp::Lt => order.is_lt(),
        CompareOp::Le => order.is_le(),
        CompareOp::Gt => order.is_gt(),
        CompareOp::Ge => order.is_ge(),
    })
}
