# shellcheck shell=sh disable=SC2154,SC2016
# Becomes a shell with the same streams, and with a controlling terminal that needs no link and ends with that shell.
# No one types there, so a program that reads from it gets an end of file. This takes the `script` of util-linux.
SHELL=/bin/sh script -qec 'exit 7' /dev/null </dev/null >/dev/null 2>&1
if [ $? -eq 7 ]; then
    export _sl_nonce _sl_shell="$_sl_program" _sl_login_shell="${SHELL-}" SHELL=/bin/sh
    # `script` passes the end of its own input on as one character, which is read first. It can miss the end of a
    # child that was frozen, so the shell is its grandchild.
    exec script -qec 'read -r _; stty -icanon min 0 time 0
        printf "\036%s:granted\036" "$_sl_nonce" >&5
        SHELL=$_sl_login_shell
        unset _sl_nonce _sl_login_shell
        trap : HUP INT TERM
        (exec $_sl_shell <&3 >&4 2>&5 3<&- 4>&- 5>&-)
        exit' /dev/null 3<&0 4>&1 5>&2 </dev/null >/dev/null 2>&1
fi
_sl_mark 'status 1'
