//! Real runs of cuda-gdb, compute-sanitizer and Nsight Compute.
//!
//! Each `tests/debugger/*.session` runs through `gridlet debug`, and through a Rust host that has its source as a
//! string. Its first line names the program. Then each `(cuda-gdb) COMMAND` is followed by what its output must hold,
//! in order. `= NAME` is the source line whose comment is `# @NAME`, `:@NAME` is that line's number, and `! TEXT` must
//! not appear.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use gridlet::{Device, Options, Source};
use gridlet_codegen::toolkit::find_program;
use libtest_mimic::Trial;

use crate::support::{Folder, Needs, Outcome, Ran, built, files, root, stem, trial, trials};

/// Makes this binary the Rust host of the program that it names.
const HOST: &str = "GRIDLET_TEST_HOST";
const PROMPT: &str = "(cuda-gdb) ";

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![Needs::Gpu; a_kernel_runs_where_nothing_can_be_written];
    trials.extend(trials![
        Needs::WholeGpu;
        line_info_shows_inlined_helpers,
        a_core_dump_blames_the_access,
        cached_kernels_under_odd_paths_find_their_source,
        compute_sanitizer_names_the_line,
        nsight_compute_shows_the_source,
    ]);
    for path in files("tests/debugger", "session") {
        for (way, start) in [("cli", through_the_cli as Start), ("host", through_a_host)] {
            let (name, path) = (format!("debugger::{way}::{}", stem(&path)), path.clone());
            trials.push(trial(name, Needs::WholeGpu, move || Session::read(&path)?.verify(&programs()?, start)));
        }
    }
    trials
}

/// If this process was started as a host: runs its program, which it compiles from strings.
pub fn act_as_host() -> Option<ExitCode> {
    let name = env::var(HOST).ok()?;
    let run = || -> Result<(), Box<dyn std::error::Error>> {
        let read = |name: &str| fs::read_to_string(source_path(name));
        let options = Options::new().import("geometry", read("geometry.grid")?);
        let module = Device::cuda(0)?.compile_with(Source::named(&name, read(&name)?), &options)?;
        Ok(module.run("main", &mut [], None).map(drop)?)
    };
    Some(run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

pub fn source_path(name: &str) -> PathBuf {
    root().join("tests/debugger").join(name)
}

/// The number of the line of a program whose comment is `# @NAME`.
pub fn line_named(program: &str, name: &str) -> Outcome<u64> {
    let text = fs::read_to_string(source_path(program))?;
    let index = text.lines().position(|line| line.ends_with(&format!("# @{name}")));
    Ok(index.ok_or(format!("{program} has no line named {name}"))? as u64 + 1)
}

/// A folder with a copy of each program.
pub fn programs() -> Outcome<Folder> {
    let folder = Folder::new()?;
    for path in files("tests/debugger", "grid") {
        fs::copy(&path, folder.path(&format!("{}.grid", stem(&path))))?;
    }
    Ok(folder)
}

fn tool(folder: &Folder, name: &str) -> Outcome<Command> {
    Ok(folder.command(find_program(name).ok_or(format!("{name} is not installed"))?))
}

/// Makes the command that runs cuda-gdb, with these arguments, on a program.
type Start = fn(&Folder, &str, &[String]) -> Outcome<Command>;

fn through_the_cli(folder: &Folder, program: &str, arguments: &[String]) -> Outcome<Command> {
    let mut command = folder.gridlet();
    command.args(["debug", program, "--"]).args(arguments);
    Ok(command)
}

fn through_a_host(folder: &Folder, program: &str, arguments: &[String]) -> Outcome<Command> {
    // The files go, so that only the copies that Gridlet saves can be found.
    ["geometry.grid", program].iter().try_for_each(|name| fs::remove_file(folder.path(name)))?;
    fs::write(folder.path("printers.py"), folder.run("printers")?.output()?)?;
    let mut command = tool(folder, "cuda-gdb")?;
    command.env(HOST, program).env("GRIDLET_DEBUG", "1").env("CARGO_MANIFEST_DIR", root());
    command.args(["-x", "printers.py", "-ex", "set breakpoint pending on"]).args(arguments).arg(env::current_exe()?);
    Ok(command)
}

struct Session {
    program: String,
    /// Each command, and what its output must hold.
    steps: Vec<(String, Vec<String>)>,
}

impl Session {
    fn read(path: &Path) -> Outcome<Self> {
        Self::parse(&fs::read_to_string(path)?)
    }

    fn parse(text: &str) -> Outcome<Self> {
        let (program, rest) = text.split_once('\n').ok_or("the session is empty")?;
        let mut steps: Vec<(String, Vec<String>)> = Vec::new();
        for line in rest.lines().filter(|line| !line.is_empty()) {
            let line = match (line.strip_prefix("= "), line.split_once(":@")) {
                (Some(name), _) => format!("# @{name}\n"),
                (_, Some((before, after))) => {
                    let (name, after) = after.split_at(after.find(' ').unwrap_or(after.len()));
                    format!("{before}:{}{after}", line_named(program, name)?)
                }
                _ => line.to_owned(),
            };
            match line.strip_prefix(PROMPT) {
                Some(command) => steps.push((command.to_owned(), Vec::new())),
                None => steps.last_mut().ok_or("the session starts with output")?.1.push(line),
            }
        }
        Ok(Self { program: program.to_owned(), steps })
    }

    fn verify(&self, folder: &Folder, start: impl FnOnce(&Folder, &str, &[String]) -> Outcome<Command>) -> Outcome {
        let mut arguments = ["-nx", "-batch"].map(String::from).to_vec();
        for (command, _) in &self.steps {
            arguments.extend(["-ex".into(), format!("echo {PROMPT}{command}\\n"), "-ex".into(), command.clone()]);
        }
        let mut command = start(folder, &self.program, &arguments)?;
        let log = fs::File::create(folder.path("log"))?;
        command
            .env("TMPDIR", folder.path(""))
            .env("LC_ALL", "C.UTF-8")
            .stdout(log.try_clone()?)
            .stderr(log)
            .status()?;
        let transcript = String::from_utf8_lossy(&fs::read(folder.path("log"))?).into_owned();

        let mut outputs = transcript.split(PROMPT).skip(1);
        for (number, (command, expected)) in self.steps.iter().enumerate() {
            let output = outputs.next().and_then(|output| Some(output.split_once('\n')?.1)).unwrap_or_default();
            let mut rest = output;
            for text in expected {
                let holds = match text.strip_prefix("! ") {
                    Some(absent) => !output.contains(absent),
                    None => rest.split_once(text.as_str()).map(|(_, after)| rest = after).is_some(),
                };
                if !holds {
                    return Err(format!("command {number}, `{command}`, does not meet {text:?}:\n{transcript}").into());
                }
            }
        }
        Ok(())
    }
}

fn line_info_shows_inlined_helpers() -> Outcome {
    let session = Session::parse(
        "fault.grid\n(cuda-gdb) run\nthread (37,0,0)\n= access\n\
         (cuda-gdb) backtrace\nin gather\nfault.grid:@access in fetch inlined from \nfault.grid:@inner_call",
    )?;
    session.verify(&programs()?, |folder, program, arguments| {
        let mut command = through_a_host(folder, program, arguments)?;
        command.env_remove("GRIDLET_DEBUG");
        Ok(command)
    })
}

fn a_core_dump_blames_the_access() -> Outcome {
    let folder = programs()?;
    let mut run = folder.gridlet();
    run.args(["run", "fault.grid", "--debug"]).env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1");
    Ran::of(
        run.env("CUDA_COREDUMP_FILE", folder.path("gpu.core")).env("CUDA_COREDUMP_GENERATION_FLAGS", "skip_abort"),
    )?;
    let session = Session::parse(
        "fault.grid\n(cuda-gdb) target cudacore gpu.core\nthread (37,0,0)\n= access\n(cuda-gdb) backtrace\n\
         fetch\nfault.grid:@access\nblend\nfault.grid:@inner_call\ngather\nfault.grid:@outer_call\n\
         (cuda-gdb) print doubled\n = 74",
    )?;
    session.verify(&folder, |folder, _, arguments| {
        let mut command = tool(folder, "cuda-gdb")?;
        command.args(arguments);
        Ok(command)
    })
}

fn cached_kernels_under_odd_paths_find_their_source() -> Outcome {
    const PLACE: &str = "mes données";
    let folder = programs()?;
    fs::create_dir(folder.path(PLACE))?;
    let moved = format!("{PLACE}/pas à pas.grid");
    fs::rename(folder.path("steps.grid"), folder.path(&moved))?;
    fs::rename(folder.path("geometry.grid"), folder.path(&format!("{PLACE}/geometry.grid")))?;
    let session = Session::parse(
        "steps.grid\n(cuda-gdb) break 'pas à pas.grid':@total\n(cuda-gdb) run\n= total\n\
         (cuda-gdb) break geometry.grid:2\n(cuda-gdb) continue\n= squared",
    )?;
    // The second run loads its kernels from the cache.
    (0..2).try_for_each(|_| session.verify(&folder, |folder, _, arguments| through_the_cli(folder, &moved, arguments)))
}

fn a_kernel_runs_where_nothing_can_be_written() -> Outcome {
    let folder = programs()?;
    let (mut host, nowhere) = (folder.command(env::current_exe()?), folder.path("steps.grid/below a file"));
    host.env(HOST, "steps.grid").env("GRIDLET_DEBUG", "1").env("CARGO_MANIFEST_DIR", root());
    let output = Ran::of(host.env("GRIDLET_CACHE_DIR", &nowhere).env("TMPDIR", &nowhere))?.output()?;
    assert_eq!(output, "[2.0, 2.0, 2.0, 2.0]\n");
    Ok(())
}

fn compute_sanitizer_names_the_line() -> Outcome {
    let source = "def poke(x, i):\n    x[i] = 1\n@cuda.jit\ndef stray(x, i):\n    poke(x, i)\n\
        def main():\n    stray[1, 1](np.zeros(4), 1 << 28)\n";
    let folder = Folder::with("stray.grid", source)?;
    let mut command = tool(&folder, "compute-sanitizer")?;
    let report = Ran::of(command.arg(built("gridlet")).args(["run", "stray.grid", "--unchecked"]))?.stdout;
    for expected in ["Invalid __global__ write", "poke", "stray.grid:2", "stray.grid:5"] {
        assert!(report.contains(expected), "no `{expected}` in:\n{report}");
    }
    Ok(())
}

fn nsight_compute_shows_the_source() -> Outcome {
    let folder = programs()?;
    let mut command = tool(&folder, "ncu")?;
    command.args(["--kernel-name", "walk", "--launch-count", "1", "--section", "SourceCounters"]);
    command.args(["--page", "source", "--print-source", "cuda,sass"]).arg(built("gridlet")).args(["run", "steps.grid"]);
    let report = Ran::of(&mut command)?.output()?;
    for expected in ["walk", "steps.grid", "out[i] += 1"] {
        assert!(report.contains(expected), "no `{expected}` in:\n{report}");
    }
    Ok(())
}
