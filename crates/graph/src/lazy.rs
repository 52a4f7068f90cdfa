//! Large constants that are read from the model's file, or computed from such, only when a backend takes them.
//!
//! WebAssembly's memory never shrinks and ends at 4 GiB. So each weight passes through it alone, on its way to being
//! packed or uploaded.

use crate::{Buffer, Compact, DType, Prim, Result, Tensor, reference};
use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::rc::{Rc, Weak};

/// A smaller constant is read at once.
pub const MIN_LAZY_BYTES: usize = 32 << 10;
/// Nothing is remembered between reads of a lazy constant, so this bounds the repeated work, and the recursion.
const MAX_STEPS: usize = 8;
const COMPARED_BYTES: usize = 16 << 10;

/// Fills a slice from an offset in a constant's bytes.
pub type Reader = dyn Fn(usize, &mut [u8]);

enum Source {
    File(Box<Reader>),
    Node(Prim, Vec<Tensor>),
    Compact(Compact),
}

pub(crate) struct Lazy {
    pub length: usize,
    /// Equal for constants that come about in the same way.
    pub digest: u64,
    steps: usize,
    /// Given up once the constant is `pinned`, which frees its part of the file.
    source: RefCell<Option<Source>>,
    pinned: OnceCell<Tensor>,
}

thread_local!(static PENDING: RefCell<Vec<Weak<Lazy>>> = RefCell::default());

/// Pins every lazy constant that is still alive. After loading, a model must not depend on its file.
pub fn pin_lazy_constants() -> Result<()> {
    // The latest first, since those free what they were computed from.
    PENDING.take().iter().rev().filter_map(Weak::upgrade).try_for_each(|lazy| lazy.pin().map(drop))
}

impl Lazy {
    fn new(length: usize, digest: u64, steps: usize, source: Source) -> Rc<Lazy> {
        let lazy = Rc::new(Lazy { length, digest, steps, source: Some(source).into(), pinned: OnceCell::new() });
        PENDING.with_borrow_mut(|pending| pending.push(Rc::downgrade(&lazy)));
        lazy
    }

    pub fn is_pending(&self) -> bool {
        self.pinned.get().is_none()
    }

    /// The bytes, in a tensor of any type and shape.
    pub fn load(&self) -> Result<Tensor> {
        match (&*self.source.borrow(), self.pinned.get()) {
            (Some(Source::File(read)), _) => {
                let mut tensor = Tensor::zeros(DType::U8, &[self.length])?;
                read(0, tensor.bytes_mut());
                Ok(tensor)
            }
            (Some(Source::Node(prim, inputs)), _) => {
                let inputs = inputs.iter().map(Tensor::loaded).collect::<Result<_>>()?;
                Ok(reference::evaluate(prim, inputs)?.swap_remove(0))
            }
            (Some(Source::Compact(compact)), _) => compact.expand(),
            (None, pinned) => Ok(pinned.expect("only a pinned constant has no source").clone()),
        }
    }

    pub fn pin(&self) -> Result<&Tensor> {
        if let Some(pinned) = self.pinned.get() {
            return Ok(pinned);
        }
        let tensor = self.load()?;
        self.source.take();
        Ok(self.pinned.get_or_init(|| tensor))
    }

    /// For a reader that did not ask first, and so cannot be told that memory ran out.
    #[inline(never)]
    pub fn buffer(&self) -> Option<&Buffer> {
        self.pin().unwrap_or_else(|error| panic!("{error}")).buffer()
    }
}

impl PartialEq for Lazy {
    /// May miss that two are equal, as it loads neither.
    fn eq(&self, other: &Lazy) -> bool {
        let same_bytes = |a: &Reader, b: &Reader| {
            let [mut left, mut right] = [(); 2].map(|()| vec![0; COMPARED_BYTES]);
            (0..self.length).step_by(COMPARED_BYTES).all(|start| {
                let count = COMPARED_BYTES.min(self.length - start);
                a(start, &mut left[..count]);
                b(start, &mut right[..count]);
                left == right
            })
        };
        std::ptr::eq(self, other)
            || (self.length, self.digest) == (other.length, other.digest)
                && match (&*self.source.borrow(), &*other.source.borrow()) {
                    (Some(Source::File(a)), Some(Source::File(b))) => same_bytes(a, b),
                    (Some(Source::Node(a, ours)), Some(Source::Node(b, theirs))) => a == b && ours == theirs,
                    (Some(Source::Compact(a)), Some(Source::Compact(b))) => a == b,
                    (None, None) => self.buffer() == other.buffer(),
                    _ => false,
                }
    }
}

impl fmt::Debug for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.length)
    }
}

/// A hash of a few of `length` bytes, which only suggests that two constants are equal.
pub(crate) fn sample(length: usize, read: &dyn Fn(usize, &mut [u8])) -> u64 {
    const SAMPLES: usize = 32;
    (0..length).step_by(8 * (length / 8 / SAMPLES + 1)).fold(length as u64, |digest, start| {
        let mut word = [0; 8];
        read(start, &mut word[..8.min(length - start)]);
        mix(digest, u64::from_le_bytes(word))
    })
}

fn mix(digest: u64, word: u64) -> u64 {
    (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

impl Tensor {
    /// A constant of a plain type whose bytes are in a file.
    pub fn in_file(dtype: DType, shape: &[usize], read: Box<Reader>) -> Result<Tensor> {
        let length = crate::checked_count(shape, dtype.width())? * dtype.width();
        Ok(Tensor::from_lazy(dtype, shape, Lazy::new(length, sample(length, &read), 1, Source::File(read))))
    }

    /// The first result of `prim`, computed when it is needed. None unless it is large and an input is lazy. No values of
    /// the inputs may make `prim` fail.
    pub fn deferred(prim: &Prim, inputs: &[Tensor], dtype: DType, shape: &[usize]) -> Option<Tensor> {
        let length = crate::checked_count(shape, dtype.width()).ok()? * dtype.width();
        let steps: usize = inputs.iter().filter_map(Tensor::pending).map(|lazy| lazy.steps).sum();
        let digest = inputs.iter().map(Tensor::digest).fold(0, mix);
        (length >= MIN_LAZY_BYTES && (1..MAX_STEPS).contains(&steps)).then(|| {
            let source = Source::Node(prim.clone(), inputs.to_vec());
            Tensor::from_lazy(dtype, shape, Lazy::new(length, digest, steps + 1, source))
        })
    }

    /// The float32 tensor that `compact` stands for, which is lazy if what it stores is.
    pub fn from_compact(compact: Compact) -> Result<Tensor> {
        let Some(&Lazy { digest, steps, .. }) = compact.stored().pending() else { return compact.expand() };
        let shape = compact.shape().to_vec();
        let lazy = Lazy::new(crate::checked_count(&shape, 4)? * 4, digest, steps + 1, Source::Compact(compact));
        Ok(Tensor::from_lazy(DType::F32, &shape, lazy))
    }

    /// The smaller form of a tensor from [`Tensor::from_compact`], while that is lazy and has its first shape.
    pub fn compact(&self) -> Option<Compact> {
        let Some(Source::Compact(compact)) = &*self.pending()?.source.borrow() else { return None };
        (self.dtype() == DType::F32 && self.shape() == compact.shape()).then(|| compact.clone())
    }

    pub fn is_lazy(&self) -> bool {
        self.pending().is_some()
    }

    /// This tensor in memory. A lazy one stays lazy, so the memory is freed with the result.
    pub fn loaded(&self) -> Result<Tensor> {
        self.pending().map_or_else(|| Ok(self.clone()), |lazy| lazy.load()?.reinterpreted(self.dtype(), self.shape()))
    }

    /// Brings a lazy tensor into memory for good, as reading its elements would, but reports running out of memory.
    pub fn pin(&self) -> Result<()> {
        self.pending().map_or(Ok(()), |lazy| lazy.pin().map(drop))
    }
}
