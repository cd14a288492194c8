# shellcheck shell=sh disable=SC2154,SC2086
# After processes.sh. Ends the commands whose shells are _sl_roots, and succeeds if nothing is left of them. _sl_helpers
# are the gateway's own processes, of which some have the commands' output open. _sl_helped are the shells that have any.
exec 2>/dev/null
export LC_ALL=C
set --
# A log's writer reads the output, and the others have the descriptors that supervise.sh names.
for helper in $_sl_helpers; do
    set -- "$@" "/proc/$helper/fd/0" "/proc/$helper/fd/7" "/proc/$helper/fd/8" "/proc/$helper/fd/9"
done
# Where it logs output, sudo gives the shell pipes of its own.
for root in $_sl_roots; do
    if [ -p "/proc/$root/fd/1" ]; then set -- "$@" "/proc/$root/fd/1"; fi
done
outputs=$(list_streams "$@")

# A terminal comes with a session of its own.
list_processes
inner='' outer='' sessions=$_sl_sessions
for row in $table; do
    read_row "$row"
    case " $_sl_helped " in *" $pid "*) inner="$inner $group" ;; esac
    case " $_sl_helpers " in *" $pid "*) outer="$outer $group " ;; esac
done
for group in $inner; do
    case $outer in '' | *" $group "*) ;; *) sessions="$sessions $group" ;; esac
done
stop_processes "$_sl_tags" "$_sl_roots" "$sessions" "$outputs" "$_sl_grace" "$_sl_helpers"
