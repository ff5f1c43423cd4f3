//! Sizes among a kernel's arguments that are equal, as the lengths of its arrays often are.
//!
//! With one name for all of them, `if i < len(y)` proves `x[i]` too. Many kernels are then left with no check at all,
//! and compile a fifth sooner.

use serde::{Deserialize, Serialize};

use crate::extent::{Extent, extent_of, traced};
use crate::{
    Builder, Copier, FuncId, Function, FunctionKind, HostOp, Layout, Module, Op, Rewrite, Scalar, Type, Value,
};

/// Which of the first [`Twins::MOST`] sizes are equal. The sizes are the extents of the view arguments, in order, and
/// then the `int64` arguments. An `int64` is only ever matched with an extent, since two are often equal by chance.
///
/// Each size has four bits: 0, or 1 more than the position of the first size that equals it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Twins(pub u64);

impl Twins {
    pub const MOST: usize = 16;
    /// Where the search for twins starts, before any launch has told sizes apart.
    pub const ALL: Self = Self(0x1111_1111_1111_1110);

    /// The position of the first size that equals this one.
    #[inline]
    fn first(self, position: usize) -> usize {
        ((self.0 >> (4 * position) & 15) as usize).checked_sub(1).unwrap_or(position)
    }

    /// Whether each of the twins is equal in `size`, which gives the size at a position.
    #[inline]
    pub fn hold(self, size: impl Fn(usize) -> u64) -> bool {
        let end = (u64::BITS - self.0.leading_zeros()).div_ceil(4) as usize;
        (1..end).all(|position| size(position) == size(self.first(position)))
    }

    /// Those of the twins that are equal in `sizes` too, of which so many are `extents`.
    pub fn kept<T: PartialEq>(self, sizes: &[T], extents: usize) -> Self {
        let twin = |position: usize| {
            let first = self.first(position);
            let is_twin = |&earlier: &usize| self.first(earlier) == first && sizes[earlier] == sizes[position];
            (first..position.min(extents)).find(is_twin).map_or(0, |earlier| (earlier as u64 + 1) << (4 * position))
        };
        Self((0..sizes.len().min(Self::MOST)).map(twin).sum())
    }

    /// Whether these include all of `other`.
    pub fn include(self, other: Self) -> bool {
        (0..Self::MOST).all(|position| self.first(position) == self.first(other.first(position)))
    }

    /// Where each size lies in the parameter buffer of a kernel with these types, and how many of them are extents.
    pub fn offsets(params: &[Type]) -> (Vec<usize>, usize) {
        let (sizes, extents) = number_sizes(params);
        (sizes.into_iter().map(|size| size.offset as usize).collect(), extents)
    }

    /// What the array code of a module shows to hold of all its launches of `kernel`.
    pub fn foreseen(module: &Module, kernel: FuncId) -> Self {
        let (mut twins, mut is_launched) = (Self::ALL, false);
        let (sizes, extents) = sizes_of(&module[kernel]);
        for function in module.functions.values().filter(|function| function.header.kind == FunctionKind::Host) {
            function.walk(function.body, &mut |_, node| match &node.op {
                Op::Host(HostOp::Launch { kernel: launched, args, .. }) if *launched == kernel => {
                    let given: Vec<_> = sizes.iter().map(|size| size.given(function, args)).collect();
                    (twins, is_launched) = (twins.kept(&given, extents), true);
                }
                _ => {}
            });
        }
        if is_launched { twins } else { Self::default() }
    }
}

/// Where a size is among the arguments.
#[derive(Clone)]
struct Size {
    /// A parameter, and then fields of tuples.
    path: Vec<u32>,
    /// For an extent.
    axis: Option<u8>,
    /// In the parameter buffer.
    offset: u64,
}

/// All that array code knows of a size before it runs.
#[derive(PartialEq)]
enum Given<'a> {
    Traced(Extent),
    /// What is left of a [`Size`]'s path and axis, in a tuple that was made elsewhere.
    Part(Value, &'a [u32], Option<u8>),
}

impl Size {
    fn given(&self, function: &Function, args: &[Value]) -> Given<'_> {
        let (mut value, mut path) = (args[self.path[0] as usize], &self.path[1..]);
        while let (Op::Pack(fields), [field, rest @ ..]) = (&function[value].op, path) {
            (value, path) = (fields[*field as usize], rest);
        }
        match (path, self.axis) {
            ([], None) => Given::Traced(traced(function, value)),
            ([], Some(axis)) => Given::Traced(extent_of(function, value, axis.into())),
            _ => Given::Part(value, path, self.axis),
        }
    }

    fn read(&self, builder: &mut Builder) -> Value {
        let param = builder.params()[self.path[0] as usize];
        let value = self.path[1..].iter().fold(param, |whole, &field| builder.extract(whole, field as usize));
        self.axis.map_or(value, |axis| builder.extent(value, axis.into()))
    }
}

fn sizes_of(kernel: &Function) -> (Vec<Size>, usize) {
    number_sizes(&kernel.params().iter().map(|&param| kernel.ty(param).clone()).collect::<Vec<_>>())
}

/// The first sizes among parameters of these types, and how many of them are extents. Checks are dropped on what the
/// launcher sees, so both it and the compiler number them here.
fn number_sizes(params: &[Type]) -> (Vec<Size>, usize) {
    fn add(types: &[Type], outer: &[u32], start: u64, sizes: &mut Vec<Size>) {
        for ((ty, within), at) in types.iter().zip(Layout::of_types(types).offsets).zip(0..) {
            let (path, offset) = ([outer, &[at]].concat(), start + within);
            match ty {
                Type::Scalar(Scalar::I64) => sizes.push(Size { path, axis: None, offset }),
                Type::Scalar(_) => {}
                Type::View(view) => sizes.extend((0..view.rank() as u8).map(|axis| Size {
                    path: path.clone(),
                    axis: Some(axis),
                    offset: offset + 8 * (1 + u64::from(axis)),
                })),
                Type::Tuple(tuple) => add(&tuple.fields, &path, offset, sizes),
            }
        }
    }
    let mut sizes = Vec::new();
    add(params, &[], 0, &mut sizes);
    sizes.sort_by_key(|size| size.axis.is_none());
    sizes.truncate(Twins::MOST);
    let extents = sizes.iter().filter(|size| size.axis.is_some()).count();
    (sizes, extents)
}

/// Makes a kernel read each size that has an earlier twin from that twin.
pub fn merge(kernel: &Function, twins: Twins) -> Function {
    let sizes = sizes_of(kernel).0;
    let later = (0..sizes.len()).filter(|&position| twins.first(position) != position);
    let mut pass =
        Merge(later.map(|position| (sizes[position].clone(), sizes[twins.first(position)].clone())).collect());
    Copier::rebuild(kernel, &mut pass)
}

/// Each later size, with its first twin.
struct Merge(Vec<(Size, Size)>);

impl Merge {
    fn twin(&self, kernel: &Function, mut value: Value, axis: Option<u8>) -> Option<&Size> {
        let mut path = Vec::new();
        while let Op::Extract(whole, field) = kernel[value].op {
            path.insert(0, field);
            value = whole;
        }
        path.insert(0, kernel.params().iter().position(|&param| param == value)? as u32);
        self.0.iter().find(|(later, _)| later.path == path && later.axis == axis).map(|(_, first)| first)
    }
}

impl Rewrite for Merge {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        let kernel = copier.source;
        if kernel[kernel.body].body.first() == Some(&value) {
            let origin = std::mem::replace(&mut builder.origin, kernel.header.origin.clone());
            for &param in kernel.params() {
                if let Some(first) = self.twin(kernel, param, None) {
                    copier.bind(param, first.read(builder));
                }
            }
            builder.origin = origin;
        }
        let first = match kernel[value].op {
            Op::Extent(view, axis) => self.twin(kernel, view, Some(axis)),
            Op::Extract(..) => self.twin(kernel, value, None),
            _ => None,
        };
        match first {
            Some(first) => first.read(builder),
            None => copier.copy_node(self, builder, value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_are_numbered_before_integers() {
        let view = |rank| Type::from(crate::ViewType::new(Scalar::F32.into(), vec![None; rank]));
        let params = [Scalar::I64.into(), Type::tuple(vec![Scalar::U8.into(), view(2)]), view(1)];
        assert_eq!(Twins::offsets(&params), (vec![24, 32, 64, 0], 3));
    }

    #[test]
    fn twins_are_only_ever_lost() {
        let firsts = |twins: Twins| [0, 1, 2, 3, 4, 5].map(|position| twins.first(position));
        let square = Twins::ALL.kept(&[7, 7, 7, 7, 3, 3], 4);
        assert_eq!(firsts(square), [0, 0, 0, 0, 4, 5]);
        let oblong = square.kept(&[2, 9, 9, 2, 9, 9], 4);
        assert_eq!(firsts(oblong), [0, 1, 1, 0, 4, 5]);
        assert_eq!(oblong.kept(&[7; 6], 4), oblong);
        assert!(oblong.hold(|at| [1, 5, 5, 1][at]) && !oblong.hold(|at| [1, 5, 5, 2][at]));
        assert!(!Twins::ALL.hold(|at| u64::from(at == 15)) && Twins::default().hold(|at| at as u64));
        assert_eq!(firsts(Twins::ALL.kept(&[2, 9, 9, 2, 9, 2], 4)), [0, 1, 1, 0, 1, 0]);
        assert!(square.include(oblong) && !oblong.include(square) && oblong.include(Twins::default()));
        assert_eq!(Twins::ALL.kept(&[5; 40], 40), Twins::ALL);
    }
}
