#!/bin/sh
# Usage: keys.sh DIRECTORY [show]
# Gives each key a file: the variable of its name if that is set, else what the file holds, else a random value.
set -eu

for key in write/DENBAND_API_KEY read/DENBAND_READ_KEY write/DENBAND_ADMIN_KEY grafana/GRAFANA_PASSWORD redis/REDIS_PASSWORD; do
    file=$1/$key
    name=${key#*/}
    if [ "${2:-}" = show ]; then
        printf '%s=%s\n' "$name" "$(cat "$file")"
        continue
    fi
    mkdir -p "${file%/*}"
    given=$(printenv "$name" || true)
    if [ -n "$given" ]; then
        printf %s "$given" >"$file"
    elif [ ! -s "$file" ]; then
        od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$file"
    fi
    # Each container runs as another user. What it mounts decides what it can read.
    chmod 644 "$file"
done
