//! Fuses a short reduction of run-time length over all pairs of two arrays, as in the distances of
//! `((p[:, None] - q[None]) ** 2).sum(axis=2).min(axis=1)`.
//!
//! Storing such a result takes far more time and memory than its operands do. So its consumer gets a version for each
//! short length, in which the reduction is written out, and one for any other length, in which it is stored after all.
//! A version is compiled when it first runs, or else for a bundle.

use super::site::{descend, loops_of, own_site};
use crate::{ArrayOp, Function, Op, Value};

/// The length whose version is compiled before it is asked for: that of points in space.
pub(super) const LIKELY_LENGTH: u64 = 3;
/// The most arrays under a reduction that are looked at, which keeps compile time linear.
const MOST_VISITS: usize = 64;

/// The length of a reduction along one axis.
pub(super) fn length(function: &Function, reduction: Value) -> Option<Value> {
    let Op::Array(ArrayOp::Reduce { elements, axes, .. }) = &function[reduction].op else { return None };
    let [axis] = axes[..] else { return None };
    Some(elements.shape[usize::from(axis)])
}

/// Whether each stored array under a reduction is broadcast along some axis that the result has.
pub(super) fn is_pairwise(function: &Function, reduction: Value) -> bool {
    let Op::Array(ArrayOp::Reduce { elements, axes, .. }) = &function[reduction].op else { return false };
    let (site, kept) = (own_site(reduction, elements.shape.len()), elements.shape.len() - axes.len());
    let mut work: Vec<_> = elements.inputs.iter().map(|&input| (input, site.clone())).collect();
    for _ in 0..MOST_VISITS {
        let Some((view, site)) = work.pop() else { return kept > 1 };
        let (array, site) = descend(function, view, site, true);
        if loops_of(&site).iter().filter(|of| !axes.contains(&of.axis)).count() == kept {
            let Op::Array(ArrayOp::Map(elements)) = &function[array].op else { return false };
            work.extend(elements.inputs.iter().map(|&input| (input, site.clone())));
        }
    }
    false
}
