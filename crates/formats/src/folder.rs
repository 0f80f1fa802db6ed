//! A folder of profiles, as one profile with a region for each.

use std::path::Path;

use walkdir::WalkDir;
use whyslow_profile::{Error, Profile, ProfileBuilder};

/// Says no more than the folder that it is in.
const USUAL_STEMS: [&str; 2] = ["profile", "callgrind"];

/// `None` unless there is a whyslow profile somewhere beneath `folder`.
pub fn read(folder: &Path) -> Result<Option<Profile>, Error> {
    let mut whole: Option<ProfileBuilder> = None;
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let unreadable =
            |error: walkdir::Error| Error::Read { path: error.path().unwrap_or(folder).into(), cause: error.into() };
        let path = entry.map_err(unreadable)?.into_path();
        if path.extension().is_some_and(|extension| extension == "whyslow") && path.is_file() {
            let part = Profile::load(&path)?;
            let builder = whole.get_or_insert_with(|| ProfileBuilder::new(part.metrics().to_vec()));
            builder.absorb_as_region(&name(path.strip_prefix(folder).unwrap_or(&path)), &part)?;
        }
    }
    let mut whole = whole.map(ProfileBuilder::finish);
    if let Some(run) = whole.as_mut().and_then(Profile::run_mut) {
        run.command = vec![folder.to_string_lossy().into_owned()];
    }
    Ok(whole)
}

fn name(relative: &Path) -> String {
    let path = relative.with_extension("");
    let folder = path.parent().filter(|it| *it != Path::new("") && USUAL_STEMS.iter().any(|stem| path.ends_with(stem)));
    folder.unwrap_or(&path).to_string_lossy().into_owned()
}
