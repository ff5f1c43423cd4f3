//! The array compiler, which removes every [`crate::ArrayOp`].
//!
//! In a thread an array operation becomes a serial loop. In array code it is fused with the operations that feed it
//! and outlined as a [`Nest`]. A nest says nothing about threads: when it is dispatched, the actual shapes, strides and
//! addresses pick a [`Plan`] for each launch, and a plan is built as an ordinary kernel.
//!
//! [`lookups`], [`totals`] and [`overwrites`] first rewrite array code so that more of it can fuse.

mod chain;
mod copies;
mod forward;
mod fusion;
mod host;
mod kernel;
mod late;
mod launch;
mod lookups;
mod nest;
mod outline;
mod overlap;
mod overwrites;
mod pairwise;
mod parallel;
mod parts;
mod plan;
mod serial;
mod site;
mod survey;
mod totals;
mod updates;

pub use launch::{Handover, Launcher, Stencil};
pub use nest::{Capture, Combiner, Iteration, Nest, Pass, Role, Stream, Usage};
pub use plan::{Plan, Target};

use hashbrown::HashSet;

use self::outline::Destination;
use self::survey::Survey;
use crate::abi::Settings;
use crate::passes::flow::view_count;
use crate::passes::{inline_calls, simplify};
use crate::{ArrayOp, Diagnostic, FuncId, Function, FunctionKind, HostOp, Module, Op};

/// How a function's array operations are lowered.
#[derive(Clone, Copy)]
struct Options {
    optimise: bool,
    /// Whether accesses to memory may be other than as they are written.
    rearrange: bool,
    sanitize: bool,
}

/// Removes the array operations from all that `entry` reaches. Only the `optimisable` functions are fused.
pub(crate) fn lower(
    module: &mut Module,
    entry: FuncId,
    settings: &Settings,
    optimisable: &[FuncId],
) -> Result<(), Vec<Diagnostic>> {
    if !module.reachable(entry).into_iter().any(|id| has(&module[id], |op| matches!(op, Op::Array(_)))) {
        return Ok(());
    }
    let optimisable: HashSet<_> = optimisable.iter().copied().collect();
    if module[entry].header.kind == FunctionKind::Host && optimisable.contains(&entry) {
        let wanted = worth_inlining(module, entry, &optimisable);
        inline_calls(module, entry, |caller, callee| {
            caller.header.kind != FunctionKind::Kernel && wanted.contains(&callee)
        });
    }
    let (mut survey, mut updates, mut errors) = (Survey::of(module, entry), Default::default(), Vec::new());
    for id in module.reachable(entry) {
        let (optimise, sanitize) = (optimisable.contains(&id), settings.sanitize);
        let tidied = |function: Function| if optimise { simplify(&function) } else { function };
        if !has(&module[id], |op| matches!(op, Op::Array(_))) {
            continue;
        }
        if !optimise {
            module[id] = forward::forward_temporaries(&module[id]);
        }
        if let Some(function) = serial::lower(&module[id], &survey, optimise, settings.sanitize, &mut errors) {
            module[id] = tidied(function);
        }
        if module[id].header.kind == FunctionKind::Host && errors.is_empty() {
            let mut function = module[id].clone();
            if optimise {
                function = lookups::inline(&function, &survey).map_or(function, tidied);
                function = totals::merge(&function, &survey).unwrap_or(function);
            }
            let options = Options { optimise, rearrange: optimise && !sanitize, sanitize };
            let to = Destination { module, survey: &mut survey, updates: &mut updates, options };
            module[id] = tidied(host::lower(&function, to));
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    copies::merge(module, entry);
    Ok(())
}

/// The functions whose inlining lets operations fuse, or shows what a parallel loop does with memory: all that the
/// bodies of array operations call, and array code that takes or gives arrays and has no loop of its own.
fn worth_inlining(module: &Module, entry: FuncId, optimisable: &HashSet<FuncId>) -> HashSet<FuncId> {
    let mut wanted = HashSet::new();
    for id in module.reachable(entry).into_iter().rev() {
        let function = &module[id];
        if function.header.kind == FunctionKind::Host || wanted.contains(&id) {
            for callee in function.callees().into_iter().filter(|callee| optimisable.contains(callee)) {
                let called = &module[callee];
                let mut types = called.params().iter().map(|&param| called.ty(param)).chain([&called.result]);
                let is_wanted = match called.header.kind {
                    FunctionKind::Host => types.any(|ty| view_count(ty) > 0) && !has_own_loop(called),
                    FunctionKind::Device => true,
                    FunctionKind::Kernel => false,
                };
                if is_wanted {
                    wanted.insert(callee);
                }
            }
        }
    }
    wanted
}

/// Whether array code loops round array operations or calls, so that a copy of it would be compiled for little gain.
fn has_own_loop(function: &Function) -> bool {
    has(function, |op| match *op {
        Op::Array(ArrayOp::Parallel { .. }) => true,
        Op::Loop(body) | Op::For { body, .. } => {
            let mut works = false;
            function.walk(body, &mut |_, node| works |= matches!(node.op, Op::Array(_) | Op::Call(..) | Op::Host(_)));
            works
        }
        _ => false,
    })
}

fn has(function: &Function, test: impl Fn(&Op) -> bool) -> bool {
    let mut found = false;
    function.walk(function.body, &mut |_, node| found = found || test(&node.op));
    found
}

/// The nests that `entry` can dispatch.
pub fn nests(module: &Module, entry: FuncId) -> Vec<&Nest> {
    let mut nests: Vec<&Nest> = Vec::new();
    for function in module.reachable(entry).into_iter().map(|id| &module[id]) {
        function.walk(function.body, &mut |value, _| {
            if let Op::Host(HostOp::Dispatch { nest, .. }) = &function[value].op
                && nests.iter().all(|known| known.id() != nest.id())
            {
                nests.push(nest);
            }
        });
    }
    nests
}
