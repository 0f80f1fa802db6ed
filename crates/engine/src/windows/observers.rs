//! Those who get the graph's stream too, if the user asks: the stitcher and the recording.

use whyslow_critpath::{Execution, Graph, Instruction, Listed, Options, Stitcher};
use whyslow_isa::Op;
use whyslow_machine::Machine;
use whyslow_profile::Stitching;

use super::Analysis;
use super::recording::Recording;

pub struct Observers {
    stitcher: Option<Stitcher>,
    recording: Option<Recording>,
    /// Where the last block went.
    pub target: u64,
}

/// Their names for a block.
pub struct Names {
    listed: Option<Listed>,
    recorded: Option<u32>,
}

impl Observers {
    /// `None` if nobody is asked for. `options` are the graph's.
    pub fn new(machine: &Machine, analysis: &Analysis, options: Options) -> Option<Box<Self>> {
        let stitcher = analysis.stitch.map(|stitch| Stitcher::new(machine, options, stitch));
        let recording = analysis.save_windows.clone().map(Recording::new);
        (stitcher.is_some() || recording.is_some()).then(|| Box::new(Self { stitcher, recording, target: 0 }))
    }

    pub fn prepare(&mut self, pc: u64, ops: &[Op], instructions: &[Instruction]) -> Box<Names> {
        Box::new(Names {
            listed: self.stitcher.as_mut().map(|stitcher| stitcher.learn(pc, instructions)),
            recorded: self.recording.as_mut().map(|recording| recording.block(pc, ops)),
        })
    }

    pub fn interrupt(&mut self) {
        self.stitcher.iter_mut().for_each(Stitcher::interrupt);
        self.recording.iter_mut().for_each(Recording::interrupt);
    }

    /// An execution that `continues` the last one is no new instruction.
    pub fn execute(&mut self, names: &Names, execution: &Execution, weight: u64, continues: bool) {
        if let (Some(stitcher), Some(block), false) = (&mut self.stitcher, &names.listed, continues) {
            stitcher.observe(block, execution, self.target, weight);
        }
        if let (Some(recording), Some(block)) = (&mut self.recording, names.recorded) {
            recording.run(block, execution, weight);
        }
    }

    /// The stitcher's score against `graph`, and a warning.
    pub fn finish(&mut self, graph: &Graph, instructions: u64) -> (Option<Stitching>, Option<String>) {
        let score = self.stitcher.as_ref().map(|stitcher| stitcher.score(graph, instructions));
        (score, self.recording.as_mut().and_then(Recording::finish))
    }
}
