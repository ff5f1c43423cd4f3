//! Which memory each view may be a window on, through slots, tuples and calls.
//!
//! Each view inside a value or slot has a [`Source`], a vertex of a graph whose edges say "may be a view of". A slice
//! or a field shares the source of the view that it is taken from. The graph ignores the order of statements, so it is
//! built in one walk, and a question about it is one search.

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use hashbrown::HashSet;

use crate::{ArrayOp, FuncId, Function, FunctionKind, HostOp, Module, Op, Slot, ThreadOp, Type, Value};

/// The first sources are the views among the function's parameters, as [`Type::for_each_view`] counts them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Source(u32);
entity_impl!(Source, "m");

/// What a caller needs to know of the views that it passes to a function. Views are counted as
/// [`Type::for_each_view`] visits them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The views among the parameters that it may write through, in order.
    pub writes: Vec<usize>,
    /// What each view in the result may be a window on.
    pub returns: Vec<Memory>,
    /// Whether two of those may be windows on one of its own allocations.
    pub returns_overlap: bool,
}

/// The kinds of memory that a view may be a window on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// That of these views among the parameters, in order.
    pub params: Vec<usize>,
    /// What the function, or a callee on its behalf, has allocated.
    pub allocated: bool,
    /// Shared memory or a table.
    pub lasting: bool,
}

pub type Summaries = SecondaryMap<FuncId, Summary>;

/// The summaries of `entry` and of all that it reaches.
pub fn summarise(module: &Module, entry: FuncId) -> Summaries {
    let mut summaries = Summaries::new();
    for id in module.reachable(entry) {
        summarise_one(&module[id], id, &mut summaries);
    }
    summaries
}

/// Adds the summary of a function whose callees, but for itself, have theirs, and gives its graph.
pub fn summarise_one(function: &Function, id: FuncId, summaries: &mut Summaries) -> Flow {
    let recursive = function.callees().contains(&id);
    loop {
        let flow = Flow::of(function, summaries);
        if std::mem::replace(&mut summaries[id], flow.summary()) == summaries[id] || !recursive {
            return flow;
        }
    }
}

/// How many views a value of this type holds.
pub fn view_count(ty: &Type) -> usize {
    let mut count = 0;
    ty.for_each_view(&mut |_| count += 1);
    count
}

#[derive(Default)]
struct Vertex {
    /// What this may be a view of.
    upstream: Vec<Source>,
    /// What may be a view of this.
    downstream: Vec<Source>,
    allocated: bool,
    lasting: bool,
}

/// The graph of one function.
#[derive(Default)]
pub struct Flow {
    vertices: PrimaryMap<Source, Vertex>,
    values: SecondaryMap<Value, Vec<Source>>,
    slots: SecondaryMap<Slot, Vec<Source>>,
    params: usize,
    written: Vec<Source>,
    returned: Vec<Source>,
}

impl Flow {
    pub fn of(function: &Function, summaries: &Summaries) -> Self {
        let mut flow = Self::default();
        flow.values.resize(function.nodes.len());
        for &param in function.params() {
            flow.values[param] = flow.fresh(function.ty(param));
        }
        flow.params = flow.vertices.len();
        flow.returned = flow.fresh(&function.result);
        for (slot, data) in &function.slots {
            flow.slots[slot] = flow.fresh(&data.ty);
        }
        function.walk(function.body, &mut |value, node| {
            flow.note_uses(function, summaries, value);
            if node.ty.as_scalar().is_none() {
                flow.values[value] = flow.sources_of(function, summaries, value);
            }
        });
        flow
    }

    /// The sources of the views in a value.
    pub fn value(&self, value: Value) -> &[Source] {
        &self.values[value]
    }

    /// The sources of the views in a slot.
    pub fn slot(&self, slot: Slot) -> &[Source] {
        &self.slots[slot]
    }

    /// The sources of the views in the result.
    pub fn returned(&self) -> &[Source] {
        &self.returned
    }

    /// `starts` and all that they may be views of.
    pub fn upstream(&self, starts: impl IntoIterator<Item = Source>) -> HashSet<Source> {
        search(starts, |source| &self.vertices[source].upstream)
    }

    /// `starts` and all that may be views of them.
    pub fn downstream(&self, starts: impl IntoIterator<Item = Source>) -> HashSet<Source> {
        search(starts, |source| &self.vertices[source].downstream)
    }

    /// All that may share memory with `source`, and more: whatever any chain of edges joins it to.
    pub fn component(&self, source: Source) -> HashSet<Source> {
        search([source], |source| self.vertices[source].upstream.iter().chain(&self.vertices[source].downstream))
    }

    /// Whether a source is memory in its own right: a parameter's, an allocation, shared memory or a table.
    pub fn is_root(&self, source: Source) -> bool {
        source.index() < self.params || self.vertices[source].allocated || self.vertices[source].lasting
    }

    /// Whether a source may be shared memory or a table in its own right.
    pub fn is_lasting(&self, source: Source) -> bool {
        self.vertices[source].lasting
    }

    /// The views through which the function or its callees may write.
    pub fn targets(&self) -> &[Source] {
        &self.written
    }

    /// All that the function or its callees may write.
    pub fn written(&self) -> HashSet<Source> {
        self.upstream(self.written.iter().copied())
    }

    /// The sources in a node's value that may be memory which that very node allocates.
    pub fn allocated_by(&self, function: &Function, value: Value) -> impl Iterator<Item = Source> {
        let allocates = matches!(function[value].op, Op::Alloc { .. } | Op::Array(_) | Op::Host(_) | Op::Call(..));
        self.values[value].iter().copied().filter(move |&source| allocates && self.vertices[source].allocated)
    }

    pub fn memory(&self, source: Source) -> Memory {
        let upstream = self.upstream([source]);
        let mut params: Vec<_> = upstream.iter().map(|source| source.index()).filter(|&k| k < self.params).collect();
        params.sort_unstable();
        let any = |test: fn(&Vertex) -> bool| upstream.iter().any(|&source| test(&self.vertices[source]));
        Memory { params, allocated: any(|vertex| vertex.allocated), lasting: any(|vertex| vertex.lasting) }
    }

    pub fn summary(&self) -> Summary {
        let written = self.written();
        let writes = (0..self.params).filter(|&k| written.contains(&Source::new(k))).collect();
        let (reached, mut seen) = (self.returned.iter().flat_map(|&source| self.upstream([source])), HashSet::new());
        let returns_overlap = reached.filter(|source| source.index() >= self.params).any(|source| !seen.insert(source));
        Summary { writes, returns: self.returned.iter().map(|&source| self.memory(source)).collect(), returns_overlap }
    }

    fn fresh(&mut self, ty: &Type) -> Vec<Source> {
        (0..view_count(ty)).map(|_| self.vertices.push(Vertex::default())).collect()
    }

    fn connect(&mut self, view: Source, of: Source) {
        self.vertices[view].upstream.push(of);
        self.vertices[of].downstream.push(view);
    }

    fn concatenated(&self, values: &[Value]) -> Vec<Source> {
        values.iter().flat_map(|&value| &self.values[value]).copied().collect()
    }

    fn assign(&mut self, targets: &[Source], value: Value) {
        targets.iter().zip(self.values[value].clone()).for_each(|(&target, source)| self.connect(target, source));
    }

    fn note_uses(&mut self, function: &Function, summaries: &Summaries, value: Value) {
        match &function[value].op {
            &Op::Set(slot, value) => self.assign(&self.slots[slot].clone(), value),
            &Op::Return(value) => self.assign(&self.returned.clone(), value),
            Op::Store { place, .. }
            | Op::Atomic { place, .. }
            | Op::CompareSwap { place, .. }
            | Op::Array(ArrayOp::Update { place, .. }) => self.written.extend(&self.values[place.view]),
            &(Op::CopyRecord { target, .. } | Op::Array(ArrayOp::Assign { target, .. })) => {
                self.written.extend(&self.values[target]);
            }
            Op::Thread(ThreadOp::External { args, .. }) => self.written.extend(self.concatenated(args)),
            Op::Call(callee, args) | Op::Host(HostOp::Launch { kernel: callee, args, .. }) => {
                let passed = self.concatenated(args);
                self.written.extend(summaries[*callee].writes.iter().map(|&k| passed[k]));
            }
            Op::Host(HostOp::MatMul(views)) => self.written.extend(self.concatenated(&views[..1])),
            Op::Host(HostOp::Dispatch { nest, args }) => {
                let passed = self.concatenated(args).into_iter().zip(nest.writes());
                self.written.extend(passed.filter_map(|(source, written)| written.then_some(source)));
            }
            Op::Array(ArrayOp::Map(elements) | ArrayOp::Reduce { elements, .. } | ArrayOp::Scan { elements, .. }) => {
                let items = &function[elements.body].params[elements.shape.len()..];
                for (&item, &input) in items.iter().zip(&elements.inputs) {
                    if function.ty(item).as_view().is_some() {
                        self.values[item] = self.values[input].clone();
                    }
                }
            }
            _ => {}
        }
    }

    fn sources_of(&mut self, function: &Function, summaries: &Summaries, value: Value) -> Vec<Source> {
        let ty = function.ty(value);
        match function[value].op {
            Op::Reindex { view, .. } | Op::Restride { view, .. } | Op::Field(view, _) | Op::Retype(view) => {
                self.values[view].clone()
            }
            Op::Get(slot) => self.slots[slot].clone(),
            Op::Pack(ref fields) => self.concatenated(fields),
            Op::Extract(tuple, index) => match (function.ty(tuple), view_count(ty)) {
                (Type::Tuple(whole), count @ 1..) => {
                    let first: usize = whole.fields[..index as usize].iter().map(view_count).sum();
                    self.values[tuple][first..first + count].to_vec()
                }
                _ => Vec::new(),
            },
            Op::Select(_, then, otherwise) => {
                let either = self.fresh(ty);
                self.assign(&either, then);
                self.assign(&either, otherwise);
                either
            }
            Op::Call(callee, ref args) => {
                let (results, passed) = (self.fresh(ty), self.concatenated(args));
                // What a thread's function returns of its own memory is copied, view by view.
                let overlap = summaries[callee].returns_overlap && function.header.kind == FunctionKind::Host;
                let common = overlap.then(|| self.vertices.push(Vertex::default()));
                for (&result, memory) in results.iter().zip(&summaries[callee].returns) {
                    common.filter(|_| memory.allocated).inspect(|&common| self.connect(result, common));
                    memory.params.iter().for_each(|&k| self.connect(result, passed[k]));
                    (self.vertices[result].allocated, self.vertices[result].lasting) =
                        (memory.allocated, memory.lasting);
                }
                results
            }
            ref op => {
                let lasting = matches!(op, Op::Shared { .. } | Op::DynamicShared | Op::Table(_));
                let vertex = || Vertex { allocated: !lasting, lasting, ..Vertex::default() };
                (0..view_count(ty)).map(|_| self.vertices.push(vertex())).collect()
            }
        }
    }
}

fn search<'a, I: IntoIterator<Item = &'a Source>>(
    starts: impl IntoIterator<Item = Source>,
    next: impl Fn(Source) -> I,
) -> HashSet<Source> {
    let mut seen = HashSet::new();
    let mut stack: Vec<_> = starts.into_iter().collect();
    while let Some(source) = stack.pop() {
        if seen.insert(source) {
            stack.extend(next(source));
        }
    }
    seen
}
