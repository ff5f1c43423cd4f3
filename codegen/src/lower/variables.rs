//! Slots, and the memory in which a debug build keeps those that are source variables.
//!
//! A name that is reused for another type has a slot for each. Only the one that was set last is in scope, so the
//! debugger shows the name once, with its current value.

use std::collections::BTreeMap;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use gridlet_ir::{Function, Op, Origin, Register, Slot, Type, Value};
use hashbrown::HashMap;
use inkwell::IntPredicate;
use inkwell::basic_block::BasicBlock;
use inkwell::debug_info::DILocation;
use inkwell::types::BasicType;

use super::Lowering;
use super::emit::Ll;
use super::value::{Leaf, Val, leaves_of, load_leaves, zeros};
use crate::debug_info::{Frame, Stored};

/// The current slot of each reused name that has one.
pub(super) type Names = BTreeMap<Arc<str>, Slot>;

#[derive(Default)]
pub(super) struct Variables<'ctx> {
    memory: SecondaryMap<Slot, Option<Ll<'ctx>>>,
    /// The name of each slot that shares it with another.
    reused: SecondaryMap<Slot, Option<Arc<str>>>,
    /// Whether the slot may hold a view that is not a whole contiguous array.
    strided: SecondaryMap<Slot, bool>,
    names: Names,
    /// What the debugger's current scope shows.
    shown: Names,
}

impl Variables<'_> {
    pub fn holds(&self, slot: Slot) -> bool {
        self.memory[slot].is_some()
    }

    pub fn names(&self) -> Names {
        self.names.clone()
    }

    pub fn restore(&mut self, names: &Names) {
        self.names.clone_from(names);
    }

    /// After a branch, from the names `before` it and at the `ends` of its arms. Where the arms disagree the program
    /// does not read the name again, and the earlier slot is the only one sure to have been set.
    pub fn join(&mut self, before: &Names, ends: &[Names]) {
        self.names.clone_from(before);
        for (name, slot) in ends.iter().flatten() {
            if !before.contains_key(name) || ends.iter().all(|end| end.get(name) == Some(slot)) {
                self.names.insert(name.clone(), *slot);
            }
        }
    }

    fn touch(&mut self, slot: Slot) {
        self.names.extend(self.reused[slot].clone().map(|name| (name, slot)));
    }
}

impl<'a, 'ctx> Lowering<'a, 'ctx> {
    pub(super) fn shows_variables(&self) -> bool {
        self.frame.as_ref().is_some_and(Frame::shows_variables)
    }

    pub(super) fn get(&mut self, slot: Slot) -> Val<'ctx> {
        let (emit, ty) = (self.emit, &self.function[slot].ty);
        let Some(memory) = self.variables.memory[slot] else {
            return self.assemble(ty, &self.slot_leaves(slot, &self.slots[slot]));
        };
        self.variables.touch(slot);
        self.assemble(ty, &load_leaves(emit, ty, memory))
    }

    pub(super) fn set(&mut self, slot: Slot, value: Value) {
        let (emit, leaves) = (self.emit, self.leaves(value));
        let Some(memory) = self.variables.memory[slot] else {
            self.slots[slot] = Some(leaves.into());
            return;
        };
        self.variables.touch(slot);
        // Unless the stores are volatile, a variable that is not read again shows as optimised out.
        for ((offset, leaf), value) in leaves_of(&self.function[slot].ty).into_iter().zip(leaves) {
            emit.store(emit.offset(memory, offset), leaf.stored(emit, value), leaf.size(), true);
        }
    }

    /// In a debug build, gives each source variable its memory and tells the debugger.
    pub(super) fn declare_variables(&mut self) {
        if !self.shows_variables() {
            return;
        }
        let (emit, function) = (self.emit, self.function);
        let mut is_set = SecondaryMap::<Slot, bool>::new();
        function.walk(function.body, &mut |_, node| {
            if let Op::Set(slot, value) = node.op {
                is_set[slot] = true;
                self.variables.strided[slot] |= !is_whole_array(function, value);
            }
        });
        let named = function.slots.iter().filter(|(slot, data)| is_set[*slot] && data.ty.size_and_align().0 > 0);
        let named: Vec<_> = named.filter_map(|(slot, data)| Some((slot, &data.ty, data.variable.as_ref()?))).collect();
        let mut uses = HashMap::<_, usize>::new();
        named.iter().for_each(|(_, _, it)| *uses.entry((&it.name, it.origin.caller())).or_default() += 1);
        for (slot, ty, variable) in named {
            let (size, align) = ty.size_and_align();
            let memory = emit.alloca(emit.int_type(8).array_type(size as u32).into(), align);
            self.variables.memory[slot] = Some(memory);
            // A view's printer knows by its null address that it has not been assigned.
            for (offset, leaf) in leaves_of(ty).into_iter().filter(|(_, leaf)| *leaf == Leaf::Pointer) {
                emit.store(emit.offset(memory, offset), leaf.memory_type(emit).const_zero(), leaf.size(), true);
            }
            let reused = variable.origin.caller().is_none() && uses[&(&variable.name, None)] > 1;
            if reused && variable.param.is_none() {
                self.variables.reused[slot] = Some(variable.name.clone());
            } else {
                let stored = self.stored(slot);
                self.frame.iter_mut().zip(stored).for_each(|(frame, stored)| frame.declare(&stored));
            }
        }
    }

    fn stored(&self, slot: Slot) -> Option<Stored<'a, 'ctx>> {
        let data = &self.function[slot];
        let (variable, memory) = (data.variable.as_ref()?, self.variables.memory[slot]?);
        Some(Stored { variable, ty: &data.ty, memory, whole_array: !self.variables.strided[slot] })
    }

    /// In a debug build, branches to code that never runs, which [`Self::close_decoy`] puts just above the function.
    ///
    /// A breakpoint on a line whose kernel is not compiled yet slides to the next line that has code. Without the decoy
    /// that would be this function's first, and the debugger would stop where nobody asked it to.
    pub(super) fn open_decoy(&self) -> Option<(BasicBlock<'ctx>, DILocation<'ctx>)> {
        let location = self.frame.as_ref().filter(|frame| frame.shows_variables())?.line_above()?;
        let (emit, blocks) = (self.emit, self.target.register(&self.at, Register::GridDim(0)));
        let (decoy, body) = (emit.block(), emit.block());
        emit.branch(emit.compare_with(IntPredicate::EQ, blocks, 0), decoy, body);
        emit.enter(body);
        Some((decoy, location))
    }

    pub(super) fn close_decoy(&self, decoy: Option<(BasicBlock<'ctx>, DILocation<'ctx>)>) {
        let Some((block, location)) = decoy else { return };
        self.emit.enter(block);
        self.emit.builder.set_current_debug_location(location);
        self.target.mark_statement(&self.at);
        self.emit.ret(&zeros(self.emit, &self.function.result));
    }

    pub(super) fn begin_statement(&mut self, origin: &'a Origin) {
        if !self.shows_variables() {
            return;
        }
        if self.variables.names != self.variables.shown {
            self.variables.shown = self.variables.names();
            let shown: Vec<_> = self.variables.shown.values().filter_map(|&slot| self.stored(slot)).collect();
            self.frame.iter_mut().for_each(|frame| frame.show(&shown, origin));
        }
        self.locate(origin);
        self.target.mark_statement(&self.at);
    }
}

/// Whether `value` is sure to be contiguous, with a fixed shape.
fn is_whole_array(function: &Function, value: Value) -> bool {
    let Type::View(view) = function.ty(value) else { return false };
    view.fixed_shape().is_some()
        && match function[value].op {
            Op::Alloc { .. } | Op::Shared { .. } | Op::Table(_) => true,
            Op::Field(record, _) => function.view_type(record).rank() == 0,
            Op::Retype(view) => is_whole_array(function, view),
            _ => false,
        }
}
