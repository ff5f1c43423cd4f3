//! Array operations as serial loops: all those of a thread, and the tiny ones of array code, which are not worth a
//! launch and still less a compilation.

use cranelift_entity::EntitySet;
use hashbrown::{HashMap, HashSet};

use super::fusion::{self, Fusion, Policy, cannot_be_stored, constant_size};
use super::overlap::{self, Allowed};
use super::parts::Totals;
use super::site::{self, Coordinate, Loop, Site, Surroundings, bottom, descend, elements_of, own_site};
use super::survey::{Borrowed, Reach, Survey, root};
use crate::passes::flow::Flow;
use crate::{
    ArrayOp, Axis, Block, Builder, Copier, Diagnostic, Elements, FaultKind, Fold, Function, FunctionKind, Op, Rewrite,
    Value,
};

/// The most elements of an operation that array code does by itself, and of one that reads no array.
const MOST_ON_HOST: u64 = 64;
const MOST_FILLED_ON_HOST: u64 = 256;
/// The most elements for which a loop is written out.
const MOST_WRITTEN_OUT: u64 = 4;

/// Lowers the operations that are to be serial, if there are any.
pub(super) fn lower(
    function: &Function,
    survey: &Survey,
    optimise: bool,
    sanitize: bool,
    errors: &mut Vec<Diagnostic>,
) -> Option<Function> {
    let mut chosen = Chosen { sanitize, ..Chosen::default() };
    chosen.choose(function, function.body, function.header.kind != FunctionKind::Host);
    chosen.all.iter().next()?;
    let flow = Flow::of(function, &survey.summaries);
    let policy = Policy::Serial { chosen: &|value| chosen.all.contains(value), optimise };
    let fusion = fusion::plan(function, survey, &flow, policy);
    let mut pass =
        Serial { chosen: &chosen, fusion, flow, optimise, counters: HashMap::new(), known: HashMap::new(), errors };
    Some(Copier::rebuild(function, &mut pass))
}

#[derive(Default)]
struct Chosen {
    all: EntitySet<Value>,
    on_host: EntitySet<Value>,
    /// The sanitizer would take a loop in array code that copies unwritten elements for a use of them.
    sanitize: bool,
}

impl Chosen {
    fn choose(&mut self, function: &Function, block: Block, in_thread: bool) {
        for &value in &function[block].body {
            let op = &function[value].op;
            let is_whole_array =
                elements_of(function, value).is_some() || matches!(op, Op::Array(ArrayOp::Assign { .. }));
            if is_whole_array && (in_thread || !self.sanitize && self.is_tiny(function, value)) {
                self.all.insert(value);
                if !in_thread {
                    self.on_host.insert(value);
                }
            }
            let in_thread = in_thread || matches!(op, Op::Array(_));
            op.for_each_block(|nested| crate::deeper(|| self.choose(function, nested, in_thread)));
        }
    }

    /// Whether an operation is small, and has no operand that a kernel is still busy making.
    fn is_tiny(&self, function: &Function, value: Value) -> bool {
        let mut operands = Vec::new();
        function[value].op.for_each_operand(|operand| operands.push(operand));
        function[value].op.for_each_block(|block| operands.extend(Borrowed::by(function, block).values));
        let views: Vec<_> = operands.iter().filter(|&&operand| function.ty(operand).as_view().is_some()).collect();
        let from_kernel = |&operand: &Value| {
            let root = root(function, operand);
            elements_of(function, root).is_some() && !self.all.contains(root)
        };
        let size = match elements_of(function, value) {
            Some(elements) => constant_size(function, elements.shape.iter().copied()),
            None => views
                .iter()
                .find_map(|&&view| site::constant_shape(function, view))
                .map(|shape| shape.into_iter().fold(1, u64::saturating_mul)),
        };
        let most = if views.is_empty() { MOST_FILLED_ON_HOST } else { MOST_ON_HOST };
        // Array code cannot call a thread's functions.
        let mut calls = false;
        function[value].op.for_each_block(|block| {
            function.walk(block, &mut |_, node| calls |= matches!(node.op, Op::Call(..) | Op::Thread(_)))
        });
        size.is_some_and(|size| size <= most) && !calls && !operands.iter().any(from_kernel)
    }
}

struct Serial<'a> {
    chosen: &'a Chosen,
    fusion: Fusion,
    flow: Flow,
    optimise: bool,
    /// The counter of each running loop.
    counters: HashMap<Loop, Value>,
    /// The elements that have been computed since the counters last changed.
    known: HashMap<(Value, Site), Value>,
    errors: &'a mut Vec<Diagnostic>,
}

impl Surroundings for Copier<'_> {
    fn resolve(&mut self, _: &mut Builder, value: Value) -> Value {
        self.value(value)
    }
}

impl Rewrite for Serial<'_> {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        let source = copier.source;
        let is_fused = |view| self.fusion.fused.contains(bottom(source, view));
        match source[value].op {
            _ if is_fused(value) || self.fusion.unused.contains(value) => builder.unit(),
            Op::Load { ref place, .. } if is_fused(place.view) => {
                self.known.clear();
                self.element(copier, builder, place.view, site::fixed_site(&place.indices))
            }
            _ if !self.chosen.all.contains(value) => copier.copy_node(self, builder, value),
            Op::Array(ArrayOp::Assign { target, source }) => {
                self.assign(copier, builder, value, target, source);
                builder.unit()
            }
            _ if source.ty(value).as_view().is_none() => self.compute(copier, builder, value, Vec::new()),
            _ => self.store(copier, builder, value),
        }
    }
}

impl Serial<'_> {
    /// Computes an operation's result into new memory.
    fn store(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        let source = copier.source;
        if cannot_be_stored(source, value) && !self.chosen.on_host.contains(value) {
            let message = "a thread cannot allocate, and this array would have to be kept but has no fixed shape";
            let hint = "store it into an existing array with `out[:] = ...`, and go on from there";
            self.errors.push(Diagnostic::at(&source[value].origin, message).hint(hint));
        }
        let shape = site::result_shape(source, value).into_iter().map(|extent| copier.value(extent)).collect();
        let result = builder.push(Op::Alloc { shape, zeroed: false, align: 1 }, source.ty(value).clone());
        self.fill(copier, builder, value, result, value);
        result
    }

    /// Stores each element of `array` to `target`, in the loops of `sink`.
    fn fill(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, sink: Value, target: Value, array: Value) {
        let (source, shape) = (copier.source, builder.shape(target));
        let producer = bottom(source, array);
        let computes = producer == sink || self.fusion.fused.contains(producer);
        if let (true, Op::Array(ArrayOp::Scan { elements, axis, fold })) = (computes, &source[producer].op) {
            return self.scan(copier, builder, sink, target, (elements, *axis, fold));
        }
        // A reduction's own loops are named by the axes of its elements, not by those of its result.
        let axes = match &source[sink].op {
            Op::Array(ArrayOp::Reduce { elements, axes, .. }) => {
                (0..elements.shape.len() as u8).filter(|axis| !axes.contains(axis)).collect()
            }
            _ => Vec::from_iter(0..shape.len() as u8),
        };
        let site: Site =
            axes.iter().map(|&axis| Coordinate::Counter { of: Loop { owner: sink, axis }, exact: true }).collect();
        self.each(builder, sink, &axes, &shape, &mut |pass, builder, indices| {
            let element = match array == sink {
                true => pass.compute(copier, builder, array, site.clone()),
                false => pass.element(copier, builder, array, site.clone()),
            };
            builder.write(target, indices, element);
        });
    }

    fn assign(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, sink: Value, target: Value, array: Value) {
        let (source, destination) = (copier.source, copier.value(target));
        let (rank, written) = (source.view_type(target).rank(), Reach::of_value(&self.flow, target));
        let mut reads = Vec::new();
        self.reads(source, array, own_site(sink, rank), &mut HashSet::new(), &mut reads);
        let is_itself = |view: Value, site: &Option<Site>| {
            view == source.without_retypes(target) && *site == Some(own_site(sink, rank))
        };
        reads.retain(|(view, site)| !is_itself(*view, site) && Reach::of_value(&self.flow, *view).meets(&written));
        let fixed = [target, array].into_iter().find(|&view| !cannot_be_stored(source, view));
        if reads.is_empty() || rank == 0 {
            return self.fill(copier, builder, sink, destination, array);
        }
        if let Some(like) = fixed.or(self.chosen.on_host.contains(sink).then_some(target)) {
            let like = source.view_type(like);
            let ty = crate::ViewType::new(like.element.clone(), like.shape.clone());
            let mut shape = builder.shape(destination);
            shape
                .iter_mut()
                .zip(&ty.shape)
                .for_each(|(extent, fixed)| *extent = fixed.map_or(*extent, |n| builder.int(n as i64)));
            let temporary = builder.push(Op::Alloc { shape: shape.clone(), zeroed: false, align: 1 }, ty.into());
            self.fill(copier, builder, sink, temporary, array);
            return self.each(builder, sink, &[], &shape, &mut |_, builder, indices| {
                let element = builder.read(temporary, indices);
                builder.write(destination, indices, element);
            });
        }
        let no = builder.bool(false);
        let overlaps = builder.variable(no);
        for (view, site) in reads {
            let aligned = site.map(|site| in_step(copier, builder, view, &site, destination));
            let allowed = if aligned.is_some() { Allowed::Same } else { Allowed::Nothing };
            for view in aligned.map_or_else(|| builder.split(copier.value(view)), |view| vec![view]) {
                if builder.ty(view).as_view().is_some() {
                    overlap::detect(builder, [destination, view], allowed, true, overlaps);
                }
            }
        }
        let overlaps = builder.get(overlaps);
        let message = "the right side of this assignment overlaps its target, and a thread has nowhere to keep a copy";
        let apart = builder.not(overlaps);
        builder.check(apart, FaultKind::Overlap, message, Vec::new());
        self.fill(copier, builder, sink, destination, array);
    }

    /// Lists the stored views that an element of `view` is computed from, each with its site if that is one element.
    fn reads(
        &self,
        source: &Function,
        view: Value,
        site: Site,
        seen: &mut HashSet<(Value, Site)>,
        reads: &mut Vec<(Value, Option<Site>)>,
    ) {
        let fused = self.fusion.fused.contains(bottom(source, view));
        let (view, site) = descend(source, view, site, fused);
        if !seen.insert((view, site.clone())) {
            return;
        }
        let Some(elements) = elements_of(source, view).filter(|_| fused) else {
            let is_one_element = site::loops_of(&site).iter().all(|of| elements_of(source, of.owner).is_none());
            return reads.push((view, is_one_element.then_some(site)));
        };
        source[view].op.for_each_block(|block| {
            let values = Borrowed::by(source, block).values.into_iter();
            reads.extend(values.filter(|&value| !self.flow.value(value).is_empty()).map(|value| (value, None)));
        });
        let site = match &source[view].op {
            Op::Array(ArrayOp::Reduce { axes, .. }) => site::reduced_site(view, axes, &site),
            _ => site,
        };
        elements
            .inputs
            .iter()
            .for_each(|&input| crate::deeper(|| self.reads(source, input, site.clone(), seen, reads)));
    }

    /// Loops over `shape`, with the counters known as these axes of `owner`.
    fn each(
        &mut self,
        builder: &mut Builder,
        owner: Value,
        axes: &[u8],
        shape: &[Value],
        build: &mut dyn FnMut(&mut Self, &mut Builder, &[Value]),
    ) {
        let size =
            constant_size(builder, shape.iter().copied()).filter(|&size| self.optimise && size <= MOST_WRITTEN_OUT);
        let mut visit = |builder: &mut Builder, indices: &[Value]| {
            self.move_to(owner, axes, indices);
            build(self, builder, indices);
        };
        let Some(size) = size else { return builder.for_each_index(shape, &mut visit) };
        let shape: Vec<_> = shape.iter().filter_map(|&extent| builder.constant(extent)).collect();
        for nth in 0..size {
            let indices: Vec<_> = site::unravel(&shape, nth).into_iter().map(|index| builder.int(index)).collect();
            visit(builder, &indices);
        }
    }

    fn move_to(&mut self, owner: Value, axes: &[u8], indices: &[Value]) {
        self.counters.extend(axes.iter().zip(indices).map(|(&axis, &index)| (Loop { owner, axis }, index)));
        self.known.clear();
    }

    fn indices(&self, copier: &mut Copier<'_>, builder: &mut Builder, site: &Site, shape: &[Value]) -> Vec<Value> {
        let index = |(index, &extent): (&Coordinate, &Value)| {
            let linear = index.linear(builder, copier, extent);
            linear.steps.iter().fold(linear.start, |sum, (of, step)| builder.mul_add(self.counters[of], *step, sum))
        };
        site.iter().zip(shape).map(index).collect()
    }

    /// One element of a view, computed if its array is fused.
    fn element(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, view: Value, site: Site) -> Value {
        let fused = self.fusion.fused.contains(bottom(copier.source, view));
        let (view, site) = descend(copier.source, view, site, fused);
        if fused {
            let key = (view, site);
            let known = self.known.get(&key).copied().filter(|&known| builder.depth_of(known).is_some());
            let element = known.unwrap_or_else(|| crate::deeper(|| self.compute(copier, builder, view, key.1.clone())));
            self.known.insert(key, element);
            return element;
        }
        let view = copier.value(view);
        let shape = builder.shape(view);
        let indices = self.indices(copier, builder, &site, &shape);
        builder.read(view, &indices)
    }

    /// One element of the result of a `Map` or a `Reduce`.
    fn compute(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value, site: Site) -> Value {
        let (elements, axes, fold) = match &copier.source[value].op {
            Op::Array(ArrayOp::Map(elements)) => return self.apply(copier, builder, elements, &site),
            Op::Array(ArrayOp::Reduce { elements, axes, fold }) => (elements, axes, fold),
            _ => unreachable!("a scan is fused only into an assignment of all of it"),
        };
        let site = site::reduced_site(value, axes, &site);
        let shape: Vec<_> = axes.iter().map(|&axis| copier.value(elements.shape[usize::from(axis)])).collect();
        let identity = copier.value(fold.identity);
        // The cascade calls back both to combine and to make elements, and each needs the pass and the copier.
        let state = std::cell::RefCell::new((self, copier));
        let combine = |builder: &mut Builder, a, b| {
            let (pass, copier) = &mut *state.borrow_mut();
            pass.yielded(copier, builder, fold.combine, &[a, b])
        };
        let totals = Totals::new(builder, 1, identity, &combine);
        let add = |builder: &mut Builder, totals: &Totals<'_>, indices: &[Value]| {
            let element = {
                let (pass, copier) = &mut *state.borrow_mut();
                pass.move_to(value, axes, indices);
                pass.apply(copier, builder, elements, &site)
            };
            totals.add(builder, 0, element);
        };
        add_all(builder, &totals, &shape, &[], &add);
        let total = builder.get(totals.slots[0]);
        let (pass, copier) = &mut *state.borrow_mut();
        pass.yielded(copier, builder, fold.finish, &[total])
    }

    fn scan(
        &mut self,
        copier: &mut Copier<'_>,
        builder: &mut Builder,
        sink: Value,
        target: Value,
        scan: (&Elements, u8, &Fold),
    ) {
        let ((elements, along, fold), mut shape) = (scan, builder.shape(target));
        let site = own_site(sink, shape.len());
        let others: Vec<_> = (0..shape.len() as u8).filter(|&axis| axis != along).collect();
        let length = shape.remove(along.into());
        self.each(builder, sink, &others, &shape, &mut |pass, builder, row| {
            let running = builder.variable(copier.value(fold.identity));
            pass.each(builder, sink, &[along], &[length], &mut |pass, builder, index| {
                let (before, element) = (builder.get(running), pass.apply(copier, builder, elements, &site));
                let after = pass.yielded(copier, builder, fold.combine, &[before, element]);
                builder.set(running, after);
                let (result, mut indices) = (pass.yielded(copier, builder, fold.finish, &[after]), row.to_vec());
                indices.insert(along.into(), index[0]);
                builder.write(target, &indices, result);
            });
        });
    }

    fn apply(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, elements: &Elements, site: &Site) -> Value {
        let items: Vec<_> =
            elements.inputs.iter().map(|&input| self.element(copier, builder, input, site.clone())).collect();
        let shape: Vec<_> = elements.shape.iter().map(|&extent| copier.value(extent)).collect();
        let indices = self.indices(copier, builder, site, &shape);
        self.yielded(copier, builder, elements.body, &[indices, items].concat())
    }

    fn yielded(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, block: Block, args: &[Value]) -> Value {
        copier.splice(self, builder, block, args).expect("the block of an array operation yields a value")
    }
}

/// Adds the element at each index of `shape` to the totals. Long axes are summed in runs, for accuracy.
fn add_all(
    builder: &mut Builder,
    totals: &Totals<'_>,
    shape: &[Value],
    indices: &[Value],
    add: &dyn Fn(&mut Builder, &Totals<'_>, &[Value]),
) {
    let Some(&extent) = shape.get(indices.len()) else { return add(builder, totals, indices) };
    let mut trip = |builder: &mut Builder, totals: &Totals<'_>, index| {
        add_all(builder, totals, shape, &[indices, &[index]].concat(), add)
    };
    let levels = match builder.constant(extent) {
        Some(extent @ ..=MOST_WRITTEN_OUT) if shape.len() == 1 => {
            return (0..extent).for_each(|index| {
                let index = builder.int(index as i64);
                trip(builder, totals, index);
            });
        }
        Some(..=32) => 1,
        Some(..=1024) => 2,
        _ => 3,
    };
    let range = [builder.int(0), extent, builder.int(1)];
    totals.cascade(builder, range, levels, &mut trip);
}

/// The view whose element at each index of `target` is the one that the loops over `target` read from `view`.
fn in_step(copier: &mut Copier<'_>, builder: &mut Builder, view: Value, site: &Site, target: Value) -> Value {
    let view = copier.value(view);
    let mut axes: Vec<_> = builder.shape(target).into_iter().map(|extent| Axis { extent, walks: None }).collect();
    let mut starts = Vec::new();
    for (own, index) in site.iter().enumerate() {
        let extent = builder.extent(view, own);
        let linear = index.linear(builder, copier, extent);
        starts.push(linear.start);
        linear.steps.into_iter().for_each(|(of, step)| axes[usize::from(of.axis)].walks = Some((own as u8, step)));
    }
    let ty = builder.view_type(view).reshaped(vec![None; axes.len()]);
    builder.push(Op::Reindex { view, starts, axes }, ty.into())
}
