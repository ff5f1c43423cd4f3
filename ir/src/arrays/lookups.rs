//! Fuses cheap arrays into operations that pick elements by position, such as `np.roll(h * u, 1)` and `np.pad`.
//!
//! Those load from their operand, at indices that fusion cannot follow. So the load is replaced with the operand's own
//! code. A gather is left alone, since each array that it reads at scattered places costs it as much again.

use hashbrown::{HashMap, HashSet};

use super::Pass;
use super::site::{bottom, elements_of};
use super::survey::Survey;
use crate::passes::source_indices;
use crate::{ArrayOp, Block, Builder, Copier, Function, Op, Rewrite, Value};

/// The most that one element may cost, that all those of one operation may, and what reading one from memory counts as.
const MOST_COST: u32 = 48;
const MOST_TOTAL_COST: u32 = 160;
const READ_COST: u32 = 10;

/// The function with such loads replaced, if it has any. It may leave arrays that nothing uses.
pub(super) fn inline(function: &Function, survey: &Survey) -> Option<Function> {
    let mut lookups = Lookups::default();
    lookups.plan(function, survey, function.body);
    (!lookups.loads.is_empty()).then(|| Copier::rebuild(function, &mut lookups))
}

#[derive(Default)]
struct Lookups {
    loads: HashSet<Value>,
}

impl Lookups {
    fn plan(&mut self, function: &Function, survey: &Survey, block: Block) {
        // What an element costs, with all under it, for each array whose operands are still as they were.
        let mut costs: HashMap<Value, u32> = HashMap::new();
        for &value in &function[block].body {
            if !survey.only_reads(function, value) {
                costs.clear();
                function[value].op.for_each_block(|nested| crate::deeper(|| self.plan(function, survey, nested)));
                continue;
            }
            let Op::Array(ArrayOp::Map(elements)) = &function[value].op else { continue };
            let (conduct, mut loads, mut looked_up) = (survey.inside(function, value), Vec::new(), 0);
            if elements.inputs.is_empty() && conduct.cost < Pass::HEAVY {
                function.walk(elements.body, &mut |load, node| {
                    if let Op::Load { place, .. } = &node.op
                        && let Some(cost) = costs.get(&bottom(function, place.view))
                    {
                        loads.push(load);
                        looked_up += cost;
                    }
                });
            }
            if looked_up <= MOST_TOTAL_COST {
                self.loads.extend(loads);
            }
            let of_input = |&input: &Value| match bottom(function, input) {
                array if elements_of(function, array).is_some() => costs.get(&array).copied(),
                _ => Some(READ_COST),
            };
            let own = conduct.cost.saturating_add(looked_up);
            let cost = elements.inputs.iter().try_fold(own, |cost, input| cost.checked_add(of_input(input)?));
            let holds_numbers = function.view_type(value).element.as_scalar().is_some();
            if let Some(cost) = cost.filter(|&cost| cost < MOST_COST && holds_numbers && !conduct.faults) {
                // Even a copy counts, which bounds the depth.
                costs.insert(value, cost + 1);
            }
        }
    }

    /// The item of one of the source's views, at indices in the new function.
    fn item(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, view: Value, indices: &[Value]) -> Value {
        let source = copier.source;
        match &source[view].op {
            _ if elements_of(source, bottom(source, view)).is_none() => builder.read(copier.value(view), indices),
            &Op::Retype(under) => self.item(copier, builder, under, indices),
            Op::Reindex { view: under, starts, axes } => {
                let starts = starts.iter().map(|&start| copier.value(start)).collect();
                let walks = axes.iter().map(|axis| axis.walks.map(|(walked, step)| (walked, copier.value(step))));
                let below = source_indices(builder, starts, walks, indices);
                self.item(copier, builder, *under, &below)
            }
            _ => {
                let elements = elements_of(source, view).expect("the array is computed");
                let mut args = indices.to_vec();
                args.extend(elements.inputs.iter().map(|&input| self.item(copier, builder, input, indices)));
                copier.splice(self, builder, elements.body, &args).expect("the body yields an element")
            }
        }
    }
}

impl Rewrite for Lookups {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        match &copier.source[value].op {
            Op::Load { place, .. } if self.loads.contains(&value) => {
                let indices: Vec<_> = place.indices.iter().map(|&index| copier.value(index)).collect();
                self.item(copier, builder, place.view, &indices)
            }
            _ => copier.copy_node(self, builder, value),
        }
    }
}
