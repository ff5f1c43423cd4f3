//! The passes in the order in which they run.

use cranelift_entity::{EntitySet, SecondaryMap};
use hashbrown::HashSet;

use super::checks::merge_checks;
use super::prune::prune;
use super::split::split_local_arrays;
use super::unroll::unroll_small_loops;
use super::{inline_calls, limits, simplify, storage, twins, unchecked};
use crate::abi::{DebugInfo, Facts, Settings};
use crate::verify::{Stage, verify};
use crate::{Diagnostic, FuncId, Function, FunctionKind, Module, Value};

pub type Outcome = Result<(), Vec<Diagnostic>>;

pub struct Pass {
    name: &'static str,
    /// The stage of its output.
    stage: Stage,
    run: fn(&mut Job<'_>) -> Outcome,
}

/// What runs once for a whole program.
pub const PREPARE: &[Pass] = &[
    // This fixes what the program means, so it comes before anything that a debug build leaves out.
    Pass {
        name: "local storage",
        stage: Stage::First,
        run: |job| storage::copy_escaping_locals(job.module, job.entry),
    },
    // Before anything is dropped, so that the limits are the same in every build.
    Pass { name: "limits", stage: Stage::First, run: |job| limits::check(job.module, job.entry) },
    Pass { name: "simplify", stage: Stage::First, run: |job| job.optimise(|function, _| simplify(function)) },
    Pass {
        name: "arrays",
        stage: Stage::Second,
        run: |job| {
            let optimisable = job.optimisable();
            crate::arrays::lower(job.module, job.entry, job.settings, &optimisable)
        },
    },
];

/// What runs for each kernel that is compiled.
pub const SPECIALISE: &[Pass] = &[
    // Again, for generated kernels and for the temporaries of array expressions.
    Pass { name: "limits", stage: Stage::Second, run: |job| limits::check(job.module, job.entry) },
    Pass { name: "unchecked", stage: Stage::Second, run: drop_index_checks },
    Pass { name: "inline", stage: Stage::Second, run: inline },
    Pass { name: "twins", stage: Stage::Second, run: merge_twins },
    Pass { name: "unroll", stage: Stage::Second, run: |job| job.optimise(|function, _| unroll_small_loops(function)) },
    Pass { name: "split", stage: Stage::Second, run: split },
    // A second round turns into selects the branches that the first has emptied, and the ranges see through those.
    Pass { name: "simplify", stage: Stage::Second, run: |job| job.optimise(|function, _| simplify(function)) },
    Pass { name: "prune", stage: Stage::Second, run: |job| job.optimise(prune) },
    Pass { name: "simplify", stage: Stage::Second, run: |job| job.optimise(|function, _| simplify(function)) },
    Pass { name: "merge checks", stage: Stage::Second, run: |job| job.optimise(merge_checks) },
    // Last, as its casts hide sums from the range analysis, and what it finds is told by the nodes' handles.
    Pass { name: "narrow", stage: Stage::Second, run: narrow },
];

/// What a list of passes works on.
pub struct Job<'a> {
    pub module: &'a mut Module,
    pub entry: FuncId,
    pub settings: &'a Settings,
    /// What holds of the entry's arguments.
    pub facts: Facts,
    /// The arithmetic of each function that never wraps.
    pub exact: SecondaryMap<FuncId, EntitySet<Value>>,
}

impl Job<'_> {
    /// Runs the passes on input of the given stage. A development build verifies after each, to name the culprit.
    pub fn run(&mut self, input: Stage, passes: &[Pass]) -> Outcome {
        if cfg!(debug_assertions) {
            self.verify(input, "before the passes")?;
        }
        for pass in passes {
            (pass.run)(self)?;
            if cfg!(debug_assertions) {
                self.verify(pass.stage, &format!("after the pass `{}`", pass.name))?;
            }
        }
        Ok(())
    }

    pub fn verify(&self, stage: Stage, when: &str) -> Outcome {
        verify(self.module, self.entry, stage).map_err(|violations| {
            let report = |violation: crate::verify::Violation| {
                Diagnostic::at(&violation.origin, format!("internal error: the IR is invalid {when}, {violation}"))
                    .hint("this is a bug in Gridlet, not in your program")
            };
            violations.into_iter().map(report).collect()
        })
    }

    /// The functions that no debug build needs as they are.
    fn optimisable(&self) -> Vec<FuncId> {
        if self.settings.debug_info == DebugInfo::Full {
            return Vec::new();
        }
        let mut functions = self.module.reachable(self.entry);
        let debugged = functions.iter().filter(|&&id| {
            let header = &self.module[id].header;
            header.options.debug && header.kind == FunctionKind::Kernel
        });
        let kept: HashSet<_> = debugged.flat_map(|&kernel| self.module.reachable(kernel)).collect();
        functions.retain(|&id| !kept.contains(&id));
        functions
    }

    /// Replaces each optimisable function with what `pass` makes of it.
    fn optimise(&mut self, pass: impl Fn(&Function, Facts) -> Function) -> Outcome {
        for id in self.optimisable() {
            self.module[id] = pass(&self.module[id], self.facts);
        }
        Ok(())
    }
}

fn drop_index_checks(job: &mut Job<'_>) -> Outcome {
    if job.settings.unchecked {
        job.module.functions.values_mut().for_each(unchecked::drop_index_checks);
    }
    Ok(())
}

fn inline(job: &mut Job<'_>) -> Outcome {
    if !job.optimisable().is_empty() {
        inline_calls(job.module, job.entry, |_, _| true);
        // What the budget kept apart must stay apart in libNVVM too.
        let callees = job.module.functions.values_mut().filter(|f| f.header.kind == FunctionKind::Device);
        callees.for_each(|callee| callee.header.options.inline = Some(false));
    }
    Ok(())
}

fn merge_twins(job: &mut Job<'_>) -> Outcome {
    if job.facts.twins != Default::default() && job.optimisable().contains(&job.entry) {
        job.module[job.entry] = twins::merge(&job.module[job.entry], job.facts.twins);
    }
    Ok(())
}

fn split(job: &mut Job<'_>) -> Outcome {
    // The sanitizer looks for reads of unwritten elements.
    if job.settings.sanitize { Ok(()) } else { job.optimise(|function, _| split_local_arrays(function)) }
}

fn narrow(job: &mut Job<'_>) -> Outcome {
    for id in job.optimisable() {
        (job.module[id], job.exact[id]) = super::narrow::narrow(&job.module[id], job.facts);
    }
    Ok(())
}
