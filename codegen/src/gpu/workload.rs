//! An estimate of how often a thread runs each node of a kernel.

use gridlet_ir::{Block, Function, Op, Value, deeper};

/// The guess for a loop whose bounds are not constants.
const USUAL_TRIPS: u64 = 16;

/// One node. Both sides of a branch count as running.
pub struct Step {
    pub value: Value,
    pub runs: u64,
    /// The innermost loop around it.
    pub in_loop: Option<Value>,
}

pub struct Workload<'a> {
    pub kernel: &'a Function,
    pub steps: Vec<Step>,
    /// How many nodes a thread runs in all.
    pub total: u64,
}

impl<'a> Workload<'a> {
    /// `None` for a kernel with calls, which are not followed.
    pub fn of(kernel: &'a Function) -> Option<Self> {
        let mut workload = kernel.callees().is_empty().then_some(Self { kernel, steps: Vec::new(), total: 0 })?;
        workload.add(kernel.body, 1, None);
        workload.total = workload.runs(|_| true);
        Some(workload)
    }

    /// How many of the `wanted` nodes a thread runs.
    pub fn runs(&self, wanted: impl Fn(Value) -> bool) -> u64 {
        self.steps.iter().filter(|step| wanted(step.value)).fold(0, |sum, step| sum.saturating_add(step.runs))
    }

    fn add(&mut self, block: Block, runs: u64, in_loop: Option<Value>) {
        let kernel = self.kernel;
        for &value in &kernel[block].body {
            self.steps.push(Step { value, runs, in_loop });
            let (runs, in_loop) = match kernel[value].op {
                Op::For { .. } | Op::Loop(_) => {
                    (runs.saturating_mul(kernel.trips(value).unwrap_or(USUAL_TRIPS)), Some(value))
                }
                _ => (runs, in_loop),
            };
            kernel[value].op.for_each_block(|nested| deeper(|| self.add(nested, runs, in_loop)));
        }
    }
}
