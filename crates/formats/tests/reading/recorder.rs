//! Writes the perf.data of machines and hardware that the tests do not have.

pub const IP_TID_TIME: u64 = 0b111;
pub const READ: u64 = 1 << 4;
pub const CALLCHAIN: u64 = 1 << 5;
pub const ID: u64 = 1 << 6;
pub const BRANCH_STACK: u64 = 1 << 11;

pub const KERNEL: u16 = 1;
pub const USER: u16 = 2;

#[derive(Clone, Copy, Default)]
pub struct Event {
    /// Of a hardware event.
    pub config: u64,
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_type: u64,
}

/// Event `n` has the id `n + 1`. Records other than samples end in a thread and a time.
#[derive(Default)]
pub struct Recorder {
    pub is_big_endian: bool,
    pub events: Vec<Event>,
    pub records: Vec<u8>,
}

impl Recorder {
    /// Numbers, each with its size in bytes.
    fn pack(&self, fields: &[(u64, usize)]) -> Vec<u8> {
        let bytes = |&(value, size): &(u64, usize)| match self.is_big_endian {
            true => value.to_be_bytes()[8 - size..].to_vec(),
            false => value.to_le_bytes()[..size].to_vec(),
        };
        fields.iter().flat_map(bytes).collect()
    }

    pub fn words(&self, words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.pack(&[(word, 8)])).collect()
    }

    fn framed(&self, kind: u64, misc: u16, body: &[u8]) -> Vec<u8> {
        [&self.pack(&[(kind, 4), (misc.into(), 2), (body.len() as u64 + 8, 2)]), body].concat()
    }

    pub fn record(&mut self, kind: u64, misc: u16, body: &[u8]) {
        self.records.extend(self.framed(kind, misc, body));
    }

    fn side_band(&mut self, kind: u64, misc: u16, time: u64, fields: &[(u64, usize)], name: &str) {
        let mut body = [&self.pack(fields), name.as_bytes()].concat();
        body.resize((body.len() + usize::from(!name.is_empty())).next_multiple_of(8), 0);
        body.extend(self.words(&[0, time]));
        body.extend(self.words(&[1]).iter().filter(|_| self.events[0].sample_type & ID != 0));
        self.record(kind, misc, &body);
    }

    pub fn map(&mut self, time: u64, process: u64, start: u64, length: u64, path: &str) {
        self.side_band(1, USER, time, &[(process, 4), (process, 4), (start, 8), (length, 8), (0, 8)], path);
    }

    pub fn exec(&mut self, time: u64, process: u64, name: &str) {
        self.side_band(3, 1 << 13, time, &[(process, 4), (process, 4)], name);
    }

    pub fn fork(&mut self, time: u64, parent: u64, child: u64) {
        self.side_band(7, 0, time, &[(child, 4), (parent, 4), (child, 4), (parent, 4), (time, 8)], "");
    }

    pub fn sample(&mut self, time: u64, process: u64, mode: u16, ip: u64, rest: &[u64]) {
        let body = [self.pack(&[(ip, 8), (process, 4), (process, 4), (time, 8)]), self.words(rest)].concat();
        self.record(9, mode, &body);
    }

    /// Moves the records so far into two compressed ones, which split one of them.
    pub fn compress(&mut self) {
        let packed = zstd::encode_all(std::mem::take(&mut self.records).as_slice(), 1).unwrap();
        let (first, second) = packed.split_at(packed.len() / 2);
        self.record(81, 0, first);
        self.record(83, 0, &[&self.words(&[second.len() as u64]), second, &[0; 3]].concat());
    }

    fn attr(&self, event: &Event) -> Vec<u8> {
        let sample_id_all = if self.is_big_endian { 1 << (63 - 18) } else { 1 << 18 };
        let Event { config, period, sample_type, read_format, branch_type } = *event;
        let words = [config, period, sample_type, read_format, sample_id_all, 0, 0, 0, branch_type];
        [self.pack(&[(0, 4), (80, 4)]), self.words(&words)].concat()
    }

    pub fn piped(&self) -> Vec<u8> {
        let attr = |(id, event)| self.framed(64, 0, &[self.attr(event), self.words(&[id])].concat());
        let attrs: Vec<_> = (1..).zip(&self.events).flat_map(attr).collect();
        [self.words(&[u64::from_le_bytes(*b"PERFILE2"), 16]), attrs, self.records.clone()].concat()
    }

    pub fn file(&self) -> Vec<u8> {
        let (count, length) = (self.events.len() as u64, self.records.len() as u64);
        let (ids, attrs, data) = (104, 104 + 8 * count, 104 + 104 * count);
        let has_host = 1 << 3;
        let magic = u64::from_le_bytes(*b"PERFILE2");
        let mut file = self.words(&[magic, 104, 96, attrs, 96 * count, data, length, 0, 0, has_host, 0, 0, 0]);
        file.extend(self.words(&Vec::from_iter(1..=count)));
        for (index, event) in (0..).zip(&self.events) {
            file.extend([self.attr(event), self.words(&[ids + 8 * index, 8])].concat());
        }
        [file, self.records.clone(), self.words(&[data + length + 16, 8]), self.pack(&[(4, 4)]), b"box\0".into()]
            .concat()
    }
}
