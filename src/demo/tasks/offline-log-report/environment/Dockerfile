FROM lhtb-docker/base:1
RUN for entry in "120 503 /checkout" "45 500 /search" "9 502 /login" "7 500 /cart" "300 200 /" "80 404 /robots.txt"; do \
      read -r count status path <<< "$entry"; \
      for _ in $(seq "$count"); do echo "GET $path $status"; done; \
    done > access.log
