//! Carries the profiles of forked children to the first process.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use tempfile::TempDir;
use whyslow_profile::{Profile, ProfileBuilder, RunDetails};

/// A temporary folder with a file per child. A child must end without dropping it.
pub struct Parts {
    folder: TempDir,
    own: PathBuf,
}

impl Parts {
    pub fn new() -> io::Result<Self> {
        Ok(Self { folder: TempDir::with_prefix("whyslow-")?, own: PathBuf::new() })
    }

    /// Leaves an empty file, by which the first process can tell that a child never reported.
    pub fn enter_child(&mut self) {
        // Process ids are reused in long runs.
        for attempt in 0.. {
            self.own = self.folder.path().join(format!("{:010}-{attempt}.part", std::process::id()));
            if !File::create_new(&self.own).is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
                break;
            }
        }
    }

    /// Saves a child's profile, replacing any that it saved before.
    pub fn save(&self, profile: &Profile) {
        // A child has nobody to tell. The first process reports the empty file, or has ended already.
        let _ = profile.save(&self.own);
    }

    /// Lets the first process know that one of Callgrind's hooks has fired in a child.
    pub fn note_hook(&self, index: usize) {
        // At worst, the first process warns needlessly.
        let _ = File::create(self.hook(index));
    }

    pub fn has_noted_hook(&self, index: usize) -> bool {
        self.hook(index).exists()
    }

    fn hook(&self, index: usize) -> PathBuf {
        self.folder.path().join(format!("{index}.hook"))
    }

    /// `whole` plus the profiles of the children that have ended. Those that end later are lost.
    pub fn merge_into(&self, whole: Profile) -> Profile {
        let merged = self.merge(whole);
        // Dropping would do this too, but not if the process goes on to execute a host program.
        let _ = fs::remove_dir_all(self.folder.path());
        merged
    }

    fn merge(&self, whole: Profile) -> Profile {
        let entries = fs::read_dir(self.folder.path()).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "part"));
        if paths.is_empty() {
            return whole;
        }
        paths.sort();
        let mut builder = ProfileBuilder::new(whole.metrics().to_vec());
        builder.absorb(&whole).expect("the metrics are its own");
        let metrics = whole.metrics().to_vec();
        drop(whole);
        let mut absorb = |path: &PathBuf| Profile::load(path).and_then(|part| builder.absorb(&part));
        let missing = paths.iter().filter(|path| absorb(path).is_err()).count();
        if missing > 0 {
            let mut notice = ProfileBuilder::new(metrics);
            let warning = format!(
                "the profile lacks {missing} of {} child processes, which were killed outright or still running; \
                 have the program wait for its children, and check that TMPDIR has room",
                paths.len()
            );
            notice.run(RunDetails { warnings: vec![warning], ..RunDetails::default() });
            builder.absorb(&notice.finish()).expect("the metrics are its own");
        }
        builder.finish()
    }
}
