fn main() {
    // The migrations are embedded by a macro, which cannot notice a new file by itself.
    println!("cargo::rerun-if-changed=migrations");
}
