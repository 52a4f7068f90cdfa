//! From RGBA bytes to a tensor. Pixels pass through a small band of wasm memory, so each is read and written once.

mod convert;
mod options;
mod resize;

use crate::Tensor;
use crate::elements::{Bytes, Element};
use crate::fields::Field;
use convert::Converter;
use options::{Layout, MAX_SIDE, Options};
use resize::Resizer;
use web_sys::ImageData;
use weft_graph::{DType, Result, checked_count, ensure};

/// Bytes a pixel.
const RGBA: usize = 4;
/// Pixels converted at a time: with their floats they fit a core's own cache.
const BAND: usize = 8192;

struct Picture {
    bytes: Bytes,
    width: usize,
    height: usize,
}

impl Picture {
    fn of(image: &ImageData) -> Result<Picture> {
        let image = Field { name: "image".into(), value: image.into() };
        let side = |name| image.get(name).integer(1..=MAX_SIDE).map(Option::unwrap_or_default);
        let (width, height, data) = (side("width")?, side("height")?, image.get("data").value);
        let shape = [height, width, RGBA];
        ensure!(checked_count(&shape, 1)? > 0, "the image has no width or no height");
        Element::of(DType::U8)?.check_array(&data, &shape).map_err(|error| error.within(&"image.data"))?;
        Ok(Picture { bytes: Bytes::of(&data), width, height })
    }

    fn read(&self, first_pixel: usize, into: &mut [u8]) {
        self.bytes.read((first_pixel * RGBA) as u64, into);
    }
}

pub fn to_tensor(image: &ImageData, options: &Field) -> Result<Tensor> {
    let options = Options::read(options)?;
    let picture = Picture::of(image)?;
    let (width, height) = (options.width.unwrap_or(picture.width), options.height.unwrap_or(picture.height));
    let channels = options.channels.len();
    let shape = match options.layout {
        Layout::Planar => [1, channels, height, width],
        Layout::Interleaved => [1, height, width, channels],
    };
    let tensor = Tensor::allocate(options.dtype, &shape)?;
    let (output, pixels) = (Bytes::of(tensor.array()?), width * height);

    if (width, height) == (picture.width, picture.height) {
        let mut converter = Converter::new(&options, &output, pixels, BAND);
        for first in (0..pixels).step_by(BAND) {
            converter.convert(first, BAND.min(pixels - first), &mut |band| picture.read(first, band));
        }
    } else {
        let mut converter = Converter::new(&options, &output, pixels, width);
        let mut resizer = Resizer::new(&picture, width, height);
        for row in 0..height {
            converter.convert(row * width, width, &mut |band| resizer.fill_row(row, band));
        }
    }
    Ok(tensor)
}
