//! Splits a small local array whose indices are all constants into a slot for each element.
//!
//! LLVM would do so too. Doing it first lets range analysis follow the elements, and spares libNVVM's optimiser.

use hashbrown::HashMap;

use crate::{Builder, CacheHint, Copier, Function, Op, Rewrite, Scalar, Slot, Value};

/// About as many as fit in registers.
const MAX_ELEMENTS: u64 = 128;

pub fn split_local_arrays(function: &Function) -> Function {
    let mut arrays = HashMap::new();
    function.walk(function.body, &mut |value, node| match node.op {
        Op::Alloc { .. } => arrays.extend(Array::of(function, value).map(|array| (value, array))),
        _ => {
            let accessed = access(function, value).map(|(view, _)| view);
            node.op.for_each_operand(|operand| _ = (Some(operand) != accessed).then(|| arrays.remove(&operand)));
        }
    });
    if arrays.is_empty() { function.clone() } else { Copier::rebuild(function, &mut Split(arrays)) }
}

struct Split(HashMap<Value, Array>);

struct Array {
    element: Scalar,
    length: u64,
    slots: Vec<Slot>,
}

impl Array {
    fn of(function: &Function, view: Value) -> Option<Self> {
        let ty = function.view_type(view);
        let element = ty.element.as_scalar().filter(|element| !element.is_complex())?;
        let length = ty.fixed_shape()?.iter().product();
        (length <= MAX_ELEMENTS).then_some(Self { element, length, slots: Vec::new() })
    }
}

/// The view and the position of a plain access to one element at constant indices.
fn access(function: &Function, value: Value) -> Option<(Value, usize)> {
    let (place, moved) = match function[value].op {
        Op::Load { ref place, hint: CacheHint::None } => (place, value),
        Op::Store { ref place, value, hint: CacheHint::None } => (place, value),
        _ => return None,
    };
    function.ty(moved).as_scalar()?;
    Some((place.view, function.position(place)? as usize))
}

impl Rewrite for Split {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        if let Some(Array { element, length, slots }) = self.0.get_mut(&value) {
            // Unwritten elements must be stable, so they are zero too.
            let zero = builder.number(*element, 0);
            *slots = (0..*length).map(|_| builder.temporary((*element).into())).collect();
            slots.iter().for_each(|&slot| builder.set(slot, zero));
            return builder.unit();
        }
        let slot = access(copier.source, value).and_then(|(view, position)| Some(self.0.get(&view)?.slots[position]));
        match (&copier.source[value].op, slot) {
            (&Op::Store { value, .. }, Some(slot)) => {
                builder.set(slot, copier.value(value));
                builder.unit()
            }
            (_, Some(slot)) => builder.get(slot),
            (_, None) => copier.copy_node(self, builder, value),
        }
    }
}
