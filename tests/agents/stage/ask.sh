#!/bin/bash
# An agent that needs only bash and curl: it runs what the model answers, until that is DONE.
set -euo pipefail

message() {
  local text=${2//\\/\\\\}
  text=${text//\"/\\\"}
  printf '{"role": "%s", "content": "%s"}' "$1" "${text//$'\n'/\\n}"
}

chat=$(message user "$(cat)")
content='"content":"(([^"\\]|\\.)*)"'
while :; do
  answer=$(curl -sS --fail-with-body -H "Authorization: Bearer $OPENAI_API_KEY" "$OPENAI_BASE_URL/chat/completions" \
    --data-binary @- <<<"{\"model\": \"$OPENAI_MODEL\", \"messages\": [$chat]}")
  [[ $answer =~ $content ]]
  code=$(printf %b "${BASH_REMATCH[1]//\\\"/\"}")
  [[ $code == DONE ]] && exit
  bash -c "$code" </dev/null
  chat+=", $(message assistant "$code"), $(message user 'It has run.')"
done
