//! A tensor with spare capacity along one axis, so that a KV cache grows in place.
//!
//! Caches are values, though they share storage: each is a prefix of it, and nothing is written below the storage's
//! length. Only a cache of that full length may append in place. Any other copies.

use std::cell::{Ref, RefCell, RefMut};
use std::rc::Rc;
use weft_graph::{Buffer, DType, Datum, DeviceTensor, LocalFuture, Operand, Result, Tensor, checked_count, ensure};

/// The room along the axis for `length` positions: at most an eighth more, which makes growth take amortised constant
/// time. It depends on the length alone, so that shapes decide a plan's strides.
pub fn capacity(length: usize) -> usize {
    length.next_multiple_of(1 << (length / 8).max(1).ilog2())
}

struct Storage {
    /// Dense, with `capacity(length)` positions along the axis.
    buffer: Buffer,
    length: usize,
}

/// The engine passes it on like a device's tensor, and has it downloaded for any reader that needs it dense.
#[derive(Clone)]
pub struct Cache {
    dtype: DType,
    shape: Vec<usize>,
    axis: usize,
    storage: Rc<RefCell<Storage>>,
}

impl Cache {
    pub fn of(datum: &Datum) -> Option<&Cache> {
        match datum {
            Datum::Device(tensor) => tensor.downcast(),
            Datum::Host(_) => None,
        }
    }

    /// `past`, which is a cache or on the host and has no other empty axis, made `length` long. The caller fills in the
    /// rest, and must ask for a copy if it `overwrites` any of the past.
    pub(crate) fn extended(past: &Datum, axis: usize, length: usize, overwrites: bool) -> Result<Cache> {
        let mut shape = past.shape().to_vec();
        let held = std::mem::replace(&mut shape[axis], length);
        let cache = match (past, Cache::of(past)) {
            (_, Some(cache)) if cache.axis == axis => cache,
            (_, Some(cache)) => return Cache::extended(&Datum::Host(cache.to_tensor()?), axis, length, false),
            (Datum::Host(tensor), _) => {
                let buffer = spread(tensor.bytes(), held, tensor.dtype(), &shape, axis, held)?;
                let storage = Rc::new(RefCell::new(Storage { buffer, length }));
                return Ok(Cache { dtype: tensor.dtype(), shape, axis, storage });
            }
            _ => unreachable!("a device's tensor is downloaded first"),
        };
        let moved = |from: &Storage| spread(from.buffer.view(), capacity(from.length), cache.dtype, &shape, axis, held);
        // A trap may have left the storage borrowed.
        let own = cache.storage.try_borrow_mut().ok().filter(|own| own.length == held && held < length && !overwrites);
        let storage = if let Some(mut own) = own {
            // The shorter caches move too, so those that a caller has dropped keep no old buffer alive.
            if capacity(held) < length {
                own.buffer = moved(&own)?;
            }
            own.length = length;
            cache.storage.clone()
        } else {
            Rc::new(RefCell::new(Storage { buffer: moved(&cache.storage.borrow())?, length }))
        };
        Ok(Cache { dtype: cache.dtype, shape, axis, storage })
    }

    /// The cache in the same storage that has `bytes` of elements.
    pub fn prefix(&self, bytes: usize) -> Result<Cache> {
        let mut cache = self.clone();
        cache.shape[self.axis] = 1;
        let length = bytes / (cache.shape.iter().product::<usize>() * self.dtype.width());
        ensure!((1..=self.storage.borrow().length).contains(&length), "the cache has no prefix of {bytes} bytes");
        cache.shape[self.axis] = length;
        Ok(cache)
    }

    /// Equal for two live caches if they share storage.
    pub fn address(&self) -> usize {
        Rc::as_ptr(&self.storage).addr()
    }

    /// How many contiguous runs the elements lie in: one for each position of the axes before the growing one.
    pub fn run_count(&self) -> usize {
        self.shape[..self.axis].iter().product()
    }

    /// Calls `visit` on each run, with its offset in the dense tensor.
    pub fn for_each_run(&self, mut visit: impl FnMut(usize, &[u8])) {
        let (bytes, run) = (self.bytes(), self.shape[self.axis..].iter().product::<usize>() * self.dtype.width());
        for (index, room) in bytes.chunks_exact(bytes.len() / self.run_count()).enumerate() {
            visit(index * run, &room[..run]);
        }
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        let dense = tensor.bytes_mut();
        self.for_each_run(|start, run| dense[start..][..run.len()].copy_from_slice(run));
        Ok(tensor)
    }

    /// The whole storage, spare capacity included.
    pub(crate) fn bytes(&self) -> Ref<'_, [u8]> {
        Ref::map(self.storage.borrow(), |storage| storage.buffer.view())
    }

    pub(crate) fn bytes_mut(&self) -> RefMut<'_, [u8]> {
        RefMut::map(self.storage.borrow_mut(), |storage| storage.buffer.view_mut())
    }
}

/// Storage for `shape` with the first `held` positions of `source`, which has `room` positions along the axis.
fn spread(source: &[u8], room: usize, dtype: DType, shape: &[usize], axis: usize, held: usize) -> Result<Buffer> {
    let position = shape[axis + 1..].iter().product::<usize>() * dtype.width();
    let (runs, stride) = (shape[..axis].iter().product(), capacity(shape[axis]));
    let mut buffer = Buffer::zeros(checked_count(&[runs, stride, position], 1)?)?;
    for (index, target) in buffer.view_mut::<u8>().chunks_exact_mut(stride * position).enumerate() {
        target[..held * position].copy_from_slice(&source[index * room * position..][..held * position]);
    }
    Ok(buffer)
}

impl DeviceTensor for Cache {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn download(&self) -> LocalFuture<'_, Result<Tensor>> {
        Box::pin(std::future::ready(self.to_tensor()))
    }

    fn is_shareable(&self) -> bool {
        true
    }
}

#[test]
fn capacity_is_tight_and_holds_until_it_is_passed() {
    for length in 1..5000 {
        let room = capacity(length);
        assert!((length..=length + length / 8).contains(&room));
        assert_eq!(capacity(length + 1) == room, length < room);
    }
}
