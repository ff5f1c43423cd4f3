//! A function typed for one list of arguments, with the kernels that have been compiled for it so far.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use gridlet_ir::abi::{DebugInfo, Facts};
use gridlet_ir::arrays::{self, Plan, Target};
use gridlet_ir::eval::{self, Packing};
use gridlet_ir::passes::Twins;
use gridlet_ir::{Diagnostic, FuncId, Function, FunctionKind, HostOp, Label, Op, Type};
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::code::{Code, Effort};
use super::facts::Views;
use super::shelf::Shelf;
use crate::channel::Reporter;
use crate::memory::Buffer;
use crate::module::Context;
use crate::{Error, Result, Stream, parallel};

/// Second-stage IR for an entry point and all that it reaches.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Prepared {
    pub module: gridlet_ir::Module,
    pub entry: FuncId,
}

/// One way to compile one of a [`Prepared`] module's kernels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Variant {
    Kernel(FuncId, Facts),
    /// One launch of the nest with this id.
    Step(FuncId, Plan),
}

impl Prepared {
    pub fn entry(&self) -> &Function {
        &self.module[self.entry]
    }

    pub fn param_types(&self, function: FuncId) -> Vec<Type> {
        let function = &self.module[function];
        function.params().iter().map(|&param| function.ty(param).clone()).collect()
    }

    /// The kernels that the source names.
    pub fn kernels(&self) -> impl Iterator<Item = FuncId> {
        self.module.reachable(self.entry).into_iter().filter(|&id| self.module[id].header.kind == FunctionKind::Kernel)
    }

    /// What separate, contiguous arrays would need, without what only unusual arguments reach.
    pub fn likely_variants(&self, target: Target) -> Vec<Variant> {
        let facts = |id| Facts { twins: Twins::foreseen(&self.module, id), ..Facts::contiguous(&self.param_types(id)) };
        let kernel = |id| Variant::Kernel(id, facts(id));
        let mut variants: Vec<_> = self.kernels().map(kernel).collect();
        for nest in arrays::nests(&self.module, self.entry).into_iter().filter(|nest| !nest.fallback) {
            variants.extend(nest.likely_plans(target).into_iter().map(|plan| Variant::Step(nest.id(), plan)));
        }
        variants
    }

    /// The calls that launch a kernel, if there is just one place that does.
    fn only_launch(&self, kernel: FuncId) -> Vec<Label> {
        let mut origins = Vec::new();
        for function in self.module.functions.values().filter(|function| function.header.kind == FunctionKind::Host) {
            function.walk(function.body, &mut |_, node| {
                if matches!(node.op, Op::Host(HostOp::Launch { kernel: launched, .. }) if launched == kernel) {
                    origins.push(node.origin.clone());
                }
            });
        }
        origins.dedup();
        let [origin] = &origins[..] else { return Vec::new() };
        let launch = Label { span: origin.span(), text: format!("launched from `{}`", origin.scope().name) };
        [launch].into_iter().chain(Diagnostic::at(origin, "").calls).collect()
    }
}

pub(crate) struct Instance {
    pub context: Arc<Context>,
    pub prepared: Arc<Prepared>,
    pub params: Vec<Type>,
    pub packing: Packing,
    /// The entry's code, unless it is a kernel.
    pub program: Option<eval::Program>,
    kernels: HashMap<FuncId, Launchable>,
    nests: HashMap<FuncId, Shelf<Plan, Arc<Code>>>,
    /// Constant tables on the device, by their place in the IR.
    tables: Mutex<HashMap<usize, Arc<Buffer>>>,
    has_run: AtomicBool,
}

struct Launchable {
    views: Views,
    variants: Shelf<Facts, Arc<Code>>,
}

impl Instance {
    pub fn new(context: Arc<Context>, prepared: Arc<Prepared>) -> Self {
        let Prepared { module, entry } = &*prepared;
        let params = prepared.param_types(*entry);
        let launchable = |id| Launchable { views: Views::of(&prepared.param_types(id)), variants: Shelf::default() };
        Self {
            context,
            packing: Packing::new(&params),
            params,
            program: (prepared.entry().header.kind == FunctionKind::Host).then(|| eval::Program::new(module, *entry)),
            kernels: prepared.kernels().map(|id| (id, launchable(id))).collect(),
            nests: arrays::nests(module, *entry).into_iter().map(|nest| (nest.id(), Shelf::default())).collect(),
            tables: Mutex::default(),
            has_run: AtomicBool::new(false),
            prepared,
        }
    }

    /// The code for a launch of `kernel` of which `facts` gives the facts.
    #[inline]
    pub fn kernel(&self, kernel: FuncId, facts: impl FnOnce(&Views) -> Facts) -> Result<&Arc<Code>> {
        let Launchable { views, variants } = &self.kernels[&kernel];
        let facts = facts(views);
        variants.get_or_make(&facts, || self.load(&Variant::Kernel(kernel, facts)))
    }

    pub fn step(&self, nest: FuncId, plan: &Plan) -> Result<&Arc<Code>> {
        self.nests[&nest].get_or_make(plan, || self.load(&Variant::Step(nest, plan.clone())))
    }

    pub fn code(&self, variant: &Variant) -> Result<&Arc<Code>> {
        match variant {
            Variant::Kernel(kernel, facts) => self.kernel(*kernel, |_| *facts),
            Variant::Step(nest, plan) => self.step(*nest, plan),
        }
    }

    #[cold]
    fn load(&self, variant: &Variant) -> Result<Arc<Code>> {
        let (context, start) = (&self.context, Instant::now());
        let built = context.supplier.build(&context.device, &self.prepared, variant)?;
        let launch = if let Variant::Kernel(id, _) = variant { self.prepared.only_launch(*id) } else { Vec::new() };
        let (sources, printer) = (context.supplier.sources().clone(), context.options.printer.clone());
        let reporter = Reporter { info: built.info, sources, printer, launch };
        let effort = Effort { total: start.elapsed().saturating_sub(built.waited), stages: built.stages };
        let code = Arc::new(Code::new(&context.device, built.executable, reporter, effort, context.options.timings));
        context.loaded.lock().push(Arc::downgrade(&code));
        Ok(code)
    }

    /// The variants that are worth compiling before they are asked for.
    pub fn likely_variants(&self) -> Vec<Variant> {
        let mut variants = self.prepared.likely_variants(self.context.device.target());
        variants.retain(|variant| self.context.supplier.has(&self.context.device, &self.prepared, variant));
        variants
    }

    /// Runs `work`. The first time, other threads meanwhile compile the kernels that it is likely to launch.
    pub fn with_kernels_ahead<R>(&self, work: impl FnOnce() -> R) -> R {
        if self.has_run.load(Relaxed) || self.has_run.swap(true, Relaxed) {
            return work();
        }
        let likely = self.likely_variants();
        let (gpu, settings) = (self.context.device.backend().as_cuda(), self.context.supplier.settings());
        // A breakpoint whose kernel is not loaded slides to a later line, where its condition draws a complaint.
        let loads_first = gpu.is_some() && settings.debug_info == DebugInfo::Full;
        // A guess at a lone kernel may be wrong, and gains nothing unless the work must first wait for the context.
        // A debugger is spared threads that load kernels while others run or stop.
        let guesses = || !settings.stop_on_fault && (likely.len() > 1 || gpu.is_some_and(|gpu| !gpu.is_open()));
        if !loads_first && !guesses() {
            return work();
        }
        self.keep_to(&likely);
        // A failure is met again, and reported, if the kernel is launched.
        let load = |variant: &Variant| drop(self.code(variant));
        if loads_first {
            likely.iter().filter(|variant| matches!(variant, Variant::Kernel(..))).for_each(load);
        }
        if guesses() { parallel::meanwhile(&likely, load, work) } else { work() }
    }

    /// Makes launches use these variants, and not compile others for twins that these do without.
    fn keep_to(&self, variants: &[Variant]) {
        for variant in variants {
            if let Variant::Kernel(kernel, facts) = variant {
                self.kernels[kernel].views.expect(facts.twins);
            }
        }
    }

    pub fn table(&self, stream: &Stream, bytes: &Arc<[u8]>) -> Result<Arc<Buffer>> {
        let (mut tables, key) = (self.tables.lock(), bytes.as_ptr() as usize);
        if let Some(buffer) = tables.get(&key) {
            return Ok(buffer.clone());
        }
        let stream = stream.immediate();
        let buffer = stream.allocate(bytes.len() as u64)?;
        stream.upload(&buffer, buffer.address, bytes)?;
        tables.insert(key, buffer.clone());
        Ok(buffer)
    }

    /// The error for a write to a view among the entry's arguments that the host only lent for reading.
    #[cold]
    pub fn refuse_write(&self, view: usize) -> Error {
        let entry = self.prepared.entry();
        let (name, param) = (&entry.scope().name, &entry.header.param_names[Views::of(&self.params).param_of(view)]);
        Error::Argument(format!("`{name}` writes to its argument `{param}`, so pass that by `&mut`, not by `&`"))
    }

    /// Notes that the likely variants have been compiled by other means.
    #[cfg(feature = "jit")]
    pub fn note_compiled(&self) {
        self.keep_to(&self.likely_variants());
        self.has_run.store(true, Relaxed);
    }
}
