//! Loading a cubin, and launching its kernel.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};
use gridlet_ir::artifact::written::Region;
use gridlet_ir::artifact::{Artifact, MAX_RECURSION_DEPTH, Stack};
use parking_lot::Mutex;

use super::{Gpu, bind, failed};
use crate::backend::{Executable, RawStream, Resources};
use crate::launch::Geometry;
use crate::{Error, Result};

/// The most threads that a multiprocessor holds.
const RESIDENT_THREADS: u64 = 2048;

impl Gpu {
    /// # Safety
    /// The artifact is one that Gridlet compiled.
    pub unsafe fn load(&self, artifact: &Artifact) -> Result<Box<dyn Executable>> {
        let context = self.context()?.clone();
        let symbol = CString::new(artifact.symbol.as_str()).map_err(|error| Error::Toolkit(error.to_string()))?;
        let max_depth = artifact.stack.map_or(Ok(MAX_RECURSION_DEPTH), |stack| self.make_room_for(stack))?;
        // SAFETY: the bytes are a whole cubin.
        let module = unsafe { result::module::load_data(artifact.cubin.as_ptr().cast()) };
        let module = Loaded { module: module.map_err(failed("load a kernel"))?, context };
        let inspect = || {
            // SAFETY: the module is loaded.
            let function = unsafe { result::module::get_function(module.module, symbol) }?;
            // SAFETY: the function is the loaded module's.
            let get = |attribute| unsafe { result::function::get_function_attribute(function, attribute) };
            let resources = Resources {
                registers: get(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)? as u32,
                shared_bytes: get(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as u64,
                local_bytes: get(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as u64,
                max_threads: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32,
                max_depth,
            };
            // A kernel must ask before it may have more than 48 KiB. Asking costs nothing unless a launch uses it.
            let spare = self.properties.shared_bytes.saturating_sub(resources.shared_bytes) as i32;
            let attribute = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: as above.
            unsafe { result::function::set_function_attribute(function, attribute, spare) }?;
            Ok((function, resources))
        };
        let (function, resources) = inspect().map_err(failed("prepare a kernel"))?;
        let cooperative = artifact.info.effects.grid_sync.then(|| artifact.param_offsets.clone());
        let processors = self.properties.processors.into();
        Ok(Box::new(Function { function, resources, cooperative, processors, module }))
    }

    /// Raises the context's stack size for a recursive kernel, and gives the depth that fits.
    fn make_room_for(&self, stack: Stack) -> Result<u32> {
        /// CUDA allows a thread 512 KiB of local memory, its own variables included.
        const MAX_STACK: u64 = 480 << 10;
        static RAISING: Mutex<()> = Mutex::new(());

        let (context, _only_raiser) = (self.context()?, RAISING.lock());
        let limit = sys::CUlimit::CU_LIMIT_STACK_SIZE;
        let current = context.get_limit(limit).map_err(failed("give the stack size"))? as u64;
        // Every thread that could be resident gets its stack at once, so keep that to a quarter of the memory.
        let affordable = self.properties.memory / 4 / (u64::from(self.properties.processors) * RESIDENT_THREADS);
        let mut size = stack.bytes(MAX_RECURSION_DEPTH).min(affordable).min(MAX_STACK).next_multiple_of(16);
        while size > current && context.set_limit(limit, size as usize).is_err() {
            size = size / 32 * 16;
        }
        Ok(stack.depth_within(size.max(current)))
    }
}

struct Loaded {
    module: sys::CUmodule,
    context: Arc<CudaContext>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the owner has waited for every launch. A failure means that the context is already lost.
        let _ = bind(&self.context).map(|()| unsafe { result::module::unload(self.module) });
    }
}

struct Function {
    function: sys::CUfunction,
    resources: Resources,
    /// For a kernel with a grid sync, the offsets of its parameters. A graph takes those only one by one.
    cooperative: Option<Vec<u64>>,
    processors: u64,
    module: Loaded,
}

// SAFETY: the driver's handles may be used from any thread that has their context.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Executable for Function {
    fn resources(&self) -> Resources {
        self.resources
    }

    unsafe fn launch(
        &self,
        stream: &dyn RawStream,
        geometry: &Geometry,
        params: &[u8],
        _regions: &[Region],
    ) -> Result<()> {
        bind(&self.module.context)?;
        let stream = stream.as_cuda().expect("a GPU's kernels are launched on its streams").cu_stream();
        let Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = *geometry;
        let (function, buffer) = (self.function, params.as_ptr().cast_mut().cast::<c_void>());
        let status = if let Some(offsets) = &self.cooperative {
            let mut each: Vec<_> = offsets.iter().map(|&offset| buffer.wrapping_byte_add(offset as usize)).collect();
            // SAFETY: the caller's promise. The driver copies the parameters before it returns.
            unsafe {
                sys::cuLaunchCooperativeKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    each.as_mut_ptr(),
                )
            }
        } else {
            // CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END are 1, 2 and 0.
            let (key, mut size) = (std::ptr::without_provenance_mut::<c_void>, params.len());
            let mut extra = [key(1), buffer, key(2), (&raw mut size).cast(), key(0)];
            // SAFETY: as above.
            unsafe {
                sys::cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    null_mut(),
                    extra.as_mut_ptr(),
                )
            }
        };
        status.result().map_err(|error| self.explain(error, geometry))
    }
}

impl Function {
    #[cold]
    fn explain(&self, error: DriverError, geometry: &Geometry) -> Error {
        // The driver has more than one code for this.
        if self.cooperative.is_some()
            && let Some(resident) = self.resident_blocks(geometry).filter(|&resident| geometry.blocks() > resident)
        {
            return geometry.too_many_to_sync(resident);
        }
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                // Every thread that could be resident gets its stack, whose size a recursive kernel may have raised.
                let stack = self.module.context.get_limit(sys::CUlimit::CU_LIMIT_STACK_SIZE).unwrap_or(0) as u64;
                let each = self.resources.local_bytes.max(stack);
                Error::OutOfMemory { bytes: (each * self.processors * RESIDENT_THREADS).into() }
            }
            _ => failed("launch a kernel")(error),
        }
    }

    /// How many blocks of this size can run at once.
    fn resident_blocks(&self, geometry: &Geometry) -> Option<u64> {
        let (threads, shared) = (geometry.threads_per_block() as i32, geometry.shared_bytes as usize);
        // SAFETY: the function is loaded.
        let each = unsafe { result::occupancy::max_active_block_per_multiprocessor(self.function, threads, shared) };
        Some(each.ok()? as u64 * self.processors)
    }
}
