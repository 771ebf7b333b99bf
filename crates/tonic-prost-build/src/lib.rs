//! Stands in for `tonic-prost-build`, so that installing etcdfsck needs no `protoc`.
//!
//! etcd-client's build script runs `protoc` through that crate and has no switch to stop it. This one offers the
//! three calls that the script makes, and parses the `.proto` files with `protox` instead.

use std::io;
use std::path::Path;

use proc_macro2::TokenStream;

pub struct Builder {
    server: bool,
}

pub fn configure() -> Builder {
    Builder { server: true }
}

impl Builder {
    pub fn build_server(self, server: bool) -> Self {
        Self { server }
    }

    pub fn compile_protos<P: AsRef<Path>>(self, protos: &[P], includes: &[P]) -> io::Result<()> {
        let descriptors = protox::compile(protos, includes).map_err(io::Error::other)?;
        prost_build::Config::new().service_generator(Box::new(self)).compile_fds(descriptors)
    }
}

impl prost_build::ServiceGenerator for Builder {
    fn generate(&mut self, mut definition: prost_build::Service, out: &mut String) {
        let methods = definition.methods.drain(..).map(Method).collect();
        let service = Service { definition, methods };
        let generator = tonic_build::CodeGenBuilder::new();
        out.push_str(&generator.generate_client(&service, "super").to_string());
        if self.server {
            out.push_str(&generator.generate_server(&service, "super").to_string());
        }
    }
}

struct Service {
    definition: prost_build::Service,
    methods: Vec<Method>,
}

impl tonic_build::Service for Service {
    type Comment = String;
    type Method = Method;

    fn name(&self) -> &str {
        &self.definition.name
    }

    fn package(&self) -> &str {
        &self.definition.package
    }

    // Routes use the name in the `.proto` file: `KV`, where the Rust name is `Kv`.
    fn identifier(&self) -> &str {
        &self.definition.proto_name
    }

    fn methods(&self) -> &[Method] {
        &self.methods
    }

    fn comment(&self) -> &[String] {
        &[]
    }
}

struct Method(prost_build::Method);

impl tonic_build::Method for Method {
    type Comment = String;

    fn name(&self) -> &str {
        &self.0.name
    }

    fn identifier(&self) -> &str {
        &self.0.proto_name
    }

    fn codec_path(&self) -> &str {
        "tonic_prost::ProstCodec"
    }

    fn client_streaming(&self) -> bool {
        self.0.client_streaming
    }

    fn server_streaming(&self) -> bool {
        self.0.server_streaming
    }

    fn comment(&self) -> &[String] {
        &[]
    }

    fn request_response_name(&self, module: &str, _well_known_types: bool) -> (TokenStream, TokenStream) {
        let path = |name: &str| format!("{module}::{name}").parse().expect("prost-build names types by Rust paths");
        (path(&self.0.input_type), path(&self.0.output_type))
    }
}
