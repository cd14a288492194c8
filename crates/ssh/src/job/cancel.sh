# shellcheck shell=sh disable=SC2154
# After life.sh and processes.sh. Ends the job and all that descends from it. Succeeds if none of it is left.
exec 2>/dev/null
job_lives && [ ! -e "$_sl_dir/exit" ] || exit 0
# A full disk must not keep the job alive.
true >"$_sl_dir/cancelled"

own_session='' pipe='' writer=''
if supervisor_lives; then
    # Only while it lives do these ids stand for what they did. The writer stays, to log the job's last words.
    read_value writer
    own_session=$supervisor writer=$value
    if [ -p "/proc/$writer/fd/0" ]; then pipe=/proc/$writer/fd/0; fi
fi
stop_processes "SSHLEDGER_TAG=job$_sl_job" "$job_pid" "$own_session" "$pipe" 5 "$own_session $writer"
