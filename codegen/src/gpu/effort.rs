//! Decides how much work a kernel gives to libNVVM and ptxas, and above all whether it needs libNVVM's optimiser, which
//! is most of libNVVM's time.
//!
//! The passes have already inlined, folded and numbered values, and ptxas is an optimiser too. What only libNVVM does
//! is to transform loops, keep local records in registers, infer address spaces and turn division by a constant into
//! multiplication. A kernel that has no use for those comes out as fast without it.

use gridlet_ir::passes::Verified;
use gridlet_ir::{BinaryOp, Function, Node, Op, Scalar, ThreadOp, Value};
use hashbrown::HashMap;

use super::forms::{self, Form};
use super::unrolling;
use super::workload::Workload;
use crate::lower::emit::Unrolling;
use crate::toolkit::{DebugInfo, ToolOptions};

/// The option that turns the optimiser off.
pub const UNOPTIMISED: &str = "-opt=0";

/// The choices for one kernel. The default leaves all to NVIDIA's tools.
#[derive(Default)]
pub struct Effort {
    pub division: Form,
    pub square_root: Form,
    pub shares_huge_angles: bool,
    /// Whether to use [`super::address`].
    pub shapes_addresses: bool,
    /// Empty unless the kernel is the only function.
    pub unrolling: HashMap<Value, Unrolling>,
}

impl Effort {
    pub fn of(kernel: &Function, options: &ToolOptions) -> Self {
        let mut effort = Self::default();
        if options.debug_info == DebugInfo::Full {
            return effort;
        }
        effort.shapes_addresses = options.nvvm_options.iter().any(|option| option == UNOPTIMISED);
        let Some(workload) = Workload::of(kernel) else { return effort };
        effort.unrolling = unrolling::plan(&workload);
        // Other options may ask for less exact results.
        if kernel.header.options.fastmath || options.nvvm_options.iter().any(|option| option != UNOPTIMISED) {
            return effort;
        }
        (effort.division, effort.square_root) = (Form::of_division(&workload), Form::of_square_root(&workload));
        if let Some(loops) = forms::share_huge_angles(&workload).filter(|_| options.nvvm_options.is_empty()) {
            effort.shares_huge_angles = true;
            loops.into_iter().for_each(|value| _ = effort.unrolling.entry(value).or_insert(Unrolling::All));
        }
        effort
    }
}

pub fn needs_optimiser(kernel: &Verified) -> bool {
    let (function, mut needs) = (kernel.kernel(), false);
    function.walk(function.body, &mut |_, node| needs |= gains(function, node));
    needs
}

fn gains(function: &Function, node: &Node) -> bool {
    match &node.op {
        Op::Loop(_) | Op::For { .. } | Op::Call(..) | Op::Alloc { .. } | Op::Table(_) => true,
        Op::Thread(ThreadOp::External { .. }) => true,
        // A second result comes through local memory, and the long polynomials of `float64` are a fifth slower.
        Op::Math(math, _) => math.row().results.len() > 1 || (!math.row().exact && node.ty == Scalar::F64.into()),
        Op::Binary(BinaryOp::FloorDiv | BinaryOp::Mod, _, divisor) => {
            function.constant(*divisor).is_some_and(|divisor| !divisor.is_power_of_two())
        }
        // A view that may be one of several has a generic address.
        Op::Get(_) | Op::Select(..) => {
            let mut has_view = false;
            node.ty.for_each_view(&mut |_| has_view = true);
            has_view
        }
        _ => false,
    }
}
