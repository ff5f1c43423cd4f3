//! Builds the kernel for a plan, as an ordinary function that code generation takes like any other.

mod bins;
mod fold;
mod items;
mod map;
mod params;
mod scan;
mod steps;
mod sweep;

use std::ops::Range;
use std::sync::Arc;

use self::params::{Params, Space, TeamParams};
use super::parts::{leaves, scalar_reference};
use super::plan::{Access, Plan, Schedule};
use super::{Capture, Nest, Pass, Stream};
use crate::{
    Builder, CacheHint, Copier, Element, FuncId, FunctionKind, FunctionOptions, Header, Module, Op, Place, Register,
    Rewrite, Scalar, ThreadOp, Type, Value, ViewType,
};

impl Nest {
    /// The kernel for one of this nest's plans, in a module with what it calls. `module` holds the nest's functions.
    pub fn build(&self, module: &Module, plan: &Plan) -> (Module, FuncId) {
        let source = &module[self.id()].header;
        let options = FunctionOptions {
            schedule: Some(plan.label().into()),
            // A tile that waits for earlier ones loads nothing, so others must be resident beside it.
            launch_bounds: Some((plan.block, (plan.schedule == Schedule::ChainedScan).then_some(4))),
            // Unchecked indices may come from the results of earlier kernels.
            skips_after_fault: self.passes.iter().any(|pass| !pass.repeatable)
                || self.captures.iter().any(|capture| matches!(capture, Capture::View { .. })),
            ..source.options.clone()
        };
        let header = Header { origin: source.origin.clone(), kind: FunctionKind::Kernel, param_names: vec![], options };
        let mut builder = Builder::new(header, &[]);
        let kernel = Kernel::new(&mut builder, module, self, plan);
        match plan.schedule {
            Schedule::Map => kernel.map(&mut builder),
            Schedule::Tiled { side } => kernel.tiles(&mut builder, side.into()),
            Schedule::Fold(teams) => kernel.fold(&mut builder, teams),
            Schedule::SerialScan => kernel.serial_scan(&mut builder),
            Schedule::WarpScan => kernel.warp_scan(&mut builder),
            Schedule::ChainedScan => kernel.chained_scan(&mut builder),
            Schedule::Steps(patches) => kernel.steps(&mut builder, patches),
        }
        let kernel = builder.finish();
        let mut module = if kernel.callees().is_empty() { Module::default() } else { module.clone() };
        let kernel = module.functions.push(kernel);
        (module, kernel)
    }
}

/// What the parts of a kernel under construction share.
struct Kernel<'a> {
    module: &'a Module,
    nest: &'a Nest,
    plan: &'a Plan,
    /// The type of indices and strides.
    index: Scalar,
    /// What the nest's functions take first.
    captures: Vec<Value>,
    /// How many inner items a block takes, or how many steps of a stencil.
    span: Value,
    team: Option<TeamParams>,
    bins: Vec<bins::Bins>,
    operands: Vec<Operand>,
    outer: Space,
    stages: Vec<Stage<'a>>,
}

struct Operand {
    /// A view of the first element; `None` for an index.
    base: Option<Value>,
    /// The stride between neighbouring elements.
    size: i64,
    access: Access,
    is_output: bool,
}

struct Stage<'a> {
    /// `None` for the stage that saves the value of the pass before.
    pass: Option<&'a Pass>,
    operands: Range<usize>,
    inner: Space,
}

/// An operand's type, or `None` for an index, and whether it is an output.
type OperandType = (Option<ViewType>, bool);

impl<'a> Kernel<'a> {
    fn new(builder: &mut Builder, module: &'a Module, nest: &'a Nest, plan: &'a Plan) -> Self {
        let index = if plan.wide { Scalar::I64 } else { Scalar::I32 };
        let mut params = Params { builder, index };
        let mut captures: Vec<_> = nest.captures.iter().map(|capture| params.capture(capture)).collect();
        let span = params.index("span");
        let team = plan.schedule.has_teams().then(|| params.team());
        let private = plan.private.iter().map(|&at| usize::from(at));
        let bins = private.map(|at| bins::Bins::new(&mut params, &nest.captures[at], &mut captures[at])).collect();

        let mut operands = Vec::new();
        let mut shares = Vec::new();
        for (pass, types) in stage_types(nest, plan) {
            let first = operands.len();
            for (ty, is_output) in types {
                let size = ty.as_ref().map_or(1, ViewType::unit_stride) as i64;
                let base = ty.map(|ty| params.add(if is_output { "output" } else { "input" }, ty.into()));
                operands.push(Operand { base, size, access: plan.operands[operands.len()], is_output });
            }
            shares.push((pass, first..operands.len()));
        }
        let outer = params.space(plan.outer, 0..operands.len());
        let stages = shares.into_iter().zip(&plan.inner).map(|((pass, operands), &walk)| Stage {
            pass,
            inner: params.space(walk, operands.clone()),
            operands,
        });
        let stages = stages.collect();
        Self { module, nest, plan, index, captures, span, team, bins, operands, outer, stages }
    }

    /// Adds the code of one of the nest's functions, with its own origins, and gives its result.
    fn call(&self, builder: &mut Builder, function: FuncId, args: &[Value]) -> Value {
        let source = &self.module[function];
        let mut copier = Copier::new(source);
        copier.bind_all(source.params(), &[&self.captures, args].concat());
        let nodes = &source[source.body].body;
        match nodes.split_last().map(|(&last, rest)| (&source[last].op, rest)) {
            Some((&Op::Return(result), rest)) => {
                copier.copy_nodes(&mut &*self, builder, rest);
                copier.value(result)
            }
            // A body that always faults may have lost its end.
            _ => {
                copier.copy_nodes(&mut &*self, builder, nodes);
                let zeros: Vec<_> = leaves(&source.result).into_iter().map(|leaf| builder.number(leaf, 0)).collect();
                builder.join(&source.result, &mut zeros.into_iter())
            }
        }
    }

    fn identity(&self, builder: &mut Builder, pass: &Pass) -> Value {
        self.call(builder, pass.fold.as_ref().expect("the pass folds").identity, &[])
    }

    fn combine(&self, builder: &mut Builder, pass: &Pass, earlier: Value, later: Value) -> Value {
        self.call(builder, pass.fold.as_ref().expect("the pass folds").combine, &[earlier, later])
    }

    fn team(&self) -> &TeamParams {
        self.team.as_ref().expect("folds and scans have teams")
    }

    /// A number of the index type.
    fn number(&self, builder: &mut Builder, number: impl Into<i64>) -> Value {
        builder.number(self.index, number.into())
    }

    fn register(&self, builder: &mut Builder, register: Register) -> Value {
        let value = builder.register(register);
        builder.cast(value, self.index)
    }

    fn thread(&self, builder: &mut Builder) -> Value {
        if self.plan.block == 1 { self.number(builder, 0) } else { self.register(builder, Register::ThreadIdx(0)) }
    }

    fn barrier(&self, builder: &mut Builder) {
        if self.plan.block > 1 {
            builder.effect(Op::Thread(ThreadOp::Barrier));
        }
    }
}

/// Atomic updates of private bins use the copy's own type, and are plain if the block is one thread.
impl Rewrite for &Kernel<'_> {
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        if let Op::Atomic { op, place, value: operand, .. } = &copier.source[value].op
            && let view = copier.value(place.view)
            && self.bins.iter().any(|bins| bins.copy == view)
        {
            let place = Place { view, indices: place.indices.iter().map(|&index| copier.value(index)).collect() };
            let ty = builder.view_type(view).element.as_scalar().expect("bins are scalars");
            let operand = builder.cast(copier.value(*operand), ty);
            return match op.plain().filter(|_| self.plan.block == 1) {
                Some(op) => builder.update(op, place, operand),
                None => builder.atomic(*op, place, operand),
            };
        }
        copier.copy_node(self, builder, value)
    }
}

/// The pass of each stage, and its operands in the order that `launch::problem` gives them.
fn stage_types<'a>(nest: &'a Nest, plan: &Plan) -> Vec<(Option<&'a Pass>, Vec<OperandType>)> {
    let (start, end) = (usize::from(plan.passes.start), usize::from(plan.passes.end));
    let saved = |passes: Range<usize>, is_output| {
        let parts = nest.passes[passes].iter().flat_map(|pass| &pass.fold).flat_map(|fold| leaves(&fold.ty));
        parts.map(move |leaf| (Some(scalar_reference(leaf)), is_output))
    };
    let stream = |stream: &Stream| match stream {
        Stream::Index(_) => (None, false),
        Stream::View { ty, .. } => (Some(ty.reshaped(Vec::new())), stream.is_output()),
    };
    let operands = |pass: &Pass| saved(0..start, false).chain(pass.streams.iter().map(stream)).collect();
    let mut stages: Vec<_> = nest.passes[start..end].iter().map(|pass| (Some(pass), operands(pass))).collect();
    if end < nest.passes.len() {
        stages.push((None, saved(end - 1..end, true).collect()));
    }
    stages
}

/// A block's shared array of `count` scalars.
fn shared_array(builder: &mut Builder, id: usize, ty: Scalar, count: u64) -> Value {
    let ty = Type::View(Arc::new(ViewType::new(Element::Scalar(ty), vec![Some(count)])));
    builder.push(Op::Shared { id: id as u32, align: 1 }, ty)
}

fn element(builder: &mut Builder, array: Value, index: Value) -> Place {
    Place { view: array, indices: vec![builder.cast(index, Scalar::I64)] }
}

/// Values of one type in shared memory, word by word, so that neighbouring ones are in different banks.
struct Exchange {
    words: Value,
    capacity: u32,
}

impl Exchange {
    /// Has room for `capacity` values of any type that the kernel folds.
    fn new(kernel: &Kernel<'_>, builder: &mut Builder, capacity: u32) -> Self {
        let folds = kernel.stages.iter().filter_map(|stage| stage.pass?.fold.as_ref());
        let words = folds.map(|fold| word_count(&fold.ty)).max().unwrap_or(0).max(1);
        Self { words: shared_array(builder, 0, Scalar::U32, u64::from(capacity) * words as u64), capacity }
    }

    fn place(&self, builder: &mut Builder, at: Value, word: usize) -> Place {
        let index = builder.plus(at, i64::from(self.capacity) * word as i64);
        element(builder, self.words, index)
    }

    fn write(&self, builder: &mut Builder, at: Value, value: Value) {
        for (index, word) in builder.words_of(value).into_iter().enumerate() {
            let place = self.place(builder, at, index);
            builder.store(place, word);
        }
    }

    fn read(&self, builder: &mut Builder, at: Value, ty: &Type) -> Value {
        let read = |word| {
            let place = self.place(builder, at, word);
            builder.load(place, CacheHint::None)
        };
        let words: Vec<_> = (0..word_count(ty)).map(read).collect();
        builder.with_words(ty, &words)
    }
}

/// How many words [`Builder::words_of`] makes of a value.
fn word_count(ty: &Type) -> usize {
    leaves(ty).iter().map(|leaf| leaf.size().div_ceil(4) as usize).sum()
}

/// A shuffle of any value among all lanes of a warp.
fn shuffle(builder: &mut Builder, op: crate::WarpOp, value: Value, by: Value) -> Value {
    let (mask, by) = (builder.number(Scalar::U32, -1), builder.cast(by, Scalar::U32));
    let words = builder.words_of(value).into_iter();
    let shuffled = words.map(|word| ThreadOp::Warp { op, mask, args: vec![word, by] });
    let words: Vec<_> = shuffled.map(|op| builder.push(Op::Thread(op), Scalar::U32.into())).collect();
    builder.with_words(&builder.ty(value).clone(), &words)
}
