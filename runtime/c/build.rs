//! Names the shared library by the version of its ABI. `install` makes the file of that name.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libtickwell.so.0");
}
