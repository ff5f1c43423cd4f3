//! Translates a function to [`Code`]: its scalars, slots, control flow and effects.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use hashbrown::HashMap;

use super::code::{Action, ActionKind, Code, Flat, Instruction, Target, Word};
use super::{MAX_HOST_DEPTH, Packing, release};
use crate::arrays::Nest;
use crate::artifact::MAX_RECURSION_DEPTH;
use crate::simt::Reason;
use crate::{
    BinaryOp, Block, CompareOp, FaultKind, Function, FunctionKind, Geometry, HostOp, Message, Op, Origin, Scalar, Slot,
    ThreadOp, Type, Value,
};

pub fn translate(function: &Function) -> Code {
    let max_depth = if function.header.kind == FunctionKind::Host { MAX_HOST_DEPTH } else { MAX_RECURSION_DEPTH };
    let result = function.result.clone();
    let mut translator = Translator {
        function,
        code: Code { instructions: Vec::new(), origins: Vec::new(), words: Vec::new(), holders: 0, result, max_depth },
        origin: &function.header.origin,
        values: SecondaryMap::new(),
        slots: SecondaryMap::new(),
        constants: HashMap::new(),
        exits: SecondaryMap::new(),
    };
    for &param in function.params() {
        translator.values[param] = translator.fresh(function.ty(param));
    }
    let param_holders = translator.code.holders;
    translator.block(function.body, &[]);
    translator.origin = &function.header.origin;
    if count(&function.result) != (0, 0) {
        translator.fault("the function ended without returning a value");
    }
    translator.emit(Instruction::Return(Box::default()));
    release::add_releases(&mut translator.code, param_holders);
    translator.code
}

pub struct Translator<'a> {
    pub function: &'a Function,
    code: Code,
    origin: &'a Origin,
    pub values: SecondaryMap<Value, Flat>,
    slots: SecondaryMap<Slot, Option<Flat>>,
    constants: HashMap<u64, Word>,
    /// For each loop's block, the jumps of its `Break`s and of its `Continue`s, whose targets are yet to come.
    exits: SecondaryMap<Block, [Vec<usize>; 2]>,
}

const BREAKS: usize = 0;
const CONTINUES: usize = 1;

/// How many words and buffers a value has.
fn count(ty: &Type) -> (usize, usize) {
    match ty {
        Type::Scalar(scalar) => (1 + usize::from(scalar.is_complex()), 0),
        Type::View(view) => (view.words(), 1),
        Type::Tuple(tuple) => tuple.fields.iter().map(count).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1)),
    }
}

impl Translator<'_> {
    /// Binds the block's parameters, translates it, and gives what it yields.
    pub fn block(&mut self, block: Block, params: &[Flat]) -> Flat {
        let (function, outer) = (self.function, self.origin);
        for (&param, flat) in function[block].params.iter().zip(params) {
            self.values[param] = flat.clone();
        }
        for &value in &function[block].body {
            self.origin = &function[value].origin;
            self.values[value] = crate::deeper(|| self.node(&function[value].op, function.ty(value)));
        }
        self.origin = outer;
        function[block].result.map_or_else(Flat::default, |result| self.values[result].clone())
    }

    fn node(&mut self, op: &Op, ty: &Type) -> Flat {
        if let Some(word) = ty.as_scalar().and_then(|ty| self.scalar(op, ty)) {
            return Flat::word(word);
        }
        match *op {
            Op::Select(condition, a, b) => {
                let (result, a, b) = (self.fresh(ty), self.values[a].clone(), self.values[b].clone());
                self.select(&result, self.word(condition), &a, &b);
                result
            }
            Op::Math(math, ref args) => {
                let words = [self.new_word(), self.new_word()];
                let args = std::array::from_fn(|index| args.get(index).map_or(words[0], |&arg| self.word(arg)));
                match math.row().evaluate {
                    Some(evaluate) => self.emit(Instruction::Math { to: words[0], call: Box::new((evaluate, args)) }),
                    None => self.fault(&format!("`{}` runs only on a GPU", math.row().name)),
                }
                Flat { words: words[..math.row().results.len()].to_vec(), buffers: Vec::new() }
            }
            Op::Pack(ref fields) => self.flat(fields),
            Op::Extract(tuple, index) => {
                let before = (0..index as usize).filter_map(|index| self.function.ty(tuple).part(index));
                let (words, buffers) = count(&Type::tuple(before.collect()));
                let (whole, size) = (&self.values[tuple], count(ty));
                Flat {
                    words: whole.words[words..][..size.0].into(),
                    buffers: whole.buffers[buffers..][..size.1].into(),
                }
            }
            Op::Get(slot) => {
                let slot = self.slot(slot);
                self.copy(ty, &slot)
            }
            Op::Call(callee, ref args) => {
                let results = self.fresh(ty);
                self.emit(Instruction::Arguments(callee, self.flat(args).into()));
                self.emit(Instruction::Call(callee, results.clone().into()));
                results
            }
            Op::Thread(ref op) => self.thread(op, ty),
            Op::Host(ref op) => self.host(op, ty),
            Op::Array(ref op) => self.array(op, ty),
            _ => self.view(op, ty).or_else(|| self.access(op, ty)).unwrap_or_else(|| {
                self.statement(op);
                Flat::default()
            }),
        }
    }

    /// The operations from real scalars to one.
    fn scalar(&mut self, op: &Op, ty: Scalar) -> Option<Word> {
        let type_of = |value| self.function.scalar_type(value);
        Some(match *op {
            Op::Const(bits) => self.constant(bits),
            Op::Unary(op, a) => self.compute(|this, to| Instruction::Unary { to, op, ty, a: this.word(a) }),
            Op::Binary(op, a, b) => self.binary(op, ty, self.word(a), self.word(b)),
            Op::Compare(op, a, b) => self.compare(op, type_of(a), self.word(a), self.word(b)),
            Op::Cast(a) => {
                let from = type_of(a);
                self.compute(|this, to| Instruction::Cast { to, a: this.word(a), from, ty })
            }
            Op::Bitcast(a) => self.compute(|this, to| Instruction::Bitcast { to, a: this.word(a), ty }),
            Op::Index { index, extent, axis, wrap, check } => {
                let (ty, index, extent) = (type_of(index), self.word(index), self.word(extent));
                let wrap = wrap && ty.is_signed();
                self.compute(|_, to| Instruction::Index { to, index, extent, ty, axis, wrap, check })
            }
            _ => return None,
        })
    }

    fn statement(&mut self, op: &Op) {
        match *op {
            Op::Set(slot, value) => {
                let slot = self.slot(slot);
                self.assign(&slot, &self.values[value].clone());
            }
            Op::If { condition, then, otherwise } => {
                let mut skip = self.jump(Instruction::JumpUnless(self.word(condition), 0));
                self.block(then, &[]);
                if !self.function[otherwise].body.is_empty() {
                    let past = self.jump(Instruction::Jump(0));
                    self.land(std::mem::replace(&mut skip, past));
                    self.block(otherwise, &[]);
                }
                self.land(skip);
            }
            Op::Loop(body) => {
                let start = self.code.instructions.len() as Target;
                self.trip(body, &[]);
                self.emit(Instruction::Jump(start));
                self.land_exits(body, BREAKS);
            }
            Op::For { start, stop, step, body } => {
                let [start, stop, step] = [start, stop, step].map(|value| self.word(value));
                self.range(start, stop, step, |this, counter| this.trip(body, &[Flat::word(counter)]));
                self.land_exits(body, BREAKS);
            }
            Op::Scope(body) => {
                self.block(body, &[]);
                self.land_exits(body, BREAKS);
            }
            Op::Break(label) | Op::Continue(label) => {
                let jump = self.jump(Instruction::Jump(0));
                self.exits[label][if matches!(op, Op::Break(_)) { BREAKS } else { CONTINUES }].push(jump);
            }
            Op::Return(value) => self.emit(Instruction::Return(self.values[value].clone().into())),
            Op::Check { ok, kind, ref message, ref args } => {
                let kind = ActionKind::Fault(kind, message.clone(), self.types(args));
                let action = Action { kind, inputs: self.flat(args), outputs: Flat::default() };
                self.emit(Instruction::Unless(self.word(ok), action.into()));
            }
            Op::Print { ref message, ref args } => {
                self.act(ActionKind::Print(message.clone(), self.types(args)), self.flat(args), &Type::unit());
            }
            Op::Statement | Op::Breakpoint => {}
            _ => unreachable!("{op:?} is not a statement"),
        }
    }

    fn thread(&mut self, op: &ThreadOp, ty: &Type) -> Flat {
        let zero = self.constant(0);
        let (reason, operands) = match *op {
            ThreadOp::Register(register) => return self.act(ActionKind::Register(register), Flat::default(), ty),
            ThreadOp::Assembly { .. } | ThreadOp::External { .. } => {
                self.fault("inline PTX and outside code run only on a GPU");
                return self.fresh(ty);
            }
            ThreadOp::Barrier => (Reason::Barrier, [zero; 3]),
            ThreadOp::BarrierCount(vote) => (Reason::Barrier, [zero, self.word(vote), zero]),
            ThreadOp::GridBarrier => (Reason::GridBarrier, [zero; 3]),
            ThreadOp::Fence(_) | ThreadOp::Sleep(_) | ThreadOp::Prefetch(_) => (Reason::Poll, [zero; 3]),
            ThreadOp::ActiveMask => (Reason::ActiveMask, [zero; 3]),
            ThreadOp::Warp { op, mask, ref args } => {
                let arg = |index| args.get(index).map_or(zero, |&arg| self.word(arg));
                (Reason::Warp(op), [self.word(mask), arg(0), arg(1)])
            }
        };
        let reply = self.compute(|_, to| Instruction::Wait { to, reason, operands: operands.into() });
        if ty.is_unit() { Flat::default() } else { Flat::word(reply) }
    }

    fn host(&mut self, op: &HostOp, ty: &Type) -> Flat {
        let (kind, inputs) = match *op {
            HostOp::Launch { kernel, ref geometry, ref args } => {
                let sizes = match *geometry {
                    Geometry::Grid { grid, block, shared_bytes } => [&grid[..], &block, &[shared_bytes]].concat(),
                    Geometry::Threads(count) => vec![count],
                };
                let kind = ActionKind::Launch { kernel, sizes: sizes.len(), packing: Packing::new(&self.types(args)) };
                (kind, [&sizes[..], args].concat())
            }
            HostOp::Dispatch { ref nest, ref args } => (ActionKind::Dispatch(Nest::clone(nest).into()), args.clone()),
            HostOp::IsGpu => (ActionKind::IsGpu, Vec::new()),
            HostOp::MatMul(views) => (ActionKind::MatMul(self.function.view_type(views[0]).clone()), views.to_vec()),
            HostOp::Synchronize => (ActionKind::Synchronize, Vec::new()),
            HostOp::LoadFile(ref path) => (ActionKind::LoadFile(view_of(ty).clone(), path.clone()), Vec::new()),
            HostOp::SaveFile(ref path, array) => {
                (ActionKind::SaveFile(self.function.view_type(array).clone(), path.clone()), vec![array])
            }
        };
        self.act(kind, self.flat(&inputs), ty)
    }

    /// One trip of a loop, which `Continue` ends.
    pub fn trip(&mut self, body: Block, params: &[Flat]) {
        self.block(body, params);
        self.land_exits(body, CONTINUES);
    }

    /// A loop over Python's `range`. `body` takes the counter.
    pub fn range(&mut self, start: Word, stop: Word, step: Word, body: impl FnOnce(&mut Self, Word)) {
        let trips = self.compute(|_, to| Instruction::Trips { to, start, stop, step });
        let skip = self.jump(Instruction::JumpUnless(trips, 0));
        let counter = self.compute(|_, to| Instruction::Move { to, from: start });
        let target = self.code.instructions.len() as Target;
        body(self, counter);
        self.emit(Instruction::Next { counter, step, trips, target });
        self.land(skip);
    }

    fn jump(&mut self, jump: Instruction) -> usize {
        self.emit(jump);
        self.code.instructions.len() - 1
    }

    /// Points an earlier jump at the next instruction.
    fn land(&mut self, jump: usize) {
        let here = self.code.instructions.len() as Target;
        self.code.instructions[jump].target_mut().into_iter().for_each(|target| *target = here);
    }

    fn land_exits(&mut self, block: Block, which: usize) {
        std::mem::take(&mut self.exits[block][which]).into_iter().for_each(|jump| self.land(jump));
    }

    pub fn emit(&mut self, instruction: Instruction) {
        self.code.instructions.push(instruction);
        self.code.origins.push(self.origin.clone());
    }

    /// Adds an instruction that writes a new register.
    pub fn compute(&mut self, instruction: impl FnOnce(&Self, Word) -> Instruction) -> Word {
        let to = self.new_word();
        self.emit(instruction(self, to));
        to
    }

    pub fn act(&mut self, kind: ActionKind, inputs: Flat, ty: &Type) -> Flat {
        let outputs = self.fresh(ty);
        self.emit(Instruction::Do(Action { kind, inputs, outputs: outputs.clone() }.into()));
        outputs
    }

    fn fault(&mut self, text: &str) {
        let kind = ActionKind::Fault(FaultKind::Value, Arc::new(Message::template(text)), Vec::new());
        self.act(kind, Flat::default(), &Type::unit());
    }

    pub fn binary(&mut self, op: BinaryOp, ty: Scalar, a: Word, b: Word) -> Word {
        let (zero, one) = (self.constant(0), self.constant(1));
        match (op, ty) {
            (BinaryOp::Add, Scalar::I64 | Scalar::U64) => self.mul_add(a, one, b),
            (BinaryOp::Mul, Scalar::I64 | Scalar::U64) => self.mul_add(a, b, zero),
            _ => self.compute(|_, to| Instruction::Binary { to, op, ty, a, b }),
        }
    }

    pub fn compare(&mut self, op: CompareOp, ty: Scalar, a: Word, b: Word) -> Word {
        self.compute(|_, to| Instruction::Compare { to, op, ty, a, b })
    }

    /// `a × b + c` in 64 bits.
    pub fn mul_add(&mut self, a: Word, b: Word, c: Word) -> Word {
        let (zero, one) = (self.constant(0), self.constant(1));
        match () {
            () if a == zero || b == zero => c,
            () if a == one && c == zero => b,
            () if b == one && c == zero => a,
            () => self.compute(|_, to| Instruction::MulAdd { to, a, b, c }),
        }
    }

    pub fn select(&mut self, result: &Flat, condition: Word, then: &Flat, otherwise: &Flat) {
        self.assign(result, then);
        let skip = self.jump(Instruction::JumpIf(condition, 0));
        self.assign(result, otherwise);
        self.land(skip);
    }

    /// The two have no register in common.
    pub fn assign(&mut self, target: &Flat, source: &Flat) {
        for (&to, &from) in target.words.iter().zip(&source.words) {
            self.emit(Instruction::Move { to, from });
        }
        for (&to, &from) in target.buffers.iter().zip(&source.buffers) {
            self.emit(Instruction::Share { to, from });
        }
    }

    pub fn copy(&mut self, ty: &Type, source: &Flat) -> Flat {
        let copy = self.fresh(ty);
        self.assign(&copy, source);
        copy
    }

    pub fn fresh(&mut self, ty: &Type) -> Flat {
        let (words, buffers) = count(ty);
        let first = self.code.holders as u32;
        self.code.holders += buffers;
        Flat { words: (0..words).map(|_| self.new_word()).collect(), buffers: (first..).take(buffers).collect() }
    }

    fn new_word(&mut self) -> Word {
        self.code.words.push(0);
        self.code.words.len() as Word - 1
    }

    pub fn constant(&mut self, bits: u64) -> Word {
        *self.constants.entry(bits).or_insert_with(|| {
            self.code.words.push(bits);
            self.code.words.len() as Word - 1
        })
    }

    pub fn slot(&mut self, slot: Slot) -> Flat {
        let flat = self.slots[slot].take().unwrap_or_else(|| self.fresh(&self.function[slot].ty));
        self.slots[slot].insert(flat).clone()
    }

    /// The register of a real scalar.
    pub fn word(&self, value: Value) -> Word {
        self.values[value].words[0]
    }

    pub fn flat(&self, values: &[Value]) -> Flat {
        let mut flat = Flat::default();
        values.iter().for_each(|&value| flat.append(&self.values[value]));
        flat
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.function.ty(value).clone()).collect()
    }
}

pub fn view_of(ty: &Type) -> &Arc<crate::ViewType> {
    ty.as_view().expect("the operation gives a view")
}
