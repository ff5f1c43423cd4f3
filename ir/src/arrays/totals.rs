//! Makes one reduction of several that go over the same whole array, as in `(x - x.min()) / (x.max() - x.min())`.
//!
//! The earlier ones wait for the last, and so does what is computed from them in between. Only code that cannot fault
//! is moved, and only past code that writes nothing.

use hashbrown::{HashMap, HashSet};

use super::site::bottom;
use super::survey::{Borrowed, Survey};
use crate::passes::flow::view_count;
use crate::{ArrayOp, Block, Builder, Copier, Elements, Fold, Function, Op, Rewrite, Type, Value, Verbatim};

/// More partial results than this crowd out the loads that a thread has in flight.
pub(super) const MOST_MERGED: usize = 4;

/// The function with its reductions merged, if any can be.
pub(super) fn merge(function: &Function, survey: &Survey) -> Option<Function> {
    let mut merger = Merger::default();
    merger.plan(function, survey, function.body);
    (!merger.groups.is_empty()).then(|| Copier::rebuild(function, &mut merger))
}

#[derive(Default)]
struct Group {
    reductions: Vec<Value>,
    /// The nodes that need their results, in order, and how many of those come before the last reduction.
    users: Vec<Value>,
    delayed: usize,
    /// Both of those, for looking up.
    waiting: HashSet<Value>,
}

#[derive(Default)]
struct Merger {
    /// By their last reductions.
    groups: HashMap<Value, Group>,
    moved: HashSet<Value>,
}

impl Merger {
    fn plan(&mut self, function: &Function, survey: &Survey, block: Block) {
        let mut group = Group::default();
        for &value in &function[block].body {
            let op = &function[value].op;
            if !survey.only_reads(function, value) {
                self.close(std::mem::take(&mut group));
                op.for_each_block(|nested| crate::deeper(|| self.plan(function, survey, nested)));
                continue;
            }
            let can_move = op.is_pure() || matches!(op, Op::Array(_)) && !survey.inside(function, value).faults;
            let waits = group.is_needed_by(function, value);
            if can_move && whole_reduction(function, value).is_some() {
                if waits || !group.suits(function, value) {
                    self.close(std::mem::take(&mut group));
                }
                group.reductions.push(value);
                group.waiting.insert(value);
                group.delayed = group.users.len();
            } else if waits && can_move {
                group.users.push(value);
                group.waiting.insert(value);
            } else if waits {
                self.close(std::mem::take(&mut group));
            }
        }
        self.close(group);
    }

    fn close(&mut self, mut group: Group) {
        if let [earlier @ .., last] = &group.reductions[..]
            && !earlier.is_empty()
        {
            group.users.truncate(group.delayed);
            self.moved.extend(earlier.iter().chain(&group.users));
            self.groups.insert(*last, group);
        }
    }
}

impl Group {
    fn is_needed_by(&self, function: &Function, value: Value) -> bool {
        if self.waiting.is_empty() {
            return false;
        }
        let mut used = Vec::new();
        function[value].op.for_each_operand(|operand| used.push(operand));
        function[value].op.for_each_block(|block| used.extend(Borrowed::by(function, block).values));
        used.iter().any(|value| self.waiting.contains(value))
    }

    /// Whether a reduction has the group's shape and reads memory that the group reads anyway.
    fn suits(&self, function: &Function, value: Value) -> bool {
        let shape = |value| whole_reduction(function, value).map(|(elements, _)| &elements.shape);
        self.reductions.first().is_some_and(|&first| {
            self.reductions.len() < MOST_MERGED
                && shape(first) == shape(value)
                && !arrays_under(function, first).is_disjoint(&arrays_under(function, value))
        })
    }
}

fn whole_reduction(function: &Function, value: Value) -> Option<(&Elements, &Fold)> {
    let Op::Array(ArrayOp::Reduce { elements, fold, .. }) = &function[value].op else { return None };
    (view_count(function.ty(value)) == 0).then_some((elements, fold))
}

/// The arrays that a reduction takes elements of, directly or through elementwise operations.
fn arrays_under(function: &Function, reduction: Value) -> HashSet<Value> {
    let (mut found, mut pending) = (HashSet::new(), Vec::new());
    pending.extend(whole_reduction(function, reduction).map(|(elements, _)| elements));
    while let Some(elements) = pending.pop() {
        for array in elements.inputs.iter().map(|&input| bottom(function, input)) {
            if let (true, Op::Array(ArrayOp::Map(under))) = (found.insert(array), &function[array].op) {
                pending.push(under);
            }
        }
    }
    found
}

impl Rewrite for Merger {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        if self.moved.contains(&value) {
            return builder.unit();
        }
        let Some(group) = self.groups.remove(&value) else { return copier.copy_node(self, builder, value) };
        let totals = merged(copier, builder, &group.reductions);
        for (nth, &reduction) in group.reductions.iter().enumerate() {
            copier.bind(reduction, builder.extract(totals, nth));
        }
        copier.copy_nodes(&mut Verbatim, builder, &group.users);
        copier.value(value)
    }
}

/// One reduction whose results, partial and complete, are tuples of those of the `reductions`.
fn merged(copier: &mut Copier<'_>, builder: &mut Builder, reductions: &[Value]) -> Value {
    let source = copier.source;
    let parts: Vec<_> = reductions.iter().filter_map(|&reduction| whole_reduction(source, reduction)).collect();
    let copies = |values: &[Value]| values.iter().map(|&value| copier.value(value)).collect::<Vec<_>>();
    let (shape, rank) = (copies(&parts[0].0.shape), parts[0].0.shape.len());
    let inputs = parts.iter().flat_map(|(elements, _)| copies(&elements.inputs)).collect();
    let identity = builder.tuple(parts.iter().map(|(_, fold)| copier.value(fold.identity)).collect());

    let items = parts.iter().flat_map(|(elements, _)| &source[elements.body].params[rank..]);
    let params: Vec<_> =
        vec![Type::INDEX; rank].into_iter().chain(items.map(|&item| source.ty(item).clone())).collect();
    let body = builder.block(&params, |builder, args| {
        let (indices, mut items) = (&args[..rank], args[rank..].iter());
        let loaded = parts.iter().flat_map(|(elements, _)| {
            let args: Vec<_> = indices.iter().chain(items.by_ref().take(elements.inputs.len())).copied().collect();
            copier.splice(&mut Verbatim, builder, elements.body, &args)
        });
        let loaded = loaded.collect();
        Some(builder.tuple(loaded))
    });
    let partial = builder.ty(identity).clone();
    let mut fieldwise = |arity: usize, own: fn(&Fold) -> Block| {
        builder.block(&vec![partial.clone(); arity], |builder, tuples| {
            let fields = parts.iter().enumerate().flat_map(|(nth, (_, fold))| {
                let args: Vec<_> = tuples.iter().map(|&tuple| builder.extract(tuple, nth)).collect();
                copier.splice(&mut Verbatim, builder, own(fold), &args)
            });
            let fields = fields.collect();
            Some(builder.tuple(fields))
        })
    };
    let fold = Fold { identity, combine: fieldwise(2, |fold| fold.combine), finish: fieldwise(1, |fold| fold.finish) };
    let ty = builder.ty(builder[fold.finish].result.expect("it yields the totals")).clone();
    let (elements, axes) = (Elements { shape, inputs, body }, (0..rank as u8).collect());
    builder.push(Op::Array(ArrayOp::Reduce { elements, axes, fold }), ty)
}
