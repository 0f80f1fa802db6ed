//! The regions that costs go to.
//!
//! At the top are *periods*: what Callgrind collects between two of its dumps or zeroings. A period gets its name, if
//! any, only when it ends. The regions that a program names lie inside periods, or inside [`OUTSIDE`].

use rustc_hash::FxHashMap;
use whyslow_stacks::RegionId;

/// The first period.
pub const FIRST: RegionId = RegionId(0);
/// What Callgrind would not collect.
pub const OUTSIDE: RegionId = RegionId(1);
pub const MOST_REGIONS: usize = 1 << 16;

#[derive(Default)]
pub struct Region {
    pub outer: Option<RegionId>,
    /// Without one, it has no frame in the profile.
    pub name: Option<String>,
    pub entries: u64,
}

/// Names, each inside the one before.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PathId(u32);

pub struct Table {
    pub regions: Vec<Region>,
    pub is_full: bool,
    paths: Vec<(Option<PathId>, String)>,
    path_ids: FxHashMap<(Option<PathId>, String), PathId>,
    /// By the region at the top.
    placed: FxHashMap<(RegionId, PathId), RegionId>,
}

impl Table {
    pub fn new() -> Self {
        let regions = vec![Region::default(), Region::default()];
        let (path_ids, placed) = Default::default();
        Self { regions, is_full: false, paths: Vec::new(), path_ids, placed }
    }

    pub fn get(&mut self, id: RegionId) -> &mut Region {
        &mut self.regions[id.0 as usize]
    }

    pub fn add(&mut self, outer: Option<RegionId>, name: Option<String>) -> Option<RegionId> {
        if self.regions.len() == MOST_REGIONS {
            self.is_full = true;
            return None;
        }
        self.regions.push(Region { outer, name, entries: 0 });
        Some(RegionId(self.regions.len() as u32 - 1))
    }

    /// A region, and those around it.
    pub fn chain(&self, id: RegionId) -> impl Iterator<Item = RegionId> {
        std::iter::successors(Some(id), |id| self.regions[id.0 as usize].outer)
    }

    /// A path, and those around it.
    pub fn outwards(&self, path: Option<PathId>) -> impl Iterator<Item = PathId> {
        std::iter::successors(path, |path| self.paths[path.0 as usize].0)
    }

    pub fn name(&self, path: PathId) -> &str {
        &self.paths[path.0 as usize].1
    }

    /// A name that is already on the path folds back to there, as a recursive call does.
    pub fn inside(&mut self, outer: Option<PathId>, name: &str) -> Option<PathId> {
        if let Some(earlier) = self.outwards(outer).find(|&path| self.name(path) == name) {
            return Some(earlier);
        }
        let key = (outer, name.to_owned());
        if let Some(&path) = self.path_ids.get(&key) {
            return Some(path);
        }
        if self.paths.len() == MOST_REGIONS {
            self.is_full = true;
            return outer;
        }
        let path = PathId(self.paths.len() as u32);
        self.path_ids.insert(key.clone(), path);
        self.paths.push(key);
        Some(path)
    }

    /// The region of `path` beneath `top`.
    pub fn place(&mut self, top: RegionId, path: Option<PathId>) -> RegionId {
        let Some(path) = path else { return top };
        if let Some(&region) = self.placed.get(&(top, path)) {
            return region;
        }
        let (outer, name) = self.paths[path.0 as usize].clone();
        let outer = self.place(top, outer);
        let Some(region) = self.add(Some(outer), Some(name)) else { return outer };
        self.placed.insert((top, path), region);
        region
    }
}
