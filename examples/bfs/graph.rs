//! The edge generator, and the graph: vertices dealt round the PEs, each with its neighbours.

use oneside::World;
use oneside::extensions::Mailbox;

const EDGES_PER_VERTEX: u64 = 16;

pub type Edge = [u32; 2];

/// SplitMix64's output function.
fn mix(seed: u64) -> u64 {
    let mut bits = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// A list of edges, each a function of its number, and so the same at any number of PEs.
#[derive(Clone, Copy)]
pub struct Kronecker {
    pub scale: u32,
}

impl Kronecker {
    pub fn count(self) -> u64 {
        EDGES_PER_VERTEX << self.scale
    }

    pub fn edge(self, number: u64) -> Edge {
        let ends = (0..self.scale).fold([0, 0], |[from, to], level| {
            let quadrant = match mix(number << 5 | u64::from(level)) % 100 {
                0..57 => 0,
                57..76 => 1,
                76..95 => 2,
                _ => 3,
            };
            [from << 1 | quadrant >> 1, to << 1 | quadrant & 1]
        });
        // A permutation, so that the busiest vertices are not all on PE 0.
        ends.map(|vertex: u32| vertex.wrapping_mul(0x9e37_79b1).reverse_bits() >> (32 - self.scale))
    }

    /// This PE's share of the edges, each in both directions.
    pub fn share(self, world: &World) -> impl Iterator<Item = Edge> {
        let numbers = (world.pe() as u64..self.count()).step_by(world.npes());
        numbers.map(move |number| self.edge(number)).flat_map(|[from, to]| [[from, to], [to, from]])
    }
}

pub struct Graph {
    npes: u32,
    /// Where the neighbours of each of this PE's vertices start, and then where the last end.
    starts: Vec<usize>,
    neighbours: Vec<u32>,
}

impl Graph {
    pub fn build(world: &World, mailbox: &mut Mailbox<'_, Edge>, edges: Kronecker) -> oneside::Result<Self> {
        let mut graph = Self { npes: world.npes() as u32, starts: Vec::new(), neighbours: Vec::new() };
        let mut own = Vec::new();
        mailbox.round(
            |sender| edges.share(world).try_for_each(|edge| sender.send(graph.owner(edge[0]), edge)),
            |edge, _, _| {
                own.push(edge);
                Ok(())
            },
        )?;
        own.sort_unstable();
        own.dedup();
        let start = |index| own.partition_point(|edge| graph.index(edge[0]) < index);
        graph.starts = (0..=(1_usize << edges.scale).div_ceil(world.npes())).map(start).collect();
        graph.neighbours = own.iter().map(|edge| edge[1]).collect();
        Ok(graph)
    }

    /// The most vertices that a PE has.
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn owner(&self, vertex: u32) -> usize {
        (vertex % self.npes) as usize
    }

    /// Its place among its owner's vertices.
    pub fn index(&self, vertex: u32) -> usize {
        (vertex / self.npes) as usize
    }

    pub fn neighbours(&self, vertex: u32) -> &[u32] {
        &self.neighbours[self.starts[self.index(vertex)]..self.starts[self.index(vertex) + 1]]
    }
}
