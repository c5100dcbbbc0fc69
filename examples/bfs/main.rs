//! Breadth-first search of a Kronecker graph, in the style of Graph500, on mailboxes.
//!
//! `SHMEM_NPES=4 cargo run --release --example bfs [log2 of the number of vertices]`
//!
//! Each search's tree is checked against the generator's edges, and not against the graph built from them.

mod graph;
mod validate;

use std::error::Error;
use std::time::Instant;

use oneside::extensions::Mailbox;
use oneside::{World, op};

use self::graph::{Edge, Graph, Kronecker};

const DEFAULT_SCALE: u32 = 16;
const MAX_SCALE: u32 = 31;
const SEARCHES: usize = 8;
const UNREACHED: u32 = u32::MAX;

/// The parent and the depth of each of this PE's vertices.
struct Tree {
    parent: Vec<u32>,
    depth: Vec<u32>,
}

fn search(world: &World, graph: &Graph, mailbox: &mut Mailbox<'_, Edge>, root: u32) -> oneside::Result<Tree> {
    let mut tree = Tree { parent: vec![UNREACHED; graph.len()], depth: vec![UNREACHED; graph.len()] };
    let mut frontier = Vec::new();
    if graph.owner(root) == world.pe() {
        (tree.parent[graph.index(root)], tree.depth[graph.index(root)]) = (root, 0);
        frontier.push(root);
    }
    let mut depth = 0;
    while world.reduce(frontier.len(), op::Sum) > 0 {
        let mut next = Vec::new();
        depth += 1;
        mailbox.round(
            |sender| {
                for &from in &frontier {
                    for &to in graph.neighbours(from) {
                        sender.send(graph.owner(to), [from, to])?;
                    }
                }
                Ok(())
            },
            |[from, to], _, _| {
                let index = graph.index(to);
                if tree.parent[index] == UNREACHED {
                    (tree.parent[index], tree.depth[index]) = (from, depth);
                    next.push(to);
                }
                Ok(())
            },
        )?;
        frontier = next;
    }
    Ok(tree)
}

fn bfs(world: &World, scale: u32) -> Result<(), Box<dyn Error>> {
    let edges = Kronecker { scale };
    let mut mailbox = world.mailbox()?;
    let graph = Graph::build(world, &mut mailbox, edges)?;
    let (mut seconds_per_edge, mut errors) = (0.0, 0);
    for number in 0..SEARCHES {
        // The end of an edge is never isolated.
        let root = edges.edge(number as u64)[0];
        world.barrier();
        let start = Instant::now();
        let tree = search(world, &graph, &mut mailbox, root)?;
        let seconds = start.elapsed().as_secs_f64();
        let (faults, traversed) = validate::check(world, &graph, edges, root, &tree)?;
        seconds_per_edge += seconds / traversed as f64;
        errors += faults;
    }
    if world.pe() == 0 {
        println!(
            "BFS: {SEARCHES} searches of 2^{scale} vertices and {} edges on {} PEs",
            edges.count(),
            world.npes()
        );
        println!("harmonic mean TEPS: {:.0}", SEARCHES as f64 / seconds_per_edge);
        println!("errors: {errors}");
    }
    if errors == 0 { Ok(()) } else { Err(format!("the trees have {errors} faults").into()) }
}

fn main() {
    oneside::run(|world| {
        let scale = match &std::env::args().skip(1).collect::<Vec<String>>()[..] {
            [] => Some(DEFAULT_SCALE),
            [text] => text.parse().ok().filter(|scale| (1..=MAX_SCALE).contains(scale)),
            _ => None,
        }
        .ok_or(format!(
            "usage: bfs [log2 of the number of vertices: 1 to {MAX_SCALE}, default {DEFAULT_SCALE}]"
        ))?;
        bfs(world, scale)
    });
}

#[cfg(test)]
mod tests {
    use oneside::testing::Launch;

    use super::*;

    #[test]
    fn searches_are_valid_over_shm_and_tcp() {
        for (pes, scale, transport) in [(1, 6, "shm"), (4, 9, "shm"), (3, 1, "shm"), (3, 9, "ofi")] {
            let launch = Launch::new(pes).env("SHMEM_TRANSPORT", transport).env("SHMEM_OFI_PROVIDER", "tcp");
            launch.run(|world| bfs(world, scale));
        }
    }

    #[test]
    fn the_checker_finds_nothing_wrong() {
        Launch::new(3).env("SHMEM_CHECK", "1").run(|world| bfs(world, 6));
    }

    #[test]
    fn a_wrong_tree_is_noticed() {
        Launch::new(2).run(|world| -> oneside::Result<()> {
            let (edges, mut mailbox) = (Kronecker { scale: 7 }, world.mailbox()?);
            let (graph, root) = (Graph::build(world, &mut mailbox, edges)?, edges.edge(0)[0]);
            let spoilers: [fn(&mut Tree, usize, u32); 3] = [
                |tree, index, _| (tree.parent[index], tree.depth[index]) = (UNREACHED, UNREACHED),
                |tree, index, _| tree.depth[index] += 1,
                |tree, index, root| tree.parent[index] = root,
            ];
            for spoil in spoilers {
                let mut tree = search(world, &graph, &mut mailbox, root)?;
                let index = tree.depth.iter().position(|&depth| depth == 2).unwrap();
                spoil(&mut tree, index, root);
                assert!(validate::check(world, &graph, edges, root, &tree)?.0 > 0);
            }
            Ok(())
        });
    }
}
