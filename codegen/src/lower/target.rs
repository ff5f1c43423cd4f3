//! What the lowering asks of a device.
//!
//! Values are as [`Emitter::scalar_type`] holds them, except that an element in memory is never an `i1`. A pointer
//! may point to any type. The default methods are plain LLVM, for a device that has nothing better.

use std::mem::offset_of;

use gridlet_ir::artifact::channel::Control;
use gridlet_ir::math::Math;
use gridlet_ir::{AtomicOp, BinaryOp, CacheHint, FenceScope, FuncId, Origin, Register, Scalar, Value, WarpOp};
use inkwell::{AddressSpace, AtomicOrdering, AtomicRMWBinOp, IntPredicate};

use super::emit::{Emitter, Ll, Ty, Unrolling, built};

/// The place for which code is being made.
#[derive(Clone, Copy)]
pub struct At<'a, 'ctx> {
    pub emit: &'a Emitter<'ctx>,
    /// The first parameter of the current function, if the target has a [`Target::thread_type`].
    pub thread: Option<Ll<'ctx>>,
    /// A pointer to the stream's `Control`, in a kernel that faults, prints or syncs its grid, or is sanitized.
    pub control: Option<Ll<'ctx>>,
    /// `CallPaths::complete` turns these three into a whole chain of calls. `path` is an `i64`.
    pub origin: &'a Origin,
    pub function: FuncId,
    pub path: Ll<'ctx>,
}

impl<'ctx> At<'_, 'ctx> {
    /// A pointer to the field of the stream's [`Control`] at `offset`.
    pub fn control_field(&self, offset: usize) -> Ll<'ctx> {
        self.emit.offset(self.control.expect("a kernel that uses its channel passes it on"), offset as u64)
    }

    /// An `i1`. Unless it is `fresh`, it may miss a fault of the running kernel.
    pub fn stream_has_fault(&self, fresh: bool) -> Ll<'ctx> {
        let flag = self.emit.load(self.emit.int_type(32), self.control_field(offset_of!(Control, faulted)), 4, fresh);
        self.emit.compare_with(IntPredicate::NE, flag, 0)
    }
}

/// What the device lacks, as a whole message for the user.
pub type Unsupported = String;

/// What a thread does to some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Atomic,
    VolatileRead,
    /// An atomic exchange too, which may be an element's first write.
    VolatileWrite,
    /// The source and then the target of a copy of a record or of an array's element, which may be partly unwritten.
    CopyFrom,
    CopyTo,
    /// Makes them a new local array, which counts as unwritten. A zeroed one is then written.
    Allocate,
}

pub trait Target<'ctx> {
    /// The type of a value that stands for the running thread, and that every function takes first.
    fn thread_type(&self, _emit: &Emitter<'ctx>) -> Option<Ty<'ctx>> {
        None
    }

    /// The address space of arguments, tables and the channel.
    fn global_space(&self) -> AddressSpace {
        AddressSpace::default()
    }

    /// Gives an `i32`.
    fn register(&self, at: &At<'_, 'ctx>, register: Register) -> Ll<'ctx>;

    /// Runs first in the kernel.
    fn start(&self, _at: &At<'_, 'ctx>) {}

    /// Runs when the kernel returns.
    fn finish(&self, _at: &At<'_, 'ctx>) {}

    /// Ends the thread after a fault. The lowering then returns from the current function.
    fn exit(&self, at: &At<'_, 'ctx>);

    /// For a target on which [`Self::exit`] comes back: an `i1` that says whether it has run. The lowering asks after
    /// each call and each grid barrier of a kernel that can fault, and returns if so.
    fn has_exited(&self, _at: &At<'_, 'ctx>) -> Option<Ll<'ctx>> {
        None
    }

    /// How to unroll a `For`, unless LLVM is to choose.
    fn unrolling(&self, _counted_loop: Value) -> Option<Unrolling> {
        None
    }

    /// In a debug build, adds an instruction that changes nothing, so that each statement has one to stop at.
    fn mark_statement(&self, _at: &At<'_, 'ctx>) {}

    /// Stops in the debugger.
    fn stop(&self, at: &At<'_, 'ctx>);

    /// Lets other threads run, in a loop that may be waiting for them. `carried` is what its next trip starts from.
    fn pause(&self, _at: &At<'_, 'ctx>, _carried: &[Ll<'ctx>]) {}

    /// Runs after a write, so that a loop that writes is not taken for a deadlock. An atomic gives its element and
    /// the value that was there, since it may have changed nothing.
    fn changed(&self, _at: &At<'_, 'ctx>, _unless_still: Option<(Ll<'ctx>, Ll<'ctx>)>) {}

    /// Waits a moment for the host to drain the ring of prints.
    fn wait_for_host(&self, at: &At<'_, 'ctx>);

    /// `nanoseconds` is an `i32`.
    fn sleep(&self, at: &At<'_, 'ctx>, nanoseconds: Ll<'ctx>) -> Result<(), Unsupported>;

    /// Takes an address in global memory as an `i64`. It is only a hint.
    fn prefetch(&self, _at: &At<'_, 'ctx>, _address: Ll<'ctx>) {}

    fn barrier(&self, at: &At<'_, 'ctx>);

    /// Takes an `i1` and gives an `i32`.
    fn barrier_count(&self, at: &At<'_, 'ctx>, vote: Ll<'ctx>) -> Ll<'ctx>;

    /// Waits for every thread of the grid that has not returned, or ends the thread once the stream has a fault.
    fn grid_barrier(&self, at: &At<'_, 'ctx>) -> Result<(), Unsupported>;

    fn fence(&self, at: &At<'_, 'ctx>, scope: FenceScope);

    /// Gives what [`WarpOp`] says, or nothing for `Sync`.
    fn warp(
        &self,
        at: &At<'_, 'ctx>,
        op: WarpOp,
        mask: Ll<'ctx>,
        args: &[Ll<'ctx>],
    ) -> Result<Option<Ll<'ctx>>, Unsupported>;

    fn active_mask(&self, at: &At<'_, 'ctx>) -> Ll<'ctx>;

    /// A pointer to one static shared array. The lowering has laid them all out, and this one starts at `offset`.
    fn shared(&self, at: &At<'_, 'ctx>, offset: u64, size: u64, align: u64) -> Ll<'ctx>;

    /// A pointer to the dynamic shared memory, which is aligned to 16 bytes, and its size in bytes as an `i32`.
    fn dynamic_shared(&self, at: &At<'_, 'ctx>) -> (Ll<'ctx>, Ll<'ctx>);

    /// Gives each of the row's results.
    fn math(&self, at: &At<'_, 'ctx>, math: Math, args: &[Ll<'ctx>]) -> Result<Vec<Ll<'ctx>>, Unsupported>;

    /// Inline PTX.
    fn assembly(
        &self,
        at: &At<'_, 'ctx>,
        text: &str,
        constraints: &str,
        results: &[Ty<'ctx>],
        args: &[Ll<'ctx>],
    ) -> Result<Vec<Ll<'ctx>>, Unsupported>;

    /// Calls a function of outside code.
    fn external(
        &self,
        at: &At<'_, 'ctx>,
        symbol: &str,
        results: &[Ty<'ctx>],
        args: &[Ll<'ctx>],
    ) -> Result<Vec<Ll<'ctx>>, Unsupported>;

    /// From a `float` or `double` to an integer type of 32 or 64 bits: truncates, saturates and turns NaN into 0.
    fn float_to_int(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>, to: Scalar) -> Ll<'ctx>;

    /// `Min` or `Max` of two `float`s or `double`s: ignores a NaN, and puts -0.0 below 0.0.
    fn float_min_max(&self, emit: &Emitter<'ctx>, op: BinaryOp, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx>;

    /// Divides two `float`s or `double`s, if the device has a better way than LLVM's instruction.
    fn own_division(&self, _emit: &Emitter<'ctx>, _a: Ll<'ctx>, _b: Ll<'ctx>) -> Option<Ll<'ctx>> {
        None
    }

    /// An integer divisor that is not a constant, in a form whose guard against zero the optimiser must keep.
    fn guarded_divisor(&self, _emit: &Emitter<'ctx>, divisor: Ll<'ctx>) -> Ll<'ctx> {
        divisor
    }

    /// Clears the sign of a `float` or `double`, if one instruction does that.
    fn native_abs(&self, _emit: &Emitter<'ctx>, _value: Ll<'ctx>) -> Option<Ll<'ctx>> {
        None
    }

    /// From the bits of a `float16` to a `float`.
    fn widen_float16(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx>;

    /// From a `float` to the bits of the nearest `float16`.
    fn round_to_float16(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx>;

    /// Rounds a `float` or `double` to `float16` or `bfloat16`, if one instruction does that.
    fn native_rounding(&self, _emit: &Emitter<'ctx>, _value: Ll<'ctx>, _to: Scalar) -> Option<Ll<'ctx>> {
        None
    }

    /// Arithmetic on two `float16`s or `bfloat16`s, if one instruction does that.
    fn native_half(&self, _emit: &Emitter<'ctx>, _op: BinaryOp, _ty: Scalar, _args: [Ll<'ctx>; 2]) -> Option<Ll<'ctx>> {
        None
    }

    /// Moves a pointer by `count` elements of `size` bytes, if the device has a better way than LLVM's instruction.
    fn advance(&self, _emit: &Emitter<'ctx>, _pointer: Ll<'ctx>, _size: u64, _count: Ll<'ctx>) -> Option<Ll<'ctx>> {
        None
    }

    /// A load of a scalar or a vector.
    fn load(&self, emit: &Emitter<'ctx>, ty: Ty<'ctx>, pointer: Ll<'ctx>, align: u64, hint: CacheHint) -> Ll<'ctx> {
        emit.load(ty, pointer, align, hint == CacheHint::Volatile)
    }

    fn store(&self, emit: &Emitter<'ctx>, pointer: Ll<'ctx>, value: Ll<'ctx>, align: u64, hint: CacheHint) {
        emit.store(pointer, value, align, hint == CacheHint::Volatile);
    }

    /// Copies bytes to the same place or to a disjoint one. Both are aligned to `align`.
    fn copy(&self, emit: &Emitter<'ctx>, target: Ll<'ctx>, source: Ll<'ctx>, size: u64, align: u64) {
        let [target, source] = [target, source].map(|at| emit.pointer_to(emit.int_type(8), at).into_pointer_value());
        let size = emit.int(64, size as i64).into_int_value();
        built(emit.builder.build_memcpy(target, align as u32, source, align as u32, size));
    }

    /// An `i1` that says whether `pointer` is to memory that only this thread has, if atomics do not work there.
    fn is_private(&self, _emit: &Emitter<'ctx>, _pointer: Ll<'ctx>) -> Option<Ll<'ctx>> {
        None
    }

    /// An atomic update of an aligned element that gives its old value, if the device has an instruction for it.
    /// Otherwise the lowering loops on [`Self::compare_swap`].
    fn atomic(
        &self,
        emit: &Emitter<'ctx>,
        op: AtomicOp,
        ty: Scalar,
        at: Ll<'ctx>,
        value: Ll<'ctx>,
    ) -> Option<Ll<'ctx>> {
        integer_atomic(emit, op, ty, at, value, ORDERING)
    }

    /// Compares and swaps an aligned integer of any width, and gives its old value.
    fn compare_swap(&self, emit: &Emitter<'ctx>, at: Ll<'ctx>, expected: Ll<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        integer_compare_swap(emit, at, expected, value, ORDERING)
    }

    /// Runs at each access to `size` bytes of the program's memory when the settings ask for the sanitizer: after a
    /// store or a copy's write, so that the value shows, and before any other.
    fn observe(&self, _at: &At<'_, 'ctx>, _access: Access, _pointer: Ll<'ctx>, _size: u64) {}
}

/// On x86 this costs no more than a relaxed update, and it keeps LLVM from moving other accesses across a lock.
const ORDERING: AtomicOrdering = AtomicOrdering::SequentiallyConsistent;

/// LLVM's own atomic update, if it has this one.
pub fn integer_atomic<'ctx>(
    emit: &Emitter<'ctx>,
    op: AtomicOp,
    ty: Scalar,
    at: Ll<'ctx>,
    value: Ll<'ctx>,
    ordering: AtomicOrdering,
) -> Option<Ll<'ctx>> {
    let op = match op {
        _ if ty.is_float() => return None,
        AtomicOp::Add => AtomicRMWBinOp::Add,
        AtomicOp::And => AtomicRMWBinOp::And,
        AtomicOp::Or => AtomicRMWBinOp::Or,
        AtomicOp::Xor => AtomicRMWBinOp::Xor,
        AtomicOp::Min if ty.is_signed() => AtomicRMWBinOp::Min,
        AtomicOp::Max if ty.is_signed() => AtomicRMWBinOp::Max,
        AtomicOp::Min => AtomicRMWBinOp::UMin,
        AtomicOp::Max => AtomicRMWBinOp::UMax,
        AtomicOp::Exchange => AtomicRMWBinOp::Xchg,
        AtomicOp::Increment | AtomicOp::Decrement => return None,
    };
    let pointer = emit.pointer_to(value.get_type(), at).into_pointer_value();
    let update = emit.builder.build_atomicrmw(op, pointer, value.into_int_value(), ordering);
    Some(built(update).into())
}

/// LLVM's own compare-and-swap.
pub fn integer_compare_swap<'ctx>(
    emit: &Emitter<'ctx>,
    at: Ll<'ctx>,
    expected: Ll<'ctx>,
    value: Ll<'ctx>,
    ordering: AtomicOrdering,
) -> Ll<'ctx> {
    let pointer = emit.pointer_to(value.get_type(), at).into_pointer_value();
    let pair = built(emit.builder.build_cmpxchg(pointer, expected, value, ordering, ordering));
    built(emit.builder.build_extract_value(pair, 0, ""))
}
