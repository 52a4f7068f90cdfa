//! Weights that stay in the file until a backend takes them.

#[allow(dead_code)]
mod common;

use common::*;
use std::cell::Cell;
use std::rc::Rc;
use weft_engine::{Files, Options, Session, Source, parse};
use weft_graph::MIN_LAZY_BYTES;
use weft_onnx::write::FLOAT;
use weft_onnx::{Graph, Model, Node, Tensor};

const SIDE: usize = 131;
const SQUARE: [i64; 2] = [SIDE as i64; 2];
const _: () = assert!(4 * SIDE * SIDE > 2 * MIN_LAZY_BYTES);

/// Small whole numbers, whose sums and products are exact in any order.
fn whole_numbers(count: usize, random: &mut fastrand::Rng) -> Vec<f32> {
    (0..count).map(|_| random.i8(-2..=2).into()).collect()
}

/// `x` times a matrix that random steps make from `w0` and `w1`.
fn chain(random: &mut fastrand::Rng) -> Graph {
    let ints = |name, value: usize| Tensor::ints(name, &[1], &[value as i64]);
    let constants =
        [ints("from", 7), ints("to", SIDE + 7), Tensor::floats("row", &SQUARE[1..], &whole_numbers(SIDE, random))];
    let mut graph = constants.into_iter().fold(Graph::default(), Graph::initializer).input("x", FLOAT, &[2, SQUARE[0]]);
    let last = random.usize(2..14);
    for step in 2..=last {
        let [made, latest, any] = [step, step - 1, random.usize(..step)].map(|number| format!("w{number}"));
        graph = match random.u8(..4) {
            0 => graph.node(Node::new("Transpose", &[&latest], &[&made])),
            1 => graph.node(Node::new("Sub", &[&latest, &any], &[&made])),
            2 => graph.node(Node::new("Add", &[&latest, "row"], &[&made])),
            _ => {
                let tall = format!("tall{step}");
                let graph = graph.node(Node::new("Concat", &[&latest, &any], &[&tall]).with("axis", 0));
                graph.node(Node::new("Slice", &[&tall, "from", "to"], &[&made]))
            }
        };
    }
    let product = Node::new("MatMul", &["x", &format!("w{last}")], &["product"]);
    let graph = graph.node(product).node(Node::new("Mul", &["product", "row"], &["y"])).output("y");
    if random.bool() { graph.output(&format!("w{}", random.usize(..=last))) } else { graph }
}

#[test]
fn stored_weights_give_what_fed_ones_do() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [a, b] = [(); 2].map(|()| whole_numbers(SIDE * SIDE, &mut random));
        let x = floats(&[2, SIDE], &whole_numbers(2 * SIDE, &mut random));
        let graph = || chain(&mut random.clone());
        let stored =
            graph().initializer(Tensor::floats("w0", &SQUARE, &a)).initializer(Tensor::floats("w1", &SQUARE, &b));
        let fed = graph().input("w0", FLOAT, &SQUARE).input("w1", FLOAT, &SQUARE);
        let run = |graph, feeds: &[_]| -> Vec<_> {
            let results = run_session(&mut load(&Model::new(17, graph)).unwrap(), feeds).unwrap();
            results.iter().map(|result| (result.shape().to_vec(), result.to_floats().unwrap())).collect()
        };
        let feeds = [x, floats(&[SIDE; 2], &a), floats(&[SIDE; 2], &b)];
        assert!(run(stored, &feeds[..1]) == run(fed, &feeds), "seed {seed}");
    }
}

#[test]
fn weights_that_differ_in_one_element_are_not_merged() {
    let (zeros, x) = (vec![0.0; SIDE * SIDE], floats(&[1, SIDE], &[1.0; SIDE]));
    for place in [0, 3, 5000, SIDE * SIDE - 1] {
        let mut other = zeros.clone();
        other[place] = 1.0;
        let mut graph = Graph::default().input("x", FLOAT, &[1, SQUARE[0]]);
        for (name, values) in [("a", &zeros), ("b", &other)] {
            let (turned, y) = (format!("{name}t"), format!("{name}y"));
            graph = graph.initializer(Tensor::floats(name, &SQUARE, values)).node(Node::new(
                "Transpose",
                &[name],
                &[&turned],
            ));
            graph = graph.node(Node::new("MatMul", &["x", &turned], &[&y])).output(&y);
        }
        let results = run_session(&mut load(&Model::new(17, graph)).unwrap(), std::slice::from_ref(&x)).unwrap();
        let mut expected = [0.0; SIDE];
        assert_eq!(results[0], floats(&[1, SIDE], &expected));
        expected[place / SIDE] = 1.0;
        assert_eq!(results[1], floats(&[1, SIDE], &expected));
    }
}

struct Counted(Vec<u8>, Rc<Cell<usize>>);

impl Source for Counted {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&self, offset: u64, into: &mut [u8]) {
        self.1.set(self.1.get() + into.len());
        self.0.read(offset, into);
    }
}

#[test]
fn a_weight_is_read_once_or_never_and_the_file_is_let_go() {
    const WIDTH: i64 = 512;
    let weight = |name, value| Tensor::floats(name, &[WIDTH; 2], &vec![value; (WIDTH * WIDTH) as usize]);
    let graph = Graph::default()
        .input("x", FLOAT, &[1, WIDTH])
        .initializer(weight("w", 1.0))
        .initializer(weight("unused", 2.0));
    let graph = graph
        .node(Node::new("Neg", &["unused"], &["dead"]))
        .node(Node::new("Gemm", &["x", "w"], &["y"]).with("transB", 1));
    let read = Rc::new(Cell::new(0));
    let file = Rc::new(Counted(Model::new(17, graph.output("y")).to_onnx(), read.clone()));
    let mut session = Session::new(parse(file).unwrap(), Files::default(), &Options::default()).unwrap();
    assert_eq!((read.get() / (4 * WIDTH * WIDTH) as usize, Rc::strong_count(&read)), (1, 1));
    let [x, y] = [1.0, WIDTH as f32].map(|value| floats(&[1, WIDTH as usize], &[value; WIDTH as usize]));
    assert_eq!(run_session(&mut session, &[x]).unwrap(), [y]);
}
