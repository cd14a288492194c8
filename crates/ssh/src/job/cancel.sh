# shellcheck shell=sh disable=SC2154
# After life.sh. Notes that the job is cancelled, and prints what stop.sh needs to know: its shell, its session and its
# helpers. Prints nothing for a job that has ended.
[ "$alive" = yes ] && [ -z "$ending" ] || exit 0
# A full disk must not keep the job alive.
(umask 077 && mkdir -p "$_sl_dir" && true >"$_sl_dir/cancelled") 2>/dev/null
# Only while a helper lives does the session's id stand for what it did.
value=
[ -z "$helpers" ] || read_value supervisor
echo "${job_pid:-0} ${value:-0} $helpers"
