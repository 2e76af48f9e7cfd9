#!/bin/sh
# Takes a lock, and reads through the cache with a claim and a fill, over HTTP with curl.
#
#     cargo run -p lockd-examples --bin with-lockd examples/shell/client.sh
set -eu

# HTTP is on the port after a node's own.
node=${LOCKD_ENDPOINTS:-127.0.0.1:7400}
node=${node%%,*}
api="http://${node%:*}:$((${node##*:} + 1))/v1"

# call METHOD PATH BODY sets $status and $body.
call() {
    reply=$(curl --silent --show-error --max-time 30 --write-out '%{http_code}' -X "$1" --data-raw "$3" "$api/$2")
    body=${reply%???}
    status=${reply#"$body"}
}

# field NAME prints a plain field of $body, as `jq -r .NAME` would.
field() {
    printf '%s\n' "$body" | sed -n "s/.*\"$1\":\"\{0,1\}\([^\",}]*\).*/\1/p"
}

fail() {
    echo "$1: $status $body" >&2
    exit 1
}

# A value of the cache, which one caller in the fleet loads while the others wait.
read_product() {
    call POST "cache/product/$1/claim" '{"wait_ms": 5000}'
    case $status in
    200) echo "cache: hit $body" ;;
    404) echo "cache: there is no product $1" ;;
    202)
        row="{\"id\": $1, \"name\": \"Teapot\"}" # the query goes here
        call PUT "cache/product/$1?claim=$(field claim)&ttl_ms=60000" "$row"
        # 409 means that an invalidation has overtaken the load: use the row, but do not keep it.
        [ "$status" = 204 ] || [ "$status" = 409 ] || fail "cannot fill"
        echo "cache: loaded $row"
        ;;
    *) fail "cannot read" ;;
    esac
}

call POST locks/order:1001/acquire '{"ttl_ms": 30000, "wait_ms": 5000, "owner": "shell"}'
[ "$status" = 200 ] || fail "cannot lock"
lease="{\"lease\": \"$(field lease)\"}"
trap 'call POST locks/order:1001/release "$lease"; [ "$status" = 200 ] || fail "cannot release"; echo "lock: released"' EXIT
trap 'exit 1' INT TERM
echo "lock: held with token $(field token)"

read_product 42

# Nothing renews the lease for this script. Do it between steps, or let `lockd run` hold the lock.
call POST locks/order:1001/renew "$lease"
[ "$status" = 200 ] || fail "cannot renew"
echo "lock: renewed for $(field valid_ms) ms"

read_product 42
