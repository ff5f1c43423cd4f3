//! The loop nests that array code dispatches: what to compute, with no word on which thread computes it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{AtomicOp, FuncId, Scalar, Type, ViewType};

/// For each *row*, an index of the outer axes, runs the passes in order. Each pass visits every index of its own inner
/// axes. Every pass but the last folds its elements into one value for the row, which later passes may use.
///
/// So an elementwise chain is one pass; a reduction is a fold and then a pass with no inner axes that stores the
/// result; a softmax is two folds and a store. The code is in ordinary `Device` functions, whose first parameters are
/// the captures.
///
/// The arguments of a dispatch are the captures, the outer extents, and then for each pass its inner extents and the
/// views of its streams.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Nest {
    /// What the printed IR calls it: the operations that were fused.
    pub name: Arc<str>,
    pub captures: Vec<Capture>,
    pub outer_rank: u8,
    pub passes: Vec<Pass>,
    /// For each stream with a view, the first of them that has the same argument.
    pub twins: Vec<u16>,
    /// Whether this runs only for unusual arguments, such as overlapping ones, and is not worth compiling ahead.
    pub fallback: bool,
    /// Whether each element must have a thread of its own, so that the sanitizer sees races between elements.
    pub one_by_one: bool,
    pub iteration: Option<Iteration>,
}

/// The part that a nest may have in an iterated [`super::Stencil`]. Such a nest has one pass, with one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Iteration {
    /// A light, repeatable body that reads several views of one array. Nests with the same number compute the same.
    Step(u32),
    /// A plain copy. A temporary is one that nothing reads again.
    Copy { of_temporary: bool },
}

/// A value of array code that is the same for every element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Capture {
    /// A real scalar.
    Scalar(Scalar),
    /// A scalar that an earlier kernel left on the device. The argument is a view with no axes.
    Result(Scalar),
    /// Memory that the code indexes as it likes.
    View { ty: Arc<ViewType>, usage: Usage },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Usage {
    Read,
    Written,
    /// Only ever updated by this atomic operation, whose result is unused, so a block may work on its own copy.
    /// With `counts`, each element of the nest adds at most a small constant.
    Bins {
        op: AtomicOp,
        counts: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pass {
    pub inner_rank: u8,
    /// The inputs come before the outputs.
    pub streams: Vec<Stream>,
    /// Takes the captures, the value of each earlier pass, and an item of each input stream. Gives a tuple of an item
    /// for each output stream and then, if the pass has a `fold`, the element.
    pub body: FuncId,
    pub fold: Option<Combiner>,
    /// Makes the last pass a scan along its one inner axis. The body then gives only the element, and this function
    /// takes the captures and a running value and gives the tuple of output items.
    pub scan: Option<FuncId>,
    /// Roughly how many operations the body takes, and at least [`Pass::HEAVY`] if it loops or calls.
    pub cost: u32,
    /// Whether the body neither writes, prints nor faults, so that it may run twice for one index.
    pub repeatable: bool,
    /// Whether the body or the fold may fault.
    pub faults: bool,
}

/// How a pass combines its elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Combiner {
    /// A scalar, or a tuple of them to any depth.
    pub ty: Type,
    /// Takes the captures.
    pub identity: FuncId,
    /// Takes the captures and two values.
    pub combine: FuncId,
}

/// One item for each index of a pass. All inputs of an index may be read long before its outputs are written, so an
/// output must be apart from every other stream of the nest, or the same as it element for element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    /// The index on one axis of the pass. Outer axes are counted first. It has no argument.
    Index(u8),
    /// `axes` gives the axis of the pass that walks each axis of the view. An axis of extent 1 is broadcast.
    View { ty: Arc<ViewType>, axes: Vec<u8>, role: Role },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// The item is a scalar's value, or a reference to a record.
    Input,
    /// The item is a reference to a record, which the body writes through.
    Target,
    /// The item is a scalar that the body gives.
    Output,
}

impl Pass {
    pub const HEAVY: u32 = 1000;
}

impl Stream {
    pub fn is_output(&self) -> bool {
        matches!(self, Self::View { role: Role::Output, .. })
    }

    pub fn item(&self) -> Type {
        match self {
            Self::Index(_) => Type::INDEX,
            Self::View { ty, .. } => ty.item(),
        }
    }
}

impl Capture {
    /// The type that the nest's functions take.
    pub fn ty(&self) -> Type {
        match self {
            Self::Scalar(scalar) | Self::Result(scalar) => Type::Scalar(*scalar),
            Self::View { ty, .. } => Type::View(ty.clone()),
        }
    }

    /// How many words the argument has.
    pub(super) fn words(&self) -> usize {
        match self {
            Self::Scalar(_) | Self::Result(_) => 1,
            Self::View { ty, .. } => ty.words(),
        }
    }
}

impl Nest {
    /// Tells this nest from the others of its module.
    pub fn id(&self) -> FuncId {
        self.passes[0].body
    }

    /// How many words the last argument has, if it is the view of a stream.
    pub(crate) fn last_view_words(&self) -> usize {
        match self.passes.last().and_then(|pass| pass.streams.last()) {
            Some(Stream::View { ty, .. }) => ty.words(),
            _ => 0,
        }
    }

    /// For each view among the arguments, in order, whether the nest may write it.
    pub fn writes(&self) -> impl Iterator<Item = bool> {
        let captures = self.captures.iter().filter_map(|capture| match capture {
            Capture::Scalar(_) => None,
            Capture::Result(_) => Some(false),
            Capture::View { usage, .. } => Some(*usage != Usage::Read),
        });
        let streams = self.passes.iter().flat_map(|pass| &pass.streams).filter_map(|stream| match stream {
            Stream::Index(_) => None,
            Stream::View { role, .. } => Some(*role != Role::Input),
        });
        captures.chain(streams)
    }
}
