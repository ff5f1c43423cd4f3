//! The program's allocator. Compiling makes and frees a great many small things, at which the C library's is slow.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// SAFETY: the loader calls each entry of this section before `main`, which is too late since Rust has allocated by then.
// The function only stores a number.
#[unsafe(link_section = ".init_array")]
#[used]
static CONFIGURE: extern "C" fn() = configure;

/// mimalloc would set aside 1 GiB at once, which counts against a cap on memory and may leave LLVM none.
extern "C" fn configure() {
    const KIB_AT_ONCE: libc::c_long = 32 << 10;
    mimalloc::option_set(mimalloc::sys::mi_option_arena_reserve, KIB_AT_ONCE);
}
