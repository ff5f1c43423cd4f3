//! Modules, functions, and the arenas that hold their nodes, blocks and slots.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use serde::{Deserialize, Serialize};

use crate::{Enumeration, Op, Origin, Part, Scalar, Scope, Type, ViewType};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FuncId(u32);
entity_impl!(FuncId, "f");

/// A node, and the value that it gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value(u32);
entity_impl!(Value, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Block(u32);
entity_impl!(Block, "b");

/// A mutable variable of a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(u32);
entity_impl!(Slot, "s");

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Module {
    pub functions: PrimaryMap<FuncId, Function>,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Function {
    pub header: Header,
    pub result: Type,
    /// Its parameters are the function's.
    pub body: Block,
    /// The arenas may hold entries that `body` no longer reaches.
    pub nodes: PrimaryMap<Value, Node>,
    pub blocks: PrimaryMap<Block, BlockData>,
    pub slots: PrimaryMap<Slot, SlotData>,
}

/// What a function keeps when a pass rebuilds it.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Header {
    /// The function's signature in the source; for a generated kernel, the expression that asked for it.
    pub origin: Origin,
    pub kind: FunctionKind,
    /// One for each parameter. A compile-time argument keeps its place, with the empty tuple as its type.
    pub param_names: Vec<Arc<str>>,
    pub options: FunctionOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FunctionKind {
    /// Array code, which the evaluator runs.
    Host,
    /// What a launch starts. It returns nothing.
    Kernel,
    /// Called by a thread.
    Device,
}

/// The options of `cuda.jit`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunctionOptions {
    /// Whether to inline always or never; `None` leaves it to the compiler.
    pub inline: Option<bool>,
    pub fastmath: bool,
    /// Asks for a debug build of this kernel.
    pub debug: bool,
    /// For a generated kernel that trusts what earlier kernels wrote: it does nothing if its stream has a fault.
    pub skips_after_fault: bool,
    /// A word for a generated kernel's schedule, which ends its name.
    pub schedule: Option<Arc<str>>,
    pub max_registers: Option<u32>,
    /// The most threads in a block, then optionally the fewest blocks on a multiprocessor.
    pub launch_bounds: Option<(u32, Option<u32>)>,
    /// Outside code that the function needs.
    pub link: Vec<Linked>,
}

/// A file of CUDA C, PTX, LTO-IR or machine code, told apart by its name's extension.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Linked {
    pub name: Arc<str>,
    pub bytes: Arc<[u8]>,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Node {
    pub op: Op,
    pub ty: Type,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct BlockData {
    pub params: Vec<Value>,
    pub body: Vec<Value>,
    /// What the block of an array operation yields. Other blocks yield nothing.
    pub result: Option<Value>,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct SlotData {
    pub ty: Type,
    /// The source variable that the slot holds; `None` for a temporary. A name has one slot for each type it takes.
    pub variable: Option<Variable>,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Variable {
    pub name: Arc<str>,
    /// Its first assignment.
    pub origin: Origin,
    /// The position of the parameter that sets it on entry.
    pub param: Option<u32>,
    pub enumeration: Option<Arc<Enumeration>>,
}

impl Module {
    /// `entry` and every function that it can call or launch, callees before their callers.
    pub fn reachable(&self, entry: FuncId) -> Vec<FuncId> {
        let mut order = Vec::new();
        let mut seen = EntitySet::new();
        let mut stack = vec![(entry, false)];
        while let Some((id, callees_done)) = stack.pop() {
            if callees_done {
                order.push(id);
            } else if seen.insert(id) {
                stack.push((id, true));
                stack.extend(self[id].callees().into_iter().rev().map(|callee| (callee, false)));
            }
        }
        order
    }

    /// A module of what `entry` reaches, and the entry's handle there.
    pub fn extract(&self, entry: FuncId) -> (Module, FuncId) {
        let mut module = Module::default();
        let mut renamed = SecondaryMap::with_default(entry);
        for id in self.reachable(entry) {
            renamed[id] = module.functions.push(self[id].clone());
        }
        for node in module.functions.values_mut().flat_map(|function| function.nodes.values_mut()) {
            node.op.for_each_part_mut(|part| {
                if let Part::Function(callee) = part {
                    *callee = renamed[*callee];
                }
            });
        }
        (module, renamed[entry])
    }
}

impl Function {
    pub fn scope(&self) -> &Arc<Scope> {
        self.header.origin.scope()
    }

    pub fn params(&self) -> &[Value] {
        &self[self.body].params
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self[value].ty
    }

    /// The type of a value that the IR's rules make a scalar.
    pub fn scalar_type(&self, value: Value) -> Scalar {
        self.ty(value).as_scalar().expect("the value is a scalar")
    }

    /// The type of a value that the IR's rules make a view.
    pub fn view_type(&self, value: Value) -> &Arc<ViewType> {
        self.ty(value).as_view().expect("the value is a view")
    }

    /// The bits of a constant.
    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Op::Const(bits) = self[value].op { Some(bits) } else { None }
    }

    /// How many trips a node makes unless it is left early, if it is a `For` with constant bounds.
    pub fn trips(&self, value: Value) -> Option<u64> {
        let Op::For { start, stop, step, .. } = self[value].op else { return None };
        let number = |bound| Some(crate::scalar::to_integer(self.scalar_type(bound), self.constant(bound)?));
        Some(crate::scalar::trips(number(start)?, number(stop)?, number(step)?)? as u64)
    }

    /// How many elements come before a place in row-major order, if its indices are constants inside a fixed shape.
    pub fn position(&self, place: &crate::Place) -> Option<u64> {
        let mut axes = place.indices.iter().zip(&self.view_type(place.view).shape);
        axes.try_fold(0, |before, (&index, &extent)| {
            let (index, extent) = (self.constant(index)?, extent?);
            (index < extent).then(|| before * extent + index)
        })
    }

    /// Calls `visit` on each node of `block` in order, and after each on those of its nested blocks.
    pub fn walk(&self, block: Block, visit: &mut impl FnMut(Value, &Node)) {
        for &value in &self[block].body {
            visit(value, &self[value]);
            self[value].op.for_each_block(|nested| crate::deeper(|| self.walk(nested, visit)));
        }
    }

    /// The functions that this one calls, launches or dispatches, once for each place.
    pub fn callees(&self) -> Vec<FuncId> {
        let mut callees = Vec::new();
        self.walk(self.body, &mut |_, node| node.op.for_each_function(|callee| callees.push(callee)));
        callees
    }

    /// Whether the block ends in a `Break`, `Continue` or `Return`.
    pub fn exits(&self, block: Block) -> bool {
        self[block].body.last().is_some_and(|&last| self[last].op.is_exit())
    }

    /// Whether the end of the block is plainly never reached: it ends in an exit, a certain fault, or an `If` whose
    /// branches both do.
    pub fn diverges(&self, block: Block) -> bool {
        self[block].body.last().is_some_and(|&last| self.never_completes(last))
    }

    /// Whether a block that ends in this node [diverges](Self::diverges).
    pub fn never_completes(&self, value: Value) -> bool {
        match self[value].op {
            Op::Check { ok, .. } => self.constant(ok) == Some(0),
            Op::If { then, otherwise, .. } => crate::deeper(|| self.diverges(then) && self.diverges(otherwise)),
            ref op => op.is_exit(),
        }
    }

    /// The number of nodes that `body` reaches.
    pub fn size(&self) -> usize {
        let mut size = 0;
        self.walk(self.body, &mut |_, _| size += 1);
        size
    }
}

macro_rules! index_by_handle {
    ($($owner:ty, $handle:ty => $arena:ident: $data:ty;)*) => {$(
        impl Index<$handle> for $owner {
            type Output = $data;

            fn index(&self, handle: $handle) -> &$data {
                &self.$arena[handle]
            }
        }

        impl IndexMut<$handle> for $owner {
            fn index_mut(&mut self, handle: $handle) -> &mut $data {
                &mut self.$arena[handle]
            }
        }
    )*};
}

index_by_handle! {
    Module, FuncId => functions: Function;
    Function, Value => nodes: Node;
    Function, Block => blocks: BlockData;
    Function, Slot => slots: SlotData;
}
