//! Replaces the array operations of array code with dispatches.

use super::Iteration;
use super::chain::{self, Chain};
use super::fusion::{self, Fusion, MOST_UNROLLED, Policy};
use super::late::{Fetcher, Late};
use super::outline::{Destination, Outliner};
use super::overlap::{self, Allowed};
use super::overwrites;
use super::pairwise::{self, LIKELY_LENGTH};
use super::parallel;
use super::parts::scalar_reference;
use super::site::{Coordinate, Surroundings, bottom, elements_of, result_shape};
use super::survey::{Borrowed, Reach};
use crate::passes::flow::{Flow, view_count};
use crate::{ArrayOp, Block, Builder, Copier, Function, Op, Rewrite, Slot, Type, Value, ViewType};

pub(super) fn lower(function: &Function, to: Destination<'_>) -> Function {
    // The sanitizer must see which memory nothing wrote.
    if to.options.rearrange
        && let Some((function, flow, fusion)) = overwrites::replace(function, to.survey)
    {
        return lower_planned(&function, flow, fusion, to);
    }
    let flow = Flow::of(function, &to.survey.summaries);
    let fusion =
        if to.options.optimise { fusion::plan(function, to.survey, &flow, Policy::Kernels) } else { Fusion::default() };
    lower_planned(function, flow, fusion, to)
}

fn lower_planned(function: &Function, flow: Flow, fusion: Fusion, to: Destination<'_>) -> Function {
    let mut unset = Vec::new();
    find_unset(function, function.body, &mut Vec::new(), &mut unset);
    Copier::rebuild(function, &mut Lowering { to, flow, fusion, late: Late::default(), unset })
}

/// Lists the slots with views that the body of an array operation reads, and that may not be set before it.
fn find_unset(function: &Function, block: Block, set: &mut Vec<Slot>, unset: &mut Vec<Slot>) {
    let before = set.len();
    for &value in &function[block].body {
        match function[value].op {
            Op::Set(slot, _) if view_count(&function[slot].ty) > 0 => set.push(slot),
            ref op @ Op::Array(_) => op.for_each_block(|body| {
                let read = Borrowed::by(function, body).slots.into_iter();
                unset.extend(read.filter(|&slot| view_count(&function[slot].ty) > 0 && !set.contains(&slot)));
            }),
            ref op => op.for_each_block(|nested| crate::deeper(|| find_unset(function, nested, set, unset))),
        }
    }
    set.truncate(before);
}

/// A value of this type, with zeros for its numbers and as few elements as it allows.
pub(super) fn placeholder(host: &mut Builder, ty: &Type) -> Value {
    let Type::View(view) = ty else {
        let parts: Vec<_> = (0..).map_while(|nth| ty.part(nth)).map(|part| placeholder(host, &part)).collect();
        let real = ty.as_scalar().filter(|_| parts.is_empty());
        return host.push(real.map_or(Op::Pack(parts), |_| Op::Const(0)), ty.clone());
    };
    let shape = view.shape.iter().map(|extent| host.int(extent.unwrap_or(0) as i64)).collect();
    allocate_like(host, view, shape)
}

fn allocate_like(host: &mut Builder, ty: &ViewType, shape: Vec<Value>) -> Value {
    let memory = allocate(host, ViewType { aligned: true, ..ty.clone() }, shape);
    host.push(Op::Retype(memory), ty.clone().into())
}

struct Lowering<'a> {
    to: Destination<'a>,
    flow: Flow,
    fusion: Fusion,
    late: Late,
    /// What [`find_unset`] found, until the first node. A dispatch passes these even if its body will not read them.
    unset: Vec<Slot>,
}

/// A sink to be dispatched, with the extents of its loops and the memory for its result.
#[derive(Clone, Copy)]
struct Job<'a> {
    sink: Value,
    shape: &'a [Value],
    targets: &'a [Value],
    fallback: bool,
}

impl Rewrite for Lowering<'_> {
    fn node(&mut self, copier: &mut Copier<'_>, host: &mut Builder, value: Value) -> Value {
        let (source, node) = (copier.source, &copier.source[value]);
        for slot in std::mem::take(&mut self.unset) {
            let (empty, slot) = (placeholder(host, &source[slot].ty), copier.slot(host, slot));
            host.set(slot, empty);
        }
        if self.fusion.fused.contains(bottom(source, value)) || self.fusion.unused.contains(value) {
            return host.unit();
        }
        let (mut waits, mut has_views) = (false, false);
        node.op.for_each_operand(|operand| {
            waits |= self.late.contains(operand);
            has_views |= !self.flow.value(operand).is_empty();
        });
        if waits && node.op.is_pure() && !has_views {
            self.late.add(value, Vec::new());
            return host.unit();
        }
        match node.op {
            Op::Array(ArrayOp::Assign { target, .. }) => {
                let destination = copier.value(target);
                self.run(copier, host, value, &[destination], false);
            }
            Op::Array(ArrayOp::Parallel { ref shape, body }) => {
                let fetcher = Fetcher { late: &mut self.late, copier };
                parallel::lower((host, fetcher, &mut self.to), &self.flow, shape, body);
            }
            Op::Array(_) if node.ty.as_view().is_some_and(|ty| ty.rank() > 0) => {
                return self.store(copier, host, value, false);
            }
            Op::Array(_) => {
                let results: Vec<_> =
                    leaf_types(&node.ty).into_iter().map(|ty| allocate(host, ty, Vec::new())).collect();
                self.run(copier, host, value, &results, false);
                if node.ty.as_view().is_some() {
                    return results[0];
                }
                self.late.add(value, results);
            }
            _ => {
                Fetcher { late: &mut self.late, copier }.operands(host, value);
                return copier.copy_node(self, host, value);
            }
        }
        host.unit()
    }
}

impl Lowering<'_> {
    fn fetch(&mut self, copier: &mut Copier<'_>, host: &mut Builder, values: &[Value]) -> Vec<Value> {
        let mut fetcher = Fetcher { late: &mut self.late, copier };
        values.iter().map(|&value| fetcher.resolve(host, value)).collect()
    }

    /// Computes an operation's result into new memory.
    fn store(&mut self, copier: &mut Copier<'_>, host: &mut Builder, value: Value, fallback: bool) -> Value {
        let shape = self.fetch(copier, host, &result_shape(copier.source, value));
        let result = allocate(host, ViewType::clone(copier.source.view_type(value)), shape);
        self.run(copier, host, value, &[result], fallback);
        result
    }

    /// Dispatches a sink with all that is fused into it. A `fallback` is for unusual arguments only.
    fn run(&mut self, copier: &mut Copier<'_>, host: &mut Builder, sink: Value, targets: &[Value], fallback: bool) {
        let source = copier.source;
        let shape = match elements_of(source, sink) {
            Some(elements) => self.fetch(copier, host, &elements.shape),
            None => host.shape(targets[0]),
        };
        self.run_skipped(copier, host, sink, &shape);
        let job = Job { sink, shape: &shape, targets, fallback };
        // A reduction that turns out to be broadcast would be done again for each row.
        let (rows, mut fits) = (self.fusion.rows.get(&sink).cloned().unwrap_or_default(), host.bool(true));
        for (reduction, site) in &rows.reductions {
            for (index, extent) in site.iter().zip(result_shape(source, *reduction)) {
                if let Coordinate::Counter { of, exact: false } = index {
                    let extent = self.fetch(copier, host, &[extent])[0];
                    let is_whole = host.equal(extent, shape[usize::from(of.axis)]);
                    fits = host.and(fits, is_whole);
                }
            }
        }
        host.when(fits, |host| self.run_for_each_length(copier, host, job));
        let is_broadcast = host.not(fits);
        host.when(is_broadcast, |host| {
            let reductions: Vec<_> = rows.reductions.iter().rev().map(|&(reduction, _)| reduction).collect();
            // This is the sink's last version.
            self.fusion.rows.remove(&sink);
            self.run_with_stored(copier, host, job, &reductions);
        });
    }

    /// Adds the versions that [`pairwise`] describes, if the sink has such reductions.
    fn run_for_each_length(&mut self, copier: &mut Copier<'_>, host: &mut Builder, job: Job<'_>) {
        let mut reductions =
            if self.fusion.lengths.is_empty() { Vec::new() } else { self.fusion.under(copier.source, job.sink) };
        reductions.retain(|array| self.fusion.lengths.contains_key(array));
        if reductions.is_empty() {
            return self.dispatch(copier, host, job);
        }
        let lengths: Vec<_> = reductions.iter().filter_map(|&value| pairwise::length(copier.source, value)).collect();
        let (lengths, mut is_other) = (self.fetch(copier, host, &lengths), host.bool(true));
        for short in 2..=MOST_UNROLLED {
            let all = lengths.iter().fold(host.bool(true), |all, &length| {
                let is_short = host.is(length, short as i64);
                host.and(all, is_short)
            });
            self.fusion.lengths.extend(reductions.iter().map(|&value| (value, short)));
            let fallback = job.fallback || short != LIKELY_LENGTH;
            host.when(all, |host| self.dispatch(copier, host, Job { fallback, ..job }));
            let not_all = host.not(all);
            is_other = host.and(is_other, not_all);
        }
        host.when(is_other, |host| self.run_with_stored(copier, host, job, &reductions));
    }

    /// Adds the version of a sink that first stores some of its reductions, which are in the order to compute them in.
    fn run_with_stored(&mut self, copier: &mut Copier<'_>, host: &mut Builder, job: Job<'_>, reductions: &[Value]) {
        for &value in reductions {
            let array = self.store(copier, host, value, true);
            copier.bind(value, array);
            self.fusion.stored.insert(value);
        }
        self.run_for_each_length(copier, host, Job { fallback: true, ..job });
        self.fusion.stored.retain(|value| !reductions.contains(value));
    }

    fn dispatch(&mut self, copier: &mut Copier<'_>, host: &mut Builder, job: Job<'_>) {
        let (fetcher, Job { sink, shape, targets, fallback }) = (Fetcher { late: &mut self.late, copier }, job);
        let mut chain = chain::outline((host, fetcher, &mut self.to), &self.fusion, sink, shape, targets);
        if fallback {
            chain.outlined = chain.outlined.into_fallback();
        }
        match copier.source[sink].op {
            Op::Array(ArrayOp::Assign { target, .. }) => self.assign(copier, host, chain, target),
            _ => chain.outlined.dispatch(host),
        }
    }

    /// Broadcast to no elements, a producer would not run, and its fault would be lost.
    fn run_skipped(&mut self, copier: &mut Copier<'_>, host: &mut Builder, sink: Value, shape: &[Value]) {
        let Some(mut producers) = self.fusion.skippable.remove(&sink) else { return };
        let mut is_empty = host.bool(false);
        for &extent in shape {
            let none = host.is(extent, 0);
            is_empty = host.or(is_empty, none);
        }
        producers.dedup();
        host.when(is_empty, |host| {
            producers.into_iter().for_each(|producer| _ = self.store(copier, host, producer, true))
        });
    }

    /// Assigns in place, unless the target turns out to overlap what is read other than element for element.
    fn assign(&mut self, copier: &mut Copier<'_>, host: &mut Builder, chain: Chain, target: Value) {
        let (source, destination) = (copier.source, copier.value(target));
        let Chain { mut outlined, mut reads, axes } = chain;
        let written = Reach::of_value(&self.flow, target);
        let mut suspects = Vec::new();
        reads.retain(|read| Reach::of_value(&self.flow, read.source).meets(&written));
        for read in reads {
            let (value, allowed) = match (read.stream, &source[read.source].op) {
                (Some((view, walkers)), _) => (view, if walkers == axes { Allowed::Same } else { Allowed::Nothing }),
                (None, &Op::Get(slot)) => {
                    let slot = copier.slot(host, slot);
                    (host.get(slot), Allowed::Nothing)
                }
                (None, _) => (self.fetch(copier, host, &[read.source])[0], Allowed::Nothing),
            };
            for view in host.split(value) {
                let is_itself =
                    allowed == Allowed::Same && host.without_retypes(view) == host.without_retypes(destination);
                if host.ty(view).as_view().is_some() && !is_itself && !suspects.contains(&(view, allowed)) {
                    suspects.push((view, allowed));
                }
            }
        }
        if suspects.is_empty() {
            return outlined.dispatch(host);
        }
        let no = host.bool(false);
        let overlaps = host.variable(no);
        suspects
            .into_iter()
            .for_each(|(view, allowed)| overlap::detect(host, [destination, view], allowed, false, overlaps));
        let (overlaps, ty, shape) = (host.get(overlaps), host.view_type(destination).clone(), host.shape(destination));
        let output = host.variable(destination);
        host.when(overlaps, |host| {
            let temporary = allocate_like(host, &ty, shape.clone());
            host.set(output, temporary);
        });
        let (output, last) = (host.get(output), outlined.args.len() - 1);
        // The target's stream is the last to be added.
        outlined.args[last] = output;
        outlined.dispatch(host);
        host.when(overlaps, |host| {
            let mut outliner = Outliner::new(host, Fetcher { late: &mut self.late, copier }, Vec::new());
            let (axes, mut draft) = (Vec::from_iter(0..shape.len() as u8), outliner.draft(shape));
            let item = draft.read(outliner.host, output, axes.clone());
            let result = draft.write(outliner.host, destination, axes, item);
            draft.give(result);
            outliner.add_pass(draft);
            let mut copy = outliner.finish("copy", &mut self.to).into_fallback();
            copy.nest.iteration = copy.nest.iteration.and(Some(Iteration::Copy { of_temporary: true }));
            copy.dispatch(host);
        });
    }
}

pub(super) fn allocate(host: &mut Builder, ty: ViewType, shape: Vec<Value>) -> Value {
    host.push(Op::Alloc { shape, zeroed: false, align: 1 }, ty.into())
}

/// The type of the memory for each real scalar and record in a single result.
pub(super) fn leaf_types(ty: &Type) -> Vec<ViewType> {
    match ty {
        Type::View(record) => vec![ViewType::new(record.element.clone(), Vec::new())],
        Type::Tuple(tuple) => tuple.fields.iter().flat_map(leaf_types).collect(),
        Type::Scalar(_) => super::parts::leaves(ty).into_iter().map(scalar_reference).collect(),
    }
}
