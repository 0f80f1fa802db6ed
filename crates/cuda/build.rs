//! Builds the placeholder libraries that let a `-cudart shared` program load where CUDA is not installed.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=runtime-functions.txt");
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());

    for library in ["libcudart.so.12", "libcudart.so.13"] {
        // CUDA 13 dropped the numbered variants, which is how the shim tells the two apart.
        let functions = include_str!("runtime-functions.txt").split_whitespace();
        let functions = functions.filter(|name| library.ends_with("12") || !name.contains("_v"));
        // The shim overwrites each function. Without it they say cudaErrorInsufficientDriver.
        let define = |name| format!("__attribute__((aligned(16))) int {name}(void) {{ return 35; }}\n");
        fs::write(folder.join("placeholder.c"), functions.map(define).collect::<String>()).unwrap();
        fs::write(folder.join("versions"), format!("{library} {{ global: cuda*; __cuda*; }};")).unwrap();
        let mut compiler = cc::Build::new().opt_level(0).debug(false).get_compiler().to_command();
        compiler.current_dir(&folder).args(["-shared", "-s", "-fno-asynchronous-unwind-tables", "placeholder.c"]);
        compiler.args(["-o", library, "-Wl,--version-script=versions", &format!("-Wl,-soname,{library}")]);
        assert!(compiler.status().unwrap().success(), "{compiler:?} failed");
    }
}
