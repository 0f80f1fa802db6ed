use std::fs;
use std::path::{Path, PathBuf};

use crate::Installed;
use crate::tools::WHYSLOW;

const LIBRARIES: [(&str, &str); 2] =
    [("qemu-plugin", "libwhyslow_qemu_plugin.so"), ("cuda-shim", "libwhyslow_cuda_shim.so")];

fn built(file: &str) -> Vec<u8> {
    fs::read(Path::new(WHYSLOW).with_file_name("deps").join(file)).unwrap()
}

fn found(installed: &Installed, part: &str) -> PathBuf {
    installed.examine(part, &[]).unwrap().into()
}

#[test]
fn the_program_alone_unpacks_its_libraries_and_mends_them() {
    let installed = Installed::new();
    for (part, file) in LIBRARIES {
        let path = found(&installed, part);
        assert!(path.starts_with(installed.path("home/.cache/whyslow")) && path.ends_with(file), "{path:?}");
        assert!(fs::read(&path).unwrap() == built(file));
        fs::write(&path, "cut short").unwrap();
        assert!(fs::read(found(&installed, part)).unwrap() == built(file));
        assert!(installed.examine(part, &[("HOME", "/dev/null")]).unwrap().ends_with(file), "without a cache");
    }
}

#[test]
fn a_library_beside_the_program_is_used_unless_it_is_from_another_build() {
    let installed = Installed::new();
    fs::create_dir_all(installed.path("lib/whyslow")).unwrap();
    for (part, file) in LIBRARIES {
        for folder in ["lib/whyslow", "bin"] {
            let path = installed.path(folder).join(file);
            fs::write(&path, built(file)).unwrap();
            assert_eq!(found(&installed, part).canonicalize().unwrap(), path.canonicalize().unwrap());
            fs::write(&path, [built(file), vec![0]].concat()).unwrap();
            assert!(found(&installed, part).starts_with(installed.path("home")));
        }
    }
}
