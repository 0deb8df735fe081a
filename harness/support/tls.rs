//! The one way to make an HTTP client.

/// reqwest is built without a cryptography provider, and panics unless one is installed first.
pub fn client_builder() -> reqwest::ClientBuilder {
    // This fails only when a provider is already installed.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the simplest provider to build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().user_agent(concat!("kopt/", env!("CARGO_PKG_VERSION")))
}
