//! Hash tables whose order is the same every time. The order in which a table frees its entries decides where later
//! allocations lie, so with random keys the peak memory of loading one model again and again would creep up.

use std::hash::{BuildHasherDefault, DefaultHasher};

pub type HashMap<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<DefaultHasher>>;
pub type HashSet<T> = std::collections::HashSet<T, BuildHasherDefault<DefaultHasher>>;
