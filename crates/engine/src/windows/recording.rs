//! Saves what the graph is given as text, so that another model can be run on it. `docs/pipeline.md` has the format.

use std::fmt::Write as _;
use std::fs::OpenOptions;
use std::io::{self, Write as _};
use std::path::PathBuf;

use whyslow_critpath::{Access, Execution};
use whyslow_isa::Op;

const BUFFER_BYTES: usize = 1 << 20;

pub struct Recording {
    /// Opened only while it is written, since the guest shares our descriptors.
    path: PathBuf,
    text: String,
    blocks: u32,
    failure: Option<io::Error>,
}

impl Recording {
    /// Appends to a file that exists.
    pub fn new(path: PathBuf) -> Self {
        Self { path, text: String::new(), blocks: 0, failure: None }
    }

    /// Returns the block's number.
    pub fn block(&mut self, pc: u64, ops: &[Op]) -> u32 {
        _ = write!(self.text, "block {pc}");
        for op in ops {
            _ = write!(self.text, " {},{},{:?},{:?}", op.class.name(), op.len, op.control, op.fusion);
            let (bytes, reads, writes) = op.memory.map_or((0, false, false), |it| (it.bytes, it.reads, it.writes));
            _ = write!(self.text, ",{},{bytes},{},{}", op.vector_bytes, u8::from(reads), u8::from(writes));
            for register in [&[op.dest][..], &op.also_writes, &op.sources, &op.also_reads].concat() {
                self.text += ",";
                self.text.extend(register.map(|register| register.0.to_string()));
            }
        }
        self.text += "\n";
        self.blocks += 1;
        self.blocks - 1
    }

    pub fn interrupt(&mut self) {
        self.text += "gap\n";
    }

    pub fn run(&mut self, block: u32, execution: &Execution, weight: u64) {
        let Execution { accesses, taken, mispredicted, .. } = *execution;
        _ = write!(self.text, "run {block},{weight},{},{}", u8::from(taken), u8::from(mispredicted));
        for &Access { instruction, kind, address, served } in accesses {
            let (level, prefetched, tlb_cycles) = (served.level, u8::from(served.prefetched), served.tlb_cycles);
            _ = write!(self.text, " {instruction},{kind:?},{address},{level},{prefetched},{tlb_cycles}");
        }
        self.text += "\n";
        if self.text.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.failure.is_none() {
            let file = OpenOptions::new().append(true).open(&self.path);
            self.failure = file.and_then(|mut file| file.write_all(self.text.as_bytes())).err();
        }
        self.text.clear();
    }

    /// Returns a warning if the file is incomplete.
    pub fn finish(&mut self) -> Option<String> {
        self.flush();
        let (path, error) = (self.path.display(), self.failure.as_ref()?);
        Some(format!("{path} lacks some windows: {error}; choose another file with --save-windows"))
    }
}
