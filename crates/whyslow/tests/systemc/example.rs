//! `examples/systemc`

use crate::installed;
use crate::profiled::Folder;
use crate::tools::{repository, text_of};

#[test]
fn the_example_matches_paper_at_every_quantum() {
    let folder = Folder::new();
    let printed =
        text_of(installed(&mut folder.command(repository().join("examples/systemc/run").to_str().unwrap(), "")));
    let window = |round: u64, start: u64| (start..start + 8).map(|i| (round + i) % 64).sum::<u64>();
    let sum: u64 = (0..100).flat_map(|round| (0..249).map(move |start| window(round, start))).sum();
    assert!(printed.contains(&format!("sum {sum}\nended at ")), "{printed}");

    // The cores take turns, so no access to the SRAM waits for the bus.
    let profiles = || ["cpu0.whyslow", "cpu1.whyslow"].map(|file| folder.take(file));
    let costs = profiles();
    assert_eq!(costs[0].at("producer.c", 7, "bus_cycles"), 100 * 256 * 5);
    assert_eq!(costs[1].at("consumer.c", 12, "bus_cycles"), 100 * 249 * 8 * 5);
    for quantum in [0, 1_000_000] {
        let platform = folder.path("platform");
        assert_eq!(folder.tool(platform.to_str().unwrap(), &format!("producer.elf consumer.elf {quantum}")), printed);
        assert_eq!(profiles(), costs, "quantum {quantum}");
    }
}
