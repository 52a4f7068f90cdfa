//! The options of sessions and of runs. Unknown keys pass, since clients hand over their own settings in the same object.

use crate::extra::flatten;
use crate::fields::{Field, is_record};
use crate::{Exported, to_js};
use wasm_bindgen::prelude::*;
use weft_engine::{Level, Options};
use weft_graph::Result;

const LOCATIONS: [&str; 4] = ["cpu", "cpu-pinned", "gpu-buffer", "ml-tensor"];
const ANY_COUNT: std::ops::RangeInclusive<u32> = 0..=u32::MAX;

/// Checks the options of `create`, and gives their `extra` as dotted keys and values.
#[wasm_bindgen(js_name = checkSessionOptions, unchecked_return_type = "[string, string][]")]
pub fn check_session_options(options: &JsValue) -> Exported<JsValue> {
    let options = Field::options(options)?;
    for_engine(&options)?;
    check_logging(&options)?;
    check_output_locations(&options.get("preferredOutputLocation"))?;
    options.get("executionMode").choice(&["sequential", "parallel"])?;
    for provider in options.get("executionProviders").items()? {
        check_provider(&provider)?;
    }
    for name in ["enableGraphCapture", "enableProfiling", "enableCpuMemArena", "enableMemPattern"] {
        options.get(name).flag()?;
    }
    for name in ["logId", "optimizedModelFilePath", "profileFilePrefix"] {
        options.get(name).text()?;
    }
    for name in ["intraOpNumThreads", "interOpNumThreads"] {
        options.get(name).integer(ANY_COUNT)?;
    }
    to_js(&flatten(&options.get("extra"))?)
}

/// Checks the options of `run`, and gives their `extra` as dotted keys and values.
#[wasm_bindgen(js_name = checkRunOptions, unchecked_return_type = "[string, string][]")]
pub fn check_run_options(options: &JsValue) -> Exported<JsValue> {
    let options = Field::options(options)?;
    check_logging(&options)?;
    options.get("terminate").flag()?;
    options.get("tag").text()?;
    let adapters = options.get("activeLoraAdapters");
    adapters.check(adapters.items()?.is_empty(), "empty, with the adapters merged into the model")?;
    to_js(&flatten(&options.get("extra"))?)
}

/// The options that shape how a model is loaded.
pub fn for_engine(options: &Field) -> Result<Options> {
    let levels = ["disabled", "basic", "extended", "layout", "all"];
    let level = match options.get("graphOptimizationLevel").choice(&levels)? {
        Some("disabled") => Level::Disabled,
        Some("basic") => Level::Basic,
        Some("extended") => Level::Extended,
        _ => Level::All,
    };
    let mut free_dimensions = Vec::new();
    for (name, size) in options.get("freeDimensionOverrides").entries()? {
        free_dimensions.extend(size.integer(ANY_COUNT)?.map(|size| (name, size)));
    }
    Ok(Options { level, free_dimensions })
}

fn check_logging(options: &Field) -> Result<()> {
    options.get("logSeverityLevel").integer(0..=4)?;
    options.get("logVerbosityLevel").integer(0..=4)?;
    Ok(())
}

fn check_output_locations(preferred: &Field) -> Result<()> {
    if !is_record(&preferred.value) {
        return preferred.choice(&LOCATIONS).map(drop);
    }
    preferred.entries()?.iter().try_for_each(|(_, location)| location.choice(&LOCATIONS).map(drop))
}

/// A provider's options are checked whether or not it is available, so that a mistake shows on every machine.
fn check_provider(provider: &Field) -> Result<()> {
    match provider.get("name").text()?.as_deref() {
        Some("webgpu") => {
            provider.get("preferredLayout").choice(&["NCHW", "NHWC"])?;
            provider.get("device").having("createBuffer", "a GPUDevice")?;
            provider.get("autotune").flag()?;
            provider.get("forceCpuNodeNames").parse::<Vec<String>>("an array of node names")?;
        }
        // Any `numThreads` will do: an invalid one means automatic.
        Some("webnn") => {
            provider.get("deviceType").choice(&["cpu", "gpu", "npu"])?;
            provider.get("powerPreference").choice(&["default", "low-power", "high-performance"])?;
            provider.get("context").having("createTensor", "an MLContext")?;
            provider.get("gpuDevice").having("createBuffer", "a GPUDevice")?;
        }
        _ => {}
    }
    Ok(())
}
