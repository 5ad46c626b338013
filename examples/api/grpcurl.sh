#!/usr/bin/env bash
# Submits a join and watches it, then submits another and cancels it. grpcurl learns the API by reflection.
set -euo pipefail
export TENON_TOKEN=${TENON_TOKEN:-$(<"$TENON_TOKEN_FILE")}
case $TENON_COORDINATOR in
  https:*) security=(-cacert "$TENON_TLS_CA") ;;
  *) security=(-plaintext) ;;
esac

# grpcurl expands the token itself, which keeps it off the command line.
call() {
  grpcurl "${security[@]}" -expand-headers -H 'authorization: Bearer ${TENON_TOKEN}' -d @ \
    "${TENON_COORDINATOR#*://}" "tenon.v1.Jobs/$1"
}

# Prints the new job's id as a request.
submit() {
  tenon join cluster:examples/orders.csv cluster:examples/products.csv --on product=id -o "$1" --print-request |
    call SubmitJob | sed -n 's/^    \("id": "[0-9]*"\).*/{\1}/p'
}

submit cluster:joined.csv | call WatchJob | grep -o 'JOB_STATE_[A-Z]*' | tail -n 1
submit cluster:unwanted.csv | call CancelJob | grep -o 'JOB_STATE_[A-Z]*'
