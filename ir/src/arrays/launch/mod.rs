//! Turns a dispatch into launches. This runs on every call, so it compiles nothing and allocates little.

mod choose;
mod params;
mod problem;
mod repetition;
mod stencil;

use std::convert::Infallible;
use std::ops::Range;

use self::choose::Choice;
use self::problem::{Arguments, Problem};
pub use self::repetition::Handover;
pub use self::stencil::Stencil;
use super::plan::{Plan, Target};
use super::{Capture, Nest, Stream};
use crate::ViewType;

/// A device, as a dispatch sees it.
pub trait Launcher {
    type Error;

    fn target(&self) -> Target;

    /// The address of device memory, aligned to 16 bytes or more, that lasts until the dispatch's launches are done.
    fn scratch(&mut self, bytes: u64, zeroed: bool) -> Result<u64, Self::Error>;

    /// Whether the plan's kernel can be had. If not, one of [`Nest::general_plans`] is used.
    fn has(&mut self, _plan: &Plan) -> bool {
        true
    }

    /// Launches the kernel that [`Nest::build`] makes of `plan`. `params` is its parameter buffer.
    fn launch(
        &mut self,
        plan: &Plan,
        grid: u32,
        block: u32,
        shared_bytes: u32,
        params: &[u64],
    ) -> Result<(), Self::Error>;
}

/// The extent that [`Nest::likely_plans`] supposes for an axis.
const LIKELY_EXTENT: u64 = 4096;

impl Nest {
    /// Runs the nest. `words` are the arguments of the dispatch, flattened, with addresses on the device.
    pub fn dispatch<L: Launcher>(&self, words: &[u64], launcher: &mut L) -> Result<(), L::Error> {
        let mut arguments = Arguments::new(self, words);
        if arguments.rows() == 0 {
            return Ok(());
        }
        if self.needs_no_stages() {
            return run(&arguments, 0..self.passes.len(), launcher);
        }
        if choose::fits_one_kernel(Problem::new(&arguments, 0..self.passes.len()), launcher.target()) {
            return run(&arguments, 0..self.passes.len(), launcher);
        }
        for passes in self.stages() {
            if passes.end < self.passes.len() {
                arguments.reserve_saved(passes.start, |bytes| launcher.scratch(bytes, false))?;
            }
            run(&arguments, passes, launcher)?;
        }
        Ok(())
    }

    /// The bytes that a dispatch is sure to write through the `nth` view among its arguments, if they are all in a row.
    pub fn fills(&self, words: &[u64], nth: usize) -> Option<Range<u64>> {
        let captured = self.captures.iter().filter(|capture| !matches!(capture, Capture::Scalar(_))).count();
        let (stream, ty, words) = Arguments::new(self, words).views().nth(nth.checked_sub(captured)?)?;
        let (bytes, size) =
            (problem::span(ty, words), words[1..=ty.rank()].iter().product::<u64>() * ty.element.size());
        (stream.is_output() && bytes.end.wrapping_sub(bytes.start) == size).then_some(bytes)
    }

    /// The plans that large, separate, contiguous arrays would get.
    pub fn likely_plans(&self, target: Target) -> Vec<Plan> {
        let mut recorder = Recorder { target, plans: Vec::new() };
        let Ok(()) = self.dispatch(&self.likely_arguments(), &mut recorder);
        recorder.plans
    }

    /// Plans that between them can run any arguments.
    pub fn general_plans(&self, target: Target) -> Vec<Plan> {
        let words = self.likely_arguments();
        let mut arguments = Arguments::new(self, &words);
        let mut launches = vec![Range { start: 0, end: self.passes.len() }];
        if !self.needs_no_stages() {
            launches.extend(self.stages());
            for pass in 0..self.passes.len() - 1 {
                let Ok(()) = arguments.reserve_saved(pass, |_| Ok::<_, Infallible>(0));
            }
        }
        launches.into_iter().map(|passes| choose::general(Problem::new(&arguments, passes), target).plan).collect()
    }

    /// Whether one kernel is always best: there is at most one fold, and nothing goes over its rows again.
    fn needs_no_stages(&self) -> bool {
        self.stages().nth(1).is_none()
    }

    /// The passes of each launch, when each fold has a launch of its own.
    fn stages(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = self.passes.len();
        let last = if count > 1 && self.passes[count - 1].inner_rank == 0 { count - 2 } else { count - 1 };
        (0..=last).map(move |pass| pass..if pass == last { count } else { pass + 1 })
    }

    fn likely_arguments(&self) -> Vec<u64> {
        // Axes that some view fixes have that extent. With many axes, the others shrink to keep the size ordinary.
        let extents = |pass: usize| {
            let pass = &self.passes[pass];
            let rank = usize::from(self.outer_rank + pass.inner_rank);
            let mut extents = vec![if rank <= 2 { LIKELY_EXTENT } else { 1 << (24 / rank) }; rank];
            for stream in &pass.streams {
                if let Stream::View { ty, axes, .. } = stream {
                    let fixed = ty.shape.iter().zip(axes).filter_map(|(extent, &axis)| Some(((*extent)?, axis)));
                    fixed.filter(|&(extent, _)| extent > 1).for_each(|(extent, axis)| extents[axis as usize] = extent);
                }
            }
            extents
        };
        let mut words = Vec::new();
        let push_view = |words: &mut Vec<u64>, array: usize, ty: &ViewType, extent: &dyn Fn(usize) -> u64| {
            let shape: Vec<_> = (0..ty.rank()).map(|axis| ty.shape[axis].unwrap_or_else(|| extent(axis))).collect();
            let address = (array as u64 + 1) << 40;
            words.extend(crate::eval::View::contiguous((), address, ty, &shape).words);
        };
        for (nth, capture) in self.captures.iter().enumerate() {
            match capture {
                Capture::Scalar(_) | Capture::Result(_) => words.push(0),
                Capture::View { ty, .. } => {
                    push_view(&mut words, self.twins.len() + nth, ty, &|_| if ty.rank() == 1 { 256 } else { 16 })
                }
            }
        }
        let outer = extents(0)[..self.outer_rank.into()].to_vec();
        words.extend(&outer);
        let mut arrays = self.twins.iter().map(|&twin| usize::from(twin));
        for (index, pass) in self.passes.iter().enumerate() {
            let extents = [&outer, &extents(index)[outer.len()..]].concat();
            words.extend(&extents[outer.len()..]);
            for stream in &pass.streams {
                if let Stream::View { ty, axes, .. } = stream {
                    push_view(&mut words, arrays.next().unwrap_or(0), ty, &|axis| extents[axes[axis] as usize]);
                }
            }
        }
        words
    }
}

fn run<L: Launcher>(arguments: &Arguments<'_>, passes: Range<usize>, launcher: &mut L) -> Result<(), L::Error> {
    let problem = Problem::new(arguments, passes.clone());
    if problem.is_empty() {
        return Ok(());
    }
    let mut choice = choose::best(problem, launcher.target());
    if !launcher.has(&choice.plan) {
        choice = choose::general(Problem::new(arguments, passes), launcher.target());
    }
    launch(&choice, launcher)
}

fn launch<L: Launcher>(choice: &Choice<'_>, launcher: &mut L) -> Result<(), L::Error> {
    let mut scratch = |bytes, zeroed| if bytes == 0 { Ok(0) } else { launcher.scratch(bytes, zeroed) };
    let scratch = [scratch(choice.zeroed_bytes, true)?, scratch(choice.partial_bytes, false)?];
    let Choice { ref plan, grid, shared_bytes, .. } = *choice;
    launcher.launch(plan, grid as u32, plan.block, shared_bytes as u32, &params::encode(choice, scratch))
}

/// Notes the plans of a dispatch, and runs nothing.
struct Recorder {
    target: Target,
    plans: Vec<Plan>,
}

impl Launcher for Recorder {
    type Error = Infallible;

    fn target(&self) -> Target {
        self.target
    }

    fn scratch(&mut self, _: u64, _: bool) -> Result<u64, Infallible> {
        Ok(0)
    }

    fn launch(&mut self, plan: &Plan, _: u32, _: u32, _: u32, _: &[u64]) -> Result<(), Infallible> {
        self.plans.push(plan.clone());
        Ok(())
    }
}
