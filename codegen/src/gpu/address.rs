//! The addresses of elements, as libNVVM's optimiser would compute them, for kernels that skip it.
//!
//! A GPU scales a 32-bit index and adds it in one instruction, and an access adds a constant for nothing. ptxas finds
//! neither in a sum that has been widened.

use gridlet_ir::Scalar;
use inkwell::values::{BasicValue, InstructionOpcode};

use super::target::compute;
use crate::lower::emit::{Emitter, Ll, bits, constant};

/// Elements of two bytes or more are less than 2^30 apart, so an index that lacks such a constant still fits 32 bits.
const MAX_CONSTANT: u32 = 1 << 20;
/// How many sums and products deep a constant is looked for.
const DEPTH: u32 = 4;

pub fn advance<'ctx>(emit: &Emitter<'ctx>, pointer: Ll<'ctx>, size: u64, count: Ll<'ctx>) -> Option<Ll<'ctx>> {
    if size == 1 || bits(count) != 32 || constant(count).is_some() {
        return None;
    }
    let (rest, number) = Some(split(emit, count, DEPTH))
        .filter(|(_, number)| number.unsigned_abs() <= MAX_CONSTANT)
        .unwrap_or((count, 0));
    let bytes = compute(emit, &format!("mul.wide.s32 $0, $1, {size};"), Scalar::I64, &[rest]);
    let bytes = [bytes, emit.int(64, i64::from(number) * size as i64)];
    Some(bytes.into_iter().fold(pointer, |pointer, bytes| emit.advance(pointer, emit.int_type(8), bytes)))
}

/// A value and a constant whose wrapping sum is `value`.
fn split<'ctx>(emit: &Emitter<'ctx>, value: Ll<'ctx>, depth: u32) -> (Ll<'ctx>, i32) {
    let parts = || {
        let instruction = value.as_instruction_value().filter(|_| depth > 0)?;
        let operand = |index| instruction.get_operand(index)?.value();
        match instruction.get_opcode() {
            InstructionOpcode::Add => {
                let [(a, first), (b, second)] = [operand(0)?, operand(1)?].map(|it| split(emit, it, depth - 1));
                let number = first.wrapping_add(second);
                (number != 0).then(|| (if constant(b) == Some(0) { a } else { emit.add(a, b) }, number))
            }
            InstructionOpcode::Mul => {
                let (factor, (a, number)) = (constant(operand(1)?)?, split(emit, operand(0)?, depth - 1));
                (number != 0).then(|| (emit.mul(a, emit.int(32, factor)), number.wrapping_mul(factor as i32)))
            }
            _ => None,
        }
    };
    constant(value).map(|number| (emit.int(32, 0), number as i32)).or_else(parts).unwrap_or((value, 0))
}
