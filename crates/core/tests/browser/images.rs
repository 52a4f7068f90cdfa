use crate::{assert_refused, js, json};
use fastrand::Rng;
use js_sys::Float32Array;
use wasm_bindgen::Clamped;
use wasm_bindgen_test::wasm_bindgen_test;
use web_sys::ImageData;
use weft_core::Tensor;

fn noise(rng: &mut Rng, width: usize, height: usize) -> (Vec<u8>, ImageData) {
    let bytes: Vec<u8> = (0..width * height * 4).map(|_| rng.u8(..)).collect();
    let image = ImageData::new_with_u8_clamped_array(Clamped(&bytes), width as u32).unwrap();
    // That image views wasm memory, which a conversion may grow.
    let copy = js_sys::Function::from(js("(image) => structuredClone(image)")).call1(&image, &image).unwrap();
    (bytes, copy.into())
}

fn convert(image: &ImageData, options: &str) -> Vec<f32> {
    Float32Array::new(&Tensor::from_image(image, &js(options)).unwrap().data().unwrap()).to_vec()
}

#[wasm_bindgen_test]
fn every_format_layout_and_type_follows_the_formula() {
    let mut rng = Rng::with_seed(1);
    for round in 0..100 {
        // Some pictures span several bands, and most end in a part of a vector.
        let (width, height) = (rng.usize(1..200), rng.usize(1..if round % 10 == 0 { 200 } else { 4 }));
        let (bytes, image) = noise(&mut rng, width, height);
        let format = rng.choice(["RGB", "RGBA", "BGR", "RBG"]).unwrap();
        let layout = rng.choice(["NCHW", "NHWC"]).unwrap();
        let (mut bias, mut mean, mut kind) = ([0.0; 4], [1.0; 4], "dataType: 'uint8'".to_string());
        if rng.bool() {
            (bias, mean) = (bias.map(|_| rng.f32() * -128.0), mean.map(|_| rng.f32() * 255.0 + 1.0));
            kind = format!("norm: {{bias: {bias:?}, mean: {mean:?}}}");
        }
        let options = format!("{{tensorFormat: '{format}', tensorLayout: '{layout}', {kind}}}");

        let (pixels, channels) = (width * height, format.len());
        let expected = (0..pixels * channels).map(|at| {
            let (pixel, channel) =
                if layout == "NCHW" { (at % pixels, at / pixels) } else { (at / channels, at % channels) };
            let source = "RGBA".find(&format[channel..=channel]).unwrap();
            (f32::from(bytes[pixel * 4 + source]) + bias[source]) / mean[source]
        });
        assert!(convert(&image, &options).into_iter().eq(expected), "{width}x{height} {options}");
    }
}

/// The share of each source position in output position `at`, under a triangle filter.
fn shares(from: usize, to: usize, at: usize) -> Vec<f64> {
    let scale = from as f64 / to as f64;
    let distance = |source: usize| (source as f64 + 0.5 - (at as f64 + 0.5) * scale).abs() / scale.max(1.0);
    let weights: Vec<f64> = (0..from).map(|source| (1.0 - distance(source)).max(0.0)).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

#[wasm_bindgen_test]
fn resizing_is_a_rounded_triangle_filter() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..40 {
        let [width, height, new_width, new_height] = [(); 4].map(|()| rng.usize(1..14));
        let (bytes, image) = noise(&mut rng, width, height);
        let sizes = format!("resizedWidth: {new_width}, resizedHeight: {new_height}");
        let actual =
            convert(&image, &format!("{{{sizes}, tensorFormat: 'RGBA', tensorLayout: 'NHWC', dataType: 'uint8'}}"));
        assert_eq!(actual.len(), new_width * new_height * 4);
        for (at, &value) in actual.iter().enumerate() {
            let (columns, rows) =
                (shares(width, new_width, at / 4 % new_width), shares(height, new_height, at / 4 / new_width));
            let part =
                |pixel: usize| f64::from(bytes[pixel * 4 + at % 4]) * columns[pixel % width] * rows[pixel / width];
            let expected: f64 = (0..width * height).map(part).sum();
            assert!((f64::from(value) - expected).abs() < 0.501, "{width}x{height} {sizes}: {value} for {expected}");
        }
    }
}

#[wasm_bindgen_test]
fn the_default_is_planar_rgb_floats() {
    let image = ImageData::new_with_sw(5, 2).unwrap();
    let tensor = Tensor::from_image(&image, &js("undefined")).unwrap();
    assert_eq!((tensor.type_name(), json(&tensor.dims())), ("float32".into(), "[1,3,2,5]".into()));
    assert_refused(Tensor::from_image(&image, &js("{tensorFormat: 'YUV'}")), "tensorFormat must be one of");
}
