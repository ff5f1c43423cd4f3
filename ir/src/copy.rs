//! Copies nodes from one function into another under construction. Inlining and every rebuilding pass stand on this.

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use hashbrown::HashMap;

use crate::{Block, Builder, FuncId, Function, Op, Origin, Part, Slot, SlotData, Value};

/// What a pass does with each node. [`Verbatim`] just copies it.
pub trait Rewrite: Sized {
    /// Whether [`Copier::rebuild`] has its builder [share values](Builder::share_values).
    const SHARES_VALUES: bool = false;

    /// Adds the replacement for the source's `value` to the builder, whose origin is already the node's.
    fn node(&mut self, copier: &mut Copier<'_>, builder: &mut Builder, value: Value) -> Value {
        copier.copy_node(self, builder, value)
    }
}

pub struct Verbatim;

impl Rewrite for Verbatim {}

/// How an inlined function's nodes are attributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inlining {
    /// To their own source, with the call as their caller.
    Visible,
    /// To the call, as for the prelude. Statement marks and variable names are dropped.
    Hidden,
}

/// The state of one copy: what each of the source's handles has become.
pub struct Copier<'a> {
    pub source: &'a Function,
    values: SecondaryMap<Value, PackedOption<Value>>,
    blocks: SecondaryMap<Block, PackedOption<Block>>,
    slots: SecondaryMap<Slot, PackedOption<Slot>>,
    call: Option<(Origin, Inlining)>,
    origins: HashMap<usize, Origin>,
    /// The scope that an inlined `Return` leaves, and the slot that takes its value.
    returns: Option<(Block, Slot)>,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Function) -> Self {
        let (mut values, blocks, slots) = (SecondaryMap::new(), SecondaryMap::new(), SecondaryMap::new());
        values.resize(source.nodes.len());
        Self { source, values, blocks, slots, call: None, origins: HashMap::new(), returns: None }
    }

    /// Builds `source` again through `rewrite`.
    pub fn rebuild<R: Rewrite>(source: &'a Function, rewrite: &mut R) -> Function {
        let params: Vec<_> = source.params().iter().map(|&param| source.ty(param).clone()).collect();
        let mut builder = Builder::new(source.header.clone(), &params);
        builder.function.result = source.result.clone();
        if R::SHARES_VALUES {
            builder.share_values();
        }
        let args = builder.params().to_vec();
        Self::new(source).splice(rewrite, &mut builder, source.body, &args);
        builder.finish()
    }

    /// Adds the body of `callee` in place of a call at the builder's origin, and gives its result.
    pub fn inline(
        callee: &'a Function,
        args: &[Value],
        inlining: Inlining,
        rewrite: &mut impl Rewrite,
        builder: &mut Builder,
    ) -> Value {
        let mut copier = Self { call: Some((builder.origin.clone(), inlining)), ..Self::new(callee) };
        copier.bind_all(callee.params(), args);
        let mut returns = 0;
        callee.walk(callee.body, &mut |_, node| returns += usize::from(matches!(node.op, Op::Return(_))));
        let body = &callee[callee.body].body[..];
        match body.split_last().map(|(&last, rest)| (&callee[last].op, rest)) {
            Some((&Op::Return(result), rest)) if returns == 1 => {
                copier.copy_nodes(rewrite, builder, rest);
                copier.value(result)
            }
            _ if returns == 0 && callee.result.is_unit() => {
                copier.copy_nodes(rewrite, builder, body);
                builder.unit()
            }
            _ => {
                let (scope, slot) = (builder.open_block(&[]), builder.temporary(callee.result.clone()));
                copier.returns = Some((scope, slot));
                copier.copy_nodes(rewrite, builder, body);
                builder.close_block(None);
                builder.effect(Op::Scope(scope));
                if callee.result.is_unit() { builder.unit() } else { builder.get(slot) }
            }
        }
    }

    /// What a value of the source has become.
    pub fn value(&self, value: Value) -> Value {
        self.values[value].expect("a value is copied before its uses")
    }

    pub fn is_bound(&self, value: Value) -> bool {
        self.values[value].is_some()
    }

    pub fn bind(&mut self, source: Value, copy: Value) {
        self.values[source] = copy.into();
    }

    pub fn bind_all(&mut self, sources: &[Value], copies: &[Value]) {
        sources.iter().zip(copies).for_each(|(&source, &copy)| self.bind(source, copy));
    }

    /// Says which block a `Break` or `Continue` of the source's `block` now names.
    pub fn bind_block(&mut self, source: Block, copy: Block) {
        self.blocks[source] = copy.into();
    }

    pub fn bind_slot(&mut self, source: Slot, copy: Slot) {
        self.slots[source] = copy.into();
    }

    /// What a slot of the source has become, made on first use.
    pub fn slot(&mut self, builder: &mut Builder, slot: Slot) -> Slot {
        if let Some(copy) = self.slots[slot].expand() {
            return copy;
        }
        let SlotData { ty, mut variable } = self.source[slot].clone();
        if matches!(self.call, Some((_, Inlining::Hidden))) {
            variable = None;
        } else if let Some(variable) = &mut variable {
            variable.origin = self.origin(&variable.origin);
        }
        let copy = builder.function.slots.push(SlotData { ty, variable });
        self.bind_slot(slot, copy);
        copy
    }

    /// What an origin of the source has become.
    pub fn origin(&mut self, origin: &Origin) -> Origin {
        match &self.call {
            None => origin.clone(),
            Some((call, Inlining::Hidden)) => call.clone(),
            Some((call, Inlining::Visible)) => {
                if let Some(known) = self.origins.get(&origin.identity()) {
                    return known.clone();
                }
                let call = call.clone();
                let inlined = origin.with_caller(origin.caller().map_or(call, |caller| self.origin(caller)));
                self.origins.insert(origin.identity(), inlined.clone());
                inlined
            }
        }
    }

    /// Copies the nodes of `block` into the builder's open block, with `args` for its parameters, and gives what it
    /// yields.
    pub fn splice(
        &mut self,
        rewrite: &mut impl Rewrite,
        builder: &mut Builder,
        block: Block,
        args: &[Value],
    ) -> Option<Value> {
        let data = &self.source[block];
        self.bind_all(&data.params, args);
        self.copy_nodes(rewrite, builder, &data.body);
        data.result.map(|result| self.value(result))
    }

    /// Copies `block` as a new block.
    pub fn copy_block(&mut self, rewrite: &mut impl Rewrite, builder: &mut Builder, block: Block) -> Block {
        let params: Vec<_> = self.source[block].params.iter().map(|&param| self.source.ty(param).clone()).collect();
        builder.block(&params, |builder, args| {
            self.bind_block(block, builder.current_block());
            self.splice(rewrite, builder, block, args)
        })
    }

    /// Puts each node through `rewrite`, up to the first that leaves the block.
    pub fn copy_nodes(&mut self, rewrite: &mut impl Rewrite, builder: &mut Builder, nodes: &[Value]) {
        let (source, outer) = (self.source, builder.origin.clone());
        for &value in nodes {
            if builder.exits(builder.current_block()) {
                break;
            }
            builder.origin = self.origin(&source[value].origin);
            let copy = crate::deeper(|| rewrite.node(self, builder, value));
            self.bind(value, copy);
        }
        builder.origin = outer;
    }

    /// The node's operation with its handles renamed, and its nested blocks copied through `rewrite`.
    pub fn copy_op(&mut self, rewrite: &mut impl Rewrite, builder: &mut Builder, value: Value) -> Op {
        let mut op = self.source[value].op.clone();
        op.for_each_part_mut(|part| self.copy_part(rewrite, builder, part));
        op
    }

    /// Renames one handle of an operation, or copies the block that it names.
    pub fn copy_part(
        &mut self,
        rewrite: &mut impl Rewrite,
        builder: &mut Builder,
        part: Part<&mut Value, &mut Block, &mut Slot, &mut FuncId>,
    ) {
        match part {
            Part::Value(value) => *value = self.value(*value),
            Part::Block(block) => *block = self.copy_block(rewrite, builder, *block),
            Part::Label(label) => *label = self.blocks[*label].expect("an exit is inside the block that it names"),
            Part::Slot(slot) => *slot = self.slot(builder, *slot),
            Part::Function(_) => {}
        }
    }

    /// Copies one node. An `If` whose condition has become constant is replaced by the branch that it takes.
    pub fn copy_node(&mut self, rewrite: &mut impl Rewrite, builder: &mut Builder, value: Value) -> Value {
        let node = &self.source[value];
        match (&node.op, self.returns) {
            (Op::Statement, _) if matches!(self.call, Some((_, Inlining::Hidden))) => return builder.unit(),
            (&Op::Return(result), Some((scope, slot))) => {
                if !self.source.result.is_unit() {
                    builder.set(slot, self.value(result));
                }
                return builder.push(Op::Break(scope), node.ty.clone());
            }
            (&Op::If { condition, then, otherwise }, _) => {
                if let Some(taken) = builder.constant(self.value(condition)) {
                    self.splice(rewrite, builder, if taken != 0 { then } else { otherwise }, &[]);
                    return builder.unit();
                }
            }
            _ => {}
        }
        let op = self.copy_op(rewrite, builder, value);
        builder.push(op, node.ty.clone())
    }
}
