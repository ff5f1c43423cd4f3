//! The values of top-level names, each worked out when it is first used.

use std::sync::Arc;

use gridlet_ir::{FileId, Span};
use gridlet_syntax::ast::{Alias, Name, StmtId, StmtKind};

use crate::error::{Stop, Typed};
use crate::file::{File, dotted};
use crate::intrinsics::Intrinsic;
use crate::lower::Lowerer;
use crate::prelude;
use crate::ty::Ty;
use crate::typer::Typer;
use crate::value::Val;

impl Typer {
    /// What `name` means in `file` where no variable has it. From a top-level statement `at`, that is its last
    /// definition before there.
    pub fn resolve(&mut self, file: &Arc<File>, name: &str, at: Option<StmtId>) -> Typed<Option<Val>> {
        // These come first, since a search of the file's names would parse all that it imports with `*`.
        if let Some(intrinsic) = file.prelude.then(|| Intrinsic::named(name)).flatten() {
            return Ok(Some(Val::of_type(Ty::Intrinsic(intrinsic))));
        }
        if let Some(value) = self.global(file, name, at)? {
            return Ok(Some(value));
        }
        match self.prelude_member("builtins", name)? {
            // Order does not matter to a name that has no other meaning.
            None if at.is_some() => self.global(file, name, None),
            found => Ok(found),
        }
    }

    /// A name that `file` defines or takes by `import *`.
    pub fn global(&mut self, file: &Arc<File>, name: &str, at: Option<StmtId>) -> Typed<Option<Val>> {
        let start = |stmt: StmtId| file.ast.stmts[stmt].range.start;
        let before = |stmt: &StmtId| at.is_none_or(|at| start(*stmt) < start(at));
        let own = file.globals.get(name).and_then(|stmts| stmts[..stmts.partition_point(before)].last().copied());
        // The prelude never redefines a name, so it reads no more modules than it must.
        let wins = |star: &StmtId| before(star) && own.is_none_or(|own| !file.prelude && start(own) < start(*star));
        let mut stars: Vec<_> = file.star_imports.iter().copied().filter(wins).collect();
        if !file.prelude {
            stars.reverse();
        }
        for star in stars {
            let mut seen = vec![file.id];
            if let Some(owner) = self.star_owner(file, star, name, &mut seen)? {
                return self.global(&owner, name, None);
            }
        }
        own.map(|stmt| self.binding(file, stmt, name)).transpose()
    }

    /// The module that an `import *` names.
    pub fn star_source(&self, file: &File, star: StmtId) -> Typed<FileId> {
        let StmtKind::ImportFrom { module, .. } = &file.ast.stmts[star].kind else { return Err(Stop::default()) };
        self.imported(file, module)
    }

    /// The file whose own definition of `name` the `import *` brings in.
    fn star_owner(
        &mut self,
        file: &File,
        star: StmtId,
        name: &str,
        seen: &mut Vec<FileId>,
    ) -> Typed<Option<Arc<File>>> {
        let source = self.program.file(self.star_source(file, star)?)?;
        if seen.contains(&source.id) || name.starts_with('_') && !file.prelude {
            return Ok(None);
        }
        if source.globals.contains_key(name) {
            return Ok(Some(source));
        }
        seen.push(source.id);
        for &inner in &source.star_imports {
            if let Some(owner) = self.star_owner(&source, inner, name, seen)? {
                return Ok(Some(owner));
            }
        }
        Ok(None)
    }

    /// An attribute of a module: a name that it has, or a module inside it.
    pub fn member(&mut self, module: FileId, name: &str) -> Typed<Option<Val>> {
        let inner = prelude::module_of(module).and_then(|outer| prelude::find(&format!("{outer}.{name}")));
        match inner {
            Some(inner) => Ok(Some(Val::of_type(Ty::Module(inner)))),
            None => self.global(&self.program.file(module)?, name, None),
        }
    }

    pub fn prelude_member(&mut self, module: &str, name: &str) -> Typed<Option<Val>> {
        prelude::find(module).map_or(Ok(None), |module| self.global(&self.program.file(module)?, name, None))
    }

    /// The public names of a module, to suggest one of.
    pub fn members(&self, module: FileId) -> Vec<Arc<str>> {
        let (mut names, mut files, mut next) = (Vec::new(), vec![module], 0);
        while let Some(Ok(file)) = files.get(next).map(|&id| self.program.file(id)) {
            names.extend(file.globals.keys().filter(|name| !file.prelude || !name.starts_with('_')).cloned());
            for &star in &file.star_imports {
                files.extend(self.star_source(&file, star).ok().filter(|id| !files.contains(id)));
            }
            next += 1;
        }
        let prefix = prelude::module_of(module).map(|outer| format!("{outer}."));
        names.extend(prelude::public().filter_map(|path| path.strip_prefix(prefix.as_ref()?)).map(Arc::from));
        names
    }

    /// The error for a name that a module lacks.
    pub fn no_member(&self, module: FileId, name: &str, span: Span) -> Stop {
        let message = match prelude::module_of(module) {
            Some(path) => format!("`{path}` has no `{name}` in Gridlet"),
            None => format!("{} defines no `{name}`", self.program.sources()[module].name),
        };
        Stop::at(span, message).suggest(name, self.members(module))
    }

    /// What an `import` statement binds to `name`.
    pub fn import(&mut self, file: &Arc<File>, stmt: StmtId, name: &str) -> Typed<Val> {
        let binds = |alias: &&Alias| &*alias.name.as_ref().unwrap_or(&alias.path[0]).text == name;
        match &file.ast.stmts[stmt].kind {
            StmtKind::Import(aliases) => {
                let Alias { path, name: renamed } = aliases.iter().rfind(binds).ok_or_else(Stop::default)?;
                let module = self.imported(file, path)?;
                if renamed.is_some() || path.len() == 1 {
                    return Ok(Val::of_type(Ty::Module(module)));
                }
                let hint = format!("write `import {} as {}`", dotted(path), path[path.len() - 1].text);
                let refuse = || Stop::at(file.span(path[0].range), "a folder is not a module").hint(hint);
                prelude::find(name).map(|outer| Val::of_type(Ty::Module(outer))).ok_or_else(refuse)
            }
            StmtKind::ImportFrom { module, names: Some(aliases) } => {
                let wanted = &aliases.iter().rfind(binds).ok_or_else(Stop::default)?.path[0];
                let (module, span) = (self.imported(file, module)?, file.span(wanted.range));
                let find = |lowerer: &mut Lowerer<'_>| lowerer.module_member(module, &wanted.text);
                let found = Lowerer::at_top_level(self, file, None, span, find)?;
                found.ok_or_else(|| self.no_member(module, &wanted.text, span))
            }
            _ => Err(Stop::at(file.span(file.ast.stmts[stmt].range), "`import *` is allowed only at the top level")),
        }
    }

    fn imported(&self, file: &File, path: &[Name]) -> Typed<FileId> {
        let key = (file.id, dotted(path));
        let found = if file.prelude { prelude::find(&key.1) } else { self.program.loaded.imports.get(&key).copied() };
        found.ok_or_else(|| Stop::at(file.span(path[0].range), format!("there is no module `{}`", key.1)))
    }

    /// The value that a top-level statement gives to `name`.
    pub fn binding(&mut self, file: &Arc<File>, stmt: StmtId, name: &str) -> Typed<Val> {
        let (key, span) = ((file.id, stmt, Arc::from(name)), file.span(file.ast.stmts[stmt].range));
        match self.globals.get(&key) {
            Some(Some(value)) => return value.clone(),
            Some(None) => return Err(Stop::at(span, format!("`{name}` is defined in terms of itself"))),
            None => {}
        }
        self.nested(span, |typer| {
            typer.globals.insert(key.clone(), None);
            let value = match file.ast.stmts[stmt].kind {
                StmtKind::Import(_) | StmtKind::ImportFrom { .. } => typer.import(file, stmt, name),
                _ => Lowerer::at_top_level(typer, file, Some(stmt), span, |lowerer| lowerer.define(stmt, name)),
            };
            typer.globals.insert(key, Some(value.clone()));
            value
        })
    }
}
