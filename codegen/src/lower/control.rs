//! Structured control flow to basic blocks, and slots to phis.
//!
//! A join needs a phi only for the slots that are set inside its construct, so each edge notes just those. A construct
//! that ends its block leaves straight for wherever that block would go. That saves empty blocks, and in a debug
//! build it means that no jump is ever blamed on a line that did not run.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use gridlet_ir::{Block, CacheHint, Function, Op, Slot, ThreadOp, Value, deeper};
use inkwell::IntPredicate;
use inkwell::basic_block::BasicBlock;
use inkwell::values::PhiValue;

use super::emit::{Ll, Unrolling, bits, constant};
use super::value::{Leaves, Val, zeros};
use super::{Lowering, Outcome};

/// How many trips a loop that may be waiting for other threads makes between looks at the fault flag.
const TRIPS_PER_POLL: i64 = 1024;

/// Where control goes.
#[derive(Clone, Copy)]
pub(super) enum Next {
    /// An index into [`Flow::joins`].
    Join(usize),
    /// Off the end of the function.
    Return,
}

#[derive(Default)]
pub(super) struct Flow<'ctx> {
    contents: SecondaryMap<Block, Contents>,
    /// The joins that still take edges, innermost last.
    joins: Vec<Join<'ctx>>,
    /// Where `Break` and `Continue` go for each open block.
    exits: SecondaryMap<Block, Option<[Next; 2]>>,
}

/// What a block does, with its nested blocks.
#[derive(Clone, Default)]
struct Contents {
    sets: Rc<[Slot]>,
    /// Whether it may see what another thread has just done.
    observes: bool,
    meets_others: bool,
    /// Whether it does more than make checks.
    works: bool,
}

struct Join<'ctx> {
    block: BasicBlock<'ctx>,
    slots: Rc<[Slot]>,
    edges: Vec<(BasicBlock<'ctx>, Vec<Leaves<'ctx>>)>,
}

/// The start of a loop, whose phis wait for the edge from its end.
struct Header<'ctx> {
    block: BasicBlock<'ctx>,
    counter: Option<PhiValue<'ctx>>,
    slots: Vec<(Slot, Vec<PhiValue<'ctx>>)>,
}

/// Whether a node is one that only decides what runs next, and is sure to end.
fn is_control(op: &Op) -> bool {
    op.is_exit() || matches!(op, Op::If { .. } | Op::For { .. } | Op::Scope(_))
}

impl Flow<'_> {
    pub fn of(function: &Function) -> Self {
        let mut flow = Self::default();
        flow.survey(function, function.body);
        flow
    }

    fn survey(&mut self, function: &Function, block: Block) {
        let (mut sets, mut observes, mut meets_others, mut works) = (Vec::new(), false, false, false);
        for op in function[block].body.iter().map(|&value| &function[value].op) {
            works |=
                !(is_control(op) || op.is_pure() || matches!(op, Op::Check { .. } | Op::Index { .. } | Op::Get(_)));
            match op {
                Op::Set(slot, _) => sets.push(*slot),
                Op::Atomic { .. } | Op::CompareSwap { .. } | Op::Load { hint: CacheHint::Volatile, .. } => {
                    observes = true
                }
                Op::Thread(ThreadOp::Sleep(_) | ThreadOp::Fence(_)) => observes = true,
                Op::Thread(ThreadOp::Barrier | ThreadOp::BarrierCount(_) | ThreadOp::Warp { .. }) => {
                    meets_others = true
                }
                Op::Call(..) => (observes, meets_others) = (true, true),
                _ => op.for_each_block(|nested| {
                    deeper(|| self.survey(function, nested));
                    let nested = &self.contents[nested];
                    sets.extend(&*nested.sets);
                    observes |= nested.observes;
                    meets_others |= nested.meets_others;
                    works |= nested.works;
                }),
            }
        }
        sets.sort_unstable();
        sets.dedup();
        self.contents[block] = Contents { sets: sets.into(), observes, meets_others, works };
    }
}

impl<'ctx> Lowering<'_, 'ctx> {
    pub(super) fn block(&mut self, block: Block, next: Next) -> Outcome {
        let body = &self.function[block].body;
        for (index, &value) in body.iter().enumerate() {
            if is_control(&self.function[value].op) {
                self.settle_checks();
            }
            self.faults.can_wait = !self.flow.contents[block].works;
            deeper(|| self.node(value, (index + 1 == body.len()).then_some(next)))?;
            if self.has_left() {
                return Ok(());
            }
        }
        self.settle_checks();
        self.go(next);
        Ok(())
    }

    /// Whether no path reaches the current place.
    fn has_left(&self) -> bool {
        self.emit.current_block().get_terminator().is_some()
    }

    pub(super) fn branch(&mut self, condition: Value, arms: [Block; 2], next: Option<Next>) -> Outcome {
        let (emit, origin) = (self.emit, self.at.origin);
        let mut slots: Vec<_> = arms.iter().flat_map(|&arm| self.flow.contents[arm].sets.iter().copied()).collect();
        slots.sort_unstable();
        slots.dedup();
        let before: Vec<_> = slots.iter().map(|&slot| (slot, self.slots[slot].clone())).collect();
        let after = next.unwrap_or_else(|| self.open_join(slots.into()));
        // An empty arm is just an edge. Two edges from one block would need the same entry twice in each phi.
        let direct = arms.iter().position(|&arm| self.function[arm].body.is_empty());
        let direct = direct.and_then(|arm| Some((arm, self.edge(after)?)));
        let starts =
            [0, 1].map(|arm| direct.filter(|(empty, _)| *empty == arm).map_or_else(|| emit.block(), |it| it.1));
        emit.branch(self.real(condition), starts[0], starts[1]);

        let names = self.variables.names();
        let mut ends = Vec::new();
        for (index, (arm, start)) in arms.into_iter().zip(starts).enumerate() {
            before.iter().for_each(|(slot, leaves)| self.slots[*slot] = leaves.clone());
            self.variables.restore(&names);
            if direct.is_none_or(|(empty, _)| empty != index) {
                emit.enter(start);
                self.locate(origin);
                self.block(arm, after)?;
            }
            ends.extend((!self.function.exits(arm)).then(|| self.variables.names()));
        }
        self.variables.join(&names, &ends);
        if next.is_none() {
            self.close_join();
        }
        Ok(())
    }

    pub(super) fn scope(&mut self, body: Block, next: Option<Next>) -> Outcome {
        let after = next.unwrap_or_else(|| self.open_join(self.flow.contents[body].sets.clone()));
        self.flow.exits[body] = Some([after; 2]);
        self.block(body, after)?;
        if next.is_none() {
            self.close_join();
        }
        Ok(())
    }

    pub(super) fn endless_loop(&mut self, body: Block, next: Option<Next>) -> Outcome {
        let (emit, effects) = (self.emit, self.cx.program.effects());
        let Contents { sets, observes, meets_others, .. } = self.flow.contents[body].clone();
        let after = next.unwrap_or_else(|| self.open_join(sets));
        // The loop may be waiting for a thread that has faulted, and then it must end too.
        let waits = (observes && effects.polls) || (meets_others && (effects.barriers || effects.warp_operations));
        let header = self.open_loop(body, (waits && effects.faults).then(|| emit.int(32, 1)));
        if self.loop_body(body, after)? {
            let trips = header.counter.map(|trips| {
                let trips = trips.as_basic_value();
                let due = emit.compare_with(IntPredicate::EQ, emit.and(trips, emit.int(32, TRIPS_PER_POLL - 1)), 0);
                emit.when(due, || emit.when(self.at.stream_has_fault(true), || self.end_thread()));
                emit.add(trips, emit.int(32, 1))
            });
            self.close_loop(&header, trips);
            emit.jump(header.block);
        }
        if next.is_none() {
            self.close_join();
        }
        Ok(())
    }

    pub(super) fn counted_loop(&mut self, node: Value, range: [Value; 3], body: Block, next: Option<Next>) -> Outcome {
        let emit = self.emit;
        let [start, stop, step] = range.map(|bound| self.real(bound));
        let after = next.unwrap_or_else(|| self.open_join(self.flow.contents[body].sets.clone()));
        // Inverting the bits reverses the order, so that one comparison serves both directions.
        let flip = emit.ashr(step, emit.int_like(step, i64::from(bits(step)) - 1));
        let precedes = |a, b| match constant(flip) {
            Some(0) => emit.compare(IntPredicate::SLT, a, b),
            Some(_) => emit.compare(IntPredicate::SGT, a, b),
            None => emit.compare(IntPredicate::SLT, emit.xor(a, flip), emit.xor(b, flip)),
        };
        // The last trip is the one from `stop - step` on, or the first if that overflows. So the counter never does.
        let last = (!matches!(constant(step), Some(1 | -1))).then(|| {
            let last = emit.sub(stop, step);
            emit.select(precedes(last, stop), last, start)
        });
        let entry = emit.block();
        self.go_unless(precedes(start, stop), entry, after);
        emit.enter(entry);

        let header = self.open_loop(body, Some(start));
        let counter = header.counter.map_or(start, PhiValue::as_basic_value);
        self.values[self.function[body].params[0]] = Some(Val::Real(counter));
        if self.loop_body(body, after)? {
            let following = emit.add_exact(counter, step);
            let again = last.map_or_else(|| precedes(following, stop), |last| precedes(counter, last));
            self.close_loop(&header, Some(following));
            let latch = emit.current_block();
            self.go_unless(again, header.block, after);
            // A loop that does no work looks for a fault that a hoisted test has foreseen. Copies only slow the compiler.
            let unrolling =
                if self.flow.contents[body].works { self.target.unrolling(node) } else { Some(Unrolling::None) };
            unrolling.inspect(|&unrolling| emit.set_unrolling(latch, unrolling));
        }
        if next.is_none() {
            self.close_join();
        }
        Ok(())
    }

    fn open_loop(&mut self, body: Block, counter: Option<Ll<'ctx>>) -> Header<'ctx> {
        let emit = self.emit;
        let (before, block) = (emit.current_block(), emit.block());
        emit.jump(block);
        emit.enter(block);
        let phi = |start: Ll<'ctx>| emit.phi(start.get_type(), &[(start, before)]);
        let mut header = Header { block, counter: counter.map(phi), slots: Vec::new() };
        for &slot in self.flow.contents[body].sets.iter().filter(|&&slot| !self.variables.holds(slot)) {
            let phis: Vec<_> = self.slot_leaves(slot, &self.slots[slot]).iter().copied().map(phi).collect();
            self.slots[slot] = Some(phis.iter().map(|phi| phi.as_basic_value()).collect());
            header.slots.push((slot, phis));
        }
        header
    }

    /// Lowers one trip. Returns whether its end is reached, and goes on there if so.
    fn loop_body(&mut self, body: Block, after: Next) -> Outcome<bool> {
        let origin = self.at.origin;
        let end = self.open_join(self.flow.contents[body].sets.clone());
        self.flow.exits[body] = Some([after, end]);
        self.block(body, end)?;
        let reached = self.close_join();
        self.locate(origin);
        let (Contents { sets, observes, .. }, counter) =
            (&self.flow.contents[body], self.function[body].params.first());
        // The sanitizer must also get past a loop that waits on a plain load, to find the write that it races with.
        if reached && (*observes && self.cx.program.effects().polls || self.cx.settings.sanitize && counter.is_none()) {
            let slots = sets.iter().flat_map(|&slot| self.slots[slot].as_deref().unwrap_or_default()).copied();
            self.target.pause(&self.at, &slots.chain(counter.map(|&counter| self.real(counter))).collect::<Vec<_>>());
        }
        Ok(reached)
    }

    /// Gives the header's phis their values for the edge that is about to leave the current block.
    fn close_loop(&self, header: &Header<'ctx>, counter: Option<Ll<'ctx>>) {
        let end = self.emit.current_block();
        header.counter.iter().zip(counter).for_each(|(phi, counter)| phi.add_incoming(&[(&counter, end)]));
        for (slot, phis) in &header.slots {
            let leaves = self.slot_leaves(*slot, &self.slots[*slot]);
            phis.iter().zip(&*leaves).for_each(|(phi, leaf)| phi.add_incoming(&[(leaf, end)]));
        }
    }

    pub(super) fn break_out(&mut self, block: Block) {
        self.go(self.flow.exits[block].expect("the block is open")[0]);
    }

    pub(super) fn continue_loop(&mut self, block: Block) {
        self.go(self.flow.exits[block].expect("the block is open")[1]);
    }

    pub(super) fn return_leaves(&self, leaves: &[Ll<'ctx>]) {
        if self.is_kernel() {
            self.target.finish(&self.at);
        }
        self.emit.ret(leaves);
    }

    fn go(&mut self, next: Next) {
        match self.edge(next) {
            Some(block) => self.emit.jump(block),
            None => self.return_leaves(&zeros(self.emit, &self.function.result)),
        }
    }

    /// Ends the current block with a branch to `block` if `condition` holds, and to `next` otherwise.
    fn go_unless(&mut self, condition: Ll<'ctx>, block: BasicBlock<'ctx>, next: Next) {
        let joined = self.edge(next);
        let otherwise = joined.unwrap_or_else(|| self.emit.block());
        self.emit.branch(condition, block, otherwise);
        if joined.is_none() {
            self.emit.enter(otherwise);
            self.go(next);
        }
    }

    /// If `next` is a join: notes an edge to it from the current block, and gives the block to branch to.
    fn edge(&mut self, next: Next) -> Option<BasicBlock<'ctx>> {
        let Next::Join(index) = next else { return None };
        let join = &mut self.flow.joins[index];
        join.edges.push((self.emit.current_block(), join.slots.iter().map(|&slot| self.slots[slot].clone()).collect()));
        Some(join.block)
    }

    fn open_join(&mut self, slots: Rc<[Slot]>) -> Next {
        self.flow.joins.push(Join { block: self.emit.block(), slots, edges: Vec::new() });
        Next::Join(self.flow.joins.len() - 1)
    }

    /// Goes on at the innermost join, if any edge reaches it.
    fn close_join(&mut self) -> bool {
        let emit = self.emit;
        let Join { block, slots, edges } = self.flow.joins.pop().expect("a join is open");
        if edges.is_empty() {
            // SAFETY: nothing refers to the block, and this was its only handle.
            unsafe { block.delete() }.expect("the block is in a function");
            return false;
        }
        emit.enter(block);
        for (index, &slot) in slots.iter().enumerate() {
            let first = &edges[0].1[index];
            if edges.iter().all(|(_, leaves)| leaves[index] == *first) {
                self.slots[slot] = first.clone();
                continue;
            }
            let arriving: Vec<_> = edges.iter().map(|(_, leaves)| self.slot_leaves(slot, &leaves[index])).collect();
            let merge = |(leaf, &first): (usize, &Ll<'ctx>)| {
                let incoming: Vec<_> = arriving.iter().zip(&edges).map(|(all, edge)| (all[leaf], edge.0)).collect();
                let same = incoming.iter().all(|(value, _)| *value == first);
                if same { first } else { emit.phi(first.get_type(), &incoming).as_basic_value() }
            };
            self.slots[slot] = Some(arriving[0].iter().enumerate().map(merge).collect());
        }
        true
    }

    pub(super) fn slot_leaves(&self, slot: Slot, leaves: &Leaves<'ctx>) -> Rc<[Ll<'ctx>]> {
        leaves.clone().unwrap_or_else(|| zeros(self.emit, &self.function[slot].ty).into())
    }
}
