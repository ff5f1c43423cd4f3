//! What the passes leave of a kernel, by counting operations. The differential tests check that it is still right.

use gridlet::{Emit, Source};
use gridlet_frontend::{Options, Program};
use gridlet_ir::abi::{Facts, Settings};
use gridlet_ir::{BinaryOp, Block, Function, Op, Scalar, SourceFile, passes};
use libtest_mimic::Trial;

use crate::support::{Needs, Outcome, trials};

pub fn trials() -> Vec<Trial> {
    trials![Needs::Nothing;
        guards_and_loops_prove_indices,
        near_misses_keep_their_checks,
        equal_sizes_prove_indices,
        a_run_of_checks_is_one_branch,
        checks_leave_loop_nests,
        checks_that_depend_on_memory_stay,
        small_loops_are_unrolled,
        longer_loops_are_unrolled_if_none_is_left,
        constant_indices_keep_arrays_out_of_memory,
        arithmetic_is_narrowed,
        masked_arithmetic_is_narrowed,
        unchecked_mode_keeps_wraps_and_other_checks,
        inlining_follows_the_source_size,
        long_kernels_and_chains_of_calls_stay_linear,
        carried_records_stay_in_registers,
        only_busy_divisions_use_the_assemblers_helper,
        sines_share_their_code_for_huge_angles,
        loops_that_gain_nothing_are_not_copied,
    ]
}

const PARAMS: &str = "a: float32[:], b: float32[:], m: float32[:, :], picks: int32[:], n: int";

/// The operations of a kernel that run when nothing faults.
#[derive(Debug, Default)]
struct Counts {
    /// Checks, and branches to checks that have been merged.
    tests: usize,
    tests_in_loops: usize,
    loops: usize,
    loads: usize,
    comparisons: usize,
    wraps: usize,
    /// Arithmetic, comparisons and loop counters of 64 bits.
    wide: usize,
    /// The type of each integer division.
    divisions: Vec<Scalar>,
    nodes: usize,
    functions: usize,
}

impl Counts {
    fn add(&mut self, function: &Function, block: Block, in_loop: bool) {
        for &value in &function[block].body {
            let op = &function[value].op;
            self.nodes += 1;
            let merged = matches!(*op, Op::If { then, .. } if only_checks(function, then));
            if merged || matches!(op, Op::Check { .. } | Op::Index { check: true, .. }) {
                self.tests += 1;
                self.tests_in_loops += usize::from(in_loop);
            }
            self.loops += usize::from(matches!(op, Op::For { .. }));
            self.loads += usize::from(matches!(op, Op::Load { .. }));
            self.comparisons += usize::from(matches!(op, Op::Compare(..)));
            self.wraps += usize::from(matches!(op, Op::Index { wrap: true, .. }));
            if let Op::Binary(_, a, _) | Op::Compare(_, a, _) | Op::For { start: a, .. } = *op {
                self.wide += usize::from(matches!(function.scalar_type(a), Scalar::I64 | Scalar::U64));
            }
            if let Op::Binary(BinaryOp::FloorDiv | BinaryOp::Mod, a, _) = *op {
                self.divisions.push(function.scalar_type(a));
            }
            if !merged {
                op.for_each_block(|nested| {
                    self.add(function, nested, in_loop || matches!(op, Op::For { .. } | Op::Loop(_)))
                });
            }
        }
    }
}

fn only_checks(function: &Function, block: Block) -> bool {
    let (mut checks, mut works) = (false, false);
    function.walk(block, &mut |_, node| {
        checks |= matches!(node.op, Op::Check { .. } | Op::Index { check: true, .. });
        works |= matches!(node.op, Op::Load { .. } | Op::Store { .. } | Op::Set(..));
    });
    checks && !works
}

/// Of the function `kernel`, as compiled for contiguous arrays.
fn count_in(source: &str, settings: &Settings) -> Outcome<Counts> {
    let program = Program::load(SourceFile::new("kernel.grid", None, source), Options::default())?;
    let mut instance = program.instantiate("kernel", &program.signatures("kernel")?[0])?;
    let failed = |errors| format!("{errors:?}");
    passes::prepare(&mut instance.module, instance.entry, settings).map_err(failed)?;
    let kernel = &instance.module[instance.entry];
    let facts = Facts::contiguous(kernel.params().iter().map(|&param| kernel.ty(param)));
    let verified = passes::specialise(&instance.module, instance.entry, facts, settings).map_err(failed)?;
    let mut counts = Counts { functions: verified.module().functions.len(), ..Counts::default() };
    verified.module().functions.values().for_each(|function| counts.add(function, function.body, false));
    Ok(counts)
}

/// A kernel with [`PARAMS`] in which `i` is the thread's number.
fn kernel(body: &str) -> String {
    format!("@cuda.jit\ndef kernel({PARAMS}):\n    i = cuda.grid(1)\n    {}\n", body.replace('\n', "\n    "))
}

fn count(body: &str) -> Outcome<Counts> {
    count_in(&kernel(body), &Settings::default())
}

fn ptx(source: String) -> Outcome<String> {
    let program = gridlet::Program::load(Source::text(source), &gridlet::Options::new())?;
    Ok(String::from_utf8(program.emit(Emit::Ptx, "kernel", None, None)?)?)
}

fn guards_and_loops_prove_indices() -> Outcome {
    for body in [
        "if i < len(a): a[i] += 1",
        "if i >= a.size: return\na[i] = a[len(a) - 1 - i] + a[-1] + a[0]",
        "if 0 < i < len(a) - 1: a[i] = a[i - 1] + a[i + 1]",
        "if i + 3 < len(a) and a[i] > 0 and a[i + 3] > 0: a[i + 1] = 0",
        "for k in range(i, len(a), cuda.gridsize(1)): a[k] = 0",
        "for k in range(len(a) - 1, 0, -1): a[k] = a[k - 1]",
        "for k in range(len(a) // 2): a[2 * k] = a[2 * k + 1]",
        "for k in range(min(len(a), len(b))): a[k] = b[k]",
        "for r in range(m.shape[0]):\n    for c in range(min(r, m.shape[1])): m[r, c] = 0",
        "k = i\nwhile k < len(a):\n    a[k] = 0\n    k += cuda.gridsize(1)",
        "k = len(a) - 1\nwhile k > 0 and a[k - 1] > a[k]:\n    a[k] = a[k - 1]\n    k -= 1",
        "low, high = 0, len(a)\nwhile low < high:\n    mid = (low + high) // 2\n    if a[mid] < 1: low = mid + 1\n    else: high = mid",
        "kept = 0\nfor k in range(len(a)):\n    if a[k] > 0:\n        a[kept] = a[k]\n        kept += 1",
        "if i < len(a): a[i] = a[max(i - 1, 0)] + a[min(i + 1, len(a) - 1)] + a[max(min(n, len(a) - 1), 0)]",
        "if i < len(a): a[(i + n) % len(a)] = a[i + 1 if i + 1 < len(a) else 0]",
        "s = cuda.shared.array(1024, float32)\ns[cuda.threadIdx.x] = s[i & 1023] + s[cuda.laneid] + s[uint8(n)]",
        "if i < len(m):\n    for k, x in enumerate(m[i, 1:]): m[i, 1:][k] = x",
    ] {
        let counts = count(body)?;
        assert_eq!((counts.tests, counts.wraps), (0, 0), "{body}");
    }
    Ok(())
}

fn near_misses_keep_their_checks() -> Outcome {
    for body in [
        "if i <= len(a): a[i] = 0",
        "if i < len(b): a[i] = 0",
        "if i < len(a): a[i + 1] = 0",
        "if i < len(a) or n > 0: a[i] = 0",
        "if int32(i * n) < len(a): a[i * n] = 0",
        "for k in range((len(a) + 1) // 2): a[2 * k + 1] = 0",
        "a[min(i, len(a) - 1)] = 0",
        "k = 0\nwhile k < len(a):\n    a[k] = 0\n    k += picks[0]",
        "s = cuda.shared.array(1023, float32)\ns[cuda.threadIdx.x] = 0",
    ] {
        assert!(count(body)?.tests > 0, "{body}");
    }
    Ok(())
}

fn a_run_of_checks_is_one_branch() -> Outcome {
    assert_eq!(count("m[i, n] = a[i] + a[i + 1] * b[i] + b[n]")?.tests, 1);
    assert_eq!(count("b[i] = a[picks[i]]")?.tests, 2);
    assert_eq!(count("b[i] = 1\nprint(i)\na[i] = 1")?.tests, 2);
    Ok(())
}

fn equal_sizes_prove_indices() -> Outcome {
    let checks = |launches: &str| -> Outcome<usize> {
        let source = format!(
            "@cuda.jit\ndef turn(pair, n):\n    a, out = pair\n    i, j = cuda.grid(2)\n    \
             if i < n and j < out.shape[1]: out[i, j] = a[j, i]\n\
             def main(r: int, c: int):\n    a, b = np.empty((r, c)), np.empty((c, r))\n    {launches}\n"
        );
        let program = gridlet::Program::load(Source::text(source), &gridlet::Options::new())?;
        let ir = String::from_utf8(program.emit(Emit::Ir, "main", None, None)?)?;
        Ok(ir.rsplit("kernel turn").next().unwrap_or_default().matches(".check").count())
    };
    assert_eq!(checks("turn[1, 1]((a, b), c)")?, 0);
    assert!(checks("turn[1, 1]((a, b), r)")? > 0);
    assert!(checks("turn[1, 1]((a, b), c); turn[1, 1]((a, np.empty((c, c))), c)")? > 0);
    Ok(())
}

fn checks_leave_loop_nests() -> Outcome {
    let tiled =
        "tile = cuda.shared.array((16, 16), float32)\nx, y, total = cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
for start in range(0, n, 16):
    tile[y, x] = m[i, start + x]
    cuda.syncthreads()
    for k in range(16): total += tile[y, k] * tile[k, x]
    cuda.syncthreads()
a[i] = total";
    for body in [
        tiled,
        "for k in range(n): a[i] += m[i, k] * b[k]",
        "for k in range(i, n, cuda.gridsize(1)): a[k] = b[k]",
        "for k in range(i, n, 64): m[k // 32, k % 32] = a[k % 24]",
        "for r in range(9):\n    for c in range(9): a[i] += m[i + r, n + c] * b[9 * r + c]",
        "for k in range(n, 0, -1):\n    if k % 3 == 0: a[i] = 0\n    b[n - k] = 1\nfor k in range(n): b[k] = 0",
    ] {
        let counts = count(body)?;
        assert_eq!((counts.tests_in_loops, counts.wraps), (usize::from(body.contains("% 3 ==")), 0), "{body}");
    }
    Ok(())
}

fn checks_that_depend_on_memory_stay() -> Outcome {
    assert!(count("for k in range(n): a[picks[k]] = 0")?.tests_in_loops > 0);
    assert!(count("for k in range(n):\n    if a[k] > 0: break")?.tests_in_loops > 0);
    Ok(())
}

fn small_loops_are_unrolled() -> Outcome {
    let counts = count("for r in range(2):\n    for c in range(3): m[i + r, c] += 1")?;
    assert_eq!((counts.loops, counts.tests, counts.comparisons), (0, 1, 2));
    assert_eq!(count("for c in range(100): m[i, c] += 1")?.loops, 1);
    Ok(())
}

fn longer_loops_are_unrolled_if_none_is_left() -> Outcome {
    let row = "for c in range(16): m[i, c] += 1";
    assert_eq!(count(row)?.loops, 0);
    assert_eq!(count(&format!("{row}\nfor k in range(n): a[k] = 0"))?.loops, 2);
    assert_eq!(count("for c in range(16): m[i, c] = math.exp(a[c])")?.loops, 1);
    Ok(())
}

fn constant_indices_keep_arrays_out_of_memory() -> Outcome {
    let fill = "s = cuda.local.array((2, 3), float32)\nfor c in range(3): s[1, c] = n + c";
    assert_eq!(count(&format!("{fill}\na[0] = s[1, 0] * s[-1][2] + s[0, 1]"))?.loads, 0);
    assert_eq!(count(&format!("{fill}\na[0] = s[1, 0] * s[1, n]"))?.loads, 2);
    let source = format!("WEIGHTS = np.array([[1, -2], [3, 4]], np.int16)\n{}", kernel("a[0] = WEIGHTS[0, 1] * n"));
    assert_eq!(count_in(&source, &Settings::default())?.loads, 0);
    Ok(())
}

fn masked_arithmetic_is_narrowed() -> Outcome {
    assert_eq!(count("picks[0] = ((picks[1] * 0x9E3779B9 + i) ^ (n << 13)) & 0xFFFFFFFF")?.wide, 0);
    assert_eq!(count("picks[0] = (picks[1] * 0x9E3779B9) >> 16")?.wide, 2);
    Ok(())
}

fn arithmetic_is_narrowed() -> Outcome {
    for body in [
        "if i < len(a): a[i] = 2 * b[i] + a[i]",
        "for k in range(i, n, cuda.gridsize(1)): a[k] = k + 1",
        "if 0 < i < len(m) - 1: m[i, n] = m[i - 1, n + 1]",
    ] {
        assert_eq!(count(body)?.wide, 0, "{body}");
    }
    assert_eq!(count("m[i // n, i % n] = 0")?.divisions, [Scalar::U32; 2]);
    assert_eq!(count("a[0] = picks[i] // 7")?.divisions, [Scalar::I32]);
    assert_eq!(count("a[0] = i * n * 4 // 7")?.divisions, [Scalar::U64]);
    assert_eq!(count("if i < len(a): a[i] = a[(i - 1) % len(a)] + a[(i + 1) % len(a)] + picks[i] % 8")?.divisions, []);
    Ok(())
}

fn unchecked_mode_keeps_wraps_and_other_checks() -> Outcome {
    let settings = Settings { unchecked: true, ..Settings::default() };
    let counts = count_in(&kernel("a[picks[i]] = b[i]"), &settings)?;
    assert_eq!((counts.tests, counts.wraps), (0, 1));
    assert_eq!(count_in(&kernel("a[i] = i // n"), &settings)?.tests, 1);
    Ok(())
}

fn inlining_follows_the_source_size() -> Outcome {
    let rung = |level: usize| {
        format!("def rung{}(x):\n    return rung{level}(rung{level}(x) * 3) + rung{level}(x + 1)\n", level + 1)
    };
    let ladder = |levels| {
        let rungs: String = (0..levels).map(rung).collect();
        format!("def rung0(x):\n    return x * x\n{rungs}{}", kernel(&format!("a[0] = rung{levels}(b[0])")))
    };
    assert_eq!(count_in(&ladder(4), &Settings::default())?.functions, 1);
    let counts = count_in(&ladder(40), &Settings::default())?;
    assert!(counts.nodes < 25_000, "{counts:?}");
    Ok(())
}

fn long_kernels_and_chains_of_calls_stay_linear() -> Outcome {
    let statement = |k| format!("if a[i + {k}] > total: total += b[{k}]\n");
    let counts = count(&format!("total = float32(0)\n{}a[0] = total", (0..500).map(statement).collect::<String>()))?;
    assert!(counts.nodes < 500 * 25, "{counts:?}");
    let link = |level: usize| format!("def link{}(x):\n    return link{level}(x) * 3\n", level + 1);
    let chain = format!(
        "def link0(x):\n    return x\n{}{}",
        (0..60).map(link).collect::<String>(),
        kernel("a[0] = link60(b[0])")
    );
    let counts = count_in(&chain, &Settings::default())?;
    assert!(counts.functions == 1 && counts.nodes < 100, "{counts:?}");
    Ok(())
}

fn carried_records_stay_in_registers() -> Outcome {
    let vector = "@record\nclass Vec:\n    x: float32\n    y: float32
    def __add__(a, b):\n        return Vec(x=a.x + b.x, y=a.y + b.y)\n";
    for body in [
        "v = Vec()\nfor k in range(n):\n    v = v + Vec(x=a[k])\n    v.y += 1\nb[0] = v.x * v.y",
        "v = Vec()\nfor k in range(n):\n    if a[k] > v.x: v = v + Vec(x=a[k], y=b[k])\nb[0] = v.x * v.y",
        "u, v = Vec(x=a[0]), Vec(y=a[1])\nfor k in range(n): u, v = v, u + v\nb[0] = u.x * v.y",
    ] {
        assert!(!ptx(format!("{vector}{}", kernel(body)))?.contains(".local"), "{body}");
    }
    Ok(())
}

fn only_busy_divisions_use_the_assemblers_helper() -> Outcome {
    let forms = |body: &str| ptx(kernel(body)).map(|ptx| (ptx.contains("div.rn.f32"), ptx.contains("gridlet_divide")));
    let sum = "t = float32(0)\nfor k in range(n):\n    for j in range(200): t += m[k, j]";
    assert_eq!(forms(&format!("{sum}\na[i] = t / b[i]"))?, (false, false));
    assert_eq!(forms(&format!("{sum}\nfor k in range(8): a[k] /= t"))?, (false, true));
    assert_eq!(forms(&format!("{sum} / b[j]\na[i] = t"))?, (true, false));
    Ok(())
}

fn sines_share_their_code_for_huge_angles() -> Outcome {
    let body = "for k in range(n): a[k] = math.sin(b[k]) + math.sin(m[0, k]) + math.sin(m[1, k])";
    // Only that code uses `float64`.
    let copies = |body| ptx(kernel(body)).map(|ptx| ptx.matches("mul.f64").count());
    assert_eq!(copies(body)?, 1);
    Ok(())
}

fn loops_that_gain_nothing_are_not_copied() -> Outcome {
    let stores = |body: &str| ptx(kernel(body)).map(|ptx| ptx.matches("st.global.f32").count());
    assert_eq!(stores("for k in range(cuda.threadIdx.x, 256, cuda.blockDim.x): a[k] = b[k]")?, 1);
    let paths = "t = a[i]\nfor k in range(9):\n    for j in range(n): t = t * t + 1\n    b[k] = t";
    // There may be a second copy, for when the inner loop has no trips.
    assert!(stores(paths)? <= 2);
    Ok(())
}
