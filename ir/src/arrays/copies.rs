//! Makes one nest of those that inlining has copied, so that its kernels are compiled once.
//!
//! Copies differ only in the calls through which they were inlined. A nest that cannot fault has no use for the calls
//! that all of its code has in common, and without them it is also named after the function that it is written in.
//!
//! Steps of a stencil that are written on different lines stay apart, but get one number if they compute the same.

use hashbrown::HashMap;

use super::{Iteration, Nest};
use crate::{Copier, FuncId, Function, FunctionOptions, HostOp, Module, Op, Origin, Part, Type, Value, Verbatim};

/// All that tells a function from another but its origins, in a form that can be hashed.
type Text = (FunctionOptions, Vec<(Op, Type)>, Vec<(Vec<Value>, Vec<Value>)>);

pub(super) fn merge(module: &mut Module, entry: FuncId) {
    // The nests that compute the same, by their origins, with the number that they have as steps.
    type Alike = (u32, HashMap<Vec<Vec<Origin>>, Box<Nest>>);
    let mut known: HashMap<(Op, Vec<Text>), Alike> = HashMap::new();
    for id in module.reachable(entry) {
        let mut dispatches = Vec::new();
        module[id].walk(module[id].body, &mut |value, node| match &node.op {
            Op::Host(HostOp::Dispatch { nest, .. }) if nest.passes.iter().all(|pass| !pass.faults) => {
                dispatches.push((value, nest.clone(), node.origin.clone()));
            }
            _ => {}
        });
        for (value, mut nest, origin) in dispatches {
            let step = nest.iteration.take_if(|iteration| matches!(iteration, Iteration::Step(_)));
            let (mut outline, mut functions) =
                (Op::Host(HostOp::Dispatch { nest: nest.clone(), args: Vec::new() }), Vec::new());
            outline.for_each_part_mut(|part| {
                if let Part::Function(function) = part {
                    functions.push(std::mem::replace(function, entry));
                }
            });
            let common = functions.iter().map(|&id| common_calls(&module[id], &origin)).min().unwrap_or(0);
            let (texts, origins) = functions.iter().map(|&id| drop_calls(&mut module[id], &origin, common)).unzip();
            let (number, nests) = known.entry((outline, texts)).or_insert((nest.id().as_u32(), HashMap::new()));
            nest.iteration = nest.iteration.or(step.map(|_| Iteration::Step(*number)));
            if let Op::Host(HostOp::Dispatch { nest: own, .. }) = &mut module[id][value].op {
                *own = nests.entry(origins).or_insert(nest).clone();
            }
        }
    }
}

/// The calls through which a node was inlined, outermost first.
fn calls(origin: &Origin) -> Vec<&Origin> {
    let mut calls: Vec<_> = origin.chain().skip(1).collect();
    calls.reverse();
    calls
}

/// How many of the calls that lead to `origin` lead to every node.
fn common_calls(function: &Function, origin: &Origin) -> usize {
    let mut common = calls(origin);
    function.walk(function.body, &mut |_, node| {
        common.truncate(common.iter().zip(calls(&node.origin)).take_while(|(a, b)| *a == b).count());
    });
    common.len()
}

/// Takes the outermost `count` calls from each origin in a function of the nest that is dispatched at `origin`.
fn drop_calls(function: &mut Function, origin: &Origin, count: usize) -> (Text, Vec<Origin>) {
    let shorten = |origin: &Origin| {
        let frames: Vec<_> = origin.chain().collect();
        let mut kept = frames[..frames.len().saturating_sub(count).max(1)].iter().rev();
        let outermost = kept.next().unwrap_or(&origin);
        kept.fold(Origin::new(outermost.span(), outermost.scope().clone()), |caller, frame| frame.with_caller(caller))
    };
    if count > 0 {
        let origin = shorten(origin);
        function.header.origin = origin.chain().last().unwrap_or(&origin).clone();
        function.nodes.values_mut().for_each(|node| node.origin = shorten(&node.origin));
        function.slots.values_mut().for_each(|slot| slot.variable = None);
    }
    let Function { header, nodes, blocks, .. } = Copier::rebuild(function, &mut Verbatim);
    let (nodes, origins) = nodes.into_iter().map(|(_, node)| ((node.op, node.ty), node.origin)).unzip();
    ((header.options, nodes, blocks.into_iter().map(|(_, block)| (block.params, block.body)).collect()), origins)
}
