//! Times the program's own kernels between two events, which needs no access to the GPU's counters.

use std::ptr;

use whyslow_cuda::driver::{Handle, device_attribute, function_attribute};
use whyslow_gpu::Timing;

use super::gpu::{Gpu, ask};
use super::launch::Request;
use crate::abi::{Code, Configuration, Dim3, WARP};

/// Keeps a stream busy for 100,000 cycles, while the host submits both events and the kernel between them. An idle
/// stream would take the first event at once, and the time would include the host's work.
const DELAY: &str = "
.version 7.0
.target sm_50
.address_size 64
.visible .entry whyslow_delay()
{
    .reg .b64 %now, %end;
    .reg .pred %early;
    mov.u64 %end, %clock64;
    add.u64 %end, %end, 100000;
wait:
    mov.u64 %now, %clock64;
    setp.lt.u64 %early, %now, %end;
    @%early bra wait;
    ret;
}";

#[derive(Clone, Copy)]
pub struct Timer {
    delay: Handle,
    start: Handle,
    stop: Handle,
}

impl Gpu {
    fn timer(&mut self) -> Result<Timer, String> {
        if let Some(timer) = self.timer {
            return Ok(timer);
        }
        // SAFETY: `ask` passes a pointer to a local.
        let event = || ask(self.driver, "create an event", |event| unsafe { (self.driver.cuEventCreate)(event, 0) });
        let delay = self.function(self.compile(DELAY, None)?, "whyslow_delay")?;
        let timer = Timer { delay, start: event()?, stop: event()? };
        Ok(*self.timer.insert(timer))
    }

    /// Has the real runtime launch its kernel, and waits for it. `None` if the runtime rejects the launch.
    pub fn time(
        &mut self,
        request: &Request,
        function: Handle,
        outcome: &mut Option<Code>,
    ) -> Result<Option<Timing>, String> {
        let (driver, action) = (self.driver, "time a kernel");
        let Configuration { block, shared_bytes, stream, .. } = request.configuration;
        let Timer { delay, start, stop } = self.timer()?;
        // SAFETY: The driver gave out the event, and the stream has been checked.
        let record = |event| driver.check(action, unsafe { (driver.cuEventRecord)(event, stream) });

        self.launch(delay, &Configuration::new(Dim3([1; 3]), Dim3([1; 3]), 0, stream), ptr::null())?;
        record(start)?;
        if *outcome.insert((request.forward)()) != Code::SUCCESS {
            return Ok(None);
        }
        record(stop)?;

        let threads = block.volume() as u32;
        // SAFETY: The driver gave out the handles, and `ask` passes pointers to locals.
        let (milliseconds, blocks) = unsafe {
            driver.check(action, (driver.cuEventSynchronize)(stop))?;
            let occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor;
            (
                ask(driver, action, |milliseconds| (driver.cuEventElapsedTime)(milliseconds, start, stop))?,
                ask(driver, "work out an occupancy", |blocks| {
                    occupancy(blocks, function, threads as i32, shared_bytes)
                })?,
            )
        };
        let attribute = |attribute| self.function_attribute(function, attribute).map(|value| value as u32);
        let most_threads = self.attribute(device_attribute::THREADS_PER_MULTIPROCESSOR)?;
        Ok(Some(Timing {
            nanoseconds: (f64::from(milliseconds) * 1e6).round() as u64,
            registers: attribute(function_attribute::REGISTERS)?,
            local_bytes: attribute(function_attribute::LOCAL_BYTES)?,
            shared_bytes: attribute(function_attribute::SHARED_BYTES)? + shared_bytes as u32,
            occupancy: f64::from(blocks as u32 * threads.next_multiple_of(WARP)) / f64::from(most_threads),
        }))
    }
}
