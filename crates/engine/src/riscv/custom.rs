//! Checks that a machine's added hardware fits the program, and reports what it did.

use whyslow_isa::Fusion;
use whyslow_machine::Accelerator;
use whyslow_profile::Profile;
use whyslow_profile::custom::{Custom, Patterns};

use super::core::Core;
use super::scratchpads::nearest;
use crate::costs::Executed;

const KEEP_IT_A_FUNCTION: &str = "if the compiler inlined it, mark it __attribute__((noinline))";

impl Core {
    /// Refuses what can never work. An unknown function passes if a dynamic loader may yet bring it in.
    pub fn check_hardware(&mut self) -> Result<(), String> {
        self.place_scratchpads()?;
        let accelerators = self.blocks.machine.accelerators.iter().filter(|_| self.functions.modules().len() <= 1);
        accelerators.flat_map(|accelerator| self.unknown_functions(accelerator)).next().map_or(Ok(()), Err)
    }

    fn unknown_functions(&self, accelerator: &Accelerator) -> Vec<String> {
        let Accelerator { name, origin, functions, .. } = accelerator;
        let is_unknown = |wanted: &&String| self.functions.modules().iter().all(|it| it.image.find(wanted).is_empty());
        let complaint = |wanted: &String| {
            let nearest = nearest(wanted, self.functions.names());
            format!("{origin}: there is no function `{wanted}` for accelerator `{name}`{nearest}; {KEEP_IT_A_FUNCTION}")
        };
        functions.iter().filter(is_unknown).map(complaint).collect()
    }

    /// Adds the section `custom` to this core's profile, if there is anything to say.
    pub fn report_hardware(&self, profile: &mut Profile, patterns: Option<Patterns>, is_forked_child: bool) {
        let custom = Custom {
            fused: self.fused_uses(),
            scratchpads: self.scratchpads.filling.clone(),
            accelerators: self.offload.units.iter().map(|unit| unit.done.clone()).collect(),
            patterns,
        };
        if custom != Custom::default() {
            let warnings = self.accelerator_warnings(profile, is_forked_child);
            profile.set_custom(custom, warnings);
        }
    }

    fn fused_uses(&self) -> Vec<(String, u64)> {
        let mut uses: Vec<_> = self.blocks.machine.fused.iter().map(|fused| (fused.name.clone(), 0)).collect();
        for function in self.functions.ids().filter(|_| !self.blocks.machine.fused.is_empty()) {
            for tally in self.stacks.tallies(function) {
                let counters = tally.counters();
                for block in self.blocks.of_function(function) {
                    let runs = block.runs(&counters);
                    for op in block.fused_ops.iter().filter(|_| runs > 0) {
                        if let Fusion::Described(index) = op.fusion {
                            uses[usize::from(index)].1 += runs;
                        }
                    }
                }
            }
        }
        uses
    }

    fn accelerator_warnings(&self, profile: &Profile, is_forked_child: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        for (accelerator, unit) in self.blocks.machine.accelerators.iter().zip(&self.offload.units) {
            let Accelerator { name, origin, functions, .. } = accelerator;
            let unknown = if is_forked_child { Vec::new() } else { self.unknown_functions(accelerator) };
            let mut inlined =
                profile.locations().filter(|it| it.1.inlined).map(|it| profile.function_name(it.1.function));
            let is_replaced = |found: &&str| functions.iter().any(|wanted| found.split('(').next() == Some(wanted));
            if !unknown.is_empty() {
                warnings.extend(unknown);
            } else if let Some(function) = inlined.find(is_replaced) {
                warnings.push(format!(
                    "accelerator `{name}` did not take over where {function} was inlined; \
                     mark it __attribute__((noinline))"
                ));
            } else if !unit.was_called && !is_forked_child {
                warnings
                    .push(format!("accelerator `{name}` was never called in the first process; {KEEP_IT_A_FUNCTION}"));
            }
            if unit.lacked_size {
                warnings.push(format!(
                    "{origin}: some calls of accelerator `{name}` had a negative or enormous size, and cost only its \
                     latency; check that `size_argument` counts from 1 and names an integer"
                ));
            }
        }
        warnings
    }
}
