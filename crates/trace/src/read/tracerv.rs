//! FireSim's binary TracerV traces: records of little-endian words, whose layout the file does not state.

use super::format::SAMPLE_BYTES;
use super::input::Input;
use super::output::{Core, Harts, Header, Output};
use super::{Options, Problem};
use crate::fold::{Commit, Packed};

pub(super) const HEADER: &[u8] = b"# Clock Domain:";
const FORMAT: &str = "a binary TracerV trace";
const WORD: usize = 8;
const MAX_SLOTS: usize = 7;
/// Where the flag is since FireSim 1.19. Before, it was just above the PC.
const TOP_FLAG: u64 = 1 << 63;
const USUAL_PC_BITS: u32 = 40;
/// Every size of record divides this.
const COMMON_MULTIPLE: usize = 840 * WORD;
/// In more bytes than this, cycles do not ascend at a short stride by chance.
const TELLING_BYTES: usize = 64;
/// Passing a batch to the other thread costs microseconds.
const COMMITS_IN_A_BATCH: usize = 32 << 10;
/// So many records are packed at once, or else taken one by one.
const STRIDE: usize = 64;

/// Text has no zero bytes, and the top of every cycle is one.
pub(super) fn is_binary(sample: &[u8]) -> bool {
    sample[header_length(sample)..].iter().take(8 * WORD).any(|&byte| byte == 0)
}

fn header_length(sample: &[u8]) -> usize {
    if sample.starts_with(HEADER) { memchr::memchr(b'\n', sample).map_or(sample.len(), |end| end + 1) } else { 0 }
}

/// The PC in a slot of either generation, if its flag is set.
pub(super) fn valid_pc(slot: u64) -> Option<u64> {
    let flag = if slot & TOP_FLAG == 0 { 1 << USUAL_PC_BITS } else { TOP_FLAG };
    (slot & flag != 0).then_some(slot & (flag - 1))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Layout {
    slots: usize,
    /// The bit that says that a slot holds a commit.
    flag: u64,
    /// Before FireSim 1.10: the cycle comes last, and each slot is a core.
    is_by_core: bool,
}

impl Layout {
    fn size(self) -> usize {
        (self.slots + 1) * WORD
    }

    /// A record's cycle and slots.
    #[inline]
    fn split(self, record: &[[u8; WORD]]) -> (u64, impl Iterator<Item = u64> + Clone) {
        let (cycle, slots) =
            if self.is_by_core { (record[self.slots], &record[..self.slots]) } else { (record[0], &record[1..]) };
        (u64::from_le_bytes(cycle), slots.iter().map(|slot| u64::from_le_bytes(*slot)))
    }

    fn records(self, bytes: &[u8]) -> impl Iterator<Item = (u64, impl Iterator<Item = u64>)> {
        bytes.as_chunks::<WORD>().0.chunks_exact(self.slots + 1).map(move |record| self.split(record))
    }

    /// Could a cycle and its slots be a record?
    #[inline]
    fn allows(self, cycle: u64, mut slots: impl Iterator<Item = u64>) -> bool {
        // A narrow PC's flag is lower than cycles can get.
        cycle < self.flag.max(1 << USUAL_PC_BITS) && slots.all(|slot| slot >> 1 < self.flag)
    }

    fn fits(self, bytes: &[u8]) -> bool {
        self.records(bytes).all(|(cycle, slots)| self.allows(cycle, slots))
            && self.records(bytes).map(|(cycle, _)| cycle).is_sorted()
            && self.records(bytes).take(2).count() > 0
    }

    /// The cycle and the content of each valid slot.
    fn commits(self, bytes: &[u8]) -> impl Iterator<Item = (u64, u64)> {
        let slots = self.records(bytes).flat_map(|(cycle, slots)| slots.map(move |slot| (cycle, slot)));
        slots.filter(move |(_, slot)| slot & self.flag != 0)
    }

    /// Adds records to the batch for as long as they are plainly right and fit it, and returns how many.
    #[inline(always)]
    fn pack(self, bytes: &[u8], batch: &mut Packed) -> usize {
        let beyond_pc = !(self.flag - 1) | u64::MAX << (64 - Packed::DELAY_BITS);
        let mut words = [0; STRIDE * MAX_SLOTS];
        let mut taken = 0;
        for part in bytes.chunks(STRIDE * self.size()) {
            let (mut count, mut cycle, mut odd_bits) = (0, batch.cycles.end, 0);
            for record in part.as_chunks::<WORD>().0.chunks_exact(self.slots + 1) {
                let now = u64::from_le_bytes(record[0]);
                for slot in &record[1..] {
                    let (slot, delay) = (u64::from_le_bytes(*slot) ^ self.flag, now.wrapping_sub(cycle));
                    words[count] = slot << Packed::DELAY_BITS | delay;
                    // One-wide cores write no empty records, so there an empty slot can count as odd.
                    let is_valid = self.slots == 1 || slot & self.flag == 0;
                    odd_bits |= if is_valid { slot & beyond_pc | delay >> Packed::DELAY_BITS } else { 0 };
                    (count, cycle) = (count + usize::from(is_valid), if is_valid { now } else { cycle });
                }
            }
            if odd_bits != 0 {
                break;
            }
            batch.words.extend_from_slice(&words[..count]);
            batch.cycles.end = cycle;
            taken += part.len() / self.size();
        }
        taken
    }

    fn describe(self) -> String {
        let flag = self.flag.trailing_zeros();
        match (self.is_by_core, self.slots) {
            (true, _) => format!("a slot for each core, valid bit {flag}"),
            (false, 1) => format!("1 commit slot, valid bit {flag}"),
            (false, slots) => format!("{slots} commit slots, valid bit {flag}"),
        }
    }
}

/// The layouts that the options and the header leave open, shortest first.
fn candidates(options: &Options, has_header: bool) -> Vec<Layout> {
    let low_flag = 1 << options.fold.pc_bits.filter(|&bits| bits < 63).unwrap_or(USUAL_PC_BITS);
    let widths = options.commit_width.map_or(1..=MAX_SLOTS, |width| width.min(MAX_SLOTS)..=width.min(MAX_SLOTS));
    let mut layouts: Vec<_> =
        widths.flat_map(|slots| [TOP_FLAG, low_flag].map(|flag| Layout { slots, flag, is_by_core: false })).collect();
    if !has_header && options.commit_width.is_none() {
        layouts.push(Layout { slots: MAX_SLOTS, flag: low_flag, is_by_core: true });
    }
    layouts
}

/// Picks among layouts that all fit `sample` and find commits in it.
fn choose(mut layouts: Vec<Layout>, sample: &[u8], is_whole_file: bool) -> Result<Layout, Problem> {
    if sample.len() > TELLING_BYTES {
        // Several records also pass for one long one, whose empty slots happen to hold the later cycles.
        let shortest = layouts[0];
        layouts.retain(|layout| *layout == shortest || layout.size() % shortest.size() != 0);
    }
    let divides = |layout: &Layout| sample.len().is_multiple_of(layout.size());
    if is_whole_file && layouts.iter().any(divides) {
        layouts.retain(divides);
    }
    if layouts.iter().all(|layout| layout.commits(sample).eq(layouts[0].commits(sample))) {
        return Ok(layouts[0]);
    }
    let mut widths: Vec<_> = layouts.iter().map(|layout| layout.slots.to_string()).collect();
    widths.dedup();
    Err(Problem::AmbiguousWidth(widths.join(" or ")))
}

/// Leaves the input at the start of a record. `None` if no layout fits.
fn find_layout(input: &mut Input, options: &Options) -> Result<Option<Layout>, Problem> {
    let header = header_length(input.buffered());
    input.consume(header);
    let mut layouts = candidates(options, header > 0);
    loop {
        input.fill_to(SAMPLE_BYTES);
        let is_whole_file = input.has_ended() && input.buffered().len() <= SAMPLE_BYTES;
        let sample = &input.buffered()[..input.buffered().len().min(SAMPLE_BYTES)];
        if sample.len() < 2 * WORD {
            return Err(Problem::NOTHING_RAN);
        }
        layouts.retain(|layout| layout.fits(sample));
        let telling: Vec<_> = layouts.iter().copied().filter(|layout| layout.commits(sample).count() > 0).collect();
        if !telling.is_empty() {
            return choose(telling, sample, is_whole_file).map(Some);
        }
        if layouts.is_empty() || sample.iter().all(|&byte| byte == 0) {
            return options.commit_width.map_or(Ok(None), |width| Err(Problem::WrongWidth(width)));
        }
        if is_whole_file {
            return Err(Problem::NoCommits("before FireSim 1.19, PCs of other than 40 bits need --pc-bits"));
        }
        // Old versions write a record for every cycle, also while the core is in reset.
        input.consume(sample.len() - sample.len() % COMMON_MULTIPLE);
    }
}

/// Returns false if it is no such trace.
pub(super) fn read(input: &mut Input, options: &Options, output: &mut Output) -> Result<bool, Problem> {
    let Some(layout) = find_layout(input, options)? else { return Ok(false) };
    output.begin(Header::with_cycles(FORMAT));
    output.notes.detail = Some(layout.describe());
    let only_core = (!layout.is_by_core).then(|| output.core(None));
    let mut reader = Reader { layout, only_core, harts: Harts::default(), damaged: 0, batch: None };
    while input.fill_to(layout.size()) {
        let length = input.buffered().len() - input.buffered().len() % layout.size();
        reader.take(&input.buffered()[..length], output);
        input.consume(length);
        output.flush();
    }
    reader.send_batch(output);
    if reader.damaged > 0 {
        output.notes.warnings.push(format!("skipped damaged records: {}", reader.damaged));
    }
    if !input.buffered().is_empty() && !input.is_interrupted() {
        output.notes.warnings.push("skipped its last record, which is cut off".to_owned());
    }
    Ok(true)
}

struct Reader {
    layout: Layout,
    only_core: Option<Core>,
    harts: Harts,
    damaged: u64,
    batch: Option<Packed>,
}

impl Reader {
    fn take(&mut self, mut bytes: &[u8], output: &mut Output) {
        let (layout, size) = (self.layout, self.layout.size());
        let Some(core) = self.only_core else { return self.take_carefully(bytes, output) };
        while !bytes.is_empty() {
            if let Some(cycle) = output.settled_cycle(core) {
                let batch = self.batch.get_or_insert_with(|| Packed {
                    cycles: cycle..cycle,
                    words: Vec::with_capacity(COMMITS_IN_A_BATCH * 3 / 2),
                });
                // The commonest layout gets a loop of its own.
                let packed = match layout.slots {
                    1 => Layout { slots: 1, ..layout }.pack(bytes, batch),
                    _ => layout.pack(bytes, batch),
                };
                bytes = &bytes[packed * size..];
                if batch.words.len() < COMMITS_IN_A_BATCH && bytes.is_empty() {
                    return;
                }
                self.send_batch(output);
            }
            let (careful, rest) = bytes.split_at(bytes.len().min(STRIDE * size));
            self.take_carefully(careful, output);
            bytes = rest;
        }
    }

    fn send_batch(&mut self, output: &mut Output) {
        if let Some((core, batch)) = self.only_core.zip(self.batch.take()).filter(|(_, batch)| !batch.words.is_empty())
        {
            output.send_packed(core, batch);
        }
    }

    #[inline(never)]
    fn take_carefully(&mut self, bytes: &[u8], output: &mut Output) {
        let layout = self.layout;
        for record in bytes.as_chunks::<WORD>().0.chunks_exact(layout.slots + 1) {
            let (cycle, slots) = layout.split(record);
            if !layout.allows(cycle, slots.clone()) {
                self.damaged += 1;
                continue;
            }
            for (hart, slot) in (0..).zip(slots).filter(|(_, slot)| slot & layout.flag != 0) {
                if let Some(core) = self.only_core.or_else(|| Some(self.harts.get(hart, output)?.0)) {
                    output.push(core, Commit::at(cycle, slot ^ layout.flag));
                }
            }
        }
    }
}
