#!/bin/sh
# Makes a CA, certificates and passwords in the folder secrets beside this file. It replaces nothing.
set -eu
umask 077
cd "$(dirname "$0")"
mkdir -p secrets/run-store
cd secrets

[ -e requorum-ca ] || requorum certs init
# Pods of a StatefulSet share one secret. localhost is for kubectl port-forward.
[ -e node ] || requorum certs issue node --role node --host '*.nodes.requorum.svc,requorum.requorum.svc,localhost'
[ -e worker ] || requorum certs issue worker --role operator --host workers.requorum.svc
[ -e prometheus ] || requorum certs issue prometheus --role read-only
for file in passwords http-passwords; do
	[ -s $file ] || head -c 24 /dev/urandom | base64 >$file
done

echo "Back up $PWD/requorum-ca. Put the password of your Redis, and the CA of its certificate, in"
echo "  $PWD/run-store/password"
echo "  $PWD/run-store/ca.crt"
