//! What the test modules share: finding files, running the program, and skipping what this machine cannot run.
//!
//! Everything is found at run time, so that the same binary works in a checkout and in an unpacked bundle.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, RwLock};
use std::{env, fs};

use libtest_mimic::{Completion, Failed, Trial};
use tempfile::TempDir;

/// What a test gives. Any error converts to `Failed`, and a panic fails the test too.
pub type Outcome<T = ()> = Result<T, Failed>;

/// What a test needs in order to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    Gpu,
    /// A GPU that no other test is using. cuda-gdb can lose a warp, or hang, when the GPU switches processes.
    WholeGpu,
}

/// Makes trials of `fn() -> Outcome` functions, named after them and their module: `trials![Needs::Gpu; one, two]`.
macro_rules! trials {
    ($needs:expr; $($test:ident),+ $(,)?) => {
        vec![$($crate::support::trial(
            concat!(module_path!(), "::", stringify!($test)).trim_start_matches("suite::"), $needs, $test,
        )),+]
    };
}
pub(crate) use trials;

/// A test that is skipped, with the reason, where its needs are not met. `GRIDLET_REQUIRE_GPU=1` makes that a failure.
pub fn trial(name: impl Into<String>, needs: Needs, test: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    static TURNS: RwLock<()> = RwLock::new(());
    let in_turn = move || {
        // Any test may use the GPU, since it is the default device.
        let _alone = (needs == Needs::WholeGpu).then(|| TURNS.write());
        let _beside_others = (needs != Needs::WholeGpu).then(|| TURNS.read());
        test()
    };
    Trial::ignorable_test(name, move || match (needs != Needs::Nothing).then(missing_gpu).flatten() {
        None => in_turn().map(|()| Completion::Completed),
        Some(reason) if env::var_os("GRIDLET_REQUIRE_GPU").is_some_and(|value| value == "1") => Err(reason.into()),
        Some(reason) => Ok(Completion::ignored_with(reason)),
    })
}

/// A test that is always skipped.
pub fn skipped(name: impl Into<String>, reason: String) -> Trial {
    Trial::ignorable_test(name, move || Ok(Completion::ignored_with(reason)))
}

/// Why no GPU can be used, if none can.
pub fn missing_gpu() -> Option<&'static str> {
    static PROBE: LazyLock<Option<String>> = LazyLock::new(|| {
        let ran = Folder::with("empty.grid", "def main(): pass")
            .and_then(|folder| folder.run("run empty.grid --device cuda"));
        let ran = ran.expect("the program can be started");
        (ran.status != 0).then(|| ran.stderr.lines().next().unwrap_or_default().trim_start_matches("error: ").into())
    });
    PROBE.as_deref()
}

/// The top of the checkout or bundle.
pub fn root() -> PathBuf {
    let package = env::var_os("CARGO_MANIFEST_DIR").map_or_else(env::current_dir, |folder| Ok(folder.into()));
    let package = package.expect("there is a working directory");
    let root = package.ancestors().find(|folder| folder.join("tests/cases").is_dir());
    root.expect("the tests run inside a checkout or a bundle").into()
}

/// The files with this extension in a folder under [`root`], in order.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(root().join(folder)).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths
}

/// A file's name without its extension.
pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// A built program, such as `gridlet` or `examples/host`.
pub fn built(name: &str) -> PathBuf {
    let mut folder = env::current_exe().expect("the test binary has a path");
    folder.pop();
    folder.with_file_name(name)
}

/// A scratch folder in which programs run. It holds their cache too, so that no test depends on another.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Outcome<Self> {
        Ok(Self(TempDir::new()?))
    }

    /// A folder with one file.
    pub fn with(name: &str, contents: impl AsRef<[u8]>) -> Outcome<Self> {
        let folder = Self::new()?;
        fs::write(folder.path(name), contents)?;
        Ok(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A command that runs `program` here, and stops it if it hangs.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", "120"]).arg(program);
        command.current_dir(&self.0).env("GRIDLET_CACHE_DIR", self.path(".cache")).env_remove("GRIDLET_DEBUG");
        command
    }

    /// A command that runs `gridlet` here.
    pub fn gridlet(&self) -> Command {
        self.command(built("gridlet"))
    }

    /// Runs `gridlet` with arguments that are parted by spaces.
    pub fn run(&self, arguments: &str) -> Outcome<Ran> {
        Ran::of(self.gridlet().args(arguments.split_whitespace()))
    }
}

/// A finished process.
#[derive(Debug)]
pub struct Ran {
    /// 124 if it hung, and -1 or more than 128 if a signal ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Outcome<Self> {
        let output = command.output()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        })
    }

    /// Demands this exit status.
    pub fn exited(self, status: i32) -> Outcome<Self> {
        if self.status == status {
            return Ok(self);
        }
        Err(format!("exit status {}, wanted {status}\n{}{}", self.status, self.stdout, self.stderr).into())
    }

    /// Demands success, and gives the standard output.
    pub fn output(self) -> Outcome<String> {
        Ok(self.exited(0)?.stdout)
    }
}
