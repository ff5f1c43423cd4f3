//! Decides which arrays are never stored, because whatever reads them computes their elements as it goes.
//!
//! A *sink* is an operation that does become a loop. Producers are visited last first, so each knows every sink and
//! site at which its elements would be computed. It is fused if that gives what storing it would have given, a fault
//! included, and takes no longer.

use cranelift_entity::{EntitySet, SecondaryMap};
use hashbrown::{HashMap, HashSet};

use super::pairwise;
use super::site::{
    Coordinate, Loop, Site, bottom, descend, elements_of, fixed_site, loops_of, loosely, own_site, reduced_site,
};
use super::survey::{Borrowed, Conduct, Reach, Survey};
use crate::passes::flow::Flow;
use crate::{ArrayOp, Block, Function, Op, Value};

/// The most nodes between a producer and a sink, and the most producers in a sink, which keep compile time linear.
const MOST_DISTANCE: usize = 4096;
const MOST_FUSED: usize = 128;
/// The most times that an element is computed, and the most operations that all those times may take.
const MOST_COPIES: usize = 9;
const MOST_REPEATED_COST: u32 = 160;
/// The most operations of an element that a broadcast repeats along a whole axis.
const MOST_BROADCAST_COST: u32 = 60;
/// The longest reduction that is written out inside an element, and the most copies that nested ones make.
pub(super) const MOST_UNROLLED: u64 = 8;
const MOST_WRITTEN_OUT: u64 = 64;
/// The most reductions that have passes in one nest.
const MOST_PASSES: usize = 7;

#[derive(Default)]
pub(super) struct Fusion {
    pub fused: EntitySet<Value>,
    /// Pure nodes that nothing needs. They may mention fused arrays, and so must be dropped.
    pub unused: EntitySet<Value>,
    /// For a sink with reductions of its rows, those reductions, last first, and the axes that pick a row.
    pub rows: HashMap<Value, Rows>,
    /// For a sink, the fused producers that may fault and that it would skip if it were broadcast to no elements.
    pub skippable: HashMap<Value, Vec<Value>>,
    /// The fused reductions of run-time length, each with the length that it has in the version being lowered.
    pub lengths: HashMap<Value, u64>,
    /// The fused reductions that this version of their sink stores after all.
    pub stored: HashSet<Value>,
}

impl Fusion {
    /// Whether an array's elements are computed where they are used.
    pub fn computes(&self, array: Value) -> bool {
        self.fused.contains(array) && !self.stored.contains(&array)
    }

    /// The arrays that are computed for an operation, each after those that it reads.
    pub fn under(&self, function: &Function, value: Value) -> Vec<Value> {
        let mut found = Vec::new();
        self.add_under(function, value, &mut HashSet::new(), &mut found);
        found
    }

    fn add_under(&self, function: &Function, value: Value, seen: &mut HashSet<Value>, found: &mut Vec<Value>) {
        let inputs = match &function[value].op {
            Op::Array(ArrayOp::Assign { source, .. }) => std::slice::from_ref(source),
            _ => elements_of(function, value).map_or(&[][..], |elements| &elements.inputs),
        };
        for array in inputs.iter().map(|&input| bottom(function, input)) {
            if self.computes(array) && seen.insert(array) {
                crate::deeper(|| self.add_under(function, array, seen, found));
                found.push(array);
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Rows {
    pub loops: Vec<Loop>,
    /// Each with the site of its result.
    pub reductions: Vec<(Value, Site)>,
}

/// Which operations are being lowered, and how.
pub(super) enum Policy<'a> {
    /// To serial loops. Those for which the function holds are lowered, and without `optimise` only an array that
    /// cannot be stored is fused.
    Serial {
        chosen: &'a dyn Fn(Value) -> bool,
        optimise: bool,
    },
    Kernels,
}

/// Where a producer's element would be computed.
#[derive(Clone, PartialEq, Eq)]
struct Use {
    sink: Value,
    site: Site,
    /// The loops that are running there.
    loops: Vec<Loop>,
    /// Whether a reduction there can have a pass of its own.
    may_have_pass: bool,
    /// How many times the reductions around it write it out.
    copies: u64,
}

struct Planner<'a> {
    function: &'a Function,
    survey: &'a Survey,
    flow: &'a Flow,
    policy: Policy<'a>,
    order: Vec<Value>,
    places: SecondaryMap<Value, Option<Place>>,
    /// The node that holds each block.
    parents: HashMap<Block, Value>,
    /// For each `Map`, the bytes that computing an element reads.
    traffic: SecondaryMap<Value, u64>,
    uses: HashMap<Value, Vec<Use>>,
    sizes: HashMap<Value, usize>,
    fusion: Fusion,
}

/// Where a node is: its block, and the positions in `order` of itself and of the end of what it holds.
#[derive(Clone, Copy)]
struct Place {
    block: Block,
    start: usize,
    end: usize,
}

/// Whether a thread has nowhere to put an operation's result.
pub(super) fn cannot_be_stored(function: &Function, value: Value) -> bool {
    function.ty(value).as_view().is_some_and(|ty| ty.fixed_shape().is_none())
}

/// The number of elements along some axes, if all their extents are constants.
pub(super) fn constant_size(function: &Function, extents: impl IntoIterator<Item = Value>) -> Option<u64> {
    extents.into_iter().try_fold(1u64, |size, extent| size.checked_mul(function.constant(extent)?))
}

pub(super) fn plan<'a>(function: &'a Function, survey: &'a Survey, flow: &'a Flow, policy: Policy<'a>) -> Fusion {
    let (order, places, parents, traffic, uses, sizes, fusion) = Default::default();
    let mut planner = Planner { function, survey, flow, policy, order, places, parents, traffic, uses, sizes, fusion };
    planner.number(function.body);
    let (mut needed, mut stored) = (EntitySet::new(), EntitySet::new());
    function.blocks.values().flat_map(|block| block.result).for_each(|result| {
        needed.insert(result);
        stored.insert(bottom(function, result));
    });
    for position in (0..planner.order.len()).rev() {
        let value = planner.order[position];
        let op = &function[value].op;
        if !needed.contains(value) && (op.is_pure() || planner.is_idle_in_thread(value)) {
            planner.fusion.unused.insert(value);
            continue;
        }
        let reads = planner.visit(value, stored.contains(value));
        let mut reads = reads.iter().peekable();
        op.for_each_operand(|operand| {
            needed.insert(operand);
            let only_shapes = matches!(op, Op::Reindex { .. } | Op::Retype(_));
            if reads.next_if_eq(&&operand).is_none() && !only_shapes && function.ty(operand).as_view().is_some() {
                stored.insert(bottom(function, operand));
            }
        });
    }
    planner.fusion
}

impl Planner<'_> {
    fn number(&mut self, block: Block) {
        let function = self.function;
        for &value in &function[block].body {
            let start = self.order.len();
            self.order.push(value);
            function[value].op.for_each_block(|nested| {
                self.parents.insert(nested, value);
                crate::deeper(|| self.number(nested));
            });
            self.places[value] = Some(Place { block, start, end: self.order.len() });
            if let Op::Array(ArrayOp::Map(elements)) = &function[value].op {
                let mut inputs: Vec<_> = elements.inputs.iter().map(|&input| bottom(function, input)).collect();
                inputs.dedup();
                let bytes = |input: Value| match function[input].op {
                    Op::Array(ArrayOp::Map(_)) => self.traffic[input],
                    _ => function.view_type(input).element.size(),
                };
                self.traffic[value] = inputs.into_iter().map(bytes).fold(0, u64::saturating_add);
            }
        }
    }

    fn place(&self, value: Value) -> Place {
        self.places[value].expect("the node is in the function")
    }

    /// Decides on a node and tells its inputs where they are used. Gives the operands that it only takes elements of.
    fn visit(&mut self, value: Value, stored: bool) -> Vec<Value> {
        let function = self.function;
        let as_sink = |site: Site| Use { sink: value, loops: loops_of(&site), site, may_have_pass: true, copies: 1 };
        let (inputs, uses) = match (&function[value].op, &self.policy) {
            (Op::Load { place, .. }, Policy::Serial { chosen, .. }) => {
                let producer = bottom(function, place.view);
                if !(elements_of(function, producer).is_some() && chosen(producer) && self.must_fuse(producer)) {
                    return Vec::new();
                }
                (vec![place.view], vec![as_sink(fixed_site(&place.indices))])
            }
            (_, Policy::Serial { chosen, .. }) if !chosen(value) => return Vec::new(),
            (&Op::Array(ArrayOp::Assign { source, .. }), _) => {
                (vec![source], vec![as_sink(own_site(value, function.view_type(source).rank()))])
            }
            _ => {
                let Some(elements) = elements_of(function, value) else { return Vec::new() };
                let uses = self.uses.remove(&value).filter(|_| !stored).and_then(|uses| self.fuse(value, uses));
                (elements.inputs.clone(), uses.unwrap_or_else(|| vec![as_sink(own_site(value, elements.shape.len()))]))
            }
        };
        for (&input, usage) in inputs.iter().flat_map(|input| uses.iter().map(move |usage| (input, usage))) {
            if elements_of(function, bottom(function, input)).is_some() {
                let (producer, site) = descend(function, input, usage.site.clone(), true);
                let (known, usage) = (self.uses.entry(producer).or_default(), Use { site, ..usage.clone() });
                if !known.contains(&usage) {
                    known.push(usage);
                }
            }
        }
        inputs
    }

    fn must_fuse(&self, value: Value) -> bool {
        let is_in_thread = self.function.header.kind != crate::FunctionKind::Host || self.is_in_body(value);
        is_in_thread && cannot_be_stored(self.function, value)
    }

    /// Whether a node makes an array that a thread could not store, and does nothing else. A debug build keeps such
    /// nodes even if only their shape is used.
    fn is_idle_in_thread(&self, value: Value) -> bool {
        elements_of(self.function, value).is_some() && self.must_fuse(value) && {
            let Conduct { faults, acts, .. } = self.survey.inside(self.function, value);
            !faults && !acts
        }
    }

    fn is_in_body(&self, value: Value) -> bool {
        self.ancestors(value).skip(1).any(|node| matches!(self.function[node].op, Op::Array(_)))
    }

    /// A node, and then the nodes that hold it.
    fn ancestors(&self, value: Value) -> impl Iterator<Item = Value> {
        std::iter::successors(Some(value), |&node| self.parents.get(&self.place(node).block).copied())
    }

    /// Fuses a producer if it should be, and then gives the uses of its own elements.
    fn fuse(&mut self, value: Value, mut uses: Vec<Use>) -> Option<Vec<Use>> {
        let (conduct, forced) = (self.survey.inside(self.function, value), self.must_fuse(value));
        let legal = uses.iter().all(|usage| self.can_move(value, conduct, usage, forced));
        if !legal || !(forced || self.pays(value, conduct, &uses)) {
            return None;
        }
        match &self.function[value].op {
            Op::Array(ArrayOp::Reduce { axes, .. }) => {
                let has_pass = matches!(self.policy, Policy::Kernels) && self.add_pass(value, &mut uses);
                if matches!(self.policy, Policy::Kernels) && !has_pass {
                    let [only] = &mut uses[..] else { return None };
                    only.copies = self.write_out(value, only)?;
                }
                for usage in &mut uses {
                    usage.site = reduced_site(value, axes, &usage.site);
                    let own = axes.iter().map(|&axis| Loop { owner: value, axis });
                    usage.loops =
                        if has_pass { loops_of(&usage.site) } else { usage.loops.iter().copied().chain(own).collect() };
                    usage.may_have_pass &= has_pass;
                }
                uses.dedup();
            }
            // Only an assignment of all of a scan, as it stands, can do the scan itself.
            Op::Array(ArrayOp::Scan { elements, .. }) => match &mut uses[..] {
                [only] if self.is_assignment(only.sink) && only.site == own_site(only.sink, elements.shape.len()) => {
                    let Op::Array(ArrayOp::Assign { source, .. }) = self.function[only.sink].op else { return None };
                    only.may_have_pass = false;
                    (bottom(self.function, source) == value).then_some(())?;
                }
                _ => return None,
            },
            _ => {}
        }
        for usage in &mut uses {
            *self.sizes.entry(usage.sink).or_default() += 1;
            if conduct.faults && matches!(self.policy, Policy::Kernels) && !is_exact(usage) {
                self.fusion.skippable.entry(usage.sink).or_default().push(value);
                usage.may_have_pass = false;
            }
        }
        self.fusion.fused.insert(value);
        Some(uses)
    }

    /// Has a reduction written out at its one use, if it is short, and gives how many copies of its element that makes.
    fn write_out(&mut self, value: Value, usage: &Use) -> Option<u64> {
        let function = self.function;
        let Op::Array(ArrayOp::Reduce { elements, axes, .. }) = &function[value].op else { return None };
        if let Some(size) = constant_size(function, axes.iter().map(|&axis| elements.shape[usize::from(axis)])) {
            return (size <= MOST_UNROLLED && usage.copies * size <= MOST_WRITTEN_OUT).then(|| usage.copies * size);
        }
        // It may be computed again along an axis as short as its own, as the distances are for each coordinate.
        let (length, walked) = (pairwise::length(function, value)?, loops_of(&usage.site));
        let is_short =
            |of: &Loop| elements_of(function, of.owner).is_some_and(|own| own.shape[of.axis as usize] == length);
        let repeats_little = usage.loops.iter().all(|of| walked.contains(of) || is_short(of));
        (usage.copies == 1 && repeats_little && pairwise::is_pairwise(function, value)).then(|| {
            self.fusion.lengths.insert(value, pairwise::LIKELY_LENGTH);
            MOST_UNROLLED
        })
    }

    fn is_assignment(&self, value: Value) -> bool {
        matches!(self.function[value].op, Op::Array(ArrayOp::Assign { .. }))
    }

    /// Gives a reduction a pass in its sink's nest, if it is one value for each of the sink's rows. That may rest on
    /// its not being broadcast, which is then tested before each dispatch.
    fn add_pass(&mut self, value: Value, uses: &mut [Use]) -> bool {
        let Use { sink, site, .. } = &uses[0].clone();
        let loops = loops_of(site);
        let is_row = |index: &Coordinate| matches!(index, Coordinate::Counter { of, .. } if of.owner == *sink);
        let agree = |usage: &Use| usage.sink == *sink && loosely(&usage.site) == loosely(site) && usage.may_have_pass;
        if !uses.iter().all(agree) || !site.iter().all(is_row) || loops.len() != site.len() {
            return false;
        }
        let fits = match (&self.function[*sink].op, self.fusion.rows.get(sink)) {
            (_, Some(rows)) => rows.loops == loops && rows.reductions.len() < MOST_PASSES,
            (Op::Array(ArrayOp::Reduce { elements, axes, .. }), None) => {
                loops.len() + axes.len() == elements.shape.len() && loops.iter().all(|kept| !axes.contains(&kept.axis))
            }
            (op, None) => !matches!(op, Op::Array(ArrayOp::Scan { .. })),
        };
        if fits {
            let rows = self.fusion.rows.entry(*sink).or_insert_with(|| Rows { loops, reductions: Vec::new() });
            rows.reductions.push((value, site.clone()));
            uses.iter_mut().for_each(|usage| usage.site = site.clone());
        }
        fits
    }

    /// Whether computing a producer's elements at a use takes no longer than storing and loading them.
    fn pays(&self, value: Value, conduct: Conduct, uses: &[Use]) -> bool {
        let is_repeated = |usage: &Use| loops_of(&usage.site).len() < usage.loops.len();
        if uses.iter().any(|usage| self.sizes.get(&usage.sink).is_some_and(|&size| size >= MOST_FUSED)) {
            return false;
        }
        if let Policy::Serial { optimise, .. } = self.policy {
            return optimise && uses.len() == 1 && !is_repeated(&uses[0]);
        }
        if !matches!(self.function[value].op, Op::Array(ArrayOp::Map(_))) {
            return true;
        }
        let mut sinks: Vec<_> = uses.iter().map(|usage| usage.sink).collect();
        sinks.sort();
        sinks.dedup();
        let (loops, size) = (sinks.len() as u64, self.function.view_type(value).element.size());
        let saves_traffic = (loops - 1).saturating_mul(self.traffic[value]) <= (loops + 1) * size;
        let repeats_little =
            uses.len() <= MOST_COPIES && conduct.cost.saturating_mul(uses.len() as u32) <= MOST_REPEATED_COST;
        saves_traffic
            && (uses.len() == 1 || repeats_little)
            && (conduct.cost <= MOST_BROADCAST_COST || !uses.iter().any(is_repeated))
    }

    /// Whether a producer gives the same elements, and the same faults, at a use as it does in its own place.
    fn can_move(&self, value: Value, conduct: Conduct, usage: &Use, forced: bool) -> bool {
        let (function, own) = (self.function, self.place(value));
        let mut path: Vec<_> =
            self.ancestors(usage.sink).take_while(|&node| self.place(node).block != own.block).collect();
        let Some(outermost) = self.ancestors(usage.sink).nth(path.len()) else { return false };
        path.push(outermost);
        let is_in_loop = path[1..].iter().any(|&node| !matches!(function[node].op, Op::If { .. } | Op::Scope(_)));
        let between =
            &self.order[own.end..if is_in_loop { self.place(outermost).end } else { self.place(usage.sink).start }];
        if !forced {
            let is_scan = matches!(function[usage.sink].op, Op::Array(ArrayOp::Scan { .. }));
            let covers = match self.policy {
                Policy::Kernels => {
                    !is_scan && usage.site.iter().all(|index| matches!(index, Coordinate::Counter { .. }))
                }
                Policy::Serial { .. } => is_exact(usage),
            };
            let is_seen = |&node: &Value| {
                self.survey.of_node(function, node).acts || function[node].op.is_exit() && !self.is_in_body(node)
            };
            let keeps_faults = || covers && path.len() == 1 && !between.iter().any(is_seen);
            let prints = conduct.acts && conduct.cost >= super::Pass::HEAVY;
            if is_in_loop || prints || between.len() > MOST_DISTANCE || conduct.faults && !keeps_faults() {
                return false;
            }
        }
        let (mut views, mut slots) = (Vec::new(), Vec::new());
        function[value].op.for_each_operand(|operand| views.push(operand));
        function[value].op.for_each_block(|block| {
            let borrowed = Borrowed::by(function, block);
            views.extend(borrowed.values);
            slots.extend(borrowed.slots);
        });
        let read = Reach::of(self.flow, views.iter().flat_map(|&view| self.flow.value(view)).copied());
        !between.iter().any(|&node| match function[node].op {
            Op::Set(slot, _) | Op::Array(ArrayOp::Accumulate { slot, .. }) => slots.contains(&slot),
            // `row += x * y` in a parallel loop, whose updates race with any read of `row` in any case.
            Op::Atomic { implicit: true, .. } | Op::Array(ArrayOp::Update { .. }) if forced => false,
            _ => {
                let written = self.survey.written_by(function, self.flow, node);
                !written.is_empty() && Reach::of(self.flow, written).meets(&read)
            }
        })
    }
}

/// Whether a use takes each element exactly once.
fn is_exact(usage: &Use) -> bool {
    usage.site.len() == usage.loops.len()
        && usage.site.iter().all(|index| matches!(index, Coordinate::Counter { exact: true, .. }))
}
