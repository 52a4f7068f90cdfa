//! The ways in which a product can be cut among threads. They all read and write through the same expressions, so a
//! dispatch can change its tile after it is planned.

use crate::job::Kernel;
use crate::layout::count_of;
use crate::support::Abilities;

/// The threads that keep a GPU busy: a small one, the one that is assumed until tuning knows better, and a large one.
const WIDTHS: [f64; 3] = [2048.0, 8192.0, 65536.0];
/// Tuning tries the tiles whose estimate is within this factor of the best, on a GPU of some width.
const PROMISING: f64 = 1.5;

/// `slices` grids of `down` by `across` threads, each with `rows` rows of `quads` column quads: see `wgsl/tile.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    rows: usize,
    quads: usize,
    down: usize,
    across: usize,
    slices: usize,
    /// Quads of the summed axis for each grid, between two barriers.
    steps: usize,
}

const fn tile([rows, quads]: [usize; 2], [down, across, slices]: [usize; 3], steps: usize) -> Tile {
    Tile { rows, quads, down, across, slices, steps }
}

/// For products that are over at once whatever their tile. They then share their pipelines, which are quick to compile.
const SLIGHT: Tile = tile([4, 1], [8, 8, 1], 4);

const TILED: [Tile; 14] = [
    tile([8, 2], [16, 16, 1], 4),
    tile([8, 2], [8, 8, 1], 4),
    tile([8, 2], [8, 8, 2], 4),
    tile([8, 2], [8, 8, 4], 2),
    tile([8, 2], [4, 4, 8], 2),
    tile([8, 1], [8, 8, 2], 4),
    tile([8, 1], [8, 8, 4], 4),
    tile([8, 1], [4, 8, 8], 2),
    tile([4, 1], [16, 16, 1], 4),
    SLIGHT,
    tile([4, 1], [16, 4, 1], 4),
    tile([4, 1], [8, 8, 4], 4),
    tile([4, 1], [4, 8, 8], 4),
    tile([4, 1], [4, 4, 16], 2),
];

/// Its steps are fixed: a block is three.
const ROUNDED: [Tile; 6] = [
    tile([8, 1], [8, 16, 1], 3),
    tile([8, 1], [8, 16, 2], 3),
    tile([8, 1], [8, 8, 2], 3),
    tile([8, 1], [4, 8, 4], 3),
    tile([4, 1], [8, 8, 4], 3),
    tile([4, 1], [4, 4, 8], 3),
];

/// Teams, and the threads of each.
const VECTOR: [[usize; 2]; 8] = [[64, 1], [32, 4], [16, 8], [8, 16], [16, 16], [4, 32], [8, 32], [4, 64]];

/// `a [batches, rows, depth]` times `b [batches, depth, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sizes {
    pub batches: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub kernel: Kernel,
    pub sizes: Sizes,
    /// The elements of the summed axis that a thread reads at once.
    pub stride: usize,
    /// Whether `b`'s quads lie along the summed axis, and not along its rows.
    pub along_depth: bool,
    /// Whether tiles are held and multiplied as float16.
    pub in_halves: bool,
}

impl Tile {
    fn threads(self) -> usize {
        self.down * self.across * self.slices
    }

    fn slab_quads(self) -> usize {
        (self.rows + 4 * self.quads) * self.slices * self.steps * (self.down.max(self.across) + 1)
    }
}

impl Product {
    fn is_tiled(&self) -> bool {
        matches!(self.kernel, Kernel::Product | Kernel::RoundedProduct)
    }

    fn is_slight(&self) -> bool {
        let Sizes { batches, rows, depth, columns } = self.sizes;
        depth <= 128 && count_of(&[batches, rows, depth, columns]) <= 1 << 20
    }

    /// The quads of sums that each thread hands over at once, when slices are added up.
    fn round(&self, tile: Tile) -> usize {
        match (tile.slices, self.in_halves) {
            (1, _) => 1,
            (_, true) => 2,
            _ => (1 << (tile.slab_quads() / tile.threads()).max(1).ilog2()).min(tile.rows * tile.quads),
        }
    }

    fn workgroup_bytes(&self, tile: Tile) -> usize {
        match self.in_halves {
            true => 8 * tile.slab_quads() + usize::from(tile.slices > 1) * 16 * self.round(tile) * tile.threads(),
            false => 16 * tile.slab_quads(),
        }
    }

    /// Every tile that the device can run.
    pub fn tiles(&self, abilities: &Abilities) -> Vec<Tile> {
        let fits = |tile: &Tile| self.workgroup_bytes(*tile) <= abilities.workgroup_bytes;
        let deepest = |tile: &Tile| {
            let most = tile.steps << usize::from(self.in_halves);
            [most, most / 2].map(|steps| Tile { steps, ..*tile }).into_iter().find(fits)
        };
        let rows = if self.sizes.rows > 4 { 1 } else { self.sizes.rows };
        let mut tiles: Vec<Tile> = match self.kernel {
            Kernel::Product => TILED.iter().filter_map(deepest).collect(),
            Kernel::RoundedProduct => ROUNDED.into_iter().filter(fits).collect(),
            _ => VECTOR.map(|[teams, slices]| tile([rows, 1], [1, teams, slices], 1)).into(),
        };
        tiles.retain(|tile| tile.threads() <= abilities.threads);
        tiles
    }

    /// The elements of the summed axis that a workgroup takes at once.
    fn slab(&self, tile: Tile) -> usize {
        self.stride * tile.slices * if self.kernel == Kernel::Product { tile.steps } else { 1 }
    }

    /// How many of each operand's pieces a thread fetches for a slab.
    fn loads(&self, tile: Tile) -> [usize; 2] {
        let (pieces, width) = (self.slab(tile) / self.stride, if self.kernel == Kernel::Product { 1 } else { 4 });
        [tile.down * tile.rows, tile.across * tile.quads * width].map(|lines| (lines * pieces).div_ceil(tile.threads()))
    }

    pub fn groups(&self, tile: Tile) -> u64 {
        let Sizes { batches, rows, columns, .. } = self.sizes;
        let (bands, quads) = (rows.div_ceil(tile.down * tile.rows), columns.div_ceil(4));
        match self.is_tiled() {
            true => count_of(&[batches, bands, quads.div_ceil(tile.across * tile.quads)]),
            false => count_of(&[batches, bands, quads]).div_ceil(tile.across as u64),
        }
    }

    /// A thread's instructions, with those on memory weighted, times the threads that a GPU of `width` is busy for.
    fn estimate(&self, tile: Tile, width: f64) -> f64 {
        let (outputs, [left, right]) = (4 * tile.rows * tile.quads, self.loads(tile));
        let slab = match self.kernel {
            Kernel::Product => {
                let step = (4 * outputs + 4 * (tile.rows + 4 * tile.quads)) >> usize::from(self.in_halves);
                tile.steps * step + 14 * (left + 4 * right) + 60
            }
            Kernel::RoundedProduct => 11 * outputs + 12 * (tile.rows + 4 * tile.quads) + 40 * (left + right) + 60,
            // Teams that read along the rows of `b` need enough neighbours to fill a cache line.
            _ => self.stride * (outputs + 8) + if self.along_depth { 40 } else { 40 * (8 / tile.across).max(1) },
        };
        let joining = if self.is_tiled() { 8 * outputs } else { 40 + tile.slices };
        let ends = 100 + 10 * outputs / tile.slices + if tile.slices > 1 { joining } else { 0 };
        let thread = self.sizes.depth.div_ceil(self.slab(tile)) as f64 * slab as f64 + ends as f64;
        // Threads of a long row that do not read together each pull in a cache line of their own.
        let is_scattered =
            self.along_depth && !self.is_tiled() && tile.slices < 4 && self.sizes.depth > 4 * self.stride;
        // Few rows leave the GPU waiting for memory, which takes more threads to hide.
        let width = if self.is_tiled() { width } else { 2.0 * width };
        thread * (self.groups(tile) as f64 * tile.threads() as f64).max(width) * if is_scattered { 4.0 } else { 1.0 }
    }

    fn best(&self, tiles: &[Tile], width: f64) -> (Tile, f64) {
        let better = |best: (Tile, f64), next: (Tile, f64)| if next.1 < best.1 { next } else { best };
        tiles.iter().map(|&tile| (tile, self.estimate(tile, width))).fold((tiles[0], f64::INFINITY), better)
    }

    pub fn default_tile(&self, abilities: &Abilities) -> Tile {
        if self.kernel == Kernel::Product && self.is_slight() {
            SLIGHT
        } else {
            self.best(&self.tiles(abilities), WIDTHS[1]).0
        }
    }

    /// The tiles that are worth timing, the default first.
    pub fn candidates(&self, abilities: &Abilities) -> Vec<Tile> {
        let (tiles, default) = (self.tiles(abilities), self.default_tile(abilities));
        let is_near = |tile: Tile, width: f64| self.estimate(tile, width) <= PROMISING * self.best(&tiles, width).1;
        let others = tiles.iter().filter(|&&tile| tile != default && WIDTHS.iter().any(|&width| is_near(tile, width)));
        [default].into_iter().chain(others.copied()).collect()
    }

    /// What a shader with this tile is compiled with.
    pub fn constants(&self, tile: Tile) -> Vec<(&'static str, u32)> {
        let [left, right] = self.loads(tile);
        let constants = [
            ("THREADS", tile.threads()),
            ("ROWS", tile.rows),
            ("QUADS", tile.quads),
            ("DOWN", tile.down),
            ("ACROSS", tile.across),
            ("SLICES", tile.slices),
            ("SLICED", usize::from(tile.slices > 1)),
            ("STEPS", tile.steps),
            ("ROUND", self.round(tile)),
            ("LANES", if self.along_depth { tile.slices.min(32 / tile.across.min(8)) } else { 1 }),
            ("LEFT_LOADS", left),
            ("RIGHT_LOADS", right),
            ("ALONG_DEPTH", self.along_depth.into()),
            ("HALVES", self.in_halves.into()),
            ("RAGGED", usize::from(!self.is_whole(tile))),
        ];
        constants.map(|(name, value)| (name, value as u32)).into()
    }

    /// Whether no read can pass the end of the summed axis.
    fn is_whole(&self, tile: Tile) -> bool {
        self.sizes.depth.is_multiple_of(if self.kernel == Kernel::Product { self.slab(tile) } else { self.stride })
    }

    /// Stands for every product of about this size, as they all do best with the same tile.
    pub fn class(&self) -> Product {
        let Sizes { batches, rows, depth, columns } = self.sizes;
        let near = |size: usize| size.next_multiple_of((size.next_power_of_two() / 4).max(1));
        let sizes = Sizes { batches: near(batches), rows: near(rows), depth: near(depth), columns: near(columns) };
        Product { sizes, ..*self }
    }
}
