//! Performs the instructions that allocate, copy, print, launch and use files.

use hashbrown::HashMap;

use super::code::{Action, ActionKind};
use super::thread::{held, spend};
use super::{Cause, Dispatch, Launch, LaunchSize, Machine, View};
use crate::simt::WARP_SIZE;
use crate::{FaultKind, Origin, Register, ViewType, format};

/// The steps that an action is charged, beside those for its bytes.
const ACTION_STEPS: u64 = 16;

/// Where a thread is in its launch, and what it shares with its block. Array code has no use for it.
pub struct Surroundings<B> {
    pub grid: [u64; 3],
    pub block: [u64; 3],
    /// Both are counted with x fastest.
    pub block_number: u64,
    pub thread_number: u64,
    pub dynamic_bytes: u64,
    pub shared: HashMap<Option<u32>, (B, u64)>,
}

/// Lists that are kept from one action to the next, so that a launch or a copy allocates nothing.
pub struct Scratch<B> {
    /// An action's inputs, and then its outputs.
    words: Vec<u64>,
    buffers: Vec<B>,
    bytes: Vec<u8>,
}

impl<B> Surroundings<B> {
    pub fn new(grid: [u64; 3], block: [u64; 3], block_number: u64, dynamic_bytes: u64) -> Self {
        Self { grid, block, block_number, thread_number: 0, dynamic_bytes, shared: HashMap::new() }
    }

    fn register(&self, register: Register) -> u64 {
        let index = |number: u64, sizes: [u64; 3], axis: u8| {
            number / sizes[..axis as usize].iter().product::<u64>() % sizes[axis as usize]
        };
        match register {
            Register::ThreadIdx(axis) => index(self.thread_number, self.block, axis),
            Register::BlockIdx(axis) => index(self.block_number, self.grid, axis),
            Register::BlockDim(axis) => self.block[axis as usize],
            Register::GridDim(axis) => self.grid[axis as usize],
            Register::Lane => self.thread_number % WARP_SIZE as u64,
        }
    }
}

impl<B: Clone> Scratch<B> {
    pub fn new() -> Self {
        Self { words: Vec::new(), buffers: Vec::new(), bytes: Vec::new() }
    }

    #[inline(never)]
    pub fn perform<M: Machine<Buffer = B>>(
        &mut self,
        action: &Action,
        origin: &Origin,
        words: &mut [u64],
        holders: &mut [Option<B>],
        machine: &mut M,
        surroundings: &mut Surroundings<B>,
    ) -> Result<(), Cause<M::Error>> {
        spend(machine, ACTION_STEPS)?;
        self.words.clear();
        self.words.extend(action.inputs.words.iter().map(|&word| words[word as usize]));
        self.buffers.extend(action.inputs.buffers.iter().map(|&holder| held(holders, holder).clone()));
        let buffer = self.run(&action.kind, origin, machine, surroundings);
        self.buffers.clear();
        if let (Some(buffer), Some(&holder)) = (buffer?, action.outputs.buffers.first()) {
            holders[holder as usize] = Some(buffer);
        }
        for (&to, &word) in action.outputs.words.iter().zip(&self.words) {
            words[to as usize] = word;
        }
        Ok(())
    }

    /// Gives the buffer of a view that the action makes.
    fn run<M: Machine<Buffer = B>>(
        &mut self,
        kind: &ActionKind,
        origin: &Origin,
        machine: &mut M,
        surroundings: &mut Surroundings<B>,
    ) -> Result<Option<B>, Cause<M::Error>> {
        match kind {
            ActionKind::Allocate { ty, zeroed, align } => {
                let memory = machine.allocate(self.storage_size(ty)?, *align, *zeroed)?;
                return Ok(self.make_view(ty, memory));
            }
            ActionKind::Table(ty, bytes) => {
                self.words.extend(ty.shape.iter().flatten());
                return Ok(self.make_view(ty, machine.table(bytes)?));
            }
            ActionKind::Shared(ty, id) => {
                let dynamic = surroundings.dynamic_bytes;
                let fitting = dynamic.checked_div(ty.element.size()).unwrap_or(0);
                self.words.extend(ty.shape.iter().map(|extent| extent.unwrap_or(fitting)));
                if !surroundings.shared.contains_key(id) {
                    let size = if id.is_some() { self.storage_size(ty)? } else { dynamic };
                    surroundings.shared.insert(*id, machine.allocate(size, 16, false)?);
                }
                return Ok(self.make_view(ty, surroundings.shared[id].clone()));
            }
            ActionKind::Address => self.words[0] = self.words[0].wrapping_add(machine.identity(&self.buffers[0])),
            ActionKind::Copy { target, source } => self.copy(target, source, machine)?,
            ActionKind::Register(register) => self.words.push(surroundings.register(*register)),
            ActionKind::Fault(_, message, types) | ActionKind::Print(message, types) => {
                let mut read = |view: usize, address, into: &mut [u8]| machine.read(&self.buffers[view], address, into);
                let message = format::values(message, types, &self.words, &mut read)?;
                if let &ActionKind::Fault(kind, ..) = kind {
                    return Err(Cause::Fault { kind, message });
                }
                spend(machine, ACTION_STEPS * message.len() as u64)?;
                machine.print(&message)?;
            }
            ActionKind::Launch { kernel, sizes, packing } => {
                let (sizes, args) = self.words.split_at(*sizes);
                let triple = |first: usize| std::array::from_fn(|axis| sizes[first + axis] as i64);
                let size = match *sizes {
                    [threads] => LaunchSize::Threads(threads as i64),
                    _ => LaunchSize::Grid { grid: triple(0), block: triple(3), shared_bytes: sizes[6] as i64 },
                };
                packing.pack(args.iter().copied(), &mut self.bytes);
                machine.launch(Launch {
                    kernel: *kernel,
                    size,
                    params: &self.bytes,
                    buffers: &self.buffers,
                    origin,
                })?;
            }
            ActionKind::Dispatch(nest) => {
                machine.dispatch(Dispatch { nest, words: &self.words, buffers: &self.buffers, origin, steps: None })?;
            }
            ActionKind::IsGpu => self.words = vec![machine.is_gpu().into()],
            ActionKind::MatMul(ty) => {
                let views = [0, 1, 2].map(|nth| &self.words[nth * ty.words()..][..ty.words()]);
                self.words = vec![machine.multiply(ty, views, &self.buffers)?.into()];
            }
            ActionKind::Synchronize => machine.synchronize()?,
            ActionKind::LoadFile(ty, path) => {
                let view = machine.load_file(path, ty)?;
                self.words = view.words;
                return Ok(Some(view.buffer));
            }
            ActionKind::SaveFile(ty, path) => {
                machine.save_file(path, ty, &View { buffer: self.buffers[0].clone(), words: self.words.clone() })?;
            }
        }
        Ok(None)
    }

    /// The words are the extents.
    fn storage_size<E>(&self, ty: &ViewType) -> Result<u64, Cause<E>> {
        ty.storage_size(&self.words).ok_or_else(|| {
            let extents: Vec<_> = self.words.iter().map(u64::to_string).collect();
            let message = format!("out of memory: {} elements of `{}` are too many", extents.join(" x "), ty.element);
            Cause::Fault { kind: FaultKind::Value, message }
        })
    }

    /// Turns the words from extents into a contiguous view.
    fn make_view(&mut self, ty: &ViewType, (buffer, address): (B, u64)) -> Option<B> {
        self.words.insert(0, address);
        self.words.resize(ty.words(), 0);
        ty.complete_contiguous(&mut self.words);
        Some(buffer)
    }

    fn copy<M: Machine<Buffer = B>>(
        &mut self,
        target: &ViewType,
        source: &ViewType,
        machine: &mut M,
    ) -> Result<(), Cause<M::Error>> {
        let (to, from) = self.words.split_at(target.words());
        read_elements(machine, source, &self.buffers[1], from, &mut self.bytes)?;
        let mut rest = &self.bytes[..];
        target.for_each_offset(to, |offset| {
            let element = rest.split_off(..target.element.size() as usize).unwrap_or_default();
            target
                .for_each_piece(to, offset, |address, range| machine.write(&self.buffers[0], address, &element[range]))
        })?;
        self.bytes.clear();
        self.bytes.shrink_to(1 << 16);
        Ok(())
    }
}

/// Replaces `bytes` with a view's elements, whole and in C order.
pub fn read_elements<M: Machine>(
    machine: &mut M,
    ty: &ViewType,
    buffer: &M::Buffer,
    words: &[u64],
    bytes: &mut Vec<u8>,
) -> Result<(), Cause<M::Error>> {
    bytes.clear();
    ty.for_each_offset(words, |offset| {
        spend(machine, 4 + ty.element.size() / 8)?;
        let start = bytes.len();
        bytes.resize(start + ty.element.size() as usize, 0);
        Ok(ty.for_each_piece(words, offset, |address, range| {
            machine.read(buffer, address, &mut bytes[start..][range])
        })?)
    })
}
