//! The caches, TLBs and prefetcher, against their twin and on patterns with known answers.

use fastrand::Rng;

use super::twin::Twin;
use crate::description::{Cache, Machine, Prefetcher, Replacement, Tlb, WritePolicy};
use crate::runtime::batch::SPAN;
use crate::runtime::{BatchModel, MemoryModel, Misses, Record, Served};

fn random_cache(rng: &mut Rng, line: u32, max_set_bits: u32) -> Cache {
    let replacement = [Replacement::Lru, Replacement::Plru, Replacement::Fifo, Replacement::Random][rng.usize(..4)];
    let ways =
        if replacement == Replacement::Plru { 1 << rng.u32(..4) } else { rng.choice([1, 2, 3, 5, 8, 12, 64]).unwrap() };
    Cache {
        size: u64::from(line * ways) << rng.u32(..=max_set_bits),
        ways,
        line,
        replacement,
        write: if rng.u8(..4) == 0 { WritePolicy::Through } else { WritePolicy::Back },
        miss_penalty: rng.u32(1..20),
        writeback_penalty: rng.u32(..2) * rng.u32(1..20),
    }
}

fn random_tlb(rng: &mut Rng, ways: Option<u32>) -> Tlb {
    let entries = ways.map_or(rng.u32(1..10), |ways| ways << rng.u32(..5));
    Tlb { entries, miss_penalty: rng.u32(1..50), second_chance: rng.bool(), ways }
}

fn random_prefetcher(rng: &mut Rng) -> Prefetcher {
    Prefetcher { streams: 2 << rng.u32(..8), max_gap: rng.u32(..=8), fills_l1d: false }
}

/// Half of them have none of the keys of large cores.
fn random_machine(rng: &mut Rng, [small, large]: &[Machine; 2]) -> Machine {
    let (line, is_large) = (16 << rng.u32(..5), rng.bool());
    let cache = |rng: &mut Rng| (rng.u8(..5) > 0).then(|| random_cache(rng, line, 3));
    let tlb = |rng: &mut Rng| {
        let ways = rng.choice([1, 2, 3, 8, 64]).filter(|_| is_large && rng.bool());
        (rng.u8(..3) > 0).then(|| random_tlb(rng, ways))
    };
    let mut machine = if is_large && rng.bool() { large.clone() } else { small.clone() };
    (machine.l1i, machine.l1d, machine.itlb, machine.dtlb) = (cache(rng), cache(rng), tlb(rng), tlb(rng));
    let levels = if machine.l1i.or(machine.l1d).is_some() { rng.u8(..3) } else { 0 };
    machine.outer = (0..levels).map(|_| random_cache(rng, line, 6)).collect();
    machine.l2tlb = tlb(rng).filter(|tlb| tlb.ways.is_some());
    machine.prefetcher = (is_large && rng.bool()).then(|| random_prefetcher(rng));
    machine
}

/// One of the kind that the vector passes model.
fn random_lru_machine(rng: &mut Rng, large: &Machine) -> Machine {
    let line = rng.choice([64, 64, 64, 128, 256]).unwrap();
    let ways = |rng: &mut Rng| rng.choice([1, 2, 4, 8, 8, 9, 12, 16]).unwrap();
    let cache = |rng: &mut Rng| {
        let ways = ways(rng);
        let size = u64::from(line * ways) << rng.choice([0, 1, 3, 6, 6, 7]).unwrap();
        Cache { size, ways, line, miss_penalty: rng.u32(1..90), ..large.l1d.unwrap() }
    };
    let tlb = |rng: &mut Rng| {
        let ways = ways(rng);
        random_tlb(rng, Some(ways))
    };
    let mut machine = large.clone();
    (machine.l1i, machine.l1d) = (Some(cache(rng)), Some(cache(rng)));
    machine.outer = (0..rng.u8(..3)).map(|_| cache(rng)).collect();
    (machine.itlb, machine.dtlb) = (rng.u8(..5) > 0).then(|| (tlb(rng), tlb(rng))).unzip();
    machine.l2tlb = rng.bool().then(|| tlb(rng));
    machine.prefetcher = (rng.u8(..4) > 0).then(|| random_prefetcher(rng));
    machine
}

/// Addresses and kinds. A few cursors stay put, stride or jump, up to `spread` bytes past one of the `regions`.
fn random_accesses(rng: &mut Rng, regions: &[u64], spread: u64, count: usize) -> Vec<(u64, u64)> {
    let mut cursors = [(regions[0], 0); 12];
    let access = |_| {
        let index = rng.usize(..cursors.len());
        let (address, stride) = &mut cursors[index];
        if rng.u8(..12) == 0 {
            *address = regions[rng.usize(..regions.len())].wrapping_add(rng.u64(..spread));
            *stride = rng.choice([0, 0, 0, 8, 64, -64, 96, 1000, -2048]).unwrap();
        }
        *address = address.wrapping_add_signed(*stride);
        (*address, if index < 3 { rng.u64(1..3) } else { rng.u64(..2) })
    };
    (0..count).map(access).collect()
}

fn load(name: &str, overrides: &[&str]) -> Machine {
    Machine::load(name, &overrides.iter().map(|&text| text.to_owned()).collect::<Vec<_>>()).unwrap()
}

#[test]
fn filtered_accesses_cost_what_the_slow_twin_says() {
    let (mut skipped, mut missed, mut prefetched) = (0, 0, 0);
    let bases = [load("rocket", &[]), load("zen3", &[])];
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let machine = random_machine(&mut rng, &bases);
        let (mut model, mut twin) = (MemoryModel::new(&machine, true).unwrap(), Twin::new(&machine));
        let region = [0, 0x8000_0000, (1 << 38) - (1 << 16)][rng.usize(..3)];
        for (step, (address, kind)) in random_accesses(&mut rng, &[region], 1 << 16, 2000).into_iter().enumerate() {
            let address = address % (1 << 38);
            let (map, threshold) = match kind {
                Record::FETCH => (model.fetch_map(), model.fetch_threshold()),
                Record::STORE => (model.data_map(), model.store_threshold()),
                _ => (model.data_map(), model.load_threshold()),
            };
            let (mut misses, mut expected, mut served) = (Misses::default(), Misses::default(), Served::HIT);
            // SAFETY: the map covers every address below `1 << 38`.
            if map.is_some_and(|map| unsafe { *map.add((address >> model.line_shift()) as usize) } >= threshold) {
                skipped += 1;
            } else {
                served = model.serve(address, kind, &mut misses);
            }
            let expected_served = twin.access(address, kind, &mut expected);
            assert_eq!((misses, served), (expected, expected_served), "seed {seed}, step {step}");
            missed += misses.first_level;
            prefetched += u32::from(served.prefetched);
        }
    }
    assert!(skipped > 50_000 && missed > 100_000 && prefetched > 1000, "{skipped}, {missed}, {prefetched}");
}

#[test]
fn batches_of_any_size_on_any_unit_cost_what_the_slow_twin_says() {
    let bases = [load("rocket", &[]), load("zen3", &[])];
    let shipped = [load("zen3", &[]), load("skylake", &[])];
    let units = BatchModel::all_behind_first_level(&shipped[0]).count();
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (machine, methods) = match seed {
            0..4 => (shipped[seed as usize % 2].clone(), units..=units),
            4..80 => (random_lru_machine(&mut rng, &bases[1]), units..=units),
            _ => (random_machine(&mut rng, &bases), 1..=units),
        };
        let only_misses = seed % 5 > 0 && machine.l1d.and(machine.l1i).is_some();
        let mut models: Vec<_> = BatchModel::all_behind_first_level(&machine).collect();
        assert!(methods.contains(&models.len()), "seed {seed}");
        if !only_misses {
            models = vec![BatchModel::new(&machine)];
        }
        let regions = [0, 1 << rng.u32(20..40), rng.u64(..), u64::MAX - 5000];
        let spread = 1 << rng.u32(12..24);
        let accesses = random_accesses(&mut rng, &regions, spread, 8000);
        let site_of: Vec<usize> = accesses.iter().map(|_| rng.usize(..16).saturating_sub(8)).collect();
        let (mut twin, mut expected) = (Twin::new(&machine), [Misses::default(); 8]);
        twin.only_misses = only_misses;
        let serve = |(&(address, kind), &site): (_, &usize)| twin.access(address % SPAN, kind, &mut expected[site]);
        let served: Vec<Served> = accesses.iter().zip(&site_of).map(serve).collect();

        for (method, model) in models.into_iter().enumerate() {
            let (mut model, mut sites) = (model.unwrap(), [Misses::default(); 8]);
            let first_site = sites.as_mut_ptr();
            let record =
                |(&(address, kind), &site)| Record { address, site: first_site.wrapping_add(site) as u64 + kind };
            let records: Vec<Record> = accesses.iter().zip(&site_of).map(record).collect();
            let mut done = 0;
            while done < records.len() {
                let longest = rng.choice([3, 70, 70, 70, 500, 500, 6000]).unwrap();
                let batch = done..records.len().min(done + rng.usize(..longest));
                done = batch.end;
                let (records, served) = (&records[batch.clone()], &served[batch]);
                if rng.u8(..4) == 0 {
                    // SAFETY: the sites outlive the model's use of them, and nothing else uses them meanwhile.
                    let got: Vec<Served> = records.iter().map(|&record| unsafe { model.access(record) }).collect();
                    assert_eq!(got, served, "seed {seed}, method {method}");
                } else {
                    let stalls: u64 = served.iter().map(|served| u64::from(served.stall)).sum();
                    // SAFETY: the sites outlive this call, and nothing else uses them meanwhile.
                    assert_eq!(unsafe { model.drain(records) }, stalls, "seed {seed}, method {method}");
                }
            }
            assert_eq!(sites, expected, "seed {seed}, method {method}");
        }
    }
}

fn misses_of(machine: &Machine, kind: u64, addresses: impl Iterator<Item = u64>) -> Misses {
    let mut misses = Misses::default();
    let site = &raw mut misses as u64 + kind;
    let records: Vec<Record> = addresses.map(|address| Record { address, site }).collect();
    // SAFETY: the site outlives the call.
    unsafe { BatchModel::new(machine).unwrap().drain(&records) };
    misses
}

#[test]
fn the_prefetcher_hides_memory_from_streams_and_leaves_the_first_level_alone() {
    const LINES: u64 = 4096;
    let (with, without) = (load("zen3", &[]), load("zen3", &["prefetcher=absent"]));
    let last_level_misses = |address: &dyn Fn(u64) -> u64| {
        let [with, without] =
            [&with, &without].map(|machine| misses_of(machine, Record::LOAD, (0..LINES).map(address)));
        assert_eq!((with.first_level, without.first_level, without.last_level), (LINES, LINES, LINES));
        with.last_level
    };
    // Two misses give the first step.
    for stride in [64, -64, 96, -200, 1024, 2048] {
        assert_eq!(last_level_misses(&|index| ((1 << 30) + index as i64 * stride) as u64), 2, "stride {stride}");
    }
    assert_eq!(last_level_misses(&|index| (1 << 30) + (index % 4) * (1 << 20) + index / 4 * 64), 4 * 2);
    assert_eq!(last_level_misses(&|index| (1 << 30) + index * 4096), LINES);
    assert!(last_level_misses(&|index| (1 << 30) + index * index % 1_000_003 * 4160) > LINES * 99 / 100);
}

#[test]
fn a_prefetcher_that_fills_the_first_level_spares_data_the_second() {
    let cycles = |fills: bool, kind| {
        let fills = format!("prefetcher.fills_l1d={fills}");
        let machine = load("zen3", &[&fills, "out_of_order.window=1", "dtlb=absent", "memory.bytes_per_cycle=64"]);
        misses_of(&machine, kind, (0..1000).map(|line| (1 << 30) + line * 64)).cycles
    };
    // After the first two, a line takes a cycle on the bus in place of the second level's eight.
    assert_eq!(cycles(false, Record::LOAD) - cycles(true, Record::LOAD), 998 * 7);
    assert_eq!(cycles(false, Record::FETCH), cycles(true, Record::FETCH));
}

#[test]
fn only_pages_beyond_the_second_tlb_are_walked_again() {
    let machine = load("zen3", &["l2tlb.entries=512", "l2tlb.ways=8"]);
    let walks = |pages: u64| misses_of(&machine, Record::LOAD, (0..3 * pages).map(|index| index % pages * 4096)).tlb;
    assert_eq!([walks(512), walks(1024)], [512, 3 * 1024]);
}

#[test]
fn a_window_hides_part_of_a_load_and_nearly_all_of_a_store() {
    let sizes = ["out_of_order.window=120", "out_of_order.dispatch_width=4", "out_of_order.outstanding_misses=10"];
    let times = ["l1d.miss_penalty=10", "l1i.miss_penalty=10", "l2.miss_penalty=30", "memory.latency=160"];
    let machine = load("zen3", &[&sizes[..], &times, &["dtlb=absent", "itlb=absent", "l2tlb=absent"]].concat());
    let stalls = [Record::FETCH, Record::LOAD, Record::STORE].map(|kind| misses_of(&machine, kind, 4096..4097).cycles);
    assert_eq!(stalls, [200, 200 - 120 / 4, 200 / 10]);
}

#[test]
fn wild_addresses_cost_nothing() {
    let mut model = MemoryModel::new(&Machine::load("rocket", &[]).unwrap(), true).unwrap();
    let mut misses = Misses::default();
    for address in [1 << 38, 1 << 63, u64::MAX] {
        assert_eq!(model.data(address, true, &mut misses) + model.fetch(address, &mut misses), 0);
    }
    assert_eq!(misses, Misses::default());
}

#[test]
fn only_paged_programs_miss_the_tlb() {
    for paged in [false, true] {
        let mut model = MemoryModel::new(&Machine::load("rocket", &[]).unwrap(), paged).unwrap();
        let mut misses = Misses::default();
        model.data(0x1000, false, &mut misses);
        assert_eq!((misses.first_level, misses.tlb), (1, paged.into()));
    }
}
