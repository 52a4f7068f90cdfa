//! The backend on a real WebNN.

#![cfg(target_arch = "wasm32")]

mod lifetimes;
mod narrow_limits;
mod random_graphs;
mod ranges;
mod special_values;

use std::rc::Rc;
use wasm_bindgen::prelude::*;
use weft_engine::{Imported, Level, Origin, Port, Session};
use weft_graph::Graph;
use weft_testing::{drafts, grower};
use weft_webnn::WebNn;

wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);

#[wasm_bindgen(inline_js = "
export async function modest() {
  const context = await navigator.ml.createContext();
  const narrow = (key, value) => {
    if (key === 'dataTypes') return value.filter((type) => !/64|int4/.test(type));
    return key === 'rankRange' ? { ...value, max: Math.min(value.max, 4) } : value;
  };
  const limits = JSON.parse(JSON.stringify(context.opSupportLimits()), narrow);
  context.opSupportLimits = () => ({ ...limits, preferredInputLayout: 'nchw' });
  return { context };
}")]
extern "C" {
    /// A real context that admits to less, as an NPU's would: no 64-bit or 4-bit types, four axes, channels first.
    async fn modest() -> JsValue;
}

async fn open(provider: &JsValue) -> Rc<WebNn> {
    Rc::new(WebNn::open(provider).await.unwrap())
}

fn provider(json: &str) -> JsValue {
    js_sys::JSON::parse(json).unwrap()
}

/// Each node is placed by itself.
async fn session(graph: &Graph, backend: &Rc<WebNn>) -> Session {
    let mut graph = graph.clone();
    graph.nodes.iter_mut().enumerate().for_each(|(index, node)| node.origin = index);
    let import = move || {
        let ports =
            |count| (0..count).map(|index| Port { name: format!("{index}"), dtype: None, shape: None }).collect();
        let op_type = |node: &weft_graph::Node| {
            format!("{:?}", node.prim).chars().take_while(char::is_ascii_alphabetic).collect()
        };
        let origins = graph.nodes.iter().map(|node| Origin { name: String::new(), op_type: op_type(node) }).collect();
        Imported {
            graph: graph.clone(),
            origins,
            inputs: ports(graph.inputs.len()),
            outputs: ports(graph.outputs.len()),
        }
    };
    let imported = import();
    let reload = Rc::new(move || Box::pin(std::future::ready(Ok(import()))) as _);
    Session::on_devices(imported, reload, Level::All, &[backend.clone() as _]).await.unwrap()
}
