//! The sizes at which a collection changes its encoding.

use super::stream::NodeLimits;

/// Up to which sizes collections stay packed, under the names of their directives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    pub hash_max_listpack_entries: usize,
    pub hash_max_listpack_value: usize,
    pub set_max_intset_entries: usize,
    pub set_max_listpack_entries: usize,
    pub set_max_listpack_value: usize,
    pub zset_max_listpack_entries: usize,
    pub zset_max_listpack_value: usize,
    pub stream_node_max_bytes: usize,
    pub stream_node_max_entries: usize,
    pub hll_sparse_max_bytes: usize,
}

impl Packing {
    pub fn node_limits(&self) -> NodeLimits {
        NodeLimits { bytes: self.stream_node_max_bytes, entries: self.stream_node_max_entries }
    }
}

impl Default for Packing {
    fn default() -> Self {
        Self {
            hash_max_listpack_entries: 512,
            hash_max_listpack_value: 64,
            set_max_intset_entries: 512,
            set_max_listpack_entries: 128,
            set_max_listpack_value: 64,
            zset_max_listpack_entries: 128,
            zset_max_listpack_value: 64,
            stream_node_max_bytes: 4096,
            stream_node_max_entries: 100,
            hll_sparse_max_bytes: 3000,
        }
    }
}
