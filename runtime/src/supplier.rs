//! Where a module's code comes from: the compiler, or a bundle that was compiled ahead of time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gridlet_ir::Sources;
use gridlet_ir::abi::{ArgType, Settings};
use gridlet_ir::artifact::{Artifact, KernelInfo, Timings};

use crate::backend::{Executable, cuda};
use crate::bundle::Bundle;
use crate::call::instance::{Prepared, Variant};
#[cfg(feature = "jit")]
use crate::program::{Compiler, Program};
use crate::{Device, FunctionInfo, Result};

pub(crate) enum Supplier {
    /// With the compiler as it is set for the module's device.
    #[cfg(feature = "jit")]
    Program(Program, Compiler),
    Bundle(Bundle),
}

/// A kernel that has just been loaded.
pub(crate) struct Built {
    pub executable: Box<dyn Executable>,
    pub info: KernelInfo,
    /// The stages of its compile, if it was compiled for a GPU just now.
    pub stages: Option<Timings>,
    /// The time that was spent waiting for the context, which is not the kernel's.
    pub waited: Duration,
}

impl Built {
    /// # Safety
    /// The artifact is one that Gridlet compiled.
    pub unsafe fn on_gpu(gpu: &cuda::Gpu, artifact: &Artifact, stages: Option<Timings>) -> Result<Self> {
        let start = Instant::now();
        gpu.context()?;
        let waited = start.elapsed();
        // SAFETY: the caller's promise.
        Ok(Self { executable: unsafe { gpu.load(artifact)? }, info: artifact.info.clone(), stages, waited })
    }
}

impl Supplier {
    pub fn sources(&self) -> &Arc<Sources> {
        match self {
            #[cfg(feature = "jit")]
            Self::Program(_, compiler) => &compiler.sources,
            Self::Bundle(bundle) => &bundle.sources,
        }
    }

    pub fn function(&self, name: &str) -> Result<FunctionInfo> {
        match self {
            #[cfg(feature = "jit")]
            Self::Program(program, _) => program.function(name),
            Self::Bundle(bundle) => bundle.function(name),
        }
    }

    pub fn prepare(&self, name: &str, types: &[ArgType]) -> Result<Arc<Prepared>> {
        match self {
            #[cfg(feature = "jit")]
            Self::Program(program, _) => program.prepare(name, types).map(Arc::new),
            Self::Bundle(bundle) => bundle.prepared(name, types),
        }
    }

    /// Whether any variant can be had. A bundle holds its IR, which is what the CPU device compiles.
    pub fn compiles(&self, device: &Device) -> bool {
        !(matches!(self, Self::Bundle(_)) && device.is_gpu())
    }

    pub fn settings(&self) -> &Settings {
        match self {
            #[cfg(feature = "jit")]
            Self::Program(_, compiler) => &compiler.settings,
            Self::Bundle(bundle) => &bundle.settings,
        }
    }

    pub fn has(&self, device: &Device, prepared: &Arc<Prepared>, variant: &Variant) -> bool {
        match self {
            Self::Bundle(bundle) if device.is_gpu() => bundle.artifact(device, prepared, variant).is_ok(),
            _ => true,
        }
    }

    pub fn build(&self, device: &Device, prepared: &Arc<Prepared>, variant: &Variant) -> Result<Built> {
        match (self, device.backend().as_cuda()) {
            // SAFETY: whoever loaded the bundle has promised that Gridlet made it.
            (Self::Bundle(bundle), Some(gpu)) => unsafe {
                Built::on_gpu(gpu, bundle.artifact(device, prepared, variant)?, None)
            },
            #[cfg(feature = "jit")]
            _ => self.compiler().build(device, prepared, variant),
            #[cfg(not(feature = "jit"))]
            _ => unreachable!("only the `jit` feature has the CPU device"),
        }
    }

    #[cfg(feature = "jit")]
    pub fn compiler(&self) -> Compiler {
        match self {
            Self::Program(_, compiler) => compiler.clone(),
            Self::Bundle(bundle) => {
                Compiler { sources: bundle.sources.clone(), settings: bundle.settings.clone(), cached: false }
            }
        }
    }
}
