//! Sums of a few multiples of unknowns, over the whole numbers, so nothing here wraps.

use cranelift_entity::{EntityRef, entity_impl};

/// An integer that is not known to be a sum of others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Atom(u32);
entity_impl!(Atom, "a");

const MAX_TERMS: usize = 6;
/// Far beyond any 64-bit value, and far enough below 2^127 that no sum of terms overflows.
const MAX_CONSTANT: i128 = 1 << 100;

/// An operation gives `None` where the result would be too large to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Linear {
    /// The first `len` are ordered by atom, and none has a factor of 0.
    terms: [(Atom, i32); MAX_TERMS],
    len: u8,
    pub constant: i128,
}

impl Linear {
    pub fn constant(constant: i128) -> Self {
        Self { terms: [(Atom::new(0), 0); MAX_TERMS], len: 0, constant }
    }

    pub fn atom(atom: Atom) -> Self {
        let mut sum = Self { len: 1, ..Self::constant(0) };
        sum.terms[0] = (atom, 1);
        sum
    }

    /// Each atom with its factor, oldest first.
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = (Atom, i128)> + ExactSizeIterator {
        self.terms[..self.len.into()].iter().map(|&(atom, factor)| (atom, factor.into()))
    }

    pub fn factor(&self, atom: Atom) -> i128 {
        self.terms().find(|&(other, _)| other == atom).map_or(0, |(_, factor)| factor)
    }

    pub fn as_constant(&self) -> Option<i128> {
        (self.len == 0).then_some(self.constant)
    }

    pub fn offset(self, by: i128) -> Self {
        Self { constant: self.constant + by, ..self }
    }

    pub fn negated(mut self) -> Self {
        self.terms.iter_mut().for_each(|(_, factor)| *factor = -*factor);
        Self { constant: -self.constant, ..self }
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        self.combined(1, other, 1)
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.combined(1, other, -1)
    }

    pub fn times(&self, factor: i128) -> Option<Self> {
        self.combined(factor, &Self::constant(0), 0)
    }

    /// `a × self + b × other`.
    pub fn combined(&self, a: i128, other: &Self, b: i128) -> Option<Self> {
        let constant = self.constant.checked_mul(a)?.checked_add(other.constant.checked_mul(b)?)?;
        let mut sum = Self::constant((-MAX_CONSTANT..MAX_CONSTANT).contains(&constant).then_some(constant)?);
        // This is where the prover spends its time, so the factors stay out of 128 bits.
        let scaled = |factor: i32, by: i128| Some(i64::from(factor) * i64::from(i32::try_from(by).ok()?));
        let (mut left, mut right) = (&self.terms[..self.len.into()], &other.terms[..other.len.into()]);
        loop {
            let (atom, factor);
            (atom, factor, left, right) = match (left, right) {
                ([], []) => break,
                ([x, xs @ ..], [y, ys @ ..]) if x.0 == y.0 => (x.0, scaled(x.1, a)? + scaled(y.1, b)?, xs, ys),
                ([x, xs @ ..], _) if right.first().is_none_or(|y| x.0 < y.0) => (x.0, scaled(x.1, a)?, xs, right),
                _ => (right[0].0, scaled(right[0].1, b)?, left, &right[1..]),
            };
            let factor = i32::try_from(factor).ok().filter(|&factor| factor != i32::MIN)?;
            if factor != 0 {
                *sum.terms.get_mut(usize::from(sum.len))? = (atom, factor);
                sum.len += 1;
            }
        }
        Some(sum)
    }
}
