//! Streams and events. Every use of device memory goes through a stream, which orders it or records it for a graph.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::array::Window;
use crate::backend::{ALIGNMENT, Mark, RawStream};
use crate::graph::{Command, Recording};
use crate::memory::{Access, Buffer};
use crate::queue::Queue;
use crate::{Device, Error, Result};

/// A queue of work that runs in order, while the host and other streams go on.
///
/// Each thread has a stream of its own on each device, and everything that it does goes there, so one thread never
/// waits for another's work or sees its faults. [`Stream::enter`] chooses another. An array may be used from any
/// stream at any time: Gridlet orders the uses that conflict.
///
/// ```
/// # let device = gridlet::Device::best()?;
/// let module = device.compile("def double(a): return 2 * a")?;
/// let side = device.new_stream()?;
/// let input = side.enter(|| device.upload(&[1, 2, 3]))?;
/// let output: gridlet::Array<i32> = module.function("double")?.call((&input,))?; // runs after the upload
/// assert_eq!(output.to_vec()?, [2, 4, 6]);
/// # Ok::<(), gridlet::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    pub(crate) device: Device,
    pub(crate) lane: Arc<Lane>,
}

/// The right to put work on a queue. Buffers and kernels keep the queue itself for longer, to wait for it.
pub(crate) struct Lane {
    pub queue: Arc<Queue>,
    /// Where work goes instead while a graph is being recorded, and the lane that will replay it.
    pub recorder: Option<(Mutex<Option<Recording>>, Arc<Lane>)>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.recorder.is_none() {
            if self.queue.doubt() != 0 {
                // What its kernels print should appear now. A failure here means that the context is lost.
                let _ = self.queue.settle();
            }
            self.queue.close();
        }
    }
}

impl Stream {
    pub(crate) fn new(device: &Device, raw: Box<dyn RawStream>) -> Result<Self> {
        let lane = Arc::new(Lane { queue: Queue::new(device.backend(), raw)?, recorder: None });
        Ok(Self { device: device.clone(), lane })
    }

    /// The device that runs the stream's work.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Runs `work` with this as the calling thread's stream on its device. A recording goes on through it.
    pub fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        self.device.with_lane(self.device.recorder().as_ref().unwrap_or(self).lane.clone(), work)
    }

    /// Waits for all the work so far, and reports the first fault in it. The stream is then usable again.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_in_graph("wait for the device")?;
        self.queue().wait()
    }

    /// Marks the end of the work so far.
    pub fn event(&self) -> Result<Event> {
        self.refuse_in_graph("hold an event")?;
        Ok(Event { mark: self.queue().raw.mark(true)?, doubt: self.queue().doubt(), stream: self.clone() })
    }

    /// Makes later work on this stream wait for an event, which may be another device's. The host does not wait.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.refuse_in_graph("hold an event")?;
        if self.device.is_gpu() { self.queue().raw.follow(&event.mark) } else { event.mark.wait() }?;
        self.queue().inherit_doubt(event.stream.queue(), event.doubt);
        Ok(())
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.lane.queue
    }

    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.lane.recorder.is_some()
    }

    /// The same stream, for work that is done now even while a graph is being recorded.
    pub(crate) fn immediate(&self) -> Stream {
        let lane = self.lane.recorder.as_ref().map_or(&self.lane, |(_, lane)| lane);
        Stream { device: self.device.clone(), lane: lane.clone() }
    }

    /// Changes the graph that is being recorded. Gives `None` if this stream runs its work.
    #[inline]
    pub(crate) fn recording<R>(&self, change: impl FnOnce(&mut Recording) -> Result<R>) -> Option<Result<R>> {
        let (recording, _) = self.lane.recorder.as_ref()?;
        let ended = || Error::Unsupported("this stream belongs to a recording that has ended".into());
        Some(recording.lock().as_mut().ok_or_else(ended).and_then(change))
    }

    pub(crate) fn refuse_in_graph(&self, action: &str) -> Result<()> {
        if self.is_recording() {
            return Err(Error::Unsupported(format!("a graph cannot {action}: nothing runs while it is recorded")));
        }
        Ok(())
    }

    /// Readies a buffer for the work that is about to be queued.
    #[inline]
    pub(crate) fn claim(&self, buffer: &Arc<Buffer>, access: Access) -> Result<()> {
        if buffer.device != self.device {
            return Err(wrong_device(&buffer.device, &self.device));
        }
        if self.is_recording() { self.hold(buffer, access) } else { buffer.users.claim(self.queue(), access) }
    }

    /// It is apart so that [`Stream::claim`] is small enough to inline.
    #[cold]
    fn hold(&self, buffer: &Arc<Buffer>, access: Access) -> Result<()> {
        self.recording(|recording| recording.hold(buffer, access)).unwrap_or(Ok(()))
    }

    pub(crate) fn allocate(&self, size: u64) -> Result<Arc<Buffer>> {
        let fresh = || Buffer::pooled(&self.device, self.queue(), size);
        self.recording(|recording| recording.scratch(size, fresh)).unwrap_or_else(fresh)
    }

    pub(crate) fn zero(&self, buffer: &Arc<Buffer>) -> Result<()> {
        self.claim(buffer, Access::Write)?;
        // SAFETY: the range is the buffer, which is claimed.
        unsafe { self.submit(Command::Zero { address: buffer.address, size: buffer.size }) }
    }

    /// Copies between two buffers, each given with an address in it.
    pub(crate) fn copy(&self, to: (&Arc<Buffer>, u64), from: (&Arc<Buffer>, u64), size: u64) -> Result<()> {
        assert!(holds(to.0, to.1, size) && holds(from.0, from.1, size) && !Arc::ptr_eq(to.0, from.0));
        self.claim(from.0, Access::Read)?;
        self.claim(to.0, Access::Write)?;
        // SAFETY: the ranges lie in two buffers, which are claimed.
        unsafe { self.submit(Command::Copy { to: to.1, from: from.1, size }) }
    }

    /// The bytes may be reused as soon as this returns.
    pub(crate) fn upload(&self, buffer: &Arc<Buffer>, address: u64, bytes: &[u8]) -> Result<()> {
        let size = bytes.len() as u64;
        assert!(holds(buffer, address, size));
        if self.is_recording() {
            let immediate = self.immediate();
            let kept = immediate.allocate(size)?;
            immediate.upload(&kept, kept.address, bytes)?;
            return self.copy((buffer, address), (&kept, kept.address), size);
        }
        self.claim(buffer, Access::Write)?;
        // SAFETY: the buffer is claimed. The driver stages ordinary host memory before it returns.
        unsafe { self.submit(Command::Copy { to: address, from: bytes.as_ptr() as u64, size })? };
        // It reads pinned memory later, and a slice may be of some.
        if size > 0 && self.device.is_pinned(bytes.as_ptr()) { self.queue().settle() } else { Ok(()) }
    }

    /// Waits for the bytes, and reports any fault before them.
    ///
    /// # Safety
    /// `target` has room for `size` bytes.
    pub(crate) unsafe fn download(
        &self,
        buffer: &Arc<Buffer>,
        address: u64,
        target: *mut u8,
        size: usize,
    ) -> Result<()> {
        assert!(holds(buffer, address, size as u64));
        self.refuse_in_graph("give the host an array's values")?;
        self.claim(buffer, Access::Read)?;
        // SAFETY: the buffer is claimed, and the target is borrowed until the wait is over.
        unsafe { self.submit(Command::Copy { to: target as u64, from: address, size: size as u64 })? };
        self.queue().wait()
    }

    /// Copies what a window spans to a new buffer, and gives the window on that.
    pub(crate) fn duplicate(
        &self,
        buffer: &Arc<Buffer>,
        window: &Window,
        item: usize,
    ) -> Result<(Arc<Buffer>, Window)> {
        let span = window.span(item);
        let size = span.end - span.start;
        // Items that are not aligned, or lie at negative strides, keep their place within the alignment.
        let lead = if window.is_contiguous(item) { 0 } else { span.start % ALIGNMENT as u64 };
        let copy = self.allocate(lead + size)?;
        self.copy((&copy, copy.address + lead), (buffer, span.start), size)?;
        let address = copy.address + lead + (window.address - span.start);
        Ok((copy, Window { address, ..window.clone() }))
    }

    /// # Safety
    /// The command's memory is claimed.
    unsafe fn submit(&self, command: Command) -> Result<()> {
        if matches!(command, Command::Zero { size: 0, .. } | Command::Copy { size: 0, .. }) {
            return Ok(());
        }
        if !self.is_recording() {
            // SAFETY: the caller's promise.
            return unsafe { command.run(&*self.queue().raw) };
        }
        self.recording(|recording| recording.push(command)).unwrap_or(Ok(()))
    }
}

#[cold]
fn wrong_device(home: &Device, here: &Device) -> Error {
    Error::Argument(format!("an array on {home:?} cannot be used on another device, {here:?}"))
}

fn holds(buffer: &Buffer, address: u64, size: u64) -> bool {
    size == 0 || address >= buffer.address && address - buffer.address + size <= buffer.size
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream {} on {:?}", self.queue().id, self.device)
    }
}

/// A point in a stream's work, to wait for or to time.
#[derive(Debug)]
pub struct Event {
    mark: Mark,
    doubt: u64,
    stream: Stream,
}

impl Event {
    /// Whether the work before the event is done.
    pub fn is_done(&self) -> bool {
        self.mark.is_reached()
    }

    /// Waits for the work before the event, and reports any fault that its stream has by then.
    pub fn synchronize(&self) -> Result<()> {
        self.mark.wait()?;
        self.stream.queue().report_to_bystander()
    }

    /// Waits for this event, and gives the time that the device took to get here from `start`.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        self.synchronize()?;
        self.mark.since(&start.mark)
    }
}
