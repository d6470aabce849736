#!/bin/bash
# The scripted agent without LoopX: runs the task's marked blocks. $1 is the prompt, in base64.
prompt=$(base64 -d <<<"$1")
task=/lhtb/control/task.md progress=/lhtb/control/scripted-progress.json
# Only Codex has that folder.
[[ -d /lhtb/control ]] || progress=/logs/agent/scripted-progress.json
kinds=() blocks=() finished=0

read_blocks() {
  local line kind='' code opening='^```sh (step|submit|blocked)[[:blank:]]*$'
  while IFS= read -r line || [[ $line ]]; do
    line=${line%$'\r'}
    if [[ -z $kind ]]; then
      [[ $line =~ $opening ]] && kind=${BASH_REMATCH[1]} code=''
    elif [[ $line == '```'* ]]; then
      kinds+=("$kind") blocks+=("$code") kind=''
    else
      code+=$line$'\n'
    fi
  done
}

# Runs the next block, and sets `owed` to step, submit or blocked.
advance() {
  owed=${kinds[finished]:-submit}
  ((finished < ${#blocks[@]})) || return
  bash -c "${blocks[finished]}" </dev/null
  echo "{\"done\": $((++finished))}" >$progress.new && mv $progress.new $progress
  [[ $owed == step && -z ${kinds[finished]} ]] && owed=submit
}

read_blocks <<<"$prompt"
((${#blocks[@]} == 0)) && [[ -e $task ]] && read_blocks <$task
[[ -e $progress && $(<$progress) =~ [0-9]+ ]] && finished=${BASH_REMATCH[0]}

advance
if [[ $prompt == '<codex_internal_context source="goal">'* ]]; then
  [[ $owed == submit ]] && printf '\n@tool update_goal {"status": "complete"}'
  [[ $owed == blocked ]] && printf '\n@tool update_goal {"status": "blocked"}'
else
  while [[ $owed == step ]]; do advance; done
fi
printf '\nRan %d of %d blocks.\n' "$finished" "${#blocks[@]}"
