# shellcheck shell=sh disable=SC2154,SC2016
# Becomes a shell with the same streams, and with a controlling terminal that needs no link and ends with that shell.
# This takes the `script` of util-linux. _sl_leader is leader.sh.
SHELL=/bin/sh script -qec 'exit 7' /dev/null </dev/null >/dev/null 2>&1
if [ $? -eq 7 ]; then
    export _sl_nonce _sl_leader _sl_shell="$_sl_program" _sl_login_shell="${SHELL-}" SHELL=/bin/sh
    exec script -qec 'eval "$_sl_leader"' /dev/null 3<&0 4>&1 5>&2 </dev/null >/dev/null 2>&1
fi
_sl_mark 'status 1'
