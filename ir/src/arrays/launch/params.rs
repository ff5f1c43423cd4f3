//! Writes a generated kernel's parameters, each one word. `kernel::params` reads them in the same order.

use std::ops::Range;

use smallvec::SmallVec;

use super::choose::Choice;
use super::problem::Axes;
use crate::arrays::plan::Walk;

type Words = SmallVec<[u64; 64]>;

/// `scratch` holds the addresses of the zeroed memory and of the memory for partial results.
pub(super) fn encode(choice: &Choice<'_>, scratch: [u64; 2]) -> Words {
    let Choice { plan, problem, .. } = choice;
    let mut words = Words::from_slice(problem.arguments.captures);
    words.push(choice.span);
    if plan.schedule.has_teams() {
        words.extend([choice.lanes.ilog2().into(), choice.rows_per_block, choice.splits]);
        push_divisor(&mut words, choice.groups);
        words.extend(scratch);
    }
    words.extend(choice.bins.iter().flat_map(|bins| [bins.offset, bins.count, bins.copies]));
    for operand in &problem.operands {
        words.extend(operand.address);
        if let Some((ty, view)) = operand.view {
            words.extend_from_slice(&view[1 + 2 * ty.rank()..]);
        }
    }
    push_walk(&mut words, &problem.outer, plan.outer, 0, 0..problem.operands.len(), [1; 2]);
    for (stage, &walk) in problem.stages.iter().zip(&plan.inner) {
        push_walk(&mut words, &stage.inner, walk, choice.head, stage.operands.clone(), choice.tile);
    }
    words
}

/// With a `tile` of more than one element, the items are tiles of the last two axes.
fn push_walk(words: &mut Words, axes: &Axes, walk: Walk, head: u64, operands: Range<usize>, tile: [u64; 2]) {
    let Some((last, slow)) = axes.0.split_last() else { return };
    let (vector, head) = (u64::from(walk.vector), if walk.vector > 1 { head } else { 0 });
    let mut items = 1u64;
    for (index, axis) in axes.0.iter().enumerate() {
        let count = match slow.len() - index {
            0 if walk.overlaps => axis.extent.div_ceil(vector),
            0 => ((axis.extent - head) / vector).div_ceil(tile[1]),
            1 => axis.extent.div_ceil(tile[0]),
            _ => axis.extent,
        };
        items = items.saturating_mul(count);
        words.push(axis.extent);
        if index > 0 {
            push_divisor(words, count);
        }
        words.extend(axis.strides[operands.clone()].iter().map(|&stride| stride as u64));
    }
    words.push(items);
    if walk.edges {
        let packed = (last.extent - head) / vector * vector;
        let edge = last.extent - packed;
        words.extend([head, packed, slow.iter().map(|axis| axis.extent).product::<u64>() * edge]);
        push_divisor(words, edge);
    }
}

/// A divisor, and what divides any number below 2^31 by it with a multiplication and a shift (Granlund and
/// Montgomery, "Division by invariant integers using multiplication").
fn push_divisor(words: &mut Words, divisor: u64) {
    let narrow = divisor.clamp(1, 1 << 31);
    let shift = narrow.next_power_of_two().ilog2();
    words.extend([divisor, (1u64 << (31 + shift)).div_ceil(narrow), shift.into()]);
}
