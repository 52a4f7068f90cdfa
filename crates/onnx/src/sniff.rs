//! Names the files that people pass by mistake, since "corrupt at byte 0" would not tell them what to do.

/// How much of a file's start [`mistaken_for_a_model`] wants.
pub(crate) const HEAD: u64 = 256;

/// What a file that failed to parse really is.
pub(crate) fn mistaken_for_a_model(head: &[u8]) -> Option<&'static str> {
    let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    Some(if text.starts_with(b"<") {
        "an HTML or XML page; check the model's URL"
    } else if text.starts_with(b"version https://git-lfs") {
        "a Git LFS pointer; fetch the real file with `git lfs pull`"
    } else if has(8, b"{\"") {
        "a safetensors file; export the model to ONNX"
    } else if text.starts_with(b"{") {
        "JSON; check the model's URL"
    } else if has(0, b"PK\x03\x04") {
        "a ZIP archive, such as a PyTorch or Keras checkpoint; unpack it or export it to ONNX"
    } else if has(0, b"\x1f\x8b") {
        "compressed with gzip; decompress it first"
    } else if has(0, b"GGUF") || has(4, b"TFL3") || has(0, b"\x89HDF") {
        "a GGUF, TensorFlow Lite or HDF5 file; convert it to ONNX"
    } else {
        return None;
    })
}
