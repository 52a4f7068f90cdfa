use crate::{assert_refused, js, json};
use wasm_bindgen_test::wasm_bindgen_test;
use weft_core::{check_env, check_run_options, check_session_options};

#[wasm_bindgen_test]
fn a_refusal_gives_the_name_the_choices_and_the_value() {
    let options = js("{executionProviders: ['wasm', {name: 'webnn', deviceType: [1, 'a']}]}");
    let message = r#"executionProviders[1].deviceType must be one of "cpu", "gpu", "npu", but is [1, "a"]."#;
    assert_refused(check_session_options(&options), message);
    assert_refused(check_run_options(&js("{tag: Symbol('s')}")), "tag must be a string, but is Symbol(s).");
    assert_refused(check_run_options(&js("{logSeverityLevel: NaN}")), "from 0 to 4, but is NaN.");
}

#[wasm_bindgen_test]
fn what_is_null_or_unknown_passes_and_extra_is_flattened() {
    let extra = check_session_options(&js("{logId: null, unknown: 1, extra: {a: {b: false, c: null}, d: 2}}"));
    assert_eq!(json(&extra.unwrap()), r#"[["a.b","0"],["d","2"]]"#);
}

#[wasm_bindgen_test]
fn threads_follow_the_flag_the_cores_and_isolation() {
    let threads =
        |asked, cores, isolated| check_env(&js(&format!("{{wasm: {{numThreads: {asked}}}}}")), cores, isolated);
    let counts = [threads("6", 2, true), threads("6", 2, false), threads("0", 3, true), threads("'a'", 64, true)];
    assert_eq!(counts.map(Result::unwrap), [6, 1, 2, 4]);
}
