//! How the IR's values are held: as trees of LLVM scalars, and flattened to their leaves wherever LLVM has to carry
//! one through a phi, a call or memory.

use std::rc::Rc;

use gridlet_ir::{Layout, Scalar, Type, Value};
use inkwell::{AddressSpace, IntPredicate};

use super::Lowering;
use super::emit::{Emitter, Ll, Ty};
use super::view::View;

#[derive(Clone)]
pub(super) enum Val<'ctx> {
    Real(Ll<'ctx>),
    View(Rc<View<'ctx>>),
    /// A tuple, or a complex number.
    Parts(Rc<[Val<'ctx>]>),
}

/// A flattened value, or `None` for one that was never set.
pub(super) type Leaves<'ctx> = Option<Rc<[Ll<'ctx>]>>;

/// The type of one piece of a flattened value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Leaf {
    Real(Scalar),
    /// A view's address, as a generic pointer to bytes.
    Pointer,
}

/// The leaves of a type, each with its offset when the value is in memory.
pub(super) fn leaves_of(ty: &Type) -> Vec<(u64, Leaf)> {
    fn collect(ty: &Type, offset: u64, leaves: &mut Vec<(u64, Leaf)>) {
        match ty {
            Type::Scalar(scalar) => match scalar.part() {
                Some(part) => leaves.extend([0, part.size()].map(|at| (offset + at, Leaf::Real(part)))),
                None => leaves.push((offset, Leaf::Real(*scalar))),
            },
            Type::View(view) => {
                leaves.push((offset, Leaf::Pointer));
                leaves.extend((1..view.words() as u64).map(|word| (offset + 8 * word, Leaf::Real(Scalar::I64))));
            }
            Type::Tuple(tuple) => {
                for (field, at) in tuple.fields.iter().zip(Layout::of_types(&tuple.fields).offsets) {
                    collect(field, offset + at, leaves);
                }
            }
        }
    }
    let mut leaves = Vec::new();
    collect(ty, 0, &mut leaves);
    leaves
}

impl Leaf {
    pub fn size(self) -> u64 {
        if let Self::Real(scalar) = self { scalar.size() } else { 8 }
    }

    pub fn register_type<'ctx>(self, emit: &Emitter<'ctx>) -> Ty<'ctx> {
        match self {
            Self::Real(scalar) => emit.scalar_type(scalar),
            Self::Pointer => emit.pointer_type(AddressSpace::default()),
        }
    }

    pub fn memory_type<'ctx>(self, emit: &Emitter<'ctx>) -> Ty<'ctx> {
        if self == Self::Real(Scalar::Bool) { emit.int_type(8) } else { self.register_type(emit) }
    }

    /// From the form in a register to the form in memory.
    pub fn stored<'ctx>(self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        if self == Self::Real(Scalar::Bool) { emit.resize(value, 8, false) } else { value }
    }

    pub fn loaded<'ctx>(self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        if self == Self::Real(Scalar::Bool) { emit.compare_with(IntPredicate::NE, value, 0) } else { value }
    }
}

/// Reads the leaves of a value from memory.
pub(super) fn load_leaves<'ctx>(emit: &Emitter<'ctx>, ty: &Type, memory: Ll<'ctx>) -> Vec<Ll<'ctx>> {
    let load = |(offset, leaf): (u64, Leaf)| {
        leaf.loaded(emit, emit.load(leaf.memory_type(emit), emit.offset(memory, offset), leaf.size(), false))
    };
    leaves_of(ty).into_iter().map(load).collect()
}

pub(super) fn register_types<'ctx>(emit: &Emitter<'ctx>, ty: &Type) -> Vec<Ty<'ctx>> {
    leaves_of(ty).into_iter().map(|(_, leaf)| leaf.register_type(emit)).collect()
}

/// The leaves of a value that nothing has set.
pub(super) fn zeros<'ctx>(emit: &Emitter<'ctx>, ty: &Type) -> Vec<Ll<'ctx>> {
    register_types(emit, ty).into_iter().map(Ty::const_zero).collect()
}

impl<'ctx> Lowering<'_, 'ctx> {
    pub(super) fn value(&self, value: Value) -> &Val<'ctx> {
        self.values[value].as_ref().expect("the verifier has seen that the value is visible")
    }

    pub(super) fn real(&self, value: Value) -> Ll<'ctx> {
        let Val::Real(real) = self.value(value) else { unreachable!("{value} is a real scalar") };
        *real
    }

    pub(super) fn reals(&self, values: &[Value]) -> Vec<Ll<'ctx>> {
        values.iter().map(|&value| self.real(value)).collect()
    }

    pub(super) fn view(&self, value: Value) -> &View<'ctx> {
        let Val::View(view) = self.value(value) else { unreachable!("{value} is a view") };
        view
    }

    pub(super) fn leaves(&self, value: Value) -> Vec<Ll<'ctx>> {
        let mut leaves = Vec::new();
        self.flatten(self.value(value), &mut leaves);
        leaves
    }

    fn flatten(&self, value: &Val<'ctx>, leaves: &mut Vec<Ll<'ctx>>) {
        match value {
            Val::Real(real) => leaves.push(*real),
            Val::View(view) => {
                leaves.push(self.emit.generic(view.pointer));
                leaves.extend(view.shape.iter().chain(&view.strides));
                leaves.extend(view.soa.iter().flat_map(|soa| [soa.capacity, soa.first]));
            }
            Val::Parts(parts) => parts.iter().for_each(|part| self.flatten(part, leaves)),
        }
    }

    /// The value that has these leaves.
    pub(super) fn assemble(&self, ty: &Type, leaves: &[Ll<'ctx>]) -> Val<'ctx> {
        self.take(ty, &mut &leaves[..])
    }

    /// Takes one value's leaves from the front of `leaves`.
    pub(super) fn take(&self, ty: &Type, leaves: &mut &[Ll<'ctx>]) -> Val<'ctx> {
        let mut next = |count| leaves.split_off(..count).expect("the leaves are those of the type");
        match ty {
            Type::Scalar(scalar) if scalar.is_complex() => Val::Parts(next(2).iter().copied().map(Val::Real).collect()),
            Type::Scalar(_) => Val::Real(next(1)[0]),
            Type::View(view) => self.view_from_words(view, next(view.words())).into(),
            Type::Tuple(tuple) => Val::Parts(tuple.fields.iter().map(|field| self.take(field, leaves)).collect()),
        }
    }
}
