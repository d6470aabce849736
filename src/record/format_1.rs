//! The fields of LoopX's state. Format 1 has them in every result, whatever the agent.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::AgentState;

pub const PENDING_TURN: &str = "pending_turn";
pub const ENTERED: &str = "entered";
pub const TODO_ID: &str = "todo_id";
pub const TURN_STATUS: &str = "turn_status";

pub(super) fn of_trial<S: Serializer>(state: &AgentState, serializer: S) -> Result<S::Ok, S::Error> {
    with_defaults(state, &[(PENDING_TURN, Value::Null)]).serialize(serializer)
}

pub(super) fn of_phase<S: Serializer>(state: &AgentState, serializer: S) -> Result<S::Ok, S::Error> {
    with_defaults(state, &[(ENTERED, json!(false)), (TODO_ID, Value::Null)]).serialize(serializer)
}

pub(super) fn of_wake<S: Serializer>(state: &AgentState, serializer: S) -> Result<S::Ok, S::Error> {
    with_defaults(state, &[(TURN_STATUS, Value::Null)]).serialize(serializer)
}

fn with_defaults(state: &AgentState, defaults: &[(&str, Value)]) -> AgentState {
    let mut filled = state.clone();
    for (key, default) in defaults {
        if state.get::<Value>(key).is_none() {
            filled.set(key, default);
        }
    }
    filled
}
