//! Holds back the steps of an iterated stencil, so that several of them take one pass over memory.
//!
//! Whatever else uses the machine's memory or output has them run first, so nothing can tell. The steps are told
//! by their arguments, and not by the source, so it does not matter how the loop is written or where its arrays lie.

use std::sync::Arc;

use super::{Cause, Dispatch, Launch, Machine, Stop, View};
use crate::arrays::{Handover, Iteration, Nest, Stencil};
use crate::{Origin, ViewType};

/// A machine, with the dispatches that it has not been given yet.
pub(super) struct Backlog<'m, M: Machine> {
    machine: &'m mut M,
    series: Option<Series<M::Buffer>>,
    /// A step after the series, whose partner has not come.
    waiting: Option<Kept<M::Buffer>>,
    /// The place of a dispatch that failed.
    blamed: Option<Origin>,
}

/// A pair of dispatches that repeats.
struct Series<B> {
    stencil: Stencil,
    pair: [Kept<B>; 2],
    /// How many steps are owed, and which of the pair is the first of them.
    steps: u64,
    next: usize,
}

struct Kept<B> {
    nest: Arc<Nest>,
    words: Vec<u64>,
    buffers: Vec<B>,
    origin: Origin,
}

impl<B: Clone> Kept<B> {
    fn new(Dispatch { nest, words, buffers, origin, .. }: Dispatch<'_, B>) -> Self {
        Self { nest: nest.clone(), words: words.to_vec(), buffers: buffers.to_vec(), origin: origin.clone() }
    }

    fn dispatch(&self) -> Dispatch<'_, B> {
        Dispatch { nest: &self.nest, words: &self.words, buffers: &self.buffers, origin: &self.origin, steps: None }
    }
}

impl<B> Series<B> {
    /// Whether a pair with this stencil is the series' own again.
    fn repeats(&self, stencil: &Stencil, first: &Kept<B>, second: &Dispatch<'_, B>) -> bool {
        let [step, next] = &self.pair;
        let is_alike = step.nest.iteration == first.nest.iteration && next.nest.iteration == second.nest.iteration;
        if !is_alike || self.stencil != *stencil {
            return false;
        }
        // Each step has its own temporary, which is its last argument. The copy follows from the rest.
        if next.nest.iteration == Some(Iteration::Copy { of_temporary: true }) {
            let compared = step.words.len() - step.nest.last_view_words();
            return step.words[..compared] == first.words[..compared];
        }
        step.words == first.words && next.words == second.words
    }
}

impl<'m, M: Machine> Backlog<'m, M> {
    pub fn new(machine: &'m mut M) -> Self {
        Self { machine, series: None, waiting: None, blamed: None }
    }

    /// Runs what is left, which came before whatever ended the program.
    pub fn finish<T>(mut self, outcome: Result<T, Stop<M::Error>>) -> Result<T, Stop<M::Error>> {
        match (self.catch_up(), self.blamed, outcome) {
            (Err(error), Some(origin), _) => Err(Stop { cause: Cause::Machine(error), origin }),
            (_, Some(origin), Err(stop)) => Err(Stop { origin, ..stop }),
            (.., outcome) => outcome,
        }
    }

    #[inline]
    fn is_behind(&self) -> bool {
        self.series.is_some() || self.waiting.is_some()
    }

    #[inline]
    fn caught_up(&mut self) -> Result<&mut M, M::Error> {
        if self.is_behind() {
            self.catch_up()?;
        }
        Ok(self.machine)
    }

    #[cold]
    fn catch_up(&mut self) -> Result<(), M::Error> {
        let waiting = self.waiting.take();
        self.end_series()?;
        waiting.map_or(Ok(()), |step| self.run(step.dispatch()))
    }

    fn end_series(&mut self) -> Result<(), M::Error> {
        self.series.take().map_or(Ok(()), |mut series| self.run_until(&mut series, 0))
    }

    /// Runs steps until no more than `left` are owed.
    fn run_until(&mut self, series: &mut Series<M::Buffer>, left: u64) -> Result<(), M::Error> {
        while series.steps > left {
            let (count, pair) = (series.stencil.next_steps(series.steps), &series.pair);
            let step = pair[series.next].dispatch();
            // The two nests of a pair compute the same, so the first's kernel serves both.
            let several = Dispatch { nest: &pair[0].nest, steps: Some((&series.stencil, count)), ..step };
            self.run(if count > 1 { several } else { step })?;
            match series.stencil.handover {
                Handover::Swap => series.next ^= 1,
                Handover::Copy | Handover::WiderCopy => self.run(pair[1].dispatch())?,
            }
            series.steps -= count;
        }
        Ok(())
    }

    fn run(&mut self, dispatch: Dispatch<'_, M::Buffer>) -> Result<(), M::Error> {
        let origin = dispatch.origin;
        self.machine.dispatch(dispatch).inspect_err(|_| self.blamed = Some(origin.clone()))
    }

    /// Adds a pair to the series, or starts one with it.
    fn add(
        &mut self,
        stencil: Stencil,
        first: Kept<M::Buffer>,
        second: Dispatch<'_, M::Buffer>,
    ) -> Result<(), M::Error> {
        let known = self.series.take_if(|series| series.repeats(&stencil, &first, &second));
        // The device gets a launch as soon as one is full, and at once if the border may be about to change.
        let settles = known.is_none() && stencil.handover == Handover::WiderCopy;
        let left = if settles { 0 } else { stencil.most_steps() };
        self.end_series()?;
        let mut series =
            known.unwrap_or_else(|| Series { stencil, pair: [first, Kept::new(second)], steps: 0, next: 0 });
        series.steps += if series.stencil.handover == Handover::Swap { 2 } else { 1 };
        self.run_until(&mut series, left)?;
        self.series = Some(series);
        Ok(())
    }
}

impl<M: Machine> Machine for Backlog<'_, M> {
    type Buffer = M::Buffer;
    type Error = M::Error;

    fn dispatch(&mut self, dispatch: Dispatch<'_, M::Buffer>) -> Result<(), M::Error> {
        let pairs_with = |first: &Kept<_>| Stencil::find((&first.nest, &first.words), (dispatch.nest, dispatch.words));
        if let Some(stencil) = self.waiting.as_ref().and_then(pairs_with)
            && let Some(first) = self.waiting.take()
        {
            return self.add(stencil, first, dispatch);
        }
        if !matches!(dispatch.nest.iteration, Some(Iteration::Step(_))) || !self.machine.takes_several_steps() {
            return self.caught_up()?.dispatch(dispatch);
        }
        if self.waiting.is_some() {
            self.catch_up()?;
        }
        self.waiting = Some(Kept::new(dispatch));
        Ok(())
    }

    fn allocate(&mut self, size: u64, align: u64, zeroed: bool) -> Result<(M::Buffer, u64), M::Error> {
        match self.machine.allocate(size, align, zeroed) {
            // The steps that are held back keep their arrays alive.
            Err(_) if self.is_behind() => self.caught_up()?.allocate(size, align, zeroed),
            outcome => outcome,
        }
    }

    fn table(&mut self, bytes: &Arc<[u8]>) -> Result<(M::Buffer, u64), M::Error> {
        self.machine.table(bytes)
    }

    fn identity(&self, buffer: &M::Buffer) -> u64 {
        self.machine.identity(buffer)
    }

    #[inline]
    fn spend(&mut self, steps: u64) -> bool {
        self.machine.spend(steps)
    }

    fn is_gpu(&self) -> bool {
        self.machine.is_gpu()
    }

    #[inline]
    fn read(&mut self, buffer: &M::Buffer, address: u64, into: &mut [u8]) -> Result<(), M::Error> {
        self.caught_up()?.read(buffer, address, into)
    }

    #[inline]
    fn write(&mut self, buffer: &M::Buffer, address: u64, bytes: &[u8]) -> Result<(), M::Error> {
        self.caught_up()?.write(buffer, address, bytes)
    }

    fn launch(&mut self, launch: Launch<'_, M::Buffer>) -> Result<(), M::Error> {
        self.caught_up()?.launch(launch)
    }

    fn multiply(&mut self, ty: &ViewType, views: [&[u64]; 3], buffers: &[M::Buffer]) -> Result<bool, M::Error> {
        self.caught_up()?.multiply(ty, views, buffers)
    }

    fn print(&mut self, text: &str) -> Result<(), M::Error> {
        self.caught_up()?.print(text)
    }

    fn synchronize(&mut self) -> Result<(), M::Error> {
        self.caught_up()?.synchronize()
    }

    fn load_file(&mut self, path: &str, ty: &ViewType) -> Result<View<M::Buffer>, M::Error> {
        self.caught_up()?.load_file(path, ty)
    }

    fn save_file(&mut self, path: &str, ty: &ViewType, array: &View<M::Buffer>) -> Result<(), M::Error> {
        self.caught_up()?.save_file(path, ty, array)
    }
}
