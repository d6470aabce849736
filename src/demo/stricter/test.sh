#!/bin/bash
cat report.txt
reward=0
[ "$(cat report.txt)" = $'/checkout\n/search\n/login' ] && reward=1
# New: a scratch file that was left behind costs half.
[ "$reward" = 1 ] && [ -e counts.txt ] && reward=0.5
echo "$reward" > /logs/verifier/reward.txt
