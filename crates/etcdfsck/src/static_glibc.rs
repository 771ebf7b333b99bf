//! Keeps a statically linked glibc from loading the host's libraries.

use std::ffi::{c_char, c_int};

/// Ignores `/etc/nsswitch.conf`. A module that it names, such as `myhostname` or `sss`, would bring the host's own glibc
/// into this process, which crashes unless the releases match. `files` and `dns` are built in since glibc 2.34.
#[allow(unsafe_code)]
pub fn use_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")] {
        // SAFETY: both are static C strings, and `main` calls this before it starts a thread.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
