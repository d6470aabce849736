//! The settings of each entry of `agents`. A flag or a variable sets them for every arm.

use super::row::{Reader, Row};
use super::values::{add, address, put, variable_name};
use crate::config::Takes::{Many, One, Pairs};
use crate::config::{ApiFormat, Arm, Setting};
use crate::syntax::Field;
use crate::task::{AllowedHost, McpServer};

const fn arm(setting: Setting, read: Reader<Arm>) -> Row<Arm> {
    Row { setting, read }
}

pub(super) const ARM: &[Row<Arm>] = &[
    arm(Setting::new("base_url", "The address of the arm's own provider"), |arm, field| {
        put(&mut arm.base_url, address(field))
    }),
    arm(
        Setting::new("model_api_key_name", "The variable that holds the provider's key")
            .flag("api-key-name", One("NAME"))
            .default("by the model"),
        |arm, field| put(&mut arm.model_api_key_name, variable_name(field)),
    ),
    arm(
        Setting::new(
            "model_api_format",
            "The provider's API: openai_chat_completions, openai_responses or anthropic_messages",
        )
        .flag("api-format", One("FORMAT"))
        .default("by the model"),
        |arm, field| put(&mut arm.model_api_format, ApiFormat::read(field)),
    ),
    arm(
        Setting::new("override_timeout_sec", "The agent's time in every task")
            .flag("agent-timeout-sec", One("SECONDS"))
            .variable("AGENT_TIMEOUT_SEC")
            .default("the task's"),
        |arm, field| put(&mut arm.override_timeout, field.timeout()),
    ),
    arm(Setting::new("max_timeout_sec", "The most time that the agent gets"), |arm, field| {
        put(&mut arm.max_timeout, field.timeout())
    }),
    arm(Setting::new("override_setup_timeout_sec", "The time for the agent's set-up").default("360"), |arm, field| {
        put(&mut arm.override_setup_timeout, field.timeout())
    }),
    arm(
        Setting::new("extra_allowed_hosts", "Let the agent reach this host, in tasks with no internet")
            .flag("allow-agent-host", Many("HOST")),
        |arm, field| add(&mut arm.extra_allowed_hosts, AllowedHost::read_list(field)),
    ),
    arm(Setting::new("env", "A variable for the agent").flag("ae", Pairs).alias("agent-env"), |arm, field| {
        add(&mut arm.env, field.env())
    }),
    arm(Setting::new("mcp_servers", "MCP servers, which replace the task's of the same name"), |arm, field| {
        add(&mut arm.mcp_servers, field.list(McpServer::read))
    }),
    arm(
        Setting::new("skills", "A skill's folder, a folder of such, or a git repository that has them in `skills/`")
            .flag("skill", Many("SOURCE"))
            .alias("skills"),
        |arm, field| add(&mut arm.written_skills, field.list(Field::word)),
    ),
    arm(
        Setting::new("n_concurrent", "The most trials of the arm that run at once")
            .flag("n-concurrent-agents", One("N")),
        |arm, field| put(&mut arm.n_concurrent, field.whole::<usize>(1..=1024)),
    ),
    arm(Setting::new("concurrency_group", "Arms with the same one share their `n_concurrent`"), |arm, field| {
        put(&mut arm.concurrency_group, field.word())
    }),
];
