//! Sends each node to the code that lowers it.

use gridlet_ir::{BinaryOp, Op, Value};

use super::control::Next;
use super::value::Val;
use super::{Lowering, Outcome};

impl<'ctx> Lowering<'_, 'ctx> {
    /// `next` is where control goes afterwards, if the node is the last of its block.
    pub(super) fn node(&mut self, value: Value, next: Option<Next>) -> Outcome {
        let node = &self.function[value];
        if node.op == Op::Statement {
            self.begin_statement(&node.origin);
            return Ok(());
        }
        // A constant makes no instruction, and so must not be blamed for the jump that may follow it.
        if !matches!(node.op, Op::Const(_) | Op::Pack(_)) {
            self.locate(&node.origin);
        }
        match node.op {
            Op::If { condition, then, otherwise } => self.branch(condition, [then, otherwise], next)?,
            Op::Scope(body) => self.scope(body, next)?,
            Op::Loop(body) => self.endless_loop(body, next)?,
            Op::For { start, stop, step, body } => self.counted_loop(value, [start, stop, step], body, next)?,
            Op::Break(block) => self.break_out(block),
            Op::Continue(block) => self.continue_loop(block),
            Op::Return(result) => self.return_leaves(&self.leaves(result)),
            _ => {
                let result = self.operation(value)?;
                self.values[value] = Some(result.unwrap_or_else(|| Val::Parts([].into())));
                return Ok(());
            }
        }
        self.values[value] = Some(Val::Parts([].into()));
        Ok(())
    }

    /// A node that holds no block and leaves none.
    fn operation(&mut self, value: Value) -> Outcome<Option<Val<'ctx>>> {
        let (emit, function) = (self.emit, self.function);
        let (op, ty) = (&function[value].op, function.ty(value));
        let scalar = |value| function.scalar_type(value);
        Ok(Some(match *op {
            Op::Const(bits) => Val::Real(emit.scalar(scalar(value), bits)),
            Op::Unary(op, a) => Val::Real(self.unary(op, scalar(a), self.real(a))),
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul), a, b)
                if self.cx.program.is_exact(self.at.function, value) =>
            {
                Val::Real(self.exact_binary(op, self.real(a), self.real(b)))
            }
            Op::Binary(op, a, b) => Val::Real(self.binary(op, scalar(a), self.real(a), self.real(b))),
            Op::Compare(op, a, b) => Val::Real(self.compare(op, scalar(a), self.real(a), self.real(b))),
            Op::Cast(a) => Val::Real(self.cast(self.real(a), scalar(a), scalar(value))),
            Op::Bitcast(a) => Val::Real(emit.bitcast(self.real(a), emit.scalar_type(scalar(value)))),
            Op::Select(condition, a, b) => {
                let pairs = self.leaves(a).into_iter().zip(self.leaves(b));
                self.assemble(ty, &pairs.map(|(a, b)| emit.select(self.real(condition), a, b)).collect::<Vec<_>>())
            }
            Op::Math(math, ref args) => {
                let results = self.target.math(&self.at, math, &self.reals(args));
                self.assemble(ty, &results.map_err(|lack| self.error(lack))?)
            }
            Op::Pack(ref parts) => Val::Parts(parts.iter().map(|&part| self.value(part).clone()).collect()),
            Op::Extract(whole, index) => {
                let Val::Parts(parts) = self.value(whole) else { unreachable!("{whole} has parts") };
                parts[index as usize].clone()
            }
            Op::Get(slot) => self.get(slot),

            Op::Alloc { zeroed, align, .. } => self.local_array(function.view_type(value), zeroed, align).into(),
            Op::Shared { id, align } => self.shared_array(function.view_type(value), id, align).into(),
            Op::DynamicShared => self.dynamic_shared_array(function.view_type(value)).into(),
            Op::Table(ref bytes) => self.table(function.view_type(value), bytes).into(),
            Op::Extent(view, axis) => Val::Real(self.view(view).shape[axis as usize]),
            Op::Stride(view, axis) => Val::Real(self.view(view).strides[axis as usize]),
            Op::Address(view) => Val::Real(emit.address(emit.generic(self.view(view).pointer))),
            Op::Reindex { view, ref starts, ref axes } => self.reindex(view, starts, axes).fixed(emit, ty).into(),
            Op::Restride { view, offset, ref shape, ref strides } => {
                self.restride(view, offset, shape, strides).fixed(emit, ty).into()
            }
            Op::Field(view, index) => self.field(self.view(view), function.view_type(view), index as usize).into(),
            Op::Retype(view) => self.view(view).clone().fixed(emit, ty).into(),
            Op::Index { index, extent, axis, wrap, check } => Val::Real(self.index(index, extent, axis, wrap, check)?),

            Op::Load { ref place, hint } => self.load(value, place, hint),
            Op::Atomic { op, ref place, value, .. } => Val::Real(self.atomic(op, place, value)?),
            Op::CompareSwap { ref place, expected, value } => Val::Real(self.compare_swap(place, expected, value)?),
            Op::Call(callee, ref args) => self.call(value, callee, args)?,
            Op::Thread(ref op) => {
                let results = self.thread_operation(op, ty)?;
                self.assemble(ty, &results)
            }
            _ => return self.effect(op).map(|()| None),
        }))
    }

    /// A node that gives nothing.
    fn effect(&mut self, op: &Op) -> Outcome {
        match *op {
            Op::Set(slot, value) => self.set(slot, value),
            Op::Store { ref place, value, hint } => self.store(place, value, hint),
            Op::CopyRecord { target, source } => self.copy_record(target, source),
            Op::Check { ok, kind, ref message, ref args } if self.function.constant(ok) == Some(0) => {
                self.fail(kind, message.clone(), &self.arguments(args))?;
            }
            Op::Check { ok, kind, ref message, ref args } => {
                self.check(self.real(ok), kind, message.clone(), &self.arguments(args))?;
            }
            Op::Print { ref message, ref args } => self.print(message.clone(), &self.arguments(args))?,
            // With nothing there to catch it, the stop would kill the context.
            Op::Breakpoint if self.shows_variables() && self.cx.settings.stop_on_fault => self.target.stop(&self.at),
            Op::Breakpoint => {}
            _ => unreachable!("a verified kernel has no {op:?}"),
        }
        Ok(())
    }
}
