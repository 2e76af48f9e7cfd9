//! Points, distances, and the grid whose cells are ranges of scores.
//!
//! At each level the map is cut into 2^level columns and as many rows. A cell's hash interleaves the bits of
//! its column and row, so all that lies in it has scores that begin with that hash.

use std::{f64::consts::PI, ops::Range};

const RADIUS: f64 = 6_372_797.560_856;
const HALF_EQUATOR: f64 = 20_037_726.37;
const MOST_LONGITUDE: f64 = 180.0;
/// Where the Mercator map ends.
const MOST_LATITUDE: f64 = 85.051_128_78;
/// The level of a score.
const FINEST: u32 = 26;
const DEGREE: f64 = PI / 180.0;

/// In degrees.
#[derive(Clone, Copy)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

/// In metres.
#[derive(Clone, Copy)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

/// The longitudes or the latitudes, from the negative of this up to it.
#[derive(Clone, Copy)]
struct Axis(f64);

const COLUMNS: Axis = Axis(MOST_LONGITUDE);
const ROWS: Axis = Axis(MOST_LATITUDE);

impl Axis {
    fn index(self, degrees: f64, level: u32) -> u32 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1 << level)) as u32
    }

    fn span(self, index: u32, level: u32) -> Range<f64> {
        let edge = |index: f64| -self.0 + index / f64::from(1 << level) * (2.0 * self.0);
        edge(index.into())..edge(f64::from(index) + 1.0)
    }

    fn middle(self, index: u32) -> f64 {
        let span = self.span(index, FINEST);
        ((span.start + span.end) / 2.0).clamp(-self.0, self.0)
    }
}

/// The index beside another. The map wraps round.
fn beside(index: u32, step: i32, level: u32) -> u32 {
    if step == 0 { index } else { index.wrapping_add_signed(step) % (1 << level) }
}

/// For each of five rounds, the bits that stay when groups of 16, 8, 4, 2 and 1 are moved apart.
const SPREAD: [u64; 6] = [
    0xffff_ffff,
    0x0000_ffff_0000_ffff,
    0x00ff_00ff_00ff_00ff,
    0x0f0f_0f0f_0f0f_0f0f,
    0x3333_3333_3333_3333,
    0x5555_5555_5555_5555,
];

fn interleave(column: u32, row: u32) -> u64 {
    let spread = |index: u32| {
        (0..5).fold(index.into(), |bits: u64, round| (bits | bits << (16 >> round)) & SPREAD[round + 1])
    };
    spread(column) << 1 | spread(row)
}

fn even_bits(hash: u64) -> u32 {
    (0..5).rfold(hash & SPREAD[5], |bits, round| (bits | bits >> (16 >> round)) & SPREAD[round]) as u32
}

impl Point {
    pub fn is_on_map(self) -> bool {
        self.longitude.abs() <= MOST_LONGITUDE && self.latitude.abs() <= MOST_LATITUDE
    }

    fn hash(self, rows: Axis) -> u64 {
        interleave(COLUMNS.index(self.longitude, FINEST), rows.index(self.latitude, FINEST))
    }

    pub fn score(self) -> f64 {
        self.hash(ROWS) as f64
    }

    /// The middle of the score's cell.
    pub fn from_score(score: f64) -> Self {
        let hash = score as u64;
        Self { longitude: COLUMNS.middle(even_bits(hash >> 1)), latitude: ROWS.middle(even_bits(hash)) }
    }

    /// The geohash that other programs know, whose rows run from pole to pole. There are no bits for its last
    /// letter.
    pub fn standard_hash(self) -> [u8; 11] {
        let hash = self.hash(Axis(90.0));
        let digit = |at: usize| if at < 10 { (hash >> (47 - 5 * at)) as usize % 32 } else { 0 };
        std::array::from_fn(|at| b"0123456789bcdefghjkmnpqrstuvwxyz"[digit(at)])
    }

    /// In metres along a great circle, by the haversine formula.
    pub fn distance(self, other: Self) -> f64 {
        let (from, to) = (self.latitude * DEGREE, other.latitude * DEGREE);
        let across = ((other.longitude * DEGREE - self.longitude * DEGREE) / 2.0).sin();
        if across == 0.0 {
            return RADIUS * (to - from).abs();
        }
        let along = ((to - from) / 2.0).sin();
        2.0 * RADIUS * (along * along + from.cos() * to.cos() * across * across).min(1.0).sqrt().asin()
    }
}

impl Shape {
    /// The distance to a point, if that is inside.
    pub fn reach(self, centre: Point, point: Point) -> Option<f64> {
        match self {
            Self::Circle { radius } => Some(centre.distance(point)).filter(|&distance| distance <= radius),
            Self::Box { width, height } => {
                let corner = Point { longitude: centre.longitude, latitude: point.latitude };
                let is_inside =
                    corner.distance(centre) <= height / 2.0 && point.distance(corner) <= width / 2.0;
                is_inside.then(|| centre.distance(point))
            }
        }
    }

    /// The scores of up to nine cells that cover it. Redis's choice of level and order is kept, because
    /// unsorted results and `ANY` show them.
    pub fn cover(self, centre: Point) -> Vec<Range<f64>> {
        let (half_width, half_height, radius) = match self {
            Self::Circle { radius } => (radius, radius, radius),
            Self::Box { width, height } => (width / 2.0, height / 2.0, (width / 2.0).hypot(height / 2.0)),
        };
        let tall = half_height / RADIUS / DEGREE;
        let wide = half_width / RADIUS / ((centre.latitude.abs() + tall) * DEGREE).cos() / DEGREE;
        let axes = [(COLUMNS, centre.longitude, wide), (ROWS, centre.latitude, tall)];

        let doublings =
            (0..FINEST + 2).take_while(|&times| radius * f64::from(1 << times) < HALF_EQUATOR).count();
        let polar = [66.0, 80.0].iter().filter(|&&latitude| centre.latitude.abs() > latitude).count();
        let mut level = if radius == 0.0 {
            FINEST
        } else {
            doublings.saturating_sub(1 + polar).clamp(1, FINEST as usize) as u32
        };
        let falls_short = axes.iter().any(|&(axis, degrees, extent)| {
            let span = |step| axis.span(beside(axis.index(degrees, level), step, level), level);
            span(1).end < degrees + extent || span(-1).start > degrees - extent
        });
        level -= u32::from(falls_short && level > 1);

        let index = |(axis, degrees, extent): (Axis, f64, f64), step: i32| {
            let index = axis.index(degrees, level);
            let own = axis.span(index, level);
            let is_needless =
                (step < 0 && own.start < degrees - extent) || (step > 0 && own.end > degrees + extent);
            (level < 2 || !is_needless).then(|| beside(index, step, level))
        };
        let mut cells = Vec::new();
        for (east, north) in [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)] {
            let Some((column, row)) = index(axes[0], east).zip(index(axes[1], north)) else { continue };
            let (hash, shift) = (interleave(column, row), 2 * (FINEST - level));
            let scores = (hash << shift) as f64..((hash + 1) << shift) as f64;
            if !cells.contains(&scores) {
                cells.push(scores);
            }
        }
        cells
    }
}
