//! Which kernels array code becomes, and what is in them. The `array_` cases check the results.

use libtest_mimic::Trial;

use crate::support::{Folder, Needs, Outcome, trial, trials};

const SIGNATURE: &str = "def f(x: float32[:], y: float32[:], a: float32[:, :], k: int32[:], p: float32[:, 3]):";

/// A name, the body of a function, and the nests that it dispatches for ordinary arguments.
const CHAINS: &[(&str, &str, &[&str])] = &[
    ("statements", "t = x * y\nu = t + 1\nreturn np.sqrt(u) - t", &["map"]),
    ("calls", "return twice(x + 1) * twice(y)", &["map"]),
    ("broadcasts", "return (a + x) * (y + 1)[:, None]", &["map"]),
    ("slices", "t = x * x\nreturn t[1:] - t[:-1]", &["map"]),
    ("transposes", "return (a * 2).T + a", &["map"]),
    ("assignment", "y[1:] += x[:-1] * 2", &["map"]),
    ("gather", "return x[k] * y", &["map"]),
    ("into_a_sum", "return ((x - y) ** 2).sum()", &["reduce"]),
    ("after_a_sum", "return np.sqrt((a * a).sum(axis=1))", &["reduce+map"]),
    ("into_a_scan", "y[:] = np.cumsum(y * y)", &["scan"]),
    ("short_rows", "return (x * (p ** 2).sum(axis=1)).sum()", &["reduce"]),
    ("all_pairs", "return ((a[:, None] - a[None]) ** 2).sum(axis=2).min(axis=1)", &["reduce"]),
    (
        "all_pairs_and_coordinates",
        "d = a[:, None] - a[None]\nreturn (d / (d * d).sum(axis=2)[:, :, None]).sum(axis=1)",
        &["reduce"],
    ),
    ("rows_that_may_be_broadcast", "return (a * x).sum(axis=1) / (a * a).sum(axis=1) + y", &["reduce+map"]),
    ("softmax", "e = np.exp(a - a.max(axis=1, keepdims=True))\nreturn e / e.sum(axis=1)[:, None]", &["reduce+map"]),
    (
        "layer_norm",
        "h = a + x\nc = h - h.mean(axis=1, keepdims=True)\nreturn c / c.std(axis=1)[:, None] * y",
        &["reduce+map"],
    ),
    ("updates", "t = x * y\nt += 1\nnp.sqrt(t, out=t)\nt[t > 1] = 1\nreturn t.sum()", &["reduce"]),
    ("updates_of_zeros", "t = np.zeros_like(x)\nt += x\nu = np.empty_like(x)\nu[:] = t * y\nreturn u + 1", &["map"]),
    ("softmax_in_place", "e = np.exp(a)\ne /= e.sum(axis=1, keepdims=True)\nreturn e", &["reduce+map"]),
    ("a_scan_into_new_memory", "t = np.empty_like(x)\nnp.cumsum(x, out=t)\nreturn t", &["scan"]),
    ("windows", "return np.lib.stride_tricks.sliding_window_view(x * x, 3).sum(axis=1) + 1", &["reduce+map"]),
    ("totals", "return (x - x.min()) / (x.max() - x.min())", &["reduce", "map"]),
    ("mean_and_deviation", "return (x - x.mean()) / x.std()", &["reduce", "map"]),
    ("totals_in_turn", "return (x - x.max()).sum()", &["reduce", "reduce"]),
    ("rolls", "return np.roll(np.roll(a * a, 1, 0), -1, 1) + np.roll(a * x, 1, 0)", &["map"]),
    ("repeats", "return (np.pad(np.repeat(a + 1, 2, 0), 1) * np.tile(x, (len(y), 1))).sum()", &["reduce"]),
    ("columns", "return p + np.stack((p[:, 1] * x, -p[:, 0], y), axis=1)", &["map"]),
    ("a_gather_of_an_expression", "return (x * y)[k]", &["map", "map"]),
    ("a_write_between", "t = x * 2\ny[0] = 1\nreturn t + 1", &["map", "map"]),
    ("a_print_after_a_gather", "t = x[k]\nprint(1)\nreturn t + 1", &["map", "map"]),
    ("part_of_a_gather", "return x[k][1:] + 1", &["map", "map"]),
    ("a_result_that_is_kept", "t = x * 2\nreturn t, t + 1", &["map", "map"]),
    ("tiny", "p[0] += 0.5 * p[1]\nreturn np.arange(6) * 2", &[]),
];

pub fn trials() -> Vec<Trial> {
    let chains = CHAINS.iter().map(|&(name, body, wanted)| {
        trial(format!("fusion::{name}"), Needs::Nothing, move || {
            assert_eq!(nests(&emit("ir", body, "")?), wanted);
            Ok(())
        })
    });
    let others = trials![Needs::Nothing;
        a_debug_build_fuses_nothing, a_total_stays_on_the_device, a_parallel_loop_is_checked_once,
        a_new_length_compiles_nothing, calls_of_one_function_share_its_kernel,
        steps_of_a_stencil_share_launches, written_out_reductions_do_not_multiply,
    ];
    chains.chain(others).collect()
}

fn emit(stage: &str, body: &str, flags: &str) -> Outcome<String> {
    let program = format!("def twice(v):\n return v * 2\n{SIGNATURE}\n {}\n", body.replace('\n', "\n "));
    Folder::with("p.grid", program)?.run(format!("emit {stage} p.grid f {flags}").trim())?.output()
}

fn nests(ir: &str) -> Vec<&str> {
    let names = ir.lines().filter_map(|line| line.trim().strip_prefix("dispatch ")?.split('(').next());
    names.filter(|name| !name.starts_with("fallback")).collect()
}

/// The text of each function of this kind.
fn functions<'a>(ir: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    ir.split("\n\n").filter(move |function| function.lines().any(|line| line.starts_with(kind)))
}

fn a_debug_build_fuses_nothing() -> Outcome {
    assert_eq!(nests(&emit("ir", "return (x * y + 1).sum()", "--debug")?), ["map", "map", "reduce"]);
    Ok(())
}

fn a_total_stays_on_the_device() -> Outcome {
    let ir = emit("ir", "return x / (x.sum() + 1)", "")?;
    assert_eq!(nests(&ir), ["reduce", "map"]);
    assert_eq!(functions(&ir, "host").map(|host| host.matches("load").count()).collect::<Vec<_>>(), [0]);
    Ok(())
}

fn a_parallel_loop_is_checked_once() -> Outcome {
    let ir = emit("ir", "for i in prange(1, len(x)):\n y[i] += x[i] - x[i - 1]", "")?;
    let kernels: Vec<_> = functions(&ir, "kernel").collect();
    let is_streamed = |kernel: &&&str| kernel.contains("(float32, float32, float32, float32) = load");
    let fast = kernels.iter().find(is_streamed).ok_or("no kernel has 128-bit loads")?;
    assert!(!fast.contains("atomic") && !fast.contains("check"), "{fast}");
    Ok(())
}

fn a_new_length_compiles_nothing() -> Outcome {
    let program = "def main():\n for n in range(1, 70002, 8750):\n  x = np.ones(n)\n  print(x.cumsum().sum())\n";
    for schedule in ["cpu", "gpu"] {
        assert_eq!(launches(program, schedule)?.len(), 2);
    }
    Ok(())
}

/// How many times each kernel of a program is launched, on the CPU device with its own schedules or a GPU's.
fn launches(program: &str, schedule: &str) -> Outcome<Vec<u64>> {
    let folder = Folder::with("p.grid", program)?;
    let mut command = folder.gridlet();
    command.args(["run", "p.grid", "--device", "cpu", "--time"]).env("GRIDLET_SCHEDULE", schedule);
    let table = crate::support::Ran::of(&mut command)?.exited(0)?.stderr;
    let rows = table.lines().filter(|line| line.contains("p.grid:"));
    rows.map(|row| Ok(row.split_whitespace().nth(2).unwrap_or_default().parse()?)).collect()
}

fn steps_of_a_stencil_share_launches() -> Outcome {
    let step = |to, from| format!("{to}[1:-1, 1:-1] = {from}[2:, 1:-1] + {from}[:-2, 2:] + {from}[1:-1, :-2]");
    // Seven steps at a time, and a single one at the end; or nine at a time, each with a copy.
    let loops = [
        (36, format!("{}; a, b = b, a", step("b", "a")), 6),
        (18, format!("{}; {}", step("b", "a"), step("a", "b")), 6),
        (36, step("a", "a"), 8),
        (36, format!("{}; a[1:-1, 1:-1] = b[1:-1, 1:-1]", step("b", "a")), 8),
        (37, format!("{}; a[:] = b", step("b", "a")), 10),
        (36, "b[1:-1] = a[2:] + a[:-2]; a, b = b, a".into(), 6),
    ];
    for (trips, body, wanted) in loops {
        let arrays = "a, b = np.zeros((50, 50), float32), np.zeros((50, 50), float32)";
        let program = format!("def main():\n {arrays}\n for _ in range({trips}): {body}\n print(a[9, 9])\n");
        assert_eq!(launches(&program, "gpu")?.iter().sum::<u64>(), wanted, "{body}");
    }
    Ok(())
}

fn written_out_reductions_do_not_multiply() -> Outcome {
    let products = "m = (m[:, :, None] + w[None]).min(axis=1)\n".repeat(12);
    let ir = emit("ir", &format!("m, w = np.ones((64, 8)), np.ones((8, 8))\n{products}return m"), "")?;
    assert_eq!(nests(&ir).len(), 4);
    Ok(())
}

fn calls_of_one_function_share_its_kernel() -> Outcome {
    let ir = emit("ir", "return twice(x), twice(y)", "")?;
    assert_eq!((nests(&ir).len(), functions(&ir, "kernel twice").count(), functions(&ir, "kernel").count()), (2, 1, 1));
    Ok(())
}
