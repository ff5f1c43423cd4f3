//! Keeps every view of a thread's local memory from outliving that memory.
//!
//! An `Alloc` in a thread dies when its function returns or when it runs again. So a view of fixed shape that may be
//! returned, or carried into another trip of the loop that allocated it, is copied to memory that lives long enough,
//! and any other such view is an error. `plan` finds those views and `copies` adds the copies.

mod copies;
mod parts;
mod plan;

use super::flow::{self, Memory, Summaries};
use crate::{Diagnostic, FuncId, FunctionKind, Module};

pub fn copy_escaping_locals(module: &mut Module, entry: FuncId) -> Result<(), Vec<Diagnostic>> {
    let (mut summaries, mut errors) = (Summaries::new(), Vec::new());
    for id in module.reachable(entry) {
        let function = &module[id];
        let flow = flow::summarise_one(function, id, &mut summaries);
        let plan = plan::plan(module, id, &flow, &summaries, &mut errors);
        if errors.is_empty() && plan.has_work {
            let returns = |callee: FuncId| match module[callee].header.kind {
                FunctionKind::Device => &summaries[callee].returns[..],
                _ => &[],
            };
            module[id] = copies::add_copies(function, id, &plan, &returns);
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Whether a caller cannot tell what a returned view is a window on, so that the callee must say.
fn is_ambiguous(memory: &Memory) -> bool {
    memory.params.len() + usize::from(memory.allocated) + usize::from(memory.lasting) > 1
}
