//! Small PTX kernels on every engine, against the PTX manual's definitions and against plain Rust.

mod calls;
mod cooperation;
mod divergence;
mod faults;
mod instructions;
mod memory;
mod repetition;

use whyslow_simt::{Device, Engine, Error, Fault, Launch, Statistics};

const ENGINES: [Engine; 4] = [Engine::Reference, Engine::Portable, Engine::Avx2, Engine::Fastest];
const ALL: u32 = u32::MAX;

/// A kernel over one array of words, and how to launch it.
///
/// Its body starts with the thread's number in its block in `%t`, and in the grid in `%g`. `%data` is the array's
/// address, and `%own` that of word `%g`.
#[derive(Clone)]
struct Case {
    declarations: String,
    body: String,
    blocks: u32,
    threads: u32,
    data: Vec<u32>,
    budget: Option<u64>,
}

impl Case {
    /// One block, with a zero for each thread.
    fn new(threads: u32, body: impl Into<String>) -> Self {
        let data = vec![0; threads as usize];
        Self { declarations: String::new(), body: body.into(), blocks: 1, threads, data, budget: None }
    }

    fn declaring(self, declarations: &str) -> Self {
        Self { declarations: declarations.into(), ..self }
    }

    fn blocks(self, blocks: u32) -> Self {
        Self { blocks, data: vec![0; (blocks * self.threads) as usize], ..self }
    }

    fn data(self, data: impl IntoIterator<Item = u32>) -> Self {
        Self { data: data.into_iter().collect(), ..self }
    }

    fn text(&self) -> String {
        let Self { declarations, body, .. } = self;
        format!(
            r#".version 9.0
            .target sm_90
            .address_size 64
            .file 1 "case.cu"
            {declarations}
            .entry test(.param .u64 array) {{
                .reg .pred %p<8>;
                .reg .b16 %h<8>;
                .reg .b32 %t, %g, %r<64>;
                .reg .b64 %data, %own, %d<16>;
                mov.u32 %t, %tid.x;
                mad.lo.u32 %g, %ctaid.x, %ntid.x, %t;
                ld.param.u64 %data, [array];
                mad.wide.u32 %own, %g, 4, %data;
                {body}
            }}"#
        )
    }

    /// The array afterwards, what was printed, and how the launch ended.
    fn launch(&self, engine: Engine, host_threads: usize) -> (Vec<u32>, String, Result<Statistics, Error>) {
        let mut device = Device::with_engine(engine);
        device.set_threads(host_threads);
        let module = device.load(whyslow_ptx::parse(&self.text()).unwrap()).unwrap();
        let bytes = 4 * self.data.len() as u64;
        let address = device.allocate(bytes).unwrap();
        device.bytes(address, bytes).unwrap().copy_from_slice(bytemuck::cast_slice(&self.data));
        let (grid, block, parameters) = ([self.blocks, 1, 1], [self.threads, 1, 1], &address.to_le_bytes());
        let launch = Launch { grid, block, shared_bytes: 0, parameters, budget: self.budget };
        let outcome = device.launch(device.kernel(module, "test").unwrap(), &launch);
        let data = bytemuck::cast_slice(device.bytes(address, bytes).unwrap()).to_vec();
        (data, String::from_utf8(device.take_output()).unwrap(), outcome)
    }

    /// The array afterwards. All engines must agree on it, and on how many instructions ran.
    #[track_caller]
    fn run(&self) -> Vec<u32> {
        let outcomes = ENGINES.map(|engine| match self.launch(engine, 1) {
            (data, _, Ok(statistics)) => (data, statistics.warp_instructions),
            (.., Err(error)) => panic!("{engine:?}: {error}\n{}", self.body),
        });
        for (engine, outcome) in ENGINES.iter().zip(&outcomes) {
            let item = outcome.0.iter().zip(&outcomes[0].0).enumerate().find(|(_, (ours, theirs))| ours != theirs);
            assert_eq!(item, None, "{engine:?} against the reference, in\n{}", self.body);
            assert_eq!(outcome.1, outcomes[0].1, "{engine:?}'s instructions, in\n{}", self.body);
        }
        outcomes[0].0.clone()
    }

    /// Checks every word of the array.
    #[track_caller]
    fn gives(&self, expected: impl Fn(u32) -> u32) {
        assert_eq!(self.run(), Vec::from_iter((0..self.data.len() as u32).map(expected)), "{}", self.body);
    }

    /// The fault that stops it. All engines must name the same thread and instruction.
    #[track_caller]
    fn fault(&self) -> Fault {
        let faults = ENGINES.map(|engine| match self.launch(engine, 2).2 {
            Err(Error::Fault(fault)) => *fault,
            other => panic!("{engine:?}: {other:?}\n{}", self.body),
        });
        let place = |fault: &Fault| (fault.kind, fault.block, fault.thread, fault.ptx_line);
        assert!(faults.iter().all(|fault| place(fault) == place(&faults[0])), "{faults:#?}");
        faults[0].clone()
    }
}

/// The mask of the lanes for which something holds.
fn lanes_where(holds: impl Fn(u32) -> bool) -> u32 {
    (0..32).filter(|&lane| holds(lane)).fold(0, |mask, lane| mask | 1 << lane)
}

fn lanes(mask: u32) -> impl Iterator<Item = u32> {
    (0..32).filter(move |lane| mask >> lane & 1 != 0)
}
