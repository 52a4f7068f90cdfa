//! Dense row-major tensors in host memory.

use crate::lazy::{Lazy, sample};
use crate::{Buffer, DType, Result, checked_count, ensure, try_filled};
use bytemuck::Pod;
use std::hash::{Hash, Hasher};
use std::rc::{Rc, Weak};

#[derive(Clone, Debug, PartialEq)]
enum Storage {
    Bytes(Buffer),
    Lazy(Rc<Lazy>),
    Strings(Vec<String>),
    Items(Vec<Tensor>),
}

/// A tensor, sequence or optional. Clones share their elements until one is written. Equality is bit for bit.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    storage: Rc<Storage>,
}

/// Names a tensor's elements, for use as a cache key, without keeping them alive.
#[derive(Clone)]
pub struct Identity(Weak<Storage>);

impl Identity {
    /// A tensor equal to `tensor` that shares the named elements, if they are alive and the same as its own.
    pub fn twin_of(&self, tensor: &Tensor) -> Option<Tensor> {
        let storage =
            self.0.upgrade().filter(|named| Rc::ptr_eq(named, &tensor.storage) || *named == tensor.storage)?;
        Some(Tensor { storage, ..tensor.clone() })
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Identity) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

impl Tensor {
    /// A tensor of zeros or of empty strings, or an empty container.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
        if dtype.is_container() {
            return Ok(Tensor::container(dtype, Vec::new()));
        }
        let count = checked_count(shape, dtype.width())?;
        let storage = match dtype {
            DType::String => Storage::Strings(try_filled(String::new(), count)?),
            _ => Storage::Bytes(Buffer::zeros(count * dtype.width())?),
        };
        Ok(Tensor { dtype, shape: shape.to_vec(), storage: Rc::new(storage) })
    }

    /// A copy of `elements`, which are already in `dtype`'s representation.
    pub fn from_slice<T: Pod>(dtype: DType, shape: &[usize], elements: &[T]) -> Result<Tensor> {
        Tensor::from_bytes(dtype, shape, bytemuck::cast_slice(elements))
    }

    fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        let needed = checked_count(shape, dtype.width())? * dtype.width();
        ensure!(needed == bytes.len(), "{dtype} data of shape {shape:?} takes {needed} bytes, not {}", bytes.len());
        let mut tensor = Tensor::zeros(dtype, shape)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    pub fn from_strings(shape: &[usize], strings: Vec<String>) -> Result<Tensor> {
        let count = checked_count(shape, 1)?;
        ensure!(count == strings.len(), "shape {shape:?} holds {count} strings, not {}", strings.len());
        Ok(Tensor { dtype: DType::String, shape: shape.to_vec(), storage: Rc::new(Storage::Strings(strings)) })
    }

    pub(crate) fn from_lazy(dtype: DType, shape: &[usize], lazy: Rc<Lazy>) -> Tensor {
        Tensor { dtype, shape: shape.to_vec(), storage: Rc::new(Storage::Lazy(lazy)) }
    }

    /// A sequence or an optional.
    pub fn container(dtype: DType, items: Vec<Tensor>) -> Tensor {
        Tensor { dtype, shape: vec![items.len()], storage: Rc::new(Storage::Items(items)) }
    }

    /// Reads elements as files and JavaScript store them: narrow types several to a byte, lowest bits first.
    pub fn unpack(dtype: DType, shape: &[usize], packed: &[u8]) -> Result<Tensor> {
        let bits @ 1..8 = dtype.bits() else { return Tensor::from_bytes(dtype, shape, packed) };
        let needed = packed_length(checked_count(shape, 1)?, bits);
        ensure!(needed == packed.len(), "{dtype} data of shape {shape:?} takes {needed} bytes, not {}", packed.len());
        let mut tensor = Tensor::zeros(dtype, shape)?;
        let signed = dtype.is_signed_integer();
        let (mut bytes, mut pending, mut held) = (packed.iter(), 0u16, 0);
        for element in tensor.bytes_mut() {
            if held < bits {
                pending |= bytes.next().map_or(0, |&byte| u16::from(byte) << held);
                held += 8;
            }
            let top = (pending as u8) << (8 - bits);
            *element = if signed { (top as i8 >> (8 - bits)) as u8 } else { top >> (8 - bits) };
            (pending, held) = (pending >> bits, held - bits);
        }
        Ok(tensor)
    }

    /// The inverse of [`Tensor::unpack`].
    pub fn pack(&self) -> Result<Vec<u8>> {
        let bits @ 1..8 = self.dtype.bits() else { return crate::try_collect(self.bytes().iter().copied()) };
        let mut packed = crate::try_with_capacity(packed_length(self.count(), bits))?;
        let (mut pending, mut held) = (0u16, 0);
        for element in self.bytes() {
            pending |= u16::from(element & (u8::MAX >> (8 - bits))) << held;
            held += bits;
            if held >= 8 {
                packed.push(pending as u8);
                (pending, held) = (pending >> 8, held - 8);
            }
        }
        packed.extend((held > 0).then_some(pending as u8));
        Ok(packed)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// `bytes().len()`, without loading a lazy tensor.
    pub fn byte_length(&self) -> usize {
        match &*self.storage {
            Storage::Lazy(lazy) => lazy.length,
            _ => self.bytes().len(),
        }
    }

    /// A quick hash of the bytes, for a key that is checked afterwards.
    pub fn digest(&self) -> u64 {
        match &*self.storage {
            Storage::Lazy(lazy) => lazy.digest,
            _ => sample(self.bytes().len(), &|start, word| word.copy_from_slice(&self.bytes()[start..][..word.len()])),
        }
    }

    pub(crate) fn pending(&self) -> Option<&Lazy> {
        match &*self.storage {
            Storage::Lazy(lazy) if lazy.is_pending() => Some(lazy),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn buffer(&self) -> Option<&Buffer> {
        match &*self.storage {
            Storage::Bytes(buffer) => Some(buffer),
            Storage::Lazy(lazy) => lazy.buffer(),
            _ => None,
        }
    }

    pub fn identity(&self) -> Identity {
        Identity(Rc::downgrade(&self.storage))
    }

    /// Whether writing to this tensor would first copy it.
    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.storage) > 1 || matches!(*self.storage, Storage::Lazy(_))
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Tensor> {
        let fits = !self.dtype.is_container() && checked_count(shape, self.dtype.width())? == self.count();
        ensure!(fits, "cannot reshape {} {:?} to {shape:?}", self.dtype, self.shape);
        Ok(Tensor { dtype: self.dtype, shape: shape.to_vec(), storage: self.storage.clone() })
    }

    /// The same bytes as elements of another type.
    pub fn reinterpreted(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let fits = dtype.is_plain() && checked_count(shape, dtype.width())? * dtype.width() == self.byte_length();
        ensure!(fits, "cannot read {} {:?} as {dtype} {shape:?}", self.dtype, self.shape);
        Ok(Tensor { dtype, shape: shape.to_vec(), storage: self.storage.clone() })
    }

    /// The elements' memory, read as `T`; empty for strings and containers.
    pub fn view<T: Pod>(&self) -> &[T] {
        self.buffer().map_or(&[], Buffer::view)
    }

    pub fn view_mut<T: Pod>(&mut self) -> &mut [T] {
        match self.storage_mut() {
            Storage::Bytes(buffer) => buffer.view_mut(),
            _ => &mut [],
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.view()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.view_mut()
    }

    /// Empty unless this is a string tensor.
    pub fn strings(&self) -> &[String] {
        match &*self.storage {
            Storage::Strings(strings) => strings,
            _ => &[],
        }
    }

    pub fn strings_mut(&mut self) -> &mut [String] {
        match self.storage_mut() {
            Storage::Strings(strings) => strings,
            _ => &mut [],
        }
    }

    /// Empty unless this is a container.
    pub fn items(&self) -> &[Tensor] {
        match &*self.storage {
            Storage::Items(items) => items,
            _ => &[],
        }
    }

    /// A container's items, without a copy when nothing else shares them.
    pub fn into_items(self) -> Vec<Tensor> {
        match Rc::unwrap_or_clone(self.storage) {
            Storage::Items(items) => items,
            _ => Vec::new(),
        }
    }

    fn storage_mut(&mut self) -> &mut Storage {
        if let Storage::Lazy(lazy) = &*self.storage {
            self.storage = Rc::new(Storage::Bytes(lazy.buffer().cloned().unwrap_or_default()));
        }
        Rc::make_mut(&mut self.storage)
    }
}

fn packed_length(count: usize, bits: usize) -> usize {
    (count as u64 * bits as u64).div_ceil(8) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_types_unpack_with_their_sign_and_pack_back() {
        let tensor = Tensor::unpack(DType::I4, &[3], &[0x7f, 0x08]).unwrap();
        assert_eq!(tensor.view::<i8>(), [-1, 7, -8]);
        assert_eq!(tensor.pack().unwrap(), [0x7f, 0x08]);
        assert_eq!(Tensor::unpack(DType::U2, &[4], &[0b11_10_01_00]).unwrap().bytes(), [0, 1, 2, 3]);
        let straddling = Tensor::unpack(DType::F6E2M3, &[3], &[0b1000_0001, 0b1111_0000, 0b11]).unwrap();
        assert_eq!(straddling.bytes(), [1, 2, 63]);
        assert_eq!(straddling.pack().unwrap(), [0b1000_0001, 0b1111_0000, 0b11]);
    }

    #[test]
    fn a_huge_tensor_is_an_error_even_when_empty() {
        for shape in [[1 << 20, 1 << 20, 1], [1 << 20, 1 << 20, 0]] {
            assert!(Tensor::zeros(DType::F32, &shape).unwrap_err().to_string().contains("too large"));
        }
    }
}
