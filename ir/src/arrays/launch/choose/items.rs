//! Picks how many neighbouring elements a thread takes at a time, and how each operand is loaded for them.

use smallvec::SmallVec;

use super::{CODE_BUDGET, Choice, Chooser};
use crate::arrays::launch::problem::{Axes, Stage};
use crate::arrays::plan::{Step, WIDEST_ACCESS};
use crate::arrays::{Capture, Usage};

impl Chooser<'_> {
    /// The longest item worth having, for operands of which the largest has this size.
    fn vector_for(&self, size: u64) -> u64 {
        let problem = &self.choice.problem;
        let indexed = |capture: &Capture| matches!(capture, Capture::View { usage: Usage::Read | Usage::Written, .. });
        let sweeps = problem.stages.iter().filter(|stage| !stage.inner.0.is_empty());
        let has_index =
            sweeps.flat_map(|stage| stage.operands.clone()).any(|at| problem.operands[at].address.is_none());
        let looks_up = has_index && problem.arguments.nest.captures.iter().any(indexed);
        // Elements that are loaded one by one should be near those of the next threads.
        let widest = match self.target.gpu {
            true if looks_up => (WIDEST_ACCESS / 2 / size).clamp(1, 4),
            true => WIDEST_ACCESS / size,
            false if looks_up => 1,
            false => 16,
        };
        widest.min(1 << (CODE_BUDGET / self.cost).max(1).ilog2())
    }

    /// The last extent, if it is so short that an item should take it all. The coordinates of a point, or the channels
    /// of a pixel, share most of their work.
    fn whole_last_axis(&self, axes: &Axes) -> Option<u64> {
        let [.., _, last] = &axes.0[..] else { return None };
        (self.target.gpu && last.extent <= 4.min(CODE_BUDGET * 2 / self.cost)).then_some(last.extent)
    }

    /// How many elements of an item one access may take.
    pub(super) fn packed_length(&self, vector: u64) -> u64 {
        if self.target.gpu && vector.is_power_of_two() { vector } else { 1 }
    }

    /// Makes items of neighbours on the last inner axis, if the leading operand allows it.
    pub(super) fn pack_inner(&mut self, stores_first: bool, may_have_head: bool) {
        if self.general {
            return;
        }
        let problem = &self.choice.problem;
        let axis_of = |at: usize| problem.stages.iter().find(|stage| stage.operands.contains(&at))?.inner.0.last();
        let is_contiguous = |&at: &usize| {
            problem.operands[at].is_packable()
                && axis_of(at).is_some_and(|axis| problem.step(at, axis, 1, 0) == Step::Unit)
        };
        let contiguous: SmallVec<[usize; 8]> =
            problem.deciders(stores_first).into_iter().filter(is_contiguous).collect();
        let inner = || problem.stages.iter().filter_map(|stage| stage.inner.0.last());
        let alone = problem.outer.size() == 1 && problem.stages[0].inner.0.len() == 1 && inner().count() == 1;
        let (mut vector, mut head) = (1, 0);
        if let Some(&leader) = contiguous.first()
            && let Some(axis) = axis_of(leader)
        {
            let operand = &problem.operands[leader];
            vector = self.vector_for(contiguous.iter().map(|&at| problem.operands[at].size).max().unwrap_or(1));
            // Long items would put the elements that threads load side by side in many cache lines.
            let is_strided = |&at: &usize| axis_of(at).is_some_and(|axis| problem.step(at, axis, 1, 0) == Step::Any);
            if self.target.gpu && vector > 4 && problem.deciders(stores_first).iter().any(is_strided) {
                vector /= 2;
            }
            while vector > 1 {
                if self.target.gpu && may_have_head {
                    head = operand.address.unwrap_or(0).wrapping_neg() % (vector * operand.size) / operand.size;
                }
                let fits =
                    |extent: u64| extent >= 8 * vector || extent > 0 && head == 0 && extent.is_multiple_of(vector);
                let aligned = !self.target.gpu || problem.step(leader, axis, vector, head) == Step::Packed;
                // A few narrow elements are worth an item for the index arithmetic alone.
                if (aligned || vector * operand.size <= 4) && (alone || inner().all(|axis| fits(axis.extent))) {
                    break;
                }
                (vector, head) = (vector / 2, 0);
            }
        }
        if let ([stage], 1, true) = (&problem.stages[..], vector, problem.first_pass().fold.is_none()) {
            vector = self.whole_last_axis(&stage.inner).unwrap_or(1);
        }
        let (aligned_to, plan) = (self.packed_length(vector), &mut self.choice.plan);
        for (stage, walk) in problem.stages.iter().zip(&mut plan.inner) {
            let Some(axis) = stage.inner.0.last() else { continue };
            // A whole array is always ready for them, so that a new length needs no new kernel.
            let edges = vector > 1 && (alone || head > 0 || !axis.extent.is_multiple_of(vector));
            (walk.vector, walk.edges) = (vector as u8, edges);
            stage.operands.clone().for_each(|at| plan.operands[at].step = problem.step(at, axis, aligned_to, head));
            self.choice.head = head.min(axis.extent);
        }
    }

    /// Makes items of at most `most` neighbouring rows, if they divide evenly or may be done twice.
    pub(super) fn pack_rows(&mut self, most: u64) {
        let problem = &self.choice.problem;
        let axis = problem.outer.last();
        let inputs = problem.stages[0].operands.clone();
        let contiguous =
            inputs.filter(|&at| problem.operands[at].is_packable() && problem.step(at, axis, 1, 0) == Step::Unit);
        let size = contiguous.clone().map(|at| problem.operands[at].size).max();
        // Rows that are loaded once and paired with many elements are worth having together wherever they lie.
        let shares_loads = problem.rows_share_inputs() && problem.stages[0].inner.size() >= 64;
        let size = size.or(shares_loads.then_some(4));
        let mut vector = size.map_or(1, |size| self.vector_for(size)).min(1 << most.max(1).ilog2());
        let is_packed = |vector| contiguous.clone().any(|at| problem.step(at, axis, vector, 0) == Step::Packed);
        let packs = |vector| !self.target.gpu || shares_loads || is_packed(vector);
        let overlaps = shares_loads && !axis.extent.is_multiple_of(vector) && problem.may_repeat_rows();
        while vector > 1 && !overlaps && !(axis.extent.is_multiple_of(vector) && packs(vector)) {
            vector /= 2;
        }
        vector = self.whole_last_axis(&problem.outer).filter(|&whole| whole <= most).unwrap_or(vector);
        if vector > 1 || problem.first_pass().scan.is_none() {
            self.choice.plan.outer.overlaps = overlaps;
            self.set_rows_in_item(vector);
        }
    }

    /// Makes items of so many neighbouring rows.
    pub(super) fn set_rows_in_item(&mut self, vector: u64) {
        let aligned_to = if self.choice.plan.outer.overlaps { 1 } else { self.packed_length(vector) };
        let Choice { problem, plan, .. } = &mut self.choice;
        let axis = problem.outer.last();
        for (at, access) in plan.operands.iter_mut().enumerate() {
            access.step = problem.step(at, axis, aligned_to, 0);
            access.stays = at < problem.stages[0].operands.end
                && problem.stages[0].inner.0.iter().all(|axis| axis.strides[at] == 0);
        }
        plan.outer.vector = vector as u8;
    }

    /// Notes which inputs an earlier pass has loaded already, if all passes have rows of one shape.
    pub(super) fn hold_rows(&mut self) -> bool {
        let Choice { problem, plan, .. } = &mut self.choice;
        let sweeps = || problem.stages.iter().filter(|stage| !stage.inner.0.is_empty());
        let extents = |axes: &Axes| axes.0.iter().map(|axis| axis.extent).collect::<SmallVec<[u64; 4]>>();
        if sweeps().any(|stage| extents(&stage.inner) != extents(&problem.stages[0].inner)) {
            return false;
        }
        let key = |stage: &Stage, at: usize| {
            let (operand, axes) = (&problem.operands[at], problem.outer.0.iter().chain(&stage.inner.0));
            let strides: SmallVec<[i64; 4]> = axes.map(|axis| axis.strides[at]).collect();
            let ty = operand.view.filter(|_| operand.is_packable() && !operand.written)?.0;
            Some((operand.address, &ty.element, strides))
        };
        let all = || sweeps().flat_map(|stage| stage.operands.clone().map(move |at| (stage, at)));
        for (stage, at) in all() {
            let Some(own) = key(stage, at).map(Some) else { continue };
            let mut earlier = all().take_while(|(_, other)| *other < stage.operands.start);
            plan.operands[at].same_as = earlier.find(|&(stage, at)| key(stage, at) == own).map(|(_, at)| at as u16);
        }
        true
    }
}
