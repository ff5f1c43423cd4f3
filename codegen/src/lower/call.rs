//! Calls: to other functions, to outside code, and to what the device does for a thread.

use std::sync::Arc;

use gridlet_ir::{FaultKind, FuncId, Message, Scalar, ThreadOp, Type, Value};
use inkwell::IntPredicate;
use inkwell::types::BasicType;

use super::emit::{Ll, bits};
use super::value::{Val, load_leaves, register_types, zeros};
use super::{Lowering, Outcome};

impl<'ctx> Lowering<'_, 'ctx> {
    pub(super) fn call(&mut self, node: Value, callee: FuncId, args: &[Value]) -> Outcome<Val<'ctx>> {
        let emit = self.emit;
        let mut depth = self.hidden.depth;
        if let Some([limit, depth]) = depth.as_mut().filter(|_| callee == self.at.function) {
            let message = Arc::new(Message::template("recursion is more than {} calls deep"));
            let ok = emit.compare(IntPredicate::ULT, *depth, *limit);
            self.check(ok, FaultKind::Recursion, message, &[(Scalar::I32, vec![*limit])])?;
            *depth = emit.add(*depth, emit.int(32, 1));
        }
        let (keep, add, shift) = self.kernel.path_steps[&(self.at.function, node)];
        let kept = emit.and(self.at.path, emit.int(64, keep as i64));
        let path = emit.shl(emit.add(kept, emit.int(64, add as i64)), emit.int(64, shift.into()));

        let mut leaves = Vec::from_iter(self.at.thread);
        leaves.extend(args.iter().flat_map(|&arg| self.leaves(arg)));
        leaves.extend(self.hidden_args(path, depth));
        let results = emit.results(emit.call(self.kernel.functions[callee].expect("callees come first"), &leaves));
        self.follow_exit();
        Ok(self.assemble(self.function.ty(node), &results))
    }

    /// Returns if the thread has ended in what it has just called.
    fn follow_exit(&self) {
        if (self.cx.program.effects().faults || self.cx.program.effects().grid_sync)
            && let Some(exited) = self.target.has_exited(&self.at)
        {
            self.emit.when(exited, || self.emit.ret(&zeros(self.emit, &self.function.result)));
        }
    }

    /// Gives the leaves of the result, whose type is `ty`.
    pub(super) fn thread_operation(&mut self, op: &ThreadOp, ty: &Type) -> Outcome<Vec<Ll<'ctx>>> {
        let (target, at) = (self.target, &self.at);
        let nothing = |()| Vec::new();
        let results = match *op {
            ThreadOp::Register(register) => Ok(vec![self.emit.resize(target.register(at, register), 64, true)]),
            ThreadOp::Barrier => {
                target.barrier(at);
                Ok(Vec::new())
            }
            ThreadOp::BarrierCount(vote) => Ok(vec![target.barrier_count(at, self.real(vote))]),
            ThreadOp::GridBarrier => target.grid_barrier(at).map(|()| self.follow_exit()).map(nothing),
            ThreadOp::Fence(scope) => {
                target.fence(at, scope);
                Ok(Vec::new())
            }
            ThreadOp::Warp { op, mask, ref args } => {
                target.warp(at, op, self.real(mask), &self.reals(args)).map(Vec::from_iter)
            }
            ThreadOp::ActiveMask => Ok(vec![target.active_mask(at)]),
            ThreadOp::Sleep(nanoseconds) => target.sleep(at, self.real(nanoseconds)).map(nothing),
            ThreadOp::Prefetch(address) => {
                target.prefetch(at, self.real(address));
                Ok(Vec::new())
            }
            ThreadOp::Assembly { ref text, ref constraints, ref args } => {
                let args: Vec<_> = args.iter().flat_map(|&arg| self.leaves(arg)).collect();
                target.assembly(at, text, constraints, &register_types(self.emit, ty), &args)
            }
            ThreadOp::External { ref symbol, c_abi, ref args } => return self.external(symbol, c_abi, args, ty),
        };
        results.map_err(|lack| self.error(lack))
    }

    fn external(&mut self, symbol: &str, c_abi: bool, args: &[Value], ty: &Type) -> Outcome<Vec<Ll<'ctx>>> {
        let emit = self.emit;
        let mut passed = Vec::new();
        for &arg in args {
            match (self.value(arg), self.function.ty(arg)) {
                (Val::View(view), _) => passed.push(emit.generic(view.pointer)),
                // C passes and returns narrow integers as `int`.
                (Val::Real(value), Type::Scalar(ty)) if ty.bits() < 32 => {
                    passed.push(emit.resize(*value, 32, ty.is_signed()));
                }
                _ => passed.extend(self.leaves(arg)),
            }
        }
        let call = |results: &[_], args: &[_]| {
            self.target.external(&self.at, symbol, results, args).map_err(|lack| self.error(lack))
        };
        if c_abi {
            if let Some(narrow) = ty.as_scalar().filter(|ty| ty.bits() < 32) {
                return Ok(vec![emit.resize(call(&[emit.int_type(32)], &passed)?[0], narrow.bits(), false)]);
            }
            return call(&register_types(emit, ty), &passed);
        }

        let memory = emit.alloca(emit.int_type(8).array_type(ty.size_and_align().0.max(8) as u32).into(), 16);
        passed.insert(0, emit.generic(memory));
        let status = call(&[emit.int_type(32)], &passed)?[0];
        let mut message = Message::default();
        message.text(&format!("`{symbol}`"));
        message.pieces.extend(Message::template(" returned the error status {}").pieces);
        let ok = emit.compare(IntPredicate::EQ, status, emit.int(bits(status), 0));
        self.check(ok, FaultKind::Raised, Arc::new(message), &[(Scalar::I32, vec![status])])?;
        Ok(load_leaves(emit, ty, memory))
    }
}
