# shellcheck shell=sh disable=SC2154
# Gives "$@" to sudo itself, where sudoers forbids a shell. sudo and the command share one input: a pipe that gets the
# gateway's first line (the password if sudo prompted, else nothing) and is then closed. Its writer becomes the watcher.
_sl_enter
exec 3<&0
{
    (
        trap '' HUP INT TERM
        IFS= read -r _sl_answer
        [ -z "$_sl_answer" ] || printf '%s\n' "$_sl_answer"
        unset _sl_answer
        exec >&2
        _sl_watch
    ) <&3 3<&- &
} | sudo "$@" 3<&-
_sl_finish "exit $?"
exit
