//! The limits past which a program is refused, so that no source takes unbounded time or memory.

/// Files that one program may import.
pub const MAX_FILES: usize = 256;

/// How deep calls, and constants that are defined by others, may nest at compile time.
pub const MAX_CALL_DEPTH: usize = 256;

/// Lists of argument types for which one function may be typed.
pub const MAX_SPECIALISATIONS: usize = 1024;

/// Items in a tuple or struct at every depth, beyond those that are written out in a display.
pub const MAX_TUPLE_ITEMS: usize = 4096;

/// How deep tuples, structs and closures may nest.
pub const MAX_TUPLE_DEPTH: usize = 64;

/// Bytes in a string that is computed at compile time.
pub const MAX_STRING_BYTES: usize = 1 << 16;

/// Times that one function is typed while its variables' types still change.
pub const MAX_PASSES: usize = 64;

/// Expressions typed and operations made for one entry point, with loops over tuples unrolled.
pub const MAX_WORK: usize = 2_000_000;

/// How many items of a list may be searched, copied or compared for one step of that work.
pub const SCANS_PER_STEP: usize = 32;

/// How many operations may be checked for one step. Those of a function are checked for each entry that reaches it.
pub const CHECKS_PER_STEP: usize = 8;
