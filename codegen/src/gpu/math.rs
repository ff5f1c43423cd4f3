//! Rows of the math table on the GPU: an intrinsic where one instruction does, and otherwise libdevice.

use gridlet_ir::Scalar;
use gridlet_ir::math::Math;
use inkwell::FloatPredicate;

use crate::lower::emit::{Emitter, Ll};

/// What libdevice would come to anyway. A kernel that needs no more saves the time to link it.
const INTRINSICS: [(&str, &str); 14] = [
    ("fabsf", "fabs.f"),
    ("fabs", "fabs.d"),
    ("floorf", "floor.f"),
    ("floor", "floor.d"),
    ("ceilf", "ceil.f"),
    ("ceil", "ceil.d"),
    ("truncf", "trunc.f"),
    ("trunc", "trunc.d"),
    ("sqrtf", "sqrt.f"),
    ("sqrt", "sqrt.rn.d"),
    ("fmaf", "fma.rn.f"),
    ("fma", "fma.rn.d"),
    ("rsqrtf", "rsqrt.approx.f"),
    ("rsqrt", "rsqrt.approx.d"),
];

/// The functions that `fastmath` swaps for their `fast_` forms, as nvcc's `-use_fast_math` does.
const HAS_FAST_FORM: [&str; 10] =
    ["sinf", "cosf", "tanf", "sincosf", "expf", "exp10f", "logf", "log2f", "log10f", "powf"];

/// From here on, libdevice reduces a `float32` angle with a loop over the digits of 2/π.
const HUGE_ANGLE: f32 = 105_615.0;

pub fn reduces_angle(math: Math) -> bool {
    ["sinf", "cosf", "tanf"].contains(&math.row().name)
}

/// Calls a function that [`reduces_angle`], out of line for a huge one. The test is libdevice's own, so the optimiser
/// drops that case from the copy in line.
pub fn call_sharing_huge_angles<'ctx>(emit: &Emitter<'ctx>, math: Math, angle: Ll<'ctx>) -> Ll<'ctx> {
    let compute = |args: &[Ll<'ctx>]| call(emit, math, args, false)[0];
    let size = emit.apply("llvm.nvvm.fabs.f", angle.get_type(), &[angle]);
    let limit = emit.scalar(Scalar::F32, HUGE_ANGLE.to_bits().into());
    let shared = || emit.out_of_line(&format!("gridlet_{}", math.row().name), &[angle], compute);
    emit.choose(emit.compare_floats(FloatPredicate::ULT, size, limit), || compute(&[angle]), shared)
}

pub fn call<'ctx>(emit: &Emitter<'ctx>, math: Math, args: &[Ll<'ctx>], fast: bool) -> Vec<Ll<'ctx>> {
    let row = math.row();
    let name = match INTRINSICS.iter().find(|(name, _)| *name == row.name) {
        Some((_, intrinsic)) => format!("llvm.nvvm.{intrinsic}"),
        None if fast && HAS_FAST_FORM.contains(&row.name) => format!("__nv_fast_{}", row.name),
        None => format!("__nv_{}", row.name),
    };
    let (returned, written) = row.results.split_at(row.returns.into());
    let pointers: Vec<_> = written.iter().map(|&ty| emit.alloca(emit.scalar_type(ty), ty.size())).collect();
    let returned: Vec<_> = returned.iter().map(|&ty| emit.scalar_type(ty)).collect();
    let mut results = emit.call_named(&name, &returned, &[args, &pointers].concat());
    results.extend(written.iter().zip(pointers).map(|(&ty, at)| emit.load(emit.scalar_type(ty), at, ty.size(), false)));
    results
}
