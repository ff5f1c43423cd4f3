//! Writes out the trips of small counted loops whose bounds are constants.
//!
//! LLVM would do so too. Doing it first makes the indices constants, which proves or merges their checks, and a kernel
//! that is left with no loop compiles much faster.

use hashbrown::HashMap;

use crate::{Block, Builder, Copier, Function, Op, Rewrite, Value, scalar};

const MAX_TRIPS: usize = 8;
/// The most nodes that all the trips of one loop may have, with those of the loops inside it.
const MAX_SIZE: usize = 256;

pub fn unroll_small_loops(function: &Function) -> Function {
    let mut pass = Unroll::default();
    pass.survey(function, function.body);
    Copier::rebuild(function, &mut pass)
}

#[derive(Default)]
struct Unroll {
    /// The counter's values for each loop that is unrolled.
    counters: HashMap<Value, Vec<i64>>,
}

impl Unroll {
    /// Chooses among the loops in a block, inner ones first, and gives the block's size once they are unrolled.
    fn survey(&mut self, function: &Function, block: Block) -> usize {
        let mut total = 0;
        for &value in &function[block].body {
            let mut size = 1;
            function[value].op.for_each_block(|nested| size += crate::deeper(|| self.survey(function, nested)));
            if let Some(counters) = counters(function, value, size) {
                size *= counters.len();
                self.counters.insert(value, counters);
            }
            total += size;
        }
        total
    }
}

/// The values of a loop's counter, if it is worth unrolling and no exit names it.
fn counters(function: &Function, value: Value, size: usize) -> Option<Vec<i64>> {
    let Op::For { start, stop, step, body } = function[value].op else { return None };
    let number = |bound| Some(scalar::to_integer(function.scalar_type(bound), function.constant(bound)?));
    let counters = scalar::few_counters(number(start)?, number(stop)?, number(step)?, MAX_TRIPS)?;
    if counters.len() * size > MAX_SIZE {
        return None;
    }
    // A copy of an `Alloc` would take more local memory than the limits have allowed for.
    let mut is_plain = true;
    function.walk(body, &mut |_, node| match node.op {
        Op::Break(label) | Op::Continue(label) => is_plain &= label != body,
        Op::Alloc { .. } => is_plain = false,
        _ => {}
    });
    is_plain.then_some(counters)
}

impl Rewrite for Unroll {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        let (&Op::For { start, body, .. }, Some(counters)) = (&copier.source[value].op, self.counters.get(&value))
        else {
            return copier.copy_node(self, builder, value);
        };
        for counter in counters.clone() {
            let counter = builder.number(copier.source.scalar_type(start), counter);
            copier.splice(self, builder, body, &[counter]);
        }
        builder.unit()
    }
}
