//! Reads a model's stored tensors, each once, and the large ones lazily. Lengths are checked before anything is
//! allocated, so a small file cannot ask for much memory.

use std::cell::RefCell;
use std::rc::Rc;
use weft_graph::hash::HashMap;
use weft_graph::{DType, MIN_LAZY_BYTES, Result, Tensor, bail, checked_count, ensure, error, try_collect, try_filled};
use weft_onnx::{Bytes, Data, Source, read_varints};

/// External data, by the location that the model gives.
pub type Files = HashMap<String, Rc<dyn Source>>;

pub(crate) struct Weights<'m> {
    files: &'m Files,
    /// By address: a function's or a loop's body is imported more than once.
    read: RefCell<HashMap<usize, Tensor>>,
}

impl<'m> Weights<'m> {
    pub fn new(files: &'m Files) -> Weights<'m> {
        Weights { files, read: RefCell::default() }
    }

    pub fn read(&self, stored: &'m weft_onnx::Tensor) -> Result<Tensor> {
        let address = std::ptr::from_ref(stored).addr();
        if let Some(tensor) = self.read.borrow().get(&address) {
            return Ok(tensor.clone());
        }
        let tensor = self.decode(stored).map_err(|error| error.within(&format_args!("tensor \"{}\"", stored.name)))?;
        self.read.borrow_mut().insert(address, tensor.clone());
        Ok(tensor)
    }

    fn decode(&self, stored: &weft_onnx::Tensor) -> Result<Tensor> {
        let dtype = data_type(stored.data_type)?;
        let shape = stored.dims.iter().map(|&dim| size(dim)).collect::<Result<Vec<_>>>()?;
        let count = checked_count(&shape, dtype.width())?;
        let needed = (count as u64 * dtype.bits() as u64).div_ceil(8);
        let raw = |bytes: &Bytes| {
            let size = bytes.size();
            ensure!(size == needed, "it holds {size} bytes, but {dtype} of shape {shape:?} takes {needed}");
            if dtype.bits() >= 8 && dtype != DType::Bool && size >= MIN_LAZY_BYTES as u64 {
                let bytes = bytes.detached();
                return Tensor::in_file(dtype, &shape, Box::new(move |offset, into| bytes.read(offset as u64, into)));
            }
            filled(dtype, &shape, needed as usize, &|into| {
                bytes.read(0, into);
                Ok(())
            })
        };
        match &stored.data {
            Data::Sparse { values, indices } => densify(&self.decode(values)?, &self.decode(indices)?, &shape),
            Data::Strings(strings) if dtype == DType::String => {
                Tensor::from_strings(&shape, try_collect(strings.iter().cloned())?)
            }
            Data::Strings(_) => bail!("it holds strings, but its type is {dtype}"),
            _ if dtype == DType::String => Tensor::from_strings(&shape, Vec::new()),
            Data::Raw(bytes) => raw(bytes),
            // Unlike the narrower types, these are listed one to an entry.
            Data::Varints(bytes) if dtype.bits() == 6 => {
                ensure!(bytes.size() >= count as u64, "it holds too few values for the shape {shape:?}");
                let mut tensor = Tensor::zeros(dtype, &shape)?;
                read_varints(bytes, 1, tensor.bytes_mut()).map_err(|error| error!("{error}"))?;
                Ok(tensor)
            }
            Data::Varints(bytes) => {
                let enough = bytes.size() >= needed / dtype.width() as u64;
                ensure!(enough, "it holds too few values for the shape {shape:?}");
                filled(dtype, &shape, needed as usize, &|into| {
                    read_varints(bytes, dtype.width(), into).map_err(|error| error!("{error}"))
                })
            }
            Data::External { location, offset, length } => {
                let Some(file) = self.files.get(location) else {
                    bail!("its data is in the file \"{location}\", which is missing; pass it in `externalData`");
                };
                // Some exporters write a length of zero for "as much as it takes".
                let length = length.filter(|&length| length != 0).unwrap_or(needed);
                let Some(bytes) = Bytes::range(file, *offset, length) else {
                    let size = file.size();
                    bail!("the file \"{location}\" is truncated: it has {size} bytes, not {length} from {offset} on");
                };
                raw(&bytes)
            }
        }
    }
}

/// The type with this `TensorProto.DataType` number.
pub(crate) fn data_type(code: i64) -> Result<DType> {
    DType::from_onnx(code).ok_or_else(|| match code {
        0 => error!("it has no data type"),
        14 | 15 => error!("complex numbers are not supported"),
        _ => error!("data type {code} is not supported"),
    })
}

pub(crate) fn size(dim: i64) -> Result<usize> {
    ensure!(dim >= 0, "a dimension is {dim}");
    ensure!(dim <= i32::MAX.into(), "a dimension of {dim} is too large: the limit is {}", i32::MAX);
    Ok(dim as usize)
}

/// A tensor from the `stored` bytes that `fill` writes.
fn filled(dtype: DType, shape: &[usize], stored: usize, fill: &dyn Fn(&mut [u8]) -> Result<()>) -> Result<Tensor> {
    if dtype.bits() < 8 {
        let mut packed = try_filled(0, stored)?;
        fill(&mut packed)?;
        return Tensor::unpack(dtype, shape, &packed);
    }
    let mut tensor = Tensor::zeros(dtype, shape)?;
    fill(tensor.bytes_mut())?;
    if dtype == DType::Bool {
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    Ok(tensor)
}

fn densify(values: &Tensor, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut dense = Tensor::zeros(values.dtype(), shape)?;
    let flat = [dense.count()];
    let sizes = if indices.rank() == 2 { shape } else { &flat };
    let fits = indices.dtype().is_integer() && Some(indices.count()) == values.count().checked_mul(sizes.len());
    ensure!(fits, "its indices, {} {:?}, do not fit its {} values", indices.dtype(), indices.shape(), values.count());
    let width = values.dtype().width();
    for entry in 0..values.count() {
        let mut place = 0;
        for (axis, &size) in sizes.iter().enumerate() {
            let index = indices.int_at(entry * sizes.len() + axis);
            ensure!((0..size as i64).contains(&index), "index {index} is outside its shape {shape:?}");
            place = place * size + index as usize;
        }
        match values.dtype() {
            DType::String => dense.strings_mut()[place] = values.strings()[entry].clone(),
            _ => dense.bytes_mut()[place * width..][..width].copy_from_slice(&values.bytes()[entry * width..][..width]),
        }
    }
    Ok(dense)
}
