# shellcheck shell=sh disable=SC2154
# After life.sh. Notes that the jobs are cancelled, and prints a line for each with what stop.sh needs to know: its shell,
# its session and its helpers. The line of a job that has ended is empty.
umask 077
for job in $_sl_jobs; do
    examine "$job"
    [ "$alive" = yes ] && [ -z "$ending" ] || { echo && continue; }
    # A full disk must not keep the job alive.
    { { [ -d "$_sl_dir" ] || mkdir -p "$_sl_dir"; } && true >"$_sl_dir/cancelled"; } 2>/dev/null
    # Only while a helper lives does the session's id stand for what it did.
    value=
    [ -z "$helpers" ] || read_id supervisor
    echo "${job_pid:-0} ${value:-0} $helpers"
done
