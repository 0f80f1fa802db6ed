//! The part of QEMU's plugin interface that is the same in its versions 1 to 5, which is QEMU 7.2 to 10.2.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicI32, Ordering};

#[repr(C)]
pub struct Info {
    pub target: *const c_char,
    pub oldest_version: c_int,
    pub version: c_int,
    pub is_system: bool,
    pub cpus: c_int,
    pub most_cpus: c_int,
}

/// What QEMU hands to the callback for a translation. It lasts until that returns.
#[repr(C)]
pub struct Block(c_void);
#[repr(C)]
pub struct Instruction(c_void);
/// Where an access went. It lasts until the callback for that access returns.
#[repr(C)]
pub struct Place(c_void);

/// Describes an access. Only QEMU makes these.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Access(u32);

/// QEMU hands a callback's last argument back unread, so it can be any word.
pub type OnRun = extern "C" fn(cpu: c_uint, word: u64);
pub type OnAccess = extern "C" fn(cpu: c_uint, access: Access, address: u64, word: u64);

/// The callback reads no guest register.
pub const NO_REGISTERS: c_int = 0;
pub const READS_AND_WRITES: c_int = 3;

unsafe extern "C" {
    pub safe fn qemu_plugin_register_vcpu_init_cb(id: u64, callback: extern "C" fn(id: u64, cpu: c_uint));
    pub safe fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: extern "C" fn(id: u64, block: &Block));
    pub safe fn qemu_plugin_register_vcpu_tb_exec_cb(block: &Block, callback: OnRun, flags: c_int, word: u64);
    pub safe fn qemu_plugin_register_vcpu_insn_exec_cb(at: &Instruction, callback: OnRun, flags: c_int, word: u64);
    pub safe fn qemu_plugin_register_vcpu_mem_cb(at: &Instruction, on: OnAccess, flags: c_int, kinds: c_int, word: u64);
    pub safe fn qemu_plugin_tb_n_insns(block: &Block) -> usize;
    pub safe fn qemu_plugin_tb_vaddr(block: &Block) -> u64;
    pub safe fn qemu_plugin_tb_get_insn(block: &Block, index: usize) -> Option<&Instruction>;
    pub safe fn qemu_plugin_insn_haddr(instruction: &Instruction) -> *const u8;
    pub safe fn qemu_plugin_mem_is_store(access: Access) -> bool;
    pub fn qemu_plugin_get_hwaddr<'a>(access: Access, address: u64) -> Option<&'a Place>;
    pub safe fn qemu_plugin_hwaddr_is_io(place: &Place) -> bool;
    pub safe fn qemu_plugin_hwaddr_phys_addr(place: &Place) -> u64;
    safe fn qemu_plugin_insn_size(instruction: &Instruction) -> usize;
    /// Before version 3 it takes only the instruction, and returns its bytes. The other arguments then do no harm.
    fn qemu_plugin_insn_data(instruction: &Instruction, copy: *mut u8, length: usize) -> *const u8;
}

/// Appends the bytes of an instruction.
pub fn read(instruction: &Instruction, version: c_int, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.resize(start + qemu_plugin_insn_size(instruction), 0);
    let copy = &mut bytes[start..];
    // SAFETY: QEMU writes no more than the length that it is given.
    let original = unsafe { qemu_plugin_insn_data(instruction, copy.as_mut_ptr(), copy.len()) };
    if version < 3 && !copy.is_empty() {
        // SAFETY: these versions return as many bytes as the instruction has.
        copy.copy_from_slice(unsafe { std::slice::from_raw_parts(original, copy.len()) });
    }
}

/// QEMU reads this after loading the library. Up to 8.2 it takes at most 1, and from 9.0 at least 2.
#[unsafe(no_mangle)]
static qemu_plugin_version: AtomicI32 = AtomicI32::new(1);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = choose_version;

extern "C" fn choose_version() {
    // SAFETY: the name is a C string.
    let came_with_version_2 = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"qemu_plugin_num_vcpus".as_ptr()) };
    if !came_with_version_2.is_null() {
        qemu_plugin_version.store(2, Ordering::Relaxed);
    }
}
