//! Faults and prints: the device's side of [`gridlet_ir::artifact::channel`].
//!
//! A check is one comparison and one branch. All the checks of a function branch to the same few blocks, whose phis
//! collect the site and its values, since code for each check would double the time to compile. Where a block does
//! nothing but check, its checks share one branch too, and selects pick out the first that failed.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;

use gridlet_ir::artifact::channel::{Control, FAULT_WORDS, Mailbox, PRINT_HEADER_WORDS, RING_WORDS};
use gridlet_ir::artifact::{FaultSite, Text};
use gridlet_ir::{AtomicOp, FaultKind, FenceScope, Message, Register, Scalar, Value};
use inkwell::IntPredicate;
use inkwell::basic_block::BasicBlock;

use super::emit::{Ll, bits};
use super::value::zeros;
use super::{Lowering, Outcome};

/// A value of a message: its type and its leaves.
type Argument<'ctx> = (Scalar, Vec<Ll<'ctx>>);

#[derive(Default)]
pub(super) struct Faults<'ctx> {
    /// The blocks that failed checks go to, by how many words they take and how wide those are.
    blocks: BTreeMap<(usize, u32), FaultBlock<'ctx>>,
    /// Whether nothing would come of going on past a failed check, so that it can share a later one's branch.
    pub can_wait: bool,
    /// The checks that have had no branch yet, each as its condition, and its site and words.
    waiting: Vec<(Ll<'ctx>, Vec<Ll<'ctx>>)>,
}

struct FaultBlock<'ctx> {
    block: BasicBlock<'ctx>,
    /// Where each edge comes from, with its site and then its words.
    edges: Vec<(BasicBlock<'ctx>, Vec<Ll<'ctx>>)>,
}

impl<'ctx> Lowering<'_, 'ctx> {
    pub(super) fn arguments(&self, values: &[Value]) -> Vec<Argument<'ctx>> {
        values.iter().map(|&value| (self.function.scalar_type(value), self.leaves(value))).collect()
    }

    /// Goes on only if `ok`.
    pub(super) fn check(
        &mut self,
        ok: Ll<'ctx>,
        kind: FaultKind,
        message: Arc<Message>,
        args: &[Argument<'ctx>],
    ) -> Outcome {
        if self.faults.can_wait && !self.cx.settings.stop_on_fault {
            let words = self.fault_words(kind, message, args)?;
            self.wait(ok, words);
            return Ok(());
        }
        self.unless(ok, |lowering| lowering.fail(kind, message, args))
    }

    /// Ends the current block with a fault.
    pub(super) fn fail(&mut self, kind: FaultKind, message: Arc<Message>, args: &[Argument<'ctx>]) -> Outcome {
        let words = self.fault_words(kind, message, args)?;
        self.wait(self.emit.int(1, 0), words);
        self.fail_first_waiting();
        Ok(())
    }

    /// Goes on only if the waiting checks pass.
    pub(super) fn settle_checks(&mut self) {
        let emit = self.emit;
        // A condition may be poison once an earlier one is false, which `and` would spread.
        let both = |earlier, later| emit.select(earlier, later, emit.int(1, 0));
        let Some(ok) = self.faults.waiting.iter().map(|&(ok, _)| ok).reduce(both) else { return };
        self.unless(ok, Self::fail_first_waiting);
    }

    /// Branches to the block that `fail` fills and ends, and goes on where `ok` holds.
    fn unless<R>(&mut self, ok: Ll<'ctx>, fail: impl FnOnce(&mut Self) -> R) -> R {
        let emit = self.emit;
        let (passed, failed) = (emit.block(), emit.block());
        emit.branch(ok, passed, failed);
        emit.enter(failed);
        let result = fail(self);
        emit.enter(passed);
        result
    }

    fn wait(&mut self, ok: Ll<'ctx>, words: Vec<Ll<'ctx>>) {
        let is_alike = |other: &[Ll<'ctx>]| other.iter().map(Ll::get_type).eq(words.iter().map(Ll::get_type));
        if self.faults.waiting.last().is_some_and(|(_, other)| !is_alike(other)) {
            self.settle_checks();
        }
        self.faults.waiting.push((ok, words));
    }

    /// Ends the current block with the first fault among the waiting checks, of which one fails.
    fn fail_first_waiting(&mut self) {
        let emit = self.emit;
        if self.cx.settings.stop_on_fault {
            self.claim_fault();
            self.target.stop(&self.at);
        } else {
            // Were the block empty, LLVM would drop it, and copy the words on the path that does not fail.
            emit.assembly("", "", true, &[], &[]);
        }
        let (_, mut words) = self.faults.waiting.pop().expect("a check is waiting");
        while let Some((ok, own)) = self.faults.waiting.pop() {
            words.iter_mut().zip(own).for_each(|(word, own)| *word = emit.select(ok, *word, own));
        }
        emit.jump(self.fault_edge(words));
    }

    /// Makes a site, and gives its number and then its values.
    fn fault_words(
        &mut self,
        kind: FaultKind,
        message: Arc<Message>,
        args: &[Argument<'ctx>],
    ) -> Outcome<Vec<Ll<'ctx>>> {
        let emit = self.emit;
        let text = self.text(message, args, FAULT_WORDS)?;
        let faults = &mut self.kernel.sites.faults;
        faults.push(FaultSite { kind, text, origin: self.at.origin.clone(), function: self.at.function });
        let mut words = vec![emit.int(32, faults.len() as i64)];
        // Values stay in 32 bits where they can, or widening them would cost the path that does not fail.
        let narrow = |(ty, leaves): &Argument<'ctx>| match ty {
            Scalar::I32 => Some(leaves[0]),
            Scalar::I64 => self.narrowed(leaves[0]).filter(|(_, ty)| *ty == Scalar::I32).map(|(value, _)| value),
            _ => None,
        };
        words.extend(args.iter().map(narrow).collect::<Option<Vec<_>>>().unwrap_or_else(|| self.words(args)));
        Ok(words)
    }

    /// Notes an edge from the current block, and gives the block to branch to.
    fn fault_edge(&mut self, words: Vec<Ll<'ctx>>) -> BasicBlock<'ctx> {
        let key = (words.len().max(3), words.last().map_or(32, |&word| bits(word)));
        let shared =
            self.faults.blocks.entry(key).or_insert_with(|| FaultBlock { block: self.emit.block(), edges: Vec::new() });
        shared.edges.push((self.emit.current_block(), words));
        shared.block
    }

    /// Fills in the blocks that the function's checks branch to.
    pub(super) fn finish_faults(&mut self) {
        let emit = self.emit;
        self.locate(&self.function.header.origin);
        while let Some(((count, width), FaultBlock { block, edges })) = self.faults.blocks.pop_first() {
            emit.enter(block);
            let column = |index: usize| {
                let ty = edges.iter().find_map(|(_, words)| words.get(index))?.get_type();
                let word =
                    |words: &[Ll<'ctx>]| words.get(index).copied().unwrap_or(ty.into_int_type().get_undef().into());
                let incoming: Vec<_> = edges.iter().map(|(from, words)| (word(words), *from)).collect();
                Some(emit.phi(ty, &incoming).as_basic_value())
            };
            let mut words: Vec<_> = (0..count).map_while(column).collect();
            words[1..].iter_mut().for_each(|word| *word = emit.resize(*word, 64, true));
            match self.faults.blocks.get_mut(&(count, 64)).filter(|_| width == 32) {
                Some(wide) => {
                    wide.edges.push((block, words));
                    emit.jump(wide.block);
                }
                None => self.report_fault(words[0], &words[1..]),
            }
        }
    }

    /// Ends the thread unless it is the first of its stream to fail.
    fn claim_fault(&self) {
        let flag = self.at.control_field(offset_of!(Control, faulted));
        let earlier = self.update(AtomicOp::Exchange, Scalar::U32, flag, self.emit.int(32, 1));
        self.emit.when(self.emit.compare_with(IntPredicate::NE, earlier, 0), || self.end_thread());
    }

    fn report_fault(&self, site: Ll<'ctx>, words: &[Ll<'ctx>]) {
        let emit = self.emit;
        if !self.cx.settings.stop_on_fault {
            self.claim_fault();
        }
        let mailbox = self.mailbox();
        let write = |offset: usize, values: &[Ll<'ctx>]| {
            let lane = values[0].into_int_value().get_type();
            let ty = if values.len() > 1 { lane.vec_type(values.len() as u32).into() } else { lane.into() };
            emit.store(emit.offset(mailbox, offset as u64), emit.vector(ty, values), 16, false);
        };
        let indices = |register: fn(u8) -> Register, last| {
            let [x, y, z] = [0, 1, 2].map(|axis| self.target.register(&self.at, register(axis)));
            [x, y, z, last]
        };
        for (index, pair) in [&[self.at.path], words].concat().chunks(2).enumerate() {
            write(offset_of!(Mailbox, path) + 16 * index, pair);
        }
        write(offset_of!(Mailbox, thread), &indices(Register::ThreadIdx, self.tag()));
        write(offset_of!(Mailbox, block), &indices(Register::BlockIdx, site));
        self.end_thread();
    }

    pub(super) fn end_thread(&self) {
        self.target.exit(&self.at);
        self.emit.ret(&zeros(self.emit, &self.function.result));
    }

    pub(super) fn print(&mut self, message: Arc<Message>, args: &[Argument<'ctx>]) -> Outcome {
        let emit = self.emit;
        let text = self.text(message, args, RING_WORDS / 2)?;
        let length = emit.int(64, (PRINT_HEADER_WORDS + text.words()) as i64);
        let site = emit.int(64, self.kernel.sites.prints.len() as i64);
        self.kernel.sites.prints.push(text);
        self.target.changed(&self.at, None);

        emit.when(emit.not(self.at.stream_has_fault(true)), || {
            let mailbox = self.mailbox();
            let start =
                self.update(AtomicOp::Add, Scalar::U64, self.at.control_field(offset_of!(Control, reserved)), length);
            let end = emit.add(start, length);
            emit.repeat(end, |_| {
                let consumed = emit.offset(mailbox, offset_of!(Mailbox, consumed) as u64);
                let used = emit.sub(end, emit.load(emit.int_type(64), consumed, 8, true));
                let fits = emit.compare_with(IntPredicate::SLE, used, RING_WORDS as i64);
                // The record is written inside the loop, so that it never waits for other lanes that have no room.
                let write = || {
                    let header = emit.or(emit.shl(emit.resize(self.tag(), 64, false), emit.int(64, 32)), site);
                    self.write_record(mailbox, start, length, [header].into_iter().chain(self.words(args)));
                    fits
                };
                let wait = || {
                    self.target.wait_for_host(&self.at);
                    fits
                };
                (end, emit.choose(fits, write, wait))
            });
        });
        Ok(())
    }

    fn write_record(
        &self,
        mailbox: Ll<'ctx>,
        start: Ll<'ctx>,
        length: Ll<'ctx>,
        words: impl Iterator<Item = Ll<'ctx>>,
    ) {
        let emit = self.emit;
        let ring = emit.offset(mailbox, offset_of!(Mailbox, ring) as u64);
        let write = |index, word| {
            let position = emit.and(emit.add(start, emit.int(64, index)), emit.int(64, RING_WORDS as i64 - 1));
            emit.store(emit.advance(ring, emit.int_type(64), position), word, 8, true);
        };
        (1..).zip(words).for_each(|(index, word)| write(index, word));
        self.target.fence(&self.at, FenceScope::System);
        write(0, length);
    }

    fn text(&self, message: Arc<Message>, args: &[Argument<'ctx>], most_words: usize) -> Outcome<Text> {
        let text = Text { message, types: args.iter().map(|(ty, _)| *ty).collect() };
        match text.words() {
            words if words > most_words => {
                Err(self.error(format!("this message has {words} numbers, and a thread can report {most_words}")))
            }
            _ => Ok(text),
        }
    }

    /// Values as [`gridlet_ir::scalar`] holds them.
    fn words(&self, args: &[Argument<'ctx>]) -> Vec<Ll<'ctx>> {
        let leaves = args.iter().flat_map(|(ty, leaves)| leaves.iter().map(|&leaf| (ty.part().unwrap_or(*ty), leaf)));
        leaves.map(|(ty, leaf)| self.emit.resize(self.bits_of(leaf, ty), 64, ty.is_signed())).collect()
    }

    fn tag(&self) -> Ll<'ctx> {
        self.hidden.tag.expect("a kernel that reports passes its tag on")
    }

    fn mailbox(&self) -> Ll<'ctx> {
        let ty = self.emit.pointer_type(self.target.global_space());
        self.emit.load(ty, self.at.control_field(offset_of!(Control, mailbox)), 8, false)
    }
}
