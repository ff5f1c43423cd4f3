//! The parameters of LLVM functions: the leaves of the source's, and hidden ones through which a thread reports.

use std::mem::offset_of;

use gridlet_ir::artifact::channel::Ticket;
use gridlet_ir::{Function, Layout, Scalar, Type, ViewType};
use inkwell::attributes::AttributeLoc;
use inkwell::module::Linkage;
use inkwell::types::BasicType;
use inkwell::values::FunctionValue;

use super::emit::{Ll, Ty};
use super::value::{Leaf, leaves_of, register_types};
use super::{Context, Lowering};
use crate::symbol;

/// The hidden parameters that [`super::At`] does not hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Hidden<'ctx> {
    pub tag: Option<Ll<'ctx>>,
    /// In a recursive kernel: how deep its recursion may go, and how deep it is.
    pub depth: Option<[Ll<'ctx>; 2]>,
}

/// One of a kernel's LLVM parameters.
struct KernelParam<'ctx> {
    name: String,
    offset: u64,
    ty: Ty<'ctx>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Leaf(Leaf),
    /// Keeps the next parameter at its offset, where a tuple is aligned more strictly than its first field.
    Padding,
    Ticket,
}

impl<'ctx> Context<'_, 'ctx> {
    /// Whether callees need the channel.
    fn reports(self) -> bool {
        let effects = self.program.effects();
        effects.faults || effects.prints || effects.grid_sync || self.settings.sanitize
    }

    fn control_type(self) -> Ty<'ctx> {
        self.emit.pointer_type(self.target.global_space())
    }

    pub(super) fn declare_kernel(self, symbol: &str) -> (FunctionValue<'ctx>, Vec<(u64, Ty<'ctx>)>) {
        let params = self.kernel_params();
        let function = self.declare(symbol, None, params.iter().map(|param| (param.name.clone(), param.ty)).collect());
        let first = function.count_params() - params.len() as u32;
        let pointers = params.iter().zip(first..).filter(|(param, _)| param.role == Role::Leaf(Leaf::Pointer));
        for ((_, index), attributes) in pointers.zip(self.aliasing()) {
            for name in attributes {
                function.add_attribute(AttributeLoc::Param(index), self.emit.attribute(name));
            }
        }
        (function, params.into_iter().map(|param| (param.offset, param.ty)).collect())
    }

    fn kernel_params(self) -> Vec<KernelParam<'ctx>> {
        let (emit, kernel) = (self.emit, self.program.kernel());
        let types: Vec<_> = kernel.params().iter().map(|&param| kernel.ty(param)).collect();
        let layout = Layout::of_types(types.iter().copied());
        let mut params = Vec::new();
        let mut end = 0u64;
        let mut push = |name, offset, size, ty, role| {
            while end.next_multiple_of(size) < offset {
                let (name, ty) = ("gridlet.padding".to_owned(), emit.int_type(8));
                params.push(KernelParam { name, offset: end, ty, role: Role::Padding });
                end += 1;
            }
            params.push(KernelParam { name, offset, ty, role });
            end = offset + size;
        };
        for ((ty, name), start) in types.iter().zip(&kernel.header.param_names).zip(&layout.offsets) {
            let mut views = Vec::new();
            ty.for_each_view(&mut |view| views.push(view));
            let mut views = views.into_iter();
            for ((offset, leaf), name) in leaves_of(ty).into_iter().zip(leaf_names(name, ty)) {
                let view = if leaf == Leaf::Pointer { views.next() } else { None };
                let pointer = |view: &_| self.unit_type(view).ptr_type(self.target.global_space()).into();
                let ty = view.map_or_else(|| leaf.memory_type(emit), |view| pointer(view));
                push(name, start + offset, leaf.size(), ty, Role::Leaf(leaf));
            }
        }
        let ticket = [
            ("control", offset_of!(Ticket, control), 8, self.control_type()),
            ("tag", offset_of!(Ticket, tag), 4, emit.int_type(32)),
            ("max_depth", offset_of!(Ticket, max_depth), 4, emit.int_type(32)),
        ];
        for (name, offset, size, ty) in ticket {
            push(format!("gridlet.{name}"), layout.size.next_multiple_of(8) + offset as u64, size, ty, Role::Ticket);
        }
        params
    }

    /// The type in whose steps a view's pointer best moves.
    pub(super) fn unit_type(self, view: &ViewType) -> Ty<'ctx> {
        let scalar = view.element.as_scalar().unwrap_or(Scalar::U8);
        Leaf::Real(scalar.part().unwrap_or(scalar)).memory_type(self.emit)
    }

    /// The attributes of each view argument's pointer.
    ///
    /// LLVM moves accesses through a `noalias` pointer across barriers and fences, since those are not given the
    /// pointer. So a written argument gets it only in a kernel whose threads have no way to hand each other data.
    fn aliasing(self) -> impl Iterator<Item = &'static [&'static str]> {
        let effects = self.program.effects();
        let known = self.program.facts().disjoint && !effects.outside_code && !effects.polls;
        let alone = !effects.cooperates() && !effects.fences;
        effects.writes.clone().into_iter().map(move |written| match (known, written, alone) {
            (true, false, _) => &["noalias", "readonly"][..],
            (true, true, true) => &["noalias"],
            _ => &[],
        })
    }

    pub(super) fn declare_callee(self, function: &Function) -> FunctionValue<'ctx> {
        let emit = self.emit;
        let mut params = Vec::new();
        // Those that the passes have added have no names.
        let names = function.header.param_names.iter().map(|name| &**name).chain(std::iter::repeat("gridlet.result"));
        for (&param, name) in function.params().iter().zip(names) {
            let ty = function.ty(param);
            params.extend(leaf_names(name, ty).into_iter().zip(register_types(emit, ty)));
        }
        let mut hidden = Vec::new();
        if self.reports() {
            hidden.extend([("control", self.control_type()), ("tag", emit.int_type(32)), ("path", emit.int_type(64))]);
        }
        if self.program.effects().recursive {
            hidden.extend([("max_depth", emit.int_type(32)), ("depth", emit.int_type(32))]);
        }
        params.extend(hidden.into_iter().map(|(name, ty)| (format!("gridlet.{name}"), ty)));
        let result = emit.result_type(&register_types(emit, &function.result));
        let llvm = self.declare(&symbol::unused(&emit.module, &function.scope().name), result, params);
        llvm.set_linkage(Linkage::Internal);
        // The passes have inlined all that is worth it, under a budget that libNVVM's inliner does not have.
        emit.mark(llvm, "noinline");
        llvm
    }

    fn declare(self, symbol: &str, result: Option<Ty<'ctx>>, params: Vec<(String, Ty<'ctx>)>) -> FunctionValue<'ctx> {
        let emit = self.emit;
        let thread = self.target.thread_type(emit).map(|ty| ("gridlet.thread".to_owned(), ty));
        let (names, types): (Vec<_>, Vec<_>) = thread.into_iter().chain(params).unzip();
        let function = emit.module.add_function(symbol, emit.function_type(result, &types), None);
        function.get_param_iter().zip(names).for_each(|(param, name)| param.set_name(&name));
        emit.mark(function, "convergent");
        function
    }
}

/// A name for each leaf of a parameter. The first has the parameter's own.
fn leaf_names(name: &str, ty: &Type) -> Vec<String> {
    let mut names = vec![if name.is_empty() { "argument" } else { name }.to_owned()];
    if let Type::View(view) = ty {
        for part in ["shape", "strides"] {
            names.extend((0..view.rank()).map(|axis| format!("{name}.{part}.{axis}")));
        }
    }
    let count = leaves_of(ty).len();
    names.extend((names.len()..count).map(|leaf| format!("{name}.{leaf}")));
    names.truncate(count);
    names
}

impl<'ctx> Lowering<'_, 'ctx> {
    pub(super) fn receive_params(&mut self, llvm: FunctionValue<'ctx>) {
        let mut params = llvm.get_params();
        self.at.thread = self.target.thread_type(self.emit).map(|_| params.remove(0));
        if self.is_kernel() {
            params = self.unpack_kernel_params(params);
        }
        let mut rest = &params[..];
        for &param in self.function.params() {
            self.values[param] = Some(self.take(self.function.ty(param), &mut rest));
        }
        if let [control, tag, path, depth @ ..] = rest {
            (self.at.control, self.hidden.tag, self.at.path) = (Some(*control), Some(*tag), *path);
            self.hidden.depth = depth.try_into().ok().filter(|_| self.cx.program.effects().recursive);
        }
    }

    /// The hidden arguments of a call that leads to `path`.
    pub(super) fn hidden_args(&self, path: Ll<'ctx>, depth: Option<[Ll<'ctx>; 2]>) -> Vec<Ll<'ctx>> {
        let channel = [self.at.control, self.hidden.tag, Some(path)].into_iter().filter(|_| self.cx.reports());
        channel.flatten().chain(depth.into_iter().flatten()).collect()
    }

    /// Turns a kernel's parameters into those that a callee would have, and puts in what the facts say of them.
    fn unpack_kernel_params(&self, params: Vec<Ll<'ctx>>) -> Vec<Ll<'ctx>> {
        let (emit, facts) = (self.emit, self.cx.program.facts());
        let mut leaves = Vec::new();
        let mut pointers = Vec::new();
        for (param, value) in self.cx.kernel_params().into_iter().zip(params) {
            match param.role {
                Role::Leaf(leaf) => {
                    pointers.extend((leaf == Leaf::Pointer).then_some(leaves.len()));
                    leaves.push(leaf.loaded(emit, value));
                }
                Role::Ticket => leaves.push(value),
                Role::Padding => {}
            }
        }
        let mut views = Vec::new();
        self.function.params().iter().for_each(|&param| self.function.ty(param).for_each_view(&mut |v| views.push(v)));
        for (number, (view, pointer)) in views.into_iter().zip(pointers).enumerate() {
            let (shape, strides) = leaves[pointer + 1..][..2 * view.rank()].split_at_mut(view.rank());
            for (extent, _) in shape.iter_mut().zip(&view.shape).filter(|(_, fixed)| fixed.is_none()) {
                if facts.narrow_extents {
                    *extent = emit.resize(emit.resize(*extent, 32, true), 64, true);
                }
            }
            if let Some(last) = strides.last_mut().filter(|_| number < 64 && facts.unit_strides >> number & 1 != 0) {
                *last = emit.int(64, view.unit_stride() as i64);
            }
        }
        leaves.insert(leaves.len() - 1, emit.int(64, 0));
        leaves.push(emit.int(32, 0));
        leaves
    }
}
