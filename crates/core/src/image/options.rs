//! The options of `fromImage`.

use crate::fields::Field;
use weft_graph::{DType, Result};

/// The longest side of a browser's canvas.
pub const MAX_SIDE: u32 = 65_535;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Planar,
    Interleaved,
}

pub struct Options {
    /// For each channel of the tensor, its place in an RGBA pixel.
    pub channels: &'static [usize],
    pub layout: Layout,
    pub dtype: DType,
    /// In RGBA order, as is `mean`.
    pub bias: [f32; 4],
    pub mean: [f32; 4],
    pub width: Option<usize>,
    pub height: Option<usize>,
}

impl Options {
    pub fn read(options: &Field) -> Result<Options> {
        let channels: &[usize] = match options.get("tensorFormat").choice(&["RGB", "RGBA", "BGR", "RBG"])? {
            Some("RGBA") => &[0, 1, 2, 3],
            Some("BGR") => &[2, 1, 0],
            Some("RBG") => &[0, 2, 1],
            _ => &[0, 1, 2],
        };
        let is_interleaved = options.get("tensorLayout").choice(&["NCHW", "NHWC"])? == Some("NHWC");
        let is_bytes = options.get("dataType").choice(&["float32", "uint8"])? == Some("uint8");
        let norm = options.get("norm");
        norm.check(!is_bytes, "left out when dataType is \"uint8\", which gives the raw bytes")?;
        norm.record()?;
        let mean = per_channel(&norm.get("mean"), 255.0)?;
        norm.get("mean").check(channels.iter().all(|&channel| mean[channel] != 0.0), "a divisor other than 0")?;
        Ok(Options {
            channels,
            layout: if is_interleaved { Layout::Interleaved } else { Layout::Planar },
            dtype: if is_bytes { DType::U8 } else { DType::F32 },
            bias: per_channel(&norm.get("bias"), 0.0)?,
            mean,
            width: options.get("resizedWidth").integer(1..=MAX_SIDE)?,
            height: options.get("resizedHeight").integer(1..=MAX_SIDE)?,
        })
    }
}

fn per_channel(field: &Field, default: f32) -> Result<[f32; 4]> {
    const ALLOWED: &str = "a finite number, or an array of 3 or 4";
    let given = match field.value.as_f64() {
        Some(number) => vec![number as f32; 4],
        None => field.parse::<Vec<f32>>(ALLOWED)?.unwrap_or_default(),
    };
    field.check(matches!(given.len(), 3 | 4) && given.iter().all(|number| number.is_finite()), ALLOWED)?;
    Ok(std::array::from_fn(|channel| given.get(channel).copied().unwrap_or(default)))
}
