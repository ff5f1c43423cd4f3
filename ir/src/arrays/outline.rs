//! Moves code out of array code into the functions of a [`Nest`], and passes it what it uses.

use hashbrown::{HashMap, HashSet};

use super::late::Fetcher;
use super::site::Surroundings;
use super::survey::{Borrowed, Conduct, Survey, root};
use super::updates::Updates;
use super::{Capture, Combiner, Iteration, Nest, Options, Pass, Role, Stream, Usage};
use crate::passes::flow::Flow;
use crate::{
    AtomicOp, Block, Builder, Copier, FuncId, Function, FunctionKind, Header, HostOp, Module, Node, Op, Part, Rewrite,
    Type, Value,
};

/// The largest constant that an element may add to a bin which is counted in 32 bits.
const LARGEST_COUNT: u64 = 16;

/// The module that the nests' functions go to.
pub(super) struct Destination<'a> {
    pub module: &'a mut Module,
    pub survey: &'a mut Survey,
    pub updates: &'a mut Updates,
    pub options: Options,
}

/// A nest under construction.
pub(super) struct Outliner<'a, 's> {
    /// The array code that will dispatch it.
    pub host: &'a mut Builder,
    pub fetcher: Fetcher<'a, 's>,
    /// Each argument, and whether it is a result on the device.
    captures: Vec<(Value, bool)>,
    outer: Vec<Value>,
    passes: Vec<Draft>,
}

/// A function under construction, whose parameters are added as they are needed.
pub(super) struct Piece {
    pub builder: Builder,
    /// The parameter for each capture that it uses, and its other parameters.
    captures: HashMap<usize, Value>,
    params: Vec<Value>,
    /// What values of the source function are here.
    imported: HashMap<Value, Value>,
}

/// A pass under construction.
pub(super) struct Draft {
    pub inner: Vec<Value>,
    pub body: Piece,
    /// The values of the earlier passes.
    pub earlier: Vec<Value>,
    /// Each with its argument. The items of the inputs are the last parameters of the body.
    inputs: Vec<(Stream, Option<Value>)>,
    outputs: Vec<(Stream, Option<Value>)>,
    /// The identity and the combining function.
    pub fold: Option<[Piece; 2]>,
    pub scan: Option<Piece>,
}

/// A finished nest with its arguments.
pub(super) struct Outlined {
    pub nest: Nest,
    pub args: Vec<Value>,
}

impl<'a, 's> Outliner<'a, 's> {
    pub fn new(host: &'a mut Builder, fetcher: Fetcher<'a, 's>, outer: Vec<Value>) -> Self {
        Self { host, fetcher, captures: Vec::new(), outer, passes: Vec::new() }
    }

    pub fn source(&self) -> &'s Function {
        self.fetcher.copier.source
    }

    /// What a value of the source function is in array code.
    pub fn on_host(&mut self, value: Value) -> Value {
        self.fetcher.resolve(self.host, value)
    }

    pub fn piece(&self) -> Piece {
        // A kernel's nodes must all be in its own function, or inlined into it.
        let origin = self.host.origin.chain().last().unwrap_or(&self.host.origin).clone();
        let options = crate::FunctionOptions { inline: None, ..self.host.header.options.clone() };
        let mut builder =
            Builder::new(Header { origin, kind: FunctionKind::Device, param_names: Vec::new(), options }, &[]);
        builder.origin = self.host.origin.clone();
        Piece { builder, captures: HashMap::new(), params: Vec::new(), imported: HashMap::new() }
    }

    /// Starts the next pass.
    pub fn draft(&self, inner: Vec<Value>) -> Draft {
        let mut body = self.piece();
        let folds = self.passes.iter().flat_map(|pass| &pass.fold);
        let earlier = folds.map(|[identity, _]| body.param(identity.builder.result.clone())).collect();
        Draft { inner, body, earlier, inputs: Vec::new(), outputs: Vec::new(), fold: None, scan: None }
    }

    pub fn add_pass(&mut self, draft: Draft) {
        self.passes.push(draft);
    }

    /// What a value of array code is in a piece.
    pub fn capture(&mut self, piece: &mut Piece, value: Value) -> Value {
        let leaves = self.host.split(value).into_iter().map(|leaf| match self.host.constant(leaf) {
            Some(bits) => piece.builder.push(Op::Const(bits), self.host.ty(leaf).clone()),
            None => self.capture_leaf(piece, leaf, false),
        });
        let leaves: Vec<_> = leaves.collect();
        piece.builder.join(self.host.ty(value), &mut leaves.into_iter())
    }

    fn capture_leaf(&mut self, piece: &mut Piece, value: Value, is_result: bool) -> Value {
        let nth = self.captures.iter().position(|&known| known == (value, is_result)).unwrap_or_else(|| {
            self.captures.push((value, is_result));
            self.captures.len() - 1
        });
        let ty = if is_result { self.host.view_type(value).item() } else { self.host.ty(value).clone() };
        *piece.captures.entry(nth).or_insert_with(|| unlisted_param(&mut piece.builder, ty))
    }

    /// What a value of the source function is in a piece.
    pub fn import(&mut self, piece: &mut Piece, value: Value) -> Value {
        if let Some(&known) = piece.imported.get(&value) {
            return known;
        }
        let node = &self.source()[value];
        let copy = match self.fetcher.late.pending(self.host, value).map(<[_]>::to_vec) {
            Some(_) if node.op.is_pure() => {
                let mut op = node.op.clone();
                op.for_each_part_mut(|part| {
                    if let Part::Value(operand) = part {
                        *operand = crate::deeper(|| self.import(piece, *operand));
                    }
                });
                piece.builder.push(op, node.ty.clone())
            }
            Some(results) => {
                let is_scalar = |this: &Self, result| this.host.view_type(result).element.as_scalar().is_some();
                let leaves =
                    results.into_iter().map(|result| self.capture_leaf(piece, result, is_scalar(self, result)));
                let leaves: Vec<_> = leaves.collect();
                piece.builder.join(&node.ty, &mut leaves.into_iter())
            }
            None => {
                let value = self.on_host(value);
                self.capture(piece, value)
            }
        };
        piece.imported.insert(value, copy);
        copy
    }

    /// A copier that is ready to copy the nodes of a block of the source function into a piece.
    pub fn copier_for(&mut self, piece: &mut Piece, block: Block) -> Copier<'s> {
        let (mut copier, borrowed) = (Copier::new(self.source()), Borrowed::by(self.source(), block));
        for value in borrowed.values {
            copier.bind(value, self.import(piece, value));
        }
        for slot in borrowed.slots {
            let outer = self.fetcher.copier.slot(self.host, slot);
            let value = self.host.get(outer);
            let (value, own) = (self.capture(piece, value), copier.slot(&mut piece.builder, slot));
            piece.builder.set(own, value);
        }
        copier
    }

    /// Copies a block of an array operation into a piece, and gives what it yields.
    pub fn splice(&mut self, piece: &mut Piece, rewrite: &mut impl Rewrite, block: Block, args: &[Value]) -> Value {
        let yielded = self.copier_for(piece, block).splice(rewrite, &mut piece.builder, block, args);
        yielded.expect("the block of an array operation yields a value")
    }

    /// Puts the functions in the module, without the captures and inputs that they turn out not to use.
    pub fn finish(self, name: &str, to: &mut Destination<'_>) -> Outlined {
        let all_types = self.captures.iter().map(|&(value, is_result)| match is_result {
            true => self.host.view_type(value).item(),
            false => self.host.ty(value).clone(),
        });
        let mut finisher = Finisher { to, types: all_types.collect(), functions: Vec::new() };
        let (mut passes, mut pass_args, mut all_views) = (Vec::new(), Vec::new(), Vec::new());
        for Draft { inner, body, mut inputs, outputs, fold, scan, .. } in self.passes {
            let body = finisher.add(body);
            finisher.drop_unused_inputs(body, &mut inputs);
            let fold = fold.map(|[identity, combine]| Combiner {
                ty: identity.builder.result.clone(),
                identity: finisher.add(identity),
                combine: finisher.add(combine),
            });
            let scan = scan.map(|finish| finisher.add(finish));
            let (streams, views): (_, Vec<_>) = inputs.into_iter().chain(outputs).unzip();
            let inner_rank = inner.len() as u8;
            passes.push(Pass { inner_rank, streams, body, fold, scan, cost: 0, repeatable: false, faults: false });
            all_views.extend(views.iter().flatten().copied());
            pass_args.extend(inner.into_iter().chain(views.into_iter().flatten()));
        }
        let kept = finisher.drop_unused_captures();
        let captures = kept.iter().enumerate().map(|(nth, &was)| match (&finisher.types[was], self.captures[was].1) {
            (Type::View(ty), _) => Capture::View { ty: ty.clone(), usage: finisher.usage(nth) },
            (ty, is_result) => {
                let scalar = ty.as_scalar().expect("tuples are captured leaf by leaf");
                if is_result { Capture::Result(scalar) } else { Capture::Scalar(scalar) }
            }
        });
        let captures = captures.collect();
        passes.iter_mut().for_each(|pass| finisher.describe(pass));
        let (outer_rank, one_by_one) = (self.outer.len() as u8, false);
        let twins =
            all_views.iter().map(|view| all_views.iter().take_while(|&other| other != view).count() as u16).collect();
        let (name, fallback) = (name.into(), false);
        let mut nest = Nest { name, captures, outer_rank, passes, twins, fallback, one_by_one, iteration: None };
        if finisher.to.options.rearrange {
            nest.iteration = iteration(&nest, &finisher.to.module[nest.id()], self.host, &all_views);
        }
        let args = kept.into_iter().map(|was| self.captures[was].0).chain(self.outer).chain(pass_args).collect();
        Outlined { nest, args }
    }
}

impl Outlined {
    /// Marks the nest as one that runs only for unusual arguments.
    pub fn into_fallback(mut self) -> Self {
        (self.nest.fallback, self.nest.name) = (true, format!("fallback_{}", self.nest.name).into());
        self
    }

    pub fn dispatch(self, host: &mut Builder) {
        host.effect(Op::Host(HostOp::Dispatch { nest: Box::new(self.nest), args: self.args }));
    }
}

/// The part that a nest with this `body` may have in a stencil. `views` are the arguments of its streams in `host`.
fn iteration(nest: &Nest, body: &Function, host: &Function, views: &[Value]) -> Option<Iteration> {
    let ([pass], Some((&output, inputs))) = (&nest.passes[..], views.split_last()) else { return None };
    let is_plain = |stream: &Stream| match stream {
        Stream::Index(_) => true,
        Stream::View { ty, .. } => ty.aligned && ty.element.as_scalar().is_some(),
    };
    let is_light = nest.outer_rank == 0 && pass.fold.is_none() && pass.repeatable && pass.cost < Pass::HEAVY;
    let only_streams = !nest.captures.iter().any(|capture| matches!(capture, Capture::View { .. }));
    let outputs = pass.streams.iter().filter(|stream| stream.is_output()).count();
    if !(is_light && only_streams && outputs == 1 && pass.streams.iter().all(is_plain)) {
        return None;
    }
    let gives_its_input = |&node: &Value| match (&body[node].op, body.params()) {
        (&Op::Return(result), &[item]) => body[result].op == Op::Pack(vec![item]),
        _ => false,
    };
    if inputs.len() == 1 && body[body.body].body.get(1).is_some_and(gives_its_input) {
        return Some(Iteration::Copy { of_temporary: false });
    }
    let has_neighbour = |(nth, &view): (usize, &Value)| {
        let is_alike = host.view_type(view).element == host.view_type(output).element;
        is_alike && inputs[..nth].iter().any(|&other| root(host, other) == root(host, view))
    };
    inputs.iter().enumerate().any(has_neighbour).then(|| Iteration::Step(nest.id().as_u32()))
}

fn unlisted_param(builder: &mut Builder, ty: Type) -> Value {
    builder.function.nodes.push(Node { op: Op::Param, ty, origin: builder.origin.clone() })
}

impl Piece {
    pub fn param(&mut self, ty: Type) -> Value {
        let param = unlisted_param(&mut self.builder, ty);
        self.params.push(param);
        param
    }

    pub fn give(&mut self, result: Value) {
        self.builder.function.result = self.builder.ty(result).clone();
        self.builder.effect(Op::Return(result));
    }
}

impl Draft {
    /// The index on an axis of the pass.
    pub fn index(&mut self, axis: u8) -> Value {
        self.input(Stream::Index(axis), None)
    }

    /// The item of a view of array code, which these axes of the pass walk.
    pub fn read(&mut self, host: &Builder, view: Value, axes: Vec<u8>) -> Value {
        self.input(Stream::View { ty: host.view_type(view).clone(), axes, role: Role::Input }, Some(view))
    }

    /// Stores `item` to a view of array code. Gives it back if it has to be among the results of the body.
    pub fn write(&mut self, host: &Builder, view: Value, axes: Vec<u8>, item: Value) -> Option<Value> {
        let ty = host.view_type(view).clone();
        if ty.element.as_scalar().is_some() {
            self.outputs.push((Stream::View { ty, axes, role: Role::Output }, Some(view)));
            return Some(item);
        }
        let target = self.input(Stream::View { ty, axes, role: Role::Target }, Some(view));
        self.body.builder.effect(Op::CopyRecord { target, source: item });
        None
    }

    /// Ends the body.
    pub fn give(&mut self, results: impl IntoIterator<Item = Value>) {
        let results = self.body.builder.tuple(results.into_iter().collect());
        self.body.give(results);
    }

    fn input(&mut self, stream: Stream, arg: Option<Value>) -> Value {
        let input = (stream, arg);
        if let Some(nth) = self.inputs.iter().position(|known| *known == input) {
            return self.body.params[self.earlier.len() + nth];
        }
        let item = self.body.param(input.0.item());
        self.inputs.push(input);
        item
    }
}

struct Finisher<'a, 'm> {
    to: &'a mut Destination<'m>,
    /// The type of each capture that any piece asked for.
    types: Vec<Type>,
    functions: Vec<FuncId>,
}

impl Finisher<'_, '_> {
    fn add(&mut self, Piece { mut builder, captures, params, .. }: Piece) -> FuncId {
        let capture = |(nth, ty): (usize, &Type)| {
            captures.get(&nth).copied().unwrap_or_else(|| unlisted_param(&mut builder, ty.clone()))
        };
        let all = self.types.iter().enumerate().map(capture).chain(params).collect();
        let mut function = builder.finish();
        function.blocks[function.body].params = all;
        function.slots.values_mut().flat_map(|slot| &mut slot.variable).for_each(|variable| variable.param = None);
        let Destination { module, survey, updates, options } = &mut *self.to;
        function = updates.lower(module, survey, function);
        if options.optimise {
            function = crate::passes::simplify(&function);
        }
        self.functions.push(module.functions.push(function));
        self.functions[self.functions.len() - 1]
    }

    fn drop_unused_inputs(&mut self, body: FuncId, inputs: &mut Vec<(Stream, Option<Value>)>) {
        let function = &mut self.to.module[body];
        let used = used_values(function);
        let params = &mut function.blocks[function.body].params;
        let mut items = params.split_off(params.len() - inputs.len()).into_iter();
        inputs.retain(|_| items.next().filter(|item| used.contains(item)).inspect(|&item| params.push(item)).is_some());
    }

    /// Gives the numbers that the remaining captures had.
    fn drop_unused_captures(&mut self) -> Vec<usize> {
        let mut is_used = vec![false; self.types.len()];
        for function in self.functions.iter().map(|&id| &self.to.module[id]) {
            let used = used_values(function);
            is_used.iter_mut().zip(function.params()).for_each(|(is_used, param)| *is_used |= used.contains(param));
        }
        for &id in &self.functions {
            let (function, mut is_used) = (&mut self.to.module[id], is_used.iter());
            function.blocks[function.body].params.retain(|_| is_used.next() != Some(&false));
            function.header.param_names = (0..function.params().len()).map(|nth| format!("_{nth}").into()).collect();
            self.to.survey.add(function, id);
        }
        (0..is_used.len()).filter(|&nth| is_used[nth]).collect()
    }

    /// What the functions do with the capture that is their `nth` parameter, a view.
    fn usage(&self, nth: usize) -> Usage {
        let (mut written, mut ops, mut only_bins, mut amount) = (false, Vec::new(), true, Some(0));
        for function in self.functions.iter().map(|&id| &self.to.module[id]) {
            let (view, used) = (function.params()[nth], used_values(function));
            let flow = Flow::of(function, &self.to.survey.summaries);
            written |= flow.written().contains(&flow.value(view)[0]);
            let loops = self.to.survey.conduct(function, function.body).cost >= Pass::HEAVY;
            function.walk(function.body, &mut |value, node| match node.op {
                Op::Atomic { op, ref place, value: operand, .. } if place.view == view && !used.contains(&value) => {
                    ops.push(op);
                    let step =
                        function.constant(operand).filter(|_| !loops && function.scalar_type(operand).is_integer());
                    amount = amount.zip(step).map(|(amount, step)| (step as i64).unsigned_abs().saturating_add(amount));
                }
                Op::Extent(..) => {}
                ref op => op.for_each_operand(|operand| only_bins &= operand != view),
            });
            only_bins &= function.view_type(view).aligned;
        }
        ops.dedup();
        match ops[..] {
            [op] if only_bins && op.plain().is_some() && self.to.options.rearrange => {
                Usage::Bins { op, counts: op == AtomicOp::Add && amount.is_some_and(|amount| amount <= LARGEST_COUNT) }
            }
            _ if written => Usage::Written,
            _ => Usage::Read,
        }
    }

    fn describe(&self, pass: &mut Pass) {
        let others = pass.fold.iter().map(|fold| fold.combine).chain(pass.scan);
        let conduct =
            others.chain([pass.body]).map(|id| self.to.survey.of_function(id)).fold(Conduct::default(), Conduct::and);
        // A debugger wants one copy of each line.
        pass.cost = if self.to.options.optimise { conduct.cost + pass.streams.len() as u32 } else { Pass::HEAVY };
        (pass.repeatable, pass.faults) = (!conduct.acts && !conduct.faults, conduct.faults);
    }
}

fn used_values(function: &Function) -> HashSet<Value> {
    let mut used = HashSet::new();
    function.walk(function.body, &mut |_, node| node.op.for_each_operand(|operand| _ = used.insert(operand)));
    used
}
