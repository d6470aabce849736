#!/bin/bash
reward=1
for example in 1=I 4=IV 38=XXXVIII 449=CDXLIX 1994=MCMXCIV 3999=MMMCMXCIX; do
  answer=$(bash /app/roman.sh "${example%=*}")
  echo "$example: $answer"
  [ "$answer" = "${example#*=}" ] || reward=0
done
echo "$reward" > /logs/verifier/reward.txt
