//! Sources made to exhaust the compiler, and large honest ones. Each is compiled with 2 MiB of stack and a cap on
//! memory.

use libtest_mimic::Trial;

use crate::support::{Folder, Needs, Outcome, Ran, built, trial};

/// The stack, and then the heap, in KiB.
const LIMITS: &str = "ulimit -s 2048 && ulimit -d 2000000";

enum Expect {
    Prints(&'static str),
    /// An error with these words.
    Refused(&'static str),
}

pub fn trials() -> Vec<Trial> {
    let all = within_the_limits().into_iter().chain(past_the_limits());
    let all = all.map(|case| (case, "run p.grid --device cpu")).chain([(many_entries(), "check p.grid")]);
    all.map(|((name, source, expect), arguments)| {
        trial(format!("hostile::{name}"), Needs::Nothing, move || run(&source, arguments, expect))
    })
    .collect()
}

fn run(source: &str, arguments: &str, expect: Expect) -> Outcome {
    let folder = Folder::with("p.grid", source)?;
    let mut command = folder.command("sh");
    command.arg("-c").arg(format!("{LIMITS} && exec \"$0\" {arguments}")).arg(built("gridlet"));
    let ran = Ran::of(&mut command)?;
    match expect {
        Expect::Prints(line) => assert_eq!(ran.output()?.trim_end(), line),
        Expect::Refused(words) => {
            let message = ran.exited(1)?.stderr;
            assert!(message.contains(words), "{message:.2000}");
            assert!(message.len() < 100_000, "the message has {} bytes", message.len());
        }
    }
    Ok(())
}

/// The text that `line` gives for each of `1..=count`.
fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|index| line(index) + "\n").collect()
}

/// A program that prints `f(1)` from array code and from a thread.
fn on_both(f: String) -> String {
    f + "\n@cuda.jit\ndef k(a):\n a[0] = f(a[0])\ndef main():\n a = np.ones(1, int64)\n k[1, 1](a)\n print(a[0], f(len(a)))\n"
}

fn within_the_limits() -> Vec<(&'static str, String, Expect)> {
    let returning = |value: String| on_both(format!("def f(x):\n return {value}"));
    let nested = |header: &str| {
        let blocks = lines(95, |depth| " ".repeat(depth) + header);
        on_both(format!("def f(x):\n s = 0\n{blocks}{}s += 2\n return s", " ".repeat(96)))
    };
    let elifs = lines(990, |n| format!(" elif x == {}: y = {n}", 991 - n));
    let calls = lines(200, |n| format!("def f{n}(x): return f{}(x) + 1", n - 1));
    let tree = lines(60, |n| format!("def f{n}(x): return f{0}(x) if x else f{0}(x + 1)", n - 1));
    let shifts = lines(40, |n| format!("  v{} = v{}", 41 - n, 40 - n));
    let shifted = format!(
        "def f(x):\n{} v0 = 1.5\n for i in range(50 * x):\n{shifts} return int(v40 * 2)",
        lines(40, |n| format!(" v{n} = 0"))
    );
    let records = lines(60, |n| format!("@record\nclass R{n}:\n a: R{}", n - 1));
    let table = format!("T = np.array([{}], int8)\ndef f(x):\n return T[-x]", "1, 2, ".repeat(25_000));
    let prints = Expect::Prints;
    vec![
        ("long_sum", returning("x + ".repeat(990) + "x"), prints("991 991")),
        ("long_negation", returning("- ".repeat(990) + "x"), prints("1 1")),
        ("long_conditional", returning("0 if x > 5 else ".repeat(990) + "x"), prints("1 1")),
        ("long_conjunction", returning("1 // x and ".repeat(3000) + "x"), prints("1 1")),
        ("long_comparison", returning("int(".to_owned() + &"1 // x <= ".repeat(100) + "x)"), prints("1 1")),
        ("long_elif", on_both(format!("def f(x):\n if x == 0: y = 0\n{elifs} return y")), prints("990 990")),
        (
            "many_returns",
            on_both(format!("def f(x):\n{} return 0", elifs.replace("elif", "if").replace("y =", "return"))),
            prints("990 990"),
        ),
        (
            "many_statements",
            on_both(format!("def f(x):\n{} return x", " x = x * 3 & 1023\n".repeat(5120))),
            prints("1 1"),
        ),
        ("deep_ifs", nested("if x:"), prints("2 2")),
        ("deep_loops", nested("for i in range(x):"), prints("2 2")),
        ("deep_calls", on_both(format!("def f0(x): return x\n{calls}f = f200")), prints("201 201")),
        ("doubling_calls", on_both(format!("def f0(x): return x\n{tree}f = f60")), prints("1 1")),
        ("slow_fixed_point", on_both(shifted), prints("3 3")),
        (
            "deep_records",
            on_both(format!("R0 = int64\n{records}def f(x):\n return R60(){} + x", ".a".repeat(60))),
            prints("1 1"),
        ),
        ("large_table", on_both(table), prints("2 2")),
        (
            "long_array_chain",
            format!("def main():\n a = np.ones(2)\n{} print(a[0])", " a = a + a - a\n".repeat(500)),
            prints("1.0"),
        ),
    ]
}

fn past_the_limits() -> Vec<(&'static str, String, Expect)> {
    let main = |body: &str| format!("def main():\n{body}\n");
    let doubled = |first: &str, op: &str| {
        format!("C0 = {first}\n{}{}", lines(100, |n| format!("C{n} = C{0}{op}C{0}", n - 1)), main(" print(C100)"))
    };
    let constants = lines(5000, |n| format!("C{n} = C{} + 1", n + 1)) + "C5001 = 0\n" + &main(" print(C1)");
    let calls = lines(5000, |n| format!("def f{n}(): f{}()", n + 1)) + "def f5001(): pass\n" + &main(" f1()");
    let records = lines(60, |n| format!("@record\nclass R{n}:\n a: R{0}\n b: R{0}", n - 1));
    let variants = lines(40, |n| format!("def f{n}(t):\n f{0}(t + (1,))\n f{0}(t + (1.5,))", n - 1));
    let unrolled = lines(30, |depth| " ".repeat(depth) + "for t in (1, 2.5, True):") + &" ".repeat(31) + "print(t)";
    let constant = |definitions: &str| format!("{definitions}\n{}", main(" print(C)"));
    let closures = lines(5000, |n| format!(" def f{n}(): return f{}", n - 1));
    let refused = Expect::Refused;
    vec![
        ("oversized_file", "#".repeat(17 << 20), refused("16 MiB")),
        ("endless_assignment", main(&format!(" {}1", "x=".repeat(3_000_000))), refused("tokens")),
        ("long_assignment", main(&format!(" {}1", "x=".repeat(300_000))), refused("steps")),
        (
            "many_array_statements",
            main(&format!(" a = np.ones(2)\n{}", " a = a + a\n".repeat(300_000))),
            refused("steps"),
        ),
        ("deep_brackets", main(&" (".repeat(1_000_000)), refused("limit")),
        ("endless_sum", main(&format!(" {}1", "1+".repeat(1_000_000))), refused("limit")),
        ("doubling_tuples", doubled("(1,)", " + "), refused("tuple")),
        ("doubling_nested_tuples", doubled("1", ", "), refused("tuple")),
        ("doubling_strings", doubled("'ab'", " + "), refused("string")),
        ("repeated_tuple", main(" print((1,) * 10**15)"), refused("tuple")),
        ("repeated_string", main(" print('ab' * 10**15)"), refused("p.grid:2:")),
        ("wide_format", main(" print(f'{1.5:999999999999.99999999999f}')"), refused("p.grid:2:")),
        ("chained_constants", constants, refused("deep")),
        ("chained_calls", calls, refused("deep")),
        ("doubling_records", format!("R0 = int8\n{records}{}", main(" R60()")), refused("at most")),
        (
            "huge_field",
            format!("@record\nclass R:\n a: float64[2**31, 2**31, 4]\n{}", main(" R()")),
            refused("at most"),
        ),
        (
            "huge_local_array",
            on_both("def f(x):\n return cuda.local.array((2**31, 2**31), int64)[x, x]".into()),
            refused("p.grid:2:"),
        ),
        ("growing_recursion", format!("def f(t):\n f((t, t))\n{}", main(" f(1)")), refused("p.grid:2:")),
        ("growing_loop", main(" t = 1\n while True:\n  t = (t, t)"), refused("p.grid:4:")),
        (
            "growing_rank",
            main(" a = np.zeros(1)\n a = a[None]".replace(" a = a[None]", &" a = a[None]\n".repeat(100)).as_str()),
            refused("axes"),
        ),
        ("doubling_specialisations", format!("def f0(t): pass\n{variants}{}", main(" f40(())")), refused("p.grid:")),
        ("unrolled_loops", main(&unrolled), refused("p.grid:")),
        ("endless_constant", constant("def f():\n while True: pass\nC = f()"), refused("p.grid:")),
        ("huge_constant", constant("C = np.ones(2**36)"), refused("p.grid:1:")),
        (
            "slow_constant",
            constant("def f():\n a = np.ones(2**20)\n for i in range(2**40): a += 1\n return a[0]\nC = f()"),
            refused("p.grid:"),
        ),
        ("importing_itself", format!("from p import C\n{}", main(" print(C)")), refused("p.grid:1:")),
        ("doubling_iterators", main(&format!(" z = (1,)\n{}", " z = zip(z, z)\n".repeat(100))), refused("at most")),
        ("nested_iterators", main(&format!(" z = (1,)\n{}", " z = reversed(z)\n".repeat(1000))), refused("deep")),
        ("doubling_types", main(&format!(" T = int\n{}", " T = tuple[T, T]\n".repeat(60))), refused("too large")),
        ("chained_closures", main(&format!(" f0 = 1\n{closures} f5000()")), refused("deep")),
        ("long_name", main(&format!(" {}", "a".repeat(200_000))), refused("aaaa")),
        ("many_errors", main(&lines(10_000, |n| format!(" v{n} = unknown_{n}"))), refused("unknown_1")),
    ]
}

/// Each entry point is checked with all that it reaches.
fn many_entries() -> (&'static str, String, Expect) {
    let shared = format!("def g(x):\n{} return x\n", " x = x * 3 + 1\n".repeat(10_000));
    let entries = lines(10_000, |n| format!("def f{n}(x: int): return g(x)"));
    ("many_entries", shared + &entries, Expect::Refused("steps"))
}
