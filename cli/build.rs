//! Links the program so that it starts quickly. Most of its start-up is the loader's work on LLVM.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PREFIX: &str = "LLVM_SYS_140_PREFIX";
const ARCHIVE: &str = "libstdc++.a";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={PREFIX}");
    // At a fixed address, a hundred thousand pointers in LLVM's tables need no relocating.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // An LLVM that is not the system's may need a newer C++ library than the system has.
    if let Some(archive) = system_archive().filter(|_| env::var_os(PREFIX).is_none()) {
        // `llvm-sys` asks for the library by name, and the linker takes it from the first folder that has either kind.
        let folder = PathBuf::from(env::var("OUT_DIR")?);
        fs::copy(archive, folder.join(ARCHIVE))?;
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    Ok(())
}

/// The C++ library as an archive, if the compiler that links has one.
fn system_archive() -> Option<PathBuf> {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let answer = Command::new(linker).arg(format!("-print-file-name={ARCHIVE}")).output().ok()?.stdout;
    let path = Path::new(str::from_utf8(&answer).ok()?.trim());
    path.is_absolute().then(|| path.to_owned())
}
