//! Perfetto's trace format: a stream of protobuf packets. Stacks become nested slices on threads.

use std::io::{self, Write};

use prost::Message;
use whyslow_profile::{Profile, StringId, Track};

use crate::layout::{Frames, Lane, Layout, title};

/// A trace is these, one after another.
#[derive(Message)]
struct Trace {
    #[prost(message, optional, tag = "1")]
    packet: Option<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<Event>,
    #[prost(message, optional, tag = "12")]
    interned_data: Option<Interned>,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<Descriptor>,
}

const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

#[derive(Message)]
struct Descriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    parent_uuid: u64,
    #[prost(message, optional, tag = "8")]
    counter: Option<()>,
    #[prost(string, tag = "14")]
    description: String,
}

#[derive(Message)]
struct Process {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(string, tag = "6")]
    process_name: String,
    #[prost(string, repeated, tag = "8")]
    process_labels: Vec<String>,
}

#[derive(Message)]
struct Thread {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(int32, tag = "2")]
    tid: i32,
    #[prost(string, tag = "5")]
    thread_name: String,
}

#[derive(Message)]
struct Event {
    #[prost(uint64, optional, tag = "3")]
    category_iid: Option<u64>,
    #[prost(message, optional, tag = "4")]
    debug_annotation: Option<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "10")]
    name_iid: u64,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(int64, optional, tag = "30")]
    counter_value: Option<i64>,
}

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const COUNTER: i32 = 4;

#[derive(Message)]
struct Annotation {
    #[prost(uint64, tag = "1")]
    name_iid: u64,
    #[prost(uint64, optional, tag = "3")]
    uint_value: Option<u64>,
}

#[derive(Message)]
struct Interned {
    #[prost(message, repeated, tag = "1")]
    event_categories: Vec<Name>,
    #[prost(message, repeated, tag = "2")]
    event_names: Vec<Name>,
    #[prost(message, repeated, tag = "3")]
    debug_annotation_names: Vec<Name>,
}

#[derive(Message)]
struct Name {
    #[prost(uint64, tag = "1")]
    iid: u64,
    #[prost(string, tag = "2")]
    name: String,
}

const PROCESS: i32 = 1;
const PROCESS_TRACK: u64 = 1;
const METRIC_NAME: u64 = 1;

/// Ids count from 1.
fn iid(string: StringId) -> u64 {
    string.index() as u64 + 1
}

struct Writer<'a> {
    profile: &'a Profile,
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
}

/// Writes a trace for ui.perfetto.dev. Each slice is a function, with its module for a category and its total cost
/// for an argument.
pub fn write_perfetto(profile: &Profile, metric: usize, out: &mut dyn Write) -> io::Result<()> {
    let layout = Layout::new(profile, metric);
    let mut writer = Writer { profile, out, buffer: Vec::new() };
    let process = Process { pid: PROCESS, process_name: title(profile), process_labels: vec![layout.legend] };
    let descriptor = Descriptor { uuid: PROCESS_TRACK, process: Some(process), ..Descriptor::default() };
    writer.packet(Packet { track_descriptor: Some(descriptor), ..Packet::default() })?;
    writer.names(metric)?;
    let mut uuids = PROCESS_TRACK + 1..;
    for (lane, uuid) in layout.lanes.iter().zip(&mut uuids) {
        writer.lane(uuid, lane, &layout.frames)?;
    }
    layout.tracks.iter().zip(uuids).try_for_each(|(track, uuid)| writer.track(uuid, track))
}

/// Whether a file begins as [`write_perfetto`]'s do, with the packet of the process.
pub(crate) fn is_export(mut head: &[u8]) -> bool {
    let first = head.split_off_first().and_then(|_| Packet::decode_length_delimited(head).ok());
    first.and_then(|packet| packet.track_descriptor?.process).is_some()
}

impl Writer<'_> {
    fn packet(&mut self, packet: Packet) -> io::Result<()> {
        self.buffer.clear();
        Trace { packet: Some(Packet { trusted_packet_sequence_id: 1, ..packet }) }.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    fn event(&mut self, time: u64, event: Event) -> io::Result<()> {
        let timestamp = Some(time.min(i64::MAX as u64));
        self.packet(Packet { timestamp, track_event: Some(event), sequence_flags: NEEDS_STATE, ..Packet::default() })
    }

    fn names(&mut self, metric: usize) -> io::Result<()> {
        let profile = self.profile;
        let names = |mut ids: Vec<StringId>| {
            ids.sort_unstable();
            ids.dedup();
            ids.into_iter().map(|id| Name { iid: iid(id), name: profile.string(id).to_owned() }).collect()
        };
        let interned = Interned {
            event_categories: names(profile.functions().map(|(_, function)| function.module).collect()),
            event_names: names(profile.functions().map(|(_, function)| function.name).collect()),
            debug_annotation_names: vec![Name { iid: METRIC_NAME, name: profile.metrics()[metric].name.clone() }],
        };
        self.packet(Packet { interned_data: Some(interned), sequence_flags: STATE_CLEARED, ..Packet::default() })
    }

    fn lane(&mut self, track_uuid: u64, lane: &Lane, frames: &Frames) -> io::Result<()> {
        let thread = Thread { pid: PROCESS, tid: track_uuid as i32, thread_name: lane.name.clone() };
        let descriptor = Descriptor { uuid: track_uuid, thread: Some(thread), ..Descriptor::default() };
        self.packet(Packet { track_descriptor: Some(descriptor), ..Packet::default() })?;
        // The open slices' frames, each with the lane's cost before it began.
        let mut open: Vec<(u32, u64)> = Vec::new();
        let (mut spent, mut now, mut entered) = (0, 0, Vec::new());
        for piece in lane.pieces.iter().map(Some).chain([None]) {
            let leaf = piece.map(|piece| frames.of_node[piece.node.index()]);
            let continued = leaf.filter(|_| piece.is_some_and(|piece| piece.start == now));
            let has_ended = |(frame, _): &mut (u32, u64)| {
                continued.is_none_or(|leaf| !frames.list[*frame as usize].subtree.contains(&leaf))
            };
            while let Some((_, before)) = open.pop_if(has_ended) {
                let cost = Annotation { name_iid: METRIC_NAME, uint_value: Some(spent - before) };
                self.event(
                    now,
                    Event { kind: SLICE_END, track_uuid, debug_annotation: Some(cost), ..Event::default() },
                )?;
            }
            let Some(piece) = piece else { break };
            let stack = std::iter::successors(leaf, |&frame| frames.list[frame as usize].parent);
            entered.extend(stack.take_while(|&frame| open.last().is_none_or(|&(top, _)| top != frame)));
            for frame in entered.drain(..).rev() {
                let function = self.profile.function(frames.list[frame as usize].function);
                let (name_iid, category_iid) = (iid(function.name), Some(iid(function.module)));
                self.event(
                    piece.start,
                    Event { kind: SLICE_BEGIN, track_uuid, name_iid, category_iid, ..Event::default() },
                )?;
                open.push((frame, spent));
            }
            (spent, now) = (spent + piece.cost, piece.end);
        }
        Ok(())
    }

    fn track(&mut self, track_uuid: u64, track: &Track) -> io::Result<()> {
        let descriptor = Descriptor {
            uuid: track_uuid,
            parent_uuid: PROCESS_TRACK,
            name: track.name.clone(),
            description: track.description.clone(),
            counter: Some(()),
            ..Descriptor::default()
        };
        self.packet(Packet { track_descriptor: Some(descriptor), ..Packet::default() })?;
        // A value is drawn from its time on, so a count of events goes at the start of its interval.
        let times = track.accumulates.then_some(0).into_iter().chain(track.points.iter().map(|&(time, _)| time));
        let values = track.points.iter().map(|&(_, value)| value).chain([0]);
        times.zip(values).try_for_each(|(time, value)| {
            let counter_value = Some(value.try_into().unwrap_or(i64::MAX));
            self.event(time, Event { kind: COUNTER, track_uuid, counter_value, ..Event::default() })
        })
    }
}
