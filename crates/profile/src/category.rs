//! The causes that a run's time is divided among.

use std::fmt;
use std::ops::BitOr;
use std::str::FromStr;

/// A kind of delay that the dependence graph can remove. They are in alphabetical order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    /// Mispredicted branches.
    Bmisp,
    /// The width of fetch, issue and commit.
    Bw,
    /// The latency of a hit in the first data cache.
    Dl1,
    /// Misses in the data caches and TLB.
    Dmiss,
    /// Misses in the instruction caches.
    Imiss,
    /// The latency of floating-point and multi-cycle integer operations.
    Lgalu,
    /// The latency of one-cycle integer operations.
    Shalu,
    /// The size of the instruction window.
    Win,
}

impl Category {
    /// How many there are.
    pub const COUNT: usize = 8;
    /// All eight, in order.
    pub const ALL: [Self; Self::COUNT] =
        [Self::Bmisp, Self::Bw, Self::Dl1, Self::Dmiss, Self::Imiss, Self::Lgalu, Self::Shalu, Self::Win];

    /// The word that the command line and JSON use.
    pub fn name(self) -> &'static str {
        ["bmisp", "bw", "dl1", "dmiss", "imiss", "lgalu", "shalu", "win"][self as usize]
    }

    /// Whether only another core could remove it.
    pub fn is_hardware(self) -> bool {
        matches!(self, Self::Bw | Self::Win)
    }
}

/// A word that names no [`Category`].
#[derive(Debug, thiserror::Error)]
#[error("there is no category `{0}`; choose among {all}", all = Category::ALL.map(Category::name).join(", "))]
pub struct UnknownCategory(String);

impl FromStr for Category {
    type Err = UnknownCategory;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|category| category.name().eq_ignore_ascii_case(word.trim()));
        found.ok_or_else(|| UnknownCategory(word.to_owned()))
    }
}

/// A set of categories, which prints as `dl1+win`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Categories(pub(crate) u8);

impl Categories {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// All eight.
    pub const ALL: Self = Self(u8::MAX);

    /// Whether `category` is a member.
    pub fn contains(self, category: Category) -> bool {
        self.0 >> category as u8 & 1 == 1
    }

    /// The members, in order.
    pub fn members(self) -> impl Iterator<Item = Category> {
        Category::ALL.into_iter().filter(move |&category| self.contains(category))
    }

    /// The number of members.
    pub fn size(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Every subset but the empty one.
    pub fn subsets(self) -> impl Iterator<Item = Self> {
        (1..=self.0).filter(move |bits| bits & !self.0 == 0).map(Self)
    }
}

impl From<Category> for Categories {
    fn from(category: Category) -> Self {
        Self(1 << category as u8)
    }
}

impl<T: Into<Self>> BitOr<T> for Categories {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<T: Into<Categories>> BitOr<T> for Category {
    type Output = Categories;

    fn bitor(self, other: T) -> Categories {
        Categories::from(self) | other
    }
}

impl FromIterator<Category> for Categories {
    fn from_iter<I: IntoIterator<Item = Category>>(categories: I) -> Self {
        Self(categories.into_iter().fold(0, |bits, category| bits | 1 << category as u8))
    }
}

impl fmt::Display for Categories {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.members().map(Category::name).collect::<Vec<_>>().join("+"))
    }
}

/// What an issue slot was used for or lost to: the nodes of Top-Down's first two levels, each before its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "these are the method's own names")]
pub enum TopDown {
    Retiring,
    LightOperations,
    HeavyOperations,
    BadSpeculation,
    BranchMispredicts,
    MachineClears,
    FrontendBound,
    FetchLatency,
    FetchBandwidth,
    BackendBound,
    MemoryBound,
    CoreBound,
}

impl TopDown {
    /// Each node of level 1, with its two of level 2.
    pub const TREE: [(Self, [Self; 2]); 4] = [
        (Self::Retiring, [Self::LightOperations, Self::HeavyOperations]),
        (Self::BadSpeculation, [Self::BranchMispredicts, Self::MachineClears]),
        (Self::FrontendBound, [Self::FetchLatency, Self::FetchBandwidth]),
        (Self::BackendBound, [Self::MemoryBound, Self::CoreBound]),
    ];

    /// The word that JSON and the file use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Retiring => "retiring",
            Self::LightOperations => "light_operations",
            Self::HeavyOperations => "heavy_operations",
            Self::BadSpeculation => "bad_speculation",
            Self::BranchMispredicts => "branch_mispredicts",
            Self::MachineClears => "machine_clears",
            Self::FrontendBound => "frontend_bound",
            Self::FetchLatency => "fetch_latency",
            Self::FetchBandwidth => "fetch_bandwidth",
            Self::BackendBound => "backend_bound",
            Self::MemoryBound => "memory_bound",
            Self::CoreBound => "core_bound",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let mut all = Self::TREE.into_iter().flat_map(|(parent, [first, second])| [parent, first, second]);
        all.find(|node| node.name() == name)
    }
}
