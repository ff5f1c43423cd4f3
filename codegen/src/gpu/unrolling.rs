//! Keeps libNVVM from unrolling loops where the copies would cost time to compile, and save none to run.

use gridlet_ir::{BinaryOp, Block, Function, Op, Register, ThreadOp, Value};
use hashbrown::{HashMap, HashSet};

use super::workload::{Step, Workload};
use crate::lower::emit::Unrolling;

/// A loop of so many trips outweighs the loop around it, and libNVVM does not unroll all of it.
pub const MANY_TRIPS: u64 = 128;
/// The threads of a usual block share so many items in a trip or two.
const FEW_ITEMS: u64 = 512;
/// A loop is minor if it is at most one part in so many of its kernel's work.
const MINOR_SHARE: u64 = 8;
/// A minor loop is unrolled by this much, which still keeps many loads in flight.
const MINOR_COPIES: u64 = 8;
/// libNVVM unrolls a body of so few nodes at least as much.
const SMALL_BODY: usize = 24;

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
        if shares_few || may_stay_rolled && is_constant && holds_long_loop(kernel, body) {
            return Some(Unrolling::None);
        }
        (may_stay_rolled && is_minor(workload, step, body)).then_some(Unrolling::By(MINOR_COPIES))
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

/// Whether a loop has constant bounds and a small, plain body, and is a small part of the work.
fn is_minor(workload: &Workload<'_>, step: &Step, body: Block) -> bool {
    let trips = workload.kernel.trips(step.value).filter(|&it| it > 2 * MINOR_COPIES && it % MINOR_COPIES == 0);
    let Some(trips) = trips else { return false };
    let (mut size, mut is_plain) = (0, true);
    workload.kernel.walk(body, &mut |_, node| {
        size += 1;
        is_plain &= !matches!(node.op, Op::For { .. } | Op::Loop(_) | Op::Math(..));
    });
    let work = step.runs.saturating_mul(trips).saturating_mul(size as u64);
    is_plain && size <= SMALL_BODY && work <= workload.total / MINOR_SHARE
}
