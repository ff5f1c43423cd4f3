//! Reads the [`Facts`] of a launch from its parameter buffer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gridlet_ir::abi::Facts;
use gridlet_ir::passes::Twins;
use gridlet_ir::{Layout, Scalar, Type};

/// Where the views and sizes lie among a kernel's parameters.
#[derive(Debug, Default)]
pub(crate) struct Views {
    places: Vec<Place>,
    /// The offsets of the `int64`s.
    integers: Vec<usize>,
    /// The offsets of the sizes that [`Twins`] has room for, and how many of them are extents.
    sizes: Vec<usize>,
    extents: usize,
    /// The twins of every launch so far. They are only ever lost, so that sizes which agree by chance cost one compile.
    twins: AtomicU64,
}

#[derive(Debug)]
struct Place {
    /// The parameter that is, or holds, the view.
    param: usize,
    offset: usize,
    rank: usize,
    element_size: u64,
    soa: bool,
    unit_stride: u64,
    /// Its bit of [`Facts::unit_strides`], or 0 if it has none.
    bit: u64,
}

impl Views {
    pub fn of(params: &[Type]) -> Self {
        let (sizes, extents) = Twins::offsets(params);
        let twins = Twins::ALL.kept(&vec![(); sizes.len()], extents).0.into();
        let mut views = Self { sizes, extents, twins, ..Self::default() };
        for (param, (ty, offset)) in params.iter().zip(Layout::of_types(params).offsets).enumerate() {
            views.add(param, ty, offset);
        }
        views
    }

    fn add(&mut self, param: usize, ty: &Type, offset: u64) {
        match ty {
            Type::Scalar(Scalar::I64) => self.integers.push(offset as usize),
            Type::Scalar(_) => {}
            Type::View(view) => {
                let (rank, element_size, soa) = (view.rank(), view.element.size(), view.soa);
                let (offset, unit_stride) = (offset as usize, view.unit_stride());
                let bit = if rank > 0 && self.places.len() < 64 { 1 << self.places.len() } else { 0 };
                self.places.push(Place { param, offset, rank, element_size, soa, unit_stride, bit });
            }
            Type::Tuple(tuple) => {
                let fields = tuple.fields.iter().zip(Layout::of_types(&tuple.fields).offsets);
                fields.for_each(|(field, within)| self.add(param, field, offset + within));
            }
        }
    }

    /// The position of the parameter that holds a view.
    pub fn param_of(&self, view: usize) -> usize {
        self.places[view].param
    }

    /// Looks for no twins but these from now on.
    pub fn expect(&self, twins: Twins) {
        self.twins.store(twins.0, Relaxed);
    }

    /// `allocation` gives a number for each view's allocation.
    #[inline]
    pub fn facts(&self, params: &[u8], narrow_grid: bool, allocation: impl Fn(usize) -> usize) -> Facts {
        let word_at = |&offset: &usize| u64::from_le_bytes(params[offset..].as_chunks().0[0]);
        let mut twins = Twins(self.twins.load(Relaxed));
        if !twins.hold(|position| word_at(&self.sizes[position])) {
            twins = twins.kept(&self.sizes.iter().map(word_at).collect::<Vec<_>>(), self.extents);
            self.expect(twins);
        }
        let (mut unit_strides, mut widest, mut longest) = (0, 0, 0);
        for view in &self.places {
            let words = params[view.offset..].as_chunks::<8>().0;
            // With a constant rank, the loop over the axes is written out.
            let (extent, span, last_stride) = match view.rank {
                1 => view.measure(1, words),
                2 => view.measure(2, words),
                rank => view.measure(rank, words),
            };
            (widest, longest) = (extent.max(widest), span.max(longest));
            unit_strides |= if last_stride == view.unit_stride { view.bit } else { 0 };
        }
        Facts {
            unit_strides,
            narrow_extents: narrow_grid && widest <= Facts::NARROW,
            narrow_offsets: longest < 1 << 31,
            narrow_integers: self.integers.iter().all(|offset| word_at(offset) <= Facts::NARROW),
            disjoint: all_differ(self.places.len(), allocation),
            twins,
        }
    }
}

impl Place {
    /// The view's greatest extent, the bytes that it spans, and its last stride.
    #[inline(always)]
    fn measure(&self, rank: usize, words: &[[u8; 8]]) -> (u64, u64, u64) {
        let word = |at: usize| u64::from_le_bytes(words[at]);
        let (last_stride, mut widest, mut span) = (word(2 * rank), 0, self.element_size);
        for axis in 0..rank {
            let (extent, stride) = (word(1 + axis), word(1 + rank + axis) as i64);
            widest = extent.max(widest);
            span = span.saturating_add(extent.saturating_sub(1).saturating_mul(stride.unsigned_abs()));
        }
        if self.soa {
            span = word(2 * rank + 1).saturating_mul(self.element_size);
        }
        (widest, span, last_stride)
    }
}

#[inline]
fn all_differ(count: usize, number: impl Fn(usize) -> usize) -> bool {
    let mut seen = 0_u128;
    (0..count).all(|index| {
        let own = number(index);
        // A bit for each number's hash saves comparing most pairs.
        let bit = 1 << (own.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57);
        let is_new = seen & bit == 0;
        seen |= bit;
        is_new || (0..index).all(|earlier| number(earlier) != own)
    })
}

/// Whether code that assumes `assumed` may run where `known` hold.
pub(crate) fn implies(known: Facts, assumed: Facts) -> bool {
    assumed.unit_strides & !known.unit_strides == 0
        && known.narrow_extents >= assumed.narrow_extents
        && known.narrow_offsets >= assumed.narrow_offsets
        && known.narrow_integers >= assumed.narrow_integers
        && known.disjoint >= assumed.disjoint
        && known.twins.include(assumed.twins)
}

#[cfg(test)]
mod tests {
    use gridlet_ir::ViewType;
    use gridlet_ir::eval::Packing;

    use super::*;

    /// The facts of a `uint8`, a tuple of a `float32[:]`, and a `float32[:, :]`.
    fn facts(row: [i64; 2], matrix: [i64; 4], allocations: [usize; 2]) -> (Facts, Facts) {
        let view = |rank| Type::from(ViewType::new(Scalar::F32.into(), vec![None; rank]));
        let types = [Scalar::U8.into(), Type::tuple(vec![view(1)]), view(2)];
        let words = [&[1, 4096][..], &row, &[8192], &matrix].concat();
        let mut params = Vec::new();
        Packing::new(&types).pack(words.into_iter().map(|word| word as u64), &mut params);
        let views = Views::of(&types);
        views.expect(Twins::default());
        (views.facts(&params, true, |view| allocations[view]), Facts::contiguous(&types))
    }

    #[test]
    fn integers_are_narrow_from_zero_up_to_2_to_the_30() {
        let views = Views::of(&[Scalar::F64.into(), Type::tuple(vec![Scalar::I64.into()])]);
        let narrow =
            |number: i64| views.facts([-1, number].map(i64::to_le_bytes).as_flattened(), true, |_| 0).narrow_integers;
        assert_eq!([0, 1 << 30, (1 << 30) + 1, -1].map(narrow), [true, true, false, false]);
    }

    #[test]
    fn each_fact_is_lost_when_it_stops_being_true() {
        let (found, usual) = facts([10, 4], [3, 5, 20, 4], [1, 2]);
        assert_eq!(found, usual);
        assert_eq!(facts([0, 4], [3, 0, 0, 4], [1, 2]).0, usual);
        assert_eq!(facts([10, -4], [3, 5, 20, 4], [1, 2]).0, Facts { unit_strides: 0b10, ..usual });
        assert_eq!(facts([10, 4], [5, 3, 4, 20], [1, 2]).0, Facts { unit_strides: 0b01, ..usual });
        assert_eq!(facts([10, 4], [3, 5, 20, 4], [1, 1]).0, Facts { disjoint: false, ..usual });
        assert_eq!(facts([1 << 29, 4], [3, 5, 20, 4], [1, 2]).0, Facts { narrow_offsets: false, ..usual });
        assert_eq!(facts([10, 4], [3, 5, -(1 << 30), 4], [1, 2]).0, Facts { narrow_offsets: false, ..usual });
        assert_eq!(facts([10, 4], [1 << 31, 5, 0, 4], [1, 2]).0, Facts { narrow_extents: false, ..usual });
    }
}
