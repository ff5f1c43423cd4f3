//! Kernels for NVIDIA's GPUs: from Gridlet's IR to NVVM IR, then through a [`Toolkit`] to PTX and a cubin.

mod address;
mod cubin;
mod dialect;
mod division;
mod effort;
mod forms;
mod grid_sync;
mod loop_bounds;
mod math;
mod memory;
mod outside;
mod paths;
mod target;
#[cfg(test)]
mod tests;
mod unrolling;
mod workload;

use std::path::Path;
use std::time::Instant;

use gridlet_ir::abi::{DebugInfo, Settings};
use gridlet_ir::artifact::{Artifact, KernelInfo, Timings};
use gridlet_ir::passes::Verified;
use gridlet_ir::{Diagnostic, FunctionOptions, Linked, Sources};
use inkwell::context::Context;
use inkwell::targets::{TargetData, TargetTriple};
use inkwell::values::FunctionValue;

use crate::debug_info::DebugBuilder;
use crate::lower::emit::Emitter;
use crate::lower::lower;
use crate::symbol;
use crate::toolkit::{Arch, DATA_LAYOUT, LinkInput, TRIPLE, ToolOptions, Toolkit, ToolkitError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The kernel passes a limit, or uses what the architecture lacks.
    #[error("{}", .0.message)]
    Program(Diagnostic),
    #[error(transparent)]
    Toolkit(#[from] ToolkitError),
}

/// How far [`emit`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Nvvm,
    Ptx,
    Cubin,
}

/// Compiles one kernel.
pub fn compile(
    kernel: &Verified,
    sources: &Sources,
    settings: &Settings,
    arch: Arch,
    toolkit: &Toolkit,
) -> Result<Artifact, Error> {
    let start = Instant::now();
    let mut unit = Unit::new(std::slice::from_ref(kernel), sources, settings, arch, toolkit)?;
    let lowered = Instant::now();
    let ptx = unit.ptx(toolkit)?;
    let compiled = Instant::now();
    let cubin = unit.assemble(&ptx, toolkit)?;
    let timings = Timings { lowering: lowered - start, nvvm: compiled - lowered, assembly: compiled.elapsed() };
    let stack = kernel.effects().recursive.then(|| cubin::stack(&cubin, &ptx));
    let (symbol, info, param_offsets) = unit.kernels.remove(0);
    Ok(Artifact { cubin, symbol, info, param_offsets, stack, timings })
}

/// One module of all the kernels, as text or as a cubin.
pub fn emit(
    kernels: &[Verified],
    sources: &Sources,
    settings: &Settings,
    arch: Arch,
    toolkit: &Toolkit,
    stage: Stage,
) -> Result<Vec<u8>, Error> {
    let unit = Unit::new(kernels, sources, settings, arch, toolkit)?;
    Ok(match stage {
        Stage::Nvvm => unit.text.into_bytes(),
        Stage::Ptx => paths::without_quotes(&unit.ptx(toolkit)?).into_bytes(),
        Stage::Cubin => unit.assemble(&unit.ptx(toolkit)?, toolkit)?,
    })
}

/// A module of NVVM IR, and what the later stages need to know of it.
struct Unit<'a> {
    text: String,
    options: ToolOptions,
    needs_libdevice: bool,
    linked: Vec<&'a Linked>,
    /// The symbol of each, with the offsets of its parameters.
    kernels: Vec<(String, KernelInfo, Vec<u64>)>,
}

impl<'a> Unit<'a> {
    fn new(
        kernels: &'a [Verified],
        sources: &Sources,
        settings: &Settings,
        arch: Arch,
        toolkit: &Toolkit,
    ) -> Result<Self, Error> {
        let options = tool_options(kernels, settings, arch);
        let context = Context::create();
        let emit = Emitter { hides_addresses: arch.number() >= 100, ..Emitter::new(&context) };
        emit.module.set_triple(&TargetTriple::create(TRIPLE));
        emit.module.set_data_layout(&TargetData::create(DATA_LAYOUT).get_data_layout());
        let version = toolkit.ir_version()?.map(|number| emit.int(32, number.into()).into());
        add_metadata(&emit, "nvvmir.version", &version);

        let origins = kernels.iter().flat_map(|kernel| kernel.kernel().header.origin.chain());
        let main = origins.map(|origin| origin.span().file).find(|&file| !sources[file].prelude);
        let main = main.filter(|_| options.debug_info != DebugInfo::None);
        let debug = main.map(|main| DebugBuilder::new(&emit, sources, main, options.debug_info == DebugInfo::Full));

        let mut lowered = Vec::new();
        for kernel in kernels {
            let symbol = symbol::unused(&emit.module, &kernel_name(kernel, sources));
            let target = target::Gpu::new(&options, kernel);
            let done = lower(&emit, &target, kernel, settings, &symbol, debug.as_ref()).map_err(Error::Program)?;
            annotate(&emit, done.function, &kernel.kernel().header.options);
            lowered.push((symbol, done.info, done.params.iter().map(|&(offset, _)| offset).collect()));
        }
        if let Some(debug) = debug {
            debug.finish();
        }

        let is_libdevice = |function: FunctionValue<'_>| function.get_name().to_bytes().starts_with(b"__nv_");
        let mut linked = Vec::new();
        for function in kernels.iter().flat_map(|kernel| kernel.module().functions.values()) {
            for file in &function.header.options.link {
                linked.extend((!linked.contains(&file)).then_some(file));
            }
        }
        Ok(Self {
            text: dialect::rewrite(&emit.module.print_to_string().to_string_lossy(), arch),
            options,
            needs_libdevice: emit.module.get_functions().any(is_libdevice),
            linked,
            kernels: lowered,
        })
    }

    fn ptx(&self, toolkit: &Toolkit) -> Result<String, ToolkitError> {
        let ptx = toolkit.compile(&self.text, &self.options, self.needs_libdevice)?;
        Ok(loop_bounds::guard(&ptx).unwrap_or(ptx))
    }

    fn assemble(&self, ptx: &str, toolkit: &Toolkit) -> Result<Vec<u8>, ToolkitError> {
        let input = |file: &&Linked| match Path::new(&*file.name) {
            path if path.extension().is_some_and(|extension| extension == "cu") => {
                toolkit.compile_cuda_c(&String::from_utf8_lossy(&file.bytes), path, &self.options)
            }
            path => LinkInput::from_file(path, file.bytes.to_vec()),
        };
        let inputs = self.linked.iter().map(input).collect::<Result<Vec<_>, _>>()?;
        let (ptx, masks) = paths::mask(ptx);
        let mut cubin = toolkit.assemble(&ptx, &self.options, &inputs)?;
        paths::unmask(&mut cubin, &masks);
        cubin::mend_unwind_tables(&mut cubin);
        Ok(cubin)
    }
}

fn tool_options(kernels: &[Verified], settings: &Settings, arch: Arch) -> ToolOptions {
    let options = || kernels.iter().map(|kernel| &kernel.kernel().header.options);
    let debug_info = if options().any(|options| options.debug) { DebugInfo::Full } else { settings.debug_info };
    // The option holds for a whole module, and must not reach a kernel that has not asked for it.
    let fast_math = options().all(|options| options.fastmath);
    let mut nvvm_options = settings.nvvm_options.clone();
    if !nvvm_options.iter().any(|option| option.starts_with("-opt=")) && !kernels.iter().any(effort::needs_optimiser) {
        nvvm_options.push(effort::UNOPTIMISED.to_owned());
    }
    ToolOptions { debug_info, fast_math, nvvm_options, ..ToolOptions::new(arch) }
}

/// What profilers call a kernel. A generated one is named after the line that asked for it.
fn kernel_name(kernel: &Verified, sources: &Sources) -> String {
    let origin = &kernel.kernel().header.origin;
    let (span, scope) = (origin.span(), origin.scope());
    if span == scope.signature {
        return scope.name.to_string();
    }
    let schedule = kernel.kernel().header.options.schedule.as_deref().unwrap_or("kernel");
    format!("{}_line_{}_{schedule}", scope.name, sources[span.file].position(span.start).line)
}

/// Marks a function as a kernel, with its limits.
fn annotate<'ctx>(emit: &Emitter<'ctx>, kernel: FunctionValue<'ctx>, options: &FunctionOptions) {
    let properties = [
        ("kernel", Some(1)),
        ("maxnreg", options.max_registers),
        ("maxntidx", options.launch_bounds.map(|(threads, _)| threads)),
        ("minctasm", options.launch_bounds.and_then(|(_, blocks)| blocks)),
    ];
    for (name, value) in properties {
        let Some(value) = value else { continue };
        let (kernel, name) = (kernel.as_global_value().as_pointer_value(), emit.context.metadata_string(name));
        add_metadata(emit, "nvvm.annotations", &[kernel.into(), name.into(), emit.int(32, value.into()).into()]);
    }
}

fn add_metadata<'ctx>(emit: &Emitter<'ctx>, name: &str, fields: &[inkwell::values::BasicMetadataValueEnum<'ctx>]) {
    emit.module.add_global_metadata(name, &emit.context.metadata_node(fields)).expect("the metadata is a node");
}
