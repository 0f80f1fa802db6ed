//! Hands over the commits of one trace with their cycles, for a caller that wants no profile.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread;

use whyslow_symbols::Image;

use super::input::name_of;
use super::output::{Core, Message, Output};
use super::{Error, Options, Problem, format};
use crate::fold::{Commit, Mark, Packed};

const BATCHES_IN_FLIGHT: usize = 8;

/// Gives `visit` each instruction that the trace's first core retired, and `None` where some are missing, until it
/// breaks. Of `options`, only those that say how to read count. Returns warnings.
pub fn timed_commits(
    path: &Path,
    elf: &Path,
    options: &Options,
    visit: &mut dyn FnMut(Option<Commit>) -> ControlFlow<()>,
) -> Result<Vec<String>, Error> {
    let options = Options { interrupt: Arc::default(), ..options.clone() };
    let outcome = thread::scope(|scope| {
        let (sender, messages) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let reader = scope.spawn(|| format::read(path, &options, Output::new(sender)));
        let mut taker = Taker { elf, image: None, visit, warnings: Vec::new() };
        let flow = messages.iter().try_for_each(|message| taker.take(message));
        options.interrupt.store(flow.is_break(), Ordering::Relaxed);
        drop(messages);
        let read = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        match flow {
            ControlFlow::Continue(()) => taker.warnings.extend(read?.warnings),
            ControlFlow::Break(Some(problem)) => return Err(problem),
            ControlFlow::Break(None) => {}
        }
        Ok(taker.warnings)
    });
    outcome.map_err(|problem| Error::File { name: name_of(path), problem })
}

struct Taker<'a> {
    elf: &'a Path,
    image: Option<Image>,
    visit: &'a mut dyn FnMut(Option<Commit>) -> ControlFlow<()>,
    warnings: Vec<String>,
}

impl Taker<'_> {
    fn take(&mut self, message: Message) -> ControlFlow<Option<Problem>> {
        const SEVERAL_CORES: &str = "it holds several cores, of which only the first is used";
        let lacks = |format, what| ControlFlow::Break(Some(Problem::Lacks { format, what }));
        let flow = match message {
            Message::Header(header) if header.cycles.is_none() => return lacks(header.format, "cycles"),
            Message::Header(header) if !header.needs_code => return lacks(header.format, "PCs"),
            Message::Commits { core: Core(0), commits, .. } => {
                let mut retired = commits.into_iter().filter(|it| matches!(it.mark, Mark::None | Mark::Handler));
                retired.try_for_each(|commit| (self.visit)(Some(commit)))
            }
            Message::Packed { core: Core(0), commits } => {
                let mut cycle = commits.cycles.start;
                commits.words.into_iter().map(Packed::split).try_for_each(|(pc, delay)| {
                    cycle += delay;
                    (self.visit)(Some(Commit::at(cycle, pc)))
                })
            }
            Message::Gap(Core(0)) | Message::Repeat { core: Core(0), .. } => (self.visit)(None),
            Message::Commits { .. } | Message::Packed { .. } if self.warnings.is_empty() => {
                self.warnings.push(SEVERAL_CORES.to_owned());
                ControlFlow::Continue(())
            }
            Message::AddressOf { symbol, reply } => {
                self.image = self.image.take().or_else(|| Image::open(self.elf).ok());
                // The reader may have been interrupted.
                let _ = reply.send(self.image.as_ref().and_then(|image| image.find(&symbol).first().copied()));
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Continue(()),
        };
        flow.map_break(|()| None)
    }
}
