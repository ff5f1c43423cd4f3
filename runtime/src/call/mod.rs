//! Kernels and functions, and the way from a call's arguments to its compiled code.
//!
//! There are three steps, each a short list that is searched without a lock: the arguments' Rust type finds an
//! [`Instance`], their values give the facts, and those find the [`Code`].

pub(crate) mod argument;
pub(crate) mod code;
pub(crate) mod facts;
pub(crate) mod instance;
mod machine;
pub(crate) mod output;
mod shelf;
mod unwritten;
pub(crate) mod value;

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use argument::Flat;
use code::{Code, Params};
use gridlet_ir::abi::ArgType;
use instance::Instance;
use serde::{Deserialize, Serialize};
use shelf::Shelf;

use crate::module::Context;
use crate::{Arguments, Error, KernelInfo, Launch, Output, Result, Stream, Value};

/// A top-level function as its source declares it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// Whether it is a `@cuda.jit` kernel.
    pub is_kernel: bool,
    /// Its parameters, in order.
    pub params: Vec<ParamInfo>,
}

/// One of a function's parameters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ParamInfo {
    /// Its name.
    pub name: String,
    /// Whether a call may leave it out.
    pub has_default: bool,
}

impl FunctionInfo {
    /// One type for each parameter, given those of the first arguments.
    pub(crate) fn complete(&self, name: &str, mut types: Vec<ArgType>) -> Result<Vec<ArgType>> {
        let signature = || format!("`{name}({})`", self.params.iter().map(|p| &*p.name).collect::<Vec<_>>().join(", "));
        if types.len() > self.params.len() {
            return Err(Error::Argument(format!("{} was given {} arguments", signature(), types.len())));
        }
        types.resize(self.params.len(), ArgType::Omitted);
        match self.params.iter().zip(&types).find(|(param, ty)| **ty == ArgType::Omitted && !param.has_default) {
            Some((param, _)) => Err(Error::Argument(format!("{} was given no `{}`", signature(), param.name))),
            None => Ok(types),
        }
    }
}

/// A kernel or a function, with its instances.
pub(crate) struct Callable {
    context: Arc<Context>,
    name: String,
    pub info: FunctionInfo,
    instances: Shelf<Vec<ArgType>, Arc<Instance>>,
    /// The same instances, by the arguments' Rust type and [`Flat::details`].
    typed: Shelf<(TypeId, Vec<u8>), Arc<Instance>>,
}

impl Callable {
    pub fn new(context: Arc<Context>, name: &str) -> Result<Self> {
        let info = context.supplier.function(name)?;
        Ok(Self { context, name: name.into(), info, instances: Shelf::default(), typed: Shelf::default() })
    }

    pub fn instance(&self, types: Vec<ArgType>) -> Result<&Arc<Instance>> {
        let types = self.info.complete(&self.name, types)?;
        self.instances.get_or_make(&types, || {
            let prepared = self.context.supplier.prepare(&self.name, &types)?;
            Ok(Arc::new(Instance::new(self.context.clone(), prepared)))
        })
    }

    /// Flattens `args`, and finds their instance.
    #[inline]
    fn typed<'a, A: Arguments>(&self, args: &'a A, flat: &mut Flat<'a>) -> Result<&Instance> {
        args.flatten(flat)?;
        let (id, details) = (typeid::of::<A>(), &flat.details[..]);
        let make = || match args.describe()? {
            ArgType::Tuple(types, _) => self.instance(types).cloned(),
            _ => Err(Error::Argument("arguments must be given as a tuple".into())),
        };
        Ok(self.typed.find_or_make(|key| key.0 == id && key.1 == details, || (id, details.to_vec()), make)?)
    }

    /// Calls with one value for each parameter that is given.
    pub fn run<'a>(&self, args: impl Iterator<Item = Option<&'a Value>>, launch: Option<Launch>) -> Result<Value> {
        let device = &self.context.device;
        let mut flat = Flat::new(device, None);
        let types = args.map(|arg| arg.map_or(Ok(ArgType::Omitted), |value| value.flatten(&mut flat)));
        let instance = self.instance(types.collect::<Result<_>>()?)?;
        match launch {
            Some(launch) => launch_kernel(instance, &device.stream()?, &launch, &flat).map(|()| Value::None),
            None => call_function(instance, &flat),
        }
    }
}

/// Packs a kernel's arguments, and finds the code for them.
#[inline]
fn specialise<'a>(instance: &'a Instance, narrow: bool, flat: &Flat, params: &mut Params) -> Result<&'a Arc<Code>> {
    let words: &[u8] = bytemuck::cast_slice(&flat.words);
    if words.len() == instance.packing.size() {
        // No two words share eight bytes, so each is in its place already.
        params.extend_from_slice(words);
    } else {
        params.extend(std::iter::repeat_n(0, instance.packing.size() + 8));
        instance.packing.pack_into(flat.words.iter().copied(), params);
    }
    let (params, lent) = (&params[..], &flat.views[..]);
    let allocation = |view: usize| Arc::as_ptr(&*lent[view].buffer) as usize;
    instance.kernel(instance.prepared.entry, |views| views.facts(params, narrow, allocation))
}

fn launch_kernel(instance: &Instance, stream: &Stream, launch: &Launch, flat: &Flat) -> Result<()> {
    let mut params = Params::new();
    let code = specialise(instance, launch.is_narrow(), flat, &mut params)?;
    let uses = flat.views.iter().zip(code.effects().writes.iter().copied());
    if let Some(view) = uses.clone().position(|(lent, writes)| writes && !lent.writable) {
        return Err(instance.refuse_write(view));
    }
    // SAFETY: the instance was typed for these arguments, the facts were read from them, and each view is of its
    // buffer.
    unsafe { code.launch(stream, launch, &mut params, uses.map(|(lent, writes)| (&*lent.buffer, writes))) }
}

fn call_function(instance: &Instance, flat: &Flat) -> Result<Value> {
    let program = instance.program.as_ref().expect("only a kernel has no array code");
    // The first stream waits for the context, so it is asked for last: typing and compiling then overlap that wait.
    instance.with_kernels_ahead(|| machine::call(instance, program, &instance.context.device.stream()?, flat))
}

/// A `@cuda.jit` kernel. It is compiled on its first launch with each list of argument types.
///
/// ```
/// # let device = gridlet::Device::best()?;
/// let module = device.compile(
///     "
/// @cuda.jit
/// def saxpy(y, a, x):
///     i = cuda.grid(1)
///     if i < len(y):
///         y[i] += a * x[i]
/// ",
/// )?;
/// let (x, mut y) = (device.upload(&[1.0_f32, 2.0])?, device.zeros::<f32>(2)?);
/// module.kernel("saxpy")?.launch(y.len(), (&mut y, 3.0_f32, &x))?;
/// assert_eq!(y.to_vec()?, [3.0, 6.0]);
/// # Ok::<(), gridlet::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<Callable>);

impl Kernel {
    /// Queues a launch on the thread's stream, and returns without waiting. A fault is reported by the next wait, such
    /// as [`Device::synchronize`](crate::Device::synchronize) or [`to_vec`](crate::ArrayBase::to_vec).
    ///
    /// `size` is a number of threads, a pair of a grid and a block, or a [`Launch`].
    #[inline]
    pub fn launch(&self, size: impl Into<Launch>, args: impl Arguments) -> Result<()> {
        self.queue(&self.0.context.device.stream()?, size.into(), args)
    }

    /// Like [`Kernel::launch`], on the given stream. While the thread records a graph, the launch is recorded.
    #[inline]
    pub fn launch_on(&self, stream: &Stream, size: impl Into<Launch>, args: impl Arguments) -> Result<()> {
        if stream.device != self.0.context.device {
            return Err(Error::Argument(format!("{self:?} cannot be launched on another device's stream, {stream:?}")));
        }
        self.queue(stream.device.recorder().as_ref().unwrap_or(stream), size.into(), args)
    }

    /// Compiles the kernel as a launch with these arguments would, and says what it takes. Nothing runs.
    pub fn compile_for(&self, args: impl Arguments) -> Result<KernelInfo> {
        self.inspect(args, |_, code| Ok(code.info()))
    }

    /// The PTX that a launch with these arguments runs. On the CPU device it is for `sm_90`.
    #[cfg(feature = "jit")]
    pub fn ptx_for(&self, args: impl Arguments) -> Result<String> {
        self.inspect(args, |instance, code| {
            let variant = instance::Variant::Kernel(instance.prepared.entry, code.facts());
            instance.context.supplier.compiler().ptx(&instance.context.device, &instance.prepared, &variant)
        })
    }

    /// Its parameters.
    pub fn info(&self) -> &FunctionInfo {
        &self.0.info
    }

    #[inline]
    fn queue(&self, stream: &Stream, size: Launch, args: impl Arguments) -> Result<()> {
        let mut flat = Flat::new(&stream.device, Some(stream));
        launch_kernel(self.0.typed(&args, &mut flat)?, stream, &size, &flat)
    }

    fn inspect<R>(&self, args: impl Arguments, look: impl FnOnce(&Instance, &Code) -> Result<R>) -> Result<R> {
        let stream = self.0.context.device.stream()?.immediate();
        let mut flat = Flat::new(&stream.device, Some(&stream));
        let instance = self.0.typed(&args, &mut flat)?;
        look(instance, specialise(instance, true, &flat, &mut Params::new())?)
    }
}

/// A function of array code. It is compiled on its first call with each list of argument types.
///
/// ```
/// # let device = gridlet::Device::best()?;
/// let module = device.compile("def centre(a):\n    mean = a.mean()\n    return a - mean, mean")?;
/// let samples = device.upload(&[1.0, 2.0, 6.0])?;
/// let (centred, mean): (gridlet::Array<f64>, f64) = module.function("centre")?.call((&samples,))?;
/// assert_eq!((centred.to_vec()?, mean), (vec![-2.0, -1.0, 3.0], 3.0));
/// # Ok::<(), gridlet::Error>(())
/// ```
#[derive(Clone)]
pub struct Function(pub(crate) Arc<Callable>);

impl Function {
    /// Runs the function on the thread's stream, and reports any fault in it.
    ///
    /// It waits for the device only if it needs a value, or if the stream has run a kernel that can fault or print.
    pub fn call<R: Output>(&self, args: impl Arguments) -> Result<R> {
        let mut flat = Flat::new(&self.0.context.device, None);
        let result = call_function(self.0.typed(&args, &mut flat)?, &flat)?;
        R::from_value(result, &|| format!("the result of `{}`", self.0.name))
    }

    /// Like [`Function::call`], for arguments whose types are known only at run time.
    pub fn call_dynamic(&self, args: &mut [Value]) -> Result<Value> {
        self.0.run(args.iter().map(Some), None)
    }

    /// Its parameters.
    pub fn info(&self) -> &FunctionInfo {
        &self.0.info
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel `{}` on {:?}", self.0.name, self.0.context.device)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function `{}` on {:?}", self.0.name, self.0.context.device)
    }
}
