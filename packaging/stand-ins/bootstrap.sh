#!/usr/bin/env bash
# Hands its flags to nodeboot. The subshell keeps the options from a script that sources this one.
(
set -o allexport
# User data often adds its variables after this line, as it could in the original.
set -o errexit
/usr/bin/nodeboot stand-in bootstrap.sh -- "$@"
)
