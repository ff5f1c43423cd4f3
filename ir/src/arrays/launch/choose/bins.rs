//! Gives each block its own copies of small arrays that it only updates.

use super::{BLOCK, Bins, Chooser, SHARED_BYTES};
use crate::arrays::launch::problem::span;
use crate::arrays::plan::WARP;
use crate::arrays::{Capture, Usage};

impl Chooser<'_> {
    /// Picks the small, contiguous atomic targets that share no memory with any other argument.
    pub(super) fn keep_bins_private(&mut self) {
        let problem = &self.choice.problem;
        let views = || {
            problem.arguments.each_capture().enumerate().filter_map(|(at, (capture, words))| match capture {
                Capture::View { ty, usage } => Some((at, &**ty, *usage, words)),
                _ => None,
            })
        };
        for (at, ty, usage, words) in views().filter(|_| !self.general) {
            let Usage::Bins { counts, .. } = usage else { continue };
            let (shape, strides) = words[1..].split_at(ty.rank());
            let count = shape.iter().zip(strides).rev().try_fold(1, |count, (&extent, &stride)| {
                (extent == 1 || stride == count * ty.element.size()).then_some(count * extent)
            });
            let Some(count @ 1..) = count else { continue };
            let bytes = (count * if counts { 4 } else { ty.element.size() }).next_multiple_of(8);
            let captured = views().filter(|view| view.0 != at).map(|(_, ty, _, words)| (ty, words));
            let mut others = captured.chain(problem.operands.iter().filter_map(|operand| operand.view));
            let own = span(ty, words);
            let apart = others.all(|(ty, words)| span(ty, words).start >= own.end || span(ty, words).end <= own.start);
            if apart && self.choice.shared_bytes + bytes <= self.room_for_bins() {
                self.choice.bins.push(Bins { offset: self.choice.shared_bytes, count, copies: 1 });
                self.choice.shared_bytes += bytes;
                self.choice.plan.private.push(at as u16);
            }
        }
        if self.target.gpu && !self.choice.bins.is_empty() && problem.stages.len() == 1 {
            self.choice.plan.block = 2 * BLOCK as u32;
        }
    }

    /// A fold may need the other half for its teams.
    fn room_for_bins(&self) -> u64 {
        if self.choice.problem.stages.len() == 1 { SHARED_BYTES } else { SHARED_BYTES / 2 }
    }

    /// Gives neighbouring lanes different copies of the bins, as far as there is room and work to pay for them.
    pub(super) fn lay_out_bins(&mut self) {
        if self.choice.bins.is_empty() || !self.target.gpu {
            return;
        }
        let elements = self.choice.span * u64::from(self.choice.plan.inner[0].vector);
        let most = self.room_for_bins().min(elements) / self.choice.shared_bytes;
        let copies = 1 << most.clamp(1, WARP.into()).ilog2();
        self.choice.shared_bytes *= copies;
        self.choice.bins.iter_mut().for_each(|bins| (bins.offset, bins.copies) = (bins.offset * copies, copies));
    }
}
