#!/bin/sh
# Makes the stack's certificates and passwords, and gives each holder only its own.
# Run again, it makes what is missing and renews what is about to expire.
set -eu
umask 077

# certificate CA HOLDER ROLE [--host HOSTS]
certificate() {
	ca=/authority/$1 folder=/holders/$2/$1 name=$2 role=$3
	shift 3
	[ -e "$ca/ca.key" ] || requorum certs init --ca "$ca"
	if [ ! -e "$folder/tls.key" ]; then
		requorum certs issue "$name" --ca "$ca" --role "$role" -o "$folder" "$@"
	elif ! requorum certs show "$folder"; then
		requorum certs renew "$folder" --ca "$ca"
	fi
}

# write FILE replaces a file with standard input, in one step.
write() {
	cat >"$1.new"
	sync "$1.new"
	mv "$1.new" "$1"
}

# password NAME HOLDER...
password() {
	name=$1
	shift
	[ -s "/authority/$name" ] || head -c 24 /dev/urandom | base64 | tr '+/' 'xy' | write "/authority/$name"
	for holder in "$@"; do
		# Running nodes read the file every second, so it must be theirs before it takes its name.
		cp "/authority/$name" "/holders/$holder/$name.new"
		chown "$(owner "$holder")" "/holders/$holder/$name.new"
		mv "/holders/$holder/$name.new" "/holders/$holder/$name"
	done
}

# owner HOLDER prints the user that compose.yaml runs it as.
owner() {
	case $1 in
	postgres) echo 0 ;;
	redis) echo 999 ;;
	temporal*) echo 1000 ;;
	prometheus) echo 65534 ;;
	*) echo 10001 ;;
	esac
}

certificate cluster n1 node --host n1,localhost,127.0.0.1
certificate cluster n2 node --host n2,localhost,127.0.0.1
certificate cluster n3 node --host n3,localhost,127.0.0.1
certificate cluster n4 node --host n4,localhost,127.0.0.1
certificate cluster n5 node --host n5,localhost,127.0.0.1
certificate cluster worker operator --host worker-1,worker-2
certificate cluster operator operator
certificate cluster prometheus read-only

# Temporal and Redis know no roles, so they trust a CA of their own: with the cluster's,
# Prometheus could approve a recovery. The role in these certificates means nothing.
certificate services temporal read-only --host temporal,127.0.0.1
certificate services redis read-only --host redis
certificate services temporal-client read-only
certificate services worker read-only
certificate services operator read-only

password passwords n1 n2 n3 n4 n5
password http-passwords n1 n2 n3 n4 n5
password redis-password worker
password postgres-password postgres temporal
sed 's/^/requirepass /' /authority/redis-password | write /holders/redis/password.conf

for folder in /holders/*; do
	chown -R "$(owner "${folder##*/}")" "$folder"
done
sync /authority/* /holders/*/*
