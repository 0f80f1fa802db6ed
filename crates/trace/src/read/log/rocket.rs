//! Rocket's `+verbose` output.
//!
//! ```text
//! C0:         19 [1] pc=[0000000000010040] W[r 0=...][1] R[r 0=...] R[r 0=...] inst=[fc1ff06f] DASM(fc1ff06f)
//! ```

use super::{Log, Recognisable};
use crate::fold::{Commit, Mark};
use crate::read::Options;
use crate::read::output::{Harts, Header, Output};
use crate::read::scan::Scan;

/// The hart and its commit.
#[inline(always)]
fn parse(line: &[u8]) -> Option<(u64, Commit)> {
    let mut scan = Scan(line);
    let hart = scan.expect(b"C")?.blanks().decimal()?;
    let cycle = scan.expect(b":")?.blanks().decimal()?;
    let mark = if scan.eat(b" [1]") { Mark::None } else { scan.eat(b" [0]").then_some(Mark::Trapped)? };
    let pc = scan.expect(b" pc=[")?.hex()?;
    let word = scan.expect(b"]")?.after(b"inst=[")?.hex()? as u32;
    scan.eat(b"]").then_some((hart, Commit { word, mark, ..Commit::at(cycle, pc) }))
}

#[derive(Default)]
pub(super) struct Rocket {
    /// Holds each one's last line, if that did not retire.
    harts: Harts<Option<Commit>>,
    has_bubbles: bool,
}

impl Recognisable for Rocket {
    fn recognises(line: &[u8]) -> bool {
        parse(line).is_some()
    }

    fn new(_: &[&[u8]], _: &Options, output: &mut Output) -> Self {
        output.begin(Header::with_cycles("a Rocket log"));
        Self::default()
    }
}

impl Log for Rocket {
    #[inline(always)]
    fn line(&mut self, line: &[u8], output: &mut Output) -> Option<()> {
        let (hart, commit) = parse(line)?;
        let (core, unretired) = self.harts.get(hart, output)?;
        // Old versions print every cycle, and `[0]` for a bubble. After a trap the pipeline takes cycles to refill.
        let is_trap = |unretired: &Commit| (commit.cycle as u32).wrapping_sub(unretired.cycle as u32) > 1;
        match unretired.take() {
            Some(trapped) if is_trap(&trapped) => output.push(core, trapped),
            other => self.has_bubbles |= other.is_some(),
        }
        if commit.mark == Mark::None {
            output.push(core, commit);
        } else {
            *unretired = Some(commit);
        }
        Some(())
    }

    fn could_start(&self, rest: &[u8]) -> bool {
        matches!(rest, [b'C', b' ' | b'0'..=b'9', ..])
    }

    fn flush(&mut self, is_last: bool, output: &mut Output) {
        for (core, unretired) in self.harts.iter_mut().filter(|_| is_last && !self.has_bubbles) {
            unretired.take().into_iter().for_each(|trapped| output.push(*core, trapped));
        }
    }
}
