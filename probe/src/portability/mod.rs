//! Functions that the standard library would link to, replaced so that the probe asks little of the
//! system and disturbs nothing in it.

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// Gives functions their C names, for the standard library to find. `no_mangle` would export them.
macro_rules! hidden_symbols {
    ($($name:ident),*) => {$(
        std::arch::global_asm!(
            concat!(".pushsection .text.", stringify!($name), ", \"ax\""),
            ".balign 4",
            concat!(".globl ", stringify!($name)),
            concat!(".hidden ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ":"),
            jump!(),
            ".popsection",
            sym $name,
        );
    )*};
}

mod stat;
mod unwinder;
