//! A loaded program, and the typing of its entry points.

use std::sync::Arc;

use gridlet_ir::abi::ArgType;
use gridlet_ir::{Diagnostic, Diagnostics, FileId, FuncId, Module, SourceFile, Sources, Span};
use gridlet_syntax::ast::{self, StmtKind};

use crate::annotation::Annotation;
use crate::error::{Stop, Typed, counted};
use crate::file::File;
use crate::function::Role;
use crate::limits::CHECKS_PER_STEP;
use crate::load::{self, Files, Loaded, Options};
use crate::lower::{Context, Lowerer};
use crate::prelude;
use crate::ty::Ty;
use crate::typer::{Key, Typer};
use crate::value::Val;

/// A file and its imports, parsed. It never changes, and is cheap to clone.
#[derive(Clone)]
pub struct Program {
    pub(crate) loaded: Arc<Loaded>,
    pub(crate) files: Arc<dyn Files>,
    sources: Arc<Sources>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionInfo {
    pub is_kernel: bool,
    pub params: Vec<ParamInfo>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParamInfo {
    pub name: String,
    pub has_default: bool,
}

/// An entry point typed for one list of arguments, with all that it reaches.
#[derive(Clone, Debug)]
pub struct Instance {
    pub module: Module,
    pub entry: FuncId,
}

impl Instance {
    fn extract(all: &Module, entry: FuncId) -> Self {
        let (module, entry) = all.extract(entry);
        Self { module, entry }
    }
}

impl Program {
    pub fn load(main: SourceFile, options: Options) -> Result<Self, Diagnostics> {
        let mut sources = prelude::sources();
        let loaded = load::load(main, &options, &mut sources);
        let sources = Arc::new(sources);
        match loaded {
            Ok(loaded) => Ok(Self { loaded: Arc::new(loaded), files: options.files, sources }),
            Err(stop) => Err(Diagnostics { errors: stop.errors, sources }),
        }
    }

    pub fn sources(&self) -> &Arc<Sources> {
        &self.sources
    }

    /// The names that the main file defines, sorted.
    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.main().globals.keys().map(|name| &**name).collect();
        names.sort_unstable();
        names
    }

    pub fn function(&self, name: &str) -> Result<FunctionInfo, Diagnostics> {
        self.typing(|typer| {
            let entry = Entry::find(typer, name)?;
            let param = |p: &ast::Param| ParamInfo { name: p.name.text.to_string(), has_default: p.default.is_some() };
            Ok(FunctionInfo { is_kernel: entry.is_kernel, params: entry.syntax().params.iter().map(param).collect() })
        })
    }

    /// Types a function for one argument for each of its parameters.
    pub fn instantiate(&self, name: &str, args: &[ArgType]) -> Result<Instance, Diagnostics> {
        self.typing(|typer| {
            let entry = Entry::find(typer, name)?;
            let (id, result) = entry.instantiate(typer, args)?;
            if !result.reaches_host() {
                let message = format!("`{name}` returns `{result}`, which cannot be given to the host");
                return Err(Stop::at(entry.span(), message).hint("return numbers and arrays, and `print` text"));
            }
            Ok(Instance::extract(&typer.module, id))
        })
    }

    /// The argument types that a function's Numba signatures give, or else its annotations if they leave none open.
    pub fn signatures(&self, name: &str) -> Result<Vec<Vec<ArgType>>, Diagnostics> {
        self.typing(|typer| Entry::find(typer, name)?.signatures(typer))
    }

    /// Reads argument types such as `(float32[:], int32)` or `void(f4[:], i4)`, which may name the program's types.
    pub fn parse_signature(&self, text: &str) -> Result<Vec<ArgType>, Diagnostics> {
        self.typing(|typer| {
            let file = self.main();
            let annotation =
                Lowerer::at_top_level(typer, file, None, self.start(), |lowerer| lowerer.annotation(&Val::str(text)));
            // The text is not in any file.
            let unplace = |error: Diagnostic| Diagnostic { labels: Vec::new(), ..error };
            let params =
                match annotation.map_err(|s| Stop { errors: s.errors.into_iter().map(unplace).collect(), ..s })? {
                    Annotation::Signature(signature) => signature.params.clone(),
                    Annotation::Tuple(params) => params.to_vec(),
                    single => vec![single],
                };
            let open = || Diagnostic::unplaced(format!("the signature `{text}` leaves a type open")).into();
            params.iter().map(Annotation::argument).collect::<Option<_>>().ok_or_else(open)
        })
    }

    /// Evaluates the top level of each file, and types `main` and each function that has a full signature. Each
    /// gets its own copy of all that it reaches, so they are made one at a time.
    pub fn check(&self) -> Result<impl Iterator<Item = Instance> + use<>, Diagnostics> {
        let (module, entries) = self.typing(|typer| {
            let (mut entries, mut all) = (Vec::new(), Stop::default());
            for file in &self.loaded.files {
                let mut globals: Vec<_> =
                    file.globals.iter().map(|(name, stmts)| (stmts[stmts.len() - 1], name)).collect();
                globals.sort_by_key(|&(stmt, name)| (file.ast.stmts[stmt].range.start, name));
                for (stmt, name) in globals {
                    let is_def = matches!(file.ast.stmts[stmt].kind, StmtKind::Function(_));
                    let is_main = file.id == self.main().id && &**name == "main";
                    let checked = typer.global(file, name, None).and_then(|value| match value.filter(|_| is_def) {
                        Some(value) => check_function(typer, value, is_main),
                        None => Ok(Vec::new()),
                    });
                    checked.map_or_else(|stop| all.absorb(stop), |checked| entries.extend(checked));
                    if all.is_full() || typer.is_exhausted() && !all.errors.is_empty() {
                        return Err(all);
                    }
                }
            }
            if all.errors.is_empty() { Ok((std::mem::take(&mut typer.module), entries)) } else { Err(all) }
        })?;
        Ok(entries.into_iter().map(move |entry| Instance::extract(&module, entry)))
    }

    pub(crate) fn file(&self, id: FileId) -> Typed<Arc<File>> {
        match prelude::file(id) {
            Some(parsed) => parsed.map_err(|errors| Stop { errors, ..Stop::default() }),
            None => Ok(self.loaded.files[(id.as_u32() - self.main().id.as_u32()) as usize].clone()),
        }
    }

    fn main(&self) -> &Arc<File> {
        &self.loaded.files[0]
    }

    fn start(&self) -> Span {
        Span { file: self.main().id, start: 0, end: 0 }
    }

    fn typing<T>(&self, run: impl FnOnce(&mut Typer) -> Typed<T>) -> Result<T, Diagnostics> {
        // Walks over the deepest allowed blocks need more stack than a host's thread may have.
        let typed = stacker::maybe_grow(6 << 20, 16 << 20, || run(&mut Typer::new(self.clone())));
        typed.map_err(|stop| Diagnostics { errors: stop.errors, sources: self.sources.clone() })
    }
}

fn check_function(typer: &mut Typer, function: Val, is_main: bool) -> Typed<Vec<FuncId>> {
    let Some(entry) = Entry::of(typer, function)? else { return Ok(Vec::new()) };
    // A plain function that uses `cuda.threadIdx` cannot be array code, and one that allocates cannot be a thread's.
    let mut typed = Vec::new();
    for args in entry.signatures(typer)? {
        let in_thread = |typer: &mut Typer| typer.instance(entry.key(&args, Context::Thread), entry.span()).is_ok();
        match entry.instantiate(typer, &args) {
            Ok((id, _)) => {
                let nodes: usize = typer.module.reachable(id).iter().map(|&id| typer.module[id].nodes.len()).sum();
                typer.spend(nodes / CHECKS_PER_STEP, entry.span())?;
                typed.push(id);
            }
            Err(_) if !is_main && !entry.is_kernel && in_thread(typer) => {}
            Err(stop) => return Err(stop),
        }
    }
    Ok(typed)
}

/// A function that the host can call or launch.
struct Entry {
    function: Val,
    file: Arc<File>,
    id: ast::FunctionId,
    is_kernel: bool,
}

impl Entry {
    fn find(typer: &mut Typer, name: &str) -> Typed<Self> {
        let program = typer.program.clone();
        let file = program.main();
        let refuse =
            |problem: &str| Stop::from(Diagnostic::unplaced(format!("{} {problem} `{name}`", file.source.name)));
        let missing = || refuse("has no function").suggest(name, program.names());
        let value = typer.global(file, name, None)?.ok_or_else(missing)?;
        Self::of(typer, value)?.ok_or_else(|| refuse("has something other than a function as"))
    }

    fn of(typer: &Typer, function: Val) -> Typed<Option<Self>> {
        let Some(value) = function.ty.as_function().cloned() else { return Ok(None) };
        let is_kernel = value.attributes.role == Role::Kernel;
        Ok(Some(Self { function, file: typer.program.file(value.file)?, id: value.id, is_kernel }))
    }

    fn syntax(&self) -> &ast::Function {
        &self.file.ast.functions[self.id]
    }

    fn span(&self) -> Span {
        self.file.span(self.syntax().signature)
    }

    fn key(&self, args: &[ArgType], context: Context) -> Key {
        Key { function: self.function.clone(), args: args.iter().map(Val::of_argument).collect(), context }
    }

    /// Also gives the type of the result.
    fn instantiate(&self, typer: &mut Typer, args: &[ArgType]) -> Typed<(FuncId, Ty)> {
        let function = self.syntax();
        if args.len() != function.params.len() {
            let (name, takes) = (&function.name.text, counted(function.params.len(), "argument", "arguments"));
            return Err(Stop::at(self.span(), format!("`{name}` takes {takes}, but is given {}", args.len())));
        }
        let key = self.key(args, if self.is_kernel { Context::Kernel } else { Context::Host });
        let instance = typer.instance(key, self.span())?;
        Ok((instance.id, instance.result.ty))
    }

    fn signatures(&self, typer: &mut Typer) -> Typed<Vec<Vec<ArgType>>> {
        let given = self.function.ty.as_function().map_or(&[][..], |function| &function.attributes.signatures);
        if !given.is_empty() {
            return Ok(given.iter().filter_map(|s| s.params.iter().map(Annotation::argument).collect()).collect());
        }
        // A nested function's annotations may name what it captures, and so cannot be read from here.
        let nested =
            self.function.ty.as_compound().is_some_and(|function| function.fields.iter().any(|ty| *ty != Ty::None));
        let mut args = Vec::new();
        for param in &self.syntax().params {
            args.push(match (param.annotation, param.default) {
                (Some(annotation), _) if !nested => {
                    let read = |lowerer: &mut Lowerer<'_>| lowerer.annotation_at(annotation);
                    Lowerer::at_top_level(typer, &self.file, None, self.span(), read)?.argument()
                }
                (None, Some(_)) => Some(ArgType::Omitted),
                _ => None,
            });
        }
        Ok(args.into_iter().collect::<Option<_>>().into_iter().collect())
    }
}
