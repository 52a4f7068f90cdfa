//! The backend in the browser: contexts, graphs and tensors.

mod bindings;
mod build;
mod context;
mod segment;
mod tensor;

use crate::limits::natural;
use crate::lower;
use crate::recipe::Recipe;
use bindings::set;
use build::{GraphCompiler, SharedConstants, name};
use context::{Context, Owned, Request};
use js_sys::Object;
use segment::{Segment, tensor_of};
use std::cell::RefCell;
use std::rc::Rc;
use tensor::MlTensor;
use wasm_bindgen::JsValue;
use weft_graph::{Attempt, Backend, DType, Datum, DeviceSegment, DeviceTensor, Graph, LocalFuture, Node, Origin};
use weft_graph::{Result, ensure, error};

const MAX_COPIERS: usize = 16;

/// One session's share of a context.
pub struct WebNn(RefCell<Rc<Context>>);

impl WebNn {
    /// `provider` is an entry of `executionProviders`.
    pub async fn open(provider: &JsValue) -> Result<WebNn> {
        Ok(WebNn(Context::open(&Request::new(provider)).await?.into()))
    }

    fn context(&self) -> Rc<Context> {
        self.0.borrow().clone()
    }

    /// A caller's `MLTensor`, which is never destroyed here.
    pub fn wrap(&self, resource: &JsValue, dtype: DType, shape: &[usize]) -> Result<Rc<dyn DeviceTensor>> {
        Ok(Rc::new(MlTensor::wrap(&self.context(), resource, dtype, shape)?))
    }

    /// What the context's tensors take. WebNN does not tell what its graphs do.
    pub fn bytes_in_use(&self) -> u64 {
        self.context().pool.borrow().bytes()
    }

    /// The `MLTensor` behind a tensor of this backend's.
    pub fn resource(tensor: &dyn DeviceTensor) -> JsValue {
        tensor.downcast::<MlTensor>().map(|tensor| tensor.resource.clone().into()).unwrap_or_default()
    }
}

impl Backend for WebNn {
    fn name(&self) -> &'static str {
        "webnn"
    }

    fn declines(&self, node: &Node, graph: &Graph, _: &Origin) -> Option<String> {
        lower::declines(node, graph, &self.context().limits)
    }

    fn compile(&self, graph: Graph, _: weft_graph::Context) -> Attempt<Box<dyn DeviceSegment>> {
        Ok(Box::new(Segment::new(graph, self.context())))
    }

    fn holds(&self, tensor: &dyn DeviceTensor) -> bool {
        tensor.downcast::<MlTensor>().is_some_and(|tensor| tensor.is_on(&self.context()))
    }

    fn store<'a>(
        &'a self,
        datum: &'a Datum,
        target: Option<Rc<dyn DeviceTensor>>,
    ) -> LocalFuture<'a, Result<Rc<dyn DeviceTensor>>> {
        Box::pin(async move {
            let (context, dtype, shape) = (self.context(), datum.dtype(), weft_graph::Operand::shape(datum));
            let target = match target {
                Some(target) => target,
                None => {
                    ensure!(!shape.contains(&0), "it is empty, and an MLTensor cannot be");
                    context.limits.check("output", "", natural(dtype), shape.len())?;
                    Rc::new(MlTensor::new(&context, dtype, natural(dtype), shape).await?)
                }
            };
            copy(&context, datum, target.downcast().ok_or_else(|| error!("it is not an MLTensor"))?).await?;
            Ok(target)
        })
    }

    fn lost(&self) -> Option<String> {
        self.context().is_lost().then(|| "the WebNN context is lost".into())
    }

    fn recover(&self) -> LocalFuture<'_, Result<()>> {
        Box::pin(async {
            self.0.replace(Context::open(self.context().request()).await?);
            Ok(())
        })
    }
}

fn dispatch(context: &Context, graph: &Owned, inputs: &Object, outputs: &Object) -> Result<()> {
    context.on_tensors(context.raw.dispatch(&graph.0, inputs, outputs))
}

/// Fills `target` from the host or from another tensor of its type and shape.
async fn copy(context: &Rc<Context>, source: &Datum, target: &MlTensor) -> Result<()> {
    let Some(source) = tensor_of(source) else {
        let tensor = source.clone().into_host().await?;
        if target.is_writable() {
            return target.write(&tensor);
        }
        // A caller's target need only be fit for a graph to write.
        let staged = MlTensor::new(context, target.dtype(), natural(target.dtype()), target.shape()).await?;
        staged.write(&tensor)?;
        return copy_within(context, &staged, target).await;
    };
    copy_within(context, source, target).await
}

/// WebNN has no call that copies, so a graph of one step does it.
async fn copy_within(context: &Context, source: &MlTensor, target: &MlTensor) -> Result<()> {
    if source.resource == target.resource {
        return Ok(());
    }
    let (dtype, shape) = (natural(source.dtype()), source.shape());
    let mut recipe = Recipe::new(context.limits.clone());
    let input = recipe.input(0, dtype, shape, false);
    let output = recipe.distinct(input);
    let known = context.pool.borrow().copiers.iter().find(|copier| copier.0 == dtype && copier.1 == shape).cloned();
    let graph = match known {
        Some((.., graph)) => graph,
        None => {
            let compiler = GraphCompiler { context, recipe: &recipe, shared: &SharedConstants::default() };
            let graph = Rc::new(compiler.build(&[output.0], &[output]).await?);
            let copiers = &mut context.pool.borrow_mut().copiers;
            copiers.drain(..(copiers.len() + 1).saturating_sub(MAX_COPIERS));
            copiers.push((dtype, shape.to_vec(), graph.clone()));
            graph
        }
    };
    let [inputs, outputs] = [(input, source), (output, target)].map(|(operand, tensor)| {
        let named = Object::new();
        set(&named, &name(operand), &tensor.resource);
        named
    });
    dispatch(context, &graph, &inputs, &outputs)
}
