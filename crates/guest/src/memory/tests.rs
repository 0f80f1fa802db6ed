use super::*;

#[test]
fn accesses_agree_with_a_table_of_pages() {
    const PAGES: u64 = 24;
    let mut random = fastrand::Rng::with_seed(1);
    let mut memory = Memory::new().unwrap();
    let mut table = [None; PAGES as usize + 1];
    for _ in 0..2000 {
        let first = random.u64(..PAGES);
        let last = random.u64(first + 1..=PAGES);
        let (range, pages) = (first * PAGE..last * PAGE, &mut table[first as usize..last as usize]);
        let protection = Protection::from_bits(random.u64(..8));
        match random.u8(..3) {
            0 => {
                memory.map_anonymous(range.start, range.end - range.start, protection).unwrap();
                pages.fill(Some(protection));
            }
            1 => {
                memory.unmap(range).unwrap();
                pages.fill(None);
            }
            _ => {
                memory.protect(range, protection).unwrap();
                pages.iter_mut().flatten().for_each(|page| *page = protection);
            }
        }
        for page in 0..PAGES {
            let allows = |page: u64, access| table[page as usize].is_some_and(|page| page.allows(access));
            let straddling = (page + 1) * PAGE - 3;
            assert_eq!(memory.fetch(page * PAGE).is_some(), allows(page, Protection::EXECUTE));
            assert_eq!(memory.load(page * PAGE, 4).is_some(), allows(page, Protection::READ));
            let writable = allows(page, Protection::WRITE) && allows(page + 1, Protection::WRITE);
            assert_eq!(memory.store(straddling, 8, u64::MAX - page).is_some(), writable);
            assert!(!writable || memory.load(straddling, 8) == Some(u64::MAX - page));
        }
        let length = random.usize(1..4);
        let gap = table[..PAGES as usize].windows(length).rposition(|pages| pages.iter().all(Option::is_none));
        let found = memory.regions().highest_gap(0..PAGES * PAGE, length as u64 * PAGE);
        assert_eq!(found, gap.map(|page| page as u64 * PAGE));
    }
}

#[test]
fn code_ends_with_its_region_or_its_file() {
    use std::os::fd::AsRawFd;
    let file = std::fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/src/memory/mod.rs")).unwrap();
    let file_end = PAGE + file.metadata().unwrap().len().next_multiple_of(PAGE);
    for end in (2..40).map(|pages| pages * PAGE) {
        let mut memory = Memory::new().unwrap();
        let backing = Backing::File { path: std::path::Path::new("").into(), offset: 0, is_elf: false };
        let region = Region { range: PAGE..end, protection: Protection::READ_EXECUTE, shared: false, backing };
        memory.map(region, file.as_raw_fd()).unwrap();
        let (bytes, can_change) = memory.code(PAGE + 5).unwrap();
        assert_eq!((PAGE + 5 + bytes.len() as u64, can_change), (end.min(file_end), false));
        assert_eq!(memory.code(end.min(file_end)), None);
    }
}

#[test]
fn addresses_outside_the_space_are_refused() {
    let mut memory = Memory::new().unwrap();
    memory.map_anonymous(Memory::SIZE - PAGE, PAGE, Protection::ALL).unwrap();
    for address in [0, Memory::SIZE - 4, Memory::SIZE, u64::MAX - 3] {
        assert_eq!(memory.load(address, 8), None);
    }
    assert!(memory.map_anonymous(Memory::SIZE, PAGE, Protection::ALL).is_err());
    assert!(memory.map_anonymous(u64::MAX, 2, Protection::ALL).is_err());
}
