//! The `gridlet` program: a thin user of the `gridlet` crate.

mod allocator;
mod arguments;
mod commands;
mod debug;
mod failure;
mod progress;
mod run;
mod save;
mod timings;

use std::process::ExitCode;

use clap::Parser;

use arguments::Command;

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(arguments) => run::run(&arguments),
        Command::Check { file, compile } => commands::check(&file, &compile),
        Command::Emit(arguments) => commands::emit(&arguments),
        Command::Debug { run, debugger } => debug::start(&run, &debugger),
        Command::Printers => failure::output(debug::PRINTERS),
        Command::Build(arguments) => commands::build(&arguments),
        Command::Doctor => commands::doctor(),
        Command::Cache { action } => commands::cache(action),
    };
    result.map_or_else(failure::Failure::report, |()| 0).into()
}
