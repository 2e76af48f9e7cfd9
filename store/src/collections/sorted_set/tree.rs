//! A counted B-tree of scored members.
//!
//! **Guarantee.** Adding, removing, and finding by order or by rank take O(log n). A clone shares every
//! node, and a later change copies only the nodes on its path.
//!
//! **Mechanism.** Members are packed in the leaves. A branch keeps, for each child, how many members are
//! under it and a *bound*: no member there precedes it, and all under earlier children do. A node that is
//! too full is halved; one that is too empty joins a neighbour, and the two are halved again if need be.
//!
//! **Limit.** Leaves are not linked, since they are shared. A walk descends again for each leaf.

use std::{mem, sync::Arc};

use super::leaf::{self, Scored, precedes};
use crate::collections::{Blob, Pack, footprint};

/// The most members of a leaf, and children of a branch.
const WIDEST: usize = 48;
const LEAF_BYTES: usize = 2048;

#[derive(Clone)]
enum Node {
    Leaf(Pack),
    Branch(Vec<Child>),
}

#[derive(Clone)]
struct Child {
    /// The bound. That of a branch's first child repeats the branch's own, for when it joins another.
    score: f64,
    member: Blob,
    len: usize,
    node: Arc<Node>,
}

#[derive(Clone)]
pub struct Tree {
    root: Child,
    heap_bytes: usize,
}

impl Node {
    /// Without its children and their bounds.
    #[inline]
    fn own_bytes(&self) -> usize {
        footprint(size_of::<(Self, [usize; 2])>())
            + match self {
                Self::Leaf(pack) => pack.heap_bytes(),
                Self::Branch(children) => footprint(children.capacity() * size_of::<Child>()),
            }
    }

    #[inline]
    fn is_crowded(&self) -> bool {
        match self {
            Self::Leaf(pack) => pack.len() > WIDEST || (pack.len() > 1 && pack.end() > LEAF_BYTES),
            Self::Branch(children) => children.len() > WIDEST,
        }
    }

    #[inline]
    fn is_sparse(&self) -> bool {
        match self {
            Self::Leaf(pack) => pack.len() < WIDEST / 4 && pack.end() < LEAF_BYTES / 4,
            Self::Branch(children) => children.len() < WIDEST / 4,
        }
    }
}

/// The last child whose bound is `below`, or else the first.
#[inline]
fn route(children: &[Child], below: impl Fn(Scored<'_>) -> bool) -> usize {
    children[1..].partition_point(|child| below(child.bound()))
}

/// The child under which a member is, or belongs. It reads a bound's member only to settle a tie.
#[inline]
fn home(children: &[Child], (member, score): Scored<'_>) -> usize {
    children[1..].partition_point(|it| it.score < score || (it.score == score && it.member.bytes() <= member))
}

/// In all of these, `heap` is the tree's count of bytes.
impl Child {
    fn new(member: Blob, score: f64, node: Node, heap: &mut usize) -> Self {
        let len = match &node {
            Node::Leaf(pack) => pack.len(),
            Node::Branch(children) => children.iter().map(|child| child.len).sum(),
        };
        *heap += member.heap_bytes() + node.own_bytes();
        Self { score, member, len, node: Arc::new(node) }
    }

    fn root(node: Node, heap: &mut usize) -> Self {
        Self::new(Blob::concat([]), f64::NEG_INFINITY, node, heap)
    }

    #[inline]
    fn bound(&self) -> Scored<'_> {
        (self.member.bytes(), self.score)
    }

    #[inline]
    fn change<R>(&mut self, heap: &mut usize, change: impl FnOnce(&mut Node, &mut usize) -> R) -> R {
        *heap -= self.node.own_bytes();
        let node = Arc::make_mut(&mut self.node);
        let result = change(node, heap);
        *heap += node.own_bytes();
        result
    }

    fn insert(&mut self, new: Scored<'_>, heap: &mut usize) {
        self.len += 1;
        self.change(heap, |node, heap| match node {
            Node::Leaf(pack) => leaf::insert(pack, new),
            Node::Branch(children) => {
                let at = home(children, new);
                children[at].insert(new, heap);
                halve_if_crowded(children, at, heap);
            }
        });
    }

    fn remove(&mut self, old: Scored<'_>, heap: &mut usize) {
        self.len -= 1;
        self.change(heap, |node, heap| match node {
            Node::Leaf(pack) => pack.remove(leaf::partition(pack, |other| precedes(other, old)).1, 1),
            Node::Branch(children) => {
                let at = home(children, old);
                children[at].remove(old, heap);
                if children[at].node.is_sparse() && children.len() > 1 {
                    let left = at.saturating_sub(1);
                    let right = children.remove(left + 1);
                    children[left].join(right, heap);
                    halve_if_crowded(children, left, heap);
                }
            }
        });
    }

    /// Keeps the first half, and returns the second.
    fn halve(&mut self, heap: &mut usize) -> Self {
        let rest = self.change(heap, |node, _| match node {
            Node::Leaf(pack) => Node::Leaf(pack.halve()),
            Node::Branch(children) => Node::Branch(children.split_off(children.len() / 2)),
        });
        let (member, score) = match &rest {
            Node::Leaf(pack) => leaf::decode(pack.iter().next().expect("a crowded leaf has two members")),
            Node::Branch(children) => children[0].bound(),
        };
        let rest = Self::new(Blob::concat([member]), score, rest, heap);
        self.len -= rest.len;
        rest
    }

    fn join(&mut self, next: Self, heap: &mut usize) {
        self.len += next.len;
        *heap -= next.member.heap_bytes() + next.node.own_bytes();
        self.change(heap, |node, _| match (node, Arc::unwrap_or_clone(next.node)) {
            (Node::Leaf(pack), Node::Leaf(more)) => pack.append(&more),
            (Node::Branch(children), Node::Branch(more)) => children.extend(more),
            _ => unreachable!("all leaves are at one depth"),
        });
    }
}

#[inline]
fn halve_if_crowded(children: &mut Vec<Child>, at: usize, heap: &mut usize) {
    if children[at].node.is_crowded() {
        let rest = children[at].halve(heap);
        children.insert(at + 1, rest);
    }
}

impl Default for Tree {
    fn default() -> Self {
        let mut heap_bytes = 0;
        Self { root: Child::root(Node::Leaf(Pack::default()), &mut heap_bytes), heap_bytes }
    }
}

impl Tree {
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// The member must not be there.
    pub fn insert(&mut self, new: Scored<'_>) {
        let heap = &mut self.heap_bytes;
        self.root.insert(new, heap);
        if self.root.node.is_crowded() {
            let rest = self.root.halve(heap);
            let first = mem::replace(&mut self.root, Child::root(Node::Branch(Vec::new()), heap));
            self.root.len = first.len + rest.len;
            self.root.change(heap, |node, _| *node = Node::Branch(vec![first, rest]));
        }
    }

    /// The member must be there, with this score.
    pub fn remove(&mut self, old: Scored<'_>) {
        self.root.remove(old, &mut self.heap_bytes);
        if let Node::Branch(children) = &*self.root.node
            && let [only] = &children[..]
        {
            self.heap_bytes -= self.root.member.heap_bytes() + self.root.node.own_bytes();
            self.root = only.clone();
        }
    }

    /// How many members are `below`, which must hold of all up to some point and of none after it.
    pub fn count_while(&self, below: impl Fn(Scored<'_>) -> bool) -> usize {
        let (mut node, mut count) = (&*self.root.node, 0);
        loop {
            match node {
                Node::Leaf(pack) => return count + leaf::partition(pack, below).0,
                Node::Branch(children) => {
                    let at = route(children, &below);
                    count += children[..at].iter().map(|child| child.len).sum::<usize>();
                    node = &children[at].node;
                }
            }
        }
    }

    /// The leaf of the member with this rank, which must be there, and its index in that leaf.
    pub fn leaf_at(&self, mut rank: usize) -> (&Pack, usize) {
        let mut node = &*self.root.node;
        loop {
            match node {
                Node::Leaf(pack) => return (pack, rank),
                Node::Branch(children) => {
                    let mut at = 0;
                    while rank >= children[at].len {
                        rank -= children[at].len;
                        at += 1;
                    }
                    node = &children[at].node;
                }
            }
        }
    }
}

#[cfg(test)]
impl Tree {
    /// Checks every count against a walk, and returns the height.
    pub fn check(&self) -> usize {
        fn walk(child: &Child, bytes: &mut usize) -> usize {
            *bytes += child.member.heap_bytes() + child.node.own_bytes();
            let (len, height) = match &*child.node {
                Node::Leaf(pack) => (pack.iter().count(), 0),
                Node::Branch(children) => {
                    children.iter().fold((0, 0), |(len, _), child| (len + child.len, walk(child, bytes)))
                }
            };
            assert_eq!(child.len, len);
            height + 1
        }
        let mut bytes = 0;
        let height = walk(&self.root, &mut bytes);
        assert_eq!(bytes, self.heap_bytes);
        height
    }
}
