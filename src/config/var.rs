//! This machine's settings. Each is a variable, in the environment or in `.env`.

use super::Setting;

/// They stand for keys of the job file.
pub const MODEL_NAME: &str = "MODEL_NAME";
pub const CONCURRENCY: &str = "CONCURRENCY";
pub const LHTB_MIN_FREE_DISK_MB: &str = "LHTB_MIN_FREE_DISK_MB";

macro_rules! variables {
    ($($name:ident = $default:literal, $help:literal;)*) => {
        $(pub const $name: &str = stringify!($name);)*
        pub const MACHINE: &[Setting] = &[$(Setting::new("", $help).variable($name).default($default)),*];
    };
}

variables! {
    LHTB_ROOT = "", "A clone of LHTB, or LoopX's wrapper with the clone in `upstream/`";
    HARBOR_SUPABASE_URL = "Harbor's", "The Hub that [datasets by name](datasets.md) come from";
    HARBOR_SUPABASE_PUBLISHABLE_KEY = "Harbor's", "Its public key";
    SFORGE_REGISTRY = "", "The registry with the released images of [SForge's tasks](sforge.md)";
    OPENAI_BASE_URL = "", "The provider, unless an arm has its own; also `--base-url`";
    OPENAI_API_KEY = "", "Its key, which stays in the gateway";
    ANTHROPIC_BASE_URL = "", "The provider of `anthropic/` models";
    ANTHROPIC_API_KEY = "", "Its key";
    CODEX_WIRE_API = "responses", "Nothing else is accepted";
    RUNNER_RESTARTS = "", "Accepted, and does nothing: a job whose runner died waits for `resume`";
    LHTB_MODELONLY_NETWORK = "lhtb-modelonly", "The name of the model-only network";
    LHTB_MODELONLY_SUBNET = "Docker's choice", "Its subnet";
    LHTB_MODELONLY_GATEWAY = "Docker's choice", "The host's address on it";
    LHTB_GATEWAY_PORT = "a free one", "The gateway's port";
    LHTB_GATEWAY_ROUTE = "auto", "Or `bind` or `relay`: [who listens](engines.md#the-relay)";
    DOCKER_DEFAULT_PLATFORM = "linux/amd64", "The platform of the images";
    CODEX_BIN = "fetched", "Your own Codex";
    LOOPX_PORTABLE_PYTHON = "fetched", "Your own Python for LoopX";
    LOOPX_NODE_DIR = "fetched", "Your own Node";
    LOOPX_SRC_DIR = "fetched", "Your own LoopX";
    LOOPX_EXPECTED_COMMIT = "", "The commit that it must be at";
    LHTB_LANGCHAIN_VERIFIER_IMAGE = "", "Another name for that verifier image";
    LHTB_NBODY_VERIFIER_IMAGE = "", "The same for the other one";
}
