//! Random array code: chains of expressions over views with random shapes, strides and overlap.
//!
//! Every view is cut from one of a few pools, so operands and targets often share memory. Floats are never summed, and
//! no product reaches a sum, so the output is determined.

use super::Program;
use super::writer::{FLOATS, INTEGERS, Writer};

/// The elements of a pool, and the extents to choose from. The second is for schedules with many blocks or tiles.
const SIZES: [(usize, [&[usize]; 3]); 2] = [
    (640, [&[2, 1, 3, 4], &[3, 5, 8, 0, 16, 1], &[7, 32, 33, 17, 64, 129, 256]]),
    (20_000, [&[2, 3, 4, 9], &[64, 70, 33, 128], &[65, 96, 1024, 2051, 4096, 9001]]),
];

const PRELUDE: &str = "\
@record
class Cell:
    flag: uint8
    value: int32
    pair: int16[2]

def make(count, dtype, seed):
    made = np.zeros(count, dtype)
    for k in range(count):
        made[k] = (k * k + seed * k) % 37 - 9
    return made

def blend(a, b):
    return a - b + a

def scale_in_place(a, by):
    a *= by
    return a
";

type Shape = Vec<usize>;

/// The arrays that a program has named.
struct Arrays {
    /// Long arrays with their types and names, and the length of each.
    pools: Vec<(&'static str, String)>,
    pool_size: usize,
    named: Vec<(String, Shape, &'static str)>,
    /// The extents that shapes are made of, which are few so that shapes often agree.
    extents: [usize; 3],
}

impl Arrays {
    /// Whether a pool has room for a view of this shape, and for some steps between its elements.
    fn fits(&self, shape: &[usize]) -> bool {
        shape.len() <= 4 && shape.iter().map(|&extent| extent.max(1)).product::<usize>() <= self.pool_size / 2 - 20
    }
}

fn tuple(shape: &[usize]) -> String {
    format!("({})", shape.iter().map(|extent| format!("{extent},")).collect::<Vec<_>>().join(" "))
}

impl Writer<'_> {
    pub fn array_program(mut self) -> Program {
        self.text += PRELUDE;
        self.line("");
        self.block("def main():", |w| {
            let (pool_size, extents) = SIZES[usize::from(w.tape.chance(12))];
            let extents = extents.map(|all| w.tape.pick(all));
            let mut arrays = Arrays { pools: Vec::new(), pool_size, named: Vec::new(), extents };
            for seed in 0..2 {
                let ty = w.tape.pick(&[&INTEGERS[..], &FLOATS].concat());
                let name = w.fresh("pool");
                w.line(format!("{name} = make({pool_size}, np.{ty}, {seed})"));
                arrays.pools.push((ty, name));
            }
            // It hides extents from the compiler.
            w.line("zero = make(1, np.int64, 0)[0] + 9");
            if w.tape.chance(20) {
                let records = w.tape.pick(&["np.zeros($, Cell)", "soa(np.zeros($, Cell))"]);
                w.line(format!("cells = {}", records.replace('$', &pool_size.to_string())));
                w.line(format!("cells.value[:] = make({pool_size}, np.int32, 5)"));
                arrays.pools.extend([("int32", "cells.value".into()), ("int16", "cells.pair[:, 1]".into())]);
            }
            w.several(5, |w| w.array_statement(&mut arrays, true));
            // A value that is never printed can be fused away.
            let named = arrays.named.iter().map(|(name, ..)| name).filter(|_| !w.tape.chance(40)).collect::<Vec<_>>();
            for name in named.into_iter().chain(arrays.pools.iter().map(|(_, name)| name)) {
                w.line(format!("print({name}.tolist())"));
            }
        });
        Program { text: self.text, has_one_thread: false, prints_in_parallel: false, narrow_integers: false }
    }

    fn shape(&mut self, arrays: &Arrays) -> Shape {
        if !arrays.named.is_empty() && self.tape.chance(60) {
            return self.tape.pick(&arrays.named).1;
        }
        let mut shape: Shape =
            (0..=self.tape.pick(&[0, 0, 1, 1, 2])).map(|_| self.tape.pick(&arrays.extents)).collect();
        while !arrays.fits(&shape) {
            shape.pop();
        }
        shape
    }

    fn array_statement(&mut self, arrays: &mut Arrays, outermost: bool) {
        let (shape, (ty, pool)) = (self.shape(arrays), self.tape.pick(&arrays.pools));
        let is_float = FLOATS.contains(&ty);
        let update = self.tape.pick(if is_float { &["=", "+=", "-="] } else { &["=", "+=", "-=", "*=", "^="] });
        let line = match self.tape.below(14) {
            0..=3 if outermost => {
                let (name, value) = (self.fresh("x"), self.array_value(arrays, &shape, ty, 3));
                arrays.named.push((name.clone(), shape, ty));
                format!("{name} = {value}")
            }
            0..=6 => format!(
                "{}[...] {update} {}",
                self.array_view(arrays, &shape, ty, &pool),
                self.operand(arrays, &shape, ty, 2)
            ),
            7 => {
                let target = self.array_view(arrays, &shape, ty, &pool);
                format!("{target}[{}] = {}", self.mask(arrays, &shape, ty, 1), self.tape.below(8))
            }
            8 => {
                let value = self.array_value(arrays, &shape, ty, 2);
                match self.tape.below(3) {
                    0 if !is_float => format!("print(({value}).sum())"),
                    1 => format!("print(({value})[{}].tolist())", self.mask(arrays, &shape, ty, 1)),
                    _ => format!(
                        "print(({}).{}())",
                        self.mask(arrays, &shape, ty, 2),
                        self.tape.pick(&["any", "all", "sum"])
                    ),
                }
            }
            9 if outermost => {
                let trips = 1 + self.tape.below(3);
                return self.block(format!("for _ in range({trips}):"), |w| {
                    w.several(2, |w| w.array_statement(arrays, false))
                });
            }
            10 => return self.parallel_loop(arrays),
            11 if outermost => return self.stencil_loop(arrays),
            12 if outermost => self.pairwise_reduction(arrays),
            _ => format!("{pool}[{}] = {}", self.tape.below(12), self.tape.below(8)),
        };
        self.line(line);
    }

    /// A reduction over all pairs of two arrays, whose length the compiler cannot know, inside another.
    fn pairwise_reduction(&mut self, arrays: &Arrays) -> String {
        let length = self.tape.pick(&[3, 2, 8, 1, 9]);
        let [p, q] = [(); 2].map(|()| {
            let shape = [self.tape.pick(&[5, 1, 33, 68]), length];
            let shape = if arrays.fits(&shape) { shape } else { [5, length] };
            format!("{}[:, zero:]", self.array_value(arrays, &shape, "int64", 1))
        });
        let [inner, outer] = [(); 2].map(|()| self.tape.pick(&["sum", "max", "argmin"]));
        format!("print((({p}[:, None] ^ {q}[None]).{inner}(axis=2) + 1).{outer}(axis={}).tolist())", self.tape.below(2))
    }

    /// Steps that each read shifted views of what the one before wrote, with now and then something in between.
    fn stencil_loop(&mut self, arrays: &mut Arrays) {
        let (ty, pool) = self.tape.pick(&arrays.pools);
        let mut shape = self.tape.pick(&[&[9, 12][..], &[200], &[6, 40], &[70, 131], &[2100], &[7, 6, 3]]).to_vec();
        if !arrays.fits(&shape) {
            shape = vec![11, 17];
        }
        let margins: Vec<_> = shape.iter().map(|_| [(); 2].map(|()| self.tape.pick(&[1, 0, 1, 2]))).collect();
        let [a, b, fixed] = ["a", "b", "fixed"].map(|prefix| {
            let (name, view) = (self.fresh(prefix), self.array_view(arrays, &shape, ty, &pool));
            let copy = if self.tape.chance(15) { "" } else { ".copy()" };
            self.line(format!("{name} = {view}{copy}"));
            name
        });
        let window = |starts: Vec<usize>| {
            let slice = |((start, extent), [before, after]): ((usize, &usize), &[usize; 2])| {
                format!("{start}:{}", (start + extent).saturating_sub(before + after))
            };
            starts.into_iter().zip(&shape).zip(&margins).map(slice).collect::<Vec<_>>().join(", ")
        };
        let middle = window(margins.iter().map(|[before, _]| *before).collect());
        let mut formula = self.tape.pick(&["1".into(), format!("{fixed}[{middle}]")]);
        for _ in 0..2 + self.tape.below(3) {
            let shifted = window(margins.iter().map(|[before, after]| self.tape.below(before + after + 1)).collect());
            formula = format!("{formula} {} $[{shifted}]", self.tape.pick(&["+", "-"]));
        }
        if FLOATS.contains(&ty) {
            formula = format!("np.clip({formula}, -99, 99) + 0");
        }
        let step = |to: &str, from: &str| format!("{to}[{middle}] = {}", formula.replace('$', from));
        let trips = self.tape.pick(&[4, 5, 9, 12, 17]);
        self.block(format!("for trip in range({trips}):"), |w| {
            let part = w.tape.pick(&[&middle, ":", "1:", "2:"]);
            let round = match w.tape.below(4) {
                0 => format!("{}; {a}, {b} = {b}, {a}", step(&b, &a)),
                1 => format!("{}; {}", step(&b, &a), step(&a, &b)),
                2 => format!("{}; {a}[{part}] = {b}[{part}]", step(&b, &a)),
                _ => step(&a, &a),
            };
            w.line(round);
            if w.tape.chance(30) {
                let look = format!("print({b}[{}])", vec!["2"; shape.len()].join(", "));
                let between = w.tape.pick(&[look, format!("{a}[0] = 3"), format!("{b} = {b}.copy()")]);
                w.line(format!("if trip == {}: {between}", trips / 2));
            }
        });
        self.line(format!("print({a}.tolist(), {b}.tolist())"));
    }

    fn parallel_loop(&mut self, arrays: &Arrays) {
        let count = self.tape.pick(&arrays.extents);
        let [source, bins, total, peak, out] =
            ["source", "bins", "total", "peak", "out"].map(|prefix| self.fresh(prefix));
        let value = self.array_value(arrays, &[count], "int64", 1);
        self.line(format!("{source}, {bins}, {total}, {peak} = {value}, np.zeros(5, np.int32), 0, -9"));
        self.line(format!("{out} = np.zeros({count}, np.int64)"));
        let slip = usize::from(self.is_risky());
        self.block(format!("for i in prange({count}):"), |w| {
            w.several(3, |w| {
                let item = format!("{source}[{}]", w.tape.pick(&["i", "-1 - i", "i // 2", &format!("i + {slip}")]));
                let line = match w.tape.below(6) {
                    0 => format!("{out}[i] += {item}"),
                    1 => format!("{total} += {item} * i"),
                    2 => format!("{peak} = max({peak}, {item})"),
                    3 => format!("{bins}[{item} % {}] += 1", 5 + slip),
                    4 => format!("if {item} > 3: {bins}[i % 5] += i"),
                    _ => format!("{out}[i] += {source}[i:i + 3].sum()"),
                };
                w.line(line);
            });
        });
        self.line(format!("print({out}.tolist(), {bins}.tolist(), {total}, {peak})"));
    }

    /// A view of exactly this shape: of `pool`, or a named array.
    fn array_view(&mut self, arrays: &Arrays, shape: &[usize], ty: &str, pool: &str) -> String {
        let named: Vec<_> = arrays.named.iter().filter(|(_, other, kind)| other == shape && *kind == ty).collect();
        if !named.is_empty() && self.tape.chance(60) {
            return format!("{}{}", self.tape.pick(&named).0, self.tape.pick(&["", "", "[::-1]"]));
        }
        let transposed = shape.len() > 1 && self.tape.chance(30);
        let mut extents = shape.to_vec();
        if transposed {
            extents.reverse();
        }
        let (mut parent, mut slices) = (extents.clone(), Vec::new());
        for (axis, &extent) in extents.iter().enumerate() {
            let (step, margin) = (self.tape.pick(&[1i32, 1, 1, -1, 2, -2]), self.tape.pick(&[0, 0, 1]));
            parent[axis] = extent * step.unsigned_abs() as usize + margin;
            if parent.iter().product::<usize>() > arrays.pool_size - 20 {
                parent[axis] = extent;
                slices.push(":".to_string());
            } else if step > 0 {
                slices.push(format!("{margin}::{step}"));
            } else {
                slices.push(format!("{}::{step}", -1 - margin as i32));
            }
        }
        let start = self.tape.pick(&[0, 0, 1, 2, 4, 16]);
        let end = start + parent.iter().product::<usize>();
        let reshape = if shape.len() > 1 { format!(".reshape({})", tuple(&parent)) } else { String::new() };
        let hidden =
            if self.tape.chance(30) { format!("[{}]", vec!["zero:"; shape.len()].join(", ")) } else { String::new() };
        format!("{pool}[{start}:{end}]{reshape}[{}]{hidden}{}", slices.join(", "), if transposed { ".T" } else { "" })
    }

    /// A scalar, or an array that broadcasts to `shape`. A risky one may not.
    fn operand(&mut self, arrays: &Arrays, shape: &[usize], ty: &'static str, depth: usize) -> String {
        let mut shape = shape.to_vec();
        match self.tape.below(10) {
            0 => return self.tape.below(8).to_string(),
            1 => return format!("{ty}({}[{}])", arrays.pools[0].1, self.tape.below(12)),
            2 if shape.len() > 1 => _ = shape.remove(0),
            3 => {
                let axis = self.tape.below(shape.len());
                shape[axis] = if self.is_risky() { 2.min(shape[axis].saturating_sub(1)) } else { 1 };
            }
            _ => {}
        }
        if !arrays.fits(&shape) {
            return "1".into();
        }
        self.array_value(arrays, &shape, ty, depth)
    }

    fn mask(&mut self, arrays: &Arrays, shape: &[usize], ty: &'static str, depth: usize) -> String {
        let (a, b) = (self.array_value(arrays, shape, ty, depth), self.operand(arrays, shape, ty, depth - 1));
        format!("{a} {} {b}", self.tape.pick(&["<", ">=", "==", "!="]))
    }

    /// An array of exactly this shape and type.
    fn array_value(&mut self, arrays: &Arrays, shape: &[usize], ty: &'static str, depth: usize) -> String {
        self.piece(|w| {
            let (choice, is_float) = (if depth == 0 { 0 } else { w.tape.below(20) }, FLOATS.contains(&ty));
            if choice < 3 {
                let (kind, pool) = w.tape.pick(&arrays.pools);
                let view = w.array_view(arrays, shape, kind, &pool);
                return if kind == ty { view } else { format!("{view}.astype(np.{ty})") };
            }
            if choice >= 15 {
                return w.rearranged(arrays, shape, ty, depth - 1);
            }
            let (a, b) = (w.array_value(arrays, shape, ty, depth - 1), w.operand(arrays, shape, ty, depth - 1));
            match choice {
                3..=5 => format!("({a} {} {b})", w.tape.pick(&["+", "-"])),
                6 | 7 if is_float => format!("np.minimum({a} * {b}, 999)"),
                6 | 7 => format!("({a} {} {b})", w.tape.pick(&["*", "&", "|", "^", "//", "%"])),
                // Adding 0.0 makes a zero positive, whichever of two zeros was chosen.
                8 => format!("(np.{}({a}, {b}) + 0)", w.tape.pick(&["minimum", "maximum"])),
                9 | 10 => format!("np.where({}, {a}, {b})", w.mask(arrays, shape, ty, depth)),
                11 => format!("(np.abs({a}) - {b})"),
                12 if !is_float && w.tape.chance(30) => format!("scale_in_place({a}, {b})"),
                12 | 13 => format!("blend({a}, {b})"),
                _ => format!("({a}.astype(np.{}).astype(np.{ty}) + {b})", w.tape.pick(&INTEGERS)),
            }
        })
    }

    /// An array whose elements each come from other places of its operand.
    fn rearranged(&mut self, arrays: &Arrays, shape: &[usize], ty: &'static str, depth: usize) -> String {
        let (axis, extent) = (self.tape.below(shape.len() + 1), self.tape.pick(&arrays.extents).max(1));
        let mut larger = shape.to_vec();
        larger.insert(axis, extent);
        let (along, whole) = (axis % shape.len(), if FLOATS.contains(&ty) { "int32" } else { ty });
        let value = match self.tape.below(8) {
            0 => format!("{}[::-1]", self.array_value(arrays, shape, ty, depth)),
            1 => {
                let reversed: Shape = shape.iter().rev().copied().collect();
                format!("{}.T", self.array_value(arrays, &reversed, ty, depth))
            }
            2 | 3 if arrays.fits(&larger) => {
                let reduction = self.tape.pick(&["sum", "max", "min", "prod", "argmax"]);
                format!("{}.{reduction}(axis={axis})", self.array_value(arrays, &larger, whole, depth))
            }
            4 => format!("np.cumsum({}, axis={along})", self.array_value(arrays, shape, whole, depth)),
            5 => {
                let (a, row) = (self.array_value(arrays, shape, whole, depth), self.fresh("row"));
                let total = |of: &str| format!(" - {of}.sum(axis={along}, keepdims=True)");
                let mut other = shape.to_vec();
                other[self.tape.below(shape.len())] = 1;
                let second = match self.tape.below(4) {
                    0 => String::new(),
                    1 => total(&format!("({row} ^ 5)")),
                    choice => total(&self.array_value(arrays, if choice == 2 { shape } else { &other }, whole, 0)),
                };
                format!("(lambda {row}: {row}{}{second})({a})", total(&row))
            }
            6 => {
                let (indices, slip) = (self.array_value(arrays, shape, "int64", depth), usize::from(self.is_risky()));
                format!("{}[:9][{indices} % {} - 9]", arrays.pools[0].1, 18 + slip)
            }
            _ => format!("np.arange({}).reshape({})", shape.iter().product::<usize>(), tuple(shape)),
        };
        format!("{value}.astype(np.{ty})")
    }
}
