#!/bin/bash
# Every way through this script writes a reward, and none runs code of the agent's.
if [ "$(cat /app/totals.csv)" = "$(cat /tests/expected.csv)" ]; then
  reward=1
else
  echo "/app/totals.csv does not have the expected totals"
  reward=0
fi
echo "$reward" >/logs/verifier/reward.txt
