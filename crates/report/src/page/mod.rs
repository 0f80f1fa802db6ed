//! The page: one HTML file that holds a viewer and the profiles that it shows.
//!
//! The viewer is built from `web/` into `assets/page.html`. This module makes its data, whose types
//! `web/src/data/payload.ts` repeats. Whatever needs judgement (names, advice, pairing) is settled here, so that the
//! page and the terminal agree. The viewer only adds up.

mod changes;
mod code;
mod columns;
mod excerpts;
mod gpu;
mod overview;
mod timeline;
mod tree;

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashSet;
use serde::Serialize;
use whyslow_profile::Profile;
use whyslow_profile::diff::Diff;

use self::columns::Columns;
use crate::custom;
use crate::explain::Findings;

const VIEWER: &str = include_str!("../../assets/page.html");
const PLACE_OF_THE_DATA: &str = "<!--data-->";

/// What a [`Page`] holds beside its profiles.
#[derive(Clone, Debug, Default)]
pub struct PageOptions {
    /// Leave out all source text.
    pub no_source: bool,
    /// Where to look for source files that have moved.
    pub source_directory: Option<PathBuf>,
}

/// A viewer with its data, ready to be written.
pub struct Page<'a> {
    payload: Payload<'a>,
    columns: Columns,
}

#[derive(Serialize)]
struct Payload<'a> {
    /// The name of the one to show first.
    metric: &'a str,
    /// One, or the old and the new.
    profiles: Vec<Data<'a>>,
    changes: Option<changes::Changes<'a>>,
}

/// One profile.
#[derive(Serialize)]
struct Data<'a> {
    overview: overview::Overview<'a>,
    code: code::Code<'a>,
    tree: tree::Tree,
    timeline: Option<timeline::Timeline<'a>>,
    findings: Option<Findings>,
    /// `None` if the user left source out.
    sources: Option<Vec<excerpts::Source<'a>>>,
    sections: Sections<'a>,
}

/// The data of panels that only some sources fill. It refers to functions and locations by their ids.
#[derive(Serialize)]
struct Sections<'a> {
    gpu: Option<gpu::Gpu<'a>>,
    sweep: Option<crate::sweep::PageData<'a>>,
    system: Option<serde_json::Value>,
    custom: Option<custom::Panel<'a>>,
    worst: Option<crate::worst::Json<'a>>,
    regions: Vec<crate::regions::Json<'a>>,
    data: Vec<crate::heap::Json<'a>>,
}

impl<'a> Page<'a> {
    /// The page of one profile, which opens on `metric`.
    pub fn of(profile: &'a Profile, metric: usize, options: &PageOptions) -> Self {
        let mut columns = Columns::default();
        let profiles = vec![Data::new(profile, options, &mut columns)];
        Self { payload: Payload { metric: &profile.metrics()[metric].name, profiles, changes: None }, columns }
    }

    /// The page of two profiles and their difference, which opens on `metric`, from [`Diff::metric`].
    pub fn comparing(diff: &'a Diff<'a>, metric: usize, options: &PageOptions) -> Self {
        let mut columns = Columns::default();
        let profiles = [diff.old, diff.new].map(|profile| Data::new(profile, options, &mut columns)).into();
        let changes = Some(changes::Changes::new(diff, &mut columns));
        Self { payload: Payload { metric: &diff.metrics[metric].name, profiles, changes }, columns }
    }

    /// The number of source files that it quotes.
    pub fn source_files(&self) -> usize {
        let sources = self.payload.profiles.iter().flat_map(|data| data.sources.iter().flatten());
        sources.filter_map(excerpts::Source::quoted_path).collect::<FxHashSet<_>>().len()
    }

    /// Writes the HTML. Nothing from a profile appears in it but as Base64, so no name can end its element.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (before, after) = VIEWER.split_once(PLACE_OF_THE_DATA).expect("web/src/page.html marks the place");
        out.write_all(before.as_bytes())?;
        let mut encoded = EncoderWriter::new(out, &BASE64_STANDARD);
        self.write_data(&mut encoded)?;
        encoded.finish()?.write_all(after.as_bytes())
    }

    /// Writes the data alone, gzipped, for a viewer that fetches it.
    pub fn write_data(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut packed = GzEncoder::new(out, Compression::new(2));
        // JSON has no zero byte, so one ends it.
        for part in [&serde_json::to_vec(&self.payload)?[..], &[0], self.columns.bytes()] {
            packed.write_all(part)?;
        }
        packed.finish().map(drop)
    }
}

impl<'a> Data<'a> {
    fn new(profile: &'a Profile, options: &PageOptions, columns: &mut Columns) -> Self {
        let sources = || excerpts::guarded_sources(options.source_directory.as_deref());
        thread::scope(|scope| {
            let prose = scope.spawn(|| {
                (Findings::new(profile, sources()), (!options.no_source).then(|| excerpts::embed(profile, sources())))
            });
            let (tree, positions) = tree::Tree::new(profile, columns);
            let timeline = profile.timeline().map(|found| timeline::Timeline::new(found, &positions, columns));
            let (overview, code) = (overview::Overview::new(profile), code::Code::new(profile, columns));
            let (findings, sources) = prose.join().expect("the thread does not panic");
            Self {
                overview,
                code,
                tree,
                timeline,
                findings,
                sources,
                sections: Sections {
                    gpu: gpu::Gpu::new(profile),
                    sweep: profile.sweep().map(crate::sweep::PageData::new),
                    system: crate::system::for_page(profile),
                    custom: custom::Panel::of(profile),
                    worst: crate::worst::Json::new(profile, true),
                    regions: crate::regions::json(profile),
                    data: crate::heap::json(profile),
                },
            }
        })
    }
}
