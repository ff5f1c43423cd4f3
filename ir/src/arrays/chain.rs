//! Outlines an array operation together with the chain of producers that is fused into it.

use hashbrown::HashMap;

use super::fusion::Fusion;
use super::late::Fetcher;
use super::outline::{Destination, Draft, Outlined, Outliner};
use super::site::{self, Coordinate, Loop, Site, Surroundings, bottom, descend, elements_of, own_site, reduced_site};
use super::survey::Borrowed;
use super::totals::MOST_MERGED;
use crate::{ArrayOp, Axis, Builder, Elements, Fold, Function, Op, Type, Value, Verbatim};

/// Stored memory that a nest reads.
pub(super) struct Read {
    /// The value in the source function.
    pub source: Value,
    /// For a stream, its argument and the axes that walk it.
    pub stream: Option<(Value, Vec<u8>)>,
}

/// A sink's nest.
pub(super) struct Chain {
    pub outlined: Outlined,
    pub reads: Vec<Read>,
    /// The axes that walk the targets.
    pub axes: Vec<u8>,
}

/// Outlines `sink`, which stores to `targets`: one array, or the leaves of a single result. `shape` has the extents of
/// its own loops.
pub(super) fn outline(
    (host, fetcher, to): (&mut Builder, Fetcher<'_, '_>, &mut Destination<'_>),
    fusion: &Fusion,
    sink: Value,
    shape: &[Value],
    targets: &[Value],
) -> Chain {
    let source = fetcher.copier.source;
    // A scan that is assigned runs in the assignment's loops.
    let top = match source[sink].op {
        Op::Array(ArrayOp::Assign { source: array, .. }) => Some(bottom(source, array))
            .filter(|&scan| fusion.fused.contains(scan) && matches!(source[scan].op, Op::Array(ArrayOp::Scan { .. })))
            .unwrap_or(sink),
        _ => sink,
    };
    let rows = fusion.rows.get(&sink).cloned().unwrap_or_default();
    let is_outer = |own: &Loop| match &source[top].op {
        Op::Array(ArrayOp::Reduce { axes, .. }) => !axes.contains(&own.axis),
        Op::Array(ArrayOp::Scan { axis, .. }) => own.axis != *axis,
        _ => rows.loops.contains(own),
    };
    let loops = (0..shape.len() as u8).map(|axis| Loop { owner: sink, axis });
    let (outer, inner): (Vec<_>, Vec<_>) = loops.clone().partition(is_outer);
    let extents: HashMap<_, _> = loops.zip(shape.iter().copied()).collect();
    let outliner = Outliner::new(host, fetcher, outer.iter().map(|own| extents[own]).collect());
    let mut fuser =
        Fuser { outliner, fusion, outer, extents, passes: Vec::new(), reads: Vec::new(), names: Vec::new() };
    let mut reductions = &rows.reductions[..];
    while let Some((first, site)) = reductions.last() {
        let mut together = Vec::new();
        while let Some((next, _)) = reductions.last().filter(|(next, own)| {
            site::loosely(own) == site::loosely(site) && shares_a_pass(source, fusion, &together, *next)
        }) {
            together.push(*next);
            reductions = &reductions[..reductions.len() - 1];
        }
        let (_, axes, _) = parts_of(source, *first);
        let inner = axes.iter().map(|&axis| Loop { owner: *first, axis }).collect();
        fuser.fold_pass(together, inner, reduced_site(*first, axes, site));
    }
    let axes = fuser.last_passes(top, inner, own_site(sink, shape.len()), targets);
    let Fuser { outliner, reads, mut names, .. } = fuser;
    names.dedup();
    Chain { outlined: outliner.finish(&names.join("+"), to), reads, axes }
}

fn parts_of(function: &Function, reduction: Value) -> (&Elements, &[u8], &Fold) {
    let Op::Array(ArrayOp::Reduce { elements, axes, fold }) = &function[reduction].op else {
        unreachable!("only reductions have passes")
    };
    (elements, axes, fold)
}

/// Whether a reduction goes over the same indices as some earlier ones, and needs none of their results.
fn shares_a_pass(function: &Function, fusion: &Fusion, earlier: &[Value], reduction: Value) -> bool {
    let indices = |reduction| {
        let (elements, axes, _) = parts_of(function, reduction);
        (&elements.shape, axes)
    };
    earlier.first().is_none_or(|&first| {
        (earlier.len() < MOST_MERGED && indices(first) == indices(reduction))
            && !fusion.under(function, reduction).iter().any(|array| earlier.contains(array))
    })
}

struct Fuser<'a, 's> {
    outliner: Outliner<'a, 's>,
    fusion: &'a Fusion,
    outer: Vec<Loop>,
    /// The extent of each loop, in array code.
    extents: HashMap<Loop, Value>,
    /// The reductions of each pass so far, whose value is a tuple of theirs.
    passes: Vec<Vec<Value>>,
    reads: Vec<Read>,
    names: Vec<&'static str>,
}

/// A pass, with the elements that its body has so far.
struct Sweep {
    draft: Draft,
    loops: Vec<Loop>,
    known: HashMap<(Value, Site), Value>,
}

impl Sweep {
    fn axis(&self, of: Loop) -> u8 {
        self.loops.iter().position(|&own| own == of).expect("the loop is one of the pass's") as u8
    }

    fn axes(&self, site: &Site) -> Option<Vec<u8>> {
        site.iter()
            .map(|index| if let Coordinate::Counter { of, .. } = index { Some(self.axis(*of)) } else { None })
            .collect()
    }
}

impl Fuser<'_, '_> {
    fn sweep(&mut self, inner: Vec<Loop>) -> Sweep {
        for &own in &inner {
            if let Some(elements) =
                elements_of(self.outliner.source(), own.owner).filter(|_| !self.extents.contains_key(&own))
            {
                self.extents.insert(own, self.outliner.on_host(elements.shape[usize::from(own.axis)]));
            }
        }
        let draft = self.outliner.draft(inner.iter().map(|own| self.extents[own]).collect());
        Sweep { draft, loops: [&self.outer[..], &inner].concat(), known: HashMap::new() }
    }

    /// Adds what does the work of `top` itself, and gives the axes that walk the targets.
    fn last_passes(&mut self, top: Value, inner: Vec<Loop>, site: Site, targets: &[Value]) -> Vec<u8> {
        let (mut sweep, result, site) = match &self.outliner.source()[top].op {
            Op::Array(ArrayOp::Scan { elements, fold, .. }) => {
                return self.scan_pass(elements, fold, inner, site, targets[0]);
            }
            Op::Array(ArrayOp::Reduce { axes, .. }) => {
                self.fold_pass(vec![top], inner, site.clone());
                let kept: Site = site
                    .into_iter()
                    .zip(0..)
                    .filter(|(_, axis)| !axes.contains(axis))
                    .map(|(index, _)| index)
                    .collect();
                let mut sweep = self.sweep(Vec::new());
                let result = self.compute(&mut sweep, top, kept.clone());
                (sweep, result, kept)
            }
            op => {
                let mut sweep = self.sweep(inner);
                let result = match *op {
                    Op::Array(ArrayOp::Assign { source, .. }) => self.element(&mut sweep, source, site.clone()),
                    _ => self.compute(&mut sweep, top, site.clone()),
                };
                self.names.push("map");
                (sweep, result, site)
            }
        };
        let axes = sweep.axes(&site).unwrap_or_default();
        let items = if site.is_empty() { sweep.draft.body.builder.split(result) } else { vec![result] };
        let written = targets.iter().zip(items);
        let results: Vec<_> = written
            .flat_map(|(&target, item)| sweep.draft.write(self.outliner.host, target, axes.clone(), item))
            .collect();
        sweep.draft.give(results);
        self.outliner.add_pass(sweep.draft);
        axes
    }

    fn fold_pass(&mut self, reductions: Vec<Value>, inner: Vec<Loop>, site: Site) {
        let parts = reductions.iter().map(|&reduction| parts_of(self.outliner.source(), reduction));
        let folds: Vec<_> = parts.map(|(elements, _, fold)| (elements, fold)).collect();
        let sweep = self.folding(&folds, inner, &site);
        self.outliner.add_pass(sweep.draft);
        self.passes.push(reductions);
        self.names.push("reduce");
    }

    fn scan_pass(&mut self, elements: &Elements, fold: &Fold, inner: Vec<Loop>, site: Site, target: Value) -> Vec<u8> {
        let (mut sweep, mut finish) = (self.folding(&[(elements, fold)], inner, &site), self.outliner.piece());
        let running = finish.param(Type::tuple(vec![self.outliner.source().ty(fold.identity).clone()]));
        let running = finish.builder.extract(running, 0);
        let item = self.splice(&mut finish, fold.finish, &[running]);
        let axes = sweep.axes(&site).unwrap_or_default();
        let results = Vec::from_iter(sweep.draft.write(self.outliner.host, target, axes.clone(), item));
        let results = finish.builder.tuple(results);
        finish.give(results);
        sweep.draft.scan = Some(finish);
        self.outliner.add_pass(sweep.draft);
        self.names.push("scan");
        axes
    }

    /// A pass that gives each array's elements to its fold, with a field of a tuple for each.
    fn folding(&mut self, folds: &[(&Elements, &Fold)], inner: Vec<Loop>, site: &Site) -> Sweep {
        let mut sweep = self.sweep(inner);
        let elements = folds.iter().map(|(elements, _)| self.apply(&mut sweep, elements, site)).collect();
        let element = sweep.draft.body.builder.tuple(elements);
        sweep.draft.give([element]);
        let (mut identity, mut combine) = (self.outliner.piece(), self.outliner.piece());
        let values = folds.iter().map(|(_, fold)| self.outliner.import(&mut identity, fold.identity)).collect();
        let value = identity.builder.tuple(values);
        identity.give(value);
        let pair = [(); 2].map(|()| combine.param(identity.builder.result.clone()));
        let fields = folds.iter().enumerate().map(|(nth, (_, fold))| {
            let pair = pair.map(|tuple| combine.builder.extract(tuple, nth));
            self.splice(&mut combine, fold.combine, &pair)
        });
        let fields = fields.collect();
        let combined = combine.builder.tuple(fields);
        combine.give(combined);
        sweep.draft.fold = Some([identity, combine]);
        sweep
    }

    fn splice(&mut self, piece: &mut super::outline::Piece, block: crate::Block, args: &[Value]) -> Value {
        let (source, borrowed) = (self.outliner.source(), Borrowed::by(self.outliner.source(), block));
        let mut others = Vec::new();
        source.walk(block, &mut |value, node| {
            others.extend(matches!(node.op, Op::Get(slot) if borrowed.slots.contains(&slot)).then_some(value))
        });
        self.reads.extend(borrowed.values.into_iter().chain(others).map(|source| Read { source, stream: None }));
        self.outliner.splice(piece, &mut Verbatim, block, args)
    }

    /// One element of a view, computed if its array is fused.
    fn element(&mut self, sweep: &mut Sweep, view: Value, site: Site) -> Value {
        let fused = self.fusion.fused.contains(bottom(self.outliner.source(), view));
        // A fixed index needs a new view in any case, which then has only the axes that move.
        let is_fixed = site.iter().any(|index| matches!(index, Coordinate::Fixed(_)));
        let (view, site) = descend(self.outliner.source(), view, site, fused || is_fixed);
        let key = (view, site::loosely(&site));
        if let Some(&known) = sweep.known.get(&key) {
            return known;
        }
        let element = match self.fusion.computes(view) {
            true => crate::deeper(|| self.compute(sweep, view, site)),
            false => self.stream(sweep, view, &site),
        };
        sweep.known.insert(key, element);
        element
    }

    fn stream(&mut self, sweep: &mut Sweep, source: Value, site: &Site) -> Value {
        let view = self.outliner.on_host(source);
        let (view, axes) = sweep.axes(site).map_or_else(|| self.select(sweep, view, site), |axes| (view, axes));
        self.reads.push(Read { source, stream: Some((view, axes.clone())) });
        sweep.draft.read(self.outliner.host, view, axes)
    }

    /// The part of a view that a site goes over, with the axes that walk it.
    fn select(&mut self, sweep: &Sweep, view: Value, site: &Site) -> (Value, Vec<u8>) {
        let (mut starts, mut axes, mut walkers) = (Vec::new(), Vec::new(), Vec::new());
        for (own, index) in site.iter().enumerate() {
            let extent = self.outliner.host.extent(view, own);
            let linear = index.linear(self.outliner.host, &mut self.outliner.fetcher, extent);
            starts.push(linear.start);
            for (of, step) in linear.steps {
                axes.push(Axis { extent: self.extents[&of], walks: Some((own as u8, step)) });
                walkers.push(sweep.axis(of));
            }
        }
        let ty = self.outliner.host.view_type(view).reshaped(vec![None; axes.len()]);
        (self.outliner.host.push(Op::Reindex { view, starts, axes }, ty.into()), walkers)
    }

    /// One element of the result of a `Map` or a `Reduce`.
    fn compute(&mut self, sweep: &mut Sweep, value: Value, site: Site) -> Value {
        let source = self.outliner.source();
        let (elements, axes, fold) = match &source[value].op {
            Op::Array(ArrayOp::Map(elements)) => return self.apply(sweep, elements, &site),
            Op::Array(ArrayOp::Reduce { elements, axes, fold }) => (elements, axes, fold),
            _ => unreachable!("a scan is fused only into an assignment of all of it"),
        };
        let field_in =
            |(pass, reductions): (usize, &Vec<Value>)| Some((pass, reductions.iter().position(|&it| it == value)?));
        let total = match self.passes.iter().enumerate().find_map(field_in) {
            Some((pass, field)) => sweep.draft.body.builder.extract(sweep.draft.earlier[pass], field),
            None => {
                let extent = |&axis: &u8| {
                    let constant = source.constant(elements.shape[usize::from(axis)]);
                    constant.unwrap_or_else(|| self.fusion.lengths[&value])
                };
                let shape: Vec<_> = axes.iter().map(extent).collect();
                let mut total = self.outliner.import(&mut sweep.draft.body, fold.identity);
                for nth in 0..shape.iter().product() {
                    let mut site = reduced_site(value, axes, &site);
                    let indices = axes.iter().zip(site::unravel(&shape, nth));
                    indices.for_each(|(&axis, index)| site[usize::from(axis)] = Coordinate::Fixed(index));
                    let element = self.apply(sweep, elements, &site);
                    total = self.splice(&mut sweep.draft.body, fold.combine, &[total, element]);
                }
                total
            }
        };
        self.splice(&mut sweep.draft.body, fold.finish, &[total])
    }

    fn apply(&mut self, sweep: &mut Sweep, elements: &Elements, site: &Site) -> Value {
        let items: Vec<_> = elements.inputs.iter().map(|&input| self.element(sweep, input, site.clone())).collect();
        let mut args = Vec::new();
        for (index, &extent) in site.iter().zip(&elements.shape) {
            let extent = self.outliner.fetcher.resolve(self.outliner.host, extent);
            let linear = index.linear(self.outliner.host, &mut self.outliner.fetcher, extent);
            let mut sum = self.outliner.capture(&mut sweep.draft.body, linear.start);
            for (of, step) in linear.steps {
                let (counter, step) =
                    (sweep.draft.index(sweep.axis(of)), self.outliner.capture(&mut sweep.draft.body, step));
                sum = sweep.draft.body.builder.mul_add(counter, step, sum);
            }
            args.push(sum);
        }
        args.extend(items);
        self.splice(&mut sweep.draft.body, elements.body, &args)
    }
}
