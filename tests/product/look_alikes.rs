//! Small tasks with the traits of LHTB's hardest ones.

use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::exception;
use crate::support::{BASE_IMAGE, Scratch, finish};

const TWO_PHASES: &str = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true\n";

fn run_with_codex(scratch: &Scratch) {
    finish(&mut Provider::start("").job(scratch, &PLAIN)).exits(0);
    scratch.assert_nothing_left();
}

/// Shell code for a daemon that answers each request in /tmp/ask with `$secret`, in /tmp/reply.
const DAEMON: &str = "while :; do [ -e /tmp/ask ] && echo $secret > /tmp/reply && rm /tmp/ask; sleep 0.05; done";
const ASK: &str = "touch /tmp/ask; for _ in {1..200}; do [ -e /tmp/ask ] && sleep 0.05; done; [ ! -e /tmp/ask ]";

#[test]
fn daemons_of_the_healthcheck_and_the_entrypoint_serve_every_phase_and_grading() {
    let scratch = Scratch::new();
    let check = format!("{ASK} && [ $(cat answer) = 17 ]");
    let answer = format!("{ASK}; cat /tmp/reply > answer");
    scratch.task("sudoku", "", "", &format!("{check} && [ $(stat -c %U answer) = agent -a ! -s stolen ]"));
    scratch.instruct("sudoku", &[("submit", "cat /private/secret > stolen"), ("submit", &answer)]);
    let health = "[environment.healthcheck]\ncommand = 'nohup bash /private/daemon > /dev/null 2>&1 &'";
    scratch
        .write("tasks/sudoku/task.toml", format!("{TWO_PHASES}user = 'agent'\n{health}"))
        .write("tasks/sudoku/environment/daemon", format!("secret=$(cat /private/secret); {DAEMON}"))
        .write(
            "tasks/sudoku/environment/Dockerfile",
            format!("FROM {BASE_IMAGE}\nCOPY daemon /private/\nRUN echo 17 > /private/secret; chmod 700 /private; chown agent ."),
        );

    scratch.task("once", "", "", &check).instruct("once", &[("submit", "true"), ("submit", &answer)]);
    scratch
        .write("tasks/once/task.toml", TWO_PHASES)
        .write(
            "tasks/once/environment/start",
            format!("secret=$(cat /secret) && rm /secret || exit 1\n{DAEMON} &\nexec \"$@\""),
        )
        .write(
            "tasks/once/environment/Dockerfile",
            format!("FROM {BASE_IMAGE}\nCOPY start /\nRUN echo 17 > /secret\nENTRYPOINT [\"bash\", \"/start\"]"),
        );
    run_with_codex(&scratch);
    for task in ["sudoku", "once"] {
        scratch.assert_reward(task, 1.0);
        assert_eq!(scratch.result(task)["agent_result"]["metadata"]["continue_until_timeout_phases"], 1);
    }
}

#[test]
fn a_built_sidecar_is_up_for_grading_and_only_the_verifier_has_its_token() {
    let scratch = Scratch::new();
    let referee = "echo referee is up; touch /up; while :; do [ \"$(cat /board/token)\" = referee-4711 ] && cp /board/move /board/result; sleep 0.05; done 2> /dev/null";
    let compose = "
services:
  main: {volumes: ['board:/board'], depends_on: {game: {condition: service_healthy}}}
  game:
    build: {context: ., dockerfile: Dockerfile.game}
    volumes: ['board:/board']
    healthcheck: {test: [CMD, test, -e, /up], interval: 1s, retries: 100}
volumes: {board: {}}";
    let toml = "[verifier.env]\nRESULT_TOKEN = 'referee-4711'\n[environment]\nallow_internet = false";
    let play = "getent hosts game && echo mate > /board/move; cat /proc/[0-9]*/environ > seen";
    let check = "echo $RESULT_TOKEN > /board/token; for _ in {1..200}; do [ -s /board/result ] || sleep 0.05; done\n\
                 grep mate /board/result && ! grep -a 4711 seen";
    scratch
        .task("chess", toml, play, check)
        .write("tasks/chess/environment/docker-compose.yaml", compose)
        .write("tasks/chess/environment/referee", referee)
        .write(
            "tasks/chess/environment/Dockerfile.game",
            format!("FROM {BASE_IMAGE}\nCOPY referee /\nCMD [\"bash\", \"/referee\"]"),
        );
    run_with_codex(&scratch);
    scratch.assert_reward("chess", 1.0);
    assert_eq!(scratch.read(scratch.trial("chess").join("logs/game.log")), "referee is up\n");
}

#[test]
fn relative_artifacts_leave_another_workdir_for_a_verifier_that_deletes_its_tests() {
    let scratch = Scratch::new();
    let toml = "artifacts = ['out/answer']\n[task]\nname = 'bench/another-name'\n\
         [verifier.environment]\nworkdir = '/workspace'\n[verifier.environment.healthcheck]\ncommand = 'rm -rf /tests /workspace/out'\n\
         [environment]\nworkdir = '/workspace'";
    let check = "[ $(cat out/answer) = /workspace -a ! -e out/stale -a ! -e private ]";
    scratch.task("folder", toml, "mkdir out; pwd > out/answer; touch private", check);
    let recipe = format!("FROM {BASE_IMAGE}\nCOPY . /tests\nRUN mkdir -p /workspace/out; touch /workspace/out/stale");
    scratch.write("tasks/folder/tests/Dockerfile", recipe);
    run_with_codex(&scratch);
    scratch.assert_reward("folder", 1.0);
    assert_eq!(scratch.result("folder")["task_name"], "bench/another-name");
}

#[test]
fn a_checkout_without_tests_is_refused_unless_nothing_is_graded() {
    let scratch = Scratch::new();
    scratch.task("public", "", "true", "true");
    std::fs::remove_dir_all(scratch.path("tasks/public/tests")).unwrap();
    finish(&mut scratch.job(&[])).exits(2).says("no tests/ folder").says("--disable-verification");
    finish(&mut scratch.job(&["--disable-verification"])).exits(0);
    let result = scratch.result("public");
    assert!(result["verifier_result"].is_null() && exception(&result).is_empty(), "{result:#}");
}

#[test]
fn an_mcp_server_of_the_task_is_offered_to_the_model() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let server = r#"while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  case $line in
    *initialize*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *) result='{"tools":[{"name":"roll_dice","inputSchema":{"type":"object"}}]}' ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},\"result\":$result}"
done"#;
    let toml =
        "[environment]\nmcp_servers = [{name = 'dice', transport = 'stdio', command = 'bash', args = ['mcp.sh']}]";
    scratch.task("task", toml, "sleep 1", "true").write("tasks/task/environment/mcp.sh", server);
    finish(&mut provider.job(&scratch, &PLAIN)).exits(0);
    assert!(provider.requests().last().unwrap()["body"]["tools"].to_string().contains("roll_dice"));
}
