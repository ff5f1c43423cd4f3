//! The search on made-up folders, and every option on each real toolkit that `./dev test` installs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::locate::{Environment, choose};
use super::*;

const HOPPER: Arch = Arch::new(9, 0);

/// A kernel that stores `twice(3)`, with `twice` left for outside code to define.
const CALLER: &str = r#"
declare i32 @twice(i32)
define void @caller(i32* %out) {
  %value = call i32 @twice(i32 3)
  store i32 %value, i32* %out
  ret void
}
!nvvm.annotations = !{!0}
!0 = !{void (i32*)* @caller, !"kernel", i32 1}
"#;

fn toolkits() -> &'static [Toolkit] {
    static TOOLKITS: LazyLock<Vec<Toolkit>> = LazyLock::new(Toolkit::installed);
    assert!(!TOOLKITS.is_empty(), "no toolkit is installed: run the tests with `./dev test`");
    &TOOLKITS
}

fn with_nvvm_option(option: &str) -> ToolOptions {
    ToolOptions { nvvm_options: vec![option.to_owned()], ..ToolOptions::new(HOPPER) }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn lay_out(root: &Path, files: &[&str]) -> PathBuf {
    for file in files {
        let path = root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    root.to_owned()
}

const INSTALLER_13: &[&str] =
    &["nvvm/lib64/libnvvm.so.4", "nvvm/libdevice/libdevice.10.bc", "lib64/libnvJitLink.so.13"];
const CONDA_12: &[&str] = &["nvvm/lib64/libnvvm.so.4", "nvvm/libdevice/libdevice.10.bc", "lib/libnvJitLink.so.12"];

#[test]
fn every_layout_is_found() {
    let debian = [
        "lib/x86_64-linux-gnu/libnvvm.so.4",
        "lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc",
        "lib/x86_64-linux-gnu/libnvJitLink.so.12",
    ];
    let wheels_13 = [
        "nvidia/cu13/lib/libnvvm.so.4",
        "nvidia/cu13/nvvm/libdevice/libdevice.10.bc",
        "nvidia/cu13/lib/libnvJitLink.so.13",
    ];
    let wheels_12 = [
        "nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so",
        "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc",
        "nvidia/nvjitlink/lib/libnvJitLink.so.12",
    ];
    for (layout, major) in [(INSTALLER_13, 13), (CONDA_12, 12), (&debian, 12), (&wheels_13, 13), (&wheels_12, 12)] {
        let folder = tempfile::tempdir().unwrap();
        let root = lay_out(&folder.path().canonicalize().unwrap(), layout);
        let files = Toolkit::at(&root).unwrap().files;
        let found = [files.nvvm, files.libdevice, files.nvjitlink.unwrap()].map(|path| path.canonicalize().unwrap());
        assert_eq!(found.to_vec(), layout.iter().map(|file| root.join(file)).collect::<Vec<_>>());
        assert_eq!(files.major, Some(major));
    }
}

#[test]
fn search_skips_incomplete_toolkits_and_those_too_new_for_the_driver() {
    let folder = tempfile::tempdir().unwrap();
    let roots = [("a", &INSTALLER_13[..2]), ("b", INSTALLER_13), ("c", CONDA_12)];
    let roots = roots.map(|(name, layout)| ("system", lay_out(&folder.path().join(name), layout))).to_vec();
    let mut environment = Environment { cuda_home: None, roots, driver_major: Some(13) };
    assert_eq!(choose(&environment, &mut Vec::new()).unwrap().root, folder.path().join("b"));

    environment.driver_major = Some(12);
    let mut places = Vec::new();
    assert_eq!(choose(&environment, &mut places).unwrap().root, folder.path().join("c"));
    assert!(matches!(places[0].problem, Some(ToolkitError::Incomplete { part: "nvJitLink or ptxas", .. })));
    assert!(matches!(places[1].problem, Some(ToolkitError::NewerThanDriver { toolkit: 13, driver: 12, .. })));

    environment.cuda_home = Some(folder.path().join("a"));
    assert!(matches!(choose(&environment, &mut Vec::new()), Err(ToolkitError::BadCudaHome(_))));
}

#[test]
fn a_changed_file_changes_the_fingerprint_and_a_broken_one_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let root = lay_out(folder.path(), INSTALLER_13);
    let before = Toolkit::at(&root).unwrap();
    assert_eq!(before.fingerprint(), Toolkit::at(&root).unwrap().fingerprint());
    fs::write(root.join(INSTALLER_13[1]), "newer").unwrap();
    assert_ne!(before.fingerprint(), Toolkit::at(&root).unwrap().fingerprint());
    assert!(matches!(before.ir_version(), Err(ToolkitError::Load { path, .. }) if path == root.join(INSTALLER_13[0])));
}

#[test]
fn architectures_parse() {
    assert_eq!("sm_90".parse(), Ok(HOPPER));
    assert_eq!("compute_100a".parse::<Arch>().unwrap().to_string(), "sm_100a");
    assert_eq!("hopper".parse::<Arch>(), Err(ToolkitError::BadArch("hopper".into())));
}

#[test]
fn every_toolkit_takes_every_option_of_ours() {
    for toolkit in toolkits() {
        let release = toolkit.version().unwrap();
        assert!(release.starts_with(&format!("{}.", toolkit.files.major.unwrap())), "{release}");
        for arch in [HOPPER, Arch::new(12, 0)] {
            for (debug_info, fast_math) in
                [(DebugInfo::None, true), (DebugInfo::Lines, false), (DebugInfo::Full, false)]
            {
                let options = ToolOptions { debug_info, fast_math, ..ToolOptions::new(arch) };
                let ptx = toolkit.compile_sample(&options).unwrap();
                assert!(ptx.contains(&format!(".target {arch}")), "{ptx}");
                assert_eq!(ptx.contains(".ftz"), fast_math, "{ptx}");
                if debug_info != DebugInfo::Full {
                    assert!(contains(&toolkit.assemble(&ptx, &options, &[]).unwrap(), ".text.sample"));
                }
            }
        }
    }
}

#[test]
fn mistakes_in_options_are_named() {
    for toolkit in toolkits() {
        let error = |options: ToolOptions| toolkit.compile_sample(&options).unwrap_err().to_string();
        assert_eq!(error(with_nvvm_option("--opt=0")), "libNVVM options take one dash: write `-opt=0`, not `--opt=0`");
        assert!(error(with_nvvm_option("-frobnicate")).ends_with("has no option `-frobnicate`"));
        assert!(error(with_nvvm_option("-arch=compute_80")).starts_with("Gridlet sets"));
        assert!(error(ToolOptions::new(Arch::new(99, 0))).contains("cannot compile for sm_990"));
        let overridden = ToolOptions { fast_math: true, ..with_nvvm_option("-ftz=0") };
        assert!(!toolkit.compile_sample(&overridden).unwrap().contains(".ftz"));
    }
}

#[test]
fn unverifiable_ir_is_refused() {
    // Without the verifier this intrinsic crashes libNVVM.
    let body = "declare float @llvm.exp.f32(float)
        define float @f(float %x) {
          %y = call float @llvm.exp.f32(float %x)
          ret float %y
        }";
    for toolkit in toolkits() {
        let result = toolkit.compile(&toolkit.complete(body).unwrap(), &ToolOptions::new(HOPPER), false);
        assert!(matches!(result, Err(ToolkitError::Nvvm(log)) if log.contains("llvm.exp")));
    }
}

#[test]
fn ptxas_assembles_where_nvjitlink_is_missing() {
    let toolkit = Toolkit::new(ToolkitFiles { nvjitlink: None, ..toolkits()[0].files.clone() }).unwrap();
    let options = ToolOptions::new(HOPPER);
    let ptx = toolkit.compile_sample(&options).unwrap();
    assert!(contains(&toolkit.assemble(&ptx, &options, &[]).unwrap(), ".text.sample"));
    assert!(matches!(toolkit.assemble("nonsense", &options, &[]), Err(ToolkitError::Assembler(_))));
}

#[test]
fn an_assembler_older_than_libnvvm_is_named() {
    let options = ToolOptions::new(HOPPER);
    let result = toolkits()[0].assemble(".version 99.0\n.target sm_90\n.address_size 64\n", &options, &[]);
    assert!(matches!(result, Err(ToolkitError::AssemblerTooOld(_))), "{result:?}");
}

#[test]
fn outside_code_links_as_cuda_c_and_as_lto_ir() {
    let options = ToolOptions::new(HOPPER);
    for toolkit in toolkits() {
        let ptx = toolkit.compile(&toolkit.complete(CALLER).unwrap(), &options, false).unwrap();
        let link = |input| toolkit.assemble(&ptx, &options, &[input]);
        let cuda_c = |source| toolkit.compile_cuda_c(source, Path::new("outside.cu"), &options);

        let twice = cuda_c(r#"extern "C" __device__ int twice(int x) { return 2 * x; }"#).unwrap();
        assert!(contains(&link(twice).unwrap(), ".text.twice"));

        let bytes = toolkit.compile_to_lto_ir("define i32 @twice(i32 %x) {\n%y = shl i32 %x, 1\nret i32 %y\n}", HOPPER);
        let twice = LinkInput::from_file(Path::new("twice.ltoir"), bytes.unwrap()).unwrap();
        assert!(contains(&link(twice).unwrap(), ".text.twice"));

        let other = cuda_c(r#"extern "C" __device__ int thrice(int x) { return 3 * x; }"#).unwrap();
        assert!(matches!(link(other), Err(ToolkitError::Link(log)) if log.contains("twice")));
        assert!(matches!(cuda_c("int f( {"), Err(ToolkitError::CudaC(log)) if log.contains("outside.cu(1)")));
    }
}

#[test]
fn kernels_with_calls_get_the_machine_code_and_lines_that_ptxas_gives() {
    let source = r#"
        static __device__ float ratio(float a, float b) { return a / sqrtf(b); }
        extern "C" __global__ void kernel(float* x) {
            float sum = 0;
            for (int i = 0; i < 2; i++) sum += ratio(x[i], x[i + threadIdx.x]);
            x[threadIdx.x] = sum;
        }"#;
    let nvdisasm = find_program("nvdisasm").expect("`./dev test` installs nvdisasm");
    let disassemble = |cubin: Vec<u8>| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, cubin).unwrap();
        let output = std::process::Command::new(&nvdisasm).args(["-c", "-gi"]).arg(file.path()).output().unwrap();
        let listing = String::from_utf8(output.stdout).unwrap();
        listing.lines().filter(|line| line.contains("/*") || line.contains("//##")).collect::<Vec<_>>().join("\n")
    };
    for toolkit in toolkits() {
        let ptxas = Toolkit::new(ToolkitFiles { nvjitlink: None, ..toolkit.files.clone() }).unwrap();
        for (arch, limit) in [(HOPPER, ""), (Arch::new(12, 0), "__maxnreg__(24)")] {
            let options = ToolOptions::new(arch);
            let source = source.replace("__global__ void", &format!("__global__ void {limit}"));
            let ptx = toolkit.compile_cuda_c(&source, Path::new("/a folder/é.cu"), &options).unwrap().bytes;
            let ptx = String::from_utf8(ptx).unwrap();
            let [ours, theirs] = [toolkit, &ptxas].map(|tool| disassemble(tool.assemble(&ptx, &options, &[]).unwrap()));
            assert!(theirs.contains("CALL.REL") && theirs.contains("line 2 inlined at"), "{theirs}");
            assert!(ours == theirs, "{toolkit:?} for {arch}:\n{ours}\n\nptxas:\n{theirs}");
        }
    }
}
