//! Gridlet's intermediate representation.
//!
//! A [`Module`] holds [`Function`]s. A function is a tree of [`Block`]s, each a list of nodes that run in order. A node
//! is an [`Op`] with a [`Type`] and an [`Origin`], and is named by the one immutable [`Value`] that it gives. A value
//! is visible from its node to the end of its block, nested blocks included. Anything that must outlive its block, or
//! change, goes through a [`Slot`], so there are no phis and only LLVM ever sees a control-flow graph.
//!
//! The IR has two stages. The front end's output may hold the array operations of [`ArrayOp`]. Passes then turn each
//! into loops (in a thread) or kernels (in array code). Code generation takes only the second stage.

pub mod abi;
pub mod arrays;
pub mod artifact;
mod builder;
mod copy;
mod diagnostic;
pub mod eval;
mod extent;
mod fold;
pub mod format;
mod function;
pub mod math;
mod message;
mod op;
mod operands;
pub mod passes;
mod print;
mod record;
pub mod scalar;
mod share;
pub mod simt;
mod source;
mod types;
pub mod verify;

pub use builder::Builder;
pub use copy::{Copier, Inlining, Rewrite, Verbatim};
pub use diagnostic::{Diagnostic, Diagnostics, Label};
pub use function::*;
pub use message::*;
pub use op::*;
pub use operands::Part;
pub use record::{Element, Field, LayoutError, Record};
pub use source::{FileId, Origin, Position, Scope, SourceFile, Sources, Span};
pub use types::*;

/// Runs one level of a recursion over nested blocks or calls, on more stack if little is left.
pub fn deeper<R>(run: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(128 << 10, 2 << 20, run)
}
