//! Calls that go to the host as they are, once their descriptors, paths and pointers are translated.
//!
//! They do not block for long, and their structures are the same on all 64-bit ISAs.

use std::ffi::CString;

use super::Process;
use super::call::{Args, Outcome, host};
use super::paths::{Lookup, as_path};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Argument {
    Value,
    Descriptor,
    /// A descriptor or `AT_FDCWD`.
    Directory,
    /// A path to look at, which may be in the sysroot.
    Path,
    /// A path to create or change.
    HostPath,
    /// A string that is not looked up.
    Text,
    /// A pointer to a structure or short array, or null.
    Structure,
    /// A pointer whose length is the next argument.
    Buffer,
    Pid,
}

impl Process {
    /// # Safety
    /// `signature` describes every argument of host call `number`, which touches no other memory or descriptors.
    unsafe fn forward(&self, number: libc::c_long, signature: &[Argument], args: Args) -> Outcome {
        use Argument::*;
        let mut strings: Vec<CString> = Vec::new();
        let mut keep = |string: CString| strings.push_mut(string).as_ptr() as u64;
        let mut words = [0; 6];
        for (index, (kind, &word)) in signature.iter().zip(&args).enumerate() {
            words[index] = match kind {
                Value => word,
                Descriptor => self.descriptors.raw(word)? as u64,
                Directory => self.host_directory(word) as u64,
                Path | HostPath if word == 0 => 0,
                Path => keep(self.host_path(&self.get_path(word)?, Lookup::SysrootFirst)?),
                HostPath => keep(self.host_path(&self.get_path(word)?, Lookup::HostOnly)?),
                Text => keep(self.get_path(word)?),
                // Whatever overhangs the end of guest memory lands in its guard.
                Structure => self.memory.for_kernel(word, 1)? as u64,
                Buffer => self.memory.for_kernel(word, args[index + 1])? as u64,
                Pid => self.family.host_pid(word as i32) as u64,
            };
        }
        let [a, b, c, d, e, f] = words;
        // SAFETY: by the signature, every pointer is into guest memory or to one of `strings`.
        let call = || host(unsafe { libc::syscall(number, a, b, c, d, e, f) });
        let has_relative_path = strings.iter().any(|string| as_path(string).is_relative());
        if has_relative_path && !signature.contains(&Directory) { self.in_working_directory(call) } else { call() }
    }
}

macro_rules! forwarded {
    ($($(#[$condition:meta])? $name:ident = $number:ident($($argument:ident),*);)*) => {
        impl Process {
            $($(#[$condition])? pub(super) fn $name(&mut self, args: Args) -> Outcome {
                // SAFETY: the signatures below are those in section 2 of the Linux manual.
                unsafe { self.forward(libc::$number, &[$(Argument::$argument),*], args) }
            })*
        }
    };
}

forwarded! {
    capget = SYS_capget(Structure, Structure);
    capset = SYS_capset(Structure, Structure);
    copy_file_range = SYS_copy_file_range(Descriptor, Structure, Descriptor, Structure, Value, Value);
    faccessat = SYS_faccessat(Directory, Path, Value);
    faccessat2 = SYS_faccessat2(Directory, Path, Value, Value);
    fallocate = SYS_fallocate(Descriptor, Value, Value, Value);
    fchmod = SYS_fchmod(Descriptor, Value);
    fchmodat = SYS_fchmodat(Directory, HostPath, Value);
    fchown = SYS_fchown(Descriptor, Value, Value);
    fchownat = SYS_fchownat(Directory, HostPath, Value, Value, Value);
    fdatasync = SYS_fdatasync(Descriptor);
    fgetxattr = SYS_fgetxattr(Descriptor, Text, Buffer, Value);
    flistxattr = SYS_flistxattr(Descriptor, Buffer, Value);
    fremovexattr = SYS_fremovexattr(Descriptor, Text);
    fsetxattr = SYS_fsetxattr(Descriptor, Text, Buffer, Value, Value);
    fstatfs = SYS_fstatfs(Descriptor, Structure);
    fsync = SYS_fsync(Descriptor);
    ftruncate_on_host = SYS_ftruncate(Descriptor, Value);
    #[cfg(target_arch = "x86_64")]
    getdents = SYS_getdents(Descriptor, Buffer, Value);
    getdents64_on_host = SYS_getdents64(Descriptor, Buffer, Value);
    getegid = SYS_getegid();
    geteuid = SYS_geteuid();
    getgid = SYS_getgid();
    getpgid_on_host = SYS_getpgid(Pid);
    getpriority_on_host = SYS_getpriority(Value, Pid);
    getresgid = SYS_getresgid(Structure, Structure, Structure);
    getresuid = SYS_getresuid(Structure, Structure, Structure);
    getsid_on_host = SYS_getsid(Pid);
    getuid = SYS_getuid();
    getxattr = SYS_getxattr(Path, Text, Buffer, Value);
    inotify_add_watch = SYS_inotify_add_watch(Descriptor, HostPath, Value);
    inotify_rm_watch = SYS_inotify_rm_watch(Descriptor, Value);
    ioprio_get = SYS_ioprio_get(Value, Pid);
    ioprio_set = SYS_ioprio_set(Value, Pid, Value);
    lgetxattr = SYS_lgetxattr(Path, Text, Buffer, Value);
    linkat = SYS_linkat(Directory, HostPath, Directory, HostPath, Value);
    listen = SYS_listen(Descriptor, Value);
    listxattr = SYS_listxattr(Path, Buffer, Value);
    llistxattr = SYS_llistxattr(Path, Buffer, Value);
    lremovexattr = SYS_lremovexattr(HostPath, Text);
    lseek = SYS_lseek(Descriptor, Value, Value);
    lsetxattr = SYS_lsetxattr(HostPath, Text, Buffer, Value, Value);
    mkdirat = SYS_mkdirat(Directory, HostPath, Value);
    mknodat = SYS_mknodat(Directory, HostPath, Value, Value);
    mq_getsetattr = SYS_mq_getsetattr(Descriptor, Structure, Structure);
    mq_unlink = SYS_mq_unlink(Text);
    msgctl = SYS_msgctl(Value, Value, Structure);
    msgget = SYS_msgget(Value, Value);
    msgrcv_on_host = SYS_msgrcv(Value, Structure, Value, Value, Value);
    msgsnd_on_host = SYS_msgsnd(Value, Structure, Value, Value);
    pidfd_send_signal = SYS_pidfd_send_signal(Descriptor, Value, Structure, Value);
    prctl_with_structure = SYS_prctl(Value, Structure);
    prctl_with_values = SYS_prctl(Value, Value, Value, Value, Value);
    pread64 = SYS_pread64(Descriptor, Buffer, Value, Value);
    pwrite64 = SYS_pwrite64(Descriptor, Buffer, Value, Value);
    removexattr = SYS_removexattr(HostPath, Text);
    renameat2 = SYS_renameat2(Directory, HostPath, Directory, HostPath, Value);
    sched_get_priority_max = SYS_sched_get_priority_max(Value);
    sched_get_priority_min = SYS_sched_get_priority_min(Value);
    semctl_with_structure = SYS_semctl(Value, Value, Value, Structure);
    semctl_with_value = SYS_semctl(Value, Value, Value, Value);
    semget = SYS_semget(Value, Value, Value);
    setfsgid = SYS_setfsgid(Value);
    setfsuid = SYS_setfsuid(Value);
    setgid = SYS_setgid(Value);
    setgroups = SYS_setgroups(Value, Structure);
    setpgid = SYS_setpgid(Pid, Pid);
    setpriority_on_host = SYS_setpriority(Value, Pid, Value);
    setregid = SYS_setregid(Value, Value);
    setresgid = SYS_setresgid(Value, Value, Value);
    setresuid = SYS_setresuid(Value, Value, Value);
    setreuid = SYS_setreuid(Value, Value);
    setsid_on_host = SYS_setsid();
    setuid = SYS_setuid(Value);
    setxattr = SYS_setxattr(HostPath, Text, Buffer, Value, Value);
    shmctl = SYS_shmctl(Value, Value, Structure);
    shmget = SYS_shmget(Value, Value, Value);
    shutdown = SYS_shutdown(Descriptor, Value);
    splice_on_host = SYS_splice(Descriptor, Structure, Descriptor, Structure, Value, Value);
    statfs = SYS_statfs(Path, Structure);
    symlinkat = SYS_symlinkat(Text, Directory, HostPath);
    sync = SYS_sync();
    syncfs = SYS_syncfs(Descriptor);
    tee_on_host = SYS_tee(Descriptor, Descriptor, Value, Value);
    truncate_on_host = SYS_truncate(HostPath, Value);
    unlinkat = SYS_unlinkat(Directory, HostPath, Value);
    utimensat = SYS_utimensat(Directory, HostPath, Structure, Value);
}
