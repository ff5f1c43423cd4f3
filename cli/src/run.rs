//! `gridlet run`: calls a function or launches a kernel with arguments from the command line, and saves its arrays.
//!
//! The command line and the places to save to are checked before the program runs, so that no long run is wasted.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gridlet::{Device, FunctionInfo, Launch, Program, Source, Value, npy};

use crate::arguments::{Compile, DeviceChoice, Run};
use crate::failure::{Failure, note, output};
use crate::progress::{self, Progress};
use crate::{save, timings};

/// A `NAME=VALUE`.
pub type Binding<'a> = (&'a str, &'a OsStr);

pub fn run(arguments: &Run) -> Result<(), Failure> {
    let (name, given) = match arguments.call.split_first() {
        Some((first, rest)) if !first.as_bytes().contains(&b'=') => (first.to_string_lossy(), rest),
        _ => ("main".into(), &arguments.call[..]),
    };
    let given = given.iter().map(|text| binding(text, "NAME=VALUE")).collect::<Result<Vec<_>, _>>()?;
    let saves =
        arguments.save.iter().map(|text| binding(text, "--save NAME=FILE.npy")).collect::<Result<Vec<_>, _>>()?;

    let saving = !saves.is_empty();
    let print = move |text: &str| progress::print(text).map_err(|error| abandon(error, saving));
    let options = arguments.compile.options().timings(arguments.time).on_print(print);
    let program = Program::load(Source::file(&arguments.file)?, &options)?;
    let function = program.function(&name)?;
    check_arguments(&name, &function, &given)?;
    save::check(&saves, &given, &program)?;
    let launch = launch(&name, &function, arguments)?;

    let device = open_device(&arguments.compile)?;
    let module = device.load(&program)?;
    let mut values = given.iter().map(|&binding| argument(&device, binding)).collect::<Result<Vec<_>, _>>()?;
    // Under a debugger the line would be drawn over its prompt.
    let debugging = arguments.compile.debug || std::env::var_os("GRIDLET_DEBUG").is_some();
    let progress = if debugging { None } else { Progress::start(&name) };
    let result = module.run(&name, &mut values, launch)?;
    drop(progress);

    let saved = save::all(&saves, &values, &result);
    // What could not be saved is at least shown.
    let is_shown = saved.is_err() || !save::covers(&saves, &result);
    let shown = if is_shown && !matches!(result, Value::None) { output(result.to_text()? + "\n") } else { Ok(()) };
    saved.and(shown)?;
    if arguments.time {
        note(timings::table(&module.timings()?));
    }
    // All the work has been waited for. Exiting frees the memory, the kernels and the context at once.
    std::mem::forget((result, values, module, device));
    Ok(())
}

/// Ends the process when its output cannot be written. Returning the error would wait for the kernel that is printing,
/// which may never end.
fn abandon(error: io::Error, saving: bool) -> ! {
    let failure = match Failure::from(gridlet::Error::Output(error)) {
        failure if saving => Failure::Other(format!("{failure}; nothing was saved")),
        failure => failure,
    };
    // SAFETY: it runs no exit handlers, which would crash a compile that is under way on another thread.
    unsafe { libc::_exit(failure.report().into()) }
}

fn usage<T>(message: String) -> Result<T, Failure> {
    Err(Failure::Usage(message))
}

/// Parts `NAME=VALUE`. The value may be a path, and so need not be UTF-8.
fn binding<'a>(text: &'a OsStr, form: &str) -> Result<Binding<'a>, Failure> {
    let mut halves = text.as_bytes().splitn(2, |&byte| byte == b'=');
    match (halves.next().map(str::from_utf8), halves.next()) {
        (Some(Ok(name)), Some(value)) if !name.is_empty() && !value.is_empty() => Ok((name, OsStr::from_bytes(value))),
        _ => usage(format!("expected {form}, found `{}`", text.display())),
    }
}

fn check_arguments(function_name: &str, function: &FunctionInfo, given: &[Binding]) -> Result<(), Failure> {
    let params: Vec<&str> = function.params.iter().map(|param| &*param.name).collect();
    let signature = format!("`{function_name}({})`", params.join(", "));
    for (index, (name, _)) in given.iter().enumerate() {
        if !params.contains(name) {
            return usage(format!("{signature} has no parameter `{name}`"));
        }
        if given[..index].iter().any(|(earlier, _)| earlier == name) {
            return usage(format!("the argument `{name}` is given twice"));
        }
    }
    let required = function.params.iter().filter(|param| !param.has_default).map(|param| &*param.name);
    match required.into_iter().find(|param| given.iter().all(|(name, _)| name != param)) {
        Some(name) => usage(format!("{signature} needs `{name}`; give it as {name}=VALUE or {name}=FILE.npy")),
        None => Ok(()),
    }
}

fn launch(name: &str, function: &FunctionInfo, arguments: &Run) -> Result<Option<Launch>, Failure> {
    match (function.is_kernel, arguments.grid.zip(arguments.block)) {
        (true, Some((grid, block))) => {
            Ok(Some(Launch::new(grid, block).shared_bytes(arguments.shared.unwrap_or(0) as usize)))
        }
        (true, None) => usage(format!("`{name}` is a kernel; give its threads with `--grid G --block B`")),
        (false, Some(_)) => usage(format!("`{name}` is not a kernel, so it takes no `--grid` or `--block`")),
        (false, None) => Ok(None),
    }
}

fn open_device(options: &Compile) -> Result<Device, Failure> {
    match (options.device, options.sanitize) {
        (Some(DeviceChoice::Cuda(_)), true) => usage("`--sanitize` runs on the CPU; leave out `--device`".into()),
        (Some(DeviceChoice::Cuda(ordinal)), false) => Ok(Device::cuda(ordinal)?),
        (Some(DeviceChoice::Cpu), _) | (None, true) => Ok(Device::cpu()),
        (None, false) => {
            let device = Device::best()?;
            if !device.is_gpu() {
                note("note: no GPU was found, so this runs on the CPU");
            }
            Ok(device)
        }
    }
}

fn argument(device: &Device, (name, text): Binding) -> Result<(String, Value), Failure> {
    let path = Path::new(text);
    let value = match text.to_str().and_then(Value::parse) {
        Some(value) => value,
        None if npy::is_array_path(path) || path.exists() => Value::from_host(device, &npy::read(path)?)?,
        None => {
            let (text, kinds) =
                (text.display(), "a number, `True`, `False`, a quoted string, a tuple or a `.npy` file");
            return usage(format!("`{name}={text}` is not {kinds}"));
        }
    };
    Ok((name.into(), value))
}
