//! Names the files that people pass by mistake, since "corrupt at byte 0" would not tell them what to do.

use crate::Source;

const LFS_START: &[u8] = b"version https://git-lfs";
const LFS_POINTER: &str = "a Git LFS pointer; fetch the real file with `git lfs pull`";

/// As much of a file's start as it takes to tell its kind.
pub(crate) fn head(file: &dyn Source) -> Vec<u8> {
    let mut head = vec![0; file.size().min(256) as usize];
    file.read(0, &mut head);
    head
}

fn as_text(head: &[u8]) -> &[u8] {
    head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start()
}

/// What a file of external data really is. Any bytes can be weights, so one `<` or `{` proves nothing here.
pub(crate) fn mistaken_for_weights(head: &[u8]) -> Option<&'static str> {
    const MARKUP: [&str; 9] = ["<!doctype", "<html", "<head", "<body", "<meta", "<title", "<script", "<!--", "<?xml"];
    let text = as_text(head).to_ascii_lowercase();
    Some(if MARKUP.iter().any(|tag| text.starts_with(tag.as_bytes())) {
        "an HTML or XML page; check its URL"
    } else if text.starts_with(b"{\"error") {
        "an error in JSON; check its URL"
    } else if text.starts_with(LFS_START) {
        LFS_POINTER
    } else {
        return None;
    })
}

/// What a file that failed to parse really is.
pub(crate) fn mistaken_for_a_model(head: &[u8]) -> Option<&'static str> {
    let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let text = as_text(head);
    Some(if text.starts_with(b"<") {
        "an HTML or XML page; check the model's URL"
    } else if text.starts_with(LFS_START) {
        LFS_POINTER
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
