//! Opening and reading real groups, of software events, on processes that these tests start.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use whyslow_sample::counters::{Counters, Error, Settings, Target};

const SOFTWARE: &str = include_str!("software.toml");
const PAGES: u64 = 20_000;
/// For each line that it reads, it touches so many new pages: in an old thread, a new thread or a child.
const TOUCHER: &str = "
import mmap, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    for page in range(pages): memory[page * mmap.PAGESIZE] = 1
old = ThreadPoolExecutor(1)
old.submit(touch, 1).result()
print(flush=True)
for line in sys.stdin:
    where, pages = line.split()[0], int(line.split()[1])
    if where == 'old': old.submit(touch, pages).result()
    elif where == 'new':
        thread = threading.Thread(target=touch, args=[pages]); thread.start(); thread.join()
    elif where == 'exec': os.execv('/bin/true', ['true'])
    elif os.fork() == 0: touch(pages); os._exit(0)
    else: os.wait()
    print(flush=True)
";

struct Toucher(Child);

impl Toucher {
    fn start() -> Self {
        Self::of(Command::new("python3").args(["-c", TOUCHER]))
    }

    fn of(command: &mut Command) -> Self {
        let mut toucher = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        toucher.await_line();
        toucher
    }

    fn touch(&mut self, place: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{place} {PAGES}").unwrap();
        self.await_line();
    }

    fn await_line(&mut self) {
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    }

    /// The kernel's own account of the faults of its threads, and of the children that it has waited for.
    fn faults(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap();
        status.rsplit_once(')').unwrap().1.split_whitespace().skip(7).take(4).map(|it| it.parse::<u64>().unwrap()).sum()
    }
}

impl Drop for Toucher {
    fn drop(&mut self) {
        // That closes its input, at which it ends.
        self.0.wait().unwrap();
    }
}

fn open(target: Target, text: impl AsRef<[u8]>) -> Result<Counters, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Counters::open(target, &Settings { file: Some(file.path().to_owned()), memory_peak: None })
}

fn read(counters: &mut Counters) -> BTreeMap<String, u64> {
    counters.read().metrics.into_iter().map(|(metric, value)| (metric.name, value)).collect()
}

/// None where this user may not count whole CPUs.
fn open_privileged(target: Target) -> Option<Counters> {
    match open(target, SOFTWARE) {
        Err(Error::Unavailable(reason)) if reason.contains("CAP_PERFMON") => {
            eprintln!("skipped: {reason}");
            None
        }
        opened => Some(opened.unwrap()),
    }
}

#[test]
fn a_running_process_is_counted_with_its_threads_and_children_as_the_kernel_counts_it() {
    let mut toucher = Toucher::start();
    let mut counters = open(Target::Process(toucher.0.id()), SOFTWARE).unwrap();
    for place in ["old", "new", "child"] {
        let before = toucher.faults();
        toucher.touch(place);
        let (metrics, expected) = (read(&mut counters), toucher.faults() - before);
        assert!(
            expected >= PAGES && metrics["page_faults"].abs_diff(expected) < 100,
            "{place}: {expected}, {metrics:?}"
        );
        assert!((metrics["faulted_bytes"] / 4096).abs_diff(expected) < 100 && metrics["clock_nanoseconds"] > 0);
    }

    toucher.touch("old");
    drop(toucher);
    assert!(read(&mut counters)["page_faults"] >= PAGES);
    assert_eq!(read(&mut counters), BTreeMap::new());
}

#[test]
fn children_that_already_run_are_counted_as_they_are_sampled() {
    // The last command keeps the shell from becoming the child.
    let mut toucher = Toucher::of(Command::new("sh").args(["-c", "python3 -c \"$0\"; true", TOUCHER]));
    let mut counters = open(Target::Process(toucher.0.id()), SOFTWARE).unwrap();
    toucher.touch("old");
    assert!(read(&mut counters)["page_faults"] >= PAGES && toucher.faults() < PAGES);
}

#[test]
fn nothing_is_counted_before_exec() {
    let mut toucher = Toucher::start();
    let mut counters = open(Target::BeforeExec(toucher.0.id()), SOFTWARE).unwrap();
    toucher.touch("new");
    assert_eq!(read(&mut counters), BTreeMap::new());
    toucher.touch("exec");
    drop(toucher);
    assert!((1..PAGES / 10).contains(&read(&mut counters)["page_faults"]));
}

#[test]
fn a_thread_can_count_the_programs_that_it_starts_and_not_itself() {
    let mut counters = open(Target::BeforeExec(0), SOFTWARE).unwrap();
    assert_eq!(read(&mut counters), BTreeMap::new());
    let mut toucher = Toucher::start();
    toucher.touch("child");
    let (faults, expected) = (read(&mut counters)["page_faults"], toucher.faults());
    assert!(expected >= PAGES && faults.abs_diff(expected) < expected / 20, "{faults}, {expected}");
}

#[test]
fn the_manuals_examples_are_valid_files() {
    let manual = include_str!("../../../../docs/counters.md");
    let examples: Vec<_> = manual.split("```toml").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let target = Target::Process(std::process::id());
    assert!(!matches!(open(target, examples[0]), Err(Error::File { .. })));
    assert!(read(&mut open(target, examples[1]).unwrap())["clock_nanoseconds"] > 0);
}

#[test]
fn a_process_that_keeps_starting_threads_can_be_attached_and_read() {
    let mut toucher = Toucher::start();
    toucher.0.stdin.as_mut().unwrap().write_all("new 1\n".repeat(3000).as_bytes()).unwrap();
    let mut attached: Vec<_> = (0..40).map(|_| open(Target::Process(toucher.0.id()), SOFTWARE).unwrap()).collect();
    writeln!(toucher.0.stdin.as_mut().unwrap(), "old {PAGES}").unwrap();
    drop(toucher);
    for counters in &mut attached {
        let metrics = read(counters);
        assert!(metrics["page_faults"] >= PAGES && metrics["faulted_bytes"] >= PAGES * 4096, "{metrics:?}");
    }
}

#[test]
fn a_cgroup_counts_only_its_members() {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let root = mounts.lines().find_map(|line| line.split_once(" cgroup2 ")?.0.split_once(' '));
    let Some(Ok(cgroup)) = root.map(|(_, root)| tempfile::tempdir_in(root)) else {
        return eprintln!("skipped: this user cannot make a cgroup");
    };
    let (mut member, mut stranger) = (Toucher::start(), Toucher::start());
    fs::write(cgroup.path().join("cgroup.procs"), member.0.id().to_string()).unwrap();
    let faults = open_privileged(Target::Cgroup(cgroup.path())).map(|mut counters| {
        member.touch("child");
        stranger.touch("old");
        read(&mut counters)["page_faults"]
    });
    drop(member);
    fs::remove_dir(cgroup.keep()).unwrap();
    assert!(faults.is_none_or(|faults| (PAGES..PAGES * 3 / 2).contains(&faults)), "{faults:?}");
}

#[test]
fn a_target_that_is_gone_or_a_group_that_is_refused_is_named() {
    let reason = |target| open(target, SOFTWARE).unwrap_err().to_string();
    assert!(reason(Target::Process(i32::MAX as u32)).contains("there is no process 2147483647"));
    assert!(reason(Target::BeforeExec(i32::MAX as u32)).contains("No such process"));
    assert!(reason(Target::Cgroup(Path::new("/no/such/cgroup"))).contains("cannot open the cgroup /no/such/cgroup"));

    let mut toucher = Toucher::start();
    let mut counters = open(Target::Process(toucher.0.id()), SOFTWARE.replace("config=5", "config=999")).unwrap();
    toucher.touch("old");
    let reading = counters.read();
    assert!(reading.warnings.concat().contains("would not count clock, minor_faults"), "{reading:?}");
    let has = |name| reading.metrics.iter().any(|(metric, _)| metric.name == name);
    assert!(has("page_faults") && !has("faulted_bytes"));
    assert_eq!(counters.read().warnings, [""; 0]);
}

#[test]
fn a_file_counts_the_same_however_it_was_saved() {
    let mut toucher = Toucher::start();
    let respelt = SOFTWARE.replace("\"faults\"", "\" Faults\"").replace("page_faults", "PAGE_FAULTS");
    let respelt = respelt.replace("config=2", " Config = 0X2 ").replace("software =", "Software =");
    let texts = [SOFTWARE.to_owned(), format!("\u{feff}{}", respelt.replace('\n', "\r\n\r\n"))];
    let mut both = texts.map(|text| open(Target::Process(toucher.0.id()), text).unwrap());
    toucher.touch("old");
    let [clean, saved] = both.each_mut().map(|counters| read(counters)["page_faults"]);
    assert!(clean >= PAGES && clean.abs_diff(saved) < 100, "{clean}, {saved}");
}

#[test]
fn a_faulty_file_is_refused_with_the_cause() {
    let with = |from, to: &str| SOFTWARE.replace(from, to).into_bytes();
    let formula = |text: &str| with("4096", text);
    let terms: String = (0..300).map(|number| format!("t{number} = '1'\n")).collect();
    for (text, cause) in [
        (Vec::new(), "it fits no PMU"),
        (b"pmus.software = ['*']".to_vec(), "no metric uses an event"),
        (SOFTWARE.encode_utf16().flat_map(u16::to_le_bytes).chain([0xff]).collect(), "save it as that"),
        (vec![b' '; 100_000], "larger than 64 KiB"),
        (with("[terms]", "[term]"), "unknown field `term`"),
        (with("\"4096\"", "4096"), "line 13"),
        (with("groups =", "like = 'zen'\ngroups ="), "choose among amd-memory"),
        (with("\"faults\"]", "\"fault\"]"), "a group has \"fault\", which is not in [events]"),
        (with("page =", "Clock ="), "`clock` has two meanings"),
        (with("page =", "smt ="), "`smt` has two meanings"),
        (with("page_faults", "'page faults'"), "\"page faults\" is no name"),
        (with("page_faults", "cycles"), "call this one `counted_cycles`"),
        (with("page_faults", "topdown_retiring"), "means nothing without `topdown_bad_speculation`"),
        (with("[terms]\n", &format!("[terms]\n{terms}")), "more than 256 terms"),
        (with("config=2", "event=2"), "`faults` cannot be counted: the PMU `software` has no event or field \"event\""),
        (with("config=2", "config=two"), "\"two\" is no number"),
        (with("config=2", ""), "has no event or field \"\""),
        (formula("pages"), "`page` uses `pages`, which is in none"),
        (formula("faulted_bytes"), "in a circle"),
        (formula("(1 + 2"), "in the formula of `page`: expected `)` at its end"),
        (formula("1 ^ 2"), "expected an operator at `^ 2`"),
        (formula("uops.any"), "a name of letters, digits and `_` at `uops.any`"),
        (formula("2 * é"), "at `é`"),
        (formula("1e999"), "expected a number"),
        (formula("log(2)"), "no function `log`"),
        (formula("min(2)"), "`min` takes 2 numbers, not 1"),
        (formula(&"(".repeat(400)), "at its end"),
        (formula(&"(".repeat(50_000)), "longer than 400 characters"),
    ] {
        let error = open(Target::Process(std::process::id()), &text).unwrap_err();
        assert!(matches!(error, Error::File { .. }) && error.to_string().contains(cause), "{error}\nlacks {cause}");
    }
    let absent = Settings { file: Some("/no/such/file.toml".into()), memory_peak: None };
    assert!(
        Counters::open(Target::Machine, &absent).unwrap_err().to_string().starts_with("/no/such/file.toml: cannot")
    );
}
