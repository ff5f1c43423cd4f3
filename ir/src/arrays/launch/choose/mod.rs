//! Picks a schedule and its geometry. The constants here were measured on an H100.

mod bins;
mod items;

use smallvec::SmallVec;

use super::problem::{Axes, Problem};
use crate::abi::Facts;
use crate::arrays::Pass;
use crate::arrays::parts::leaves;
use crate::arrays::plan::{Access, Plan, Reach, Schedule, Step, Target, Teams, WARP, Walk};

pub(super) const BLOCK: u64 = 256;
const LARGEST_BLOCK: u64 = 1024;
/// The most neighbouring columns that one block adds up.
const COLUMNS: u64 = 64;
/// How much of a long row each thread scans.
const SCANNED_BYTES: u64 = 128;
/// How many operations the copies of a body in one trip may add up to. More only slow the compiler.
pub(super) const CODE_BUDGET: u64 = 640;
/// The most trips that a GPU thread adds up one after another, which bounds the rounding error of a sum.
const MOST_TRIPS: u64 = 64;
/// How many light elements make a task worth handing to another core.
const CPU_GRAIN: u64 = 1 << 15;
/// The shared memory that a block may use without asking.
const SHARED_BYTES: u64 = 48 << 10;
const MOST_BLOCKS: u64 = i32::MAX as u64;

/// A plan, with the numbers that its kernel takes at run time.
pub(super) struct Choice<'a> {
    pub plan: Plan,
    pub problem: Problem<'a>,
    pub grid: u64,
    pub shared_bytes: u64,
    pub zeroed_bytes: u64,
    pub partial_bytes: u64,
    /// The elements on the last inner axis before the first item.
    pub head: u64,
    /// How many inner items a block takes, or how many steps of a stencil.
    pub span: u64,
    /// How far apart the tiles of the last two axes are.
    pub tile: [u64; 2],
    /// The threads that share a row.
    pub lanes: u64,
    pub rows_per_block: u64,
    /// The blocks that share a row.
    pub splits: u64,
    /// The number of blocks with different rows, or for a chained scan the tiles in a row.
    pub groups: u64,
    pub bins: SmallVec<[Bins; 2]>,
}

/// Where a block keeps its copies of a private capture.
pub(super) struct Bins {
    pub offset: u64,
    pub count: u64,
    pub copies: u64,
}

impl<'a> Choice<'a> {
    /// A start for a problem whose axes are as its kernel will have them.
    pub fn new(problem: Problem<'a>, target: Target, general: bool) -> Self {
        let plan = Plan {
            passes: problem.passes.start as u8..problem.passes.end as u8,
            schedule: Schedule::Map,
            block: if target.gpu { BLOCK as u32 } else { 1 },
            wide: general || problem.is_wide(),
            outer: Walk::plain(problem.outer.0.len()),
            inner: problem.stages.iter().map(|stage| Walk::plain(stage.inner.0.len())).collect(),
            operands: vec![Access { step: Step::Any, same_as: None, stays: false }; problem.operands.len()],
            private: Vec::new(),
            facts: if general { Facts::default() } else { problem.arguments.facts() },
        };
        Choice {
            plan,
            problem,
            grid: 1,
            shared_bytes: 0,
            zeroed_bytes: 0,
            partial_bytes: 0,
            head: 0,
            span: 0,
            tile: [1; 2],
            lanes: 1,
            rows_per_block: 1,
            splits: 1,
            groups: 1,
            bins: SmallVec::new(),
        }
    }
}

pub(super) fn best(problem: Problem<'_>, target: Target) -> Choice<'_> {
    choose(problem, target, false)
}

/// A choice whose plan depends on the nest alone.
pub(super) fn general(problem: Problem<'_>, target: Target) -> Choice<'_> {
    choose(problem, target, true)
}

/// Whether a team should run all passes over its row. If not, each fold is a launch that may split its rows.
pub(super) fn fits_one_kernel(mut problem: Problem<'_>, target: Target) -> bool {
    problem.tidy(false);
    let (rows, deciders) = (problem.outer.size(), problem.deciders(false));
    let longest = problem.stages.iter().map(|stage| stage.inner.size()).max().unwrap_or(0);
    let by_columns = |inner: &Axes| match (problem.outer.0.last(), inner.0.last()) {
        (Some(outer), Some(inner)) => outer.is_faster(inner, &deciders),
        _ => false,
    };
    let busy = longest <= 1 << 15 || rows >= target.processors.into() && longest <= 1 << 20;
    busy && !problem.stages.iter().any(|stage| by_columns(&stage.inner))
}

fn choose(mut problem: Problem<'_>, target: Target, general: bool) -> Choice<'_> {
    let pass = problem.first_pass();
    if pass.fold.is_none() {
        problem.forget_rows();
    }
    let outer_rank = if pass.fold.is_some() { problem.outer.0.len().max(1) } else { 0 };
    let rank = |(index, stage): (usize, &super::problem::Stage)| stage.inner.0.len().max((index == 0).into());
    let ranks: SmallVec<[usize; 4]> = problem.stages.iter().enumerate().map(rank).collect();
    problem.tidy(pass.fold.is_none());
    let (operands, most) = (problem.operands.len(), if general { usize::MAX } else { 1 });
    problem.outer.pad(outer_rank.min(most), operands);
    problem.stages.iter_mut().zip(ranks).for_each(|(stage, rank)| stage.inner.pad(rank.min(most), operands));

    let cost = problem.all_passes().iter().map(|pass| u64::from(pass.cost)).max().unwrap_or(0).max(1);
    let choice = Choice::new(problem, target, general);
    let mut chooser = Chooser { choice, target, general, cost };
    match (&pass.fold, pass.scan) {
        (None, _) => chooser.map(),
        (Some(_), None) => chooser.fold(),
        (Some(_), Some(_)) => chooser.scan(),
    }
    let mut choice = chooser.choice;
    choice.plan.facts.narrow_extents &= choice.grid * u64::from(choice.plan.block) <= Facts::NARROW;
    choice
}

struct Chooser<'a> {
    choice: Choice<'a>,
    target: Target,
    general: bool,
    cost: u64,
}

impl Chooser<'_> {
    fn map(&mut self) {
        self.keep_bins_private();
        if self.tile() {
            return;
        }
        if self.target.gpu && self.cost >= Pass::HEAVY.into() && self.choice.plan.private.is_empty() {
            // Small blocks spread a few long elements over all multiprocessors.
            self.choice.plan.block = 2 * WARP;
        }
        self.pack_inner(true, true);
        let vector = self.choice.plan.inner[0].vector;
        let unroll = if self.choice.plan.private.is_empty() && self.packed_length(vector.into()) > 1 { 2 } else { 4 };
        self.unroll(unroll);
        let (items, trip) = (self.items(0), self.block() * u64::from(self.choice.plan.inner[0].unroll));
        let blocks = match (self.target.gpu, self.choice.plan.private.is_empty()) {
            (true, true) => items.div_ceil(trip),
            (true, false) => items.div_ceil(trip).min(self.resident_blocks()),
            (false, _) => self.cpu_tasks(self.choice.problem.stages[0].inner.size()),
        };
        self.choice.grid = self.share_items(blocks, trip);
        self.lay_out_bins();
    }

    /// Uses tiles if an input is contiguous across the direction in which the outputs are.
    fn tile(&mut self) -> bool {
        let Choice { problem, plan, .. } = &mut self.choice;
        let Some((last, slow)) = problem.stages[0].inner.0.split_last() else { return false };
        if self.general || self.cost >= Pass::HEAVY.into() || !plan.private.is_empty() {
            return false;
        }
        let is_across = |at: usize, axis: usize| {
            let operand = &problem.operands[at];
            let contiguous = slow[axis].strides[at] == operand.size as i64 && slow[axis].extent >= 16;
            contiguous && operand.is_packable() && !operand.written && last.strides[at].abs() >= 32 && last.extent >= 16
        };
        let operands = 0..problem.operands.len();
        let Some(axis) = (0..slow.len()).find(|&axis| operands.clone().any(|at| is_across(at, axis))) else {
            return false;
        };
        let mut bytes = 0;
        for at in operands {
            let tiled = is_across(at, axis) && bytes + problem.operands[at].size <= 32;
            bytes += if tiled { problem.operands[at].size } else { 0 };
            plan.operands[at].step = if tiled { Step::Tiled } else { problem.step(at, last, 1, 0) };
        }
        let side = if bytes <= 8 && self.target.gpu { 64 } else { 32 };
        let axes = &mut problem.stages[0].inner;
        let (across, rank) = (axes.0.remove(axis), axes.0.len());
        axes.0.insert(rank - 1, across);
        let tiles = axes.0.iter().rev().enumerate();
        self.choice.grid = tiles.map(|(at, axis)| axis.extent.div_ceil(if at < 2 { side } else { 1 })).product();
        (self.choice.plan.schedule, self.choice.tile) = (Schedule::Tiled { side: side as u8 }, [side; 2]);
        self.unroll(4);
        true
    }

    fn fold(&mut self) {
        self.keep_bins_private();
        let problem = &self.choice.problem;
        let (one_fold, rows) =
            (problem.stages.len() == 2 && problem.stages[1].inner.0.is_empty(), problem.outer.size());
        let bytes = self.value_words() * 8;
        let spans_warps = self.target.gpu && bytes * BLOCK <= SHARED_BYTES / 2;
        let by_columns = one_fold && self.is_by_columns() && (spans_warps || !self.target.gpu);
        let in_pairs = one_fold && spans_warps && !by_columns && self.has_many_tiny_rows();
        if by_columns {
            self.pack_rows(if self.target.gpu { SHARED_BYTES / 2 / (bytes * BLOCK) } else { u64::MAX });
        } else if in_pairs {
            self.set_rows_in_item(2);
        } else {
            self.pack_inner(false, true);
        }
        let columns = by_columns || in_pairs;
        let longest = (0..self.choice.plan.inner.len()).map(|stage| self.items(stage)).max().unwrap_or(0);
        let vector = self.choice.plan.inner[0].vector;
        let mut unroll = if vector == 1 && !columns && (rows == 1 || longest > 16) { 8 } else { 4 };
        if !one_fold && !self.general && self.target.gpu && longest > BLOCK * unroll {
            // A longer row stays in registers if each thread takes more of it, and then if the block is larger.
            unroll *= 2;
            let block = longest.div_ceil(unroll).next_power_of_two().clamp(BLOCK, LARGEST_BLOCK);
            self.choice.plan.block = if bytes * block <= SHARED_BYTES / 2 { block } else { BLOCK } as u32;
        }
        self.unroll(unroll);
        let (block, mut unroll) = (self.block(), u64::from(self.choice.plan.inner[0].unroll));

        let (row_vector, last) = (u64::from(self.choice.plan.outer.vector), self.choice.problem.outer.last().extent);
        let row_items = rows / last * last.div_ceil(row_vector);
        let wanted = longest.div_ceil(unroll).next_power_of_two();
        let most = if spans_warps { block } else { block.min(WARP.into()) };
        let lanes = match (columns, rows) {
            (true, _) => {
                let side_by_side = row_items.next_power_of_two().min(COLUMNS / row_vector.next_power_of_two());
                (block / side_by_side).min(wanted.div_ceil(4)).max(1)
            }
            (false, 1) if one_fold => most,
            // Combining a tuple across lanes is slow, so where rows are plenty each lane takes more of one.
            (false, _) if one_fold && bytes > 8 && rows >= 4 * self.resident_blocks() => {
                wanted.min(most).min(BLOCK / 4)
            }
            (false, _) => wanted.min(most),
        };
        if (rows > 1 || !one_fold) && longest < lanes * unroll {
            // A short row has no use for whole trips.
            self.unroll(longest.div_ceil(lanes).max(1));
            unroll = self.choice.plan.inner[0].unroll.into();
        }
        let reach = match lanes {
            _ if !self.target.gpu => Reach::Thread,
            _ if spans_warps && (self.general || columns || lanes > WARP.into()) => Reach::Block,
            _ => Reach::Warp,
        };
        let elements = rows.saturating_mul(longest * u64::from(vector));
        self.share_rows(row_items, lanes, elements);

        let (groups, trip) = (self.choice.groups, lanes * unroll);
        let trips = longest.div_ceil(trip);
        let splits = match (one_fold, self.target.gpu) {
            (false, _) => 1,
            (true, false) => self.cpu_tasks(elements) / groups,
            (true, true) => {
                let least_trips = if self.cost >= Pass::HEAVY.into() { 1 } else { 4 };
                let to_fill = (if columns { 1 } else { 2 } * self.resident_blocks() / groups).min(trips / least_trips);
                to_fill.max(trips.div_ceil(if columns { MOST_TRIPS } else { MOST_TRIPS / 4 }))
            }
        };
        let splits = self.share_items(splits.min(MOST_BLOCKS / groups), trip);
        if splits > 1 {
            self.choice.zeroed_bytes = groups * 4;
            self.choice.partial_bytes = splits * row_items * row_vector * bytes;
        }
        (self.choice.splits, self.choice.grid) = (splits, groups * splits);
        let held =
            !one_fold && !self.general && self.target.gpu && trips == 1 && longest > trip - lanes && self.hold_rows();
        // A whole array is always ready to be split, so that a new length needs no new kernel.
        let split = one_fold && (self.general || rows == 1 || splits > 1);
        let lanes = (self.target.gpu && !self.general).then_some(lanes as u16);
        self.choice.plan.schedule = Schedule::Fold(Teams { reach, lanes, columns, split, held });
        self.lay_out_bins();
    }

    fn scan(&mut self) {
        let problem = &self.choice.problem;
        let (rows, length) = (problem.outer.size(), problem.stages[0].inner.size());
        let by_columns = self.is_by_columns();
        let processors = u64::from(self.target.processors);
        let short = !self.general && rows > 1 && (length <= 16 || by_columns && rows >= 16 * processors);
        if !self.target.gpu || short {
            if by_columns && !self.target.gpu {
                self.pack_rows(u64::MAX);
            }
            self.unroll(if length <= 16 { 4 } else { 32 });
            self.choice.plan.schedule = Schedule::SerialScan;
            self.choice.plan.block = self.choice.plan.block.min(if length <= 16 { BLOCK as u32 } else { WARP });
            self.share_rows(rows / u64::from(self.choice.plan.outer.vector), 1, rows * length);
            self.choice.grid = self.choice.groups;
            return;
        }
        self.pack_inner(true, false);
        // A thread that faults would leave the later tiles of a chain waiting for ever.
        let many = !self.general && rows > 1 && (rows >= 32 * processors || length <= 1024);
        if many || self.choice.problem.first_pass().faults {
            self.unroll(self.items(0).div_ceil(WARP.into()).clamp(1, 4).next_power_of_two());
            self.choice.plan.schedule = Schedule::WarpScan;
            self.share_rows(rows, WARP.into(), rows * length);
            self.choice.grid = self.choice.groups;
            return;
        }
        let (vector, words) = (u64::from(self.choice.plan.inner[0].vector), self.value_words());
        let size = self.choice.problem.first_pass().fold.as_ref().map_or(1, |fold| fold.ty.size_and_align().0.max(4));
        self.unroll((SCANNED_BYTES / (vector * size)).clamp(1, 16));
        let tiles = length.div_ceil(self.block() * vector * u64::from(self.choice.plan.inner[0].unroll));
        self.choice.plan.schedule = Schedule::ChainedScan;
        (self.choice.groups, self.choice.grid) = (tiles, tiles * rows);
        if tiles > 1 {
            // A ticket, then two entries for each tile: all levels of the tree above the tiles fit in the second.
            self.choice.zeroed_bytes = 8 + 2 * rows * tiles * 8 * 2 * words;
        }
    }

    fn block(&self) -> u64 {
        self.choice.plan.block.into()
    }

    fn resident_blocks(&self) -> u64 {
        u64::from(self.target.processors) * 2048 / self.block()
    }

    /// How many tasks to make of this many elements. It depends on nothing else, so that sums are the same anywhere.
    fn cpu_tasks(&self, elements: u64) -> u64 {
        if self.choice.problem.arguments.nest.one_by_one {
            return elements.max(1);
        }
        let grain = if self.cost >= Pass::HEAVY.into() { 1 } else { CPU_GRAIN };
        (elements / grain).clamp(1, 256)
    }

    /// The real scalars in the largest value that is folded.
    fn value_words(&self) -> u64 {
        let folds = self.choice.problem.all_passes().iter().flat_map(|pass| &pass.fold);
        folds.map(|fold| leaves(&fold.ty).len() as u64).max().unwrap_or(0).max(1)
    }

    fn is_by_columns(&self) -> bool {
        let problem = &self.choice.problem;
        let is_faster = problem.outer.last().is_faster(problem.stages[0].inner.last(), &problem.deciders(false));
        // A core would lose its vectors along the row, so the rows must fill them instead.
        let may_share =
            || self.target.gpu || problem.outer.last().extent.is_multiple_of(8) || problem.may_repeat_rows();
        !self.general && (is_faster || problem.rows_share_inputs() && may_share())
    }

    /// Whether a thread should take two rows, since one is too few bytes to have in flight.
    fn has_many_tiny_rows(&self) -> bool {
        let Problem { outer, stages, .. } = &self.choice.problem;
        !self.general && stages[0].inner.size() <= 4 && outer.size() >= 1 << 16 && outer.last().extent.is_multiple_of(2)
    }

    /// The whole items in a row of a stage.
    fn items(&self, stage: usize) -> u64 {
        let Some((last, slow)) = self.choice.problem.stages[stage].inner.0.split_last() else { return 0 };
        let vector = u64::from(self.choice.plan.inner[stage].vector);
        let along = if vector > 1 { (last.extent - self.choice.head) / vector } else { last.extent };
        slow.iter().fold(along, |items, axis| items.saturating_mul(axis.extent))
    }

    /// Shares the first stage's items among about this many blocks, in whole trips, and gives the number of blocks.
    fn share_items(&mut self, blocks: u64, trip: u64) -> u64 {
        let items = self.items(0).max(1);
        // The limit keeps narrow private counters from overflowing.
        let longest = if self.choice.plan.private.is_empty() { u64::MAX } else { 1 << 22 };
        self.choice.span = items.div_ceil(blocks.clamp(1, MOST_BLOCKS)).min(longest).next_multiple_of(trip);
        items.div_ceil(self.choice.span)
    }

    fn share_rows(&mut self, rows: u64, lanes: u64, elements: u64) {
        let per_block = if self.target.gpu { self.block() / lanes } else { rows.div_ceil(self.cpu_tasks(elements)) };
        (self.choice.lanes, self.choice.rows_per_block) = (lanes, per_block);
        self.choice.groups = rows.div_ceil(per_block);
    }

    fn unroll(&mut self, wanted: u64) {
        let plan = &mut self.choice.plan;
        let vector = plan.inner[0].vector.max(plan.outer.vector);
        let affordable = 1 << (CODE_BUDGET * 2 / (self.cost * u64::from(vector))).max(1).ilog2();
        let unroll = if self.target.gpu && !self.general { wanted.min(affordable) } else { 1 };
        plan.inner.iter_mut().filter(|walk| walk.rank > 0).for_each(|walk| walk.unroll = unroll as u8);
    }
}
