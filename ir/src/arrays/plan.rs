//! Plans: all that a generated kernel is specialised on. Lengths, strides and addresses are not in them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::abi::Facts;

/// What planning needs to know of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// Whether to schedule for a GPU. Otherwise each block is one thread that runs long loops.
    pub gpu: bool,
    /// Multiprocessors, or cores.
    pub processors: u32,
}

/// One kernel of a [`super::Nest`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Plan {
    /// The passes that the kernel runs. The values of earlier ones are read from scratch memory, and if the last is a
    /// fold, its value is saved there by one more stage.
    pub(super) passes: Range<u8>,
    pub(super) schedule: Schedule,
    /// Threads in a block.
    pub(super) block: u32,
    /// Whether an index or a stride needs more than 32 bits.
    pub(super) wide: bool,
    /// The rows. A schedule without rows has no axes here.
    pub(super) outer: Walk,
    /// The inner axes of each stage.
    pub(super) inner: Vec<Walk>,
    /// The operands of each stage in turn: the parts of saved values, then the streams.
    pub(super) operands: Vec<Access>,
    /// The captures of which each block has its own copy.
    pub(super) private: Vec<u16>,
    /// What holds of the captures, which are the kernel's first parameters.
    pub(super) facts: Facts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Schedule {
    /// Threads take the items of all axes in turn.
    Map,
    /// A block takes a square tile of the last two axes, and on a GPU turns some operands round in shared memory.
    Tiled { side: u8 },
    /// A team of threads takes each row.
    Fold(Teams),
    /// A thread scans each row.
    SerialScan,
    /// A warp scans each row.
    WarpScan,
    /// A block scans each tile of a row, and adds up what the tiles before it have published.
    ChainedScan,
    /// A block takes a tile of a stencil's two axes through several steps.
    Steps(Patches),
}

/// How the threads of a block share the tile of a stencil. Each pair is for the two axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Patches {
    /// The elements that one thread has.
    pub shape: [u8; 2],
    /// Powers of two.
    pub threads: [u16; 2],
    /// How far a step looks back and forth.
    pub reach: [[u8; 2]; 2],
    /// Whether the output takes turns with the input, and so has a border of its own.
    pub alternates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Teams {
    pub reach: Reach,
    /// The threads in a team. Short rows gain much from knowing it.
    pub lanes: Option<u16>,
    /// Whether neighbouring threads have neighbouring rows, instead of sharing one.
    pub columns: bool,
    /// Whether several blocks may share a row. The last to finish combines their results.
    pub split: bool,
    /// Whether a team covers its row in one trip, of which only the last item may be missing, and so keeps it in
    /// registers from pass to pass.
    pub held: bool,
}

/// How far apart the threads of a team may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Reach {
    Thread,
    Warp,
    Block,
}

/// How a thread goes over some axes. An *item* is `vector` neighbours on the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Walk {
    pub rank: u8,
    pub vector: u8,
    /// How many items a thread loads before it uses any.
    pub unroll: u8,
    /// Whether there may be elements at the ends of the last axis that are in no item.
    pub edges: bool,
    /// Whether the last item instead ends with that axis, and so shares elements with the one before.
    pub overlaps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Access {
    pub step: Step,
    /// An operand of an earlier stage that has the same elements.
    pub same_as: Option<u16>,
    /// Whether it is known to be the same all along a row, so that its loads can leave the loop.
    pub stays: bool,
}

/// How an operand moves along the axis that items lie on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Step {
    Any,
    Zero,
    /// By one element.
    Unit,
    /// By one element, and each item is aligned for one access.
    Packed,
    /// It moves by one element along the axis before, and is read through a tile.
    Tiled,
    /// It is the region of a stencil, shifted by this much along each axis.
    Shifted([i8; 2]),
}

pub(super) const WARP: u32 = 32;

/// The most bytes in one access.
pub(super) const WIDEST_ACCESS: u64 = 16;

impl Walk {
    pub const fn plain(rank: usize) -> Self {
        Self { rank: rank as u8, vector: 1, unroll: 1, edges: false, overlaps: false }
    }
}

impl Patches {
    pub fn block(&self) -> u32 {
        u32::from(self.threads[0]) * u32::from(self.threads[1])
    }

    /// The length of a tile.
    pub fn side(&self, axis: usize) -> u64 {
        u64::from(self.shape[axis]) * u64::from(self.threads[axis])
    }

    /// The shape of the part of a tile that is still right after some steps.
    pub fn kept(&self, steps: u64) -> [u64; 2] {
        [0, 1].map(|axis| self.side(axis) - steps * u64::from(self.reach[axis][0] + self.reach[axis][1]))
    }
}

impl Schedule {
    /// Whether threads are in teams that have rows.
    pub fn has_teams(self) -> bool {
        !matches!(self, Self::Map | Self::Tiled { .. } | Self::Steps(_))
    }
}

impl Plan {
    /// What the kernel may be specialised on.
    pub fn facts(&self) -> Facts {
        self.facts
    }

    /// A word for the schedule, which ends the kernel's name.
    pub fn label(&self) -> &'static str {
        match self.schedule {
            Schedule::Map if self.private.is_empty() => "flat",
            Schedule::Map => "private",
            Schedule::Tiled { .. } => "tiled",
            Schedule::Fold(Teams { columns: true, .. }) => "columns",
            Schedule::Fold(_) => "rows",
            Schedule::SerialScan => "serial",
            Schedule::WarpScan => "warps",
            Schedule::ChainedScan => "chained",
            Schedule::Steps(_) => "steps",
        }
    }

    /// Whether items lie along the last outer axis, not the last inner one.
    pub(super) fn items_are_rows(&self) -> bool {
        matches!(self.schedule, Schedule::Fold(Teams { columns: true, .. })) || self.outer.vector > 1
    }
}
