//! The library that `whyslow qemu` has QEMU load.
//!
//! It models nothing. For each block and each access it writes one word to memory that it shares with whyslow, so the
//! model runs on another core and outlives QEMU. It declares the functions of QEMU that it calls, and links none of it.

mod api;
mod roles;
mod running;
mod turns;

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::hash::BuildHasher;
use std::os::fd::FromRawFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};
use whyslow_qemu_stream::{MAX_CPUS, PAGE_BYTES, PROTOCOL, Record, Shared, StackUse, Translation};

use api::{Block, Info, Instruction, NO_REGISTERS, READS_AND_WRITES};
use roles::Role;
use running::Callbacks;

/// CPUs may translate side by side.
static TRANSLATOR: OnceLock<Mutex<Translator>> = OnceLock::new();

struct Translator {
    shared: &'static Shared,
    version: c_int,
    is_x86: bool,
    is_rv32: bool,
    sent: u32,
    /// A hash of what whyslow was last told of each virtual page.
    pages: FxHashMap<u64, u64>,
}

/// # Safety
/// `arguments` must be `count` C strings, and `info` what QEMU says of itself.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(id: u64, info: &Info, count: c_int, arguments: *const *const c_char) -> c_int {
    // SAFETY: the caller vouches for the strings.
    let text = |string| unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned();
    // SAFETY: and for their number.
    let arguments: Vec<String> = (0..count as usize).map(|at| text(unsafe { *arguments.add(at) })).collect();
    let arguments = arguments.iter().filter_map(|argument| argument.split_once('=')).collect();
    let Ok(shared) = connect(&arguments).inspect_err(|reason| eprintln!("whyslow: {reason}")) else { return 1 };
    let target = text(info.target);
    if let Some(reason) = objection(info, &target, arguments.get("target").copied().unwrap_or_default()) {
        refuse(shared, &reason);
        return 1;
    }
    running::start(shared);
    shared.cpu_count.store(info.most_cpus as u64, Release);
    let (version, is_x86, is_rv32) = (info.version, target == "x86_64", target == "riscv32");
    let translator = Translator { shared, version, is_x86, is_rv32, sent: 0, pages: FxHashMap::default() };
    TRANSLATOR.get_or_init(|| Mutex::new(translator));
    if info.version >= turns::FIRST_VERSION {
        api::qemu_plugin_register_vcpu_init_cb(id, turns::on_cpu_start);
    }
    api::qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    0
}

fn connect(arguments: &HashMap<&str, &str>) -> Result<&'static Shared, String> {
    let descriptor = arguments.get("stream").and_then(|number| number.parse().ok()).filter(|&number| number > 2);
    let descriptor = descriptor.ok_or("this plugin works only under `whyslow qemu`")?;
    if arguments.get("protocol") != Some(&PROTOCOL) {
        return Err("the plugin is from another version of whyslow; install both from one build".into());
    }
    // SAFETY: whyslow has left this descriptor open for the plugin alone.
    let file = unsafe { File::from_raw_fd(descriptor) };
    Shared::map(&file).map_err(|error| format!("the plugin cannot reach whyslow: {error}"))
}

fn objection(info: &Info, target: &str, wanted: &str) -> Option<String> {
    if !info.is_system {
        Some("this QEMU runs one program; use `whyslow run` for that, or name a qemu-system-… command".into())
    } else if target != wanted {
        Some(format!("this QEMU emulates {target}, but the machine is {wanted}; choose another with -m"))
    } else if info.most_cpus as usize > MAX_CPUS {
        Some(format!("the guest may have {} CPUs, and the limit is {MAX_CPUS}; lower -smp", info.most_cpus))
    } else {
        None
    }
}

/// The reason goes first, since whyslow ends QEMU as soon as it sees the refusal.
fn refuse(shared: &Shared, reason: &str) {
    if shared.refused.load(Acquire) == 0 {
        eprintln!("whyslow: {reason}");
        shared.refused.store(1, Release);
    }
}

extern "C" fn on_translation(_id: u64, block: &Block) {
    if let Some(translator) = TRANSLATOR.get() {
        translator.lock().unwrap_or_else(PoisonError::into_inner).instrument(block);
    }
}

impl Translator {
    fn instrument(&mut self, block: &Block) {
        let Some(callbacks) = Callbacks::choose() else {
            return refuse(
                self.shared,
                "this build of QEMU does not say which CPU is running when they share a thread; \
                 use -smp 1, or -accel tcg,thread=multi without -icount",
            );
        };
        let count = api::qemu_plugin_tb_n_insns(block);
        let mut translation = Translation { pc: api::qemu_plugin_tb_vaddr(block), ..Translation::default() };
        for (instruction, index) in (0..count).map_while(|at| api::qemu_plugin_tb_get_insn(block, at)).zip(0..) {
            let start = translation.bytes.len();
            api::read(instruction, self.version, &mut translation.bytes);
            let bytes = &translation.bytes[start..];
            translation.lengths.push(bytes.len() as u8);
            let role = if self.is_x86 { roles::of_x86(bytes) } else { roles::of_riscv(bytes, self.is_rv32) };
            watch(instruction, index, role, if count == 1 { Record::ALONE } else { 0 }, &callbacks);
            if index == 0 {
                self.locate(api::qemu_plugin_insn_haddr(instruction), &mut translation);
            }
        }
        translation.send(&self.shared.translations);
        api::qemu_plugin_register_vcpu_tb_exec_cb(block, callbacks.block, NO_REGISTERS, Record::block(self.sent).0);
        self.sent += 1;
    }

    /// An in-order core's timing depends on the code around a block too, whether or not that ever runs.
    fn locate(&mut self, code: *const u8, translation: &mut Translation) {
        translation.host_address = code.addr() as u64;
        if code.is_null() || self.is_x86 {
            return;
        }
        let mut page = vec![0; PAGE_BYTES as usize];
        // SAFETY: the guest's memory consists of whole host pages. Another CPU may be writing to it, which at worst
        // gives a mix of old and new bytes.
        unsafe { code.sub(code.addr() % page.len()).copy_to_nonoverlapping(page.as_mut_ptr(), page.len()) };
        let hash = FxBuildHasher.hash_one(&page);
        if self.pages.insert(translation.pc / PAGE_BYTES, hash) != Some(hash) {
            translation.page = page;
        }
    }
}

fn watch(instruction: &Instruction, index: u16, role: Role, alone: u64, callbacks: &Callbacks) {
    match role {
        Role::None => {}
        Role::Remaps => api::qemu_plugin_register_vcpu_insn_exec_cb(instruction, callbacks.remap, NO_REGISTERS, 0),
        Role::Accesses { stores, stack, repeats } => {
            let flags = alone | if repeats { Record::REPEATED } else { 0 };
            let word = Record::access(index, stack).0 | flags | if stores == Some(true) { Record::STORE } else { 0 };
            let callback = match (stack, stores) {
                (StackUse::Loads, _) => callbacks.stack_load,
                (_, None) => callbacks.either,
                (_, Some(_)) => callbacks.access,
            };
            api::qemu_plugin_register_vcpu_mem_cb(instruction, callback, NO_REGISTERS, READS_AND_WRITES, word);
        }
    }
}
