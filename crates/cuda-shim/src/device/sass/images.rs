//! The code that the program has given to the driver.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard};

use whyslow_cuda::driver::Handle;
use whyslow_cuda::fatbin;
use whyslow_sass::Cubin;

use crate::registry::Wrapper;

const ELF: [u8; 4] = *b"\x7fELF";

/// A fatbin, a cubin or PTX.
pub struct Image(Cow<'static, [u8]>);

pub enum Code {
    Machine(Vec<u8>),
    /// The driver assembles it.
    Ptx(String),
}

impl Image {
    /// # Safety
    /// The driver must accept what `start` points at.
    pub unsafe fn from_memory(start: *const u8) -> Image {
        // SAFETY: Each kind begins with four bytes that tell it, and gives its own length.
        unsafe {
            let magic = start.cast::<[u8; 4]>().read();
            if let Some(fatbin) = Wrapper::fatbin_of(start) {
                let Image(bytes) = Image::borrowed(fatbin, fatbin.cast::<[u8; 4]>().read());
                // Libraries hold gigabytes of these, and unload them before they are closed.
                let is_in_a_file = libc::dladdr(fatbin.cast(), MaybeUninit::uninit().as_mut_ptr()) != 0;
                return Image(if is_in_a_file { bytes } else { bytes.into_owned().into() });
            }
            Image(Image::borrowed(start, magic).0.into_owned().into())
        }
    }

    /// # Safety
    /// As above, and the memory must outlive the result.
    unsafe fn borrowed(start: *const u8, magic: [u8; 4]) -> Image {
        // SAFETY: The caller vouches for a whole image, and its header or final zero says how long that is.
        unsafe {
            let length = match magic {
                ELF => Cubin::size(&*start.cast()),
                fatbin::MAGIC => fatbin::size(slice::from_raw_parts(start, fatbin::HEADER_BYTES)).unwrap_or(0),
                _ => CStr::from_ptr(start.cast()).count_bytes(),
            };
            Image(slice::from_raw_parts(start, length).into())
        }
    }

    /// # Safety
    /// `path` must be a C string.
    pub unsafe fn from_file(path: *const c_char) -> Image {
        // SAFETY: The caller vouches that it is a C string.
        let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
        Image(std::fs::read(path).unwrap_or_default().into())
    }

    pub fn hash(&self) -> u64 {
        whyslow_gpu::hash(&self.0)
    }

    /// What the driver would run on a device of this architecture.
    pub fn code(&self, architecture: u32) -> Result<Code, String> {
        match self.0.first_chunk() {
            None => Err("its module could not be read".to_owned()),
            Some(&ELF) => Ok(Code::Machine(self.0.to_vec())),
            Some(&fatbin::MAGIC) => match fatbin::cubin(&self.0, architecture)? {
                Some(cubin) => Ok(Code::Machine(cubin)),
                None => {
                    let ptx = fatbin::choose(&fatbin::ptx_entries(&self.0)?, architecture);
                    Ok(Code::Ptx(ptx.ok_or(format!("its module has no code for sm_{architecture}"))?.text()?))
                }
            },
            Some(_) => Ok(Code::Ptx(String::from_utf8_lossy(&self.0).into_owned())),
        }
    }
}

/// By the handle of a module, a library or a library's kernel.
pub struct Images(BTreeMap<Handle, Arc<Image>>);

pub fn images() -> MutexGuard<'static, Images> {
    static IMAGES: Mutex<Images> = Mutex::new(Images(BTreeMap::new()));
    IMAGES.lock().unwrap()
}

impl Images {
    pub fn add(&mut self, handle: Handle, image: Image) {
        self.0.insert(handle, Arc::new(image));
    }

    pub fn add_alias(&mut self, part: Handle, library: Handle) {
        if let Some(image) = self.get(library) {
            self.0.insert(part, image);
        }
    }

    pub fn remove(&mut self, handle: Handle) {
        if let Some(image) = self.0.remove(&handle) {
            self.0.retain(|_, other| !Arc::ptr_eq(other, &image));
        }
    }

    pub fn get(&self, handle: Handle) -> Option<Arc<Image>> {
        self.0.get(&handle).cloned()
    }
}
