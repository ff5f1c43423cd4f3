//! The evaluator: it runs array code, computes constants, and is the oracle that tests compare the devices with.
//!
//! A [`Program`] is a function and its callees, translated once to register code. It runs against any [`Machine`].

mod actions;
mod arrays;
mod backlog;
mod code;
mod datum;
mod machine;
mod memory;
mod release;
#[cfg(test)]
mod tests;
mod thread;
mod translate;
mod views;

use std::sync::Arc;

pub use datum::{Datum, Packing, View, word_from_bytes};
pub use machine::{Cause, Dispatch, Launch, LaunchSize, Machine, Stop};
pub use memory::{Allocation, InMemory, Refusal};

use crate::simt::Reason;
use crate::{Diagnostic, FuncId, Module};
use actions::Surroundings;
use backlog::Backlog;
use code::{Code, Instruction};
use thread::Thread;

/// The deepest that recursive calls may nest in array code.
pub const MAX_HOST_DEPTH: u32 = 10_000;
/// The steps and the memory that a program's constants may take: the steps in all, the memory at one time.
pub const CONSTANT_FUEL: u64 = 30_000_000;
pub const CONSTANT_MEMORY: u64 = 256 << 20;

/// A function of either stage, ready to run.
#[derive(Debug)]
pub struct Program {
    functions: Vec<Option<Code>>,
    entry: FuncId,
}

impl Program {
    /// The kernels that `entry` launches are left to the machine.
    pub fn new(module: &Module, entry: FuncId) -> Self {
        let mut functions: Vec<_> = module.functions.keys().map(|_| None).collect();
        let mut wanted = vec![entry];
        while let Some(id) = wanted.pop() {
            functions[id.as_u32() as usize].get_or_insert_with(|| {
                let code = translate::translate(&module[id]);
                wanted.extend(code.instructions.iter().filter_map(|instruction| match instruction {
                    Instruction::Call(callee, _) => Some(*callee),
                    _ => None,
                }));
                code
            });
        }
        Self { functions, entry }
    }

    /// `args` have the types of the function's parameters. Launches may still be running afterwards.
    pub fn run<M: Machine>(
        &self,
        machine: &mut M,
        args: Vec<Datum<M::Buffer>>,
    ) -> Result<Datum<M::Buffer>, Stop<M::Error>> {
        let (mut words, mut buffers) = (Vec::new(), Vec::new());
        Datum::Tuple(args).flatten(&mut words, &mut buffers);
        let mut thread = Thread::new(self, &words, buffers);
        let mut alone = Surroundings::new([1; 3], [1; 3], 0, 0);
        let mut machine = Backlog::new(machine);
        let outcome = loop {
            match thread.resume(&mut machine, &mut alone, 0) {
                Ok(wait) if wait.reason != Reason::Returned => {}
                outcome => break outcome,
            }
        };
        machine.finish(outcome)?;
        let (mut words, mut buffers) = (thread.words.into_iter(), thread.holders.into_iter().flatten());
        Ok(Datum::gather(&self.code(self.entry).result, &mut words, &mut buffers).expect("the result has its type"))
    }

    #[inline]
    fn code(&self, function: FuncId) -> &Code {
        self.functions[function.as_u32() as usize].as_ref().expect("every callee is translated")
    }
}

/// The value of a function without parameters, as [`InMemory::export`] gives it, within the limits for a constant.
/// Its steps are taken from `fuel`.
pub fn constant(module: &Module, function: FuncId, fuel: &mut u64) -> Result<Datum<Arc<[u8]>>, Diagnostic> {
    let mut machine = InMemory::new(module);
    (machine.fuel, machine.memory_limit) = (*fuel, CONSTANT_MEMORY);
    let stopped = |cause| Stop { cause, origin: module[function].header.origin.clone() };
    let value = machine.run(function, Vec::new());
    let value = value.and_then(|value| machine.export(&module[function].result, value).map_err(stopped));
    *fuel = machine.fuel;
    value.map_err(|stop| match stop.cause {
        Cause::Fault { .. } => stop.diagnostic(),
        _ => stop.diagnostic().hint("a constant is computed while compiling; compute this in a function instead"),
    })
}
