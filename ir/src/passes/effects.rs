//! What a kernel does that its launcher and its code generator must know of.

use serde::{Deserialize, Serialize};

use super::flow;
use crate::{Block, CacheHint, FuncId, Function, Module, Op, ThreadOp, Value};

/// What a kernel or any of its callees may do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effects {
    /// For each view among the parameters, as [`crate::Type::for_each_view`] counts them, whether it is written
    /// through.
    pub writes: Vec<bool>,
    /// Waits for the block, as a grid sync does too.
    pub barriers: bool,
    pub warp_operations: bool,
    pub fences: bool,
    /// Has a loop that may be waiting for another thread: one that sleeps, or uses what an atomic or a volatile load
    /// has read.
    pub polls: bool,
    pub grid_sync: bool,
    pub dynamic_shared: bool,
    pub prints: bool,
    /// Has a check, a recursion or a call to outside code that returns a status.
    pub faults: bool,
    pub recursive: bool,
    /// Has inline PTX or calls outside code.
    pub outside_code: bool,
}

impl Effects {
    pub fn of(module: &Module, entry: FuncId) -> Self {
        let views = module[entry].params().iter().map(|&param| flow::view_count(module[entry].ty(param))).sum();
        let mut effects = Self { writes: vec![false; views], ..Self::default() };
        for &view in &flow::summarise(module, entry)[entry].writes {
            effects.writes[view] = true;
        }
        let mut observers = Vec::new();
        for id in module.reachable(entry) {
            let function = &module[id];
            function.walk(function.body, &mut |_, node| effects.note(id, &node.op));
            let mut used = cranelift_entity::EntitySet::new();
            function.walk(function.body, &mut |_, node| node.op.for_each_operand(|value| _ = used.insert(value)));
            let observes = |value: Value| match function[value].op {
                Op::Atomic { .. } | Op::CompareSwap { .. } => used.contains(value),
                Op::Load { hint, .. } => hint == CacheHint::Volatile,
                Op::Thread(ThreadOp::Sleep(_) | ThreadOp::Fence(_)) => true,
                Op::Call(callee, _) => observers.contains(&callee),
                _ => false,
            };
            if find(function, function.body, false, &observes, &mut effects.polls) {
                observers.push(id);
            }
        }
        effects
    }

    /// Whether a thread may have to wait for others of its block, so that they cannot run one after another.
    pub fn cooperates(&self) -> bool {
        self.barriers || self.warp_operations || self.polls
    }

    fn note(&mut self, function: FuncId, op: &Op) {
        match op {
            Op::Check { .. } | Op::Index { check: true, .. } => self.faults = true,
            Op::Call(callee, _) if *callee == function => (self.recursive, self.faults) = (true, true),
            Op::Print { .. } => self.prints = true,
            Op::DynamicShared => self.dynamic_shared = true,
            Op::Thread(ThreadOp::Barrier | ThreadOp::BarrierCount(_)) => self.barriers = true,
            Op::Thread(ThreadOp::GridBarrier) => (self.barriers, self.grid_sync) = (true, true),
            Op::Thread(ThreadOp::Warp { .. } | ThreadOp::ActiveMask) => self.warp_operations = true,
            Op::Thread(ThreadOp::Fence(_)) => self.fences = true,
            Op::Thread(ThreadOp::Assembly { .. }) => self.outside_code = true,
            Op::Thread(ThreadOp::External { c_abi, .. }) => {
                self.outside_code = true;
                self.faults |= !c_abi;
            }
            _ => {}
        }
    }
}

/// Whether `block` holds a node that `observes` other threads. Sets `polls` if one is in a loop.
fn find(function: &Function, block: Block, in_loop: bool, observes: &impl Fn(Value) -> bool, polls: &mut bool) -> bool {
    let mut found = false;
    for &value in &function[block].body {
        let op = &function[value].op;
        if observes(value) {
            found = true;
            *polls |= in_loop;
        }
        let looping = in_loop || matches!(op, Op::Loop(_) | Op::For { .. });
        op.for_each_block(|nested| found |= crate::deeper(|| find(function, nested, looping, observes, polls)));
    }
    found
}
