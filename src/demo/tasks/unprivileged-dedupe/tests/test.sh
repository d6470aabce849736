#!/bin/bash
cd /workspace || exit
ls -lR
reward=0
[ "$(echo notes/*)" = "notes/a.txt notes/b.txt notes/d.txt" ] &&
  [ "$(xargs < deleted.txt)" = "notes/c.txt notes/e.txt notes/f.txt" ] &&
  [ "$(stat -c %U deleted.txt)" = agent ] &&
  reward=1
echo "$reward" > /logs/verifier/reward.txt
