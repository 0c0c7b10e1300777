#!/bin/sh
# Waits for Temporal, and creates the cluster's namespace if it is missing.
set -eu

namespace() { temporal operator namespace "$@" --namespace "$TEMPORAL_NAMESPACE" --command-timeout 10s; }

for _ in $(seq 120); do
	if namespace describe || namespace create --retention 720h; then
		exit 0
	fi
	sleep 1
done
echo 'Temporal did not answer. See: docker compose logs temporal' >&2
exit 1
