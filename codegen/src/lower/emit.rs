//! Short, untyped ways to build LLVM instructions.
//!
//! Only instructions that LLVM 7 also has are offered, since libNVVM reads no newer ones. inkwell's builder fails only
//! when it is misused, which is a bug here and never the user's, so these methods do not return errors.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::types::{BasicType, BasicTypeEnum, FunctionType};
use inkwell::values::{
    AsValueRef, BasicValue, BasicValueEnum, CallSiteValue, CallableValue, FunctionValue, InstructionOpcode,
    InstructionValue, PhiValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};

use gridlet_ir::Scalar;

/// An LLVM value.
pub type Ll<'ctx> = BasicValueEnum<'ctx>;
/// An LLVM type.
pub type Ty<'ctx> = BasicTypeEnum<'ctx>;

/// A module under construction.
pub struct Emitter<'ctx> {
    pub context: &'ctx Context,
    pub module: Module<'ctx>,
    pub builder: Builder<'ctx>,
    /// Whether arithmetic on a global's address must be instructions. LLVM's builder would fold it into constant
    /// expressions, which libNVVM does not read from `compute_100` on.
    pub hides_addresses: bool,
}

#[derive(Clone, Copy)]
pub enum Unrolling {
    None,
    All,
}

#[track_caller]
pub fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the builder is positioned and the operands suit the instruction")
}

/// The width of an integer.
pub fn bits(value: Ll<'_>) -> u32 {
    value.into_int_value().get_type().get_bit_width()
}

/// The value of an integer constant, sign-extended.
pub fn constant(value: Ll<'_>) -> Option<i64> {
    value.into_int_value().get_sign_extended_constant()
}

pub fn space(pointer: Ll<'_>) -> AddressSpace {
    pointer.into_pointer_value().get_type().get_address_space()
}

/// The integer that `value` was extended from, and whether by its sign.
pub fn unextended(value: Ll<'_>) -> Option<(Ll<'_>, bool)> {
    let instruction = value.as_instruction_value()?;
    let signed = match instruction.get_opcode() {
        InstructionOpcode::SExt => true,
        InstructionOpcode::ZExt => false,
        _ => return None,
    };
    Some((instruction.get_operand(0)?.value()?, signed))
}

macro_rules! binary_methods {
    ($($name:ident: $opcode:ident),*) => {$(
        pub fn $name(&self, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
            self.binary(InstructionOpcode::$opcode, a, b)
        }
    )*};
}

impl<'ctx> Emitter<'ctx> {
    pub fn new(context: &'ctx Context) -> Self {
        Self {
            context,
            module: context.create_module("gridlet"),
            builder: context.create_builder(),
            hides_addresses: false,
        }
    }

    pub fn int_type(&self, bits: u32) -> Ty<'ctx> {
        match bits {
            1 => self.context.bool_type(),
            8 => self.context.i8_type(),
            16 => self.context.i16_type(),
            32 => self.context.i32_type(),
            64 => self.context.i64_type(),
            _ => unreachable!("no integer has {bits} bits"),
        }
        .into()
    }

    /// The type of a real scalar in a register. `bool` is `i1`, and the 16-bit floats are `i16`.
    pub fn scalar_type(&self, scalar: Scalar) -> Ty<'ctx> {
        match scalar {
            Scalar::F32 => self.context.f32_type().into(),
            Scalar::F64 => self.context.f64_type().into(),
            _ => self.int_type(scalar.bits()),
        }
    }

    /// A pointer to bytes.
    pub fn pointer_type(&self, space: AddressSpace) -> Ty<'ctx> {
        self.context.i8_type().ptr_type(space).into()
    }

    /// No type for no results, the type of one, or a struct of several.
    pub fn result_type(&self, results: &[Ty<'ctx>]) -> Option<Ty<'ctx>> {
        match results {
            [] => None,
            [one] => Some(*one),
            _ => Some(self.context.struct_type(results, false).into()),
        }
    }

    pub fn function_type(&self, result: Option<Ty<'ctx>>, params: &[Ty<'ctx>]) -> FunctionType<'ctx> {
        let params: Vec<_> = params.iter().map(|&param| param.into()).collect();
        result.map_or_else(|| self.context.void_type().fn_type(&params, false), |ty| ty.fn_type(&params, false))
    }

    /// An integer constant, from its low bits.
    pub fn int(&self, bits: u32, value: i64) -> Ll<'ctx> {
        self.int_type(bits).into_int_type().const_int(value as u64, false).into()
    }

    /// An integer constant of the type of `like`.
    pub fn int_like(&self, like: Ll<'ctx>, value: i64) -> Ll<'ctx> {
        self.int(bits(like), value)
    }

    /// A constant from its bits.
    pub fn scalar(&self, scalar: Scalar, bits: u64) -> Ll<'ctx> {
        self.bitcast(self.int(scalar.bits(), bits as i64), self.scalar_type(scalar))
    }

    pub fn binary(&self, opcode: InstructionOpcode, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
        built(self.builder.build_binop(opcode, a, b, ""))
    }

    binary_methods!(add: Add, sub: Sub, mul: Mul, and: And, or: Or, xor: Xor, shl: Shl, lshr: LShr, ashr: AShr);

    pub fn not(&self, a: Ll<'ctx>) -> Ll<'ctx> {
        self.xor(a, self.int_like(a, -1))
    }

    /// A sum that is known not to overflow as signed. Adding 0 costs nothing.
    pub fn add_exact(&self, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
        match (constant(a), constant(b)) {
            (_, Some(0)) => a,
            (Some(0), _) => b,
            (Some(_), Some(_)) => self.add(a, b),
            _ => built(self.builder.build_int_nsw_add(a.into_int_value(), b.into_int_value(), "")).into(),
        }
    }

    /// A product that is known not to overflow as signed. Multiplying by 0 or 1 costs nothing.
    pub fn mul_exact(&self, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
        match (constant(a), constant(b)) {
            (_, Some(1)) | (Some(0), _) => a,
            (Some(1), _) | (_, Some(0)) => b,
            (Some(_), Some(_)) => self.mul(a, b),
            _ => built(self.builder.build_int_nsw_mul(a.into_int_value(), b.into_int_value(), "")).into(),
        }
    }

    pub fn compare(&self, predicate: IntPredicate, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
        built(self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "")).into()
    }

    pub fn compare_with(&self, predicate: IntPredicate, a: Ll<'ctx>, number: i64) -> Ll<'ctx> {
        self.compare(predicate, a, self.int_like(a, number))
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: Ll<'ctx>, b: Ll<'ctx>) -> Ll<'ctx> {
        built(self.builder.build_float_compare(predicate, a.into_float_value(), b.into_float_value(), "")).into()
    }

    pub fn select(&self, condition: Ll<'ctx>, then: Ll<'ctx>, otherwise: Ll<'ctx>) -> Ll<'ctx> {
        match constant(condition) {
            _ if then == otherwise => then,
            Some(0) => otherwise,
            Some(_) => then,
            None => built(self.builder.build_select(condition.into_int_value(), then, otherwise, "")),
        }
    }

    /// Any of LLVM's casts. One to the value's own type costs nothing.
    pub fn convert(&self, opcode: InstructionOpcode, value: Ll<'ctx>, to: Ty<'ctx>) -> Ll<'ctx> {
        if value.get_type() == to { value } else { built(self.builder.build_cast(opcode, value, to, "")) }
    }

    pub fn bitcast(&self, value: Ll<'ctx>, to: Ty<'ctx>) -> Ll<'ctx> {
        self.convert(InstructionOpcode::BitCast, value, to)
    }

    /// Truncates an integer or extends it.
    pub fn resize(&self, value: Ll<'ctx>, to: u32, signed: bool) -> Ll<'ctx> {
        if to < bits(value)
            && let Some((original, signed)) = unextended(value)
        {
            return self.resize(original, to, signed);
        }
        let opcode = match (to < bits(value), signed) {
            (true, _) => InstructionOpcode::Trunc,
            (_, true) => InstructionOpcode::SExt,
            (_, false) => InstructionOpcode::ZExt,
        };
        self.convert(opcode, value, self.int_type(to))
    }

    /// The same address, as a pointer to `pointee`.
    pub fn pointer_to(&self, pointee: Ty<'ctx>, pointer: Ll<'ctx>) -> Ll<'ctx> {
        self.bitcast(pointer, pointee.ptr_type(space(pointer)).into())
    }

    /// The same memory, as a generic pointer to bytes.
    pub fn generic(&self, pointer: Ll<'ctx>) -> Ll<'ctx> {
        let bytes = self.pointer_to(self.int_type(8), pointer);
        self.convert(InstructionOpcode::AddrSpaceCast, bytes, self.pointer_type(AddressSpace::default()))
    }

    /// A pointer as an `i64`, in its own address space.
    pub fn address(&self, pointer: Ll<'ctx>) -> Ll<'ctx> {
        let address = self.convert(InstructionOpcode::PtrToInt, pointer, self.int_type(64));
        if self.hides_addresses && address.into_int_value().is_const() {
            return self.assembly("mov.b64 $0, $1;", "=l,l", false, &[address.get_type()], &[address])[0];
        }
        address
    }

    /// Moves a pointer by `count` values of the type `unit`, within its allocation.
    pub fn advance(&self, pointer: Ll<'ctx>, unit: Ty<'ctx>, count: Ll<'ctx>) -> Ll<'ctx> {
        if constant(count) == Some(0) {
            return pointer;
        }
        let pointer = self.pointer_to(unit, pointer).into_pointer_value();
        // SAFETY: one index suits a pointer to any sized type.
        built(unsafe { self.builder.build_in_bounds_gep(pointer, &[count.into_int_value()], "") }).into()
    }

    pub fn offset(&self, pointer: Ll<'ctx>, bytes: u64) -> Ll<'ctx> {
        self.advance(pointer, self.int_type(8), self.int(64, bytes as i64))
    }

    /// Loads through a pointer of any type.
    pub fn load(&self, ty: Ty<'ctx>, pointer: Ll<'ctx>, align: u64, volatile: bool) -> Ll<'ctx> {
        let value = built(self.builder.build_load(self.pointer_to(ty, pointer).into_pointer_value(), ""));
        describe_access(value.as_instruction_value().expect("a load is an instruction"), align, volatile);
        value
    }

    pub fn store(&self, pointer: Ll<'ctx>, value: Ll<'ctx>, align: u64, volatile: bool) {
        let pointer = self.pointer_to(value.get_type(), pointer).into_pointer_value();
        describe_access(built(self.builder.build_store(pointer, value)), align, volatile);
    }

    /// Memory in the current function's frame.
    pub fn alloca(&self, ty: Ty<'ctx>, align: u64) -> Ll<'ctx> {
        let entry = self.function().get_first_basic_block().expect("the function has begun");
        let builder = self.context.create_builder();
        entry.get_first_instruction().map_or_else(|| builder.position_at_end(entry), |it| builder.position_before(&it));
        builder.unset_current_debug_location();
        let pointer = built(builder.build_alloca(ty, ""));
        let aligned = pointer.as_instruction().map(|alloca| alloca.set_alignment(align as u32));
        debug_assert!(matches!(aligned, Some(Ok(()))));
        pointer.into()
    }

    pub fn call(&self, callee: impl Into<CallableValue<'ctx>>, args: &[Ll<'ctx>]) -> CallSiteValue<'ctx> {
        let args: Vec<_> = args.iter().map(|&arg| arg.into()).collect();
        built(self.builder.build_call(callee, &args, ""))
    }

    /// Calls an intrinsic or an outside function, and declares it if this is its first use.
    pub fn call_named(&self, name: &str, results: &[Ty<'ctx>], args: &[Ll<'ctx>]) -> Vec<Ll<'ctx>> {
        let declare = || self.module.add_function(name, self.type_of_call(results, args), None);
        self.results(self.call(self.module.get_function(name).unwrap_or_else(declare), args))
    }

    /// [`Self::call_named`] for a function with one result.
    pub fn apply(&self, name: &str, result: Ty<'ctx>, args: &[Ll<'ctx>]) -> Ll<'ctx> {
        self.call_named(name, &[result], args)[0]
    }

    /// Calls a pure function whose result has the type of its first argument. On its first use, `body` defines it.
    pub fn out_of_line(&self, name: &str, args: &[Ll<'ctx>], body: impl FnOnce(&[Ll<'ctx>]) -> Ll<'ctx>) -> Ll<'ctx> {
        let result = args[0].get_type();
        if self.module.get_function(name).is_none() {
            let function = self.module.add_function(name, self.type_of_call(&[result], args), Some(Linkage::Internal));
            ["noinline", "nounwind", "readnone"].into_iter().for_each(|attribute| self.mark(function, attribute));
            // LLVM 7 cannot read numbered parameters.
            function.get_param_iter().for_each(|param| param.set_name("operand"));
            let (caller, location) = (self.current_block(), self.builder.get_current_debug_location());
            self.builder.position_at_end(self.context.append_basic_block(function, "entry"));
            self.builder.unset_current_debug_location();
            self.ret(&[body(&function.get_params())]);
            self.builder.position_at_end(caller);
            location.inspect(|&location| self.builder.set_current_debug_location(location));
        }
        self.apply(name, result, args)
    }

    /// Tells LLVM how to unroll the loop whose trips end in `latch`.
    pub fn set_unrolling(&self, latch: BasicBlock<'ctx>, unrolling: Unrolling) {
        use inkwell::llvm_sys::{core, debuginfo};
        let name = match unrolling {
            Unrolling::None => "llvm.loop.unroll.disable",
            Unrolling::All => "llvm.loop.unroll.full",
        };
        let wish = self.context.metadata_node(&[self.context.metadata_string(name).into()]);
        let (context, branch) = (self.context.raw(), latch.get_terminator().expect("a latch ends in a branch"));
        // SAFETY: all the handles are this context's. A loop's node must name itself, which takes a stand-in that
        // replacing frees.
        unsafe {
            let itself = debuginfo::LLVMTemporaryMDNode(context, std::ptr::null_mut(), 0);
            let mut fields = [itself, core::LLVMValueAsMetadata(wish.as_value_ref())];
            let node = core::LLVMMDNodeInContext2(context, fields.as_mut_ptr(), fields.len());
            debuginfo::LLVMMetadataReplaceAllUsesWith(itself, node);
            let kind = self.context.get_kind_id("llvm.loop");
            core::LLVMSetMetadata(branch.as_value_ref(), kind, core::LLVMMetadataAsValue(context, node));
        }
    }

    /// Inline assembly. Unless it has `effects`, its results depend on its arguments alone.
    pub fn assembly(
        &self,
        text: &str,
        constraints: &str,
        effects: bool,
        results: &[Ty<'ctx>],
        args: &[Ll<'ctx>],
    ) -> Vec<Ll<'ctx>> {
        let ty = self.type_of_call(results, args);
        let code = self.context.create_inline_asm(ty, text.into(), constraints.into(), effects, false, None, false);
        let call = self.call(CallableValue::try_from(code).expect("assembly can be called"), args);
        for name in ["nounwind", if effects { "convergent" } else { "readnone" }] {
            call.add_attribute(AttributeLoc::Function, self.attribute(name));
        }
        self.results(call)
    }

    /// The elements of a vector, or a scalar alone.
    pub fn elements(&self, value: Ll<'ctx>) -> Vec<Ll<'ctx>> {
        let Ll::VectorValue(vector) = value else { return vec![value] };
        let element = |index: u32| {
            built(self.builder.build_extract_element(vector, self.int(32, index.into()).into_int_value(), ""))
        };
        (0..vector.get_type().get_size()).map(element).collect()
    }

    /// The reverse of [`Self::elements`].
    pub fn vector(&self, ty: Ty<'ctx>, elements: &[Ll<'ctx>]) -> Ll<'ctx> {
        let Ty::VectorType(ty) = ty else { return elements[0] };
        let insert = |vector, (index, &element)| {
            built(self.builder.build_insert_element(vector, element, self.int(32, index).into_int_value(), ""))
        };
        (0..).zip(elements).fold(ty.get_undef(), insert).into()
    }

    pub fn type_of_call(&self, results: &[Ty<'ctx>], args: &[Ll<'ctx>]) -> FunctionType<'ctx> {
        self.function_type(self.result_type(results), &args.iter().map(Ll::get_type).collect::<Vec<_>>())
    }

    /// What a call gave, with a struct taken apart.
    pub fn results(&self, call: CallSiteValue<'ctx>) -> Vec<Ll<'ctx>> {
        match call.try_as_basic_value().basic() {
            Some(Ll::StructValue(all)) => {
                let fields = 0..all.get_type().count_fields();
                fields.map(|field| built(self.builder.build_extract_value(all, field, ""))).collect()
            }
            result => result.into_iter().collect(),
        }
    }

    /// Returns values of the types that [`Self::result_type`] was given.
    pub fn ret(&self, results: &[Ll<'ctx>]) {
        built(match results {
            [] => self.builder.build_return(None),
            [one] => self.builder.build_return(Some(one)),
            _ => self.builder.build_aggregate_return(results),
        });
    }

    /// An attribute without a value, such as `noinline`.
    pub fn attribute(&self, name: &str) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
    }

    pub fn mark(&self, function: FunctionValue<'ctx>, attribute: &str) {
        function.add_attribute(AttributeLoc::Function, self.attribute(attribute));
    }

    pub fn current_block(&self) -> BasicBlock<'ctx> {
        self.builder.get_insert_block().expect("the builder is positioned")
    }

    pub fn function(&self) -> FunctionValue<'ctx> {
        self.current_block().get_parent().expect("the block is in a function")
    }

    /// A new block of the current function. It has a name because LLVM 7 cannot read numbered labels.
    pub fn block(&self) -> BasicBlock<'ctx> {
        self.context.append_basic_block(self.function(), "L")
    }

    /// Goes on in `block`, which is laid out after the current one so that code stays in the order of its source.
    pub fn enter(&self, block: BasicBlock<'ctx>) {
        block.move_after(self.current_block()).expect("both blocks are in a function");
        self.builder.position_at_end(block);
    }

    pub fn jump(&self, to: BasicBlock<'ctx>) {
        built(self.builder.build_unconditional_branch(to));
    }

    pub fn branch(&self, condition: Ll<'ctx>, then: BasicBlock<'ctx>, otherwise: BasicBlock<'ctx>) {
        built(self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise));
    }

    pub fn phi(&self, ty: Ty<'ctx>, incoming: &[(Ll<'ctx>, BasicBlock<'ctx>)]) -> PhiValue<'ctx> {
        let phi = built(self.builder.build_phi(ty, ""));
        incoming.iter().for_each(|(value, block)| phi.add_incoming(&[(value, *block)]));
        phi
    }

    /// Runs what `then` adds only if `condition` holds. `then` may end its block.
    pub fn when(&self, condition: Ll<'ctx>, then: impl FnOnce()) {
        let (inside, after) = (self.block(), self.block());
        self.branch(condition, inside, after);
        self.enter(inside);
        then();
        if self.current_block().get_terminator().is_none() {
            self.jump(after);
        }
        self.enter(after);
    }

    /// The value of `then` or of `otherwise`, of which only one runs.
    pub fn choose(
        &self,
        condition: Ll<'ctx>,
        then: impl FnOnce() -> Ll<'ctx>,
        otherwise: impl FnOnce() -> Ll<'ctx>,
    ) -> Ll<'ctx> {
        let (first, second, after) = (self.block(), self.block(), self.block());
        self.branch(condition, first, second);
        self.enter(first);
        let first = (then(), self.current_block());
        self.jump(after);
        self.enter(second);
        let second = (otherwise(), self.current_block());
        self.jump(after);
        self.enter(after);
        self.phi(first.0.get_type(), &[first, second]).as_basic_value()
    }

    /// Runs `step` on `start`, and then on its own last value, until it says that it is done. Gives that last value.
    pub fn repeat(&self, start: Ll<'ctx>, step: impl FnOnce(Ll<'ctx>) -> (Ll<'ctx>, Ll<'ctx>)) -> Ll<'ctx> {
        let (before, again, after) = (self.current_block(), self.block(), self.block());
        self.jump(again);
        self.enter(again);
        let state = self.phi(start.get_type(), &[(start, before)]);
        let (next, done) = step(state.as_basic_value());
        state.add_incoming(&[(&next, self.current_block())]);
        self.branch(done, after, again);
        self.enter(after);
        next
    }
}

fn describe_access(access: InstructionValue<'_>, align: u64, volatile: bool) {
    let described = access.set_alignment(align as u32).and_then(|()| access.set_volatile(volatile));
    described.expect("the instruction is a load or a store, and the alignment a power of two");
}
