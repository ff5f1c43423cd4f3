//! Which element of an array a loop is at, followed down through broadcasts, transposes and slices.
//!
//! Broadcasts and transposes leave a position in one canonical form, so two paths to the same element of an array
//! compare equal however they got there. That is what lets a fused kernel compute a shared operand once.

use std::rc::Rc;

use crate::extent::{Extent, extent_of, traced};
use crate::{ArrayOp, Axis, Builder, CompareOp, Elements, Function, Op, Value};

/// An axis of the loops that an array operation and all that is fused into it become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Loop {
    /// The operation whose elements it goes over: the consumer, or a reduction fused into it.
    pub owner: Value,
    pub axis: u8,
}

/// The index on one axis of an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Coordinate {
    /// The loop's counter, or 0 if the axis has one element. If `exact`, the axis is known to be as long as the loop.
    Counter {
        of: Loop,
        exact: bool,
    },
    Sliced(Rc<Slice>),
    /// One step of a reduction that is written out.
    Fixed(i64),
}

/// `start` plus each index times its step.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Slice {
    start: Value,
    /// An index, the extent of its axis, and its step.
    terms: Vec<(Coordinate, Value, Value)>,
}

/// An index for each axis of an array.
pub(super) type Site = Vec<Coordinate>;

/// An index as `start` plus each loop's counter times a step, in values of a function under construction.
pub(super) struct Linear {
    pub start: Value,
    pub steps: Vec<(Loop, Value)>,
}

/// Says what the source's values are in a function under construction.
pub(super) trait Surroundings {
    fn resolve(&mut self, builder: &mut Builder, value: Value) -> Value;
}

/// The elements of a `Map`, `Reduce` or `Scan`.
pub(super) fn elements_of(function: &Function, value: Value) -> Option<&Elements> {
    match &function[value].op {
        Op::Array(ArrayOp::Map(elements) | ArrayOp::Reduce { elements, .. } | ArrayOp::Scan { elements, .. }) => {
            Some(elements)
        }
        _ => None,
    }
}

/// What is under a view's selections and changes of type.
pub(super) fn bottom(function: &Function, mut view: Value) -> Value {
    while let Op::Reindex { view: under, .. } | Op::Retype(under) = function[view].op {
        view = under;
    }
    view
}

/// The site at which an operation of this rank is at its own elements.
pub(super) fn own_site(owner: Value, rank: usize) -> Site {
    (0..rank as u8).map(|axis| Coordinate::Counter { of: Loop { owner, axis }, exact: true }).collect()
}

/// The one element at these indices.
pub(super) fn fixed_site(indices: &[Value]) -> Site {
    indices.iter().map(|&start| Coordinate::Sliced(Rc::new(Slice { start, terms: Vec::new() }))).collect()
}

/// The site among a reduction's elements, when its result is at `site`.
pub(super) fn reduced_site(owner: Value, axes: &[u8], site: &Site) -> Site {
    let mut kept = site.iter().cloned();
    let own = own_site(owner, axes.len() + site.len()).into_iter().zip(0..);
    own.map(|(own, axis)| if axes.contains(&axis) { own } else { kept.next().unwrap_or(own) }).collect()
}

/// A site without what is known of its extents, which is the same element.
pub(super) fn loosely(site: &Site) -> Site {
    let loosen = |index: &Coordinate| match *index {
        Coordinate::Counter { of, .. } => Coordinate::Counter { of, exact: false },
        ref index => index.clone(),
    };
    site.iter().map(loosen).collect()
}

/// The loops that a site moves with, in order.
pub(super) fn loops_of(site: &Site) -> Vec<Loop> {
    fn add(coordinate: &Coordinate, loops: &mut Vec<Loop>) {
        match coordinate {
            Coordinate::Counter { of, .. } => loops.push(*of),
            Coordinate::Fixed(_) => {}
            Coordinate::Sliced(slice) => slice.terms.iter().for_each(|(index, ..)| add(index, loops)),
        }
    }
    let mut loops = Vec::new();
    site.iter().for_each(|coordinate| add(coordinate, &mut loops));
    loops.sort();
    loops.dedup();
    loops
}

/// The same element of a view further down. It goes to the [`bottom`] if `all_the_way`, and otherwise stops at the
/// first slice.
pub(super) fn descend(function: &Function, mut view: Value, mut site: Site, all_the_way: bool) -> (Value, Site) {
    loop {
        match function[view].op {
            Op::Retype(under) => view = under,
            Op::Reindex { view: under, ref starts, ref axes } => {
                let below: Site =
                    (0..starts.len()).map(|axis| step_down(function, under, axis, starts[axis], axes, &site)).collect();
                if !all_the_way && below.iter().any(|index| matches!(index, Coordinate::Sliced(_))) {
                    return (view, site);
                }
                (view, site) = (under, below);
            }
            _ => return (view, site),
        }
    }
}

fn step_down(function: &Function, under: Value, source: usize, start: Value, axes: &[Axis], site: &Site) -> Coordinate {
    let walkers = axes.iter().zip(site).filter_map(|(axis, index)| match axis.walks {
        Some((walked, step)) if usize::from(walked) == source => Some((index.clone(), axis.extent, step)),
        _ => None,
    });
    let terms: Vec<_> = walkers.collect();
    if let ([(index, extent, step)], Some(0)) = (&terms[..], function.constant(start)) {
        let is_source_extent = |value| is_extent(function, value, under, source);
        let stretches = match function[*step].op {
            Op::Const(0) => extent_of(function, under, source) == Extent::Known(1),
            Op::Cast(same) => match function[same].op {
                Op::Compare(CompareOp::Eq, a, b) => {
                    a == *extent && is_source_extent(b) || b == *extent && is_source_extent(a)
                }
                _ => false,
            },
            _ => false,
        };
        if (stretches || function.constant(*step) == Some(1)) && is_source_extent(*extent) {
            return index.clone();
        }
        if let (true, &Coordinate::Counter { of, .. }) = (stretches, index) {
            return Coordinate::Counter { of, exact: false };
        }
    }
    Coordinate::Sliced(Rc::new(Slice { start, terms }))
}

fn is_extent(function: &Function, value: Value, view: Value, axis: usize) -> bool {
    traced(function, value) == extent_of(function, view, axis)
}

impl Function {
    /// A view under its changes of type.
    pub(super) fn without_retypes(&self, mut view: Value) -> Value {
        while let Op::Retype(under) = self[view].op {
            view = under;
        }
        view
    }
}

impl Coordinate {
    /// The index on an axis of this extent.
    pub fn linear(&self, builder: &mut Builder, around: &mut impl Surroundings, extent: Value) -> Linear {
        match self {
            &Self::Counter { of, exact } => {
                let moves = if exact { builder.bool(true) } else { builder.compare_with(CompareOp::Ne, extent, 1) };
                Linear { start: builder.int(0), steps: vec![(of, builder.cast(moves, crate::Scalar::I64))] }
            }
            &Self::Fixed(index) => Linear { start: builder.int(index), steps: Vec::new() },
            Self::Sliced(slice) => {
                let mut sum = Linear { start: around.resolve(builder, slice.start), steps: Vec::new() };
                for &(ref index, extent, step) in &slice.terms {
                    let (extent, step) = (around.resolve(builder, extent), around.resolve(builder, step));
                    let term = index.linear(builder, around, extent);
                    sum.start = builder.mul_add(term.start, step, sum.start);
                    sum.steps.extend(term.steps.into_iter().map(|(of, own)| (of, builder.mul(own, step))));
                }
                sum
            }
        }
    }
}

/// The extents of the result of a `Map`, `Reduce` or `Scan`.
pub(super) fn result_shape(function: &Function, value: Value) -> Vec<Value> {
    (0..function.view_type(value).rank()).filter_map(|axis| function.stated_extent(value, axis)).collect()
}

/// A view's extents, if all are constants.
pub(super) fn constant_shape(function: &Function, view: Value) -> Option<Vec<u64>> {
    let known = |axis| if let Extent::Known(extent) = extent_of(function, view, axis) { Some(extent) } else { None };
    (0..function.view_type(view).rank()).map(known).collect()
}

/// The indices of the `nth` element of a shape, in C order.
pub(super) fn unravel(shape: &[u64], mut nth: u64) -> Vec<i64> {
    let mut indices = vec![0; shape.len()];
    for (index, &extent) in indices.iter_mut().zip(shape).rev() {
        (nth, *index) = (nth / extent, (nth % extent) as i64);
    }
    indices
}
