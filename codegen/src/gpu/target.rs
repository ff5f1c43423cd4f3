//! The GPU's side of the lowering.
//!
//! libNVVM's two readers disagree on the names of many intrinsics, so inline PTX is used wherever the optimiser has
//! nothing to gain from understanding an instruction.

use std::cell::{Cell, RefCell};

use gridlet_ir::math::Math;
use gridlet_ir::passes::Verified;
use gridlet_ir::{AtomicOp, BinaryOp, CacheHint, FenceScope, Register, Scalar, Value, WarpOp};
use hashbrown::HashMap;
use inkwell::module::Linkage;
use inkwell::types::BasicType;
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};

use super::effort::Effort;
use super::grid_sync::GridSync;
use super::{address, division, math, memory, outside};
use crate::lower::emit::{Emitter, Ll, Ty, Unrolling, bits};
use crate::lower::target::{At, Target, Unsupported};
use crate::toolkit::{Arch, ToolOptions};

pub const GLOBAL: u16 = 1;
pub const SHARED: u16 = 3;

/// The target for one kernel.
pub struct Gpu<'ctx> {
    arch: Arch,
    effort: Effort,
    fast_math: bool,
    cooperative: bool,
    /// The static shared arrays, by their offsets.
    shared: RefCell<HashMap<u64, Ll<'ctx>>>,
    stops: Cell<u32>,
}

/// The constraint of a value's register in inline PTX.
pub fn constraint(ty: Ty<'_>) -> &'static str {
    match ty {
        Ty::FloatType(float) if float.get_bit_width() == 32 => "f",
        Ty::FloatType(_) => "d",
        Ty::IntType(int) if int.get_bit_width() == 16 => "h",
        Ty::IntType(int) if int.get_bit_width() == 32 => "r",
        _ => "l",
    }
}

fn constraints(results: &[Ty<'_>], args: &[Ll<'_>]) -> Vec<String> {
    let outputs = results.iter().map(|&ty| format!("={}", constraint(ty)));
    outputs.chain(args.iter().map(|arg| constraint(arg.get_type()).to_owned())).collect()
}

/// Inline PTX that only computes. Its result is `$0`, and its arguments follow.
pub fn compute<'ctx>(emit: &Emitter<'ctx>, text: &str, result: Scalar, args: &[Ll<'ctx>]) -> Ll<'ctx> {
    let results = [emit.scalar_type(result)];
    emit.assembly(text, &constraints(&results, args).join(","), false, &results, args)[0]
}

/// Inline PTX that stays in its place among memory accesses.
pub fn perform<'ctx>(emit: &Emitter<'ctx>, text: &str, results: &[Ty<'ctx>], args: &[Ll<'ctx>]) -> Vec<Ll<'ctx>> {
    let mut constraints = constraints(results, args);
    constraints.push("~{memory}".to_owned());
    emit.assembly(text, &constraints.join(","), true, results, args)
}

/// PTX's name for a float type.
pub fn float_name(ty: Scalar) -> &'static str {
    match ty {
        Scalar::F16 => "f16",
        Scalar::BF16 => "bf16",
        Scalar::F32 => "f32",
        _ => "f64",
    }
}

fn float_type(emit: &Emitter<'_>, value: Ll<'_>) -> Scalar {
    if value.get_type() == emit.scalar_type(Scalar::F32) { Scalar::F32 } else { Scalar::F64 }
}

/// Calls the form of an intrinsic that suits its first argument, a `float` or a `double`.
fn float_intrinsic<'ctx>(emit: &Emitter<'ctx>, name: &str, args: &[Ll<'ctx>]) -> Ll<'ctx> {
    let suffix = if float_type(emit, args[0]) == Scalar::F32 { 'f' } else { 'd' };
    emit.apply(&format!("llvm.nvvm.{name}.{suffix}"), args[0].get_type(), args)
}

impl<'ctx> Gpu<'ctx> {
    pub fn new(options: &ToolOptions, kernel: &Verified) -> Self {
        let effort = Effort::of(kernel.kernel(), options);
        let (fast_math, cooperative) = (kernel.kernel().header.options.fastmath, kernel.effects().grid_sync);
        Self { arch: options.arch, effort, fast_math, cooperative, shared: RefCell::default(), stops: Cell::new(0) }
    }

    fn require(&self, least: u32, feature: &str) -> Result<(), Unsupported> {
        if self.arch.number() >= least {
            return Ok(());
        }
        Err(format!("{feature} needs sm_{least} or newer, and this kernel is compiled for {}", self.arch))
    }

    fn grid_sync<'a>(&'a self, at: &'a At<'a, 'ctx>) -> Option<GridSync<'a, 'ctx>> {
        self.cooperative.then_some(GridSync { gpu: self, at })
    }
}

impl<'ctx> Target<'ctx> for Gpu<'ctx> {
    fn global_space(&self) -> AddressSpace {
        GLOBAL.into()
    }

    fn register(&self, at: &At<'_, 'ctx>, register: Register) -> Ll<'ctx> {
        let (name, axis) = match register {
            Register::ThreadIdx(axis) => ("tid", Some(axis)),
            Register::BlockIdx(axis) => ("ctaid", Some(axis)),
            Register::BlockDim(axis) => ("ntid", Some(axis)),
            Register::GridDim(axis) => ("nctaid", Some(axis)),
            Register::Lane => ("laneid", None),
        };
        let axis = axis.map_or("", |axis| [".x", ".y", ".z"][axis as usize]);
        at.emit.apply(&format!("llvm.nvvm.read.ptx.sreg.{name}{axis}"), at.emit.int_type(32), &[])
    }

    fn start(&self, at: &At<'_, 'ctx>) {
        self.grid_sync(at).inspect(GridSync::start);
    }

    fn finish(&self, at: &At<'_, 'ctx>) {
        self.grid_sync(at).inspect(GridSync::leave);
    }

    fn exit(&self, at: &At<'_, 'ctx>) {
        self.finish(at);
        // Without a claim on memory, it leaves the optimiser free to keep values in registers across checks.
        at.emit.assembly("exit;", "", true, &[], &[]);
    }

    fn unrolling(&self, counted_loop: Value) -> Option<Unrolling> {
        self.effort.unrolling.get(&counted_loop).copied()
    }

    fn mark_statement(&self, at: &At<'_, 'ctx>) {
        // PTX has no `nop`, and ptxas drops dead moves even in a debug build. Only a profiler's counter sees this.
        perform(at.emit, "pmevent 15;", &[], &[]);
    }

    fn stop(&self, at: &At<'_, 'ctx>) {
        // The number keeps libNVVM from merging the stops of different lines.
        self.stops.set(self.stops.get() + 1);
        perform(at.emit, &format!("brkpt; // {}", self.stops.get()), &[], &[]);
    }

    fn wait_for_host(&self, at: &At<'_, 'ctx>) {
        // An older GPU just spins.
        _ = self.sleep(at, at.emit.int(32, 20_000));
    }

    fn sleep(&self, at: &At<'_, 'ctx>, nanoseconds: Ll<'ctx>) -> Result<(), Unsupported> {
        self.require(70, "`cuda.nanosleep`")?;
        perform(at.emit, "nanosleep.u32 $0;", &[], &[nanoseconds]);
        Ok(())
    }

    fn prefetch(&self, at: &At<'_, 'ctx>, address: Ll<'ctx>) {
        perform(at.emit, "prefetch.global.L2 [$0];", &[], &[address]);
    }

    fn barrier(&self, at: &At<'_, 'ctx>) {
        // The usual barrier wants whole warps. In a cooperative kernel, lanes that have returned still run code.
        if self.cooperative {
            perform(at.emit, "barrier.sync 0;", &[], &[]);
        } else {
            at.emit.call_named("llvm.nvvm.barrier0", &[], &[]);
        }
    }

    fn barrier_count(&self, at: &At<'_, 'ctx>, vote: Ll<'ctx>) -> Ll<'ctx> {
        let name = if self.cooperative { "barrier" } else { "bar" };
        let text = format!("{{ .reg .pred p; setp.ne.u32 p, $1, 0; {name}.red.popc.u32 $0, 0, p; }}");
        perform(at.emit, &text, &[at.emit.int_type(32)], &[at.emit.resize(vote, 32, false)])[0]
    }

    fn grid_barrier(&self, at: &At<'_, 'ctx>) -> Result<(), Unsupported> {
        self.require(70, "a grid sync")?;
        at.emit.when(GridSync { gpu: self, at }.wait(), || self.exit(at));
        Ok(())
    }

    fn fence(&self, at: &At<'_, 'ctx>, scope: FenceScope) {
        let scope = match scope {
            FenceScope::Block => "cta",
            FenceScope::Device => "gl",
            FenceScope::System => "sys",
        };
        perform(at.emit, &format!("membar.{scope};"), &[], &[]);
    }

    fn warp(
        &self,
        at: &At<'_, 'ctx>,
        op: WarpOp,
        mask: Ll<'ctx>,
        args: &[Ll<'ctx>],
    ) -> Result<Option<Ll<'ctx>>, Unsupported> {
        let emit = at.emit;
        let shuffle = |mode, last_lane| format!("shfl.sync.{mode}.b32 $0, $2, $3, {last_lane}, $1;");
        let with_predicate = |rest: &str| format!("{{ .reg .pred p; setp.ne.u32 p, $2, 0; {rest} }}");
        let vote = |mode| with_predicate(&format!("vote.sync.{mode}.pred p, p, $1; selp.u32 $0, 1, 0, p;"));
        let text = match op {
            WarpOp::Sync => return Ok(perform(emit, "bar.warp.sync $0;", &[], &[mask]).pop()),
            WarpOp::Ballot => with_predicate("vote.sync.ballot.b32 $0, p, $1;"),
            WarpOp::All => vote("all"),
            WarpOp::Any => vote("any"),
            WarpOp::Uniform => vote("uni"),
            WarpOp::ShuffleIndex => shuffle("idx", 31),
            WarpOp::ShuffleUp => shuffle("up", 0),
            WarpOp::ShuffleDown => shuffle("down", 31),
            WarpOp::ShuffleXor => shuffle("bfly", 31),
            WarpOp::MatchAny => {
                self.require(70, "matching across a warp")?;
                format!("match.any.sync.b{} $0, $2, $1;", bits(args[0]))
            }
        };
        let operands: Vec<_> =
            [&[mask], args].concat().into_iter().map(|it| emit.resize(it, bits(it).max(32), false)).collect();
        let result = perform(emit, &text, &[emit.int_type(32)], &operands)[0];
        let is_vote = matches!(op, WarpOp::All | WarpOp::Any | WarpOp::Uniform);
        Ok(Some(if is_vote { emit.compare_with(IntPredicate::NE, result, 0) } else { result }))
    }

    fn active_mask(&self, at: &At<'_, 'ctx>) -> Ll<'ctx> {
        perform(at.emit, "activemask.b32 $0;", &[at.emit.int_type(32)], &[])[0]
    }

    fn shared(&self, at: &At<'_, 'ctx>, offset: u64, size: u64, align: u64) -> Ll<'ctx> {
        let module = &at.emit.module;
        *self.shared.borrow_mut().entry(offset).or_insert_with(|| {
            let ty = at.emit.int_type(8).array_type(size as u32);
            let array =
                module.add_global(ty, Some(SHARED.into()), &format!("gridlet_shared_{}", module.get_globals().count()));
            array.set_initializer(&ty.get_undef());
            // Or LLVM would take what no thread writes to be `undef`.
            array.set_externally_initialized(true);
            array.set_linkage(Linkage::Internal);
            array.set_alignment(align as u32);
            array.as_pointer_value().into()
        })
    }

    fn dynamic_shared(&self, at: &At<'_, 'ctx>) -> (Ll<'ctx>, Ll<'ctx>) {
        const NAME: &str = "gridlet_dynamic_shared";
        let module = &at.emit.module;
        let declare = || module.add_global(at.emit.int_type(8).array_type(0), Some(SHARED.into()), NAME);
        let memory = module.get_global(NAME).unwrap_or_else(declare);
        memory.set_alignment(16);
        (memory.as_pointer_value().into(), compute(at.emit, "mov.u32 $0, %dynamic_smem_size;", Scalar::U32, &[]))
    }

    fn math(&self, at: &At<'_, 'ctx>, math: Math, args: &[Ll<'ctx>]) -> Result<Vec<Ll<'ctx>>, Unsupported> {
        if let [half @ (Scalar::F16 | Scalar::BF16), ..] = *math.row().params {
            if half == Scalar::BF16 && self.arch.number() < 80 {
                return Err(format!("`hfma` of `bfloat16` needs sm_80 or newer, and this is {}", self.arch));
            }
            return Ok(vec![compute(at.emit, &format!("fma.rn.{} $0, $1, $2, $3;", float_name(half)), half, args)]);
        }
        if math.row().name == "sqrtf"
            && let Some(root) = division::square_root(at.emit, self.effort.square_root, args[0])
        {
            return Ok(vec![root]);
        }
        if self.effort.shares_huge_angles && math::reduces_angle(math) {
            return Ok(vec![math::call_sharing_huge_angles(at.emit, math, args[0])]);
        }
        Ok(math::call(at.emit, math, args, self.fast_math))
    }

    fn assembly(
        &self,
        at: &At<'_, 'ctx>,
        text: &str,
        constraints: &str,
        results: &[Ty<'ctx>],
        args: &[Ll<'ctx>],
    ) -> Result<Vec<Ll<'ctx>>, Unsupported> {
        outside::assembly(at.emit, text, constraints, results, args)
    }

    fn external(
        &self,
        at: &At<'_, 'ctx>,
        symbol: &str,
        results: &[Ty<'ctx>],
        args: &[Ll<'ctx>],
    ) -> Result<Vec<Ll<'ctx>>, Unsupported> {
        outside::call(at.emit, symbol, results, args)
    }

    fn float_to_int(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>, to: Scalar) -> Ll<'ctx> {
        let (from, sign) = (float_type(emit, value), if to.is_signed() { 's' } else { 'u' });
        let saturated =
            compute(emit, &format!("cvt.rzi.{sign}{}.{} $0, $1;", to.bits(), float_name(from)), to, &[value]);
        // Only between 32-bit types does the instruction turn NaN into 0.
        if from == Scalar::F32 && to.bits() == 32 {
            return saturated;
        }
        emit.select(emit.compare_floats(FloatPredicate::ORD, value, value), saturated, emit.int(to.bits(), 0))
    }

    fn float_min_max(&self, emit: &Emitter<'ctx>, op: BinaryOp, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
        float_intrinsic(emit, if op == BinaryOp::Min { "fmin" } else { "fmax" }, &[a, b])
    }

    fn own_division(&self, emit: &Emitter<'ctx>, a: Ll<'ctx>, b: Ll<'ctx>) -> Option<Ll<'ctx>> {
        (float_type(emit, a) == Scalar::F32).then(|| division::divide(emit, self.effort.division, a, b))?
    }

    fn native_abs(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Option<Ll<'ctx>> {
        Some(float_intrinsic(emit, "fabs", &[value]))
    }

    fn widen_float16(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        compute(emit, "cvt.f32.f16 $0, $1;", Scalar::F32, &[value])
    }

    fn round_to_float16(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        compute(emit, "cvt.rn.f16.f32 $0, $1;", Scalar::F16, &[value])
    }

    fn native_rounding(&self, emit: &Emitter<'ctx>, value: Ll<'ctx>, to: Scalar) -> Option<Ll<'ctx>> {
        let from = float_type(emit, value);
        let least = match (from, to) {
            (_, Scalar::F16) => 0,
            (Scalar::F32, _) => 80,
            _ => 90,
        };
        let text = format!("cvt.rn.{}.{} $0, $1;", float_name(to), float_name(from));
        (self.arch.number() >= least).then(|| compute(emit, &text, to, &[value]))
    }

    fn native_half(&self, emit: &Emitter<'ctx>, op: BinaryOp, ty: Scalar, args: [Ll<'ctx>; 2]) -> Option<Ll<'ctx>> {
        // Naming the rounding keeps ptxas from fusing steps that must each round.
        let (name, least) = match (op, ty == Scalar::F16) {
            (BinaryOp::Add, float16) => ("add.rn", if float16 { 53 } else { 90 }),
            (BinaryOp::Sub, float16) => ("sub.rn", if float16 { 53 } else { 90 }),
            (BinaryOp::Mul, float16) => ("mul.rn", if float16 { 53 } else { 90 }),
            (BinaryOp::Min, _) => ("min", 80),
            (BinaryOp::Max, _) => ("max", 80),
            _ => return None,
        };
        (self.arch.number() >= least)
            .then(|| compute(emit, &format!("{name}.{} $0, $1, $2;", float_name(ty)), ty, &args))
    }

    fn advance(&self, emit: &Emitter<'ctx>, pointer: Ll<'ctx>, size: u64, count: Ll<'ctx>) -> Option<Ll<'ctx>> {
        self.effort.shapes_addresses.then(|| address::advance(emit, pointer, size, count))?
    }

    fn load(&self, emit: &Emitter<'ctx>, ty: Ty<'ctx>, pointer: Ll<'ctx>, align: u64, hint: CacheHint) -> Ll<'ctx> {
        memory::load(emit, ty, pointer, align, hint)
    }

    fn store(&self, emit: &Emitter<'ctx>, pointer: Ll<'ctx>, value: Ll<'ctx>, align: u64, hint: CacheHint) {
        memory::store(emit, pointer, value, align, hint);
    }

    fn copy(&self, emit: &Emitter<'ctx>, target: Ll<'ctx>, source: Ll<'ctx>, size: u64, align: u64) {
        memory::copy(emit, target, source, size, align);
    }

    fn is_private(&self, emit: &Emitter<'ctx>, pointer: Ll<'ctx>) -> Option<Ll<'ctx>> {
        memory::is_local(emit, pointer)
    }

    fn atomic(
        &self,
        emit: &Emitter<'ctx>,
        op: AtomicOp,
        ty: Scalar,
        at: Ll<'ctx>,
        value: Ll<'ctx>,
    ) -> Option<Ll<'ctx>> {
        memory::atomic(emit, self.arch, op, ty, at, value)
    }

    fn compare_swap(&self, emit: &Emitter<'ctx>, at: Ll<'ctx>, expected: Ll<'ctx>, value: Ll<'ctx>) -> Ll<'ctx> {
        memory::compare_swap(emit, at, expected, value)
    }
}
