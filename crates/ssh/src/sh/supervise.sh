# shellcheck shell=sh disable=SC2154,SC2016,SC2030,SC2031
# What the channel's own `sh` is sent, after watch.sh. It starts the shell that will run the command, between two
# helpers that keep the login account's rights, whatever that shell becomes:
#
#     the watcher (watch.sh) | the shell | the collector (below)
#
# Descriptors: 4 leads to the collector, 7 and 8 are the channel's streams, and 9 is where the command's output goes.

_sl_mark() {
    printf '\036%s:%s\036' "$_sl_nonce" "$1"
}

# Becomes the script $1, with a name by which it can be found.
_sl_become() {
    export _sl_code="$1" _sl_dir="$HOME/.ssh-gateway/jobs/$_sl_job"
    shift
    exec sh -c 'eval "$_sl_code"' "sshledger-job-$_sl_job" "$@"
}

_sl_run_shell() {
    trap : HUP INT TERM
    exec 2>&4
    (
        exec >&9 2>&8 4>&- 7>&- 8>&- 9>&-
        export _sl_shell
        [ -z "$_sl_job" ] || export SSHLEDGER_TAG="job$_sl_job"
        # shellcheck disable=SC2086 # a program and its options
        exec $_sl_shell
    )
    echo "exit $?" >&4
}

# Tells the gateway how the shell ended, or leaves that to keep.sh once the watcher says that no gateway listens.
_sl_collect() {
    trap '' HUP INT TERM PIPE
    _sl_status='' _sl_remark=''
    while read -r _sl_word _sl_rest; do
        case $_sl_word in
        exit)
            _sl_status=$_sl_rest _sl_ending="exit $_sl_rest"
            if [ -n "$_sl_remark" ] && [ "$_sl_status" -gt 128 ]; then _sl_ending="signal $(kill -l "$_sl_status")"; fi
            { _sl_mark "$_sl_ending" && _sl_mark end; } >&8
            _sl_mark end >&7
            ;;
        left)
            _sl_job=$_sl_rest
            _sl_become "$_sl_keep" "$_sl_status" >/dev/null
            ;;
        # A shell remarks on a child that a signal killed. Nothing else tells that from a high exit code.
        *) _sl_remark=yes ;;
        esac
    done
}

_sl_supervise() {
    exec 9>&1 >/dev/null
    { _sl_watch | _sl_run_shell; } 4>&1 | _sl_collect
}

_sl_start() {
    exec 7>&1 8>&2 2>/dev/null
    if [ -n "$_sl_job" ]; then
        # A pipe, since with a file `>/dev/stderr` would empty the log. The watcher sends a line when there is a directory.
        _sl_supervise | (
            trap '' HUP INT TERM
            read -r _ && _sl_become "$_sl_log" "$_sl_kept" >/dev/null 7>&- 8>&-
        )
    else
        _sl_supervise
    fi
}

_sl_is_own_pipe() {
    [ -p "/proc/$$/fd/$1" ] && [ -r "/proc/$$/fd/$1" ]
}

_sl_pass_on() {
    trap '' HUP INT TERM
    exec cat 3>&-
}

if [ -z "$_sl_shell" ]; then
    case ${SHELL-} in */bash) _sl_shell=$SHELL ;; *) _sl_shell='sh' ;; esac
fi
trap : HUP INT TERM
_sl_first=$$
if [ -n "$_sl_terminal" ]; then
    trap '' HUP
    _sl_first=$PPID
fi
if [ ! -d "/proc/$$/fd" ] || [ -n "$_sl_job" ] || { _sl_is_own_pipe 1 && _sl_is_own_pipe 2; }; then
    _sl_start
else
    # The watcher cannot open this server's streams for reading, so it gets pipes of its own.
    _sl_cat=0
    { _sl_start 2>&1 >&3 3>&- | _sl_pass_on >&2; } 3>&1 | _sl_pass_on
fi
exit
