# shellcheck shell=sh disable=SC2154,SC2034
# What is known of the job in _sl_dir. A tool that fails ends the script, so that it never passes for a dead job.

# Sets `value` to the first line of the file $1, or to nothing.
read_value() {
    value=
    if [ -f "$_sl_dir/$1" ]; then read -r value <"$_sl_dir/$1" || value=; fi
}

# Whether the file $2 under /proc holds $1.
holds() {
    grep -qs "$1" "$2"
    case $? in 0) return 0 ;; 1 | 2) return 1 ;; *) exit 1 ;; esac
}

supervisor_lives() {
    [ -n "$supervisor" ] && kill -0 "$supervisor" 2>/dev/null || return 1
    if [ -r "/proc/$$/cmdline" ]; then
        holds "sshledger-job-$_sl_job" "/proc/$supervisor/cmdline"
    else
        arguments=$(ps -ww -o args= -p "$supervisor") || { kill -0 "$supervisor" 2>/dev/null && exit 1; }
        case $arguments in *"sshledger-job-$_sl_job"*) return 0 ;; *) return 1 ;; esac
    fi
}

# The job's shell may outlive its supervisor.
job_lives() {
    supervisor_lives || { [ -n "$job_pid" ] && holds "SSHLEDGER_TAG=job$_sl_job" "/proc/$job_pid/environ"; }
}

read_value supervisor
supervisor=$value
read_value pid
job_pid=$value
