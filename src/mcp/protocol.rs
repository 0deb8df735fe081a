//! The tools as a client sees them. Each call is handed on, in order, to the one owner of the run.

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::arguments::{Answer, Export, Guide, Kernel, Open, Profile, ProfileModel};

pub(super) enum Call {
    Open(Box<Open>),
    Answer(Answer),
    Evaluate(Kernel),
    Tune(Kernel),
    Profile(Profile),
    Guide(Guide),
    Best,
    ProfileModel(ProfileModel),
    Export(Export),
}

/// A call, and where its result or its error goes.
pub(super) type Request = (Call, oneshot::Sender<Result<Value, String>>);

#[derive(Clone)]
struct Server(mpsc::UnboundedSender<Request>);

impl Server {
    async fn forward(&self, call: Call) -> CallToolResult {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send((call, sender));
        match receiver.await.unwrap_or_else(|_| Err("kopt is stopping".into())) {
            Ok(value) => CallToolResult::structured(value),
            Err(message) => CallToolResult::error(vec![ContentBlock::text(message)]),
        }
    }
}

#[tool_router]
impl Server {
    /// Start a run on a workload, a PyTorch file, a CUDA or Triton file or a description, or go on with a run. Returns the card, the operation, the kernel file's format and the best kernel so far, or first `questions` on what the workload lacks.
    #[tool]
    async fn open_workload(&self, Parameters(open): Parameters<Open>) -> CallToolResult {
        self.forward(Call::Open(open.into())).await
    }

    /// Answer one of the `questions`. Returns as open_workload does, with any that are left or are asked again.
    #[tool]
    async fn answer(&self, Parameters(answer): Parameters<Answer>) -> CallToolResult {
        self.forward(Call::Answer(answer)).await
    }

    /// Compile, check and time a kernel as it is. It becomes the best if it is clearly faster and also passes hidden probes. One that cannot win is not `probed`, so its verdict is only of the listed cases.
    #[tool]
    async fn evaluate(&self, Parameters(kernel): Parameters<Kernel>) -> CallToolResult {
        self.forward(Call::Evaluate(kernel)).await
    }

    /// Search a kernel's `tune` parameters for each case, and then evaluate it with the winners.
    #[tool]
    async fn tune(&self, Parameters(kernel): Parameters<Kernel>) -> CallToolResult {
        self.forward(Call::Tune(kernel)).await
    }

    /// Findings on what holds a correct candidate back in one case, with that case's launches and resources.
    #[tool(annotations(read_only_hint = true))]
    async fn profile(&self, Parameters(profile): Parameters<Profile>) -> CallToolResult {
        self.forward(Call::Profile(profile)).await
    }

    /// Read a section of the guide to CUDA or Triton.
    #[tool(annotations(read_only_hint = true))]
    async fn guide(&self, Parameters(guide): Parameters<Guide>) -> CallToolResult {
        self.forward(Call::Guide(guide)).await
    }

    /// The best kernel so far, with the run's summary.
    #[tool(annotations(read_only_hint = true))]
    async fn best(&self) -> CallToolResult {
        self.forward(Call::Best).await
    }

    /// Rank the parts of a PyTorch model by what they could gain, and write them as workloads for open_workload.
    #[tool]
    async fn profile_model(&self, Parameters(model): Parameters<ProfileModel>) -> CallToolResult {
        self.forward(Call::ProfileModel(model)).await
    }

    /// Write the best kernel as C++, a PyTorch package or a Rust crate.
    #[tool]
    async fn export(&self, Parameters(export): Parameters<Export>) -> CallToolResult {
        self.forward(Call::Export(export)).await
    }
}

#[tool_handler(
    name = "kopt",
    instructions = "Checks, tunes and times CUDA and Triton kernels. Call open_workload first, or profile_model to find workloads in a model."
)]
impl ServerHandler for Server {}

/// The calls, in order. They end when the client hangs up.
pub(super) fn listen() -> mpsc::UnboundedReceiver<Request> {
    let (sender, receiver) = mpsc::unbounded_channel();
    tokio::spawn(async {
        match Server(sender).serve(rmcp::transport::stdio()).await {
            Ok(service) => drop(service.waiting().await),
            Err(error) => tracing::warn!("no MCP client: {error}"),
        }
    });
    receiver
}
