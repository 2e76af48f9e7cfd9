//! Places and searches among them.

use super::{Family, compare, exact};

#[test]
fn places_behave_as_in_redis() {
    compare(&Family {
        commands: &[
            // No two members can share a place, whose order among equal distances would be unspecified.
            (
                "GEOADD <key> [NX|XX] [CH] (<lon>,38.1,a|<lon>,37.52,b|<lon>,-33.9,c|<lon>,81.3,d|<lon>,0.0001,e|<lon>,38.1003,f|1,86,g)...",
                exact,
            ),
            ("(GEOPOS|GEOHASH) <key> [<member>]...", exact),
            ("GEODIST <key> <member> <member> [<unit>]", exact),
            (
                "(GEORADIUS|GEORADIUS_RO) <key> <lon> <lat> <size> <unit> [WITHDIST|WITHHASH|WITHCOORD|ASC|DESC|COUNT,<count>|COUNT,2,ANY]...",
                exact,
            ),
            (
                "(GEORADIUSBYMEMBER|GEORADIUSBYMEMBER_RO) <key> <member> <size> <unit> [WITHDIST|ASC|ANY|STORE,k3|STOREDIST,far]",
                exact,
            ),
            (
                "GEOSEARCH <key> (FROMMEMBER,<member>|FROMLONLAT,<lon>,<lat>) (BYRADIUS,<size>,<unit>|BYBOX,<size>,<size>,<unit>) [WITHDIST|DESC|COUNT,<count>|FROMMEMBER,a|BYRADIUS,1,m]...",
                exact,
            ),
            (
                "GEOSEARCHSTORE far <key> FROMLONLAT <lon> <lat> BYBOX <size> <size> km [STOREDIST|WITHHASH] [COUNT,2]",
                exact,
            ),
            ("ZRANGE far 0 -1 WITHSCORES", exact),
        ],
        vocabulary: &[
            ("key", &["k1", "k1", "k1", "k2", "k3"]),
            ("lon", &["13.361389", "13.3617", "15.087269", "-122.27", "179.9", "-179.95", "0.003", "180"]),
            ("lat", &["38.115556", "37", "-34", "80.5", "0", "85.05112878"]),
            ("member", &["a", "b", "c", "d", "e", "f"]),
            ("size", &["0", "50", "200", "900", "4000", "15000", "50000", "-1"]),
            ("unit", &["km", "km", "KM", "m", "mi", "ft"]),
        ],
        setup: &["CONFIG SET zset-max-listpack-entries 2"],
    });
}
