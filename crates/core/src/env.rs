//! The flags of `env`, apart from those that decide how this wasm is loaded.

use crate::Exported;
use crate::fields::Field;
use wasm_bindgen::prelude::*;
use weft_engine::MAX_THREADS;
use weft_graph::Result;

/// More threads than this seldom pay for their start on a page.
const MAX_AUTOMATIC_THREADS: u32 = 4;

/// Checks `env`, and gives the most threads that the engine may use.
#[wasm_bindgen(js_name = checkEnv)]
pub fn check_env(env: &JsValue, cores: u32, can_share_memory: bool) -> Exported<u32> {
    let env = Field { name: "env".into(), value: env.clone() };
    let wasm = env.get("wasm");
    env.get("debug").flag()?;
    wasm.get("proxy").flag()?;
    check_logging_level(&wasm.get("loggingLevel"))?;
    check_webgpu(&env.get("webgpu"))?;

    let asked = wasm.get("numThreads").integer(1..=u32::MAX).ok().flatten();
    let automatic = cores.div_ceil(2).clamp(1, MAX_AUTOMATIC_THREADS);
    Ok(if can_share_memory { asked.map_or(automatic, |count| (count as u32).min(MAX_THREADS as u32)) } else { 1 })
}

fn check_logging_level(level: &Field) -> Result<()> {
    match level.value.as_f64() {
        Some(_) => level.integer(0..=4).map(drop),
        None => level.choice(&["verbose", "info", "warning", "error", "fatal"]).map(drop),
    }
}

fn check_webgpu(webgpu: &Field) -> Result<()> {
    let device = webgpu.get("device");
    if !device.get("then").value.is_function() {
        device.having("createBuffer", "a GPUDevice")?;
    }
    webgpu.get("adapter").having("requestDevice", "a GPUAdapter")?;
    webgpu.get("powerPreference").choice(&["low-power", "high-performance"])?;
    webgpu.get("forceFallbackAdapter").flag()?;
    let profiling = webgpu.get("profiling");
    profiling.record()?;
    profiling.get("mode").choice(&["off", "default"])?;
    profiling.get("ondata").function()?;
    Ok(())
}
