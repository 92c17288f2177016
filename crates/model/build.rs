//! Names the builds in which the released structs and enums are `non_exhaustive`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(may_grow)");
    if cfg!(all(feature = "latest", not(feature = "internal"))) {
        println!("cargo::rustc-cfg=may_grow");
    }
}
