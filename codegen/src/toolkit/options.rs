//! What to compile for, and how each of NVIDIA's tools spells it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use gridlet_ir::abi::DebugInfo;

use super::ToolkitError;

/// A GPU architecture, such as `sm_90` or `sm_100a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arch {
    number: u32,
    suffix: &'static str,
}

/// The settings of one compilation, shared by libNVVM, NVRTC and the assembler.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ToolOptions {
    pub arch: Arch,
    pub debug_info: DebugInfo,
    /// Flushes `float32` denormals, and approximates its division and square root.
    pub fast_math: bool,
    /// The user's own libNVVM options. Each replaces Gridlet's option of the same name.
    pub nvvm_options: Vec<String>,
}

impl Arch {
    /// The oldest architecture that both CUDA 12 and CUDA 13 compile for.
    pub const OLDEST_COMMON: Arch = Arch::new(7, 5);

    /// The architecture of a device with this compute capability.
    pub const fn new(major: u32, minor: u32) -> Arch {
        Arch { number: major * 10 + minor, suffix: "" }
    }

    /// The number in its name: 90 for `sm_90`.
    pub fn number(self) -> u32 {
        self.number
    }

    pub(super) fn virtual_name(self) -> String {
        format!("compute_{}{}", self.number, self.suffix)
    }

    pub(super) fn toolkit_advice(self) -> &'static str {
        if self.number < Arch::OLDEST_COMMON.number {
            "GPUs before sm_75 need CUDA 12"
        } else {
            "check the name, or install a newer toolkit"
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "sm_{}{}", self.number, self.suffix)
    }
}

impl FromStr for Arch {
    type Err = ToolkitError;

    fn from_str(text: &str) -> Result<Arch, ToolkitError> {
        let parse = || {
            let name = text.strip_prefix("sm_").or_else(|| text.strip_prefix("compute_"))?;
            let (digits, suffix) = ["a", "f", ""].into_iter().find_map(|end| Some((name.strip_suffix(end)?, end)))?;
            Some(Arch { number: digits.parse().ok()?, suffix })
        };
        parse().ok_or_else(|| ToolkitError::BadArch(text.to_owned()))
    }
}

impl ToolOptions {
    /// Optimised, exact code with line tables.
    pub fn new(arch: Arch) -> ToolOptions {
        let debug_info = DebugInfo::Lines;
        ToolOptions { arch, debug_info, fast_math: false, nvvm_options: Vec::new() }
    }

    /// Refuses a passed-through option that no libNVVM could take. This needs no toolkit.
    pub fn check_nvvm_option(option: &str) -> Result<(), ToolkitError> {
        if !option.starts_with('-') || option.starts_with("--") {
            return Err(ToolkitError::OptionDashes(option.to_owned()));
        }
        if ["-arch", "-gen-lto"].contains(&option_name(option)) {
            return Err(ToolkitError::ReservedOption(option.to_owned()));
        }
        Ok(())
    }

    pub(super) fn nvvm_arguments(&self) -> Result<Vec<String>, ToolkitError> {
        let mut arguments = vec![format!("-arch={}", self.arch.virtual_name())];
        if self.debug_info == DebugInfo::Full {
            arguments.extend(["-g", "-opt=0"].map(String::from));
        }
        if self.fast_math {
            arguments.extend(["-ftz=1", "-prec-div=0", "-prec-sqrt=0"].map(String::from));
        }
        for option in &self.nvvm_options {
            ToolOptions::check_nvvm_option(option)?;
            // libNVVM refuses an option that is given twice.
            arguments.retain(|earlier| option_name(earlier) != option_name(option));
            arguments.push(option.clone());
        }
        Ok(arguments)
    }

    /// The arguments that nvJitLink and ptxas spell alike.
    pub(super) fn assembler_arguments(&self) -> Vec<String> {
        let mut arguments = vec![format!("-arch={}", self.arch)];
        arguments.extend(self.debug_argument("-g"));
        arguments
    }

    pub(super) fn nvrtc_arguments(&self) -> Vec<String> {
        let mut arguments = vec![format!("-arch={}", self.arch.virtual_name()), "-rdc=true".to_owned()];
        arguments.extend(self.debug_argument("-G"));
        arguments.extend(self.fast_math.then(|| "-use_fast_math".to_owned()));
        arguments
    }

    fn debug_argument(&self, full: &str) -> Option<String> {
        match self.debug_info {
            DebugInfo::None => None,
            DebugInfo::Lines => Some("-lineinfo".to_owned()),
            DebugInfo::Full => Some(full.to_owned()),
        }
    }

    /// Tells the user's mistakes in libNVVM's log from ours.
    pub(super) fn explain_nvvm_failure(&self, log: String, root: &Path) -> ToolkitError {
        let refused = |option: &str| log.contains(&format!(" {option} is an unsupported option"));
        if refused(&format!("-arch={}", self.arch.virtual_name())) {
            return ToolkitError::UnsupportedArch { root: root.to_owned(), arch: self.arch };
        }
        match self.nvvm_options.iter().find(|option| refused(option)) {
            Some(option) => ToolkitError::UnknownOption { root: root.to_owned(), option: option.clone() },
            None => ToolkitError::Nvvm(log),
        }
    }
}

fn option_name(option: &str) -> &str {
    option.split_once('=').map_or(option, |(name, _)| name)
}
