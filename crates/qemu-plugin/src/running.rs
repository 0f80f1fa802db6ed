//! The callbacks that run with the guest. Each CPU is run by one thread at a time.

use std::ffi::c_uint;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use whyslow_qemu_stream::{MAX_CPUS, PAGE_BYTES, Record, Ring, Shared};

use crate::api::{self, Access, OnAccess, OnRun};
use crate::turns;

const REMEMBERED_PAGES: usize = 512;

/// Asking QEMU for a physical address costs many times what the access did, so answers are kept.
struct Page {
    /// The virtual address of its last byte, which is never 0.
    last: AtomicU64,
    /// What turns a virtual address into the address and flags of a record.
    shift: AtomicU64,
}

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(null_mut());
static PAGES: [[Page; REMEMBERED_PAGES]; MAX_CPUS] =
    [const { [const { Page { last: AtomicU64::new(0), shift: AtomicU64::new(0) } }; REMEMBERED_PAGES] }; MAX_CPUS];

/// Must come before any callback is registered.
pub fn start(shared: &'static Shared) {
    SHARED.store(from_ref(shared).cast_mut(), Relaxed);
}

#[inline(always)]
fn shared() -> &'static Shared {
    // SAFETY: `start` has stored a reference that lasts for ever.
    unsafe { &*SHARED.load(Relaxed) }
}

#[inline(always)]
fn ring(cpu: c_uint) -> &'static Ring {
    &shared().cpus[cpu as usize % MAX_CPUS]
}

#[inline(always)]
fn page(cpu: c_uint, address: u64) -> &'static Page {
    &PAGES[cpu as usize % MAX_CPUS][(address / PAGE_BYTES) as usize % REMEMBERED_PAGES]
}

pub struct Callbacks {
    pub block: OnRun,
    pub remap: OnRun,
    /// For an instruction that is known either to load or to store.
    pub access: OnAccess,
    pub either: OnAccess,
    pub stack_load: OnAccess,
}

impl Callbacks {
    /// Nothing, if there is no telling which CPU runs.
    pub fn choose() -> Option<Self> {
        Some(if turns::must_ask()? { Self::new::<true>() } else { Self::new::<false>() })
    }

    fn new<const ASKS: bool>() -> Self {
        Self {
            block: on_block::<ASKS>,
            remap: on_remap::<ASKS>,
            access: on_access::<ASKS>,
            either: on_either::<ASKS>,
            stack_load: on_stack_load::<ASKS>,
        }
    }
}

#[inline(always)]
fn running<const ASKS: bool>(named: c_uint) -> c_uint {
    // SAFETY: `choose` has checked, and callbacks run on the CPUs' thread.
    if ASKS { unsafe { turns::running_cpu() } } else { named }
}

extern "C" fn on_block<const ASKS: bool>(cpu: c_uint, record: u64) {
    ring(running::<ASKS>(cpu)).push(record);
}

extern "C" fn on_remap<const ASKS: bool>(cpu: c_uint, _: u64) {
    PAGES[running::<ASKS>(cpu) as usize % MAX_CPUS].iter().for_each(|page| page.last.store(0, Relaxed));
}

#[inline(always)]
extern "C" fn on_access<const ASKS: bool>(cpu: c_uint, access: Access, address: u64, record: u64) {
    let cpu = running::<ASKS>(cpu);
    let page = page(cpu, address);
    if page.last.load(Relaxed) != address | (PAGE_BYTES - 1) {
        return on_new_page(cpu, access, address, record);
    }
    ring(cpu).push(address.wrapping_add(page.shift.load(Relaxed)) | record);
}

extern "C" fn on_either<const ASKS: bool>(cpu: c_uint, access: Access, address: u64, record: u64) {
    let stores = u64::from(api::qemu_plugin_mem_is_store(access));
    on_access::<ASKS>(cpu, access, address, record | (stores * Record::STORE));
}

extern "C" fn on_stack_load<const ASKS: bool>(cpu: c_uint, access: Access, address: u64, record: u64) {
    ring(running::<ASKS>(cpu)).push(Record::ticket(shared().tickets.fetch_add(1, AcqRel)).0);
    on_access::<ASKS>(cpu, access, address, record);
}

#[cold]
#[inline(never)]
extern "C" fn on_new_page(cpu: c_uint, access: Access, address: u64, record: u64) {
    // SAFETY: this is the callback of that access.
    let physical = match unsafe { api::qemu_plugin_get_hwaddr(access, address) } {
        Some(place) if api::qemu_plugin_hwaddr_is_io(place) => return ring(cpu).push(record | Record::DEVICE),
        Some(place) => api::qemu_plugin_hwaddr_phys_addr(place),
        // QEMU keeps no translation for a page that is only partly protected.
        None => address,
    };
    let located = (physical % Record::SPACE) | if physical == address { Record::UNTRANSLATED } else { 0 };
    let page = page(cpu, address);
    page.last.store(address | (PAGE_BYTES - 1), Relaxed);
    page.shift.store(located.wrapping_sub(address), Relaxed);
    ring(cpu).push(located | record);
}
