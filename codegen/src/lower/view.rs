//! Views, indices, and the arithmetic that leads from them to an element's address.

use std::rc::Rc;
use std::sync::Arc;

use gridlet_ir::{Axis, FaultKind, Message, Place, Scalar, Type, Value, ViewType};
use inkwell::IntPredicate;

use super::emit::{Emitter, Ll, bits, constant, unextended};
use super::value::Val;
use super::{Lowering, Outcome};

/// The words of a view's value, as [`ViewType`] describes them.
#[derive(Clone)]
pub(super) struct View<'ctx> {
    /// Of any type, and in the most specific address space that is known.
    pub pointer: Ll<'ctx>,
    pub shape: Vec<Ll<'ctx>>,
    pub strides: Vec<Ll<'ctx>>,
    pub soa: Option<Soa<'ctx>>,
    /// Whether any two of its bytes are less than 2^31 apart.
    pub narrow: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Soa<'ctx> {
    pub capacity: Ll<'ctx>,
    pub first: Ll<'ctx>,
}

impl<'ctx> From<View<'ctx>> for Val<'ctx> {
    fn from(view: View<'ctx>) -> Self {
        Self::View(Rc::new(view))
    }
}

impl<'ctx> View<'ctx> {
    /// A whole array of a thread, a block or the program, which are all small.
    pub fn contiguous(emit: &Emitter<'ctx>, ty: &ViewType, pointer: Ll<'ctx>) -> Self {
        let shape = ty.fixed_shape().expect("the shape is fixed");
        let strides = ty.element.contiguous_strides(&shape).into_iter().map(|stride| emit.int(64, stride)).collect();
        let shape = shape.into_iter().map(|extent| emit.int(64, extent as i64)).collect();
        Self { pointer, shape, strides, soa: None, narrow: true }
    }

    /// With constants for the extents that `ty` fixes.
    pub fn fixed(self, emit: &Emitter<'ctx>, ty: &Type) -> Self {
        self.with_shape_of(emit, ty.as_view().expect("the node gives a view"))
    }

    fn with_shape_of(mut self, emit: &Emitter<'ctx>, ty: &ViewType) -> Self {
        for (extent, fixed) in self.shape.iter_mut().zip(&ty.shape) {
            *extent = fixed.map_or(*extent, |fixed| emit.int(64, fixed as i64));
        }
        self
    }
}

impl<'ctx> Lowering<'_, 'ctx> {
    pub(super) fn view_from_words(&self, ty: &ViewType, words: &[Ll<'ctx>]) -> View<'ctx> {
        let (shape, rest) = words[1..].split_at(ty.rank());
        let (strides, rest) = rest.split_at(ty.rank());
        let soa = ty.soa.then(|| Soa { capacity: rest[0], first: rest[1] });
        // If it is not of an argument, it is of a small array.
        let narrow = self.cx.program.facts().narrow_offsets;
        let view = View { pointer: words[0], shape: shape.to_vec(), strides: strides.to_vec(), soa, narrow };
        view.with_shape_of(self.emit, ty)
    }

    /// The address of a scalar element.
    pub(super) fn element(&self, place: &Place) -> Ll<'ctx> {
        self.moved(place.view, &place.indices).pointer
    }

    /// The view that starts at another element.
    fn moved(&self, view: Value, indices: &[Value]) -> View<'ctx> {
        let (emit, ty) = (self.emit, self.function.view_type(view));
        let mut view = self.view(view).clone();
        let scalar = ty.element.as_scalar().map(|scalar| scalar.part().unwrap_or(scalar));
        let unit = scalar.map_or(1, Scalar::size) as i64;
        let width = if view.narrow { 32 } else { 64 };
        let wide = |value| emit.resize(value, 64, true);

        // In 32 bits the offset counts elements, as in C, since a GPU scales it and adds it in one instruction.
        let (mut units, mut bytes) = (emit.int(width, 0), emit.int(width, 0));
        for (&index, &stride) in indices.iter().zip(&view.strides) {
            if constant(self.real(index)) == Some(0) {
                continue;
            }
            let (index, stride) = (emit.resize(self.real(index), width, true), emit.resize(stride, width, true));
            let (sum, stride) = match constant(stride) {
                Some(stride) if stride % unit == 0 => (&mut units, emit.int(width, stride / unit)),
                _ if unit == 1 => (&mut units, stride),
                None if view.narrow && ty.aligned => (&mut units, emit.ashr(stride, emit.int(32, unit.ilog2().into()))),
                _ => (&mut bytes, stride),
            };
            *sum = emit.add_exact(*sum, emit.mul_exact(index, stride));
        }
        match &mut view.soa {
            Some(soa) => soa.first = emit.add_exact(soa.first, wide(units)),
            None => {
                let row = emit.advance(view.pointer, emit.int_type(8), wide(bytes));
                let own = self.target.advance(emit, row, unit as u64, units);
                view.pointer = own.unwrap_or_else(|| emit.advance(row, self.cx.unit_type(ty), wide(units)));
            }
        }
        view
    }

    pub(super) fn reindex(&self, view: Value, starts: &[Value], axes: &[Axis]) -> View<'ctx> {
        let (emit, source) = (self.emit, self.moved(view, starts));
        let stride = |axis: &Axis| match axis.walks {
            None => emit.int(64, 0),
            Some((axis, step)) if constant(self.real(step)) == Some(1) => source.strides[axis as usize],
            // This may overflow, on an axis with at most one element.
            Some((axis, step)) => emit.mul(source.strides[axis as usize], self.real(step)),
        };
        let strides = axes.iter().map(stride).collect();
        View { shape: axes.iter().map(|axis| self.real(axis.extent)).collect(), strides, ..source }
    }

    pub(super) fn restride(&self, view: Value, offset: Value, shape: &[Value], strides: &[Value]) -> View<'ctx> {
        let mut view = View { shape: self.reals(shape), strides: self.reals(strides), ..self.view(view).clone() };
        match &mut view.soa {
            Some(soa) => soa.first = self.emit.add_exact(soa.first, self.real(offset)),
            None => view.pointer = self.emit.advance(view.pointer, self.emit.int_type(8), self.real(offset)),
        }
        view
    }

    pub(super) fn field(&self, records: &View<'ctx>, ty: &ViewType, index: usize) -> View<'ctx> {
        let emit = self.emit;
        let field = &ty.element.as_record().expect("the view holds records").fields()[index];
        let number = |number: u64| emit.int(64, number as i64);
        let mut view = records.clone();
        let offset = view.soa.map_or(number(field.offset), |soa| emit.mul_exact(soa.capacity, number(field.offset)));
        view.pointer = emit.advance(view.pointer, emit.int_type(8), offset);
        if let Some(soa) = view.soa.take_if(|_| !ty.field(field).soa) {
            let size = number(field.size());
            view.pointer = emit.advance(view.pointer, emit.int_type(8), emit.mul_exact(soa.first, size));
            view.strides.iter_mut().for_each(|stride| *stride = emit.mul(*stride, size));
        }
        view.shape.extend(field.shape.iter().copied().map(number));
        view.strides.extend(field.element.contiguous_strides(&field.shape).into_iter().map(|it| emit.int(64, it)));
        view
    }

    pub(super) fn index(
        &mut self,
        index: Value,
        extent: Value,
        axis: u8,
        wrap: bool,
        check: bool,
    ) -> Outcome<Ll<'ctx>> {
        let emit = self.emit;
        let wide_type = self.function.scalar_type(index);
        let (wide, extent) = (self.real(index), self.real(extent));
        let (ty, index, extent) = match (self.narrowed(wide), self.narrowed(extent)) {
            // An `int32` that stands for a huge `uint64` would be reported as negative.
            (Some((index, ty)), Some((extent, Scalar::I32))) if wide_type.is_signed() || ty == Scalar::U32 => {
                (ty, index, extent)
            }
            _ => (wide_type, wide, extent),
        };
        let mut wrapped = index;
        if wrap && ty.is_signed() && constant(index).is_none_or(|index| index < 0) {
            // As unsigned numbers, the sum is the lesser just if it has wrapped to a place in range.
            let sum = emit.add(index, extent);
            let negative = match bits(index) {
                32 => emit.compare(IntPredicate::ULT, sum, index),
                _ => emit.compare_with(IntPredicate::SLT, index, 0),
            };
            wrapped = emit.select(negative, sum, index);
        }
        if check {
            let ok = emit.compare(IntPredicate::ULT, wrapped, extent);
            let message = Arc::new(Message::index_out_of_range(axis));
            self.check(ok, FaultKind::Index, message, &[(ty, vec![index]), (ty, vec![extent])])?;
        }
        Ok(emit.resize(wrapped, 64, ty.is_signed() || check))
    }

    /// An integer as an `int32` or a `uint32`, if it plainly fits.
    pub(super) fn narrowed(&self, value: Ll<'ctx>) -> Option<(Ll<'ctx>, Scalar)> {
        if let Some(number) = constant(value) {
            return i32::try_from(number).ok().map(|_| (self.emit.int(32, number), Scalar::I32));
        }
        let (original, signed) = unextended(value).filter(|(original, _)| bits(*original) <= 32)?;
        let ty = if signed || bits(original) < 32 { Scalar::I32 } else { Scalar::U32 };
        Some((self.emit.resize(original, 32, signed), ty))
    }
}
