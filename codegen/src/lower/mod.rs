//! From Gridlet's IR to LLVM's, for any [`Target`].
//!
//! libNVVM's time grows with what it is given, so the output is already close to what its first passes would make:
//! tuples and views are taken apart into scalars, slots become phis, and constant strides are folded in.

mod atomic;
mod call;
mod control;
pub mod emit;
mod memory;
mod node;
mod report;
mod scalar;
mod signature;
pub mod target;
mod value;
mod variables;
mod view;

use std::sync::Arc;

use cranelift_entity::{EntitySet, SecondaryMap};
use gridlet_ir::abi::Settings;
use gridlet_ir::artifact::{CallPaths, KernelInfo, Sites};
use gridlet_ir::passes::Verified;
use gridlet_ir::{Diagnostic, FuncId, Function, Layout, Origin, Slot, Value};
use hashbrown::HashMap;
use inkwell::values::FunctionValue;

use crate::debug_info::{DebugBuilder, Frame};
use emit::{Emitter, Ll, Ty};
use signature::Hidden;
use target::{At, Target};
use value::Val;

/// A kernel in an LLVM module.
pub struct Lowered<'ctx> {
    /// Runs one thread. It takes the target's thread, if there is one, and then `params`.
    pub function: FunctionValue<'ctx>,
    /// Each parameter's offset in the parameter buffer, and its type. They fill the buffer as C would lay them out.
    pub params: Vec<(u64, Ty<'ctx>)>,
    pub info: KernelInfo,
}

/// Adds a kernel, named `symbol`, and its callees to a module.
pub fn lower<'ctx>(
    emit: &Emitter<'ctx>,
    target: &dyn Target<'ctx>,
    program: &Verified,
    settings: &Settings,
    symbol: &str,
    debug: Option<&DebugBuilder<'_, 'ctx>>,
) -> Result<Lowered<'ctx>, Diagnostic> {
    let (module, entry) = (program.module(), program.entry());
    let paths = CallPaths::of(module, entry);
    let mut kernel = Kernel {
        functions: SecondaryMap::new(),
        path_steps: paths.steps().collect(),
        sites: Sites { paths, ..Sites::default() },
        shared: HashMap::new(),
        shared_bytes: 0,
        tables: HashMap::new(),
    };
    let context = Context { emit, target, program, settings, debug };
    let (function, params) = context.declare_kernel(symbol);
    for id in module.reachable(entry) {
        let llvm = if id == entry { function } else { context.declare_callee(&module[id]) };
        kernel.functions[id] = Some(llvm);
        Lowering::new(context, &mut kernel, id, llvm).function(llvm)?;
    }
    let source = program.kernel();
    let info = KernelInfo {
        origin: source.header.origin.clone(),
        params: Layout::of_types(source.params().iter().map(|&param| source.ty(param))),
        facts: program.facts(),
        effects: program.effects().clone(),
        shared_bytes: kernel.shared_bytes,
        sites: kernel.sites,
    };
    Ok(Lowered { function, params, info })
}

type Outcome<T = ()> = Result<T, Diagnostic>;

/// What stays the same for a whole kernel.
#[derive(Clone, Copy)]
struct Context<'a, 'ctx> {
    emit: &'a Emitter<'ctx>,
    target: &'a dyn Target<'ctx>,
    program: &'a Verified,
    settings: &'a Settings,
    debug: Option<&'a DebugBuilder<'a, 'ctx>>,
}

/// What a kernel's functions build up together.
struct Kernel<'ctx> {
    functions: SecondaryMap<FuncId, Option<FunctionValue<'ctx>>>,
    /// [`CallPaths::steps`].
    path_steps: HashMap<(FuncId, Value), (u64, u64, u32)>,
    sites: Sites,
    /// The offset of each static shared array, by its number.
    shared: HashMap<u32, u64>,
    shared_bytes: u64,
    tables: HashMap<Arc<[u8]>, Ll<'ctx>>,
}

/// The lowering of one function.
struct Lowering<'a, 'ctx> {
    cx: Context<'a, 'ctx>,
    emit: &'a Emitter<'ctx>,
    target: &'a dyn Target<'ctx>,
    kernel: &'a mut Kernel<'ctx>,
    function: &'a Function,
    at: At<'a, 'ctx>,
    hidden: Hidden<'ctx>,
    values: SecondaryMap<Value, Option<Val<'ctx>>>,
    /// The leaves that each slot holds at this point. Those that a debugger shows are in `variables` instead.
    slots: SecondaryMap<Slot, value::Leaves<'ctx>>,
    /// Empty unless the kernel is sanitized.
    copied: EntitySet<Value>,
    flow: control::Flow<'ctx>,
    faults: report::Faults<'ctx>,
    frame: Option<Frame<'a, 'ctx>>,
    variables: variables::Variables<'ctx>,
}

impl<'a, 'ctx> Lowering<'a, 'ctx> {
    fn new(cx: Context<'a, 'ctx>, kernel: &'a mut Kernel<'ctx>, id: FuncId, llvm: FunctionValue<'ctx>) -> Self {
        let Context { emit, target, .. } = cx;
        let function = &cx.program.module()[id];
        let origin = &function.header.origin;
        Self {
            cx,
            emit,
            target,
            kernel,
            function,
            at: At { emit, thread: None, control: None, origin, function: id, path: emit.int(64, 0) },
            hidden: Hidden::default(),
            values: SecondaryMap::new(),
            slots: SecondaryMap::new(),
            copied: if cx.settings.sanitize { memory::copied_elements(function) } else { EntitySet::new() },
            flow: control::Flow::of(function),
            faults: report::Faults::default(),
            frame: cx.debug.and_then(|debug| debug.frame(function, llvm)),
            variables: variables::Variables::default(),
        }
    }

    fn function(mut self, llvm: FunctionValue<'ctx>) -> Outcome {
        let (emit, function) = (self.emit, self.function);
        emit.builder.position_at_end(emit.context.append_basic_block(llvm, "entry"));
        emit.builder.unset_current_debug_location();
        self.declare_variables();
        self.locate(&function.header.origin);
        self.receive_params(llvm);
        if self.is_kernel() {
            self.target.start(&self.at);
            if function.header.options.skips_after_fault {
                emit.when(self.at.stream_has_fault(false), || self.end_thread());
            }
        }
        let decoy = self.open_decoy();
        self.block(function.body, control::Next::Return)?;
        self.close_decoy(decoy);
        self.finish_faults();
        Ok(())
    }

    fn is_kernel(&self) -> bool {
        self.at.function == self.cx.program.entry()
    }

    /// Blames `origin` for the instructions that follow.
    fn locate(&mut self, origin: &'a Origin) {
        self.at.origin = origin;
        if let Some(frame) = &mut self.frame {
            self.emit.builder.set_current_debug_location(frame.location(origin));
        }
    }

    fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(self.at.origin, message)
    }
}
