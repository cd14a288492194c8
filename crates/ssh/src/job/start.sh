# shellcheck shell=sh disable=SC2154
# Makes the job's directory, starts supervise.sh from it, and prints the job's process id.
# The statuses 64 and 65 prove that nothing was started.

# The shell's complaint could quote a value.
(eval "$_sl_exports") 2>/dev/null || exit 65
command -v "${_sl_shell%% *}" >/dev/null || { echo "${_sl_shell%% *}: not found" >&2 && exit 65; }
(
    umask 077
    mkdir -p "${_sl_dir%/*}" && mkdir "$_sl_dir" || exit 1
    : >"$_sl_dir/log" && printf '%s' "$_sl_supervise" >"$_sl_dir/supervise" && exit
    rm -rf "$_sl_dir"
    exit 1
) || exit 64

# A session of its own keeps the job apart from other calls, and marks its processes. It survives without one too.
_sl_detach=
if command -v setsid >/dev/null; then _sl_detach=setsid; fi
# The substitution ends when all three parts of the supervisor have closed descriptor 3.
_sl_pid=$($_sl_detach sh "$_sl_dir/supervise" "sshledger-job-$_sl_job" 3>&1 </dev/null >/dev/null 2>&1 &)
echo "$_sl_pid"
