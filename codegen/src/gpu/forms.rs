//! Chooses the form of the `float32` operations whose code takes long to compile.
//!
//! ptxas gives each division and square root a branch and a call, which take it about a millisecond, and compiles a
//! long helper for the rare operands. Each of libdevice's sines has a loop for huge angles. Wherever these run often
//! they keep NVIDIA's instructions, which are the fastest.

use gridlet_ir::{BinaryOp, Op, Scalar, Value};

use super::math;
use super::unrolling::MANY_TRIPS;
use super::workload::Workload;

/// With more than this many of an operation, sharing ptxas's helper compiles sooner than writing each out.
const MAX_WRITTEN_OUT: u64 = 6;
/// A call is lost among this many other nodes.
const NODES_PER_CALL: u64 = 400;
/// The fewest sines for which one more, out of line, saves time.
const MIN_SHARING_SINES: usize = 3;
/// libNVVM unrolls a loop of so few trips around a sine.
const FEW_TRIPS: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// PTX's own instruction.
    #[default]
    Native,
    /// The steps of [`super::division`], in place.
    WrittenOut,
    /// A call to one copy of those steps.
    Called,
}

impl Form {
    pub fn of_division(workload: &Workload<'_>) -> Self {
        // Halves are divided as `float32`.
        Self::of(workload, |op, ty| matches!(op, Op::Binary(BinaryOp::Div, ..)) && ty != Some(Scalar::F64))
    }

    pub fn of_square_root(workload: &Workload<'_>) -> Self {
        Self::of(workload, |op, _| matches!(op, Op::Math(math, _) if math.row().name == "sqrtf"))
    }

    fn of(workload: &Workload<'_>, is_one: impl Fn(&Op, Option<Scalar>) -> bool) -> Self {
        match workload.runs(|value| is_one(&workload.kernel[value].op, workload.kernel.ty(value).as_scalar())) {
            ..=MAX_WRITTEN_OUT => Self::WrittenOut,
            runs if runs < workload.total / NODES_PER_CALL => Self::Called,
            _ => Self::Native,
        }
    }
}

/// If sines, cosines and tangents should share their code for huge angles: the loops that libNVVM would unroll but
/// for the calls to that code.
pub fn share_huge_angles(workload: &Workload<'_>) -> Option<Vec<Value>> {
    let kernel = workload.kernel;
    let is_sine = |value: Value| matches!(kernel[value].op, Op::Math(math, _) if math::reduces_angle(math));
    let sines = workload.steps.iter().filter(|step| is_sine(step.value));
    let counted: Vec<_> = sines.clone().filter_map(|step| step.in_loop.zip(kernel.trips(step.in_loop?))).collect();
    // Between the two limits, there is no telling whether a call would keep a loop from being unrolled.
    let is_harmless = counted.iter().all(|&(_, trips)| trips <= FEW_TRIPS || trips >= MANY_TRIPS);
    let pays = sines.count() >= MIN_SHARING_SINES || !counted.is_empty();
    let unrolled = counted.into_iter().filter(|&(_, trips)| trips <= FEW_TRIPS).map(|(value, _)| value);
    (is_harmless && pays).then(|| unrolled.collect())
}
