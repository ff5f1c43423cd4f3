//! Value numbering for the builder: a node whose twin is still visible is not added again.

use std::hash::BuildHasher;

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::{Block, Builder, FunctionKind, Node, Op, ThreadOp, Type, Value};

/// Where each value is, and which values may stand for their twins.
#[derive(Default)]
pub(crate) struct Placement {
    homes: SecondaryMap<Value, PackedOption<Block>>,
    /// Each block's position among the open blocks, when it was last open.
    depths: SecondaryMap<Block, u32>,
    /// `None` until values are shared.
    hasher: Option<DefaultHashBuilder>,
    /// The latest node with each operation and type, by the hash of those, which saves keeping a copy of them.
    twins: HashTable<(u64, Value)>,
}

impl Builder {
    /// From now on, a pure node or a check that repeats a visible one gives that one, and constants go to the
    /// function's outermost block. Each keeps the origin of its first use, so this is not for debug builds.
    pub fn share_values(&mut self) {
        self.placement.hasher.get_or_insert_default();
    }

    /// The position among the [`Self::open_blocks`] of the block that holds `value`, if a new node may use it.
    pub fn depth_of(&self, value: Value) -> Option<usize> {
        let home = self.placement.homes[value].expand()?;
        let depth = self.placement.depths[home] as usize;
        (self.open_blocks().get(depth) == Some(&home)).then_some(depth)
    }

    /// Moves the nodes of a closed block to the end of the open one.
    pub fn dissolve(&mut self, block: Block) {
        for value in std::mem::take(&mut self.function[block].body) {
            self.append(self.current_block(), value);
        }
    }

    /// Runs `build` as if only the outermost `depth + 1` blocks were open, so that what it adds comes before the
    /// construct that is being built there.
    pub fn at_depth<R>(&mut self, depth: usize, build: impl FnOnce(&mut Self) -> R) -> R {
        let inner = self.open.split_off(depth + 1);
        let result = build(self);
        self.open.extend(inner);
        result
    }

    pub(crate) fn note_open(&mut self, block: Block) {
        self.placement.depths[block] = self.open.len() as u32;
        self.open.push(block);
    }

    pub(crate) fn note_home(&mut self, value: Value, block: Block) {
        self.placement.homes[value] = block.into();
    }

    pub(crate) fn place(&mut self, op: Op, ty: Type) -> Value {
        let repeatable = op.is_pure() || matches!(op, Op::Index { .. } | Op::Check { .. });
        let hash = self.placement.hasher.as_ref().filter(|_| repeatable).map(|hasher| hasher.hash_one((&op, &ty)));
        let is_same = |&(_, earlier): &(u64, Value)| self[earlier].op == op && self[earlier].ty == ty;
        let twin = hash.and_then(|hash| self.placement.twins.find(hash, is_same)).map(|&(_, twin)| twin);
        if let Some(twin) = twin.filter(|&twin| self.depth_of(twin).is_some()) {
            return twin;
        }
        let constant = match &op {
            Op::Const(_) => true,
            Op::Pack(fields) => fields.is_empty(),
            Op::Thread(ThreadOp::Register(_)) => self.header.kind != FunctionKind::Host,
            _ => false,
        };
        let block = if constant && hash.is_some() { self.body } else { self.current_block() };
        let value = self.function.nodes.push(Node { op, ty, origin: self.origin.clone() });
        self.append(block, value);
        if let Some(hash) = hash {
            let entry = self.placement.twins.entry(hash, |&(_, earlier)| Some(earlier) == twin, |&(hash, _)| hash);
            entry.insert((hash, value));
        }
        value
    }

    fn append(&mut self, block: Block, value: Value) {
        if !self.exits(block) {
            self.function[block].body.push(value);
            self.note_home(value, block);
        }
    }
}
