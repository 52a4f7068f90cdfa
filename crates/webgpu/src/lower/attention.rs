//! Attention that never writes its scores out, and linear attention.

use super::reduce::{TEAM_THREADS, team_for};
use super::{Lowering, decline, extent};
use crate::job::{Job, Kernel};
use crate::layout::{Axis, count_of};
use crate::lazy::Lazy;
use weft_graph::{Attempt, Attention, DType};

/// The keys, and the columns of values, that sixteen threads take at once.
const TILE: usize = 64;
/// Workgroups that keep a GPU busy with a prompt. One token waits on memory, and needs four times as many.
const ENOUGH_GROUPS: usize = 128;
/// Up to this many keys, joining shares would take as long as splitting them saves.
const FEW_KEYS: usize = 3 * TILE;
/// The rows of a linear attention's state that a thread keeps in registers.
const STATE_ROWS: usize = 16;

/// `rows` queries for each of `down` lines of threads, and `share` keys for each workgroup.
struct Cut {
    rows: usize,
    down: usize,
    share: usize,
}

fn cut(matrices: usize, queries: usize, keys: usize) -> Cut {
    let (rows, down) = match queries {
        ..=4 => (1, 4),
        5..=8 => (1, 8),
        _ if queries > 16 && matrices.saturating_mul(queries.div_ceil(32)) >= ENOUGH_GROUPS => (4, 8),
        _ => (2, 8),
    };
    let (enough, least) = if rows == 1 { (4 * ENOUGH_GROUPS, TILE) } else { (ENOUGH_GROUPS, 4 * TILE) };
    let splits =
        if keys <= FEW_KEYS { 1 } else { enough.div_ceil(matrices.saturating_mul(queries.div_ceil(rows * down))) };
    Cut { rows, down, share: keys.div_ceil(splits).max(least).next_multiple_of(TILE) }
}

impl Lowering<'_> {
    pub fn attention(&mut self, operands: Vec<Lazy>, options: Attention, shape: &[usize]) -> Attempt<Lazy> {
        let (batch, &[queries, width]) = shape.split_at(shape.len() - 2) else {
            return decline("it has no rows".into());
        };
        let [keys, depth] = [2, 1].map(|back| operands[1].shape[operands[1].rank() - back]);
        // Heads that share their keys become more rows of one matrix, so that each key is read once for all of them.
        let is_shared = |x: &Lazy| x.rank() < 3 || x.shape[x.rank() - 3] == 1;
        let (batch, group) = match batch.split_last() {
            Some((&group, outer)) if operands[1..3].iter().all(is_shared) => (outer, Some(group)),
            _ => (batch, None),
        };
        let (batches, rows) = (extent(batch)?, extent(&[queries, group.unwrap_or(1)])?);
        let mut by_query: Vec<usize> = (0..shape.len()).collect();
        if group.is_some() {
            by_query.swap(batch.len(), batch.len() + 1);
        }

        let quads = width.div_ceil(TILE).min(4);
        let matrices = extent(&[batches, width.div_ceil(quads * TILE)])?;
        let Cut { rows: each, down, share } = cut(matrices, rows, keys);
        let (splits, threads, tall) = (keys.div_ceil(share).max(1), 16 * down, each * down);
        // The lines of `wgsl/attention.wgsl` take 144 bytes each.
        let value_keys = if 144 * (2 * tall + 81) <= self.abilities.workgroup_bytes || tall <= 16 { 32 } else { 16 };
        let unseen = Lazy::float(if options.zero_masked_rows || keys == 0 { 0.0 } else { f32::NAN });
        let mut job =
            Job::new(Kernel::Attention, DType::F32, threads, count_of(&[matrices, rows.div_ceil(tall), splits]))
                .constants(&[("ROWS", each), ("DOWN", down), ("QUADS", quads), ("SPLIT", (splits > 1).into())])
                .constants(&[("KEY_LOADS", 8 * TILE / threads), ("QUERY_LOADS", (8 * tall).div_ceil(threads))])
                .constants(&[
                    ("VALUE_KEYS", value_keys),
                    ("VALUE_QUADS", value_keys / 4),
                    ("VALUE_LOADS", value_keys / down),
                ])
                .constants(&[("RAGGED", (depth % 32 != 0).into()), ("CAPPED", (options.softcap != 0.0).into())])
                .with(&[("batches", batches), ("rows", rows), ("keys", keys), ("depth", depth), ("width", width)])
                .with(&[("splits", splits), ("share", share)])
                .calling("scale", Lazy::float(options.scale), None)
                .calling("softcap", Lazy::float(options.softcap), None)
                .calling("unseen", unseen.clone(), None);
        job.flops = 2.0 * batches as f64 * rows as f64 * keys as f64 * (depth + width) as f64;

        for (operand, name, length) in [(&operands[1], "k", depth), (&operands[2], "v", width)] {
            let operand = self.reused(operand.clone())?;
            let operand = self.repeated(operand, &[batch, group.map(|_| 1).as_slice(), &[keys, length]].concat())?;
            job = job.calling(name, operand.reshaped(&[batches, keys, length]), Some(2));
        }
        let [mask, sinks, bounds] = options.optional(&operands);
        for (operand, name, flag, length) in [
            (operands.first(), "q", "QUERIES", depth),
            (mask, "mask", "MASKED", keys),
            (sinks, "sinks", "SINKS", 1),
            (bounds, "bounds", "BOUNDED", 2),
        ] {
            let Some(operand) = operand else { continue };
            let operand = self.reused(operand.clone())?;
            let operand = self.repeated(operand, &[&shape[..shape.len() - 1], &[length]].concat())?;
            let operand = self.permuted(operand, &by_query)?.reshaped(&[batches, rows, length]);
            job = job.constants(&[(flag, 1)]).calling(name, operand, matches!(name, "q" | "mask").then_some(2));
        }

        let result = if splits == 1 {
            self.launch(job, DType::F32, &[batches, rows, width], Some(2))?
        } else {
            let lines = extent(&[batches, rows])?;
            let shares = self.launch(job, DType::F32, &[lines, splits, 4 + width.next_multiple_of(4)], Some(2))?;
            let items = extent(&[lines, width.div_ceil(4)])?;
            let job = self.teams(Kernel::AttentionMerge, DType::F32, items, team_for(splits, 4).min(8));
            let job = job.with(&[("splits", splits), ("width", width)]).calling("x", shares, Some(2));
            self.launch(job.calling("unseen", unseen, None), DType::F32, &[lines, width], Some(1))?
        };
        self.permuted(result.reshaped(&by_query.iter().map(|&axis| shape[axis]).collect::<Vec<_>>()), &by_query)
    }

    /// `x [batch, length, own, size]` as `[batch * length * heads, size]`, where neighbouring heads share one.
    fn by_head(&mut self, x: Lazy, heads: usize, size: usize) -> Attempt<Lazy> {
        let (tokens, own) = (extent(&x.shape[..2])?, x.shape[2]);
        let x = self.reused(x)?;
        let x = x.clone().reshaped(&[tokens, own, 1, x.shape.get(3).copied().unwrap_or(1)]);
        Ok(self.repeated(x, &[tokens, own, heads / own, size])?.reshaped(&[extent(&[tokens, heads])?, size]))
    }

    pub fn linear_attention(&mut self, mut operands: Vec<Lazy>, history: bool) -> Attempt<Vec<Lazy>> {
        let state = self.reused(operands.remove(3))?;
        let (length, query_heads) = (operands[0].shape[1], operands[0].shape[2]);
        let &[batch, heads, depth, width] = &state.shape[..] else {
            return decline("its state is not of rank 4".into());
        };
        if depth > STATE_ROWS * TEAM_THREADS {
            return decline(format!(
                "its keys have {depth} elements, and the kernel takes up to {}",
                STATE_ROWS * TEAM_THREADS
            ));
        }
        let (team, queries) = (depth.div_ceil(STATE_ROWS).next_power_of_two(), (query_heads / heads).max(1));
        // All results follow each other in one buffer.
        let counts = [
            extent(&[batch, length, heads, queries, width])?,
            extent(&state.shape)?,
            extent(&[usize::from(history) * length, batch, heads, depth, width])?,
        ];
        let starts = [0, counts[0], counts[0] + counts[1]];
        let mut job = (self.teams(Kernel::LinearAttention, DType::F32, extent(&[batch, heads, width])?, team))
            .constants(&[
                ("QUADS", depth.div_ceil(4 * team)),
                ("DELTA", operands.len() - 4),
                ("HISTORY", history.into()),
            ])
            .with(&[("length", length), ("heads", heads), ("queries", queries), ("depth", depth), ("width", width)])
            .with(&[("state_at", starts[1]), ("history_at", starts[2])])
            .calling("first_state", state, Some(2));
        job.flops = 6.0 * counts[1] as f64 * length as f64;
        let roles = [
            ("q", heads * queries, depth),
            ("k", heads, depth),
            ("v", heads, width),
            ("decay", heads, depth),
            ("beta", heads, 1),
        ];
        for (operand, (name, heads, size)) in operands.into_iter().zip(roles) {
            let quad = (!matches!(name, "v" | "beta")).then_some(1);
            job = job.calling(name, self.by_head(operand, heads, size)?, quad);
        }
        let all = self.launch(job, DType::F32, &[extent(&[starts[2].saturating_add(counts[2])])?], None)?;
        let all = self.shared(all)?;
        let part = |(start, count): (usize, usize)| self.view(all.clone(), &[Axis::span(0, start as i64, count)]);
        starts.into_iter().zip(counts).take(2 + usize::from(history)).map(part).collect()
    }
}
