//! Reads numbers of either byte order, and knows where it is.

use crate::error::{Cause, Fault, Position};

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    /// Of `rest`.
    offset: usize,
    is_big_endian: bool,
    is_unpacked: bool,
    /// It ends where the file does, so to run out is to be truncated.
    is_open_ended: bool,
}

macro_rules! read_number {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Result<$name, Fault> {
            let bytes = self.bytes(size_of::<$name>() as u64)?.try_into().expect("as many bytes as were asked for");
            Ok(if self.is_big_endian { $name::from_be_bytes(bytes) } else { $name::from_le_bytes(bytes) })
        }
    )*};
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8], is_big_endian: bool) -> Self {
        Self { rest: file, offset: 0, is_big_endian, is_unpacked: false, is_open_ended: true }
    }

    /// For what compressed records unpacked to.
    pub fn unpacked(records: &'a [u8], is_big_endian: bool) -> Self {
        Self { is_unpacked: true, ..Self::new(records, is_big_endian) }
    }

    read_number!(u16, u32, i32, u64);

    pub fn is_big_endian(&self) -> bool {
        self.is_big_endian
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn fault(&self, cause: Cause) -> Fault {
        cause.at(if self.is_unpacked { Position::UnpackedByte(self.offset) } else { Position::Byte(self.offset) })
    }

    pub fn malformed(&self, defect: String) -> Fault {
        self.fault(Cause::Malformed(defect))
    }

    #[inline]
    pub fn bytes(&mut self, length: u64) -> Result<&'a [u8], Fault> {
        let Some(bytes) = self.rest.split_off(..length as usize) else { return Err(self.shortage("a field", length)) };
        self.offset += bytes.len();
        Ok(bytes)
    }

    /// The next `length` bytes, which errors call `what`.
    #[inline]
    pub fn take(&mut self, what: &str, length: u64) -> Result<Self, Fault> {
        let start = *self;
        let rest = self.bytes(length).map_err(|_| start.shortage(what, length))?;
        Ok(Self { rest, is_open_ended: false, ..start })
    }

    /// The next `count` items of `size` bytes.
    #[inline]
    pub fn array(&mut self, what: &str, count: u64, size: u64) -> Result<Self, Fault> {
        self.take(what, count.saturating_mul(size))
    }

    /// Reads an offset and a size, and gives that part of `file`.
    pub fn section(&mut self, what: &str, mut file: Self) -> Result<Self, Fault> {
        let (offset, size) = (self.u64()?, self.u64()?);
        file.bytes(offset.min(file.rest.len() as u64))?;
        file.take(what, size)
    }

    /// The same, `distance` bytes on.
    #[inline]
    pub fn after(mut self, distance: u64) -> Result<Self, Fault> {
        self.bytes(distance).map(|_| self)
    }

    /// What comes before the next NUL.
    pub fn name(&self) -> &'a [u8] {
        &self.rest[..memchr::memchr(0, self.rest).unwrap_or(self.rest.len())]
    }

    /// A name with its padded length before it.
    pub fn string(&mut self) -> Result<String, Fault> {
        let length = self.u32()?;
        Ok(String::from_utf8_lossy(self.take("a string", length.into())?.name()).into_owned())
    }

    /// The rest, as 64-bit numbers.
    pub fn numbers(self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + use<'a> {
        let read = if self.is_big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        self.rest.as_chunks().0.iter().map(move |&bytes| read(bytes))
    }

    #[cold]
    fn shortage(&self, what: &str, length: u64) -> Fault {
        let defect = format!("{what} needs {length} bytes, but {} are left", self.rest.len());
        self.fault(match self.is_open_ended {
            true => Cause::Truncated(defect),
            false => Cause::Malformed(defect + " of what holds it"),
        })
    }
}
