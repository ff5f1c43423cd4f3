//! Launches several steps of an iterated stencil as one kernel.
//!
//! A step computes a *region* from shifted views of the same region of the step before. Elements around the region are
//! its *border*, which no step writes.

use smallvec::SmallVec;

use super::choose::{BLOCK, CODE_BUDGET, Choice};
use super::problem::{Arguments, Problem, span};
use super::repetition::{Handover, Round};
use super::{Launcher, launch};
use crate::arrays::Nest;
use crate::arrays::plan::{Patches, Schedule, Step};

/// The furthest neighbour, along either axis.
const MOST_SHIFT: i64 = 4;
/// Fewer steps than these gain too little to be worth another kernel.
const FEWEST_STEPS: u64 = 3;
const MOST_STEPS: u64 = 31;
/// A longer body is not held up by memory, and the overlap of the tiles would only add to its work.
const MOST_COST: u64 = 64;
/// What a block may take for showing its elements, and a thread for holding its operands.
const SHARED_BYTES: u64 = 32 << 10;
const MOST_REGISTERS: u64 = 64;

/// What two dispatches have in common with the next two, if all four are steps of one stencil.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stencil {
    pub handover: Handover,
    /// The address of the region that the first dispatch reads.
    region: u64,
    /// Whether axes that follow each other in memory are taken as one.
    merges_axes: bool,
    /// For each operand that is a view of the region, how far it is shifted.
    shifts: SmallVec<[Option<[i8; 2]>; 8]>,
    patches: Patches,
    most_steps: u64,
}

/// A nest with the words of its arguments.
type Call<'a> = (&'a Nest, &'a [u64]);

impl Stencil {
    /// The stencil of which two dispatches are a round, if it gains from taking several steps at once.
    pub fn find(first: Call<'_>, second: Call<'_>) -> Option<Self> {
        second.0.iteration?;
        let [step, next] = [first, second].map(|(nest, words)| Arguments::new(nest, words));
        let round = Round::find(&step, &next)?;
        // Along merged axes, the neighbours in the next row are too far away.
        [true, false].into_iter().find_map(|merges_axes| Self::of(&step, &round, merges_axes))
    }

    fn of(step: &Arguments<'_>, round: &Round, merges_axes: bool) -> Option<Self> {
        let problem = flatten(step, merges_axes)?;
        let ([rows, columns], nth) =
            (&problem.stages[0].inner.0[..], round.distances.iter().position(Option::is_some)?)
        else {
            return None;
        };
        let (pitch, size) = (rows.strides[nth], problem.operands[nth].size as i64);
        let shifts =
            round.distances.iter().map(|bytes| bytes.map_or(Some(None), |by| shift(by, pitch, size).map(Some)));
        let shifts: SmallVec<_> = shifts.collect::<Option<_>>()?;
        let reach = reach(shifts.iter().flatten().copied());
        let [height, width] = reach.map(|[before, after]| u64::from(before + after));
        // Otherwise an element of the border might be one of the region under another name.
        let rows_are_apart = rows.extent == 1 || pitch >= (columns.extent + width) as i64 * size;
        let is_large = rows.extent > height && columns.extent > width;
        if !(columns.strides[nth] == size && rows_are_apart && is_large) {
            return None;
        }
        let Round { handover, region, .. } = *round;
        let (patches, most_steps) = patches(&problem, &shifts, reach, handover == Handover::Swap)?;
        Some(Self { handover, region, merges_axes, shifts, patches, most_steps })
    }

    /// The most steps in one launch.
    pub fn most_steps(&self) -> u64 {
        self.most_steps
    }

    /// How many of `left` steps, which are all that there will be, to take next.
    ///
    /// Of two arrays that take turns, a launch reads one and writes the other, so it takes an odd number of steps. The
    /// array that it reads is left out of date, which a last single step puts right.
    pub fn next_steps(&self, left: u64) -> u64 {
        let steps = if self.patches.alternates { ((left - 1).clamp(1, self.most_steps) - 1) | 1 } else { left };
        if steps < FEWEST_STEPS { 1 } else { steps.min(self.most_steps) }
    }

    /// Gives the output of one of the stencil's steps the value that it would have after `steps` of them.
    pub fn dispatch<L: Launcher>(&self, (nest, words): Call<'_>, steps: u64, launcher: &mut L) -> Result<(), L::Error> {
        let arguments = Arguments::new(nest, words);
        let mut choice =
            Choice::new(flatten(&arguments, self.merges_axes).expect("it is a step"), launcher.target(), false);
        let tile = self.patches.kept(steps);
        (choice.tile, choice.span) = (tile, steps);
        let Choice { plan, problem, grid, .. } = &mut choice;
        let axes = &problem.stages[0].inner;
        for (at, shift) in self.shifts.iter().enumerate() {
            plan.operands[at].step = shift.map_or_else(|| problem.step(at, axes.last(), 1, 0), Step::Shifted);
            let bytes = problem.operands[at].view.map_or(0..0, |(ty, words)| span(ty, words));
            plan.wide |= shift.is_some() && bytes.end - bytes.start >= 1 << 30;
        }
        (plan.schedule, plan.block) = (Schedule::Steps(self.patches), self.patches.block());
        *grid = axes.0.iter().zip(tile).map(|(axis, kept)| axis.extent.div_ceil(kept)).product();
        launch(&choice, launcher)
    }
}

/// A step's problem with two axes, if it has elements and needs no more.
fn flatten<'a>(arguments: &'a Arguments<'a>, merges_axes: bool) -> Option<Problem<'a>> {
    let mut problem = Problem::new(arguments, 0..1);
    let (deciders, operands) = (problem.deciders(false), problem.operands.len());
    problem.stages[0].inner.sort(&deciders);
    if merges_axes {
        problem.stages[0].inner.merge();
    }
    problem.stages[0].inner.pad(2, operands);
    (problem.stages[0].inner.0.len() == 2 && !problem.is_empty()).then_some(problem)
}

/// A small distance in bytes as rows and columns. A single row has a `pitch` of 0.
fn shift(bytes: i64, pitch: i64, size: i64) -> Option<[i8; 2]> {
    let rows = if pitch > 0 { bytes.checked_add(pitch / 2)?.div_euclid(pitch) } else { 0 };
    let rest = bytes.checked_sub(rows.checked_mul(pitch)?)?;
    let is_near = rest % size == 0 && [rows, rest / size].iter().all(|by| (-MOST_SHIFT..=MOST_SHIFT).contains(by));
    is_near.then_some([rows as i8, (rest / size) as i8])
}

/// How far the shifts go back and forth along each axis.
fn reach(shifts: impl Iterator<Item = [i8; 2]>) -> [[u8; 2]; 2] {
    shifts.fold([[0; 2]; 2], |reach, shift| {
        [0, 1]
            .map(|axis| [reach[axis][0].max((-shift[axis]).max(0) as u8), reach[axis][1].max(shift[axis].max(0) as u8)])
    })
}

/// How a block's threads share a tile, and the most steps that leave enough of it, unless there is no gain.
fn patches(
    problem: &Problem<'_>,
    shifts: &[Option<[i8; 2]>],
    reach: [[u8; 2]; 2],
    alternates: bool,
) -> Option<(Patches, u64)> {
    let ([rows, columns], cost) = (&problem.stages[0].inner.0[..], u64::from(problem.first_pass().cost)) else {
        return None;
    };
    // The output stands for the values that change, and the other operands are held beside them.
    let held = problem.operands.iter().zip(shifts).filter(|(operand, shift)| operand.view.is_some() && shift.is_none());
    let words: u64 = held.map(|(operand, _)| operand.size.div_ceil(4)).sum();
    let size = problem.operands.last()?.size.max(4);
    let cells = (SHARED_BYTES / BLOCK / size).min(MOST_REGISTERS / words).min(CODE_BUDGET / cost);
    let (shape, threads) = match cells {
        4.. if reach[0] == [0; 2] && columns.extent >= 2 * BLOCK => ([1, 4], [1, BLOCK as u16]),
        32.. => ([16, 2], [4, 64]),
        16.. => ([8, 2], [8, 32]),
        8.. => ([4, 2], [8, 32]),
        _ => return None,
    };
    let patches = Patches { shape, threads, reach, alternates };
    // The rim may take about a quarter of each side, and more if each launch is followed by a copy.
    let rim = |axis| patches.side(axis) * if alternates { 7 } else { 9 } / 32;
    let most = (0..2).filter_map(|axis| rim(axis).checked_div((reach[axis][0] + reach[axis][1]).into())).min()?;
    let most = most.min(MOST_STEPS);
    // A thin array would leave most of each tile empty, which matters unless launches are what takes the time.
    let [down, across] = patches.kept(most);
    let covered = rows.extent.div_ceil(down) * columns.extent.div_ceil(across) * patches.side(0) * patches.side(1);
    let pays = covered <= (3 * rows.extent * columns.extent).max(1 << 21) && cost <= MOST_COST;
    (pays && most >= FEWEST_STEPS).then_some((patches, most))
}
