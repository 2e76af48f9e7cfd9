#!/bin/sh
# Fires the line in ./crontab as cron would on five hosts. The report is written once.
#
#     cargo run -p lockd-examples --bin with-lockd examples/cron/five-hosts.sh
set -u
cd "$(dirname "$0")" || exit

line=$(sed -n 's/^0 3 \* \* \* *//p' crontab)

fire() {
    HOST=$1 sh -c "$line"
    echo "$1: exited with $?"
}

# Three clocks agree.
fire host-1 &
fire host-2 &
fire host-3 &
wait

# Two are late, and fire when the job has ended. A plain lock would be free by now.
fire host-4
fire host-5
