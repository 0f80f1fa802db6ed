//! Threads that share a lock, a channel and a condition, one of which panics.

use std::collections::HashMap;
use std::sync::{Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{panic, thread};

#[inline(never)]
fn collatz_steps(limit: u64) -> u64 {
    let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    (1..limit).map(|start| std::iter::successors(Some(start), next).count() as u64).sum()
}

fn main() {
    let (table, barrier) = (Mutex::new(HashMap::new()), Barrier::new(4));
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for worker in 1..=4 {
            let (table, barrier, sender) = (&table, &barrier, sender.clone());
            scope.spawn(move || {
                barrier.wait();
                let steps = collatz_steps(2000 * worker);
                thread::sleep(Duration::from_millis(worker));
                table.lock().unwrap().insert(worker, steps);
                sender.send(steps).unwrap();
            });
        }
    });
    panic::set_hook(Box::new(|_| {}));
    let panicked = thread::spawn(|| panic!()).join().is_err();
    println!("{} {} {panicked}", receiver.try_iter().sum::<u64>(), table.lock().unwrap()[&3]);
    std::process::exit(4);
}
