#!/bin/bash
cat report.txt
reward=0
[ "$(cat report.txt)" = $'/checkout\n/search\n/login' ] && reward=1
echo "$reward" > /logs/verifier/reward.txt
