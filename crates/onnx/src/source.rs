//! Where a model's bytes live.
//!
//! A file may stay outside WebAssembly memory, which never shrinks. The readers therefore note where weights lie,
//! and each is read only when it is needed.

use std::fmt;
use std::rc::Rc;

/// A file that can be read at any offset.
pub trait Source {
    fn size(&self) -> u64;
    /// Fills `into` from `offset`. Callers check the bounds.
    fn read(&self, offset: u64, into: &mut [u8]);
    /// A source that serves this range, at the same offsets, and lets the rest be freed.
    fn narrowed(&self, _offset: u64, _size: u64) -> Option<Rc<dyn Source>> {
        None
    }
}

impl Source for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, into: &mut [u8]) {
        into.copy_from_slice(&self[offset as usize..][..into.len()]);
    }
}

/// A range of a source, known to lie within it.
#[derive(Clone)]
pub struct Bytes {
    source: Rc<dyn Source>,
    offset: u64,
    size: u64,
}

impl Bytes {
    /// `None` when the range runs past the end of the source.
    pub fn range(source: &Rc<dyn Source>, offset: u64, size: u64) -> Option<Bytes> {
        (offset.checked_add(size)? <= source.size()).then(|| Bytes { source: source.clone(), offset, size })
    }

    /// The same bytes, holding on to as little else of the source as it allows.
    pub fn detached(&self) -> Bytes {
        let source = self.source.narrowed(self.offset, self.size).unwrap_or_else(|| self.source.clone());
        Bytes { source, ..*self }
    }
}

impl Source for Bytes {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, into: &mut [u8]) {
        self.source.read(self.offset + offset, into);
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Bytes {
        Bytes { offset: 0, size: bytes.size(), source: Rc::new(bytes) }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.size)
    }
}

const PAGE: u64 = 16 << 10;
/// FlatBuffers tables share their layouts with tables far away, so one page would be reloaded all the time.
const PAGES: usize = 16;

/// Keeps a few pages of a source, because each `read` of one crosses into JavaScript.
pub(crate) struct Paged {
    pub source: Rc<dyn Source>,
    pub size: u64,
    /// Offset and contents, the most recently used first.
    pages: Vec<(u64, Vec<u8>)>,
}

impl Paged {
    pub fn new(source: Rc<dyn Source>) -> Paged {
        Paged { size: source.size(), source, pages: Vec::new() }
    }

    /// The bytes from `offset`, which is within the source, to the end of its page.
    pub fn at(&mut self, offset: u64) -> &[u8] {
        let start = offset - offset % PAGE;
        if self.pages.first().is_none_or(|page| page.0 != start) {
            self.bring_to_front(start);
        }
        &self.pages[0].1[(offset - start) as usize..]
    }

    fn bring_to_front(&mut self, start: u64) {
        let page = match self.pages.iter().position(|page| page.0 == start) {
            Some(index) => self.pages.remove(index),
            None => {
                self.pages.truncate(PAGES - 1);
                let mut contents = vec![0; PAGE.min(self.size - start) as usize];
                self.source.read(start, &mut contents);
                (start, contents)
            }
        };
        self.pages.insert(0, page);
    }

    /// Fills `into` from `offset`. Callers check the bounds.
    pub fn read(&mut self, offset: u64, into: &mut [u8]) {
        let mut done = 0;
        while done < into.len() {
            let page = self.at(offset + done as u64);
            let count = page.len().min(into.len() - done);
            into[done..done + count].copy_from_slice(&page[..count]);
            done += count;
        }
    }
}
