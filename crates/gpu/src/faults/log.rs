//! The finished runs of campaigns, a line of JSON each, from which a campaign resumes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::plan::Place;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    /// A hash of all that decides the campaign's results. One file can hold several.
    pub campaign: u64,
    pub number: u32,
    pub process: usize,
    pub place: Place,
    pub landing: Landing,
    pub outcome: String,
    pub evidence: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Landing {
    pub function: String,
    /// Its position in the function.
    pub instruction: usize,
    pub register: String,
    /// Before the flip.
    pub value: u64,
    pub bit: u32,
}

pub(super) struct Log(File);

impl Log {
    /// Also returns what it holds of `campaign`.
    pub fn open(path: &Path, campaign: u64) -> Result<(Self, BTreeMap<u32, Record>)> {
        let cannot = || format!("cannot keep the campaign's log in {}", path.display());
        let mut file = File::options().read(true).append(true).create(true).open(path).with_context(cannot)?;
        ensure!(file.try_lock().is_ok(), "{}: another campaign is using it; choose another file with -o", cannot());
        let mut text = Vec::new();
        file.read_to_end(&mut text).with_context(cannot)?;
        ensure!(text.is_empty() || text.starts_with(b"{"), "{}: that is some other file; move it away", cannot());
        // A line that was cut short is only a run to repeat.
        if text.last().is_some_and(|&last| last != b'\n') {
            file.write_all(b"\n").with_context(cannot)?;
        }
        let records = text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Record>(line).ok());
        Ok((Self(file), records.filter(|it| it.campaign == campaign).map(|it| (it.number, it)).collect()))
    }

    pub fn add(&mut self, record: &Record) -> Result<()> {
        let line = serde_json::to_string(record)? + "\n";
        self.0.write_all(line.as_bytes()).context("cannot add to the campaign's log")
    }
}
