#!/bin/sh
# The job. It knows nothing of locks, but for the token that it can send with its writes.
echo "report: written on ${HOST:-$(uname -n)} with token $LOCKD_FENCING_TOKEN"
