//! The passes between the front end and code generation. `pipeline` has the order in which they run.

mod algebra;
mod checks;
mod dead;
mod effects;
pub mod flow;
mod inline;
pub mod limits;
mod liveness;
mod narrow;
mod pipeline;
mod prune;
mod ranges;
mod simplify;
mod slots;
mod split;
mod storage;
mod twins;
mod unchecked;
mod unroll;
mod views;

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
pub use dead::remove_dead_code;
pub use effects::Effects;
pub use inline::inline_calls;
use pipeline::Job;
pub use simplify::simplify;
pub use twins::Twins;
pub(crate) use views::source_indices;

use crate::abi::{Facts, Settings};
use crate::verify::Stage;
use crate::{Diagnostic, FuncId, Function, Module, Value};

/// Brings all that `entry` reaches to the second stage. It needs no facts, so it runs once for a whole program.
pub fn prepare(module: &mut Module, entry: FuncId, settings: &Settings) -> Result<(), Vec<Diagnostic>> {
    Job { module, entry, settings, facts: Facts::default(), exact: SecondaryMap::new() }
        .run(Stage::First, pipeline::PREPARE)
}

/// Optimises one kernel of a prepared module, with its callees, for launches of which `facts` hold.
pub fn specialise(
    module: &Module,
    kernel: FuncId,
    facts: Facts,
    settings: &Settings,
) -> Result<Verified, Vec<Diagnostic>> {
    let (mut module, entry) = module.extract(kernel);
    let mut job = Job { module: &mut module, entry, settings, facts, exact: SecondaryMap::new() };
    job.run(Stage::Second, pipeline::SPECIALISE)?;
    job.verify(Stage::Second, "before code generation")?;
    let exact = job.module.reachable(entry).into_iter().map(|id| std::mem::take(&mut job.exact[id])).collect();
    let (module, entry) = module.extract(entry);
    let effects = Effects::of(&module, entry);
    Ok(Verified { module, entry, facts, effects, exact })
}

/// A kernel in the second stage that the verifier has accepted: what code generation takes.
#[derive(Clone, Debug)]
pub struct Verified {
    module: Module,
    entry: FuncId,
    facts: Facts,
    effects: Effects,
    exact: PrimaryMap<FuncId, EntitySet<Value>>,
}

impl Verified {
    /// The kernel and the functions that it calls and no others, callees before their callers.
    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn entry(&self) -> FuncId {
        self.entry
    }

    pub fn kernel(&self) -> &Function {
        &self.module[self.entry]
    }

    /// What the kernel may assume of each launch.
    pub fn facts(&self) -> Facts {
        self.facts
    }

    /// Whether a node is a sum, difference or product of signed integers that never wraps.
    pub fn is_exact(&self, function: FuncId, value: Value) -> bool {
        self.exact[function].contains(value)
    }

    pub fn effects(&self) -> &Effects {
        &self.effects
    }
}
