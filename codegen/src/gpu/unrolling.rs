//! Keeps libNVVM from unrolling loops where the copies would cost time to compile, and save none to run.

use gridlet_ir::{BinaryOp, Block, Function, Op, Register, ThreadOp, Value};
use hashbrown::{HashMap, HashSet};

use super::workload::{Step, Workload};
use crate::lower::emit::Unrolling;

/// A loop of so many trips outweighs the loop around it, and libNVVM does not unroll all of it.
pub const MANY_TRIPS: u64 = 128;
/// The threads of a usual block share so many items in a trip or two.
const FEW_ITEMS: u64 = 512;

/// What to ask for each `For` that is not left to libNVVM.
pub fn plan(workload: &Workload<'_>) -> HashMap<Value, Unrolling> {
    let kernel = workload.kernel;
    // A local array stays in registers only if unrolling makes its indices constants.
    let may_stay_rolled = workload.runs(|value| matches!(kernel[value].op, Op::Alloc { .. })) == 0;
    let choose = |step: &Step| {
        let Op::For { stop, step: stride, body, .. } = kernel[step.value].op else { return None };
        // Unrolling would first divide to count the trips.
        let shares_few = is_block_size(kernel, stride) && kernel.constant(stop).is_some_and(|stop| stop <= FEW_ITEMS);
        let is_constant = kernel.trips(step.value).is_some();
        (shares_few || may_stay_rolled && is_constant && holds_long_loop(kernel, body)).then_some(Unrolling::None)
    };
    workload.steps.iter().filter_map(|step| Some((step.value, choose(step)?))).collect()
}

fn is_block_size(kernel: &Function, value: Value) -> bool {
    match kernel[value].op {
        Op::Cast(value) | Op::Binary(BinaryOp::And, value, _) => gridlet_ir::deeper(|| is_block_size(kernel, value)),
        ref op => matches!(op, Op::Thread(ThreadOp::Register(Register::BlockDim(_)))),
    }
}

/// Whether each trip runs a long loop whose bounds unrolling would not turn into constants.
fn holds_long_loop(kernel: &Function, body: Block) -> bool {
    let mut changing: HashSet<_> = kernel[body].params.iter().copied().collect();
    kernel[body].body.iter().any(|&value| {
        let (op, mut is_fixed) = (&kernel[value].op, true);
        op.for_each_operand(|operand| is_fixed &= !changing.contains(&operand));
        changing.extend((!is_fixed || !op.is_pure()).then_some(value));
        is_fixed && matches!(op, Op::For { .. }) && kernel.trips(value).is_none_or(|trips| trips >= MANY_TRIPS)
    })
}
