//! Differential tests: random programs must do the same however they are compiled and wherever they run.
//!
//! The reference is the evaluator on the front end's output, which no pass has touched. A program that disagrees is
//! shrunk and shown; once it is fixed, it belongs in `tests/cases`.
//!
//! `GRIDLET_SEEDS=FIRST..END` tries those seeds on all cores instead of the usual few, `GRIDLET_SECONDS` ends such a
//! run early, and `GRIDLET_SHOW=1` prints each program before it runs.

mod arrays;
mod engines;
mod expressions;
mod kernels;
mod loops;
mod tape;
mod writer;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use gridlet::Device;
use libtest_mimic::Trial;

use crate::support::{Needs, Outcome, trial};
use engines::{Build, End, Engine, Run};
use tape::Tape;
use writer::Writer;

/// How many programs are tried while one is shrunk.
const SHRINK_ATTEMPTS: usize = 600;
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Program {
    pub text: String,
    /// Whether only one thread can fault, so that the fault is determined.
    pub has_one_thread: bool,
    /// Whether one thread may print while another faults.
    pub prints_in_parallel: bool,
    /// Whether [`gridlet_ir::abi::Facts::narrow_integers`] holds of every launch.
    pub narrow_integers: bool,
}

type Generator = fn(&mut Tape) -> Program;

pub fn trials() -> Vec<Trial> {
    let generators: [(_, Generator); 2] =
        [("kernels", |tape| Writer::new(tape).kernel_program()), ("arrays", |tape| Writer::new(tape).array_program())];
    let mut trials = Vec::new();
    for (family, generate) in generators {
        let name = |engine: &str| format!("differential::{engine}::{family}");
        trials.push(trial(name("passes"), Needs::Nothing, move || compare(generate, &Engine::Passes, 0..70)));
        for (position, build) in [Build::Optimised, Build::Debug, Build::Unchecked].into_iter().enumerate() {
            let first = 1000 * (position as u64 + 1);
            let name = |device: &str| name(&format!("{device}::{build:?}").to_lowercase());
            let on = move |device| compare(generate, &Engine::Device(device, build), first..first + 10);
            trials.push(trial(name("cpu"), Needs::Nothing, move || on(Device::cpu())));
            trials.push(trial(name("gpu"), Needs::Gpu, move || on(Device::cuda(0)?)));
        }
    }
    trials
}

fn compare(generate: Generator, engine: &Engine, default_seeds: Range<u64>) -> Outcome {
    let (seeds, threads) = match env::var("GRIDLET_SEEDS") {
        Ok(seeds) => {
            let (first, end) = seeds.split_once("..").ok_or("GRIDLET_SEEDS has the form FIRST..END")?;
            (first.parse()?..end.parse()?, thread::available_parallelism()?.get())
        }
        Err(_) => (default_seeds.clone(), 1),
    };
    let seconds = env::var("GRIDLET_SECONDS").map_or(Ok(u64::MAX), |seconds| seconds.parse())?;
    let start = Instant::now();
    let share = |thread| {
        let own = seeds.clone().skip(thread).step_by(threads).take_while(|_| start.elapsed().as_secs() < seconds);
        own.map(|seed| try_seed(generate, engine, seed)).collect::<Outcome<Vec<_>>>()
    };
    let ends = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        workers.into_iter().map(|worker| worker.join().map_err(|_| "a panic")?).collect::<Outcome<Vec<_>>>()
    })?;
    let faults: Vec<bool> = ends.into_iter().flatten().flatten().collect();
    if seeds != default_seeds {
        let faulted = faults.iter().filter(|&&fault| fault).count();
        println!("{} programs agreed on {engine}, {faulted} of them in a fault", faults.len());
    }
    if faults.is_empty() { Err("no program was compared".into()) } else { Ok(()) }
}

/// Whether the seed's program ends in a fault, if it was compared.
fn try_seed(generate: Generator, engine: &Engine, seed: u64) -> Outcome<Option<bool>> {
    let mut tape = Tape::seeded(seed);
    let program = generate(&mut tape);
    if env::var_os("GRIDLET_SHOW").is_some() {
        println!("# Seed {seed}\n{}", program.text);
    }
    match watched(seed, || attempt(&program, engine)) {
        Verdict::Skipped => Ok(None),
        Verdict::Agreed { with_fault } => Ok(Some(with_fault)),
        Verdict::Disagreed(report) => {
            // Shrinking takes minutes on a GPU, and a run may be cut short before then.
            eprintln!("shrinking seed {seed}:\n{report}");
            let fails = |tape: &mut Tape| matches!(attempt(&generate(tape), engine), Verdict::Disagreed(_));
            let small = generate(&mut tape.shrink(SHRINK_ATTEMPTS, fails));
            let (text, report) = match attempt(&small, engine) {
                Verdict::Disagreed(report) => (small.text, report),
                _ => (program.text, report),
            };
            Err(format!("seed {seed}:\n{text}\n{report}").into())
        }
    }
}

/// Names a seed that takes too long. A kernel that never ends holds up the other threads, whose seeds come later.
fn watched<T>(seed: u64, work: impl FnOnce() -> T) -> T {
    let (_running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            eprintln!("seed {seed} is still running after {PATIENCE:?}");
        }
    });
    work()
}

enum Verdict {
    Agreed {
        with_fault: bool,
    },
    /// The program faults, so an unchecked build may not run it.
    Skipped,
    Disagreed(String),
}

fn attempt(program: &Program, engine: &Engine) -> Verdict {
    let run = || {
        let instance = match engines::instantiate(program) {
            Ok(instance) => instance,
            Err(errors) => return Verdict::Disagreed(errors),
        };
        let expected = engines::evaluate(&instance);
        let with_fault = matches!(expected.end, End::Fault(..));
        if engine.is_unchecked() && expected.end != End::Returned {
            return Verdict::Skipped;
        }
        let found = engine.run(program, &instance);
        if found.agrees_with(&expected, program) {
            return Verdict::Agreed { with_fault };
        }
        Verdict::Disagreed(format!(
            "the reference: {}\n{engine}: {}",
            describe(&expected, &found),
            describe(&found, &expected)
        ))
    };
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Verdict::Disagreed("the compiler panicked".into()))
}

/// How a run ended, with its output from just before it differs from the other's.
fn describe(run: &Run, other: &Run) -> String {
    let same = run.output.chars().zip(other.output.chars()).take_while(|(a, b)| a == b).count();
    let shown: String = run.output.chars().skip(same.saturating_sub(40)).take(160).collect();
    format!("{:?}, having printed (from character {}) {shown:?}", run.end, same.saturating_sub(40))
}
