//! The arguments of a dispatch as axes and operands, with the axes put in memory order and merged where they can be.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::abi::Facts;
use crate::arrays::parts::leaves;
use crate::arrays::plan::{Step, WIDEST_ACCESS};
use crate::arrays::{Capture, Nest, Pass, Role, Stream};
use crate::{Scalar, ViewType};

/// The words of a dispatch, by what they belong to.
pub(super) struct Arguments<'a> {
    pub nest: &'a Nest,
    pub captures: &'a [u64],
    outer: &'a [u64],
    /// For each pass, its extents and then its views.
    passes: Vec<&'a [u64]>,
    /// An array with an element for each row, for each real scalar in the values of the passes so far.
    saved: Vec<Saved>,
}

struct Saved {
    pass: usize,
    address: u64,
    size: u64,
}

/// One launch's share of a nest.
pub(super) struct Problem<'a> {
    pub arguments: &'a Arguments<'a>,
    pub passes: Range<usize>,
    pub operands: SmallVec<[Operand<'a>; 6]>,
    pub outer: Axes,
    pub stages: SmallVec<[Stage; 2]>,
}

/// A pass, or the saving of a pass's value.
pub(super) struct Stage {
    pub operands: Range<usize>,
    pub inner: Axes,
}

#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    /// `None` for an index, which is treated as an operand at address 0 with elements of one byte.
    pub address: Option<u64>,
    /// The stream's type and words. A saved value has none.
    pub view: Option<(&'a ViewType, &'a [u64])>,
    /// The stride between neighbouring elements.
    pub size: u64,
    pub written: bool,
}

#[derive(Clone)]
pub(super) struct Axis {
    pub extent: u64,
    /// One for each operand of the problem.
    pub strides: SmallVec<[i64; 6]>,
}

/// Slowest first.
#[derive(Clone, Default)]
pub(super) struct Axes(pub SmallVec<[Axis; 2]>);

impl<'a> Arguments<'a> {
    pub fn new(nest: &'a Nest, words: &'a [u64]) -> Self {
        let (captures, rest) = words.split_at(nest.captures.iter().map(Capture::words).sum());
        let (outer, mut rest) = rest.split_at(nest.outer_rank.into());
        let passes = nest.passes.iter().map(|pass| {
            let views = pass.streams.iter().map(|stream| match stream {
                Stream::Index(_) => 0,
                Stream::View { ty, .. } => ty.words(),
            });
            let (own, later) = rest.split_at(usize::from(pass.inner_rank) + views.sum::<usize>());
            rest = later;
            own
        });
        Self { nest, captures, outer, passes: passes.collect(), saved: Vec::new() }
    }

    pub fn rows(&self) -> u64 {
        self.outer.iter().fold(1, |rows, &extent| extent.saturating_mul(rows))
    }

    /// Gets the memory in which the value of a pass waits for later launches.
    pub fn reserve_saved<E>(&mut self, pass: usize, mut allocate: impl FnMut(u64) -> Result<u64, E>) -> Result<(), E> {
        for leaf in self.nest.passes[pass].fold.iter().flat_map(|fold| leaves(&fold.ty)) {
            let address = allocate(self.rows().saturating_mul(leaf.size()))?;
            self.saved.push(Saved { pass, address, size: leaf.size() });
        }
        Ok(())
    }

    /// What holds of the captures. Only code that indexes them gains from it, so other code is told nothing.
    pub fn facts(&self) -> Facts {
        if !self.nest.captures.iter().any(|capture| matches!(capture, Capture::View { .. })) {
            return Facts::default();
        }
        let (mut facts, mut views) = (Facts { narrow_extents: true, narrow_integers: true, ..Facts::default() }, 0);
        let is_narrow = |word: &u64| *word <= Facts::NARROW;
        for (capture, words) in self.each_capture() {
            match capture {
                Capture::Scalar(ty) => facts.narrow_integers &= *ty != Scalar::I64 || is_narrow(&words[0]),
                Capture::Result(_) => views += 1,
                Capture::View { ty, .. } => {
                    let is_unit = ty.rank() > 0 && words[2 * ty.rank()] == ty.unit_stride();
                    facts.unit_strides |= u64::from(is_unit).checked_shl(views).unwrap_or(0);
                    facts.narrow_extents &= words[1..=ty.rank()].iter().all(is_narrow);
                    views += 1;
                }
            }
        }
        facts
    }

    /// Each stream that has a view, with the view's type and words.
    pub fn views(&self) -> impl Iterator<Item = (&'a Stream, &'a ViewType, &'a [u64])> {
        self.nest.passes.iter().zip(&self.passes).flat_map(|(pass, &words)| {
            let mut rest = &words[pass.inner_rank.into()..];
            pass.streams.iter().filter_map(move |stream| {
                let Stream::View { ty, .. } = stream else { return None };
                Some((stream, &**ty, rest.split_off(..ty.words())?))
            })
        })
    }

    /// Each capture with its words.
    pub fn each_capture(&self) -> impl Iterator<Item = (&'a Capture, &'a [u64])> + use<'a> {
        self.nest.captures.iter().scan(self.captures, |rest, capture| {
            let (own, later) = rest.split_at(capture.words());
            *rest = later;
            Some((capture, own))
        })
    }
}

impl<'a> Problem<'a> {
    pub fn new(arguments: &'a Arguments<'a>, passes: Range<usize>) -> Self {
        let outer = Axes::new(arguments.outer);
        let mut problem = Self { arguments, passes: passes.clone(), operands: smallvec![], outer, stages: smallvec![] };
        for index in passes.clone() {
            let pass = &arguments.nest.passes[index];
            let (extents, views) = arguments.passes[index].split_at(pass.inner_rank.into());
            problem.start_stage(extents);
            problem.add_saved(0..passes.start, false);
            problem.add_streams(pass, views);
        }
        if passes.end < arguments.nest.passes.len() {
            problem.start_stage(&[]);
            problem.add_saved(passes.end - 1..passes.end, true);
        }
        problem
    }

    pub fn first_pass(&self) -> &'a Pass {
        &self.arguments.nest.passes[self.passes.start]
    }

    pub fn all_passes(&self) -> &'a [Pass] {
        &self.arguments.nest.passes[self.passes.clone()]
    }

    /// Whether there is nothing to do. A fold of no elements still has its identity to store.
    pub fn is_empty(&self) -> bool {
        self.stages.len() == 1 && self.stages[0].inner.size() == 0
    }

    /// Makes the outer axes inner ones, for a single pass that has no use for rows.
    pub fn forget_rows(&mut self) {
        let outer = std::mem::take(&mut self.outer.0);
        self.stages[0].inner.0.insert_many(0, outer);
    }

    /// Sorts and merges the outer axes, and the inner ones of each stage. The operands that are written decide the
    /// order if `stores_first`, and those that are read otherwise.
    pub fn tidy(&mut self, stores_first: bool) {
        let order = self.deciders(stores_first);
        for axes in self.stages.iter_mut().map(|stage| &mut stage.inner).chain([&mut self.outer]) {
            axes.sort(&order);
            axes.merge();
        }
    }

    /// The streams in memory, by how much their order matters.
    pub fn deciders(&self, stores_first: bool) -> SmallVec<[usize; 8]> {
        let those = |written| {
            let operands = self.operands.iter().enumerate();
            operands.filter(move |(_, operand)| operand.view.is_some() && operand.written == written).map(|(at, _)| at)
        };
        those(stores_first).chain(those(!stores_first)).collect()
    }

    /// Whether a reduction goes over all pairs of many rows and something else, so that neighbouring rows read the
    /// same elements of it.
    pub fn rows_share_inputs(&self) -> bool {
        let (outer, inner) = (self.outer.last(), self.stages[0].inner.last());
        let inputs = || self.stages[0].operands.clone().filter(|&at| self.operands[at].view.is_some());
        let moves = |axis: &Axis| inputs().any(|at| axis.strides[at] != 0);
        let apart = inputs().all(|at| outer.strides[at] == 0 || inner.strides[at] == 0);
        apart && moves(outer) && moves(inner) && outer.extent >= 64 && self.first_pass().scan.is_none()
    }

    /// Whether a row may be computed twice.
    pub fn may_repeat_rows(&self) -> bool {
        self.all_passes().iter().all(|pass| pass.repeatable)
    }

    /// Whether 32 bits might not do for an index or a stride. The margin covers threads that are past the end.
    pub fn is_wide(&self) -> bool {
        const LIMIT: u64 = (1 << 31) - (1 << 26);
        let wide = |axes: &Axes| {
            let mut strides = axes.0.iter().flat_map(|axis| &axis.strides);
            axes.size() >= LIMIT || strides.any(|stride| stride.unsigned_abs() >= LIMIT)
        };
        wide(&self.outer) || self.stages.iter().any(|stage| wide(&stage.inner))
    }

    /// How an operand moves along `axis`, the last of its kind, if items are `vector` elements from `head` on.
    pub fn step(&self, index: usize, axis: &Axis, vector: u64, head: u64) -> Step {
        let (operand, stride) = (&self.operands[index], axis.strides[index]);
        // Along a single element any step is right, and the usual one saves a compilation.
        if axis.extent > 1 && stride != operand.size as i64 {
            return if stride == 0 { Step::Zero } else { Step::Any };
        }
        let Some(address) = operand.address.filter(|_| vector > 1 && operand.is_packable()) else { return Step::Unit };
        let mask = (vector * operand.size).min(WIDEST_ACCESS) - 1;
        let others = self.outer.0.iter().chain(self.stages.iter().flat_map(|stage| &stage.inner.0));
        let moves = others.filter(|other| !std::ptr::eq(*other, axis)).map(|other| other.strides[index] as u64);
        let aligned = moves.fold(address.wrapping_add(head * operand.size), |bits, stride| bits | stride) & mask == 0;
        if aligned { Step::Packed } else { Step::Unit }
    }

    fn start_stage(&mut self, extents: &[u64]) {
        let count = self.operands.len();
        let mut inner = Axes::new(extents);
        inner.0.iter_mut().for_each(|axis| axis.strides.resize(count, 0));
        self.stages.push(Stage { operands: count..count, inner });
    }

    /// Adds an operand to the last stage, with no strides yet.
    fn add(&mut self, operand: Operand<'a>) {
        self.operands.push(operand);
        self.outer.0.iter_mut().for_each(|axis| axis.strides.push(0));
        for stage in &mut self.stages {
            stage.inner.0.iter_mut().for_each(|axis| axis.strides.push(0));
        }
        let last = self.stages.len() - 1;
        self.stages[last].operands.end += 1;
    }

    /// Makes the last operand move along an axis of the last stage.
    fn walk(&mut self, axis: u8, stride: i64) {
        let (axis, rank, last) = (usize::from(axis), self.outer.0.len(), self.stages.len() - 1);
        let axis = if axis < rank { &mut self.outer.0[axis] } else { &mut self.stages[last].inner.0[axis - rank] };
        axis.strides[self.operands.len() - 1] += stride;
    }

    fn add_saved(&mut self, passes: Range<usize>, written: bool) {
        let arguments = self.arguments;
        for saved in arguments.saved.iter().filter(|saved| passes.contains(&saved.pass)) {
            self.add(Operand { address: Some(saved.address), view: None, size: saved.size, written });
            let mut stride = saved.size;
            for (axis, extent) in arguments.outer.iter().enumerate().rev() {
                self.walk(axis as u8, stride as i64);
                stride = stride.wrapping_mul(*extent);
            }
        }
    }

    fn add_streams(&mut self, pass: &'a Pass, mut views: &'a [u64]) {
        for stream in &pass.streams {
            match stream {
                Stream::Index(axis) => {
                    self.add(Operand { address: None, view: None, size: 1, written: false });
                    self.walk(*axis, 1);
                }
                Stream::View { ty, axes, role } => {
                    let words;
                    (words, views) = views.split_at(ty.words());
                    let (view, written) = (Some((&**ty, words)), *role != Role::Input);
                    self.add(Operand { address: Some(words[0]), view, size: ty.unit_stride(), written });
                    for (own, &axis) in axes.iter().enumerate().filter(|(own, _)| words[1 + own] > 1) {
                        self.walk(axis, words[1 + ty.rank() + own] as i64);
                    }
                }
            }
        }
    }
}

impl Operand<'_> {
    /// Whether neighbouring elements can share an access.
    pub fn is_packable(&self) -> bool {
        self.address.is_some() && self.view.is_none_or(|(ty, _)| ty.aligned && ty.element.as_scalar().is_some())
    }
}

impl Axes {
    fn new(extents: &[u64]) -> Self {
        Self(extents.iter().map(|&extent| Axis { extent, strides: smallvec![] }).collect())
    }

    pub fn size(&self) -> u64 {
        self.0.iter().fold(1, |size, axis| axis.extent.saturating_mul(size))
    }

    pub fn last(&self) -> &Axis {
        &self.0[self.0.len() - 1]
    }

    /// Adds slow axes of one element, up to `rank`.
    pub fn pad(&mut self, rank: usize, operands: usize) {
        while self.0.len() < rank {
            self.0.insert(0, Axis { extent: 1, strides: smallvec![0; operands] });
        }
    }

    /// Drops the axes of one element, and puts the others in memory order.
    pub fn sort(&mut self, deciders: &[usize]) {
        self.0.retain(|axis| axis.extent != 1);
        // Operands may disagree, so this is no total order, and a library sort would be entitled to panic.
        for placed in 1..self.0.len() {
            for at in (1..=placed).rev() {
                if !self.0[at - 1].is_faster(&self.0[at], deciders) {
                    break;
                }
                self.0.swap(at - 1, at);
            }
        }
    }

    /// Makes one axis of those that follow each other in every operand.
    pub fn merge(&mut self) {
        for at in (1..self.0.len()).rev() {
            let (slow, fast) = (&self.0[at - 1], &self.0[at]);
            let mut strides = slow.strides.iter().zip(&fast.strides);
            if strides.all(|(&slow, &stride)| stride.checked_mul(fast.extent as i64) == Some(slow)) {
                let slow = self.0.remove(at - 1);
                self.0[at - 1].extent = self.0[at - 1].extent.saturating_mul(slow.extent);
            }
        }
    }
}

impl Axis {
    /// Whether the first operand that moves along both axes takes shorter steps along this one.
    pub fn is_faster(&self, other: &Axis, deciders: &[usize]) -> bool {
        let mut strides = deciders.iter().map(|&at| (self.strides[at], other.strides[at]));
        strides.find(|&(own, other)| own != 0 && other != 0).is_some_and(|(own, other)| own.abs() < other.abs())
    }
}

/// The addresses that a view's elements lie between. For `soa` that is all of the storage.
pub(super) fn span(ty: &ViewType, words: &[u64]) -> Range<u64> {
    let (rank, size) = (ty.rank(), ty.element.size());
    if ty.soa {
        return words[0]..words[0].wrapping_add(words[1 + 2 * rank].wrapping_mul(size));
    }
    let reaches = (1..=rank).map(|axis| (words[axis].saturating_sub(1) as i64).wrapping_mul(words[axis + rank] as i64));
    reaches.fold(words[0]..words[0].wrapping_add(size), |span, reach| {
        span.start.wrapping_add_signed(reach.min(0))..span.end.wrapping_add_signed(reach.max(0))
    })
}
