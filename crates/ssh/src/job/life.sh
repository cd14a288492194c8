# shellcheck shell=sh disable=SC2154,SC2034
# What is known of the job in _sl_dir. A tool that fails ends the script, so that it never passes for a dead job.

# Sets `value` to the first line of the file $1, or to nothing.
read_value() {
    value=
    if [ -f "$_sl_dir/$1" ]; then read -r value <"$_sl_dir/$1" || value=; fi
}

# Sets `matches` to the account's processes in whose files "$@" under /proc the pattern $1 is found.
search() {
    files=$(grep -ls "$@")
    [ $? -le 2 ] || exit 1
    matches=
    for file in $files; do
        file=${file#/proc/}
        if kill -0 "${file%%/*}" 2>/dev/null; then matches="$matches ${file%%/*}"; fi
    done
}

# Sets `helpers` to the processes that keep the job's log and status, and `holder` and `held` to the one that could not
# save the status, and that status. They are found by name, so this holds even when the directory is gone.
find_helpers() {
    helpers='' holder='' held=''
    if [ -r "/proc/$$/cmdline" ]; then
        search "sshledger-jo[b]-$_sl_job" /proc/[0-9]*/cmdline
        listing=$(for pid in $matches; do
            printf '%s ' "$pid" && tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline"
            echo
        done)
    else
        listing=$(ps -A -ww -o pid= -o args=) || exit 1
    fi
    while read -r pid arguments; do
        case $arguments in *"sshledger-job-$_sl_job"*) kill -0 "$pid" 2>/dev/null || continue ;; *) continue ;; esac
        helpers="$helpers $pid"
        case $arguments in *"-$_sl_job ended "*) holder="$holder $pid" held=${arguments##*" ended "} ;; esac
    done <<LISTING
$listing
LISTING
    [ -n "$helpers" ]
}

# A watcher that is still there believes in a link that the gateway has lost. It is told so, and given time to leave.
dismiss_watcher() {
    [ -r "/proc/$$/comm" ] || return 1
    search -x "$(printf 'sl%.13s' "$_sl_job")" /proc/[0-9]*/comm
    [ -n "$matches" ] || return 1
    # shellcheck disable=SC2086 # process ids
    kill -USR1 $matches 2>/dev/null
    sleep 0.3 2>/dev/null || sleep 1
}

# The job's shell may outlive its helpers.
shell_lives() {
    [ -n "$job_pid" ] && search "SSHLEDGER_TAG=job$_sl_job" "/proc/$job_pid/environ" && [ -n "$matches" ]
}

alive=no
dismiss_watcher && alive=yes
read_value pid
job_pid=$value
# A process has no name at the moment when it becomes another program, so one look proves nothing.
if find_helpers || shell_lives || find_helpers; then alive=yes; fi
# In this order, a job that ends meanwhile is not taken for lost.
read_value exit
ending=${value:-$held}
