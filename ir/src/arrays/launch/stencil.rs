//! Recognises the steps of an iterated stencil from their arguments, and launches several of them as one kernel.
//!
//! A step computes a *region* from shifted views of the same region of the step before. Either two arrays take turns,
//! or the step goes through a temporary that is copied back. Elements around the region are its *border*, which no
//! step writes.

use std::ops::Range;

use smallvec::SmallVec;

use super::choose::{BLOCK, CODE_BUDGET, Choice};
use super::problem::{Arguments, Problem, span};
use super::{Launcher, launch};
use crate::arrays::plan::{Patches, Schedule, Step};
use crate::arrays::{Iteration, Nest, Stream};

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
    /// The address of the region that the first dispatch reads.
    region: u64,
    /// For each operand that is a view of that region, how far it is shifted.
    shifts: SmallVec<[Option<[i8; 2]>; 8]>,
    patches: Patches,
    most_steps: u64,
}

/// A nest with the words of its arguments.
type Call<'a> = (&'a Nest, &'a [u64]);

impl Stencil {
    /// The stencil, if `second` either undoes the roles of `first`'s two arrays or copies its result back.
    pub fn find(first: Call<'_>, second: Call<'_>) -> Option<Self> {
        let alternates = match (first.0.iteration?, second.0.iteration?) {
            (Iteration::Step(_), Iteration::CopyBack) => false,
            (step @ Iteration::Step(_), other) if step == other => true,
            _ => return None,
        };
        let [own, next] = [first, second].map(|(nest, words)| Arguments::new(nest, words));
        let (problem, after) = (flatten(&own)?, Problem::new(&next, 0..1));
        let ((ty, output), (_, region)) = (problem.operands.last()?.view?, after.operands.last()?.view?);
        let written = [span(ty, output), span(ty, region)];
        let is_apart = |bytes: &Range<u64>, other: &Range<u64>| bytes.end <= other.start || other.end <= bytes.start;

        let [rows, columns] = &problem.stages[0].inner.0[..] else { return None };
        let (inputs, size) = (problem.operands.len() - 1, ty.element.size() as i64);
        let (mut shifts, mut pitch) = (SmallVec::from_elem(None, inputs + 1), 0);
        for (at, stream) in problem.first_pass().streams[..inputs].iter().enumerate() {
            let (Stream::View { axes, .. }, Some((own_ty, words))) = (stream, problem.operands[at].view) else {
                continue;
            };
            // What the second step must be given in its place.
            let mut address = words[0];
            if !written.iter().all(|written| is_apart(&span(own_ty, words), written)) {
                let is_alike = own_ty.element == ty.element && own_ty.aligned && words[1..] == region[1..];
                (is_alike && axes.is_sorted() && columns.strides[at] == size).then_some(())?;
                pitch = rows.strides[at];
                shifts[at] = Some(shift(words[0].wrapping_sub(region[0]) as i64, pitch, size)?);
                address = words[0].wrapping_sub(region[0]).wrapping_add(output[0]);
                is_apart(&span(own_ty, words), &written[0]).then_some(())?;
            }
            if let Some((_, later)) = after.operands.get(at).and_then(|operand| operand.view).filter(|_| alternates) {
                let reads_own_output = !is_apart(&span(own_ty, later), &written[1]);
                (later[0] == address && later[1..] == words[1..] && !reads_own_output).then_some(())?;
            }
        }
        let continues = match alternates {
            true => own.captures == next.captures && output[1..] == region[1..],
            false => after.operands[0].view?.1 == output,
        };
        let reach = reach(shifts.iter().flatten().copied());
        let [height, width] = reach.map(|[before, after]| u64::from(before + after));
        // Otherwise an element of the border might be one of the region under another name.
        let rows_are_apart = rows.extent == 1 || pitch >= (columns.extent + width) as i64 * size;
        let is_large = rows.extent > height && columns.extent > width && height + width > 0;
        (continues && rows_are_apart && is_large && is_apart(&written[0], &written[1])).then_some(())?;

        let (patches, most_steps) = patches(&problem, &shifts, reach, alternates)?;
        Some(Self { region: region[0], shifts, patches, most_steps })
    }

    /// Whether both dispatches are steps. If not, the second copies the result of the first back.
    pub fn alternates(&self) -> bool {
        self.patches.alternates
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
        let steps = if self.alternates() { ((left - 1).clamp(1, self.most_steps) - 1) | 1 } else { left };
        if steps < FEWEST_STEPS { 1 } else { steps.min(self.most_steps) }
    }

    /// Gives the output of one of the stencil's steps the value that it would have after `steps` of them.
    pub fn dispatch<L: Launcher>(&self, (nest, words): Call<'_>, steps: u64, launcher: &mut L) -> Result<(), L::Error> {
        let arguments = Arguments::new(nest, words);
        let mut choice = Choice::new(flatten(&arguments).expect("it is a step"), launcher.target(), false);
        let Choice { plan, problem, tile, grid, span: taken, .. } = &mut choice;
        let axes = &problem.stages[0].inner;
        for (at, shift) in self.shifts.iter().enumerate() {
            plan.operands[at].step = shift.map_or_else(|| problem.step(at, axes.last(), 1, 0), Step::Shifted);
            let bytes = problem.operands[at].view.map_or(0..0, |(ty, words)| span(ty, words));
            plan.wide |= shift.is_some() && bytes.end - bytes.start >= 1 << 30;
        }
        (plan.schedule, plan.block) = (Schedule::Steps(self.patches), self.patches.block());
        (*tile, *taken) = (self.patches.kept(steps), steps);
        *grid = axes.0.iter().zip(*tile).map(|(axis, kept)| axis.extent.div_ceil(kept)).product();
        launch(&choice, launcher)
    }
}

/// A step's problem with two axes, if it has elements and needs no more.
fn flatten<'a>(arguments: &'a Arguments<'a>) -> Option<Problem<'a>> {
    let mut problem = Problem::new(arguments, 0..1);
    problem.tidy(false);
    let operands = problem.operands.len();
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
