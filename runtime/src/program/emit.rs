//! Compiling without a GPU: the stages that `gridlet emit` shows, and bundles.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gridlet_codegen::gpu::Stage;
use gridlet_codegen::toolkit::Arch;
use gridlet_ir::abi::Facts;
use gridlet_ir::arrays::{self, Target};
use gridlet_ir::{SourceFile, Sources};

use super::compiler::DEFAULT_ARCH;
use super::{Entry, Program, Source};
use crate::bundle::{Bundle, Bundled, HEADER};
use crate::call::instance::{Prepared, Variant};
use crate::{Error, Options, Result, parallel, sealed};

/// The GPU that array code is planned for when there is none to ask: an H100.
const LARGE_GPU: Target = Target { gpu: true, processors: 132 };

/// A stage of compilation, for [`Program::emit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Emit {
    /// The type of each variable.
    Types,
    /// Gridlet's IR: the array code, and then each kernel that it became.
    Ir,
    /// What libNVVM is given.
    Nvvm,
    /// What libNVVM gives.
    Ptx,
    /// Machine code.
    Cubin,
}

impl Program {
    /// Shows a stage of every kernel that `function` can launch, as compiled for contiguous arrays. Nothing runs.
    ///
    /// `signature` is as for [`Entry::signature`], and `arch` is `sm_90` by default.
    pub fn emit(&self, stage: Emit, function: &str, signature: Option<&str>, arch: Option<&str>) -> Result<Vec<u8>> {
        let arch = arch.map_or(Ok(DEFAULT_ARCH), parse_arch)?;
        let lists = self.argument_types(&Entry { name: function.into(), signature: signature.map(Into::into) })?;
        let (mut text, mut kernels) = (Vec::new(), Vec::new());
        for types in &lists {
            if stage == Emit::Types {
                let instance = self.front.instantiate(function, types)?;
                text.push(instance.module.types_to_text(instance.entry));
                continue;
            }
            let prepared = self.prepare(function, types)?;
            let variants = prepared.likely_variants(LARGE_GPU);
            let verified = parallel::map(&variants, |variant| self.compiler.verified(&prepared, variant))?;
            if stage == Emit::Ir {
                let sources = Some(&*self.compiler.sources);
                text.push(prepared.module.to_text(prepared.entry, sources));
                let shown = verified.iter().map(|kernel| kernel.module().to_text(kernel.entry(), sources));
                text.extend(shown.map(|kernel| format!("# As compiled for contiguous arrays\n{kernel}")));
            }
            kernels.extend(verified);
        }
        match stage {
            Emit::Types | Emit::Ir => Ok(text.join("\n").into_bytes()),
            Emit::Nvvm => self.compiler.emit(&kernels, arch, Stage::Nvvm),
            Emit::Ptx => self.compiler.emit(&kernels, arch, Stage::Ptx),
            Emit::Cubin => self.compiler.emit(&kernels, arch, Stage::Cubin),
        }
    }

    /// Compiles the entries for architectures such as `sm_90`, to a bundle for
    /// [`Device::load_bundle`](crate::Device::load_bundle). The entries then take any shapes and strides.
    pub fn build(&self, entries: &[Entry], architectures: &[&str]) -> Result<Vec<u8>> {
        let mut architectures = architectures.iter().map(|arch| parse_arch(arch)).collect::<Result<Vec<_>>>()?;
        if entries.is_empty() || architectures.is_empty() || self.compiler.settings.sanitize {
            return Err(Error::Argument("a bundle needs a function and an architecture, and cannot sanitize".into()));
        }
        architectures.sort_by_key(|arch| std::cmp::Reverse(arch.number()));
        let mut bundled = Vec::new();
        for entry in entries {
            for types in self.argument_types(entry)? {
                let prepared = Arc::new(self.prepare(&entry.name, &types)?);
                let variants = all_variants(&prepared);
                let jobs: Vec<_> = architectures.iter().flat_map(|arch| variants.iter().map(|v| (*arch, v))).collect();
                let kernels = parallel::map(&jobs, |&(arch, variant)| {
                    let mut artifact = self.compiler.artifact(&prepared, variant, arch)?;
                    // The same source gives the same bundle.
                    artifact.timings = Default::default();
                    Ok((arch.number(), variant.clone(), artifact))
                })?;
                bundled.push(Bundled {
                    name: entry.name.clone(),
                    info: self.function(&entry.name)?,
                    types,
                    prepared,
                    kernels,
                });
            }
        }
        let (sources, settings) = (without_prelude(&self.compiler.sources), self.compiler.settings.clone());
        Ok(sealed::seal(HEADER, &Bundle { sources: Arc::new(sources), settings, entries: bundled }))
    }
}

/// For a build script: compiles a file to a bundle in `OUT_DIR`, named like the file with the extension `bundle`, and
/// tells Cargo to do so again when the file, its imports or the code that it links change.
///
/// ```no_run
/// use gridlet::{Entry, Options};
///
/// // In build.rs. The host then has `include_bytes!(concat!(env!("OUT_DIR"), "/physics.bundle"))`.
/// let entries = [Entry::new("step").signature("(Particle[:], float32)")];
/// gridlet::build_script("src/physics.grid", &Options::new(), &entries, &["sm_80", "sm_90"])?;
/// # Ok::<(), gridlet::Error>(())
/// ```
pub fn build_script(
    path: impl AsRef<Path>,
    options: &Options,
    entries: &[Entry],
    architectures: &[&str],
) -> Result<PathBuf> {
    let outside_cargo = || Error::Argument("OUT_DIR is not set, so this is not a build script".into());
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").ok_or_else(outside_cargo)?);
    let program = Program::load(Source::file(&path)?, &options.clone().cache(false))?;
    let bundle = program.build(entries, architectures)?;
    program.files().iter().for_each(|file| println!("cargo::rerun-if-changed={}", file.display()));
    println!("cargo::rerun-if-env-changed=CUDA_HOME\ncargo::rerun-if-env-changed=GRIDLET_DEBUG");
    let target = folder.join(path.as_ref().with_extension("bundle").file_name().unwrap_or_default());
    std::fs::write(&target, bundle).map_err(|cause| Error::file(&target, cause))?;
    Ok(target)
}

fn parse_arch(text: &str) -> Result<Arch> {
    text.parse::<Arch>().map_err(|error| Error::Argument(error.to_string()))
}

/// The likely variants, and then ones that between them take any arguments.
fn all_variants(prepared: &Prepared) -> Vec<Variant> {
    let mut variants = prepared.likely_variants(LARGE_GPU);
    let kernels = prepared.kernels().map(|kernel| Variant::Kernel(kernel, Facts::default()));
    let steps = arrays::nests(&prepared.module, prepared.entry)
        .into_iter()
        .flat_map(|nest| nest.general_plans(LARGE_GPU).into_iter().map(|plan| Variant::Step(nest.id(), plan)));
    for variant in kernels.chain(steps) {
        if !variants.contains(&variant) {
            variants.push(variant);
        }
    }
    variants
}

/// No fault points into the prelude, so its files keep only their numbers.
fn without_prelude(sources: &Sources) -> Sources {
    let emptied = |file: &SourceFile| Arc::new(SourceFile::of_prelude(file.name.clone(), ""));
    sources.values().map(|file| if file.prelude { emptied(file) } else { file.clone() }).collect()
}
