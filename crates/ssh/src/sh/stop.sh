# shellcheck shell=sh disable=SC2154
# After processes.sh. Ends the command whose shell is _sl_root, and succeeds if nothing is left of it. _sl_helpers are
# the gateway's own processes, of which some have the command's output open.
exec 2>/dev/null
outputs=
for helper in $_sl_helpers; do
    # A log's writer reads it, and the others have the descriptors that supervise.sh names.
    for output in "/proc/$helper/fd/0" "/proc/$helper/fd/7" "/proc/$helper/fd/8" "/proc/$helper/fd/9"; do
        # A login script may have pointed a stream at a file that others have open too.
        if [ -p "$output" ] || [ -S "$output" ]; then outputs="$outputs $output"; fi
    done
done

# Where it logs output, sudo gives the shell pipes of its own. They are held open here, since the shell is about to end.
case $(ls -l "/proc/$_sl_root/fd/1") in
*pipe:*) command exec 5<"/proc/$_sl_root/fd/1" && outputs="$outputs /proc/$$/fd/5" ;;
esac

# A terminal comes with a session of its own.
list_processes
inner='' outer=''
for row in $table; do
    read_row "$row"
    [ "$pid" = "$_sl_root" ] && inner=$group
    case " $_sl_helpers " in *" $pid "*) outer=$group ;; esac
done
if [ -z "$outer" ] || [ "$inner" = "$outer" ]; then inner=; fi
stop_processes "SSHLEDGER_TAG=$_sl_tag" "$_sl_root" "$_sl_session $inner" "$outputs" "$_sl_grace" "$_sl_helpers"
