//! The seam between the engine and a device. The engine offers each node to its backends in order, cuts the graph into
//! segments, and runs on the CPU whatever none of them takes.
//!
//! A backend never gives weights back. When a segment declines late or a device is lost, the engine reads the model
//! again from its source, places it afresh and repeats the run.

use crate::{Context, DType, Error, Graph, LocalFuture, Node, Origin, Result, Tensor};
use std::any::Any;
use std::rc::Rc;

/// A tensor in a device's memory. One that a backend made is freed or recycled when it is dropped.
pub trait DeviceTensor: Any {
    fn dtype(&self) -> DType;
    fn shape(&self) -> &[usize];
    fn download(&self) -> LocalFuture<'_, Result<Tensor>>;

    /// Whether it may stand for several results at once, because a caller who asks for its memory gets a copy.
    fn is_shareable(&self) -> bool {
        false
    }

    /// Leaves its memory to JavaScript's collector, since a caller may have kept that and dropped the tensor.
    fn disown(&self) {}
}

impl dyn DeviceTensor {
    pub fn downcast<T: DeviceTensor>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// A value between segments or at the edge of a session.
#[derive(Clone)]
pub enum Datum {
    Host(Tensor),
    Device(Rc<dyn DeviceTensor>),
}

impl Datum {
    pub fn dtype(&self) -> DType {
        match self {
            Datum::Host(tensor) => tensor.dtype(),
            Datum::Device(tensor) => tensor.dtype(),
        }
    }

    pub async fn into_host(self) -> Result<Tensor> {
        match self {
            Datum::Host(tensor) => Ok(tensor),
            Datum::Device(tensor) => tensor.download().await,
        }
    }
}

/// What planning needs of a segment's input.
pub trait Operand {
    fn shape(&self) -> &[usize];
    /// The elements, if they are at hand.
    fn host(&self) -> Option<&Tensor>;
}

impl Operand for Tensor {
    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn host(&self) -> Option<&Tensor> {
        Some(self)
    }
}

impl Operand for Datum {
    fn shape(&self) -> &[usize] {
        match self {
            Datum::Host(tensor) => tensor.shape(),
            Datum::Device(tensor) => tensor.shape(),
        }
    }

    fn host(&self) -> Option<&Tensor> {
        match self {
            Datum::Host(tensor) => Some(tensor),
            Datum::Device(_) => None,
        }
    }
}

/// Where an output had best be left. These are hints: the engine moves a result that is anywhere else.
#[derive(Clone)]
pub enum Want {
    Nothing,
    /// Read all of these back together.
    Host,
    /// In a tensor of its own, which later runs leave alone for as long as it lives.
    Device,
    /// In this tensor of the caller's, which the backend holds. Its type and shape are not yet checked: pass over one
    /// that does not fit, and the engine will say so.
    Into(Rc<dyn DeviceTensor>),
}

impl Want {
    pub fn is_wanted(&self) -> bool {
        !matches!(self, Want::Nothing)
    }
}

/// Why a segment did not compile or run.
#[derive(Clone)]
pub enum Fault {
    /// The run ends with this error, unless the device turns out to be lost.
    Failed(Error),
    /// The nodes with these origins, or with none listed the whole segment, move to the next backend for good.
    Declined { origins: Vec<usize>, reason: String },
    /// The same, with a reason for each origin.
    DeclinedEach(Vec<(usize, String)>),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Failed(error)
    }
}

pub type Attempt<T> = std::result::Result<T, Fault>;

/// One session's use of a device.
pub trait Backend {
    /// The execution provider's name.
    fn name(&self) -> &'static str;

    /// Why the backend will not take `node`, from what is known at load. It is not asked about control flow, host
    /// nodes or shape arithmetic; a segment may still hold the last, which [`crate::Plans`] evaluates.
    fn declines(&self, node: &Node, graph: &Graph, origin: &Origin) -> Option<String>;

    /// `graph` holds the only references to its weights, but for those that other segments share. Those that are lazy
    /// and still alive afterwards are brought into memory.
    fn compile(&self, graph: Graph, context: Context) -> Attempt<Box<dyn DeviceSegment>>;

    /// Whether segments can read `tensor` where it lies.
    fn holds(&self, tensor: &dyn DeviceTensor) -> bool;

    /// Copies `datum`, which is on the host or held here, into `target`, which has its type and shape, or else into a
    /// new tensor.
    fn store<'a>(
        &'a self,
        datum: &'a Datum,
        target: Option<Rc<dyn DeviceTensor>>,
    ) -> LocalFuture<'a, Result<Rc<dyn DeviceTensor>>>;

    /// Why the device is gone, if it is. Asked before each run and after each failure.
    fn lost(&self) -> Option<String>;

    /// Moves to a new device. All segments are dropped by then. After an error the backend gets no more work.
    fn recover(&self) -> LocalFuture<'_, Result<()>>;
}

pub trait DeviceSegment {
    /// Does what can be done before the first run. Called once, after all segments are compiled.
    fn prepare<'a>(&'a mut self, context: Context<'a>) -> LocalFuture<'a, Attempt<()>>;

    /// Each input is on the host or held by the backend. One that decides shapes is on the host, and one that the
    /// wanted outputs do not need is an empty stand-in. Gives `None` for each output that is not wanted.
    fn run<'a>(
        &'a mut self,
        inputs: &'a [Datum],
        wants: &'a [Want],
        context: Context<'a>,
    ) -> LocalFuture<'a, Attempt<Vec<Option<Datum>>>>;
}
