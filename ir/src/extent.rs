//! Extents traced to where they come from, so that two with one source compare equal.

use crate::{Function, Op, Value};

#[derive(PartialEq, Eq)]
pub(crate) enum Extent {
    Known(u64),
    Value(Value),
    /// That of a view's axis.
    Of(Value, usize),
}

/// The source of an integer.
pub(crate) fn traced(function: &Function, value: Value) -> Extent {
    match function[value].op {
        Op::Const(extent) => Extent::Known(extent),
        Op::Extent(view, axis) => extent_of(function, view, axis.into()),
        _ => Extent::Value(value),
    }
}

/// The source of the extent of a view's axis.
pub(crate) fn extent_of(function: &Function, view: Value, axis: usize) -> Extent {
    if let Some(extent) = function.view_type(view).shape[axis] {
        return Extent::Known(extent);
    }
    match function[view].op {
        Op::Field(under, _) | Op::Retype(under) => extent_of(function, under, axis),
        _ => function.stated_extent(view, axis).map_or(Extent::Of(view, axis), |extent| traced(function, extent)),
    }
}
