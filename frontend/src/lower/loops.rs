//! Serial loops, `break` and `continue`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use gridlet_ir::{Block, Op, Type, scalar};
use gridlet_syntax::ast::{ExprId, StmtId, StmtKind};

use super::Lowerer;
use super::iterate::Sequence;
use crate::error::{Stop, Typed};
use crate::flow::{Point, State};
use crate::names::{self, Var};
use crate::ty::Kind;
use crate::value::Val;
use crate::webs::Site;

/// What a copy of an unrolled loop's body costs by itself. Nested loops multiply, and this refuses them early.
const UNROLLED_TRIP_WORK: usize = 50;

/// The most trips of a `range` that is unrolled to make its counter a constant. It is as many as an array has axes.
const MOST_UNROLLED_TRIPS: u128 = gridlet_ir::MAX_RANK as u128;

/// A loop that is being lowered.
pub struct Frame {
    /// The block that `break` leaves, and what `continue` does.
    exit: Block,
    next: Op,
    breaks: Point,
    continues: Point,
    pub parallel: bool,
}

/// The parts of a `for` statement.
#[derive(Clone, Copy)]
pub struct ForLoop<'a> {
    pub id: StmtId,
    pub target: ExprId,
    pub iterable: ExprId,
    pub body: &'a [StmtId],
    pub otherwise: &'a [StmtId],
}

impl<'a> Lowerer<'a> {
    pub(super) fn as_for_loop(&self, id: StmtId) -> Option<ForLoop<'a>> {
        let StmtKind::For { target, iterable, ref body, ref otherwise } = self.ast.stmts[id].kind else { return None };
        Some(ForLoop { id, target, iterable, body, otherwise })
    }

    pub(super) fn while_loop(&mut self, id: StmtId, condition: ExprId, body: &[StmtId], otherwise: &[StmtId]) {
        let scope = self.open_scope(!otherwise.is_empty());
        let heads = self.open_heads(id);
        let block = self.b.open_block(&[]);
        self.mark();
        let holds = self.recover(|this| this.condition(condition));
        let constant = holds.as_ref().and_then(Val::as_integer);
        let ended = self.vars.point.clone().filter(|_| constant != Some(1));
        let fails = self.not(&holds.unwrap_or(Val::bool(true)));
        let fails = self.node(&fails);
        self.b.when(fails, |b| b.effect(Op::Break(block)));
        if constant == Some(0) {
            self.vars.point = None;
        }
        let breaks = self.trip(body, scope.unwrap_or(block), Op::Continue(block), false);
        self.close_heads(heads);
        self.b.close_block(None);
        self.b.effect(Op::Loop(block));
        self.end_loop(ended, otherwise, scope, breaks);
    }

    pub(super) fn for_loop(&mut self, id: StmtId) -> Typed<()> {
        let lp = self.as_for_loop(id).ok_or_else(Stop::default)?;
        let iterable = self.recover(|this| this.expr(lp.iterable));
        if let Some(range) = iterable.as_ref().filter(|value| value.ty.kind() == Some(&Kind::Range { parallel: true }))
            && !self.in_thread()
        {
            return self.parallel_loop(lp, range);
        }
        let range = self.ast.exprs[lp.iterable].range;
        let sequence = iterable.and_then(|value| self.at(range, |this| this.recover(|this| this.sequence(&value))));
        let counters = sequence.as_ref().and_then(few_items).filter(|_| !self.file.prelude);
        match (sequence, counters) {
            (Some(Sequence::Unrolled(items)), _) => self.unrolled_loop(lp, &items),
            (_, Some(counters)) if self.vars.unrolled.contains(id) => self.unrolled_loop(lp, &counters),
            (sequence, counters) => {
                self.counted_loop(lp, sequence.as_ref())?;
                let counter = self.last_name(lp.target).and_then(|name| self.vars.find(name));
                if counters.is_some() && counter.is_some_and(|var| self.vars.wanted_as_constants.contains(var)) {
                    self.vars.unrolled.insert(id);
                }
                Ok(())
            }
        }
    }

    /// With no sequence, which could not be typed, the body is still searched for errors of its own.
    fn counted_loop(&mut self, lp: ForLoop<'_>, sequence: Option<&Sequence>) -> Typed<()> {
        let [start, stop, step] = match sequence {
            Some(sequence) => self.bounds(sequence)?,
            None => [0, 0, 1].map(Val::int),
        }
        .map(|bound| self.node(&bound));
        let scope = self.open_scope(!lp.otherwise.is_empty());
        let heads = self.open_heads(lp.id);
        let ended = self.vars.point.clone();
        let body = self.b.open_block(&[Type::INDEX]);
        let counter = self.int_value(self.b[body].params[0]);
        let assigned = self.recover(|this| {
            let item = this.item_at(sequence.ok_or_else(Stop::default)?, &counter)?;
            this.assign(lp.target, &item)
        });
        if assigned.is_none() {
            self.poison_bindings(lp.id);
        }
        let breaks = self.trip(lp.body, scope.unwrap_or(body), Op::Continue(body), false);
        self.close_heads(heads);
        self.b.close_block(None);
        self.b.effect(Op::For { start, stop, step, body });
        self.end_loop(ended, lp.otherwise, scope, breaks);
        Ok(())
    }

    /// A tuple's items may differ in type, so the body is lowered once for each.
    fn unrolled_loop(&mut self, lp: ForLoop<'_>, items: &[Val]) -> Typed<()> {
        let (outer, mut breaks) = (self.vars.copy, None);
        let (leaves, skips) = self.exits_in(lp.body);
        let scope = self.open_scope(leaves);
        for (index, item) in items.iter().enumerate() {
            if self.vars.point.is_none() || self.typer.spend(UNROLLED_TRIP_WORK, self.span()).is_err() {
                break;
            }
            self.vars.copy = BuildHasherDefault::<DefaultHasher>::default().hash_one((outer, index));
            let trip = self.open_scope(skips);
            if index > 0 {
                self.mark();
            }
            if self.recover(|this| this.assign(lp.target, item)).is_none() {
                self.poison_bindings(lp.id);
            }
            let here = self.b.current_block();
            let left = self.trip(lp.body, scope.unwrap_or(here), Op::Break(here), false);
            breaks = self.vars.flow.meet(breaks, left);
            self.close_scope(trip);
        }
        self.vars.copy = outer;
        let ended = self.vars.point.take();
        self.end_loop(ended, lp.otherwise, scope, breaks);
        self.typer.spend(1, self.span())
    }

    /// Whether a loop's body has a `break`, and whether it has a `continue`, of its own.
    fn exits_in(&self, body: &[StmtId]) -> (bool, bool) {
        let (mut pending, mut found) = (body.to_vec(), (false, false));
        while let Some(stmt) = pending.pop() {
            match &self.ast.stmts[stmt].kind {
                StmtKind::Break => found.0 = true,
                StmtKind::Continue => found.1 = true,
                StmtKind::If { then, otherwise, .. } => pending.extend(then.iter().chain(otherwise)),
                StmtKind::While { otherwise, .. } | StmtKind::For { otherwise, .. } => pending.extend(otherwise),
                _ => {}
            }
        }
        found
    }

    /// Lowers a loop's body, and leaves the point at the end of the trip. Gives the point that its `break`s reach.
    pub(super) fn trip(&mut self, body: &[StmtId], exit: Block, next: Op, parallel: bool) -> Point {
        self.loops.push(Frame { exit, next, breaks: None, continues: None, parallel });
        self.statements(body);
        let frame = self.loops.pop()?;
        self.vars.meet(frame.continues);
        frame.breaks
    }

    fn end_loop(&mut self, ended: Point, otherwise: &[StmtId], scope: Option<Block>, breaks: Point) {
        self.vars.point = ended;
        self.statements(otherwise);
        self.close_scope(scope);
        self.vars.meet(breaks);
    }

    fn open_scope(&mut self, needed: bool) -> Option<Block> {
        needed.then(|| self.b.open_block(&[]))
    }

    fn close_scope(&mut self, scope: Option<Block>) {
        if let Some(scope) = scope {
            self.b.close_block(None);
            self.b.effect(Op::Scope(scope));
        }
    }

    /// Makes each variable that the loop assigns stand for its value on entry or from the trip before.
    fn open_heads(&mut self, id: StmtId) -> Vec<(Var, State)> {
        let mut vars = Vec::new();
        names::for_each_binding(self.ast, &[id], &mut |_, name, _| vars.extend(self.vars.find(name)));
        vars.sort_unstable();
        vars.dedup();
        let open = |var| {
            let site = Site { var: Some(var), span: self.span(), copy: !self.vars.copy };
            let (def, entry) = (self.vars.webs.define(site, None, Vec::new()), self.vars.state(var));
            let head = self.vars.flow.open_loop(def, entry);
            self.vars.set_state(var, head);
            (var, head)
        };
        vars.into_iter().map(open).collect()
    }

    fn close_heads(&mut self, heads: Vec<(Var, State)>) {
        for (var, head) in heads.into_iter().filter(|_| self.vars.point.is_some()).collect::<Vec<_>>() {
            let end = self.vars.state(var);
            if let Some(reach) = self.vars.flow.close_loop(head, end, &mut self.vars.webs) {
                self.recover(|this| this.require_serial(var, reach));
            }
        }
    }

    pub(super) fn break_loop(&mut self) -> Typed<()> {
        if self.loops.last().is_some_and(|frame| frame.parallel) {
            return Err(self.error("`break` is not allowed in a `prange` loop, whose trips run in parallel"));
        }
        if let Some(frame) = self.loops.last_mut() {
            frame.breaks = self.vars.flow.meet(frame.breaks.take(), self.vars.point.take());
            self.b.effect(Op::Break(frame.exit));
        }
        Ok(())
    }

    pub(super) fn continue_loop(&mut self) {
        if let Some(frame) = self.loops.last_mut() {
            frame.continues = self.vars.flow.meet(frame.continues.take(), self.vars.point.take());
            self.b.effect(frame.next.clone());
        }
    }
}

/// The items of a constant `range` that is short enough to unroll.
fn few_items(sequence: &Sequence) -> Option<Vec<Val>> {
    let Sequence::Range([start, stop, step]) = sequence else { return None };
    let [start, stop, step] = [start.as_integer()?, stop.as_integer()?, step.as_integer()?];
    let trips = scalar::trips(start, stop, step).filter(|&trips| trips <= MOST_UNROLLED_TRIPS)?;
    Some((0..trips as i128).map(|trip| Val::int((start + trip * step) as i64)).collect())
}
