# shellcheck shell=sh
# Follows the greeting in a shell that is kept ready, so that the watcher is forked before anyone waits for it.
# Two processes cannot share the input, so the watcher reads the gateway's next line and passes it up. That is a whole
# script, or `:` to send the watcher away. A line that is cut short is not passed on.
exec 3<&0 4>&1
_sl_line=$(
    trap '' HUP INT TERM
    {
        IFS= read -r _sl_line || exit
        printf %s "$_sl_line"
        [ "$_sl_line" != : ] || exit
        unset _sl_line
        exec >&4 4>&-
        _sl_watch
    } <&3 3<&- &
)
exec 3<&- 4>&-
[ "$_sl_line" = : ] || _sl_watched=yes
# The line may hold secrets, which `set` would print.
eval "unset _sl_line; ${_sl_line:-exit 1}"
