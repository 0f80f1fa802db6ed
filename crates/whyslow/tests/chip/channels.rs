//! FIFOs and mailboxes, and how a run ends.

use crate::BARE;
use crate::profiled::{Folder, Run};

/// The writer sends `words` down to 1, in 6 cycles each. The reader takes 7 for each, and checks it.
fn stream(words: u64, clocks: [&str; 2]) -> Run {
    let folder = Folder::new();
    let start = format!("li a1, LINK_BASE; li a2, {words}");
    folder.assembly("send", &format!("{start}\n1: sw a2, 0(a1)\naddi a2, a2, -1; bnez a2, 1b"));
    folder.assembly(
        "take",
        &format!("{start}; j 1f; 2: unimp\n1: lw t0, 0(a1)\nbne t0, a2, 2b; addi a2, a2, -1; bnez a2, 1b"),
    );
    let run = folder.checked_system(&format!(
        "cores.a = {{ machine = 'ibex', clock = '{}' }}
         cores.b = {{ machine = 'ibex', clock = '{}' }}
         fifos.link = {{ base = 0x4000_0000, depth = 4, writer = 'send', reader = 'take' }}
         programs.send = {{ source = 'send.S', core = 'a', {BARE} }}
         programs.take = {{ source = 'take.S', core = 'b', {BARE} }}",
        clocks[0], clocks[1]
    ));
    run.assert_ends(0, &[]);
    assert_eq!(run.system()["channels"][0]["words"], words);
    run
}

#[test]
fn the_slower_end_of_a_fifo_sets_the_pace_and_the_other_waits() {
    // Nanoseconds, and the cycles that each end waits at its line, per word.
    let each = |clocks| {
        let figures = |run: Run| {
            [run.nanoseconds(), run.at_line("send.S", 2, "waiting_cycles"), run.at_line("take.S", 2, "waiting_cycles")]
        };
        let [short, long] = [300, 600].map(|words| figures(stream(words, clocks)));
        [0, 1, 2].map(|index| (long[index] - short[index]) as f64 / 300.0)
    };
    assert_eq!(each(["300MHz", "100MHz"]), [70.0, 21.0 - 6.0, 0.0]);
    assert_eq!(each(["100MHz", "250MHz"]), [60.0, 0.0, 15.0 - 7.0]);
}

const MAIL: &str = "cores.cpu = { machine = 'ibex', count = 3 }
                    mailboxes.box = { base = 0x4000_0000, reader = 'cpu0' }
                    programs.mail = { source = 'mail.c', cores = 'cpu', copies = true }";

#[test]
fn a_mailbox_wakes_its_reader_with_an_interrupt() {
    let run = Folder::new().copy("mail.c").checked_system(MAIL);
    assert_eq!((run.status, &*run.stdout), (0, "200 letters, sum 30300\n"));
    assert!(run.function("handle")["self"]["instructions"].as_u64() > Some(200));
    assert_eq!(run.at_line("mail.c", 20, "waiting_cycles"), run.core(0, "waiting_cycles"));
    assert!(run.core(0, "waiting_cycles") > run.core(0, "cycles") / 2);
    // It sleeps with interrupts masked, which is no masked stretch.
    let masked = run.report["worst_cases"]["masked"].as_array().unwrap();
    assert!(masked.iter().filter_map(|row| row["total"].as_u64()).sum::<u64>() < run.core(0, "cycles") / 2);
}

fn two(first: &str, second: &str, keys: &str, options: &str) -> Run {
    let folder = Folder::new();
    let text = format!(
        "cores.cpu = {{ machine = 'ibex', count = 2 }}
         fifos.link = {{ base = 0x4000_0000, writer = 'first', reader = 'second' }}
         programs.first = {{ source = 'first.S', core = 'cpu0', {BARE} }}
         programs.second = {{ source = 'second.S', core = 'cpu1', {BARE} {keys} }}"
    );
    folder.assembly("first", first).assembly("second", second).write("system.toml", &text);
    folder.system_from(&format!("system.toml {options}"))
}

const SERVING: &str = "li a1, LINK_BASE; 1: lw t0, 0(a1); j 1b";
const COUNTING: &str = "1: addi a0, a0, 1; j 1b";

#[test]
fn a_background_program_need_not_end() {
    two("", SERVING, "", "").assert_ends(125, &["whose writer cpu0 has ended", "background = true"]);
    assert_eq!(two("", SERVING, ", background = true", "").system()["ending"], "finished");
}

#[test]
fn a_limit_or_a_failure_stops_every_core() {
    let run = two(COUNTING, SERVING, "", "--for 3ms");
    run.assert_ends(0, &["Stopped after 3.00 ms", "cpu1 (second) waits for a word from FIFO `link`"]);
    assert_eq!(run.core(1, "cycles"), 300_000);
    two(COUNTING, "li a0, 7; la t0, tohost; sw a0, 0(t0); 1: j 1b", "", "")
        .assert_ends(3, &["second ended with status 3"]);
}

#[test]
fn a_timer_is_taken_soon_after_a_long_wait_at_a_fifo() {
    // A word comes every 40,000 cycles, and the timer is due during the wait for the third. The handler exits with the
    // number of words read.
    let writing = "li a1, LINK_BASE; 2: li t0, 10000; 1: addi t0, t0, -1; bnez t0, 1b; sw t0, 0(a1); j 2b";
    let reading = "la t0, 3f; csrw mtvec, t0; li t0, 0x2004000; li t1, 100000; sw t1, 0(t0); sw zero, 4(t0)
                   li t0, 1 << 7; csrs mie, t0; csrsi mstatus, 8; li a1, LINK_BASE; li a0, 1
                   1: lw t0, 0(a1); addi a0, a0, 2; j 1b
                   3: la t0, tohost; sw a0, 0(t0); 4: j 4b";
    two(writing, reading, "", "").assert_ends(3, &[]);
}

#[test]
fn the_wrong_use_of_a_channel_faults_and_is_explained() {
    for (access, complaint) in [
        ("lw t0, 0(a1)", "only its `reader` may take words from FIFO `link` (system.toml:2)"),
        ("sw t0, 8(a1)", "there is only data at +0"),
        (".insn r 0x2f, 2, 0, t0, a1, t0", "atomic instructions do not work on FIFO `link`"),
    ] {
        two(&format!("li a1, LINK_BASE; {access}"), COUNTING, "", "").assert_ends(139, &[complaint]);
    }
}

#[test]
fn worst_cases_name_their_core() {
    let masking = "csrsi mstatus, 8; csrci mstatus, 8; nop; nop; csrsi mstatus, 8";
    let run = two("", masking, "", "");
    assert_eq!(run.report["worst_cases"]["masked"][0]["slowest"]["core"], "cpu1");
}
