//! The readers, on files from the writer and on encodings spelled out by hand.

use std::cell::Cell;
use std::rc::Rc;

use weft_onnx::write::{FLOAT, INT64};
use weft_onnx::*;

fn read(bytes: impl Into<Vec<u8>>) -> Result<Model> {
    parse(Rc::new(bytes.into()))
}

fn refusal(bytes: impl Into<Vec<u8>>) -> String {
    read(bytes).unwrap_err().to_string()
}

/// A length-delimited field, short enough for one-byte key and length.
fn field(number: u8, payload: &[u8]) -> Vec<u8> {
    assert!(number < 16 && payload.len() < 128);
    [&[number << 3 | 2, payload.len() as u8], payload].concat()
}

fn read_graph(graph: &[u8]) -> Result<Graph> {
    Ok(read([field(7, graph), field(8, &[0x10, 17])].concat())?.graph)
}

fn read_data(tensor: &[&[u8]]) -> Result<Data> {
    Ok(read_graph(&field(5, &tensor.concat()))?.initializers.remove(0).data)
}

fn sample() -> Model {
    let (values, indices) = (Box::new(Tensor::floats("s", &[1], &[2.0])), Box::new(Tensor::ints("", &[1], &[3])));
    let named = Type::Tensor { data_type: INT64, shape: Some(vec![Dim::Name("batch".into())]) };
    let node = Node::new("my.Op", &["x", "", "w"], &["y"])
        .named("größe")
        .with("float", 0.5)
        .with("int", -3)
        .with("string", "text")
        .with("floats", vec![1.0, -2.0])
        .with("ints", vec![i64::MIN, 7])
        .with("strings", vec!["a", ""])
        .with("tensor", Tensor::strings("", &[2], &["p", "q"]))
        .with("graph", Graph::default().node(Node::new("Neg", &["x"], &["z"])).output("z"));
    let graph = Graph::default()
        .input("x", FLOAT, &[-1, 2])
        .typed_input("list", Type::Sequence(Box::new(named)))
        .initializer(Tensor::floats("w", &[2], &[1.0, 2.0]))
        .initializer(Tensor {
            name: "s".into(),
            data_type: FLOAT,
            dims: vec![4],
            data: Data::Sparse { values, indices },
        })
        .node(node)
        .output("y");
    Model::new(17, graph).importing("my", 1)
}

#[test]
fn both_formats_give_the_model_that_was_written() {
    let model = sample();
    for file in [model.to_onnx(), model.to_ort()] {
        let found = read(file).unwrap();
        assert_eq!(format!("{found:?}"), format!("{model:?}"));
        assert_eq!(found.to_onnx(), model.to_onnx());
    }
}

#[test]
fn functions_keep_overloads_defaults_and_references() {
    let call = Node::new("Elu", &["a"], &["b"]).with("alpha", AttributeValue::Reference("slope".into()));
    let mut model = sample();
    model.functions.push(Function {
        domain: "my".into(),
        name: "Op".into(),
        overload: "v2".into(),
        opsets: model.opsets.clone(),
        defaults: vec![Attribute { name: "slope".into(), value: 0.1.into() }],
        body: Graph::default().typed_input("a", Type::Undeclared).node(call).output("b"),
    });
    assert_eq!(format!("{:?}", read(model.to_onnx()).unwrap()), format!("{model:?}"));
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let model = Model::new(17, sample().graph);
    let (onnx, ort) = (model.to_onnx(), model.to_ort());
    // The last bytes of a FlatBuffers file are a terminator and padding.
    for (file, lengths) in [(&onnx, 1..onnx.len()), (&ort, 8..ort.len() - 8)] {
        for length in lengths {
            assert!(refusal(&file[..length]).contains("truncated"), "{length}: {}", refusal(&file[..length]));
        }
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    let files: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n <!DOCTYPE html><html></html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"{\"error\":\"Entry not found\"}", "JSON"),
        (b"\x10\0\0\0\0\0\0\0{\"__metadata__\"", "safetensors"),
        (b"PK\x03\x04\0\0", "ZIP"),
        (&[0; 64], "not an ONNX model"),
    ];
    for (file, word) in files {
        assert!(refusal(file).contains(word), "{}", refusal(file));
    }
}

#[test]
fn typed_fields_may_be_packed_unpacked_or_mixed() {
    let floats = [1f32.to_le_bytes(), 2f32.to_le_bytes(), 3f32.to_le_bytes()].concat();
    let Ok(Data::Raw(bytes)) = read_data(&[&[0x10, 1], &field(4, &floats[..8]), &[4 << 3 | 5], &floats[8..]]) else {
        panic!("floats are raw data")
    };
    assert_eq!(bytes.to_vec(), floats);

    let minus_one = [[0xff; 9].as_slice(), &[1]].concat();
    let Ok(Data::Varints(bytes)) = read_data(&[&[0x10, 5, 5 << 3, 0xac, 2], &field(5, &minus_one)]) else {
        panic!("16-bit integers are varints")
    };
    let mut elements = [0; 4];
    read_varints(&bytes, 2, &mut elements).unwrap();
    assert_eq!(elements, [44, 1, 0xff, 0xff]);
    assert!(read_varints(&bytes, 2, &mut [0; 6]).unwrap_err().to_string().contains("holds 2 values"));

    let floats_as_int32 = read_data(&[&[0x10, 6], &field(4, &floats)]);
    assert!(floats_as_int32.unwrap_err().to_string().contains("another type"));
}

#[test]
fn an_attribute_with_no_stated_type_takes_its_field_s() {
    let graph = read_graph(&field(1, &field(5, &field(8, &[1, 2])))).unwrap();
    assert!(matches!(&graph.nodes[0].attributes[0].value, AttributeValue::Ints(ints) if ints == &[1, 2]));
}

#[test]
fn names_in_a_legacy_encoding_stay_distinct() {
    let graph = read_graph(&field(1, &[field(1, b"caf\xe9"), field(1, b"caf\xe8")].concat())).unwrap();
    assert_eq!(graph.nodes[0].inputs, ["caf\\xe9", "caf\\xe8"]);
}

#[test]
fn external_files_are_found_wherever_they_are_used() {
    let external = |location: &str| Tensor {
        data: Data::External { location: location.into(), offset: 8, length: Some(4) },
        ..Tensor::floats("w", &[1], &[])
    };
    let branch = Graph::default().node(Node::new("Constant", &[], &["c"]).with("value", external("sub/b.bin")));
    let graph = Graph::default().initializer(external("a.bin")).initializer(external("a.bin"));
    let model = Model::new(17, graph.node(Node::new("If", &[], &[]).with("then_branch", branch)));
    let files = read(model.to_onnx()).unwrap().external_files();
    assert_eq!(files, ["a.bin", "sub/b.bin"]);
}

#[test]
fn nesting_is_bounded() {
    let innermost = || (0..MAX_NESTING).fold(Type::Undeclared, |item, _| Type::Sequence(Box::new(item)));
    let nested = |depth: usize| {
        let wrap = |inner, _| Graph::default().node(Node::new("Loop", &[], &[]).with("body", inner));
        Model::new(17, (0..depth).fold(Graph::default().typed_input("x", innermost()), wrap))
    };
    for write in [Model::to_onnx, Model::to_ort] {
        assert!(read(write(&nested(MAX_NESTING))).is_ok());
        assert!(refusal(write(&nested(MAX_NESTING + 1))).contains("nesting limit is 32"));
    }
}

struct Counting {
    bytes: Vec<u8>,
    calls: Cell<usize>,
    volume: Cell<usize>,
}

impl Source for Counting {
    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn read(&self, offset: u64, into: &mut [u8]) {
        self.calls.set(self.calls.get() + 1);
        self.volume.set(self.volume.get() + into.len());
        self.bytes.read(offset, into);
    }
}

#[test]
fn reads_are_rare_and_skip_the_weights() {
    let weights = Graph::default().initializer(Tensor::raw("w", FLOAT, &[1 << 20], vec![0; 4 << 20]));
    let model = Model::new(17, (0..2000).fold(weights, |graph, _| graph.node(Node::new("Relu", &["x"], &["y"]))));
    for bytes in [model.to_onnx(), model.to_ort()] {
        let source = Rc::new(Counting { bytes, calls: Cell::new(0), volume: Cell::new(0) });
        assert_eq!(parse(source.clone()).unwrap().graph.nodes.len(), 2000);
        assert!(source.calls.get() < 40 && source.volume.get() < 1 << 20);
    }
}
