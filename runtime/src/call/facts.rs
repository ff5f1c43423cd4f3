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
}

impl Views {
    pub fn of(params: &[Type]) -> Self {
        let (sizes, extents) = Twins::offsets(params);
        let mut views = Self { sizes, extents, twins: Twins::ALL.0.into(), ..Self::default() };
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
                self.places.push(Place { param, offset: offset as usize, rank, element_size, soa });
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
        let (mut sizes, before) = ([0; Twins::MOST], Twins(self.twins.load(Relaxed)));
        sizes.iter_mut().zip(&self.sizes).for_each(|(size, offset)| *size = word_at(offset));
        let twins = before.kept(&sizes[..self.sizes.len()], self.extents);
        if twins != before {
            self.expect(twins);
        }
        let mut facts = Facts {
            unit_strides: 0,
            narrow_extents: narrow_grid,
            narrow_offsets: true,
            narrow_integers: self.integers.iter().all(|offset| word_at(offset) <= Facts::NARROW),
            disjoint: true,
            twins,
        };
        let mut seen = [0; 4];
        for (index, view) in self.places.iter().enumerate() {
            let (words, _) = params[view.offset..].as_chunks::<8>();
            let word = |at: usize| u64::from_le_bytes(words[at]);
            let mut span = view.element_size;
            for axis in 1..=view.rank {
                let (extent, stride) = (word(axis), word(view.rank + axis) as i64);
                facts.narrow_extents &= extent <= Facts::NARROW;
                span = span.saturating_add(extent.saturating_sub(1).saturating_mul(stride.unsigned_abs()));
            }
            if view.soa {
                span = word(2 * view.rank + 1).saturating_mul(view.element_size);
            }
            facts.narrow_offsets &= span < 1 << 31;
            if view.rank > 0 && index < 64 && word(2 * view.rank) == if view.soa { 1 } else { view.element_size } {
                facts.unit_strides |= 1 << index;
            }
            // A bit for each allocation's hash saves comparing most pairs.
            let own = allocation(index);
            let hash = own.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
            let (seen, bit) = (&mut seen[hash / 64], 1_u64 << (hash % 64));
            facts.disjoint &= *seen & bit == 0 || (0..index).all(|earlier| allocation(earlier) != own);
            *seen |= bit;
        }
        facts
    }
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
