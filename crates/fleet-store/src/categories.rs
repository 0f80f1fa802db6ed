//! The store's rules, ready for use.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use whyslow_fleet_study::{Marks, Rules};

use crate::Error;
use crate::store::locked;

const REMEMBERED_BYTES: usize = 64 << 20;

pub struct Categories {
    pub text: Arc<str>,
    pub hash: String,
    pub rules: Rules,
    /// The same names come in every upload. With them, the bytes that they take.
    remembered: Mutex<(FxHashMap<Arc<str>, Marks>, usize)>,
}

impl Categories {
    pub fn new(text: Arc<str>) -> Result<Self, Error> {
        let rules = Rules::parse(&text).map_err(|error| Error::Invalid(format!("the rules: {error}")))?;
        let hash = blake3::hash(text.as_bytes()).to_hex()[..16].to_owned();
        Ok(Self { text, hash, rules, remembered: Mutex::default() })
    }

    pub fn of_function(&self, name: &Arc<str>) -> Marks {
        if let Some(&marks) = locked(&self.remembered).0.get(name) {
            return marks;
        }
        let marks = self.rules.of_function(name);
        let mut remembered = locked(&self.remembered);
        if remembered.1 > REMEMBERED_BYTES {
            *remembered = Default::default();
        }
        remembered.0.insert(name.clone(), marks);
        remembered.1 += name.len() + 100;
        marks
    }
}
