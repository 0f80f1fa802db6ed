//! Finds the folders of the cgroups that the user names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// Leaves out any that is inside another, whose samples would count twice.
pub fn outermost_folders(names: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    let mounts = String::from_utf8_lossy(&mounts);
    let root = root(&mounts).context("no cgroup2 file system is mounted; mount one on /sys/fs/cgroup")?;
    let folder = |name: &PathBuf| {
        let candidates = [name.clone(), root.join(name.strip_prefix("/").unwrap_or(name))];
        let found = candidates.iter().find(|folder| folder.join("cgroup.procs").is_file());
        found.and_then(|folder| folder.canonicalize().ok()).with_context(|| {
            let (name, root) = (name.display(), root.display());
            format!("there is no cgroup {name}; name a folder under {root}, such as system.slice/nginx.service")
        })
    };
    let mut folders: Vec<_> = names.iter().map(folder).collect::<Result<_, _>>()?;
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(folders)
}

/// Perf events follow the unified hierarchy, unless their controller is mounted by itself.
fn root(mounts: &str) -> Option<&Path> {
    let mounts = mounts.lines().filter_map(|line| line.split(' ').collect::<Vec<_>>().first_chunk().copied());
    let mut own = mounts.clone().filter(|[_, _, kind, options]| *kind == "cgroup" && options.contains("perf_event"));
    own.next()
        .or_else(|| mounts.clone().find(|[_, _, kind, _]| *kind == "cgroup2"))
        .map(|[_, path, ..]| Path::new(path))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_controllers_own_mount_wins() {
        let unified = "cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n";
        let both = format!("{unified}cgroup /sys/fs/cgroup/perf_event cgroup rw,perf_event 0 0\n");
        assert!(super::root(unified).unwrap().ends_with("unified"));
        assert!(super::root(&both).unwrap().ends_with("perf_event"));
    }
}
