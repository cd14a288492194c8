# shellcheck shell=sh disable=SC2154,SC2034
# What is known of the jobs _sl_jobs. A tool that fails ends the script, so that it never passes for a dead job.

# Sets `value` to the first line of the file $1, or to nothing.
read_value() {
    value=
    if [ -f "$_sl_dir/$1" ]; then read -r value <"$_sl_dir/$1" || value=; fi
}

# The same for a process id. The job itself can write to its directory.
read_id() {
    read_value "$1"
    case $value in *[!0-9]* | ??????????*) value= ;; esac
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

# Sets `listing` to a line for each process that may be a helper of a job whose id starts with the pattern $1.
list_helpers() {
    if [ -r "/proc/$$/cmdline" ]; then
        search "sshledger-jo[b]-$1" /proc/[0-9]*/cmdline
        listing=$(for pid in $matches; do
            printf '%s ' "$pid" && tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline"
            echo
        done)
    else
        listing=$(ps -A -ww -o pid= -o args=) || exit 1
    fi
}

# Sets `helpers` to those in `listing` that keep the job's log and status, and `holder` and `held` to the one that could
# not save the status, and that status. They are found by name, so this holds even when the directory is gone.
pick_helpers() {
    helpers='' holder='' held='' IFS='
'
    set -f
    for line in $listing; do
        case $line in *"sshledger-job-$_sl_job"*) line=${line#"${line%%[0-9]*}"} ;; *) continue ;; esac
        pid=${line%% *}
        kill -0 "$pid" 2>/dev/null || continue
        helpers="$helpers $pid"
        case $line in *"-$_sl_job ended "*) holder="$holder $pid" held=${line##*" ended "} ;; esac
    done
    set +f
    unset IFS
    [ -n "$helpers" ]
}

find_helpers() {
    list_helpers "$_sl_job"
    pick_helpers
}

# A watcher that is still there believes in a link that the gateway has lost. Those of the jobs "$@" are told so, and
# given time to leave. Sets `dismissed` to their names.
dismiss_watchers() {
    dismissed=
    [ -r "/proc/$$/comm" ] || return 0
    # shellcheck disable=SC2046 # options
    names=$(grep -Hsx $(printf ' -e sl%.13s' "$@") /proc/[0-9]*/comm)
    [ $? -le 2 ] || exit 1
    for name in $names; do
        name=${name#/proc/}
        if kill -USR1 "${name%%/*}" 2>/dev/null; then dismissed="$dismissed $name"; fi
    done
    [ -n "$dismissed" ] || return 0
    sleep 0.3 2>/dev/null || sleep 1
}

# The job's shell may outlive its helpers.
shell_lives() {
    [ -n "$job_pid" ] && search "SSHLEDGER_TAG=job$_sl_job" "/proc/$job_pid/environ" && [ -n "$matches" ]
}

# Looks once at the processes of all of _sl_jobs.
survey() {
    [ -z "$surveyed" ] || return 0
    # shellcheck disable=SC2086 # ids
    dismiss_watchers $_sl_jobs
    case $_sl_jobs in *' '*) list_helpers '[0-9a-zA-Z]' ;; *) list_helpers "$_sl_jobs" ;; esac
    surveyed=yes first_listing=$listing
}

# Turns to the job $1, one of _sl_jobs: sets `_sl_job`, `_sl_dir`, `alive`, `job_pid`, `ending` and the helpers.
examine() {
    _sl_job=$1 _sl_dir=$HOME/.ssh-gateway/jobs/$1 alive=no helpers='' holder=''
    read_value exit
    ending=$value
    [ -n "$ending" ] || survey
    # Only now, since a watcher writes it when it leaves.
    read_id pid
    job_pid=$value
    [ -z "$ending" ] || return 0
    if [ -n "$dismissed" ]; then
        case $dismissed in *"$(printf 'sl%.13s' "$1")"*) alive=yes ;; esac
    fi
    listing=$first_listing
    # A process has no name at the moment when it becomes another program, so one look proves nothing.
    if pick_helpers || shell_lives || find_helpers; then alive=yes; fi
    # In this order, a job that ends meanwhile is not taken for lost.
    read_value exit
    ending=${value:-$held}
}

surveyed=
