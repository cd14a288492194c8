# shellcheck shell=sh disable=SC2154
# Run by the watcher, after processes.sh, to end the command. $1 is the shell that the watcher came from.
exec 8>&1 9>&2 2>/dev/null
outputs=
for output in "/proc/$$/fd/8" "/proc/$$/fd/9"; do
    # A login script may have pointed a stream at a file that others have open too.
    if [ -p "$output" ] || [ -S "$output" ]; then outputs="$outputs $output"; fi
done
keep=${_sl_supervised:+$1}
if [ -n "$_sl_terminal" ]; then
    # A terminal comes with a session of its own. Its leader's children carry our streams.
    list_processes
    for row in $table; do
        read_row "$row"
        [ "$pid" = "$1" ] && _sl_session=$group
    done
    for row in $table; do
        read_row "$row"
        [ "$parent" = "$_sl_session" ] && keep="$keep $pid"
    done
fi
verdict=survivors
stop_processes "SSHLEDGER_TAG=$_sl_tag" "$1" "$_sl_session" "$outputs" 1 "$keep" && verdict=stopped
printf '\036%s:%s\036' "$_sl_nonce" "$verdict"
exit
