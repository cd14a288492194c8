# shellcheck shell=sh disable=SC2154
# Runs the job, and lives for as long as anything can still write to its log. Its argument names the job, which tells
# it from a later process with the same id. The command and the values of `env` come in the environment only.
trap '' HUP TERM
echo "$$" >"$_sl_dir/supervisor" || exit
# shellcheck disable=SC2086 # a program and its options
set -- $_sl_shell
# Found now, since the command may come with another PATH.
_sl_program=$(command -v "$1")
shift

# The job writes to a pipe: with a file, `>/dev/stderr` would empty the log.
{
    (
        trap - HUP TERM
        exec 2>&1 3>&-
        export SSHLEDGER_TAG="job$_sl_job"
        eval "$_sl_exports" 2>/dev/null || exit
        # shellcheck disable=SC2016 # expanded by the new shell
        exec "$_sl_program" "$@" -c \
            '_sl_text=$SSHLEDGER_JOB_COMMAND; unset SSHLEDGER_JOB_COMMAND; eval "$_sl_text"' "${_sl_program##*/}"
    ) &
    exec >/dev/null
    echo "$!" >"$_sl_dir/pid"
    echo "$!" >&3
    exec 3>&-
    wait "$!"
    _sl_status=$?
    echo "$_sl_status $(date +%s)" >"$_sl_dir/exit.new" && mv "$_sl_dir/exit.new" "$_sl_dir/exit"
} | {
    # Unlike cat, tee reads on when the disk is full, so the job gets no SIGPIPE.
    exec tee -a "$_sl_dir/log" 3>&-
} &
echo "$!" >"$_sl_dir/writer"
exec 3>&-
wait
