# shellcheck shell=sh disable=SC2154,SC2016
# Leads the session of the terminal that terminal.sh makes, and runs the command's shell in it. `script` can miss the end
# of a child that was frozen, which is one reason why that shell is not its child.

# `script` passes the end of its own input on as one character. From then on, to read the terminal is to find its end.
read -r _
stty -icanon min 0 time 0
printf '\036%s:granted\036' "$_sl_nonce" >&5
SHELL=$_sl_login_shell
unset _sl_nonce _sl_login_shell _sl_leader
trap : HUP INT TERM
# shellcheck disable=SC2086 # a program and its options
(exec $_sl_shell <&3 >&4 2>&5 3<&- 4>&- 5>&-)
status=$?

# In `sudo server &` the shell ends before sudo has started, and sudo's right would end with us. So we stay for up to
# three seconds, while a process that is not our own is busy, or is a sudo with no child yet.
is_starting() {
    cat /proc/[0-9]*/stat | awk -v leader=$$ '{
        id = $1; is_sudo = $2 == "(sudo)"; sub(/.*\) /, "")
        parent[id] = $2; has_child[$2] = 1
        if ($4 == leader && $2 != leader && $1 != "Z") { busy[id] = $1 != "S"; sudo[id] = is_sudo }
    } END {
        for (id in busy) if (id != leader && (busy[id] || (sudo[id] && !has_child[id]))) exit 0
        exit 1
    }'
}
tries=0
while [ "$tries" -lt 60 ] && is_starting; do
    sleep 0.05
    tries=$((tries + 1))
done
exit "$status"
