//! Checks that a tree is a breadth-first one, and spans its root's component.
//!
//! That holds if the root alone has depth 0, every other vertex of the tree has an edge from a parent one
//! level up, and no edge skips a level or leaves the tree.

use oneside::{World, op};

use crate::graph::{Edge, Graph, Kronecker};
use crate::{Tree, UNREACHED};

/// An edge, and the depth of its first end once that has been looked up.
type ParentProbe = [u32; 3];
const UNKNOWN: u32 = UNREACHED - 1;

/// The number of faults, and of edges in the component. Collective.
pub fn check(
    world: &World,
    graph: &Graph,
    edges: Kronecker,
    root: u32,
    tree: &Tree,
) -> oneside::Result<(usize, usize)> {
    let (mut faults, mut ends, mut probes): (usize, usize, u64) = (0, 0, 0);
    let mut has_parent = vec![false; graph.len()];
    if graph.owner(root) == world.pe() {
        has_parent[graph.index(root)] = true;
        faults += usize::from((tree.parent[graph.index(root)], tree.depth[graph.index(root)]) != (root, 0));
    }
    world.mailbox::<ParentProbe>()?.round(
        |sender| {
            edges
                .share(world)
                .try_for_each(|[from, to]: Edge| sender.send(graph.owner(from), [from, to, UNKNOWN]))
        },
        |[from, to, above], _, outbox| {
            if above == UNKNOWN {
                return outbox.send(graph.owner(to), [from, to, tree.depth[graph.index(from)]]);
            }
            probes += 1;
            if above != UNREACHED {
                let index = graph.index(to);
                ends += 1;
                faults += usize::from(tree.depth[index] > above + 1);
                has_parent[index] |= tree.parent[index] == from && tree.depth[index] == above + 1;
            }
            Ok(())
        },
    )?;
    faults += (0..graph.len()).filter(|&index| has_parent[index] == (tree.depth[index] == UNREACHED)).count();
    let lost = world.reduce(probes, op::Sum).abs_diff(2 * edges.count()) as usize;
    Ok((world.reduce(faults, op::Sum) + lost, world.reduce(ends, op::Sum) / 2))
}
