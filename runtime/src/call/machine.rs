//! Runs array code on a stream: the [`Machine`] behind the evaluator.
//!
//! The CPU device's memory is read and written in place. A GPU's goes through a [`Mirror`] for each buffer, which lasts
//! for one call.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use gridlet_ir::arrays::{Launcher, Nest, Plan, Target};
use gridlet_ir::artifact::written::Written;
use gridlet_ir::eval::{self, Cause, Datum, Dispatch, Machine, Stop, View};
use gridlet_ir::{Diagnostic, FaultKind, Type, ViewType};

use super::argument::Flat;
use super::code::Params;
use super::instance::{Instance, Variant};
use super::unwritten;
use crate::array::{DynArray, Window};
use crate::backend::cuda::Product;
use crate::memory::mirror::{Contents, Link, Mirror};
use crate::memory::{Access, Buffer};
use crate::{Error, Fault, Launch, Result, Stream, Value, npy};

/// Calls an instance of array code. It waits for the device only if a kernel that can fault or print has run.
pub(crate) fn call(instance: &Instance, program: &eval::Program, stream: &Stream, flat: &Flat) -> Result<Value> {
    let target = stream.device.target();
    let mut host =
        Host { instance, stream, target, mirrored: target.gpu || stream.is_recording(), returned: Vec::new() };
    let lent = flat.views.iter().enumerate().map(|(view, lent)| {
        if !host.mirrored || lent.buffer.device != stream.device {
            // Memory that is used in place has no other claim. Another device's is refused.
            stream.claim(&lent.buffer, Access::of(lent.writable))?;
        }
        Ok(host.hold((*lent.buffer).clone(), Role::Argument { view, writable: lent.writable }, Contents::Values))
    });
    let lent = lent.collect::<Result<Vec<_>>>()?;
    let (mut words, mut buffers) = (flat.words.iter().copied(), lent.iter().cloned());
    let args = instance.params.iter().map(|ty| Datum::gather(ty, &mut words, &mut buffers)).collect::<Option<_>>();
    let outcome = program.run(&mut host, args.expect("the arguments have the instance's types"));

    // What was written before a fault stays written, as in a kernel.
    let flushed = lent.iter().try_for_each(|held| host.flush(held, false));
    let result = outcome.map_err(|stop| host.place(stop)).and_then(|result| {
        flushed?;
        host.export(&instance.prepared.entry().result, result)
    });
    // A kernel's fault came before whatever stopped the host.
    host.check().and(result)
}

struct Host<'a> {
    instance: &'a Instance,
    stream: &'a Stream,
    target: Target,
    mirrored: bool,
    /// The buffers that the result has taken.
    returned: Vec<Rc<Held>>,
}

struct Held {
    buffer: Arc<Buffer>,
    role: Role,
    mirror: Option<RefCell<Mirror>>,
}

enum Role {
    New,
    Argument { view: usize, writable: bool },
    Table(Arc<[u8]>),
}

impl Host<'_> {
    fn hold(&self, buffer: Arc<Buffer>, role: Role, contents: Contents) -> Rc<Held> {
        let mirror = self.mirrored.then(|| Mirror::new(buffer.size as usize, contents).into());
        Rc::new(Held { buffer, role, mirror })
    }

    fn link<'a>(&'a self, held: &'a Held) -> Link<'a> {
        Link { stream: self.stream, buffer: &held.buffer }
    }

    #[inline]
    fn check_writable(&self, held: &Held) -> Result<()> {
        match held.role {
            Role::New | Role::Argument { writable: true, .. } => Ok(()),
            Role::Argument { view, .. } => Err(self.instance.refuse_write(view)),
            Role::Table(_) => Err(Error::Argument("a constant table cannot be written; write to a copy of it".into())),
        }
    }

    /// Hands a buffer to the device, which may be about to write it.
    fn flush(&self, held: &Held, writes: bool) -> Result<()> {
        if writes {
            self.check_writable(held)?;
        }
        let Some(mirror) = &held.mirror else { return Ok(()) };
        let mut mirror = mirror.borrow_mut();
        mirror.flush(&mut self.link(held))?;
        if writes {
            mirror.forget();
        }
        Ok(())
    }

    /// Waits for the stream, if that could report or print anything.
    fn check(&self) -> Result<()> {
        let queue = self.stream.queue();
        if queue.doubt() == 0 || self.stream.is_recording() { Ok(()) } else { queue.wait() }
    }

    /// Stops at a fault as soon as it is known, which for memory that is read in place must be at once.
    fn after_launch(&self) -> Result<()> {
        if !self.stream.device.is_gpu() || self.stream.queue().channel.has_fault() { self.check() } else { Ok(()) }
    }

    /// Gives an error the place in array code where it happened, unless it has a better one or none suits.
    fn place(&self, stop: Stop<Error>) -> Error {
        let (kind, message, cause) = match stop.cause {
            Cause::Fault { kind, message } => (Some(kind), message, None),
            Cause::Machine(error @ (Error::Compile(_) | Error::Fault(_) | Error::Toolkit(_) | Error::Output(_))) => {
                return error;
            }
            Cause::Machine(error @ Error::Unwritten) => (Some(FaultKind::Unwritten), error.to_string(), None),
            Cause::Machine(error) => (None, error.to_string(), Some(Arc::new(error))),
            other => (None, other.to_string(), None),
        };
        let sources = self.instance.context.supplier.sources().clone();
        Fault { kind, cause, diagnostic: Diagnostic::at(&stop.origin, message), sources, thread: None }.into()
    }

    /// The host gets each array to itself, so one that shares its memory with anything else is copied.
    fn export(&mut self, ty: &Type, datum: Datum<Rc<Held>>) -> Result<Value> {
        match (ty, datum) {
            (Type::View(ty), Datum::View(view)) => {
                let mut array = self.array(ty, &view)?;
                // The sanitizer does not see what the host does with it.
                array.buffer.written.iter().for_each(|written| written.set(0, array.buffer.size, true));
                if !matches!(view.buffer.role, Role::New)
                    || self.returned.iter().any(|held| Rc::ptr_eq(held, &view.buffer))
                {
                    let size = ty.element.size() as usize;
                    (array.buffer, array.window) = self.stream.duplicate(&array.buffer, &array.window, size)?;
                }
                self.returned.push(view.buffer);
                Ok(Value::Array(array))
            }
            (Type::Tuple(tuple), Datum::Tuple(fields)) => {
                let values = tuple.fields.iter().zip(fields).map(|(ty, field)| self.export(ty, field));
                Ok(Value::from_fields(values.collect::<Result<_>>()?, tuple.names.clone()))
            }
            (_, scalar) => {
                let mut words = Vec::new();
                scalar.flatten(&mut words, &mut Vec::new());
                Ok(Value::from_words(ty.as_scalar().expect("a result has its type"), &words))
            }
        }
    }

    fn array(&self, ty: &ViewType, view: &View<Rc<Held>>) -> Result<DynArray> {
        self.flush(&view.buffer, false)?;
        let window = Window::from_words(ty, &view.words);
        // Broadcasting can make a view whose length overflows, and copies to the host trust the length.
        Window::storage_size(ty.element.size() as usize, &window.shape)?;
        Ok(DynArray { buffer: view.buffer.buffer.clone(), element: ty.element.clone(), window })
    }

    fn sanitizes(&self) -> bool {
        self.instance.context.options.sanitizes() && !self.stream.is_recording()
    }

    fn use_files(&self) -> Result<()> {
        self.stream.refuse_in_graph("read or write files")?;
        self.check()
    }
}

impl Machine for Host<'_> {
    type Buffer = Rc<Held>;
    type Error = Error;

    fn allocate(&mut self, size: u64, align: u64, zeroed: bool) -> Result<(Rc<Held>, u64)> {
        let spare = if align > crate::backend::ALIGNMENT as u64 { align } else { 0 };
        let mut buffer = self.stream.allocate(size.saturating_add(spare))?;
        if self.sanitizes()
            && !zeroed
            && let Some(buffer) = Arc::get_mut(&mut buffer)
        {
            buffer.written = Some(Written::new(buffer.size));
        }
        if zeroed && !self.mirrored {
            self.stream.zero(&buffer)?;
        }
        let address = buffer.address.next_multiple_of(align.max(1));
        Ok((self.hold(buffer, Role::New, if zeroed { Contents::Zeros } else { Contents::Arbitrary }), address))
    }

    fn table(&mut self, bytes: &Arc<[u8]>) -> Result<(Rc<Held>, u64)> {
        let buffer = self.instance.table(self.stream, bytes)?;
        let address = buffer.address;
        Ok((Rc::new(Held { buffer, role: Role::Table(bytes.clone()), mirror: None }), address))
    }

    #[inline]
    fn read(&mut self, held: &Rc<Held>, address: u64, into: &mut [u8]) -> Result<()> {
        let offset = held.offset(address, into.len())?;
        unwritten::read(&held.buffer, offset, into.len())?;
        match (&held.mirror, &held.role) {
            (Some(mirror), _) => return mirror.borrow_mut().read(&mut self.link(held), offset, into),
            (None, Role::Table(bytes)) => into.copy_from_slice(&bytes[offset..][..into.len()]),
            // SAFETY: the range lies in a buffer of the CPU device, which this call has claimed or made.
            (None, _) => unsafe { into.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, into.len()) },
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, held: &Rc<Held>, address: u64, bytes: &[u8]) -> Result<()> {
        self.check_writable(held)?;
        let offset = held.offset(address, bytes.len())?;
        held.buffer.written.iter().for_each(|written| written.set(offset as u64, bytes.len() as u64, true));
        match &held.mirror {
            Some(mirror) => return mirror.borrow_mut().write(&mut self.link(held), offset, bytes),
            // SAFETY: as for `read`, and the buffer may be written.
            None => unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) },
        }
        Ok(())
    }

    fn launch(&mut self, launch: eval::Launch<'_, Rc<Held>>) -> Result<()> {
        let (size, held) = (Launch::from(launch.size), launch.buffers);
        let allocation = |view: usize| Arc::as_ptr(&held[view].buffer) as usize;
        let code =
            self.instance.kernel(launch.kernel, |views| views.facts(launch.params, size.is_narrow(), allocation))?;
        let uses = held.iter().zip(code.effects().writes.iter().copied());
        uses.clone().try_for_each(|(held, writes)| self.flush(held, writes))?;
        let buffers = uses.map(|(held, writes)| (&held.buffer, writes));
        // SAFETY: the evaluator's arguments have the kernel's types and lie in these buffers.
        unsafe { code.launch(self.stream, &size, &mut Params::from_slice(launch.params), buffers)? };
        self.after_launch()
    }

    fn dispatch(&mut self, dispatch: Dispatch<'_, Rc<Held>>) -> Result<()> {
        let Dispatch { nest, words, buffers, .. } = dispatch;
        let uses: smallvec::SmallVec<[_; 16]> = buffers.iter().map(Rc::as_ref).zip(nest.writes()).collect();
        for (nth, held) in buffers.iter().enumerate() {
            let (Some(mirror), Buffer { address, size, .. }) = (&held.mirror, &*held.buffer) else { continue };
            let is_alone = || buffers.iter().filter(|other| Rc::ptr_eq(other, held)).count() == 1;
            mirror.borrow_mut().skip_zeroing(|| nest.fills(words, nth) == Some(*address..address + size) && is_alone());
        }
        uses.iter().try_for_each(|&(held, writes)| self.flush(held, writes))?;
        if self.sanitizes() && !nest.one_by_one {
            unwritten::dispatch(&self.instance.prepared.module, nest, words, buffers.iter().map(|held| &held.buffer))?;
        }
        dispatch.run(&mut Steps { host: self, nest, uses: &uses, scratch: Vec::new() })?;
        self.after_launch()
    }

    fn takes_several_steps(&self) -> bool {
        self.target.gpu && self.instance.context.supplier.compiles(&self.stream.device)
    }

    fn is_gpu(&self) -> bool {
        self.target.gpu
    }

    fn multiply(&mut self, ty: &ViewType, views: [&[u64]; 3], buffers: &[Rc<Held>]) -> Result<bool> {
        // A graph holds only Gridlet's own commands.
        let stream = self.stream.queue().raw.as_cuda().filter(|_| !self.stream.is_recording());
        let product = ty.element.as_scalar().and_then(|element| Product::new(element, views));
        let (Some(gpu), Some(stream), Some(product)) = (self.stream.device.backend().as_cuda(), stream, product) else {
            return Ok(false);
        };
        let Some(blas) = gpu.blas()? else { return Ok(false) };
        for (held, writes) in buffers.iter().zip([true, false, false]) {
            self.flush(held, writes)?;
            self.stream.claim(&held.buffer, Access::of(writes))?;
        }
        // SAFETY: the stream is this GPU's, and the evaluator's views lie in these buffers, which are claimed.
        unsafe { blas.lock().multiply(stream, &product) }.map(|()| true)
    }

    fn print(&mut self, text: &str) -> Result<()> {
        self.stream.refuse_in_graph("print from array code")?;
        self.check()?;
        self.instance.context.options.printer.print(text).map_err(Error::Output)
    }

    fn synchronize(&mut self) -> Result<()> {
        if self.stream.is_recording() { Ok(()) } else { self.stream.synchronize() }
    }

    fn load_file(&mut self, path: &str, ty: &ViewType) -> Result<View<Rc<Held>>> {
        self.use_files()?;
        let file = npy::read(path.as_ref())?;
        if file.element != ty.element || file.shape.len() != ty.rank() {
            let found = ViewType::new(file.element, vec![None; file.shape.len()]);
            return Err(Error::file(
                path,
                format!("it holds `{found}`, but held `{ty}` when the program was compiled"),
            ));
        }
        let DynArray { buffer, window, .. } = self.stream.device.upload_dynamic(&file)?;
        Ok(View { buffer: self.hold(buffer, Role::New, Contents::Values), words: window.words() })
    }

    fn save_file(&mut self, path: &str, ty: &ViewType, view: &View<Rc<Held>>) -> Result<()> {
        self.use_files()?;
        Ok(npy::write(&npy::saved_as(path), &self.array(ty, view)?.to_host()?)?)
    }
}

impl Held {
    /// Where an access starts in the buffer. Only unchecked code can miss it.
    #[inline]
    fn offset(&self, address: u64, size: usize) -> Result<usize> {
        let offset = address.wrapping_sub(self.buffer.address);
        match self.buffer.size.checked_sub(offset) {
            Some(room) if room >= size as u64 => Ok(offset as usize),
            _ => Err(Error::Argument("an unchecked index is outside its array".into())),
        }
    }
}

/// The launches of one dispatch.
struct Steps<'a> {
    host: &'a Host<'a>,
    nest: &'a Nest,
    uses: &'a [(&'a Held, bool)],
    scratch: Vec<Arc<Buffer>>,
}

impl Launcher for Steps<'_> {
    type Error = Error;

    fn target(&self) -> Target {
        self.host.target
    }

    fn scratch(&mut self, bytes: u64, zeroed: bool) -> Result<u64> {
        let buffer = self.host.stream.allocate(bytes)?;
        if zeroed {
            self.host.stream.zero(&buffer)?;
        }
        let address = buffer.address;
        self.scratch.push(buffer);
        Ok(address)
    }

    fn has(&mut self, plan: &Plan) -> bool {
        let Instance { context, prepared, .. } = self.host.instance;
        context.supplier.compiles(&context.device)
            || context.supplier.has(&context.device, prepared, &Variant::Step(self.nest.id(), plan.clone()))
    }

    fn launch(&mut self, plan: &Plan, grid: u32, block: u32, shared_bytes: u32, params: &[u64]) -> Result<()> {
        let code = self.host.instance.step(self.nest.id(), plan)?;
        let size = Launch::new(grid, block).shared_bytes(shared_bytes as usize);
        let buffers = self.uses.iter().map(|&(held, writes)| (&held.buffer, writes));
        // SAFETY: the planner made the parameters for this plan, from these buffers and the stream's own scratch.
        unsafe { code.launch(self.host.stream, &size, &mut Params::from_slice(bytemuck::cast_slice(params)), buffers) }
    }
}
