//! Correctly rounded `float32` division and square root, written out.
//!
//! For PTX's own instructions ptxas compiles a helper routine, which takes it as long as a whole small kernel. These
//! do the same Newton steps on ordinary operands, and handle the rest in place.

use gridlet_ir::Scalar;

use super::forms::Form;
use super::target::compute;
use crate::lower::emit::{Emitter, Ll};

/// The steps are exact unless the dividend, the reciprocal or the quotient is below 2^-100 or no number. Then they are
/// done again in `float64`, where nothing underflows. Its first estimate is already right for zeros and infinities.
const DIVIDE: &str = "{
    .reg .pred ok; .reg .f32 minus_b, r, e, q; .reg .f64 wide_a, wide_b, estimate, wide_r, wide_e, wide_q;
    rcp.approx.ftz.f32 r, $2; neg.f32 minus_b, $2;
    fma.rn.f32 e, minus_b, r, 1.0; fma.rn.f32 r, r, e, r;
    mul.rn.f32 q, $1, r; fma.rn.f32 e, minus_b, q, $1; fma.rn.f32 q, r, e, q;
    abs.f32 e, q; setp.ge.f32 ok, e, 0f0D800000;
    abs.f32 e, $1; setp.ge.and.f32 ok, e, 0f0D800000, ok;
    abs.f32 e, r; setp.ge.and.f32 ok, e, 0f0D800000, ok;
    @ok bra DONE;
    cvt.f64.f32 wide_a, $1; cvt.f64.f32 wide_b, $2;
    rcp.approx.ftz.f64 estimate, wide_b; neg.f64 wide_b, wide_b;
    fma.rn.f64 wide_e, wide_b, estimate, 1.0; fma.rn.f64 wide_r, estimate, wide_e, estimate;
    mul.rn.f64 wide_q, wide_a, wide_r; fma.rn.f64 wide_e, wide_b, wide_q, wide_a;
    fma.rn.f64 wide_q, wide_e, wide_r, wide_q;
    mul.rn.f64 estimate, wide_a, estimate; setp.ne.f64 ok, wide_q, 0.0; selp.f64 wide_q, wide_q, estimate, ok;
    cvt.rn.f32.f64 q, wide_q;
    DONE: mov.f32 $0, q;
}";

/// An operand below 2^-100 is scaled by 2^64, and its root by 2^-32. For zero and infinity the steps give no number,
/// and the operand is its own root.
const SQUARE_ROOT: &str = "{
    .reg .pred tiny, own; .reg .f32 x, r, root, e;
    setp.lt.f32 tiny, $1, 0f0D800000; mov.f32 x, $1; @tiny mul.rn.f32 x, x, 0f5F800000;
    rsqrt.approx.ftz.f32 r, x; mul.rn.f32 root, x, r; mul.rn.f32 r, r, 0.5;
    neg.f32 e, root; fma.rn.f32 e, e, root, x; fma.rn.f32 root, e, r, root;
    @tiny mul.rn.f32 root, root, 0f2F800000;
    setp.eq.f32 own, x, 0.0; setp.eq.or.f32 own, x, 0f7F800000, own; selp.f32 $0, x, root, own;
}";

/// Gives `None` for PTX's own instruction, as [`square_root`] does.
pub fn divide<'ctx>(emit: &Emitter<'ctx>, form: Form, a: Ll<'ctx>, b: Ll<'ctx>) -> Option<Ll<'ctx>> {
    in_form(emit, form, "gridlet_divide", DIVIDE, &[a, b])
}

pub fn square_root<'ctx>(emit: &Emitter<'ctx>, form: Form, x: Ll<'ctx>) -> Option<Ll<'ctx>> {
    in_form(emit, form, "gridlet_square_root", SQUARE_ROOT, &[x])
}

fn in_form<'ctx>(emit: &Emitter<'ctx>, form: Form, name: &str, steps: &str, args: &[Ll<'ctx>]) -> Option<Ll<'ctx>> {
    let write_out = |args: &[Ll<'ctx>]| compute(emit, steps, Scalar::F32, args);
    match form {
        Form::Native => None,
        Form::WrittenOut => Some(write_out(args)),
        Form::Called => Some(emit.out_of_line(name, args, write_out)),
    }
}
