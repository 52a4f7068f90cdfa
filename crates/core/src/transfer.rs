//! A run's feeds on their way in, and its results on their way out, wherever each lies.

use crate::device::{self, Interop};
use crate::tensor::Record;
use crate::{Tensor, resident};
use js_sys::{Array, Object};
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::{Destination, Port, Session};
use weft_graph::{Datum, Error, Result, ensure, error};

type Backends = [Rc<dyn Interop>];

fn about<'a>(role: &'a str, port: &'a Port) -> impl Fn(Error) -> Error + 'a {
    move |error| error.within(&format_args!("{role} \"{}\"", port.name))
}

fn backend_for<'a>(location: &str, backends: &'a Backends) -> Result<&'a Rc<dyn Interop>> {
    let backend = backends.iter().find(|backend| backend.location() == location);
    backend.ok_or_else(|| error!("no execution provider of the session works with a {location}"))
}

enum Feed {
    Ready(Datum),
    /// A caller's resource.
    Unbound(Tensor),
}

/// Host data is copied before any wait, since the caller may refill it. A caller's resources are bound after, to the
/// device that the run will use.
pub(crate) async fn feeds(engine: &mut Session, backends: &Backends, records: &Array) -> Result<Vec<Datum>> {
    let (count, given) = (engine.inputs().len(), records.length());
    ensure!(given as usize == count, "the model has {count} inputs, not {given}");
    let take = |record: Record| -> Result<Feed> {
        if let Some(key) = record.storage() {
            return Ok(Feed::Ready(resident::feed(key, &record)?));
        } else if let Some(key) = record.output() {
            return Ok(Feed::Ready(Datum::Device(device::output::find(key)?)));
        }
        let tensor = Tensor::from_record(&record)?;
        Ok(if tensor.is_on_host() { Feed::Ready(Datum::Host(tensor.copy_in()?)) } else { Feed::Unbound(tensor) })
    };
    let taken = records.iter().zip(engine.inputs());
    let taken = taken.map(|(record, port)| take(record.unchecked_into()).map_err(about("input", port)));
    let taken = taken.collect::<Result<Vec<_>>>()?;
    if !backends.is_empty() {
        Box::pin(engine.revive()).await?;
    }
    let bind = |feed| match feed {
        Feed::Ready(datum) => Ok(datum),
        Feed::Unbound(tensor) => tensor.bind(&**backend_for(&tensor.location(), backends)?).map(Datum::Device),
    };
    taken.into_iter().zip(engine.inputs()).map(|(feed, port)| bind(feed).map_err(about("input", port))).collect()
}

/// Where each of a run's results is to go.
pub(crate) struct Fetches<'a> {
    pub destinations: Vec<(usize, Destination)>,
    backends: &'a Backends,
    targets: Option<Array>,
    keeps: bool,
}

impl<'a> Fetches<'a> {
    /// A target with a location and no resource asks for a new tensor there.
    pub fn new(
        engine: &Session,
        backends: &'a Backends,
        outputs: &[usize],
        targets: Option<Array>,
        keeps: bool,
    ) -> Result<Fetches<'a>> {
        let mut fetches = Fetches { destinations: Vec::with_capacity(outputs.len()), backends, targets, keeps };
        for (position, &output) in outputs.iter().enumerate() {
            let destination = fetches.destination(position).map_err(about("output", &engine.outputs()[output]))?;
            fetches.destinations.push((output, destination));
        }
        Ok(fetches)
    }

    fn target(&self, position: usize) -> Option<Record> {
        self.targets.as_ref().map(|targets| targets.get(position as u32)).filter(JsValue::is_object).map(Into::into)
    }

    fn destination(&self, position: usize) -> Result<Destination> {
        let Some(target) = self.target(position) else {
            return Ok(if self.keeps && self.backends.is_empty() { Destination::Anywhere } else { Destination::Host });
        };
        let Some(location) = target.location() else { return Ok(Destination::Host) };
        let backend = backend_for(&location, self.backends)?;
        Ok(match target.resource().is_undefined() {
            true => Destination::Device(backend.clone()),
            false => Destination::Into(backend.clone(), Tensor::from_record(&target)?.bind(&**backend)?),
        })
    }

    /// Writes no array, and keeps no result, unless all are right.
    pub fn records(&self, ports: &[Port], results: Vec<Datum>) -> Result<Array> {
        let mut copies = Vec::with_capacity(results.len());
        for (position, (result, (output, destination))) in results.iter().zip(&self.destinations).enumerate() {
            let target = self.target(position).filter(|target| target.location().is_none());
            let stays = match (result, destination) {
                (Datum::Device(_), Destination::Device(_) | Destination::Into(..)) => true,
                _ => self.keeps && target.is_none() && resident::can_stay(result),
            };
            let copy = || -> Result<_> {
                let dense = resident::dense(result.clone())?;
                Ok((Tensor::destination(&dense, target.as_ref())?, dense))
            };
            copies.push((!stays).then(copy).transpose().map_err(about("output", &ports[*output]))?);
        }
        let records = Array::new();
        for ((copy, result), (_, destination)) in copies.into_iter().zip(results).zip(&self.destinations) {
            let record = match (copy, result, destination) {
                (Some((array, dense)), ..) => array.copy_out(&dense).and_then(|()| array.to_record())?,
                (_, _, Destination::Into(..)) => Object::new().unchecked_into(),
                (_, Datum::Device(tensor), Destination::Device(backend)) => {
                    let is_it = |other: &&Rc<dyn Interop>| std::ptr::addr_eq(Rc::as_ptr(other), Rc::as_ptr(backend));
                    let backend = self.backends.iter().find(is_it).ok_or_else(|| error!("a result is on no device"))?;
                    device::output::keep(tensor, backend.exporter())?
                }
                (_, result, _) => resident::keep(&result)?,
            };
            records.push(&record);
        }
        Ok(records)
    }
}
