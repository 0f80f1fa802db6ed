//! Callgrind's options that act on entering and leaving functions.

use whyslow_guest::ThreadId;
use whyslow_stacks::{FunctionId, Stacks};
use whyslow_symbols::nearest_names;
use wildmatch::WildMatch;

use super::Regions;
use crate::callgrind::Hook;
use crate::functions::FunctionMap;

pub(super) struct Pattern {
    hook: Hook,
    text: String,
    matcher: WildMatch,
    has_fired: bool,
}

/// A call of a function that has hooks.
pub(super) struct Call {
    function: FunctionId,
    name: String,
    /// As [`Stacks::depth`] gave it inside.
    depth: (u64, usize),
}

impl Pattern {
    pub fn new((hook, text): &(Hook, String)) -> Self {
        Self { hook: *hook, text: text.clone(), matcher: WildMatch::new(text), has_fired: false }
    }

    fn complaint(&self, functions: &FunctionMap) -> String {
        let (flag, text) = (self.hook.flag(), &self.text);
        let without_parameters = WildMatch::new(text.split('(').next().unwrap_or(text));
        if let Some(name) = functions.names().find(|name| without_parameters.matches(name)) {
            return format!(
                "{flag}={text} never fired, though there is a function {name}: it was inlined or never called, or it \
                 is C++ and the pattern needs its parameters, as in {name}(*)"
            );
        }
        let nearest = nearest_names(text.trim_matches(['*', ':']), functions.names());
        let advice = match nearest.as_slice() {
            [] => "check its spelling, and that the program is not stripped".to_owned(),
            names => format!("the nearest names are {}", names.join(", ")),
        };
        format!("{flag}={text} matches no function; {advice}")
    }
}

impl Regions {
    /// Whether the function that starts at `pc`, if any does, has a hook.
    pub fn has_hook(&self, pc: u64, function: FunctionId, functions: &FunctionMap) -> bool {
        let function = functions.function(function);
        function.entry == pc
            && !function.name.ends_with("@plt")
            && self.patterns.iter().any(|pattern| pattern.matcher.matches(&function.name))
    }

    fn fires(&mut self, hook: Hook, name: &str) -> bool {
        let matching = self.patterns.iter_mut().filter(|pattern| pattern.hook == hook && pattern.matcher.matches(name));
        matching.map(|pattern| pattern.has_fired = true).count() > 0
    }

    /// The selected thread is at the start of a function that [`Regions::has_hook`].
    pub fn enter_function(&mut self, stacks: &mut Stacks, functions: &FunctionMap) {
        let function = stacks.function();
        if !self.is_instrumented || self.thread().calls.iter().any(|call| call.function == function) {
            return;
        }
        let name = functions.function(function).name.clone();
        let zeroes = self.fires(Hook::ZeroBefore, &name);
        if self.fires(Hook::DumpBefore, &name) {
            self.dump(Some(format!("before {name}")), format!("--dump-before={name}"));
        } else if zeroes {
            self.zero();
        }
        self.thread().collects ^= self.fires(Hook::ToggleCollect, &name);
        self.thread().calls.push(Call { function, name, depth: stacks.depth() });
        stacks.leave_at_return();
        self.apply(stacks);
    }

    /// Whether the selected thread is out of such a function, by whatever way. [`Regions::leave_functions`] must follow.
    #[inline]
    pub fn has_left_function(&mut self, stacks: &mut Stacks) -> bool {
        let is_over = |call: &Call| call.depth.0 == stacks.depth().0 && call.depth.1 > stacks.depth().1;
        !self.patterns.is_empty() && self.thread().calls.last().is_some_and(is_over)
    }

    pub fn leave_functions(&mut self, stacks: &mut Stacks) {
        while self.has_left_function(stacks) {
            self.leave_function();
        }
        self.apply(stacks);
    }

    /// Has a thread leave every function.
    pub(super) fn unwind(&mut self, thread: ThreadId) {
        let selected = std::mem::replace(&mut self.selected, thread);
        while self.threads.contains_key(&thread) && self.leave_function() {}
        self.selected = selected;
    }

    /// False if the thread is in none.
    fn leave_function(&mut self) -> bool {
        let Some(Call { name, .. }) = self.thread().calls.pop() else { return false };
        if self.fires(Hook::DumpAfter, &name) {
            self.dump(Some(name.clone()), format!("--dump-after={name}"));
        }
        self.thread().collects ^= self.fires(Hook::ToggleCollect, &name);
        true
    }

    /// The positions of the hooks that have fired in this process. The one after them stands for collecting anything.
    pub fn fired_hooks(&self) -> impl Iterator<Item = usize> {
        let fired =
            self.patterns.iter().map(|pattern| pattern.has_fired).chain([self.rules.is_some() && self.has_collected]);
        fired.enumerate().filter_map(|(index, has_fired)| has_fired.then_some(index))
    }

    /// What to tell the user about the hooks that fired neither here nor `elsewhere`.
    pub fn hook_warnings(&self, functions: &FunctionMap, elsewhere: impl Fn(usize) -> bool) -> Vec<String> {
        let idle = self.patterns.iter().enumerate().filter(|&(index, it)| !it.has_fired && !elsewhere(index));
        let complaints: Vec<_> = idle.map(|(_, pattern)| pattern.complaint(functions)).collect();
        let is_empty = !self.has_collected && !elsewhere(self.patterns.len());
        let (flag, request) = match self.rules.as_ref().filter(|_| is_empty) {
            Some(rules) if !rules.instruments_at_start && !self.has_instrumented => ("instr", "START_INSTRUMENTATION"),
            Some(_) if complaints.is_empty() => ("collect", "TOGGLE_COLLECT"),
            _ => return complaints,
        };
        vec![format!("nothing was collected, since the program made no CALLGRIND_{request}; drop --{flag}-atstart=no")]
    }
}
