//! NVIDIA's compiler libraries, found and loaded at run time.
//!
//! A [`Toolkit`] turns NVVM IR into PTX with libNVVM, and PTX into a cubin with the assembler of the same toolkit.
//! The driver then only sees machine code, so a toolkit of a newer minor version than the driver works.
//!
//! Finding a toolkit only looks at file names. Each library is loaded on its first use, so a program whose kernels
//! are all cached never pays for them. Every method may be called from several threads at once.

mod assembler;
mod error;
mod library;
mod locate;
mod nvrtc;
mod nvvm;
mod options;
mod report;
#[cfg(test)]
mod tests;
mod whole_program;

use std::cell::RefCell;
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;
use std::thread::JoinHandle;

use assembler::Assembler;
pub use assembler::{LinkInput, LinkKind};
pub use error::ToolkitError;
pub use gridlet_ir::abi::DebugInfo;
pub use locate::{ToolkitFiles, cublas_candidates, find_program, setup_folder};
use nvrtc::Nvrtc;
use nvvm::Nvvm;
pub use options::{Arch, ToolOptions};
pub use report::{Place, Report};

/// The target that every module must state.
pub(crate) const TRIPLE: &str = "nvptx64-nvidia-cuda";
pub(crate) const DATA_LAYOUT: &str = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-\
    v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64";

/// One installation of libNVVM, libdevice and an assembler.
pub struct Toolkit {
    files: ToolkitFiles,
    fingerprint: String,
    nvvm: Lazy<Nvvm>,
    libdevice: Lazy<Vec<u8>>,
    assembler: Lazy<Assembler>,
    nvrtc: Lazy<Nvrtc>,
}

/// The versions that a module must declare in `!nvvmir.version`, in that order.
pub type IrVersion = [i32; 4];

type Lazy<T> = OnceLock<Result<T, ToolkitError>>;

impl Toolkit {
    /// The toolkit of this process: the one that `CUDA_HOME` names, or else the first that suits the driver.
    pub fn find() -> Result<&'static Toolkit, ToolkitError> {
        static FOUND: Lazy<Toolkit> = OnceLock::new();
        force(&FOUND, || Toolkit::new(locate::choose(&locate::Environment::current(), &mut Vec::new())?))
    }

    /// The toolkit under `root`: an installation by NVIDIA's installer, a conda prefix or a folder of wheels.
    pub fn at(root: impl AsRef<Path>) -> Result<Toolkit, ToolkitError> {
        Toolkit::new(ToolkitFiles::under(root.as_ref())?)
    }

    /// Every toolkit that `./dev` has installed, newest first. Tests use it to try each supported version.
    pub fn installed() -> Vec<Toolkit> {
        locate::setup_roots().iter().filter_map(|root| Toolkit::at(root).ok()).collect()
    }

    fn new(files: ToolkitFiles) -> Result<Toolkit, ToolkitError> {
        let mut fingerprint = String::new();
        for path in files.compilers() {
            let file = path.metadata().map_err(|cause| ToolkitError::load(path, cause))?;
            let _ = writeln!(fingerprint, "{} {} {}.{}", path.display(), file.size(), file.mtime(), file.mtime_nsec());
        }
        let (nvvm, libdevice, assembler, nvrtc) = Default::default();
        Ok(Toolkit { files, fingerprint, nvvm, libdevice, assembler, nvrtc })
    }

    /// Where its parts are.
    pub fn files(&self) -> &ToolkitFiles {
        &self.files
    }

    /// Text that changes whenever one of its compilers does, for cache keys. It loads nothing.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The release, such as `13.0.88`. This loads libNVVM.
    pub fn version(&self) -> Result<String, ToolkitError> {
        // `nvvmVersion` is the same in every release, but the PTX header names it: "release 13.0, V13.0.88".
        let ptx = self.compile_sample(&ToolOptions::new(Arch::OLDEST_COMMON))?;
        let release = ptx.lines().find_map(|line| line.split_once(", V"));
        Ok(release.map_or("unknown", |(_, version)| version.trim()).to_owned())
    }

    /// The IR and debug metadata versions that libNVVM reads. This loads libNVVM.
    pub fn ir_version(&self) -> Result<IrVersion, ToolkitError> {
        Ok(self.nvvm()?.ir_version())
    }

    /// Verifies textual NVVM IR and compiles it to PTX. libdevice costs a millisecond, so ask for it only if the
    /// module calls it.
    pub fn compile(&self, text: &str, options: &ToolOptions, needs_libdevice: bool) -> Result<String, ToolkitError> {
        let libdevice = if needs_libdevice { Some(self.libdevice()?) } else { None };
        let ptx = self.nvvm()?.compile(text, libdevice, &options.nvvm_arguments()?);
        ptx.map(|ptx| library::text(&ptx)).map_err(|log| options.explain_nvvm_failure(log, &self.files.root))
    }

    /// Assembles PTX to a cubin, linking in the outside code of `inputs`.
    pub fn assemble(&self, ptx: &str, options: &ToolOptions, inputs: &[LinkInput]) -> Result<Vec<u8>, ToolkitError> {
        let assembler = force(&self.assembler, || Assembler::load(&self.files))?;
        let whole = assembler.links() && inputs.is_empty() && options.debug_info != DebugInfo::Full;
        if whole && whole_program::pays_off(ptx) {
            // PTX with a mistake in it goes on to the plain route, whose messages have its own line numbers.
            let carrier = self.compile_to_lto_ir(&whole_program::carrier(ptx), options.arch);
            if let Ok(cubin) = carrier.and_then(|carrier| assembler.assemble_carried(&carrier, options)) {
                return Ok(cubin);
            }
        }
        assembler.assemble(ptx, options, inputs)
    }

    /// Compiles CUDA C to relocatable PTX for [`Toolkit::assemble`]. `path` names the source in messages and line
    /// tables, and its folder is searched for headers.
    pub fn compile_cuda_c(&self, source: &str, path: &Path, options: &ToolOptions) -> Result<LinkInput, ToolkitError> {
        let nvrtc = force(&self.nvrtc, || Nvrtc::load(&self.files))?;
        let ptx = nvrtc.compile(source, path, options)?;
        Ok(LinkInput { name: path.display().to_string(), kind: LinkKind::Ptx, bytes: ptx.into_bytes() })
    }

    /// Loads the libraries and runs a small kernel through them, since their first use is several times slower than
    /// later ones.
    pub fn warm_up(&self, arch: Arch) -> Result<(), ToolkitError> {
        let options = ToolOptions::new(arch);
        self.assemble(&self.compile_sample(&options)?, &options, &[]).map(drop)
    }

    /// Runs [`Toolkit::warm_up`] on another thread, once in a process. Errors are left for the first real compile.
    pub fn warm_up_in_background(&'static self, arch: Arch) {
        /// Exiting while a compile runs would destroy the libraries' statics under it. A thread's locals are
        /// dropped before those, so the thread that started the warm-up waits for it there.
        struct JoinOnDrop(Option<JoinHandle<()>>);
        impl Drop for JoinOnDrop {
            fn drop(&mut self) {
                self.0.take().map(JoinHandle::join);
            }
        }
        thread_local!(static WARM_UP: RefCell<JoinOnDrop> = const { RefCell::new(JoinOnDrop(None)) });
        static STARTED: std::sync::Once = std::sync::Once::new();

        STARTED.call_once(|| {
            let thread = std::thread::Builder::new().name("gridlet-warm-up".into());
            WARM_UP.with_borrow_mut(|guard| guard.0 = thread.spawn(move || drop(self.warm_up(arch))).ok());
        });
    }

    fn compile_sample(&self, options: &ToolOptions) -> Result<String, ToolkitError> {
        self.compile(&self.complete(include_str!("sample.ll"))?, options, true)
    }

    fn compile_to_lto_ir(&self, body: &str, arch: Arch) -> Result<Vec<u8>, ToolkitError> {
        let arguments = [format!("-arch={}", arch.virtual_name()), "-gen-lto".to_owned()];
        self.nvvm()?.compile(&self.complete(body)?, None, &arguments).map_err(ToolkitError::Nvvm)
    }

    /// Completes a handwritten module with its target, and the version metadata that this libNVVM demands.
    fn complete(&self, text: &str) -> Result<String, ToolkitError> {
        let [major, minor, debug_major, debug_minor] = self.ir_version()?;
        let version = format!("!{{i32 {major}, i32 {minor}, i32 {debug_major}, i32 {debug_minor}}}");
        let target = format!("target datalayout = \"{DATA_LAYOUT}\"\ntarget triple = \"{TRIPLE}\"");
        Ok(format!("{target}\n{text}\n!nvvmir.version = !{{!99}}\n!99 = {version}\n"))
    }

    fn nvvm(&self) -> Result<&Nvvm, ToolkitError> {
        force(&self.nvvm, || Nvvm::load(&self.files.nvvm))
    }

    fn libdevice(&self) -> Result<&[u8], ToolkitError> {
        let path = &self.files.libdevice;
        Ok(force(&self.libdevice, || std::fs::read(path).map_err(|cause| ToolkitError::load(path, cause)))?)
    }
}

impl std::fmt::Debug for Toolkit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Toolkit({})", self.files.root.display())
    }
}

fn force<T>(cell: &Lazy<T>, make: impl FnOnce() -> Result<T, ToolkitError>) -> Result<&T, ToolkitError> {
    cell.get_or_init(make).as_ref().map_err(Clone::clone)
}
