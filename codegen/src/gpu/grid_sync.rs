//! A barrier for the whole grid, under a cooperative launch.
//!
//! A thread that has ended counts as arrived, whether it returned or faulted, so the barrier never hangs. Each block
//! counts its ended threads in shared memory. One word of the stream's `Control` counts the blocks that are waiting
//! and those that have ended, and holds a generation that waiting blocks watch. It is back to no blocks when the
//! kernel ends.

use std::mem::offset_of;

use gridlet_ir::artifact::channel::Control;
use gridlet_ir::{AtomicOp, FenceScope, Register, Scalar};
use inkwell::IntPredicate::{EQ, NE};

use super::target::Gpu;
use crate::lower::emit::Ll;
use crate::lower::target::{At, Target};

/// Where the word's fields start. The count of waiting blocks is lowest.
const ENDED: i64 = 24;
const GENERATION: i64 = 48;

/// Offsets in a block's own state.
const ENDED_THREADS: u64 = 0;
const ELECTION: u64 = 4;

pub struct GridSync<'a, 'ctx> {
    pub gpu: &'a Gpu<'ctx>,
    pub at: &'a At<'a, 'ctx>,
}

impl<'ctx> GridSync<'_, 'ctx> {
    pub fn start(&self) {
        let emit = self.at.emit;
        emit.when(self.is_first_thread(), || emit.store(self.block_state(0), emit.int(64, 0), 8, true));
        self.gpu.barrier(self.at);
    }

    /// Runs when a thread ends.
    pub fn leave(&self) {
        let emit = self.at.emit;
        self.gpu.fence(self.at, FenceScope::Device);
        let earlier = self.update(AtomicOp::Add, Scalar::U32, self.block_state(ENDED_THREADS), emit.int(32, 1));
        let is_last = emit.compare(EQ, emit.add(earlier, emit.int(32, 1)), self.volume(Register::BlockDim));
        emit.when(is_last, || _ = self.count_block(1 << ENDED));
    }

    /// Waits for the grid. Gives an `i1` that says whether the stream has a fault.
    pub fn wait(&self) -> Ll<'ctx> {
        let emit = self.at.emit;
        self.gpu.barrier(self.at);
        let ended = emit.load(emit.int_type(32), self.block_state(ENDED_THREADS), 4, true);
        // The counter wraps back to 0 once every living thread has drawn from it.
        let elect = || {
            let last = emit.sub(emit.sub(self.volume(Register::BlockDim), ended), emit.int(32, 1));
            emit.compare_with(EQ, self.update(AtomicOp::Increment, Scalar::U32, self.block_state(ELECTION), last), 0)
        };
        let leads = emit.choose(emit.compare_with(EQ, ended, 0), || self.is_first_thread(), elect);
        let wait = || {
            let generation = |word| emit.lshr(word, emit.int(64, GENERATION));
            let before = generation(self.count_block(1));
            emit.repeat(before, |_| {
                let now = generation(emit.load(emit.int_type(64), self.word(), 8, true));
                (now, emit.compare(NE, now, before))
            });
            self.gpu.fence(self.at, FenceScope::Device);
            self.at.stream_has_fault(true)
        };
        let faulted = emit.choose(leads, wait, || emit.int(1, 0));
        emit.compare_with(NE, self.gpu.barrier_count(self.at, faulted), 0)
    }

    /// Counts this block as waiting or as ended, starts the next generation if it is the last, and gives the word.
    fn count_block(&self, one: i64) -> Ll<'ctx> {
        let emit = self.at.emit;
        let number = |number| emit.int(64, number);
        self.gpu.fence(self.at, FenceScope::Device);
        let word = emit.add(self.update(AtomicOp::Add, Scalar::U64, self.word(), number(one)), number(one));
        let field = |word| emit.and(word, number((1 << ENDED) - 1));
        let (waiting, ended) = (field(word), field(emit.lshr(word, number(ENDED))));
        let blocks = emit.resize(self.volume(Register::GridDim), 64, false);
        emit.when(emit.compare(EQ, emit.add(waiting, ended), blocks), || {
            let done = emit.select(emit.compare_with(EQ, waiting, 0), emit.shl(ended, number(ENDED)), waiting);
            self.update(AtomicOp::Add, Scalar::U64, self.word(), emit.sub(number(1 << GENERATION), done));
        });
        word
    }

    fn update(&self, op: AtomicOp, ty: Scalar, pointer: Ll<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        self.gpu.atomic(self.at.emit, op, ty, pointer, value).expect("every GPU has this atomic")
    }

    fn is_first_thread(&self) -> Ll<'ctx> {
        let emit = self.at.emit;
        let [x, y, z] = [0, 1, 2].map(|axis| self.gpu.register(self.at, Register::ThreadIdx(axis)));
        emit.compare_with(EQ, emit.or(emit.or(x, y), z), 0)
    }

    fn volume(&self, register: fn(u8) -> Register) -> Ll<'ctx> {
        let [x, y, z] = [0, 1, 2].map(|axis| self.gpu.register(self.at, register(axis)));
        self.at.emit.mul(self.at.emit.mul(x, y), z)
    }

    fn block_state(&self, offset: u64) -> Ll<'ctx> {
        // No array of the program has this offset.
        self.at.emit.offset(self.gpu.shared(self.at, u64::MAX, 8, 8), offset)
    }

    fn word(&self) -> Ll<'ctx> {
        self.at.control_field(offset_of!(Control, grid_barrier))
    }
}
