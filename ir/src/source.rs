//! Source files, places in them, and the origins that nodes carry.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use cranelift_entity::{PrimaryMap, entity_impl};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(u32);
entity_impl!(FileId, "file");

/// Every file of a program.
pub type Sources = PrimaryMap<FileId, Arc<SourceFile>>;

/// One file of a program, with its text.
#[derive(Debug, Serialize, Deserialize)]
pub struct SourceFile {
    /// What messages call the file.
    pub name: String,
    /// The absolute path, or `None` for source that was given as a string.
    pub path: Option<PathBuf>,
    /// Whether this is part of the prelude, which backtraces and debuggers do not show.
    pub prelude: bool,
    text: Cow<'static, str>,
    #[serde(skip)]
    line_starts: OnceLock<Vec<u32>>,
}

/// A line and a column in characters, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl SourceFile {
    /// A file that is not part of the prelude.
    pub fn new(name: impl Into<String>, path: Option<PathBuf>, text: impl Into<String>) -> Self {
        let text = Cow::Owned(text.into());
        Self { name: name.into(), path, prelude: false, text, line_starts: OnceLock::new() }
    }

    /// A file of the prelude.
    pub fn of_prelude(name: String, text: &'static str) -> Self {
        Self { name, path: None, prelude: true, text: text.into(), line_starts: OnceLock::new() }
    }

    /// All of its text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where a byte offset lies.
    pub fn position(&self, offset: u32) -> Position {
        let line = self.line_starts().partition_point(|&start| start <= offset).max(1);
        let before = self.text.get(self.line_starts()[line - 1] as usize..offset as usize).unwrap_or("");
        Position { line: line as u32, column: before.chars().count() as u32 + 1 }
    }

    /// The bytes of a line, counted from 1, with its line ending.
    pub fn line_range(&self, line: u32) -> Option<std::ops::Range<usize>> {
        let start = *self.line_starts().get((line as usize).checked_sub(1)?)? as usize;
        Some(start..self.line_starts().get(line as usize).map_or(self.text.len(), |&end| end as usize))
    }

    /// Found on first use, since most files are never asked for a line.
    fn line_starts(&self) -> &[u32] {
        self.line_starts.get_or_init(|| {
            let first = if self.text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
            let breaks = self.text.match_indices(['\n', '\r']).map(|(at, _)| at);
            let ends = breaks.filter(|&at| !self.text.as_bytes()[at..].starts_with(b"\r\n"));
            [first].into_iter().chain(ends.map(|at| at + 1)).map(|at| at as u32).collect()
        })
    }
}

/// A range of bytes in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    /// The file, as an index of [`Sources`].
    pub file: FileId,
    /// The offset of the first byte.
    pub start: u32,
    /// The offset past the last byte.
    pub end: u32,
}

/// A function as the source has it, whatever it is specialised on or inlined into.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub name: Arc<str>,
    pub signature: Span,
}

/// The source that a node stands for, and the calls through which it was inlined.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin(Arc<OriginData>);

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct OriginData {
    span: Span,
    scope: Arc<Scope>,
    caller: Option<Origin>,
}

impl Origin {
    pub fn new(span: Span, scope: Arc<Scope>) -> Self {
        Self(Arc::new(OriginData { span, scope, caller: None }))
    }

    pub fn span(&self) -> Span {
        self.0.span
    }

    /// The function whose text holds the span.
    pub fn scope(&self) -> &Arc<Scope> {
        &self.0.scope
    }

    /// The call through which that function was inlined.
    pub fn caller(&self) -> Option<&Origin> {
        self.0.caller.as_ref()
    }

    /// This origin and then its callers, innermost first.
    pub fn chain(&self) -> impl Iterator<Item = &Origin> {
        std::iter::successors(Some(self), |origin| origin.caller())
    }

    /// This origin once its outermost function has been inlined at `call`.
    pub fn inlined_at(&self, call: &Origin) -> Self {
        self.with_caller(self.caller().map_or_else(|| call.clone(), |caller| caller.inlined_at(call)))
    }

    pub(crate) fn with_caller(&self, caller: Origin) -> Self {
        Self(Arc::new(OriginData { span: self.span(), scope: self.scope().clone(), caller: Some(caller) }))
    }

    /// Equal for clones of one origin while it lives: a cheap key for caches.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}
