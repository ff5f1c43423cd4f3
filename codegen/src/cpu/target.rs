//! What the lowering's requests become on the CPU: fields of the thread's [`Place`], and calls into the host.

use std::cell::{Cell, RefCell};
use std::mem::offset_of;

use gridlet_ir::abi::Settings;
use gridlet_ir::math::Math;
use gridlet_ir::passes::Verified;
use gridlet_ir::simt::{Reason, WARP_SIZE};
use gridlet_ir::{BinaryOp, FenceScope, FuncId, Origin, Register, Scalar, WarpOp};
use hashbrown::HashMap;
use inkwell::attributes::AttributeLoc;
use inkwell::values::{CallSiteValue, CallableValue, InstructionOpcode};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};

use super::entry::{self, Place};
use super::{fibre, float16, sanitizer};
use crate::lower::emit::{Emitter, Ll, Ty, built};
use crate::lower::target::{Access, At, Target, Unsupported};

/// A site is the number of a place, with the number of the calls that led there above these bits.
pub const SITE_BITS: u32 = 24;

pub struct Cpu {
    pub sites: RefCell<Sites>,
    /// Whether any code so far suspends its thread.
    pub waits: Cell<bool>,
    pub shared_align: Cell<u64>,
    /// Whether the program has a fence, and is sanitized.
    pub fences: bool,
    /// Whether [`Place::changes`] is kept.
    counts_changes: bool,
}

#[derive(Default)]
pub struct Sites {
    pub list: Vec<(Origin, FuncId)>,
    /// Copies that passes have made of one barrier are the same barrier.
    numbers: HashMap<(Origin, FuncId), usize>,
}

impl Cpu {
    pub fn new(program: &Verified, settings: &Settings) -> Self {
        Self {
            sites: RefCell::default(),
            waits: Cell::new(false),
            shared_align: Cell::new(64),
            fences: settings.sanitize && program.effects().fences,
            counts_changes: settings.sanitize || program.effects().polls,
        }
    }

    fn site<'ctx>(&self, at: &At<'_, 'ctx>) -> Ll<'ctx> {
        let Sites { list, numbers } = &mut *self.sites.borrow_mut();
        let number = *numbers.entry((at.origin.clone(), at.function)).or_insert_with_key(|site| {
            list.push(site.clone());
            list.len() - 1
        });
        at.emit.or(at.emit.shl(at.path, at.emit.int(64, SITE_BITS.into())), at.emit.int(64, number as i64))
    }

    /// Suspends the thread with a value, a mask and a lane, and gives the low `bits` of the reply.
    fn wait<'ctx>(&self, at: &At<'_, 'ctx>, reason: Reason, operands: &[Ll<'ctx>], bits: u32) -> Ll<'ctx> {
        let emit = at.emit;
        self.waits.set(true);
        let operand = |index| operands.get(index).map_or(emit.int(64, 0), |&value| emit.resize(value, 64, false));
        let reason = emit.int(64, fibre::REASONS.iter().take_while(|&&known| known != reason).count() as i64);
        let args = [pointer(at, offset_of!(Place, fibre)), reason, self.site(at), operand(0), operand(1), operand(2)];
        emit.resize(
            emit.results(call_host(emit, fibre::wait as *const (), &[emit.int_type(64)], &args))[0],
            bits,
            false,
        )
    }
}

fn place<'ctx>(at: &At<'_, 'ctx>) -> Ll<'ctx> {
    at.thread.expect("every function takes the thread")
}

fn field<'ctx>(at: &At<'_, 'ctx>, offset: usize) -> Ll<'ctx> {
    entry::get(at.emit, place(at), offset)
}

fn pointer<'ctx>(at: &At<'_, 'ctx>, offset: usize) -> Ll<'ctx> {
    entry::get_pointer(at.emit, place(at), offset)
}

/// Calls an `extern "C"` function of this process by its address, so that no symbol has to be found.
fn call_host<'ctx>(
    emit: &Emitter<'ctx>,
    function: *const (),
    results: &[Ty<'ctx>],
    args: &[Ll<'ctx>],
) -> CallSiteValue<'ctx> {
    let ty = emit.type_of_call(results, args).ptr_type(AddressSpace::default());
    let address = emit.int(64, function as i64).into_int_value().const_to_pointer(ty);
    emit.call(CallableValue::try_from(address).expect("the pointer is to a function"), args)
}

/// A value's bits, extended with zeros to 64.
fn word<'ctx>(emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
    match value {
        Ll::PointerValue(_) => emit.address(value),
        Ll::FloatValue(float) => word(emit, emit.bitcast(value, emit.int_type(float.get_type().get_bit_width()))),
        _ => emit.resize(value, 64, false),
    }
}

extern "C" fn yield_to_host() {
    std::thread::yield_now();
}

/// LLVM's own name for a math function that processors have an instruction for.
fn intrinsic(math: Math) -> Option<&'static str> {
    let name = math.row().name;
    let same = ["sqrt", "fabs", "floor", "ceil", "trunc", "round", "rint", "nearbyint", "fma", "copysign"];
    same.into_iter().find(|same| name.strip_suffix('f').unwrap_or(name) == *same).or(match name {
        "popc" | "popcll" => Some("ctpop"),
        "brev" | "brevll" => Some("bitreverse"),
        _ => None,
    })
}

/// How an intrinsic's name spells the type of a value.
fn suffix(value: Ll<'_>) -> String {
    match value {
        Ll::FloatValue(float) => format!("f{}", float.get_type().get_bit_width()),
        _ => format!("i{}", crate::lower::emit::bits(value)),
    }
}

/// The math functions that tell what kind of number a float is.
fn classify<'ctx>(emit: &Emitter<'ctx>, math: Math, value: Ll<'ctx>) -> Option<Ll<'ctx>> {
    let predicate = match math.row().name {
        "isnand" | "isnanf" => FloatPredicate::UNO,
        "isinfd" | "isinff" => FloatPredicate::OEQ,
        "isfinited" | "finitef" => FloatPredicate::OLT,
        _ => return None,
    };
    let size = emit.apply(&format!("llvm.fabs.{}", suffix(value)), value.get_type(), &[value]);
    let infinity = value.into_float_value().get_type().const_float(f64::INFINITY);
    Some(emit.resize(emit.compare_floats(predicate, size, infinity.into()), 32, false))
}

impl<'ctx> Target<'ctx> for Cpu {
    fn thread_type(&self, emit: &Emitter<'ctx>) -> Option<Ty<'ctx>> {
        Some(emit.pointer_type(AddressSpace::default()))
    }

    /// LLVM drops a guard that an earlier check implies, and its loop passes may then divide ahead of that check.
    fn guarded_divisor(&self, emit: &Emitter<'ctx>, divisor: Ll<'ctx>) -> Ll<'ctx> {
        emit.assembly("", "=r,0", false, &[divisor.get_type()], &[divisor])[0]
    }

    fn register(&self, at: &At<'_, 'ctx>, register: Register) -> Ll<'ctx> {
        let (triple, axis) = match register {
            Register::ThreadIdx(axis) => (offset_of!(Place, thread), axis),
            Register::BlockIdx(axis) => (offset_of!(Place, block), axis),
            Register::BlockDim(axis) => (offset_of!(Place, block_dim), axis),
            Register::GridDim(axis) => (offset_of!(Place, grid_dim), axis),
            Register::Lane => {
                return at.emit.and(field(at, offset_of!(Place, number)), at.emit.int(32, WARP_SIZE as i64 - 1));
            }
        };
        field(at, triple + 4 * axis as usize)
    }

    fn exit(&self, at: &At<'_, 'ctx>) {
        entry::set(at.emit, place(at), offset_of!(Place, exited), at.emit.int(32, 1));
    }

    fn has_exited(&self, at: &At<'_, 'ctx>) -> Option<Ll<'ctx>> {
        Some(at.emit.compare_with(IntPredicate::NE, field(at, offset_of!(Place, exited)), 0))
    }

    /// No debugger knows this device's code.
    fn stop(&self, _at: &At<'_, 'ctx>) {}

    fn pause(&self, at: &At<'_, 'ctx>, carried: &[Ll<'ctx>]) {
        let emit = at.emit;
        self.waits.set(true);
        let mix = |state, &value| {
            let product = emit.mul(emit.xor(state, word(emit, value)), emit.int(64, 0x2545_f491_4f6c_dd1d));
            emit.xor(product, emit.lshr(product, emit.int(64, 29)))
        };
        let state = [field(at, offset_of!(Place, changes))].iter().chain(carried).fold(emit.int(64, 0), mix);
        call_host(emit, fibre::poll as *const (), &[], &[pointer(at, offset_of!(Place, fibre)), self.site(at), state]);
    }

    fn changed(&self, at: &At<'_, 'ctx>, unless_still: Option<(Ll<'ctx>, Ll<'ctx>)>) {
        let emit = at.emit;
        if self.counts_changes {
            let change = unless_still.map_or(emit.int(1, 1), |(pointer, old)| {
                emit.compare(IntPredicate::NE, word(emit, emit.load(old.get_type(), pointer, 1, true)), word(emit, old))
            });
            let changes = emit.add(field(at, offset_of!(Place, changes)), emit.resize(change, 32, false));
            entry::set(emit, place(at), offset_of!(Place, changes), changes);
        }
    }

    fn wait_for_host(&self, at: &At<'_, 'ctx>) {
        call_host(at.emit, yield_to_host as *const (), &[], &[]);
    }

    /// A sleep may be as short as it likes, and a loop that has one pauses.
    fn sleep(&self, _at: &At<'_, 'ctx>, _nanoseconds: Ll<'ctx>) -> Result<(), Unsupported> {
        Ok(())
    }

    fn barrier(&self, at: &At<'_, 'ctx>) {
        self.wait(at, Reason::Barrier, &[], 64);
    }

    fn barrier_count(&self, at: &At<'_, 'ctx>, vote: Ll<'ctx>) -> Ll<'ctx> {
        self.wait(at, Reason::Barrier, &[vote], 32)
    }

    fn grid_barrier(&self, at: &At<'_, 'ctx>) -> Result<(), Unsupported> {
        self.wait(at, Reason::GridBarrier, &[], 64);
        Ok(())
    }

    fn fence(&self, at: &At<'_, 'ctx>, scope: FenceScope) {
        let emit = at.emit;
        // A block's threads share a processor, so for them only the compiler must not reorder.
        let within_block = scope == FenceScope::Block;
        built(emit.builder.build_fence(inkwell::AtomicOrdering::SequentiallyConsistent, within_block, ""));
        if self.fences {
            let (sanitizer, thread) = (pointer(at, offset_of!(Place, sanitizer)), field(at, offset_of!(Place, number)));
            call_host(
                emit,
                sanitizer::fence as *const (),
                &[],
                &[sanitizer, thread, emit.int(32, within_block.into())],
            );
        }
    }

    fn warp(
        &self,
        at: &At<'_, 'ctx>,
        op: WarpOp,
        mask: Ll<'ctx>,
        args: &[Ll<'ctx>],
    ) -> Result<Option<Ll<'ctx>>, Unsupported> {
        let bits = if matches!(op, WarpOp::All | WarpOp::Any | WarpOp::Uniform) { 1 } else { 32 };
        let arg = |index| args.get(index).copied().unwrap_or(at.emit.int(32, 0));
        Ok(Some(self.wait(at, Reason::Warp(op), &[arg(0), mask, arg(1)], bits)).filter(|_| op != WarpOp::Sync))
    }

    fn active_mask(&self, at: &At<'_, 'ctx>) -> Ll<'ctx> {
        self.wait(at, Reason::ActiveMask, &[], 32)
    }

    fn shared(&self, at: &At<'_, 'ctx>, offset: u64, _size: u64, align: u64) -> Ll<'ctx> {
        self.shared_align.set(self.shared_align.get().max(align));
        at.emit.offset(pointer(at, offset_of!(Place, static_shared)), offset)
    }

    fn dynamic_shared(&self, at: &At<'_, 'ctx>) -> (Ll<'ctx>, Ll<'ctx>) {
        (pointer(at, offset_of!(Place, dynamic_shared)), field(at, offset_of!(Place, dynamic_bytes)))
    }

    fn math(&self, at: &At<'_, 'ctx>, math: Math, args: &[Ll<'ctx>]) -> Result<Vec<Ll<'ctx>>, Unsupported> {
        let (emit, row) = (at.emit, math.row());
        if let Some(name) = intrinsic(math) {
            let result = emit.apply(&format!("llvm.{name}.{}", suffix(args[0])), args[0].get_type(), args);
            return Ok(vec![if result.is_int_value() {
                emit.resize(result, row.results[0].bits(), false)
            } else {
                result
            }]);
        }
        if let Some(result) = classify(emit, math, args[0]) {
            return Ok(vec![result]);
        }
        let evaluate = row.evaluate.ok_or_else(|| format!("`{}` runs only on a GPU", row.name))?;
        let mut words = [emit.int(64, 0); 4];
        for ((word, &arg), ty) in words.iter_mut().zip(args).zip(row.params) {
            *word = emit.resize(emit.bitcast(arg, emit.int_type(ty.bits())), 64, ty.is_signed());
        }
        let call = call_host(emit, evaluate as *const (), &[emit.int_type(64); 2], &words);
        for attribute in ["readnone", "nounwind", "willreturn"] {
            call.add_attribute(AttributeLoc::Function, emit.attribute(attribute));
        }
        let results = emit.results(call).into_iter().zip(row.results);
        Ok(results.map(|(word, &ty)| emit.bitcast(emit.resize(word, ty.bits(), false), emit.scalar_type(ty))).collect())
    }

    fn assembly(
        &self,
        _at: &At<'_, 'ctx>,
        _text: &str,
        _constraints: &str,
        _results: &[Ty<'ctx>],
        _args: &[Ll<'ctx>],
    ) -> Result<Vec<Ll<'ctx>>, Unsupported> {
        Err("inline PTX runs only on a GPU".into())
    }

    fn external(
        &self,
        _at: &At<'_, 'ctx>,
        symbol: &str,
        _results: &[Ty<'ctx>],
        _args: &[Ll<'ctx>],
    ) -> Result<Vec<Ll<'ctx>>, Unsupported> {
        Err(format!("`{symbol}` is outside code, which runs only on a GPU"))
    }

    fn float_to_int(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>, to: Scalar) -> Ll<'ctx> {
        let opcode = if to.is_signed() { "fptosi" } else { "fptoui" };
        emit.apply(&format!("llvm.{opcode}.sat.i{}.{}", to.bits(), suffix(value)), emit.scalar_type(to), &[value])
    }

    fn float_min_max(&self, emit: &Emitter<'ctx>, op: BinaryOp, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
        let (better, merge) = match op {
            BinaryOp::Min => (FloatPredicate::OLT, InstructionOpcode::Or),
            _ => (FloatPredicate::OGT, InstructionOpcode::And),
        };
        let takes_b = emit.or(emit.compare_floats(better, b, a), emit.compare_floats(FloatPredicate::UNO, a, a));
        // Equal numbers differ at most in the sign of a zero.
        let bits = emit.int_type(a.into_float_value().get_type().get_bit_width());
        let tied = emit.bitcast(emit.binary(merge, emit.bitcast(a, bits), emit.bitcast(b, bits)), a.get_type());
        emit.select(emit.compare_floats(FloatPredicate::OEQ, a, b), tied, emit.select(takes_b, b, a))
    }

    fn widen_float16(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        float16::widen(emit, value)
    }

    fn round_to_float16(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        float16::round(emit, value)
    }

    fn observe(&self, at: &At<'_, 'ctx>, access: Access, address: Ll<'ctx>, size: u64) {
        let emit = at.emit;
        let (sanitizer, thread) = (pointer(at, offset_of!(Place, sanitizer)), field(at, offset_of!(Place, number)));
        let args = [sanitizer, thread, self.site(at), emit.generic(address), emit.int(64, size as i64)];
        call_host(emit, sanitizer::observer(access) as *const (), &[], &args);
    }
}
