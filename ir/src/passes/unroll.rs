//! Writes out the trips of small counted loops whose bounds are constants.
//!
//! LLVM would do so too. Doing it first makes the indices constants, which proves or merges their checks, and a kernel
//! that is left with no loop compiles much faster. One that keeps a loop does not, since LLVM simplifies a body before
//! it copies it.

use cranelift_entity::EntitySet;

use crate::{BinaryOp, Block, Builder, Copier, Function, FunctionKind, Op, Rewrite, Value};

#[derive(Clone, Copy)]
struct Limits {
    trips: u64,
    /// The most nodes that all the trips of one loop may have, with those of the loops inside it.
    size: u64,
    /// How many nodes a function such as `exp` counts as.
    math_size: u64,
}

const USUAL_LIMITS: Limits = Limits { trips: 8, size: 256, math_size: 1 };
const LIMITS_IF_NO_LOOP_IS_LEFT: Limits = Limits { trips: 16, size: 1536, math_size: 128 };

pub fn unroll_small_loops(function: &Function) -> Function {
    let plan = |limits| {
        let mut pass = Unroll { limits, chosen: EntitySet::new() };
        pass.survey(function, function.body);
        pass
    };
    let eager = plan(LIMITS_IF_NO_LOOP_IS_LEFT);
    // A generated kernel's loops are shaped for libNVVM's optimiser.
    let is_users_kernel = function.header.kind == FunctionKind::Kernel && function.header.options.schedule.is_none();
    let mut pass = if is_users_kernel && !eager.keeps_loop(function) { eager } else { plan(USUAL_LIMITS) };
    Copier::rebuild(function, &mut pass)
}

struct Unroll {
    limits: Limits,
    chosen: EntitySet<Value>,
}

impl Unroll {
    /// Chooses among the loops in a block, inner ones first, and gives the block's size once they are unrolled.
    fn survey(&mut self, function: &Function, block: Block) -> u64 {
        let mut total = 0;
        for &value in &function[block].body {
            let is_long = matches!(function[value].op, Op::Math(math, _) if !math.row().exact);
            let mut size = if is_long { self.limits.math_size } else { 1 };
            function[value].op.for_each_block(|nested| size += crate::deeper(|| self.survey(function, nested)));
            let trips =
                function.trips(value).filter(|&trips| trips <= self.limits.trips && trips * size <= self.limits.size);
            if let Some(trips) = trips.filter(|_| is_plain(function, value)) {
                size *= trips;
                self.chosen.insert(value);
            }
            total += size;
        }
        total
    }

    /// A call counts, since it is only left where there is much code.
    fn keeps_loop(&self, function: &Function) -> bool {
        let mut keeps = false;
        function.walk(function.body, &mut |value, node| {
            keeps |= matches!(node.op, Op::For { .. } | Op::Loop(_) | Op::Call(..)) && !self.chosen.contains(value);
        });
        keeps
    }
}

/// Whether no exit names a loop, and it has no `Alloc`, whose copies would take more memory than the limits allow for.
fn is_plain(function: &Function, value: Value) -> bool {
    let Op::For { body, .. } = function[value].op else { return false };
    let mut is_plain = true;
    function.walk(body, &mut |_, node| match node.op {
        Op::Break(label) | Op::Continue(label) => is_plain &= label != body,
        Op::Alloc { .. } => is_plain = false,
        _ => {}
    });
    is_plain
}

impl Rewrite for Unroll {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        let trips = copier.source.trips(value).filter(|_| self.chosen.contains(value));
        let (&Op::For { start, step, body, .. }, Some(trips)) = (&copier.source[value].op, trips) else {
            return copier.copy_node(self, builder, value);
        };
        let mut counter = copier.value(start);
        for _ in 0..trips {
            copier.splice(self, builder, body, &[counter]);
            counter = builder.binary(BinaryOp::Add, counter, copier.value(step));
        }
        builder.unit()
    }
}
