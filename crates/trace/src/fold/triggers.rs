//! `--start` and `--stop`: which instructions, labels or cycles turn counting on and off. Also `--worst`.

use whyslow_isa::Isa;
use whyslow_stacks::{Trigger, TriggerError};
use whyslow_symbols::nearest_names;

use super::Options;
use super::code::programs::{PAGE, Program};

/// Whether the start and the stop trigger watch something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch([bool; 2]);

impl Watch {
    pub const NONE: Self = Self([false; 2]);
}

struct Armed {
    trigger: Trigger,
    /// Programs, and link-time addresses in them.
    places: Vec<(usize, u64)>,
    fired: bool,
}

/// The start trigger and the stop trigger; then the functions that are timed, if anything is.
pub struct Triggers([Option<Armed>; 2], Option<Vec<Armed>>);

impl Armed {
    fn new(trigger: &Trigger, programs: &[Program], isa: Isa) -> Result<Self, TriggerError> {
        let mut places = Vec::new();
        match trigger {
            Trigger::Function(name) => {
                for (index, program) in programs.iter().enumerate() {
                    places.extend(program.image.find(name).into_iter().map(|address| (index, address)));
                }
                if places.is_empty() && !programs.is_empty() {
                    let nearest = nearest_names(name, programs.iter().flat_map(|it| it.image.function_names()));
                    return Err(TriggerError::UnknownFunction { name: name.clone(), nearest });
                }
            }
            &Trigger::Address(address) if address % 2 == 1 && isa != Isa::X86_64 => {
                return Err(TriggerError::OddAddress(address));
            }
            &Trigger::Address(address) => {
                let holder = programs.iter().position(|program| !program.bytes(address).is_empty());
                places.extend(holder.map(|index| (index, address)));
                // FireSim takes a kernel's addresses cut to the core's width.
                let whole = address | u64::MAX << 32;
                let kernel = programs.iter().position(|program| !program.bytes(whole).is_empty());
                places.extend(kernel.filter(|_| address >> 32 != 0).map(|index| (index, whole)));
            }
            Trigger::Cycle(_) | Trigger::Instruction { .. } => {}
        }
        Ok(Self { trigger: trigger.clone(), places, fired: false })
    }
}

impl Triggers {
    pub fn new(options: &Options, programs: &[Program], isa: Isa) -> Result<Self, TriggerError> {
        let arm = |trigger: &Option<Trigger>| trigger.as_ref().map(|it| Armed::new(it, programs, isa)).transpose();
        let time = |name: &String| {
            Armed::new(&Trigger::Function(name.clone()), programs, isa).map_err(TriggerError::for_timing)
        };
        let timed = options.worst.as_ref().map(|names| names.iter().map(time).collect()).transpose()?;
        Ok(Self([arm(&options.start)?, arm(&options.stop)?], timed))
    }

    pub fn times_anything(&self) -> bool {
        self.1.is_some()
    }

    /// The timed functions that start at a place, by their indices.
    pub fn timed_at(&self, in_file: Option<(usize, u64)>) -> impl Iterator<Item = usize> {
        let is_here = move |armed: &Armed| in_file.is_some_and(|place| armed.places.contains(&place));
        self.1.iter().flatten().enumerate().filter_map(move |(index, armed)| is_here(armed).then_some(index))
    }

    pub fn timed_label(&self, label: &str) -> Option<usize> {
        self.1.iter().flatten().position(|armed| matches!(&armed.trigger, Trigger::Function(name) if name == label))
    }

    pub fn counts_from_first(&self) -> bool {
        self.0[0].is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    fn each(&self, matches: impl Fn(&Armed) -> bool) -> Watch {
        Watch(self.0.each_ref().map(|armed| armed.as_ref().is_some_and(&matches)))
    }

    /// `bits` is zero if the instruction is unknown.
    pub fn watch(&self, in_file: Option<(usize, u64)>, pc: u64, bits: u32) -> Watch {
        self.each(|armed| match armed.trigger {
            Trigger::Instruction { value, mask } => bits != 0 && bits & mask == value,
            Trigger::Address(address) if address == pc => true,
            _ => in_file.is_some_and(|place| armed.places.contains(&place)),
        })
    }

    pub fn watches_page(&self, pc: u64) -> bool {
        self.each(|armed| matches!(armed.trigger, Trigger::Address(at) if at / PAGE == pc / PAGE)) != Watch::NONE
    }

    pub fn watch_label(&self, label: &str) -> Watch {
        self.each(|armed| matches!(&armed.trigger, Trigger::Function(name) if name == label))
    }

    /// The cycles that triggers wait for, the latest first.
    pub fn cycles(&self) -> Vec<(u64, Watch)> {
        let mut cycles = Vec::new();
        for (index, armed) in self.0.iter().enumerate().rev() {
            if let Some(Armed { trigger: Trigger::Cycle(cycle), .. }) = armed {
                cycles.push((*cycle, Watch([index == 0, index == 1])));
            }
        }
        cycles.sort_by_key(|&(cycle, _)| std::cmp::Reverse(cycle));
        cycles
    }

    /// Whether counting is on after `watch`. What both triggers watch toggles it.
    pub fn fire(&mut self, watch: Watch, is_counting: bool) -> bool {
        let awaited = usize::from(is_counting);
        let Some(armed) = self.0[awaited].as_mut().filter(|_| watch.0[awaited]) else { return is_counting };
        armed.fired = true;
        !is_counting
    }

    pub fn warnings(&self) -> Vec<String> {
        let unfired = |index: usize| self.0[index].as_ref().filter(|armed| !armed.fired).map(|armed| &armed.trigger);
        let (flag, trigger, effect) = match (unfired(0), unfired(1)) {
            (Some(start), _) => ("--start", start, "nothing was counted"),
            (None, Some(stop)) => ("--stop", stop, "counting went on to the end"),
            (None, None) => return Vec::new(),
        };
        vec![format!(
            "{flag} {trigger} never fired, so {effect}; a profile without triggers shows what the trace reaches"
        )]
    }
}
