#!/bin/sh
# Hands its flags to nodeboot. Not by exec, since a script may have sourced this one.
/usr/bin/nodeboot stand-in bootstrap.sh -- "$@"
