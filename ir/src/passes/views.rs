//! Composes views, so that an element or a slice is taken straight from the view that a chain of slices began with.

use super::algebra;
use crate::{ArrayOp, Axis, BinaryOp, Builder, Op, Place, Type, Value};

/// Makes an access through a `Reindex` or a `Retype` go to the view under it.
pub fn compose_place(builder: &mut Builder, op: &mut Op) {
    let (Op::Load { place, .. }
    | Op::Store { place, .. }
    | Op::Atomic { place, .. }
    | Op::CompareSwap { place, .. }
    | Op::Array(ArrayOp::Update { place, .. })) = op
    else {
        return;
    };
    loop {
        match builder[place.view].op.clone() {
            Op::Retype(view) => place.view = view,
            Op::Reindex { view, starts, axes } => {
                let indices = source_indices(builder, starts, axes.iter().map(|axis| axis.walks), &place.indices);
                *place = Place { view, indices };
            }
            _ => return,
        }
    }
}

/// A simpler value for an operation on a view.
pub fn compose(builder: &mut Builder, op: &Op, ty: &Type) -> Option<Value> {
    match *op {
        Op::Reindex { view, ref starts, ref axes } => compose_reindex(builder, view, starts, axes, ty),
        Op::Retype(view) => match builder[view].op {
            // An extent that only the middle type fixes is still that of the first view.
            Op::Retype(first) => Some(builder.push(Op::Retype(first), ty.clone())),
            _ => None,
        },
        Op::Stride(view, axis) => stride(builder, view, axis as usize),
        _ => None,
    }
}

/// Where the element at `indices` of a `Reindex` is in its source. `walks` are those of its axes.
pub fn source_indices(
    builder: &mut Builder,
    mut starts: Vec<Value>,
    walks: impl Iterator<Item = Option<(u8, Value)>>,
    indices: &[Value],
) -> Vec<Value> {
    for (walks, &index) in walks.zip(indices) {
        if let Some((walked, step)) = walks {
            let distance = algebra::binary(builder, BinaryOp::Mul, index, step);
            starts[walked as usize] = algebra::binary(builder, BinaryOp::Add, starts[walked as usize], distance);
        }
    }
    starts
}

fn compose_reindex(builder: &mut Builder, view: Value, starts: &[Value], axes: &[Axis], ty: &Type) -> Option<Value> {
    if is_identity(builder, view, starts, axes) {
        return Some(algebra::push(builder, Op::Retype(view), ty.clone()));
    }
    let aligned = ty.as_view()?.aligned;
    let op = match builder[view].op.clone() {
        Op::Retype(view) if builder.view_type(view).aligned == aligned => {
            Op::Reindex { view, starts: starts.to_vec(), axes: axes.to_vec() }
        }
        Op::Reindex { view, starts: first_starts, axes: first_axes } => {
            let starts = source_indices(builder, first_starts, first_axes.iter().map(|axis| axis.walks), starts);
            let mut compose_axis = |&Axis { extent, walks }| {
                let walks = walks.and_then(|(middle, step): (u8, Value)| {
                    let (first, first_step) = first_axes[middle as usize].walks?;
                    Some((first, algebra::binary(builder, BinaryOp::Mul, step, first_step)))
                });
                Axis { extent, walks }
            };
            Op::Reindex { view, starts, axes: axes.iter().map(&mut compose_axis).collect() }
        }
        _ => return None,
    };
    Some(algebra::push(builder, op, ty.clone()))
}

fn is_identity(builder: &mut Builder, view: Value, starts: &[Value], axes: &[Axis]) -> bool {
    let in_place = |(position, axis): (usize, &Axis)| {
        axis.walks.is_some_and(|(walked, step)| walked as usize == position && builder.constant(step) == Some(1))
    };
    starts.len() == axes.len()
        && starts.iter().all(|&start| builder.constant(start) == Some(0))
        && axes.iter().enumerate().all(in_place)
        && axes.iter().enumerate().all(|(position, axis)| axis.extent == builder.extent(view, position))
}

fn stride(builder: &mut Builder, view: Value, axis: usize) -> Option<Value> {
    let of = |builder: &mut Builder, view, axis| algebra::push(builder, Op::Stride(view, axis), Type::INDEX);
    Some(match builder[view].op {
        Op::Retype(view) => of(builder, view, axis as u8),
        Op::Restride { ref strides, .. } => strides[axis],
        Op::Reindex { view, ref axes, .. } => match axes[axis].walks {
            Some((walked, step)) => {
                let stride = of(builder, view, walked);
                algebra::binary(builder, BinaryOp::Mul, stride, step)
            }
            None => builder.int(0),
        },
        Op::Alloc { .. } | Op::Shared { .. } | Op::Table(_) => {
            let view = builder.view_type(view);
            let strides = view.element.contiguous_strides(&view.fixed_shape().filter(|_| !view.soa)?);
            builder.int(strides[axis])
        }
        _ => return None,
    })
}
