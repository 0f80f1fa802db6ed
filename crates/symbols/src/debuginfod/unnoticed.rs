//! Runs a program without this process noticing, since its signals and children belong to the profiled program.

use std::ffi::{CString, OsString};
use std::io;
use std::mem::zeroed;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};

use libc::{c_char, c_int};

/// The status if the program cannot be started, as in a shell.
pub(super) const NOT_STARTED: i32 = 127;

unsafe extern "C" {
    static environ: *const *mut c_char;
}

/// Waits for the program and returns its status, which is 128 + N after signal N.
///
/// The end of a child that has called `exec` always raises SIGCHLD. So the program is the child of a go-between that
/// never does, and which is cloned to raise no signal.
pub(super) fn run(command: &[OsString]) -> io::Result<i32> {
    let words = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([null()]).collect();
    // SAFETY: the sets are initialised before use. The clone has its own copy of memory, and neither allocates nor
    // takes a lock before it exits. With every signal blocked, it runs none of this process's handlers.
    let child = unsafe {
        let (mut all, mut previous) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        let child = libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize);
        if child == 0 {
            libc::_exit(spawn_and_wait(&pointers));
        }
        let result = if child < 0 { Err(io::Error::last_os_error()) } else { Ok(child as libc::pid_t) };
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, null_mut());
        result
    };
    wait(child?, libc::__WCLONE)
}

/// `words` are C strings, and then a null pointer.
unsafe fn spawn_and_wait(words: &[*const c_char]) -> c_int {
    let mut program = 0;
    // SAFETY: the attributes and the set are initialised before use, and the caller vouches for `words`.
    let error = unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        // Ctrl-C must reach the program.
        let (mut attributes, mut none) = (zeroed(), zeroed());
        libc::sigemptyset(&mut none);
        libc::posix_spawnattr_init(&mut attributes);
        libc::posix_spawnattr_setsigmask(&mut attributes, &none);
        libc::posix_spawnattr_setflags(&mut attributes, libc::POSIX_SPAWN_SETSIGMASK as _);
        libc::posix_spawnp(&mut program, words[0], null(), &attributes, words.as_ptr().cast(), environ)
    };
    if error == 0 { wait(program, 0).unwrap_or(NOT_STARTED) } else { NOT_STARTED }
}

fn wait(child: libc::pid_t, options: c_int) -> io::Result<i32> {
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    while unsafe { libc::waitpid(child, &mut status, options) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { 128 + libc::WTERMSIG(status) })
}
