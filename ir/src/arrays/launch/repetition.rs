//! Tells from their arguments whether two dispatches are a round of an iteration, which leaves its result where it found
//! its input. Either two arrays take turns, or a step's result is copied back.

use std::ops::Range;

use smallvec::SmallVec;

use super::problem::{Arguments, span};
use crate::ViewType;
use crate::arrays::{Iteration, Stream};

/// How the result of a step gets to where the next one reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handover {
    /// The second dispatch is the same step with the two arrays swapped.
    Swap,
    /// It copies the result back.
    Copy,
    /// It copies back an array that has the result in it, and so also changes the border, the first time.
    WiderCopy,
}

/// A round of an iteration over a *region*, which the step reads views of and which then gets its result.
pub(super) struct Round {
    pub handover: Handover,
    pub region: u64,
    /// For each stream of the step that is the region but for its address, how many bytes further on it is.
    pub distances: SmallVec<[Option<i64>; 8]>,
}

/// The view of a stream.
#[derive(Clone, Copy)]
struct Window<'a> {
    ty: &'a ViewType,
    axes: &'a [u8],
    words: &'a [u64],
}

impl Round {
    /// The round, if every input of the step is either a view of the region or apart from all that is written.
    pub fn find(step: &Arguments<'_>, next: &Arguments<'_>) -> Option<Self> {
        let [(inputs, output), (next_inputs, target)] = [windows(step)?, windows(next)?];
        let (handover, region, like) = match (step.nest.iteration?, next.nest.iteration?, &next_inputs[..]) {
            (own @ Iteration::Step(_), other, _) if own == other => {
                let is_same = step.captures == next.captures && output.is_like(target);
                is_same.then_some((Handover::Swap, target.address(), target))?
            }
            (Iteration::Step(_), Iteration::Copy { .. }, &[Some(source)]) if source.is_walked_as(target) => {
                match source.offset_of(output)? {
                    0 if source.is_like(output) => (Handover::Copy, target.address(), target),
                    offset if source.is_like(target) => (Handover::WiderCopy, target.address() + offset, output),
                    _ => return None,
                }
            }
            _ => return None,
        };
        let mut distances = SmallVec::new();
        for (nth, &input) in inputs.iter().enumerate() {
            let neighbour = input.filter(|input| input.meets(target));
            let distance = neighbour.map(|input| input.address().wrapping_sub(region) as i64);
            let mut fits = neighbour.is_none_or(|it| it.is_like(like)) && input.is_none_or(|it| !it.meets(output));
            if let (Handover::Swap, Some(input), Some(&Some(later))) = (handover, input, next_inputs.get(nth)) {
                let address = distance.map_or(input.address(), |by| output.address().wrapping_add_signed(by));
                fits &= later.address() == address && later.is_like(input) && !later.meets(target);
            }
            distances.push(fits.then_some(distance)?);
        }
        distances.push(None);
        (!output.meets(target)).then_some(Self { handover, region, distances })
    }
}

/// The inputs of a nest with one pass, with `None` for an index, and its one output.
fn windows<'a>(arguments: &Arguments<'a>) -> Option<(SmallVec<[Option<Window<'a>>; 8]>, Window<'a>)> {
    let mut views = arguments.views();
    let window = |stream: &'a Stream| match stream {
        Stream::Index(_) => None,
        Stream::View { axes, .. } => views.next().map(|(_, ty, words)| Window { ty, axes, words }),
    };
    let mut inputs: SmallVec<_> = arguments.nest.passes[0].streams.iter().map(window).collect();
    let output = inputs.pop()??;
    Some((inputs, output))
}

impl Window<'_> {
    fn address(self) -> u64 {
        self.words[0]
    }

    fn extents(&self) -> &[u64] {
        &self.words[1..=self.axes.len()]
    }

    fn strides(&self) -> &[u64] {
        &self.words[1 + self.axes.len()..]
    }

    fn meets(self, other: Self) -> bool {
        let [own, other]: [Range<u64>; 2] = [self, other].map(|window| span(window.ty, window.words));
        own.start < other.end && other.start < own.end
    }

    /// Whether the loops are at the same index of both at each turn.
    fn is_walked_as(self, other: Self) -> bool {
        self.ty.element == other.ty.element && self.axes == other.axes && self.extents() == other.extents()
    }

    /// Whether it is the other but for its address.
    fn is_like(self, other: Self) -> bool {
        self.is_walked_as(other) && self.strides() == other.strides()
    }

    /// How many bytes from its start a slice of it is, if `part` is one.
    fn offset_of(self, part: Self) -> Option<u64> {
        let offset = part.address().checked_sub(self.address())?;
        let mut axes: SmallVec<[_; 4]> = (0..self.axes.len()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(self.strides()[axis]));
        let is_alike = self.ty.element == part.ty.element && self.axes == part.axes && self.strides() == part.strides();
        let rest = axes.into_iter().try_fold(is_alike.then_some(offset)?, |rest, axis| {
            let (stride, room) = (self.strides()[axis], self.extents()[axis].checked_sub(part.extents()[axis])?);
            let start = rest.checked_div(stride).unwrap_or(0).min(room);
            Some(rest - start * stride)
        });
        (rest? == 0).then_some(offset)
    }
}
