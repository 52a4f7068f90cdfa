//! What goes wrong on a device, as errors. WebGPU reports nothing by itself: a call that fails just leaves zeros.

use super::gpu::Gpu;
use js_sys::{JsNullable, Reflect};
use std::rc::Rc;
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::JsFuture;
use web_sys::{GpuError, GpuErrorFilter};
use weft_graph::{Context, Error, Fault, LocalFuture, Result, error};

/// The bytes in which a shader reports bad data.
pub const REPORT_BYTES: u32 = 32;

const FILTERS: [GpuErrorFilter; 3] =
    [GpuErrorFilter::Validation, GpuErrorFilter::Internal, GpuErrorFilter::OutOfMemory];

pub fn describe(thrown: JsValue) -> Error {
    let message = Reflect::get(&thrown, &"message".into()).unwrap_or(thrown);
    error!("{}", message.as_string().unwrap_or_default().trim())
}

pub enum Trouble {
    /// Another provider may well manage.
    OutOfMemory(Error),
    Other(Error),
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Trouble {
        Trouble::Other(error)
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Error {
        let (Trouble::OutOfMemory(error) | Trouble::Other(error)) = trouble;
        error
    }
}

impl From<Trouble> for Fault {
    fn from(trouble: Trouble) -> Fault {
        match trouble {
            Trouble::OutOfMemory(error) => Fault::Declined { origins: Vec::new(), reason: error.to_string() },
            Trouble::Other(error) => Fault::Failed(error),
        }
    }
}

pub type Checked<T> = std::result::Result<T, Trouble>;

impl Gpu {
    /// Does `work` at once, and gives the device's verdict on it to wait for. Others may use the device during that
    /// wait, so the error scopes are closed before it.
    pub fn checked<T: 'static>(self: &Rc<Gpu>, work: impl FnOnce() -> Result<T>) -> LocalFuture<'static, Checked<T>> {
        FILTERS.iter().for_each(|&filter| self.device.push_error_scope(filter));
        let result = work();
        let verdict = self.clone().verdict(FILTERS.map(|_| JsFuture::from(self.device.pop_error_scope())));
        Box::pin(async move { verdict.await.and_then(|()| Ok(result?)) })
    }

    /// Running out of memory comes first, as it makes later calls invalid.
    async fn verdict(self: Rc<Gpu>, scopes: [JsFuture<JsNullable<GpuError>>; 3]) -> Checked<()> {
        for (index, scope) in scopes.into_iter().enumerate() {
            let error = match scope.await.map(JsValue::from) {
                Ok(found) if found.is_null_or_undefined() => continue,
                Ok(found) => describe(found),
                Err(thrown) => {
                    self.await_news().await;
                    describe(thrown)
                }
            };
            self.check_alive()?;
            return Err(match index {
                0 => Trouble::OutOfMemory(error!("the GPU is out of memory: {error}")),
                1 => error!("WebGPU had an internal error: {error}").into(),
                _ => error!("WebGPU found a validation error: {error}").into(),
            });
        }
        Ok(self.check_alive()?)
    }

    pub fn check_alive(&self) -> Result<()> {
        self.lost().map_or(Ok(()), |why| Err(error!("the GPU device was lost, and its tensors with it ({why})")))
    }
}

/// What the checks of `wgsl/integers.wgsl` wrote.
#[derive(Default)]
pub struct Report([[u32; 4]; 2]);

impl Report {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }

    /// Whether a scatter aimed at a cache's past. Nothing else that the run gave can then be trusted.
    pub fn has_overwritten(&self) -> bool {
        self.0[1][0] != 0
    }

    /// Fails in the CPU's words.
    pub fn check(&self, context: Context) -> Result<()> {
        let [site @ 1..=u32::MAX, limit, low, high] = self.0[0] else { return Ok(()) };
        let value = i64::from(high) << 32 | i64::from(low);
        let error = match site % 4 {
            1 => error!("index {value} is out of range for an axis of size {limit}"),
            2 => error!("integer division by zero"),
            _ => error!("sequence_lens has {value}, but there are {limit} steps"),
        };
        Err(context.blame(site as usize / 4, error))
    }
}
