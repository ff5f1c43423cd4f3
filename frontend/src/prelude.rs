//! The prelude: Python's built-ins, `math`, NumPy and Numba, written in Gridlet. A module is parsed on first use.

use std::sync::{Arc, LazyLock, OnceLock};

use cranelift_entity::EntityRef;
use gridlet_ir::{Diagnostic, FileId, SourceFile, Sources};

use crate::file::File;

/// Each module's path and text, sorted by path. A module's place here is its [`FileId`] in every program.
static MODULES: LazyLock<Vec<(&str, &str)>> =
    LazyLock::new(|| from_folder().unwrap_or_else(|| Vec::from(include!(concat!(env!("OUT_DIR"), "/prelude.rs")))));

/// In a development build, `GRIDLET_PRELUDE` names a folder to read the prelude from, so that editing it takes no
/// rebuild. Errors then show their place in the prelude.
pub fn is_from_folder() -> bool {
    cfg!(debug_assertions) && std::env::var_os("GRIDLET_PRELUDE").is_some()
}

fn from_folder() -> Option<Vec<(&'static str, &'static str)>> {
    let folder = std::fs::read_dir(std::env::var_os("GRIDLET_PRELUDE").filter(|_| is_from_folder())?).ok()?;
    let read = |entry: std::fs::DirEntry| {
        let module = entry.file_name().to_str()?.strip_suffix(".grid")?.to_owned();
        Some((&*module.leak(), &*std::fs::read_to_string(entry.path()).ok()?.leak()))
    };
    let mut modules: Vec<_> = folder.flatten().filter_map(read).collect();
    modules.sort_unstable();
    Some(modules)
}

static SOURCES: LazyLock<Sources> = LazyLock::new(|| {
    let source = |&(module, text): &(&str, &'static str)| Arc::new(SourceFile::of_prelude(format!("<{module}>"), text));
    MODULES.iter().map(source).collect()
});

type Parsed = Result<Arc<File>, Vec<Diagnostic>>;

static FILES: LazyLock<Vec<OnceLock<Parsed>>> = LazyLock::new(|| MODULES.iter().map(|_| OnceLock::new()).collect());

/// The sources that every program starts with.
pub fn sources() -> Sources {
    SOURCES.clone()
}

pub fn find(module: &str) -> Option<FileId> {
    MODULES.binary_search_by_key(&module, |&(name, _)| name).ok().map(FileId::new)
}

/// Whether programs may import the module. The others have a part that starts with one underscore.
pub fn is_public(module: &str) -> bool {
    module.split('.').all(|part| !part.starts_with('_') || part.starts_with("__"))
}

pub fn public() -> impl Iterator<Item = &'static str> {
    MODULES.iter().map(|&(module, _)| module).filter(|module| is_public(module))
}

/// The module path of a prelude file.
pub fn module_of(id: FileId) -> Option<&'static str> {
    MODULES.get(id.index()).map(|&(module, _)| module)
}

pub fn file(id: FileId) -> Option<Parsed> {
    Some(FILES.get(id.index())?.get_or_init(|| File::parse(id, SOURCES[id].clone()).map(Arc::new)).clone())
}
