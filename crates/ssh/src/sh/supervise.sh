# shellcheck shell=sh disable=SC2154
# Runs _sl_command in a child. sudo and Dropbear may take the streams away when their shell ends, so this one stays
# until the watcher is done. Under sudo, the watcher has the same rights as the command.
# shellcheck disable=SC2086 # a program and its options
set -- $_sl_shell
# Found now, since the command may come with another PATH.
_sl_program=$(command -v "$1") || { echo "$1: not found" && exit 1; }
shift
exec 3<&0
(
    trap '' HUP INT TERM
    _sl_watch
) <&3 3<&- 5<&- &
exec 3<&- </dev/null 7>&1 8>&2 2>/dev/null
trap : INT TERM
{
    (
        exec >&7 2>&8 7>&- 8>&-
        [ -z "$_sl_size" ] || exec <&5 5<&-
        _sl_visit
        _sl_enter
        export _sl_command
        # shellcheck disable=SC2016 # expanded by the new shell
        exec "$_sl_program" "$@" -c '_sl_text=$_sl_command; unset _sl_command; eval "$_sl_text"' "${_sl_program##*/}"
    )
    echo "$?"
} 2>&1 | {
    # A shell remarks on a child that a signal killed. Nothing else tells that from a high exit code.
    _sl_remark='' _sl_status=''
    while read -r _sl_line; do
        _sl_remark=$_sl_remark$_sl_status _sl_status=$_sl_line
    done
    if [ -n "$_sl_remark" ] && [ "$_sl_status" -gt 128 ]; then
        _sl_finish "signal $(kill -l "$_sl_status")" 2>&8
    else
        _sl_finish "exit ${_sl_status:-255}" 2>&8
    fi
} || _sl_finish "exit $?" 2>&8
wait
exit
