#!/bin/bash
cat router.txt /proc/net/route
reward=0
IFS=. read -r a b c d < router.txt &&
  grep -P "$(printf '^\\S+\\t00000000\\t%02X%02X%02X%02X\\t' "$d" "$c" "$b" "$a")" /proc/net/route &&
  reward=1
echo "$reward" > /logs/verifier/reward.txt
