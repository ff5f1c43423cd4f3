//! The form in which the evaluator runs a function: a flat list of instructions on numbered registers.
//!
//! Each word of each value has a register of its own, and so tuples and most of a view's arithmetic cost nothing at
//! run time. Buffers have a second set of registers, and a view that is made from another shares that one's.

use std::sync::Arc;

use super::Packing;
use crate::arrays::Nest;
use crate::math::Evaluate;
use crate::simt::Reason;
use crate::{BinaryOp, CompareOp, FaultKind, FuncId, Message, Origin, Register, Scalar, Type, UnaryOp, ViewType};

/// A register that holds a word.
pub type Word = u32;
/// A register that holds a buffer, or nothing.
pub type Holder = u32;
/// An instruction's position.
pub type Target = u32;

/// The registers of a value, or of several in a row.
#[derive(Clone, Debug, Default)]
pub struct Flat {
    pub words: Vec<Word>,
    pub buffers: Vec<Holder>,
}

#[derive(Debug)]
pub struct Code {
    pub instructions: Vec<Instruction>,
    /// One for each instruction.
    pub origins: Vec<Origin>,
    /// The word registers on entry, constants included. The parameters come first in both sets of registers.
    pub words: Vec<u64>,
    pub holders: usize,
    pub result: Type,
    /// How many calls of this function may be open at once.
    pub max_depth: u32,
}

#[derive(Debug)]
pub enum Instruction {
    Move {
        to: Word,
        from: Word,
    },
    /// `a × b + c` in 64 bits: what addresses are made of.
    MulAdd {
        to: Word,
        a: Word,
        b: Word,
        c: Word,
    },
    Unary {
        to: Word,
        op: UnaryOp,
        ty: Scalar,
        a: Word,
    },
    Binary {
        to: Word,
        op: BinaryOp,
        ty: Scalar,
        a: Word,
        b: Word,
    },
    Compare {
        to: Word,
        op: CompareOp,
        ty: Scalar,
        a: Word,
        b: Word,
    },
    Cast {
        to: Word,
        a: Word,
        from: Scalar,
        ty: Scalar,
    },
    Bitcast {
        to: Word,
        a: Word,
        ty: Scalar,
    },
    /// Writes `to` and the register after it.
    Math {
        to: Word,
        call: Box<(Evaluate, [Word; 4])>,
    },
    Index {
        to: Word,
        index: Word,
        extent: Word,
        ty: Scalar,
        axis: u8,
        wrap: bool,
        check: bool,
    },
    Load {
        to: Word,
        ty: Scalar,
        buffer: Holder,
        address: Word,
    },
    Store {
        from: Word,
        ty: Scalar,
        buffer: Holder,
        address: Word,
    },
    Share {
        to: Holder,
        from: Holder,
    },
    Release(Holder),

    Jump(Target),
    JumpIf(Word, Target),
    JumpUnless(Word, Target),
    /// The length of Python's `range`.
    Trips {
        to: Word,
        start: Word,
        stop: Word,
        step: Word,
    },
    /// Ends a trip, and jumps back unless it was the last.
    Next {
        counter: Word,
        step: Word,
        trips: Word,
        target: Target,
    },
    /// Makes the callee's frame. This is apart from `Call` so that the caller can release the arguments in between.
    Arguments(FuncId, Box<Flat>),
    Call(FuncId, Box<Flat>),
    Return(Box<Flat>),
    /// Does the action unless the register is true.
    Unless(Word, Box<Action>),
    Do(Box<Action>),
    /// Hands a mask, a value and a lane to the block's scheduler, whose reply goes to `to`.
    Wait {
        to: Word,
        reason: Reason,
        operands: Box<[Word; 3]>,
    },
}

/// Work that is rare or slow enough to take its operands as lists.
#[derive(Debug)]
pub struct Action {
    pub kind: ActionKind,
    pub inputs: Flat,
    pub outputs: Flat,
}

#[derive(Debug)]
pub enum ActionKind {
    /// Takes the extents.
    Allocate {
        ty: Arc<ViewType>,
        zeroed: bool,
        align: u64,
    },
    Table(Arc<ViewType>, Arc<[u8]>),
    /// A static shared array, or with no number the dynamic one.
    Shared(Arc<ViewType>, Option<u32>),
    /// Takes a view's address and buffer.
    Address,
    /// Takes the target and then the source.
    Copy {
        target: Arc<ViewType>,
        source: Arc<ViewType>,
    },
    Register(Register),
    Fault(FaultKind, Arc<Message>, Vec<Type>),
    Print(Arc<Message>, Vec<Type>),
    /// Takes `sizes` words of geometry and then the arguments.
    Launch {
        kernel: FuncId,
        sizes: usize,
        packing: Packing,
    },
    Dispatch(Arc<Nest>),
    IsGpu,
    /// Takes three views of this type's element and rank.
    MatMul(Arc<ViewType>),
    Synchronize,
    LoadFile(Arc<ViewType>, Arc<str>),
    SaveFile(Arc<ViewType>, Arc<str>),
}

impl Flat {
    pub fn word(word: Word) -> Self {
        Self { words: vec![word], buffers: Vec::new() }
    }

    pub fn append(&mut self, other: &Self) {
        self.words.extend(&other.words);
        self.buffers.extend(&other.buffers);
    }
}

impl Instruction {
    pub fn target_mut(&mut self) -> Option<&mut Target> {
        match self {
            Self::Jump(target) | Self::JumpIf(_, target) | Self::JumpUnless(_, target) => Some(target),
            Self::Next { target, .. } => Some(target),
            _ => None,
        }
    }

    /// The buffer registers that the instruction reads, and those that it then writes.
    pub fn holders(&self) -> (&[Holder], &[Holder]) {
        use std::slice::from_ref;
        match self {
            Self::Load { buffer, .. } | Self::Store { buffer, .. } => (from_ref(buffer), &[]),
            Self::Share { to, from } => (from_ref(from), from_ref(to)),
            Self::Arguments(_, values) | Self::Return(values) => (&values.buffers, &[]),
            Self::Call(_, results) => (&[], &results.buffers),
            Self::Unless(_, action) | Self::Do(action) => (&action.inputs.buffers, &action.outputs.buffers),
            _ => (&[], &[]),
        }
    }
}
