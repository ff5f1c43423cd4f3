//! The schedules for scans. Each reads and writes every element once.
//!
//! A long row is cut into tiles. A tile needs the total of all tiles before it, and takes it from a fixed tree with 32
//! branches at each level: every tile publishes its own total, and the last tile under a node publishes the node's.
//! Decoupled look-back (Merrill and Garland) instead takes whichever prefix happens to be ready, so its float results
//! differ from run to run. Here they do not, and no tile waits on a chain longer than the tree is deep.

use super::items::{Inputs, Item, Row};
use super::{Exchange, Kernel, element, shared_array, shuffle, word_count};
use crate::arrays::Pass;
use crate::arrays::plan::{Reach, Step, Teams, WARP};
use crate::{
    AtomicOp, BinaryOp, Builder, CacheHint, CompareOp, Op, Place, Register, Scalar, Slot, ThreadOp, Value, WarpOp,
};

/// Enough levels for the tiles of any array, and one fewer for those of any that 32 bits can index.
const LEVELS: u32 = 6;
/// How far ahead a block prefetches. Much further, and the lines leave the cache before their turn.
const TILES_AHEAD: i64 = 64;
const CACHE_LINE: i64 = 128;

const OWN_ROWS: Teams = Teams { reach: Reach::Thread, lanes: None, columns: false, split: false, held: false };

/// The part of a row that a warp has scanned.
struct Stretch {
    /// The index of the first element of each of this lane's items.
    starts: Vec<Value>,
    /// Whether all of the warp's items are whole.
    whole: Value,
    /// For each element of each item, the running value from the start of the stretch.
    running: Vec<Vec<Value>>,
    total: Value,
}

impl Kernel<'_> {
    pub(super) fn serial_scan(&self, builder: &mut Builder) {
        let (stage, pass) = (&self.stages[0], self.scanning());
        self.for_each_seat(builder, OWN_ROWS, |builder, seat| {
            let (row, identity) = (self.row(builder, seat.row), self.identity(builder, pass));
            let running: Vec<_> = row.values.iter().map(|_| builder.variable(identity)).collect();
            let [zero, step] = [0, stage.inner.walk.unroll].map(|number| self.number(builder, number));
            let end = builder.select(seat.team.valid, self.length(), zero);
            builder.for_range(zero, end, step, |builder, first| {
                let mut items = Vec::new();
                for nth in 0..stage.inner.walk.unroll {
                    let index = builder.plus(first, nth.into());
                    let mut item = self.nearest(builder, &row, index, 1);
                    if nth == 0 {
                        let valid = builder.bool(true);
                        item = self.item(builder, stage, &row, &[first], 1, valid);
                    }
                    items.push((self.load_all(builder, stage, &item), item));
                }
                for (inputs, item) in items {
                    builder.when(item.valid, |builder| {
                        let mut values = self.elements(builder, &row, &inputs, item.length);
                        for (value, &slot) in values.iter_mut().zip(&running) {
                            let before = builder.get(slot);
                            *value = self.combine(builder, pass, before, *value);
                            builder.set(slot, *value);
                        }
                        self.store_running(builder, &item, &values);
                    });
                }
            });
        });
    }

    pub(super) fn warp_scan(&self, builder: &mut Builder) {
        self.for_each_seat(builder, OWN_ROWS, |builder, seat| {
            let (row, identity) = (self.row(builder, seat.row), self.identity(builder, self.scanning()));
            let carry = builder.variable(identity);
            let [zero, step] = [0, self.stretch_length()].map(|number| self.number(builder, number));
            let end = builder.select(seat.team.valid, self.length(), zero);
            builder.for_range(zero, end, step, |builder, start| {
                let (stretch, before) = (self.scan_stretch(builder, &row, start), builder.get(carry));
                self.store_stretch(builder, &row, &stretch, before);
                let after = self.combine(builder, self.scanning(), before, stretch.total);
                builder.set(carry, after);
            });
        });
    }

    pub(super) fn chained_scan(&self, builder: &mut Builder) {
        let (pass, tiles, warps) = (self.scanning(), &self.team().groups, self.plan.block / WARP);
        let chained = builder.compare_with(CompareOp::Gt, tiles.value, 1);
        let ticket = self.take_ticket(builder, chained);
        let (row_number, tile) = tiles.divide(builder, ticket);
        let (row, thread) = (self.row(builder, row_number), self.thread(builder));
        let (warp, lane) = (builder.binary_with(BinaryOp::Shr, thread, WARP.ilog2().into()), self.lane(builder));
        let first_warp = builder.times(tile, warps.into());
        let nth = builder.add(first_warp, warp);
        let start = builder.times(nth, self.stretch_length().into());
        self.prefetch(builder, &row, tile);
        let stretch = self.scan_stretch(builder, &row, start);

        let (exchange, ty) = (Exchange::new(self, builder, warps + LEVELS), builder.ty(stretch.total).clone());
        let (leads, is_first_warp, identity) = (builder.is(lane, 0), builder.is(warp, 0), self.identity(builder, pass));
        builder.when(leads, |builder| exchange.write(builder, warp, stretch.total));
        self.barrier(builder);
        // The first warp turns the warps' totals into the value before each warp.
        let total = builder.variable(identity);
        builder.when(is_first_warp, |builder| {
            let has_warp = builder.compare_with(CompareOp::Lt, lane, warps.into());
            builder.when(has_warp, |builder| {
                let own = exchange.read(builder, lane, &ty);
                builder.set(total, own);
            });
            let own = builder.get(total);
            let (before, all) = self.scan_lanes(builder, own);
            builder.when(has_warp, |builder| exchange.write(builder, lane, before));
            builder.set(total, all);
        });
        // Each level of the tree has a warp, so that all are waited for at once.
        let levels = if self.plan.wide { LEVELS } else { LEVELS - 1 };
        let has_level = builder.compare_with(CompareOp::Lt, warp, levels.into());
        builder.when(has_level, |builder| {
            let elders = builder.variable(identity);
            builder.when(chained, |builder| {
                let total = builder.get(total);
                self.look_back(builder, [row_number, tile, warp], total, elders);
            });
            let (at, elders) = (builder.plus(warp, warps.into()), builder.get(elders));
            builder.when(leads, |builder| exchange.write(builder, at, elders));
        });
        self.barrier(builder);
        let mut before = exchange.read(builder, warp, &ty);
        for level in 0..levels {
            let at = self.number(builder, warps + level);
            let elders = exchange.read(builder, at, &ty);
            before = self.combine(builder, pass, elders, before);
        }
        self.store_stretch(builder, &row, &stretch, before);
    }

    /// Has the inputs of a later tile brought into the cache. A tile waits for the slowest load of all the tiles before
    /// it, and loads that hit the cache differ little.
    fn prefetch(&self, builder: &mut Builder, row: &Row, tile: Value) {
        let (length, thread) = (i64::from(self.stretch_length() * self.plan.block / WARP), self.thread(builder));
        let [tile, thread, end] = [tile, thread, self.length()].map(|value| builder.cast(value, Scalar::I64));
        let later = builder.plus(tile, TILES_AHEAD);
        let first = builder.times(later, length);
        for nth in self.input_operands(&self.stages[0]) {
            let operand = &self.operands[nth];
            let Some(base) = operand.base.filter(|_| matches!(operand.access.step, Step::Packed | Step::Unit)) else {
                continue;
            };
            let spacing = if builder.view_type(base).soa { continue } else { (CACHE_LINE / operand.size).max(1) };
            for start in (0..length).step_by(spacing as usize * self.plan.block as usize) {
                let own = builder.times(thread, spacing);
                let within = builder.plus(own, start);
                let index = builder.add(first, within);
                let (in_tile, in_row) = (builder.compare_with(CompareOp::Lt, within, length), builder.less(index, end));
                let exists = builder.and(in_tile, in_row);
                builder.when(exists, |builder| {
                    let offset = builder.times(index, operand.size);
                    let offset = builder.add(row.offsets[nth], offset);
                    let (address, offset) =
                        (builder.push(Op::Address(base), Scalar::U64.into()), builder.cast(offset, Scalar::U64));
                    let address = builder.add(address, offset);
                    builder.effect(Op::Thread(ThreadOp::Prefetch(address)));
                });
            }
        }
    }

    /// The block's number in the order in which blocks started, so that those it waits for are running.
    fn take_ticket(&self, builder: &mut Builder, chained: Value) -> Value {
        let block = self.register(builder, Register::BlockIdx(0));
        let ticket = builder.variable(block);
        builder.when(chained, |builder| {
            let (thread, zero) = (self.thread(builder), builder.int(0));
            let (array, is_first) = (shared_array(builder, 1, Scalar::U32, 1), builder.is(thread, 0));
            let shared = element(builder, array, zero);
            builder.when(is_first, |builder| {
                let (counter, one) =
                    (builder.nth(self.team().zeroed, zero, Scalar::U32), builder.number(Scalar::U32, 1));
                let taken = builder.atomic(AtomicOp::Add, counter, one);
                builder.store(shared.clone(), taken);
            });
            self.barrier(builder);
            let taken = builder.load(shared, CacheHint::None);
            let taken = builder.cast(taken, self.index);
            builder.set(ticket, taken);
        });
        builder.get(ticket)
    }

    /// Sets `result` to the total of the elder siblings of a tile's ancestor on one level of the tree. On the lowest
    /// level it also publishes the tile's `total`, and those of the nodes that end with it. A whole warp runs this.
    fn look_back(&self, builder: &mut Builder, [row, tile, own_level]: [Value; 3], total: Value, result: Slot) {
        let (pass, tiles, lane) = (self.scanning(), self.team().groups.value, self.lane(builder));
        let (identity, is_lowest, leads) =
            (self.identity(builder, pass), builder.is(own_level, 0), builder.is(lane, 0));
        let on_level = |builder: &mut Builder, position: Value, level: Value| {
            let bits = builder.times(level, WARP.ilog2().into());
            builder.binary(BinaryOp::Shr, position, bits)
        };
        let entries = builder.times(tiles, 2);
        let mut first = builder.mul(row, entries);
        for below in 0..LEVELS - 1 {
            let [below, zero] = [below, 0].map(|number| self.number(builder, number));
            let (size, is_below) = (on_level(builder, tiles, below), builder.less(below, own_level));
            let size = builder.select(is_below, size, zero);
            first = builder.add(first, size);
        }
        let state = [own_level, first, total].map(|value| builder.variable(value));
        builder.repeat(|builder, stop_if| {
            let [level, start, subtotal] = state.map(|slot| builder.get(slot));
            let node = on_level(builder, tile, level);
            let (entry, publishes) = (builder.add(start, node), builder.and(leads, is_lowest));
            builder.when(publishes, |builder| self.publish(builder, entry, subtotal));

            let elders = builder.binary_with(BinaryOp::And, node, (WARP - 1).into());
            let (is_youngest, is_own) = (builder.is(elders, (WARP - 1).into()), builder.equal(level, own_level));
            let completes = builder.and(is_youngest, is_lowest);
            let needed = builder.or(completes, is_own);
            let needless = builder.not(needed);
            stop_if(builder, needless);
            let (sibling, has_elder) = (builder.variable(identity), builder.less(lane, elders));
            builder.when(has_elder, |builder| {
                let eldest = builder.sub(entry, elders);
                let entry = builder.add(eldest, lane);
                let value = self.wait_for(builder, entry, identity);
                builder.set(sibling, value);
            });
            let sibling = builder.get(sibling);
            let (_, siblings) = self.scan_lanes(builder, sibling);
            builder.when(is_own, |builder| builder.set(result, siblings));
            let done = builder.not(completes);
            stop_if(builder, done);

            let size = on_level(builder, tiles, level);
            let next =
                [builder.plus(level, 1), builder.add(start, size), self.combine(builder, pass, siblings, subtotal)];
            state.into_iter().zip(next).for_each(|(slot, value)| builder.set(slot, value));
        });
    }

    /// One word of an entry of the tree. It holds 32 bits of the value and a mark, so that no fence is needed.
    fn entry_word(&self, builder: &mut Builder, entry: Value, word: usize, words: usize) -> Place {
        let entry = builder.cast(entry, Scalar::I64);
        let first = builder.times(entry, words as i64);
        let index = builder.plus(first, 1 + word as i64);
        builder.nth(self.team().zeroed, index, Scalar::U64)
    }

    fn publish(&self, builder: &mut Builder, entry: Value, value: Value) {
        let words = builder.words_of(value);
        for (index, &word) in words.iter().enumerate() {
            let (place, word) = (self.entry_word(builder, entry, index, words.len()), builder.cast(word, Scalar::U64));
            let value = builder.binary_with(BinaryOp::Or, word, 1 << 32);
            builder.effect(Op::Store { place, value, hint: CacheHint::Volatile });
        }
    }

    /// The value of an entry, which has the type of `like`.
    fn wait_for(&self, builder: &mut Builder, entry: Value, like: Value) -> Value {
        let (ty, result) = (builder.ty(like).clone(), builder.variable(like));
        builder.repeat(|builder, stop_if| {
            let (mut ready, mut words) = (builder.bool(true), Vec::new());
            for word in 0..word_count(&ty) {
                let place = self.entry_word(builder, entry, word, word_count(&ty));
                let marked = builder.load(place, CacheHint::Volatile);
                let is_marked = builder.compare_with(CompareOp::Ge, marked, 1 << 32);
                ready = builder.and(ready, is_marked);
                words.push(builder.cast(marked, Scalar::U32));
            }
            let value = builder.with_words(&ty, &words);
            builder.set(result, value);
            stop_if(builder, ready);
        });
        builder.get(result)
    }

    /// Loads and scans the elements from `start` on. Those past the end of the row affect nothing that is stored.
    fn scan_stretch(&self, builder: &mut Builder, row: &Row, start: Value) -> Stretch {
        let (stage, pass, lane) = (&self.stages[0], self.scanning(), self.lane(builder));
        let walk = stage.inner.walk;
        let own = builder.times(lane, walk.vector.into());
        let own = builder.add(start, own);
        let spacing = i64::from(WARP) * i64::from(walk.vector);
        let starts: Vec<_> = (0..walk.unroll).map(|nth| builder.plus(own, spacing * i64::from(nth))).collect();
        let end = builder.plus(start, self.stretch_length().into());
        let whole = builder.compare(CompareOp::Le, end, self.length());

        let mut total = self.identity(builder, pass);
        let mut running = Vec::new();
        for (inputs, &start) in self.load_stretch(builder, row, &starts, whole).iter().zip(&starts) {
            let mut values = self.elements(builder, row, inputs, walk.vector.into());
            for nth in 0..values.len() {
                if pass.faults {
                    let (index, identity) = (builder.plus(start, nth as i64), self.identity(builder, pass));
                    let valid = builder.less(index, self.length());
                    values[nth] = builder.select(valid, values[nth], identity);
                }
                if nth > 0 {
                    values[nth] = self.combine(builder, pass, values[nth - 1], values[nth]);
                }
            }
            let (mut before, mut sum) = self.scan_lanes(builder, values[values.len() - 1]);
            if !running.is_empty() {
                [before, sum] = [before, sum].map(|value| self.combine(builder, pass, total, value));
            }
            total = sum;
            running.push(values.into_iter().map(|value| self.combine(builder, pass, before, value)).collect());
        }
        Stretch { starts, whole, running, total }
    }

    fn load_stretch(&self, builder: &mut Builder, row: &Row, starts: &[Value], whole: Value) -> Vec<Inputs> {
        let stage = &self.stages[0];
        let (vector, valid) = (usize::from(stage.inner.walk.vector), builder.bool(true));
        if !stage.inner.walk.edges {
            let load = |&start: &Value| {
                let item = self.nearest(builder, row, start, vector);
                self.load_all(builder, stage, &item)
            };
            return starts.iter().map(load).collect();
        }
        let operands = || self.input_operands(stage).flat_map(|operand| std::iter::repeat_n(operand, vector));
        let ty = |builder: &Builder, operand: usize| {
            self.operands[operand].base.map_or(crate::Type::INDEX, |base| builder.view_type(base).item())
        };
        let slots = starts.iter().map(|_| operands().map(|operand| builder.temporary(ty(builder, operand))).collect());
        let slots: Vec<Vec<_>> = slots.collect();
        let load_whole = |builder: &mut Builder| {
            for (&start, slots) in starts.iter().zip(&slots) {
                let item = self.item(builder, stage, row, &[start], vector, valid);
                let values = self.load_all(builder, stage, &item).concat();
                slots.iter().zip(values).for_each(|(&slot, value)| builder.set(slot, value));
            }
        };
        builder.branch(whole, load_whole, |builder| {
            for (&start, slots) in starts.iter().zip(&slots) {
                for nth in 0..vector {
                    let index = builder.plus(start, nth as i64);
                    let item = self.nearest(builder, row, index, 1);
                    let values = self.load_all(builder, stage, &item).concat();
                    slots
                        .iter()
                        .skip(nth)
                        .step_by(vector)
                        .zip(values)
                        .for_each(|(&slot, value)| builder.set(slot, value));
                }
            }
        });
        let get = |builder: &mut Builder, slots: &[_]| slots.iter().map(|&slot| builder.get(slot)).collect();
        slots.iter().map(|slots| slots.chunks(vector).map(|slots| get(builder, slots)).collect()).collect()
    }

    fn store_stretch(&self, builder: &mut Builder, row: &Row, stretch: &Stretch, before: Value) {
        let (stage, valid) = (&self.stages[0], builder.bool(true));
        let items = || stretch.starts.iter().copied().zip(&stretch.running);
        let complete = |builder: &mut Builder, value| self.combine(builder, self.scanning(), before, value);
        let edges = stage.inner.walk.edges;
        let store_whole = |builder: &mut Builder| {
            for (start, values) in items() {
                let exists = if edges { valid } else { builder.less(start, self.length()) };
                builder.when(exists, |builder| {
                    let item = self.item(builder, stage, row, &[start], values.len(), valid);
                    let values: Vec<_> = values.iter().map(|&value| complete(builder, value)).collect();
                    self.store_running(builder, &item, &values);
                });
            }
        };
        if !edges {
            return store_whole(builder);
        }
        builder.branch(stretch.whole, store_whole, |builder| {
            for (start, values) in items() {
                for (nth, &value) in values.iter().enumerate() {
                    let index = builder.plus(start, nth as i64);
                    let inside = builder.less(index, self.length());
                    builder.when(inside, |builder| {
                        let (item, value) =
                            (self.item(builder, stage, row, &[index], 1, valid), complete(builder, value));
                        self.store_running(builder, &item, &[value]);
                    });
                }
            }
        });
    }

    /// The combination of the values of the lanes before this one, and that of all lanes.
    fn scan_lanes(&self, builder: &mut Builder, value: Value) -> (Value, Value) {
        let (pass, lane, running) = (self.scanning(), self.lane(builder), builder.variable(value));
        for bit in 0..WARP.ilog2() {
            let (own, distance) = (builder.get(running), self.number(builder, 1 << bit));
            let earlier = shuffle(builder, WarpOp::ShuffleUp, own, distance);
            let exists = builder.compare(CompareOp::Ge, lane, distance);
            builder.when(exists, |builder| {
                let sum = self.combine(builder, pass, earlier, own);
                builder.set(running, sum);
            });
        }
        let [one, last] = [1, WARP - 1].map(|number| self.number(builder, number));
        let (running, identity, is_first) = (builder.get(running), self.identity(builder, pass), builder.is(lane, 0));
        let before = shuffle(builder, WarpOp::ShuffleUp, running, one);
        (builder.select(is_first, identity, before), shuffle(builder, WarpOp::ShuffleIndex, running, last))
    }

    /// The `length` elements from `index` on, or the row's last ones if they would pass its end.
    fn nearest(&self, builder: &mut Builder, row: &Row, index: Value, length: usize) -> Item {
        let (valid, last) = (builder.less(index, self.length()), builder.plus(self.length(), -(length as i64)));
        let index = builder.min(index, last);
        self.item(builder, &self.stages[0], row, &[index], length, valid)
    }

    fn elements(&self, builder: &mut Builder, row: &Row, inputs: &Inputs, length: usize) -> Vec<Value> {
        let results = self.compute(builder, &self.stages[0], row, inputs, length);
        results.into_iter().map(|result| builder.extract(result, 0)).collect()
    }

    fn store_running(&self, builder: &mut Builder, item: &Item, values: &[Value]) {
        let finish = self.scanning().scan.expect("the pass is a scan");
        let results: Vec<_> = values.iter().map(|&value| self.call(builder, finish, &[value])).collect();
        self.store(builder, &self.stages[0], item, &results);
    }

    fn scanning(&self) -> &Pass {
        &self.nest.passes[0]
    }

    fn length(&self) -> Value {
        self.stages[0].inner.axes[0].extent
    }

    fn stretch_length(&self) -> u32 {
        let walk = self.stages[0].inner.walk;
        WARP * u32::from(walk.vector) * u32::from(walk.unroll)
    }

    fn lane(&self, builder: &mut Builder) -> Value {
        let thread = self.thread(builder);
        builder.binary_with(BinaryOp::And, thread, (WARP - 1).into())
    }
}
