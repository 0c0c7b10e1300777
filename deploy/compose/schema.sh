#!/bin/sh
# Creates Temporal's two databases, or brings their schemas up to date.
set -eu
SQL_PASSWORD=$(cat /secrets/postgres-password)
export SQL_PASSWORD

sql() { temporal-sql-tool --plugin postgres12 --endpoint postgres --port 5432 --user temporal "$@"; }

# prepare DATABASE SCHEMA
prepare() {
	sql --database "$1" create-database
	sql --database "$1" setup-schema --version 0.0
	sql --database "$1" update-schema --schema-name "postgresql/v12/$2"
}

prepare temporal temporal
prepare temporal_visibility visibility
