#!/bin/sh
# As on the EKS image, which keeps this path only to say that the script has gone.
echo "the test bed's bootstrap.sh makes no node" >&2
exit 1
