//! Lowers a function for one list of argument types: its entry, its body and its result.

use std::sync::Arc;

use cranelift_entity::EntitySet;
use gridlet_ir::{Builder, FuncId, Function, FunctionKind, Header, Op, Origin, Scope, passes};
use gridlet_syntax::ast::{self, ExprId};

use super::variables::Variables;
use super::{Context, Lowerer};
use crate::annotation::{Annotation, Fit, Signature};
use crate::error::{Stop, Typed};
use crate::file::File;
use crate::limits::MAX_PASSES;
use crate::names::Var;
use crate::ty::{Ty, comma_separated};
use crate::typer::{Key, Typer};
use crate::value::Val;
use crate::webs::{Conflict, Findings, Site, Webs};

/// The function's parameters are those that it declares, and then each variable that it captures and that is not a
/// constant.
pub fn header(file: &File, key: &Key) -> Header {
    let (function, syntax) = (key.function(), &file.ast.functions[key.function().id]);
    let signature = file.span(syntax.signature);
    let kind = match key.context {
        Context::Host => FunctionKind::Host,
        Context::Kernel => FunctionKind::Kernel,
        _ => FunctionKind::Device,
    };
    let captured = function.captures.iter().zip(key.function.known_parts()).filter(|(_, value)| !value.is_constant());
    let declared = syntax.params.iter().map(|param| &param.name.text);
    Header {
        origin: Origin::new(signature, Arc::new(Scope { name: function.name.clone(), signature })),
        kind,
        param_names: declared.chain(captured.map(|(name, _)| name)).cloned().collect(),
        options: function.attributes.options.clone(),
    }
}

/// Gives the IR, and what is known of its result.
pub fn function(typer: &mut Typer, file: &Arc<File>, key: &Key, id: FuncId) -> Typed<(Function, Val)> {
    let (syntax, names) = (&file.ast.functions[key.function().id], file.names(key.function().id));
    let captured = key.function.known_parts().into_iter().filter(|value| !value.is_constant());
    let params: Vec<_> = key.args.iter().cloned().chain(captured).map(|value| value.ty.to_ir()).collect();
    let (mut findings, mut checked, mut unrolled) = (Findings::default(), EntitySet::new(), EntitySet::new());
    for pass in 1..=MAX_PASSES {
        let (checks, unrolls) = (checked.iter().count(), unrolled.iter().count());
        let mut lowerer = Lowerer {
            typer,
            file,
            ast: &file.ast,
            borrowed_span: None,
            statement: None,
            instance: Some((key, id)),
            context: key.context,
            b: Builder::new(header(file, key), &params),
            vars: Variables::new(names.clone(), Webs::after(findings), checked),
            loops: Vec::new(),
            errors: Stop::default(),
            charged_nodes: 0,
        };
        lowerer.vars.unrolled = unrolled;
        let result = lowerer.body(key, syntax);
        let Lowerer { b, vars, mut errors, .. } = lowerer;
        if typer.is_exhausted() && !errors.errors.is_empty() {
            return Err(errors);
        }
        let outcome = vars.webs.finish();
        (findings, checked, unrolled) = (outcome.findings, vars.checked, vars.unrolled);
        if unrolled.iter().count() > unrolls && !typer.is_exhausted() {
            findings = Findings::default();
            continue;
        }
        if !(outcome.settled && checked.iter().count() == checks || typer.is_exhausted()) {
            // A statement that fails can keep the types of later ones in motion, and is then the better thing to blame.
            if pass == MAX_PASSES && !errors.errors.is_empty() {
                return Err(errors);
            }
            continue;
        }
        for conflict in outcome.conflicts {
            errors.absorb(explain(
                &conflict,
                conflict.first.0.var.map(|var| &*names.locals[var].name),
                &syntax.name.text,
            ));
        }
        if errors.errors.is_empty() {
            let unexplained = vars.skipped.map(|span| Stop::at(span, "the type of this cannot be inferred"));
            errors.absorb(vars.untyped.or(unexplained).unwrap_or_default());
        }
        if !errors.errors.is_empty() {
            return Err(errors);
        }
        if !outcome.consistent {
            break;
        }
        if vars.results.is_empty() {
            typer.never_return.insert(id);
        }
        let mut function = b.finish();
        function.result = result.ty.to_ir();
        if file.prelude {
            // Most of it has only computed constants, and would be copied into each caller and each of theirs. A store
            // to a variable that nobody can see would also count as a use of an array that could be fused.
            passes::remove_dead_code(&mut function);
        }
        return Ok((function, result));
    }
    let message = format!("the types of the variables of `{}` never settle", syntax.name.text);
    Err(Stop::at(file.span(syntax.signature), message).hint("annotate the variables that its loops assign"))
}

fn explain(Conflict { first, second }: &Conflict, variable: Option<&str>, function: &str) -> Stop {
    let (a, b) = (&first.1, &second.1);
    let message = match variable {
        Some(name) => format!("`{name}` is `{a}` or `{b}`, which have no common type"),
        None => format!("`{function}` returns `{a}` or `{b}`, which have no common type"),
    };
    let mut error = gridlet_ir::Diagnostic::unplaced(message);
    error = error.label(second.0.span, format!("`{b}` here")).label(first.0.span, format!("`{a}` here"));
    match (a, b, variable) {
        (Ty::Num(_), Ty::Num(_), _) => error.hint("cast one of them, as in `uint64(x)` or `int(x)`"),
        (Ty::None, _, None) | (_, Ty::None, None) => error.hint("a path that ends without `return` gives `None`"),
        (Ty::None, ..) | (_, Ty::None, _) => error.hint("start with a value of its type, such as `-1` or `math.inf`"),
        (.., Some(_)) => error.hint("both assignments can reach the same read; give one of them a name of its own"),
        _ => error,
    }
    .into()
}

impl Lowerer<'_> {
    fn body(&mut self, key: &Key, syntax: &ast::Function) -> Val {
        self.start_checks(self.vars.checked.iter().collect());
        if self.recover(|this| this.enter(key, syntax)).is_none() {
            return Val::NONE;
        }
        self.statements(&syntax.body);
        if self.vars.point.is_some() {
            self.recover(|this| this.leave(&Val::NONE, false));
        }
        match (&self.vars.results[..], self.vars.result.and_then(|def| self.vars.webs.use_type(def))) {
            ([only], _) if !self.vars.recursive => only.known(),
            (_, Some(ty)) => Val::of_type(ty),
            // It always raises, perhaps because of a constant. An `int` best lets its callers be typed all the same.
            (_, None) if !self.vars.recursive && key.context != Context::Kernel => Val::of_type(Ty::INT),
            (_, None) => Val::NONE,
        }
    }

    /// Gives the parameters their first values. Defaults and annotations see no parameter, so they come first.
    fn enter(&mut self, key: &Key, syntax: &ast::Function) -> Typed<()> {
        let mut nodes = self.b.params().to_vec().into_iter();
        let mut args: Vec<_> = key.args.iter().zip(&mut nodes).map(|(known, node)| self.revive(known, node)).collect();
        for (name, mut value) in key.function().captures.iter().zip(key.function.known_parts()) {
            if let Some(node) = (!value.is_constant()).then(|| nodes.next()).flatten() {
                value = self.revive(&value, node);
                self.show_captured(name, &value);
            }
            self.vars.captured.push((name.clone(), value));
        }
        // Python evaluates them where the function is defined, before any later assignment to the same names.
        let defined_before = |&stmt: &ast::StmtId| self.ast.stmts[stmt].range.start <= syntax.signature.start;
        let position = self.ast.body.partition_point(defined_before).checked_sub(1);
        self.statement = position.filter(|_| !key.function().nested).map(|position| self.ast.body[position]);
        let mut annotations = Vec::new();
        for (param, arg) in syntax.params.iter().zip(&mut args) {
            if arg.ty == Ty::Omitted {
                let missing = || self.error(format!("`{}` needs a value for `{}`", syntax.name.text, param.name.text));
                *arg = self.expr(param.default.ok_or_else(missing)?)?;
            }
            annotations.push(self.optional_annotation(param.annotation)?);
        }
        let signature = self.choose_signature(&key.function().attributes.signatures, &args)?;
        let returns = self.optional_annotation(syntax.returns)?;
        self.vars.returns = returns.or(signature.map(|signature| signature.result.clone()));
        (self.vars.entered, self.statement) = (true, None);
        for (index, ((param, mut arg), annotation)) in syntax.params.iter().zip(args).zip(annotations).enumerate() {
            let var = Var::from_u32(index as u32);
            // `x: float = None` is how Python says that `x` may be left out.
            let is_default_none = arg.ty == Ty::None && param.default.is_some();
            self.vars.declared[var] = annotation.filter(|_| !is_default_none && param.kind != ast::ParamKind::Rest);
            self.at(param.name.range, |this| {
                if let Some(signature) = signature {
                    arg = this.coerce(&arg, &signature.params[index])?;
                }
                this.assign_variable(var, &arg, Some(index as u32))
            })?;
        }
        Ok(())
    }

    fn optional_annotation(&mut self, expr: Option<ExprId>) -> Typed<Option<Annotation>> {
        expr.map(|expr| self.annotation_at(expr)).transpose()
    }

    /// The first signature that the arguments match, or else the first that they convert to.
    fn choose_signature<'s>(&self, all: &'s [std::rc::Rc<Signature>], args: &[Val]) -> Typed<Option<&'s Signature>> {
        let fits = |signature: &Signature, fit| {
            signature.params.len() == args.len()
                && signature.params.iter().zip(args).all(|(p, a)| p.accepts(&a.ty, fit))
        };
        let found = [Fit::Exact, Fit::SameKind, Fit::Cast]
            .into_iter()
            .find_map(|fit| all.iter().find(|signature| fits(signature, fit)));
        match (found, all) {
            (None, []) => Ok(None),
            (Some(found), _) => Ok(Some(found)),
            (None, [only]) if only.params.len() == args.len() => Ok(Some(only)),
            (None, _) => {
                let given = comma_separated(args.iter().map(|arg| &arg.ty));
                let hint =
                    comma_separated(all.iter().map(|signature| format!("({})", comma_separated(&signature.params))));
                Err(self.error(format!("no signature takes ({given})")).hint(format!("the function takes {hint}")))
            }
        }
    }

    /// Returns `value`, by a `return` statement if `explicit` and else off the function's end.
    pub(super) fn leave(&mut self, value: &Val, explicit: bool) -> Typed<()> {
        self.vars.point = None;
        let value = match self.vars.returns.clone() {
            Some(Annotation::Num(_)) if !explicit => {
                return Err(self.error("this function can reach its end without returning a value"));
            }
            Some(annotation) => self.coerce(value, &annotation)?,
            None => value.clone(),
        };
        if self.b.header.kind == FunctionKind::Kernel && value.ty != Ty::None {
            return Err(self.error("a kernel cannot return a value").hint("store it in an array that is passed in"));
        }
        self.require_storable(&value, "returned")?;
        let site = Site { var: None, span: self.span(), copy: self.vars.copy };
        let def = self.vars.webs.define(site, Some(value.ty.clone()), Vec::new());
        let first = self.result_def();
        self.vars.webs.unite(def, first);
        let ty = self.vars.webs.use_type(def).ok_or_else(Stop::default)?;
        // A value that does not convert is a conflict, which is reported with both its places.
        let value = self.convert(&value, &ty).map_err(|_| Stop::default())?;
        if explicit || !ty.to_ir().is_unit() {
            let node = self.node(&value);
            self.b.effect(Op::Return(node));
        }
        self.vars.results.push(value);
        Ok(())
    }

    /// The def that all of the function's results share a web with.
    pub(super) fn result_def(&mut self) -> crate::webs::Def {
        let site = Site { var: None, span: self.b.header.origin.span(), copy: u64::MAX };
        *self.vars.result.get_or_insert_with(|| self.vars.webs.define(site, None, Vec::new()))
    }
}
