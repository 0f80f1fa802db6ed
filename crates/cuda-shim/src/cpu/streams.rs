//! Streams and events. Work is done as it is submitted, so there is never anything to wait for.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use whyslow_cuda::driver::Handle;

use super::state::{Runtime, call};
use crate::abi::{Code, Out, PER_THREAD_STREAM};

/// Lower numbers come first.
const GREATEST_PRIORITY: c_int = -5;
const NON_BLOCKING: c_uint = 1;
const DISABLE_TIMING: c_uint = 2;

#[derive(Clone, Copy, Default)]
pub struct Stream {
    flags: c_uint,
    priority: c_int,
}

pub struct Event {
    has_timing: bool,
    recorded: Option<Instant>,
}

fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x100);
    NEXT.fetch_add(8, Ordering::Relaxed)
}

impl Runtime {
    pub fn stream(&self, stream: Handle) -> Result<Stream, Code> {
        let default = (stream <= PER_THREAD_STREAM).then(Stream::default);
        default.or_else(|| self.context.streams.get(&stream).copied()).ok_or(Code::INVALID_HANDLE)
    }

    fn event(&mut self, event: Handle) -> Result<&mut Event, Code> {
        self.context.events.get_mut(&event).ok_or(Code::INVALID_HANDLE)
    }
}

pub extern "C" fn create(stream: Out<Handle>) -> Code {
    create_with_flags(stream, 0)
}

pub extern "C" fn create_with_flags(stream: Out<Handle>, flags: c_uint) -> Code {
    create_with_priority(stream, flags, 0)
}

pub extern "C" fn create_with_priority(stream: Out<Handle>, flags: c_uint, priority: c_int) -> Code {
    call(|runtime| {
        if flags > NON_BLOCKING {
            return Err(Code::INVALID_VALUE);
        }
        let handle = new_handle();
        runtime.context.streams.insert(handle, Stream { flags, priority: priority.clamp(GREATEST_PRIORITY, 0) });
        stream.set(handle)
    })
}

pub extern "C" fn destroy(stream: Handle) -> Code {
    call(|runtime| runtime.context.streams.remove(&stream).map(drop).ok_or(Code::INVALID_HANDLE))
}

pub extern "C" fn check(stream: Handle) -> Code {
    call(|runtime| runtime.stream(stream).map(drop))
}

pub extern "C" fn flags(stream: Handle, flags: Out<c_uint>) -> Code {
    call(|runtime| flags.set(runtime.stream(stream)?.flags))
}

pub extern "C" fn priority(stream: Handle, priority: Out<c_int>) -> Code {
    call(|runtime| priority.set(runtime.stream(stream)?.priority))
}

pub extern "C" fn id(stream: Handle, id: Out<Handle>) -> Code {
    call(|runtime| runtime.stream(stream).and_then(|_| id.set(stream)))
}

pub extern "C" fn answer_zero(stream: Handle, answer: Out<c_int>) -> Code {
    call(|runtime| runtime.stream(stream).and_then(|_| answer.set(0)))
}

pub extern "C" fn priority_range(least: Out<c_int>, greatest: Out<c_int>) -> Code {
    least.offer(0);
    greatest.offer(GREATEST_PRIORITY);
    Code::SUCCESS
}

pub extern "C" fn wait_for_event(stream: Handle, event: Handle) -> Code {
    call(|runtime| runtime.stream(stream).and(runtime.event(event)).map(drop))
}

type Callback = extern "C" fn(Handle, Code, *mut c_void);

pub extern "C" fn add_callback(stream: Handle, callback: Option<Callback>, data: *mut c_void) -> Code {
    // Outside the lock, since a callback may wait for a thread that calls the runtime.
    run_on_host(stream, callback, |callback| callback(stream, Code::SUCCESS, data))
}

pub extern "C" fn launch_host_function(
    stream: Handle,
    function: Option<extern "C" fn(*mut c_void)>,
    data: *mut c_void,
) -> Code {
    run_on_host(stream, function, |function| function(data))
}

fn run_on_host<F>(stream: Handle, function: Option<F>, run: impl FnOnce(F)) -> Code {
    let code = call(|runtime| runtime.stream(stream).and(function.as_ref().ok_or(Code::INVALID_VALUE)).map(drop));
    function.filter(|_| code == Code::SUCCESS).map(run);
    code
}

pub extern "C" fn create_event(event: Out<Handle>) -> Code {
    create_event_with_flags(event, 0)
}

pub extern "C" fn create_event_with_flags(event: Out<Handle>, flags: c_uint) -> Code {
    call(|runtime| {
        let handle = new_handle();
        runtime.context.events.insert(handle, Event { has_timing: flags & DISABLE_TIMING == 0, recorded: None });
        event.set(handle)
    })
}

pub extern "C" fn destroy_event(event: Handle) -> Code {
    call(|runtime| runtime.context.events.remove(&event).map(drop).ok_or(Code::INVALID_HANDLE))
}

pub extern "C" fn record_event(event: Handle, stream: Handle) -> Code {
    call(|runtime| runtime.stream(stream).and(runtime.event(event)).map(|event| event.recorded = Some(Instant::now())))
}

pub extern "C" fn check_event(event: Handle) -> Code {
    call(|runtime| runtime.event(event).map(drop))
}

/// The host's time, which says nothing about a GPU's.
pub extern "C" fn elapsed(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    call(|runtime| {
        let mut time = |event| {
            let event = runtime.event(event)?;
            event.recorded.filter(|_| event.has_timing).ok_or(Code::INVALID_HANDLE)
        };
        let (start, end) = (time(start)?, time(end)?);
        milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    })
}
