//! What the evaluator needs from the world: memory, launches, output and files.

use std::sync::Arc;

use super::View;
use crate::arrays::{Launcher, Nest, Stencil};
use crate::{Diagnostic, FaultKind, FuncId, Origin, ViewType};

/// A device, as array code sees it. Every access that the evaluator makes lies inside the buffer that it names.
pub trait Machine {
    /// A counted reference to an allocation. The evaluator drops its own as soon as no live view needs them.
    type Buffer: Clone;
    type Error;

    /// Gives a buffer and its address. `size` may be 0, and is at most `i64::MAX`.
    fn allocate(&mut self, size: u64, align: u64, zeroed: bool) -> Result<(Self::Buffer, u64), Self::Error>;

    /// Gives a buffer that holds `bytes`, and its address. It is never written, so it may be kept and given again.
    fn table(&mut self, bytes: &Arc<[u8]>) -> Result<(Self::Buffer, u64), Self::Error> {
        let (buffer, address) = self.allocate(bytes.len() as u64, 16, false)?;
        self.write(&buffer, address, bytes)?;
        Ok((buffer, address))
    }

    /// What [`crate::Op::Address`] adds to an address, for a machine whose addresses count from each buffer's start.
    fn identity(&self, _buffer: &Self::Buffer) -> u64 {
        0
    }

    /// Told of work as it is done, in about as many steps as instructions. Returns whether the run may go on.
    fn spend(&mut self, _steps: u64) -> bool {
        true
    }

    /// Reads what all earlier launches and writes left at `address`. It is called for each element.
    fn read(&mut self, buffer: &Self::Buffer, address: u64, into: &mut [u8]) -> Result<(), Self::Error>;

    /// Writes after all earlier launches and before all later ones. It is called for each element.
    fn write(&mut self, buffer: &Self::Buffer, address: u64, bytes: &[u8]) -> Result<(), Self::Error>;

    fn launch(&mut self, launch: Launch<'_, Self::Buffer>) -> Result<(), Self::Error>;

    fn dispatch(&mut self, dispatch: Dispatch<'_, Self::Buffer>) -> Result<(), Self::Error>;

    /// Whether a dispatch may be several steps of a stencil, whose kernel suits a GPU and is never compiled ahead.
    fn takes_several_steps(&self) -> bool {
        false
    }

    /// Whether array code should pick the kernels that suit a GPU.
    fn is_gpu(&self) -> bool;

    /// Does a [`crate::HostOp::MatMul`] of views with these words and buffers, if it has a library that can.
    fn multiply(
        &mut self,
        _ty: &ViewType,
        _views: [&[u64]; 3],
        _buffers: &[Self::Buffer],
    ) -> Result<bool, Self::Error> {
        Ok(false)
    }

    /// Writes `text` after whatever earlier launches print, unless one of them has faulted.
    fn print(&mut self, text: &str) -> Result<(), Self::Error>;

    fn synchronize(&mut self) -> Result<(), Self::Error>;

    /// Reads a `.npy` file, which must have the element type and rank of `ty`.
    fn load_file(&mut self, path: &str, ty: &ViewType) -> Result<View<Self::Buffer>, Self::Error>;

    fn save_file(&mut self, path: &str, ty: &ViewType, array: &View<Self::Buffer>) -> Result<(), Self::Error>;
}

/// A launch from array code. Nothing in it has been checked against the device's limits.
pub struct Launch<'a, B> {
    pub kernel: FuncId,
    pub size: LaunchSize,
    /// The arguments, as [`super::Packing`] lays them out.
    pub params: &'a [u8],
    /// The buffer of each view among the arguments, as [`crate::Type::for_each_view`] visits them.
    pub buffers: &'a [B],
    /// The launch's own place. It does not hold the calls that the evaluator made on the way there.
    pub origin: &'a Origin,
}

/// A loop nest to be scheduled and launched.
pub struct Dispatch<'a, B> {
    pub nest: &'a Arc<Nest>,
    /// The flat words of the arguments, and the buffer of each view among them.
    pub words: &'a [u64],
    pub buffers: &'a [B],
    pub origin: &'a Origin,
    /// The stencil that the nest is a step of, and how many steps to take, if that is more than one.
    pub steps: Option<(&'a Stencil, u64)>,
}

impl<B> Dispatch<'_, B> {
    pub fn run<L: Launcher>(&self, launcher: &mut L) -> Result<(), L::Error> {
        match self.steps {
            Some((stencil, steps)) => stencil.dispatch((self.nest, self.words), steps, launcher),
            None => self.nest.dispatch(self.words, launcher),
        }
    }
}

/// The values of a [`crate::Geometry`], as the program gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchSize {
    Grid { grid: [i64; 3], block: [i64; 3], shared_bytes: i64 },
    Threads(i64),
}

/// Why a run ended early, and where.
#[derive(Clone, Debug)]
pub struct Stop<E> {
    pub cause: Cause<E>,
    /// The node that was running, with every call that led to it. A recursion shows each of its calls once.
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause<E> {
    #[error("{message}")]
    Fault { kind: FaultKind, message: String },
    #[error("the computation takes too many steps")]
    OutOfFuel,
    #[error("{0}")]
    Machine(E),
}

impl<E> From<E> for Cause<E> {
    fn from(error: E) -> Self {
        Self::Machine(error)
    }
}

impl<E: std::fmt::Display> Stop<E> {
    pub fn diagnostic(&self) -> Diagnostic {
        Diagnostic::at(&self.origin, self.cause.to_string())
    }
}
