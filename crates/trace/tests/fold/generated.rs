//! Random programs, run by a walker that knows its own stack. `WHYSLOW_SEEDS` makes the search longer.

use fastrand::Rng;
use whyslow_profile::Profile;
use whyslow_trace::fold::{Commit, Mark, Trigger};

use crate::paper::{Folded, KERNEL, RAM, System, folded, total};

/// By index: the roots of the tasks, the handler, the switch, and then functions that call only later ones.
const TASKS: usize = 3;
const HANDLER: usize = TASKS;
const SWITCH: usize = HANDLER + 1;
const FUNCTIONS: usize = SWITCH + 9;
const COMMITS: usize = 6000;

#[derive(Clone, Copy)]
enum Step {
    Plain(&'static str),
    /// Over the next instruction.
    Branch,
    Call(usize),
    IndirectCall,
    Tail(usize),
    IndirectTail,
    Return,
    Repeat,
    TrapReturn,
}

struct Program {
    functions: Vec<Vec<Step>>,
    system: System,
}

fn name(function: usize) -> String {
    if function == SWITCH { "__switch_to".to_owned() } else { format!("f{function}") }
}

fn later(function: usize, random: &mut Rng) -> usize {
    random.usize(function.max(SWITCH) + 1..FUNCTIONS)
}

fn body(function: usize, has_tasks: bool, random: &mut Rng) -> Vec<Step> {
    let mut steps = match function {
        HANDLER => vec![Step::Plain("csrrw sp, sscratch, sp")],
        SWITCH => return vec![Step::Plain("ld sp, (a1)"), Step::Return],
        _ => vec![Step::Plain("li a0, 1")],
    };
    let is_last = function == FUNCTIONS - 1;
    for _ in 0..random.usize(2..6) {
        match random.u8(..9) {
            0 | 1 if !is_last => steps.push(Step::Call(later(function, random))),
            2 if !is_last => steps.extend([Step::Branch, Step::IndirectCall]),
            3 if function > SWITCH => steps.extend([Step::Branch, Step::Call(function)]),
            4 if has_tasks && function != HANDLER => steps.extend([Step::Branch, Step::Call(SWITCH)]),
            5 => steps.push(Step::Plain(".insn 0x0000000b")),
            6 => steps.push(Step::Plain("addi x0, x1, 0")),
            _ => steps.push(Step::Plain("lw a0, (a0)")),
        }
    }
    match (function, random.u8(..4)) {
        (..TASKS, _) => steps.extend([Step::Call(SWITCH + 1), Step::Repeat]),
        (HANDLER, _) => steps.push(Step::TrapReturn),
        (_, 0) if !is_last => steps.push(Step::Tail(later(function, random))),
        (_, 1) if !is_last => steps.push(Step::IndirectTail),
        _ => steps.push(Step::Return),
    }
    steps
}

/// A commit, and the stack that it truly had.
struct Truth {
    commit: Commit,
    stack: String,
}

/// A function and an index into its steps.
type Position = (usize, usize);

impl Program {
    fn new(has_tasks: bool, random: &mut Rng) -> Self {
        let functions: Vec<_> = (0..FUNCTIONS).map(|function| body(function, has_tasks, random)).collect();
        let line = |(function, steps): (usize, &Vec<Step>)| {
            let text = steps.iter().map(|step| match *step {
                Step::Plain(text) => text.to_owned(),
                Step::Branch => "beqz a0, . + 8".to_owned(),
                Step::Call(callee) => format!("jal {}", name(callee)),
                Step::IndirectCall => "jalr a5".to_owned(),
                Step::Tail(callee) => format!("j {}", name(callee)),
                Step::IndirectTail => "jr a5".to_owned(),
                Step::Return => "ret".to_owned(),
                Step::Repeat => format!("j {} + 4", name(function)),
                Step::TrapReturn => "sret".to_owned(),
            });
            format!("{}: {}\n", name(function), text.collect::<Vec<_>>().join("; "))
        };
        let listing: String = functions.iter().enumerate().map(line).collect();
        Self { system: System::new().with("program", if has_tasks { KERNEL } else { RAM }, &listing), functions }
    }

    /// With interrupts anywhere, which the trace marks or does not.
    fn run(&self, is_marked: bool, random: &mut Rng) -> Vec<Truth> {
        let starts: Vec<_> = (0..FUNCTIONS).map(|function| self.system.address(&name(function))).collect();
        let names = |stack: &[Position]| stack.iter().map(|at| name(at.0)).collect::<Vec<_>>().join(";");
        let mut tasks: Vec<Vec<Position>> = (0..TASKS).map(|root| vec![(root, 0)]).collect();
        let (mut truths, mut cycle, mut task) = (Vec::<Truth>::new(), 100, 0);
        // The handler's stack, and what is shown beneath it.
        let (mut handler, mut beneath) = (Vec::<Position>::new(), String::new());
        while truths.len() < COMMITS {
            let (is_handling, stack) =
                (!handler.is_empty(), if handler.is_empty() { &mut tasks[task] } else { &mut handler });
            let (function, index) = *stack.last().unwrap();
            cycle += *random.choice(&[0, 1, 1, 1, 1, 2, 3, 40]).unwrap();
            let commit = Commit::at(cycle, starts[function] + 4 * index as u64);
            // A kernel changes tasks with interrupts off.
            let is_switching = |stack: &str| stack.ends_with(&name(SWITCH));
            let is_open =
                !is_handling && function != SWITCH && truths.last().is_some_and(|last| !is_switching(&last.stack));
            if is_open && random.u8(..40) == 0 {
                if is_marked {
                    truths.push(Truth { commit: Commit { mark: Mark::Interrupted, ..commit }, stack: names(stack) });
                }
                let last = &truths.last().unwrap().stack;
                beneath = format!("{};[trap];", last.split(";[trap]").next().unwrap());
                handler.push((HANDLER, 0));
                continue;
            }
            truths.push(Truth {
                commit,
                stack: format!("{}{}", if is_handling { &beneath[..] } else { "" }, names(stack)),
            });
            let (top, steps) = (stack.len() - 1, &self.functions[function]);
            stack[top].1 += 1;
            match steps[index] {
                Step::Plain(_) => {}
                Step::Branch => {
                    let is_barred = top > 6 || (is_handling && matches!(steps[index + 1], Step::Call(SWITCH)));
                    stack[top].1 += usize::from(is_barred || random.u8(..3) > 0);
                }
                Step::Call(callee) => stack.push((callee, 0)),
                Step::IndirectCall => stack.push((later(function, random), 0)),
                Step::Tail(callee) => stack[top] = (callee, 0),
                Step::IndirectTail => stack[top] = (later(function, random), 0),
                Step::Return | Step::TrapReturn => {
                    stack.pop();
                    task = if function == SWITCH { (task + random.usize(1..TASKS)) % TASKS } else { task };
                }
                Step::Repeat => stack[top].1 = 1,
            }
        }
        truths
    }
}

/// The charging rule, for the commits that `counts` takes.
fn charge(truths: &[Truth], mut counts: impl FnMut(&Commit) -> bool) -> Folded {
    let (mut stacks, mut before) = (Folded::new(), truths[0].commit.cycle - 1);
    for Truth { commit, stack } in truths {
        let cycles = commit.cycle - std::mem::replace(&mut before, commit.cycle);
        if counts(commit) && cycles > 0 {
            *stacks.entry(stack.clone()).or_default() += cycles;
        }
    }
    stacks
}

fn cycles(profile: &Profile) -> Folded {
    folded(profile, "cycles").into_iter().map(|(stack, cost)| (stack.replace(": interrupt", ""), cost)).collect()
}

fn commits(truths: &[Truth]) -> Vec<Commit> {
    truths.iter().map(|truth| truth.commit).collect()
}

fn for_each_seed(check: impl Fn(&mut Rng)) {
    /// Those that a longer search has failed on.
    const TELLING: [u64; 2] = [51, 75];
    for seed in (0..std::env::var("WHYSLOW_SEEDS").map_or(24, |count| count.parse().unwrap())).chain(TELLING) {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed));
    }
}

#[track_caller]
fn assert_same(found: &Folded, expected: &Folded) {
    let differs = |stack: &&String| found.get(*stack) != expected.get(*stack);
    let row = |stack: &String| format!("{stack}: {:?}, not {:?}", found.get(stack), expected.get(stack));
    let differences: Vec<_> = found.keys().chain(expected.keys()).filter(differs).map(row).take(6).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

/// The stacks may lack callers, and must say so. What they do show is true.
#[track_caller]
fn assert_honest(found: &Folded, truths: &[Truth]) {
    for stack in found.keys().filter(|stack| *stack != "[gap]") {
        let known = stack.strip_prefix("[unknown callers]").or(stack.strip_prefix("[ambiguous task]"));
        let is_true = |truth: &Truth| match known {
            Some(known) => truth.stack.ends_with(known) || truth.stack == known[1..],
            None => truth.stack == *stack,
        };
        assert!(truths.iter().any(is_true), "{stack} never was");
    }
}

#[track_caller]
fn assert_each_cycle_is_charged_once(profile: &Profile, commits: &[Commit]) {
    let span = commits[commits.len() - 1].cycle - commits[0].cycle + 1;
    let retired = commits.iter().filter(|commit| matches!(commit.mark, Mark::None | Mark::Handler)).count() as u64;
    assert_eq!((total(profile, "cycles"), total(profile, "instructions")), (span, retired));
    let slices = profile.timeline().unwrap().slices.entries();
    assert_eq!(slices.map(|entry| entry.weights[0]).sum::<u64>(), span, "on the timeline");
}

#[test]
fn every_cycle_goes_to_its_true_stack() {
    for_each_seed(|random| {
        let program = Program::new(false, random);
        let truths = program.run(random.bool(), random);
        assert_same(&cycles(&program.system.try_commits(&commits(&truths)).unwrap()), &charge(&truths, |_| true));
    });
}

#[test]
fn triggers_keep_the_true_stacks() {
    for_each_seed(|random| {
        let mut program = Program::new(false, random);
        let truths = program.run(false, random);
        let [start, stop] = [(); 2].map(|()| random.choice(&truths).unwrap().commit.pc);
        let options = &mut program.system.options;
        (options.start, options.stop) = (Some(Trigger::Address(start)), Some(Trigger::Address(stop)));
        let mut is_on = false;
        let expected = charge(&truths, |commit| {
            is_on ^= commit.pc == if is_on { stop } else { start };
            is_on
        });
        assert_same(&cycles(&program.system.try_commits(&commits(&truths)).unwrap()), &expected);
    });
}

#[test]
fn tasks_have_their_true_stacks_or_say_that_they_are_in_doubt() {
    for_each_seed(|random| {
        let program = Program::new(true, random);
        let truths = program.run(random.bool(), random);
        let profile = program.system.try_commits(&commits(&truths)).unwrap();
        assert_each_cycle_is_charged_once(&profile, &commits(&truths));
        assert_honest(&cycles(&profile), &truths);
    });
}

#[test]
fn a_window_of_a_run_shows_only_true_callers() {
    for_each_seed(|random| {
        let program = Program::new(random.bool(), random);
        let truths = program.run(random.bool(), random);
        let anywhere = commits(&truths[random.usize(..COMMITS / 2)..]);
        assert_each_cycle_is_charged_once(&program.system.try_commits(&anywhere).unwrap(), &anywhere);

        // A task that waits from before the window can pass for a known one. And a window that opens in a handler
        // shows where that returns to, which may be the other end of a call.
        let alone = truths.iter().take(COMMITS / 2).take_while(|truth| !truth.stack.ends_with(&name(SWITCH))).count();
        let first = truths[..=random.usize(..alone)].iter().rposition(|truth| !truth.stack.contains("[trap]"));
        assert_honest(&cycles(&program.system.try_commits(&commits(&truths[first.unwrap()..])).unwrap()), &truths);
    });
}

#[test]
fn a_damaged_trace_still_has_each_cycle_charged_once() {
    for_each_seed(|random| {
        let program = Program::new(random.bool(), random);
        let mut commits = commits(&program.run(random.bool(), random));
        for _ in 0..3 {
            let at = random.usize(1..commits.len() - 300);
            match random.u8(..5) {
                0 => drop(commits.drain(at..at + random.usize(1..4))),
                1 => drop(commits.drain(at..at + random.usize(4..300))),
                2 => commits[at].pc = random.u64(..1 << 32) & !1,
                3 => commits[at].pc = commits[random.usize(..at)].pc,
                _ => commits[at].mark = *random.choice(&[Mark::Trapped, Mark::Interrupted, Mark::Handler]).unwrap(),
            }
        }
        assert_each_cycle_is_charged_once(&program.system.try_commits(&commits).unwrap(), &commits);
    });
}
