//! Notices that no core can go on, and says what each waits for.

use whyslow_engine::attached::{AccessKind, Spot};
use whyslow_profile::system::{Ending, Place, Wait};

use super::Simulation;
use super::seat::{Route, Seat, State};
use super::sharing::variable;
use crate::time::NEVER;

const MOST_FRAMES: usize = 16;

/// The call stack at a spot, innermost first.
pub fn places(seat: &mut Seat, spot: Spot) -> Vec<Place> {
    let stack = seat.core.stack(spot).into_iter().take(MOST_FRAMES);
    stack.map(|frame| Place { function: frame.function, file: frame.file, line: frame.line }).collect()
}

/// What the threads of a sleeping Linux core wait for, unless it has none.
fn system_calls(seat: &mut Seat) -> Option<Wait> {
    let mut waits = Vec::new();
    for spot in seat.core.thread_spots() {
        waits.push(Wait { what: "a system call to return".into(), stack: places(seat, spot), others: Vec::new() });
    }
    let mut waits = waits.into_iter();
    let first = waits.next()?;
    Some(Wait { others: waits.collect(), ..first })
}

impl Simulation<'_> {
    /// Whether every core that still has an event to come is polling something that no core will change.
    pub(super) fn only_spins(&mut self) -> bool {
        let (channels, queues) = (&self.description.channels, &self.queues);
        self.seats.iter_mut().zip(self.due).filter(|&(_, due)| due < NEVER).all(|(seat, _)| {
            let peek = |region: usize, address| match seat.routes[region] {
                Route::Channel(channel) => queues[channel].status(&channels[channel], address, NEVER),
                _ => None,
            };
            let may_spin = matches!(seat.state, State::Running | State::Arriving | State::Queued);
            seat.spin = if may_spin { seat.core.spins(&peek) } else { None };
            seat.spin.is_some()
        })
    }

    /// `None` unless the run has stopped early, with this core waiting.
    pub(super) fn wait_of(&mut self, index: usize, ending: Ending) -> Option<Wait> {
        let seat = &self.seats[index];
        let spin = seat.spin.filter(|_| ending == Ending::Deadlock && self.due[index] < NEVER);
        let spot = spin.map(|(spot, _)| spot).or(seat.core.spot());
        let what = match (seat.state, spin) {
            _ if ending == Ending::Finished => return None,
            (State::Blocked, _) => {
                let Route::Channel(channel) = seat.route() else { return None };
                self.at_channel(channel, seat.access().kind == AccessKind::Load)
            }
            (State::Asleep, _) if seat.is_linux => return system_calls(&mut self.seats[index]),
            (State::Asleep, _) => "an interrupt".to_owned(),
            (_, Some((_, None))) => "an interrupt or a change in its own RAM, in a loop".to_owned(),
            (_, Some((_, Some(address)))) => {
                let channel =
                    self.description.channels.iter().find(|it| !seat.is_linux && it.range().contains(&address));
                let stubs = &self.description.cores[seat.place].machine.board.stubs;
                let is_stub = !seat.is_linux && stubs.iter().any(|stub| stub.range.contains(&address));
                let polled = match channel {
                    None if is_stub => format!("the stub at {address:#x}"),
                    Some(channel) => format!("the status of {} `{}`", channel.kind(), channel.name),
                    None => format!("`{}`", variable(&mut self.seats[index], address, self.description)),
                };
                format!("{polled} to change, in a loop")
            }
            _ => return None,
        };
        let stack = spot.map_or_else(Vec::new, |spot| places(&mut self.seats[index], spot));
        Some(Wait { what, stack, others: Vec::new() })
    }

    fn at_channel(&self, channel: usize, reads: bool) -> String {
        let channel = &self.description.channels[channel];
        let (wanted, other) = if reads { ("a word from", channel.writer) } else { ("room in", Some(channel.reader)) };
        let whose = other.map_or_else(String::new, |core| {
            let has_ended = self.seats.iter().any(|seat| seat.place == core && seat.state == State::Done);
            let (role, name) = (if reads { "writer" } else { "reader" }, &self.description.cores[core].name);
            format!(", whose {role} {}", if has_ended { format!("{name} has ended") } else { format!("is {name}") })
        });
        format!("{wanted} {} `{}`{whose}", channel.kind(), channel.name)
    }
}
