//! KV caches that grow in place, attention that reads them, and the plans that follow their length.

use super::{Case, Kernels, check, evaluate, property};
use crate::{Cache, Segment, Weights, Workspace};
use fastrand::Rng;
use pollster::block_on;
use weft_graph::{
    Attention, Binary, Builder, Context, DType, Datum, Dim, Fact, Graph, Operand, Origin, PadMode, Prim, Result,
    Tensor, Want,
};

/// From the past, the new part and for a scatter its indices and padding: the cache, its first row, and its sum with
/// itself, which read it where it lies.
fn appending(dtype: DType, shape: &[usize], axis: usize, is_scatter: bool) -> Result<Graph> {
    let mut b = Builder::default();
    let dims = || (0..shape.len()).map(|at| if at == axis { Dim::fresh() } else { shape[at].into() }).collect();
    let past = b.input(Fact::new(dtype, Some(dims())));
    let cache = if is_scatter {
        let new = b.input(Fact::ranked(dtype, shape.len() - axis));
        let (indices, pads) = (b.input(Fact::ranked(DType::I64, 2)), b.input(Fact::fixed(DType::I64, &[2])));
        let inputs = [past, pads, b.scalar(dtype, 3.0)?, b.ints(&[axis as i64])?];
        let padded = b.add(Prim::Pad(PadMode::Constant), &inputs)?;
        b.add(Prim::ScatterNd { combine: None }, &[padded, indices, new])?
    } else {
        let new = b.input(Fact::new(dtype, Some(dims())));
        b.concat(&[past, new], axis as i64)?
    };
    let wide = b.cast(cache, DType::F32)?;
    let outputs = vec![cache, b.slice(cache, 0, 0, 1)?, b.binary(Binary::Add, wide, wide)?];
    Ok(b.finish(outputs))
}

/// One row for each position of the earlier axes: mostly in the new part, which otherwise keeps its padding.
fn scattered(case: &mut Case, past: &Tensor, axis: usize, added: usize) -> Result<Vec<Tensor>> {
    let (shape, mut indices) = (past.shape(), Vec::new());
    let (rows, strides) = (shape[..axis].iter().product(), weft_graph::geometry::strides(&shape[..axis]));
    let length = shape[axis] + added;
    let first = if added == 0 || case.random.usize(..6) == 0 { 0 } else { shape[axis] };
    for row in 0..rows {
        indices.extend((0..axis).map(|at| (row / strides[at] % shape[at]) as i64));
        indices.push(case.random.usize(first..length) as i64 - case.pick(&[0, length as i64]));
    }
    Ok(vec![
        case.tensor(past.dtype(), &[&[rows], &shape[axis + 1..]].concat())?,
        Tensor::from_ints(DType::I64, &[rows, axis + 1], &indices)?,
        Tensor::from_ints(DType::I64, &[2], &[0, added as i64])?,
    ])
}

fn grow_a_tree(seed: u64, context: Context) -> Result<usize> {
    let mut case = Case { random: Rng::with_seed(seed), builder: Builder::default(), feeds: Vec::new() };
    let (rank, dtype, is_scatter) = (case.size(4), case.pick(&[DType::F32, DType::F16, DType::U8]), seed % 2 == 1);
    let (mut shape, axis) = (case.sizes(rank, 3), case.random.usize(..rank));
    let graph = appending(dtype, &shape, axis, is_scatter)?;
    let mut segment = Segment::new(graph.clone(), &mut Weights::default(), context)?;
    segment.schedule(&[Want::Device, Want::Host, Want::Host]);
    shape[axis] = case.pick(&[0, 1, 14, 60]);
    let start = case.tensor(dtype, &shape)?;
    let (mut caches, mut in_place, workspace) = (vec![(Datum::Host(start.clone()), start)], 0, Workspace::default());
    for _ in 0..30 {
        let is_branch = case.random.usize(..5) == 0;
        let (past, dense) =
            caches[if is_branch { case.random.usize(..caches.len()) } else { caches.len() - 1 }].clone();
        shape[axis] = case.pick(&[0, 1, 1, 1, 5]).max(usize::from(dense.count() == 0));
        let rest = if is_scatter {
            scattered(&mut case, &dense, axis, shape[axis])?
        } else {
            vec![case.tensor(dtype, &shape)?]
        };
        let expected = evaluate(&graph, &[&[dense], &rest[..]].concat());
        let feeds = [past.clone()].into_iter().chain(rest.into_iter().map(Datum::Host)).collect();
        let results = block_on(segment.run(feeds, &[true; 3], &workspace, context))?;
        for (result, expected) in results.iter().zip(&expected) {
            assert_eq!(&block_on(result.clone().into_host())?, expected, "seed {seed}");
        }
        let addresses = [&past, &results[0]].map(|cache| Cache::of(cache).map(Cache::address));
        in_place += usize::from(addresses[0].is_some() && addresses[0] == addresses[1]);
        caches.push((results[0].clone(), expected[0].clone()));
    }
    for (cache, expected) in caches {
        assert_eq!(block_on(cache.into_host())?, expected, "seed {seed}: an old cache has changed");
    }
    Ok(in_place)
}

#[property]
fn caches_grow_in_place_and_stay_values() {
    let (ran, origins) = (Kernels::default(), [Origin::default()]);
    for seed in 0..60 {
        let in_place = grow_a_tree(seed, Context { origins: &origins, monitor: &ran }).unwrap();
        assert!(in_place >= 5, "seed {seed}: only {in_place} appends were in place");
    }
}

#[property]
fn grouped_heads_decode_from_floats_and_halves() {
    check(80, &["attention"], 1e-5, |case| {
        let (heads, group, queries) = (case.size(2), case.size(8), case.pick(&[1, 1, 1, 2, 3]));
        let most_keys = case.pick(&[9, 110, 110, 450]);
        let (keys, depth, width) = (case.size(most_keys), case.size(14), case.size(14));
        let mut inputs = vec![case.input(DType::F32, &[heads, group, queries, depth])?];
        for size in [depth, width] {
            let dtype = case.pick(&[DType::F32, DType::F16]);
            let stored = case.input(dtype, &[heads, 1, keys, size])?;
            inputs.push(case.builder.cast(stored, DType::F32)?);
        }
        inputs.push(case.broadcast_input(&[heads, group, queries, keys])?);
        let pairs: Vec<i64> = (0..group).flat_map(|_| [-9..60, 40..500].map(|range| case.random.i64(range))).collect();
        inputs.push(case.feed(Tensor::from_ints(DType::I32, &[group, 1, 2], &pairs)?));
        let options = Attention {
            scale: 0.5,
            softcap: 0.0,
            zero_masked_rows: true,
            has_mask: true,
            has_sinks: false,
            has_bounds: true,
        };
        Ok(vec![case.builder.add(Prim::Attention(options), &inputs)?])
    });
}

/// Two inputs whose sizes change apart, so that each plan keeps some of the last one's steps, and some runs fail.
#[property]
fn a_plan_made_from_the_last_one_is_a_new_plan() {
    let build = || -> Result<Graph> {
        let mut b = Builder::default();
        let [x, y] = [0, 1].map(|_| b.input(Fact::ranked(DType::F32, 2)));
        let mut outputs = Vec::new();
        for input in [x, y, x] {
            let (turned, flat) = (b.transpose(input, &[1, 0])?, b.reshape_to(input, &[-1])?);
            let (product, size) = (b.add(Prim::MatMul, &[input, turned])?, b.dim(input, 1)?);
            let (size, copied) = (b.cast(size, DType::F32)?, b.reshape_to(turned, &[-1])?);
            outputs.extend([b.binary(Binary::Mul, product, size)?, b.binary(Binary::Sub, flat, copied)?]);
        }
        outputs.push(b.binary(Binary::Add, outputs[0], outputs[2])?);
        Ok(b.finish(outputs))
    };
    let (graph, origins, workspace) = (build().unwrap(), [Origin::default()], Workspace::default());
    let context = Context { origins: &origins, monitor: &() };
    let load = || Segment::new(graph.clone(), &mut Weights::default(), context).unwrap();
    let mut case = Case { random: Rng::with_seed(1), builder: Builder::default(), feeds: Vec::new() };
    let (mut segment, mut shapes, mut wanted, mut failures) = (load(), [[1, 1]; 2], [true; 7], 0);
    for _ in 0..400 {
        shapes[case.random.usize(..2)][case.random.usize(..2)] = case.pick(&[0, 1, 1, 3, 3, 5]);
        wanted[case.random.usize(..7)] ^= case.random.usize(..8) == 0;
        let feeds = shapes.map(|shape| Datum::Host(case.tensor(DType::F32, &shape).unwrap()));
        let [got, expected] = [&mut segment, &mut load()].map(|segment| {
            let results = block_on(segment.run(feeds.to_vec(), &wanted, &workspace, context));
            results.map(|results| results.iter().map(|result| result.host().cloned()).collect::<Vec<_>>())
        });
        failures += usize::from(expected.is_err());
        assert_eq!(got, expected, "{shapes:?}");
    }
    assert!((10..300).contains(&failures), "{failures} runs failed");
}
