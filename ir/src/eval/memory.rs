//! A machine that needs no device: its memory is the host's, and it interprets kernels thread by thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;

use super::actions::{Surroundings, read_elements};
use super::thread::Thread;
use super::{Cause, Datum, Dispatch, Launch, LaunchSize, Machine, Packing, Program, Stop, View};
use crate::arrays::{Launcher, Nest, Plan, Target};
use crate::simt::{Progress, Reason, Scheduler, Threads, Wait};
use crate::{FaultKind, FuncId, Module, Type, ViewType};

pub struct InMemory<'m> {
    module: &'m Module,
    /// All that has been printed.
    pub output: String,
    /// How many more steps may be taken.
    pub fuel: u64,
    /// The most bytes that may be allocated at once.
    pub memory_limit: u64,
    /// The most that have been.
    pub peak_memory: u64,
    /// What generated kernels are scheduled for.
    pub target: Target,
    /// Whether generated kernels have only the plans that suit any arguments, as they may ahead of time.
    pub general_plans: bool,
    in_use: Rc<Cell<u64>>,
    next_address: u64,
    /// By the address of their bytes, which are kept so that the address stays theirs.
    tables: HashMap<*const u8, (Arc<[u8]>, Rc<Allocation>)>,
    kernels: HashMap<FuncId, Rc<(Program, Packing)>>,
}

#[derive(Debug, PartialEq)]
pub struct Allocation {
    address: u64,
    bytes: RefCell<Vec<u8>>,
    in_use: Rc<Cell<u64>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("out of memory: {size} more bytes would pass the limit of {limit}")]
    OutOfMemory { size: u64, limit: u64 },
    #[error("{0} cannot be used here")]
    Unavailable(&'static str),
    #[error("a launch has a negative size, or a block of no threads or more than 1024")]
    LaunchSize,
    /// An access that the IR's rules exclude, as when a pass has dropped a check that was needed.
    #[error("an access lies outside its array")]
    StrayAccess,
    /// [`InMemory::run`] gives the thread's own stop instead.
    #[error("{}", .0.cause)]
    Thread(Box<Stop<Refusal>>),
}

type Buffer = Rc<Allocation>;

impl Drop for Allocation {
    fn drop(&mut self) {
        self.in_use.set(self.in_use.get() - self.bytes.get_mut().len() as u64);
    }
}

impl<'m> InMemory<'m> {
    /// A machine with 4 GiB of memory and no end of fuel.
    pub fn new(module: &'m Module) -> Self {
        Self {
            module,
            output: String::new(),
            fuel: u64::MAX,
            memory_limit: 1 << 32,
            peak_memory: 0,
            target: Target { gpu: false, processors: 1 },
            general_plans: false,
            in_use: Rc::default(),
            next_address: 1 << 12,
            tables: HashMap::new(),
            kernels: HashMap::new(),
        }
    }

    /// Runs a function of either stage. A fault in a kernel has the kernel's own place.
    pub fn run(&mut self, entry: FuncId, args: Vec<Datum<Buffer>>) -> Result<Datum<Buffer>, Stop<Refusal>> {
        Program::new(self.module, entry).run(self, args).map_err(|stop| match stop.cause {
            Cause::Machine(Refusal::Thread(inner)) => *inner,
            _ => stop,
        })
    }

    /// A copy of a value in which each view has its whole elements, in C order, as a buffer of its own.
    pub fn export(&mut self, ty: &Type, datum: Datum<Buffer>) -> Result<Datum<Arc<[u8]>>, Cause<Refusal>> {
        Ok(match (datum, ty.as_view()) {
            (Datum::View(view), Some(ty)) => {
                let mut bytes = Vec::new();
                read_elements(self, ty, &view.buffer, &view.words, &mut bytes)?;
                let whole = ViewType { soa: false, ..ViewType::clone(ty) };
                Datum::View(View::contiguous(bytes.into(), 0, &whole, view.shape(ty)))
            }
            (Datum::Tuple(fields), _) => {
                let fields = (0..).map_while(|index| ty.part(index)).zip(fields);
                Datum::Tuple(fields.map(|(ty, field)| self.export(&ty, field)).collect::<Result<_, _>>()?)
            }
            (Datum::Scalar(bits), _) => Datum::Scalar(bits),
            (Datum::View(_), None) => unreachable!("the value has the type"),
        })
    }
}

impl Machine for InMemory<'_> {
    type Buffer = Buffer;
    type Error = Refusal;

    fn allocate(&mut self, size: u64, align: u64, _zeroed: bool) -> Result<(Buffer, u64), Refusal> {
        let in_use = self.in_use.get().saturating_add(size);
        if in_use > self.memory_limit {
            return Err(Refusal::OutOfMemory { size, limit: self.memory_limit });
        }
        self.in_use.set(in_use);
        self.peak_memory = self.peak_memory.max(in_use);
        self.fuel = self.fuel.saturating_sub(size / 16);
        let address = self.next_address.next_multiple_of(align.max(256));
        self.next_address = address + size + 1;
        let bytes = RefCell::new(vec![0; size as usize]);
        Ok((Rc::new(Allocation { address, bytes, in_use: self.in_use.clone() }), address))
    }

    fn table(&mut self, bytes: &Arc<[u8]>) -> Result<(Buffer, u64), Refusal> {
        if !self.tables.contains_key(&bytes.as_ptr()) {
            let (buffer, _) = self.allocate(bytes.len() as u64, 1, false)?;
            buffer.bytes.borrow_mut().copy_from_slice(bytes);
            self.tables.insert(bytes.as_ptr(), (bytes.clone(), buffer));
        }
        let buffer = &self.tables[&bytes.as_ptr()].1;
        Ok((buffer.clone(), buffer.address))
    }

    #[inline]
    fn spend(&mut self, steps: u64) -> bool {
        self.fuel = self.fuel.saturating_sub(steps);
        self.fuel > 0
    }

    #[inline]
    fn read(&mut self, buffer: &Buffer, address: u64, into: &mut [u8]) -> Result<(), Refusal> {
        let (bytes, start) = (buffer.bytes.borrow(), address.wrapping_sub(buffer.address) as usize);
        into.copy_from_slice(bytes.get(start..start.wrapping_add(into.len())).ok_or(Refusal::StrayAccess)?);
        Ok(())
    }

    #[inline]
    fn write(&mut self, buffer: &Buffer, address: u64, from: &[u8]) -> Result<(), Refusal> {
        let (mut bytes, start) = (buffer.bytes.borrow_mut(), address.wrapping_sub(buffer.address) as usize);
        bytes.get_mut(start..start.wrapping_add(from.len())).ok_or(Refusal::StrayAccess)?.copy_from_slice(from);
        Ok(())
    }

    fn launch(&mut self, launch: Launch<'_, Buffer>) -> Result<(), Refusal> {
        let (grid, block, shared_bytes) = match launch.size {
            LaunchSize::Grid { grid, block, shared_bytes } => (grid, block, shared_bytes),
            LaunchSize::Threads(count) => ([(count.max(0) as u64).div_ceil(32) as i64, 1, 1], [32, 1, 1], 0),
        };
        let product =
            |sizes: [i64; 3]| sizes.iter().try_fold(1u64, |all, &size| all.checked_mul(size.try_into().ok()?));
        let (Some(_), Some(1..=1024), 0..) = (product(grid), product(block), shared_bytes) else {
            return Err(Refusal::LaunchSize);
        };
        let kernel = &self.module[launch.kernel];
        let entry = self.kernels.entry(launch.kernel).or_insert_with(|| {
            let params: Vec<_> = kernel.params().iter().map(|&param| kernel.ty(param).clone()).collect();
            Rc::new((Program::new(self.module, launch.kernel), Packing::new(&params)))
        });
        let (program, packing) = &*entry.clone();
        let args: Vec<_> = packing.unpack(launch.params).collect();
        let sizes = [grid, block].map(|sizes| sizes.map(|size| size as u64));
        self.run_kernel(program, sizes, shared_bytes as u64, &args, launch.buffers)
    }

    fn dispatch(&mut self, dispatch: Dispatch<'_, Buffer>) -> Result<(), Refusal> {
        let (nest, buffers) = (dispatch.nest, dispatch.buffers.to_vec());
        dispatch.run(&mut Dispatching { machine: self, nest, buffers })
    }

    fn takes_several_steps(&self) -> bool {
        self.target.gpu && !self.general_plans
    }

    fn is_gpu(&self) -> bool {
        self.target.gpu
    }

    fn print(&mut self, text: &str) -> Result<(), Refusal> {
        self.output.push_str(text);
        Ok(())
    }

    fn synchronize(&mut self) -> Result<(), Refusal> {
        Ok(())
    }

    fn load_file(&mut self, _path: &str, _ty: &ViewType) -> Result<View<Buffer>, Refusal> {
        Err(Refusal::Unavailable("files"))
    }

    fn save_file(&mut self, _path: &str, _ty: &ViewType, _array: &View<Buffer>) -> Result<(), Refusal> {
        Err(Refusal::Unavailable("files"))
    }
}

struct Block<'p> {
    threads: Vec<Thread<'p, Buffer>>,
    surroundings: Surroundings<Buffer>,
}

/// A block while it has the machine.
struct Turn<'a, 'p, 'm> {
    block: &'a mut Block<'p>,
    machine: &'a mut InMemory<'m>,
    stop: Option<Stop<Refusal>>,
}

/// A machine while it runs a nest, with the buffers that the nest's kernels may use.
struct Dispatching<'a, 'm> {
    machine: &'a mut InMemory<'m>,
    nest: &'a Nest,
    buffers: Vec<Buffer>,
}

impl Launcher for Dispatching<'_, '_> {
    type Error = Refusal;

    fn target(&self) -> Target {
        self.machine.target
    }

    fn scratch(&mut self, bytes: u64, zeroed: bool) -> Result<u64, Refusal> {
        let (buffer, address) = self.machine.allocate(bytes, 1, zeroed)?;
        self.buffers.push(buffer);
        Ok(address)
    }

    fn has(&mut self, _plan: &Plan) -> bool {
        !self.machine.general_plans
    }

    fn launch(&mut self, plan: &Plan, grid: u32, block: u32, shared_bytes: u32, params: &[u64]) -> Result<(), Refusal> {
        let (module, kernel) = self.nest.build(self.machine.module, plan);
        let (mut buffers, mut at) = (Vec::new(), 0);
        for &param in module[kernel].params() {
            let view = module[kernel].ty(param).as_view();
            if view.is_some() {
                // A view that is in no buffer is empty, or scratch memory that the kernel does not need.
                let holds =
                    |buffer: &&Buffer| params[at].wrapping_sub(buffer.address) < buffer.bytes.borrow().len() as u64;
                buffers.push(self.buffers.iter().find(holds).cloned().map_or_else(|| self.machine.nothing(), Ok)?);
            }
            at += view.map_or(1, |view| view.words());
        }
        let sizes = [grid, block].map(|size| [size.into(), 1, 1]);
        self.machine.run_kernel(&Program::new(&module, kernel), sizes, shared_bytes.into(), params, &buffers)
    }
}

impl InMemory<'_> {
    fn nothing(&mut self) -> Result<Buffer, Refusal> {
        Ok(self.allocate(0, 1, false)?.0)
    }

    fn run_kernel(
        &mut self,
        program: &Program,
        [grid, block]: [[u64; 3]; 2],
        shared_bytes: u64,
        args: &[u64],
        buffers: &[Buffer],
    ) -> Result<(), Refusal> {
        let threads: u64 = block.iter().product();
        self.run_grid((0..grid.iter().product()).map(|number| {
            let mut scheduler = Scheduler::default();
            scheduler.start(threads as usize, false);
            let threads = (0..threads).map(|_| Thread::new(program, args, buffers.to_vec())).collect();
            (scheduler, Block { threads, surroundings: Surroundings::new(grid, block, number, shared_bytes) })
        }))
        .map_err(|stop| Refusal::Thread(stop.into()))
    }

    /// Runs blocks in order. The next one starts when those before it have ended or are waiting.
    fn run_grid<'p>(&mut self, mut blocks: impl Iterator<Item = (Scheduler, Block<'p>)>) -> Result<(), Stop<Refusal>> {
        const PATIENCE: usize = 64;
        let (mut running, mut synced) = (Vec::new(), Vec::new());
        for round in 0.. {
            if running.is_empty() || round % PATIENCE == 0 {
                running.extend(blocks.next());
            }
            if running.is_empty() {
                running.append(&mut synced);
                running.iter_mut().for_each(|(scheduler, _)| scheduler.pass_grid_barrier());
            }
            if running.is_empty() {
                break;
            }
            for (mut scheduler, mut block) in std::mem::take(&mut running) {
                let mut turn = Turn { block: &mut block, machine: self, stop: None };
                let progress = scheduler.run(&mut turn);
                turn.stop.map_or(Ok(()), Err)?;
                match progress {
                    Progress::Finished | Progress::Faulted => {}
                    Progress::AtGridBarrier => synced.push((scheduler, block)),
                    Progress::Polling | Progress::Spinning => running.push((scheduler, block)),
                    Progress::Mistake(mistake) => {
                        let cause = Cause::Fault { kind: FaultKind::Synchronisation, message: mistake.message };
                        return Err(Stop { cause, origin: block.threads[mistake.blamed.0].origin() });
                    }
                }
            }
        }
        Ok(())
    }
}

impl Threads for Turn<'_, '_, '_> {
    fn resume(&mut self, thread: usize, reply: u64) -> Wait {
        self.machine.fuel = self.machine.fuel.saturating_sub(16);
        self.block.surroundings.thread_number = thread as u64;
        let thread = &mut self.block.threads[thread];
        let wait = match self.machine.fuel {
            0 => Err(Stop { cause: Cause::OutOfFuel, origin: thread.origin() }),
            _ => thread.resume(self.machine, &mut self.block.surroundings, reply),
        };
        wait.unwrap_or_else(|stop| {
            self.stop = Some(stop);
            Wait::new(Reason::Faulted, 0)
        })
    }
}
