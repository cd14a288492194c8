# shellcheck shell=sh disable=SC2154,SC2016
# The watcher alone reads the channel's input, a line for each request, and its output is the shell's input. So it sees
# the link end, and then keeps the command's output for the gateway to fetch. A line that is cut short does nothing.

if [ -n "${KSH_VERSION-}" ]; then
    # Its printf may be a program, whose arguments others can read.
    _sl_unescape() { print -n -- "$1"; }
else
    _sl_unescape() { printf %b "$1"; }
fi

_sl_watch() {
    trap '' HUP INT TERM PIPE
    _sl_self='' _sl_pid='' _sl_is_job=$_sl_job
    if [ -p /proc/self/fd/7 ] && [ -r /proc/self/fd/7 ] && [ -p /proc/self/fd/8 ] && [ -r /proc/self/fd/8 ]; then
        # While these are open, no writer gets SIGPIPE. They are not read for as long as the server reads.
        exec 5</proc/self/fd/7 6</proc/self/fd/8
        read -r _sl_self _ </proc/self/stat
    fi
    printf '_sl_helpers="%s %s %s"; %s' "$_sl_first" "$_sl_self" "${_sl_cat-}" "$_sl_greeting"
    while read -r _sl_request _sl_rest; do
        case $_sl_request in
        send) _sl_unescape "$_sl_rest" ;;
        # After a failure, the rest of the bytes would pass for requests.
        copy) { head -c "$_sl_rest" && _sl_mark copied >&8; } || break ;;
        # For the command, which need not read it all.
        feed) { head -c "$_sl_rest" | { cat || cat >/dev/null; } && _sl_mark copied >&8; } || break ;;
        stream) tee && break ;;
        close) exec >/dev/null ;;
        run) _sl_run "$_sl_rest" || break ;;
        stop) _sl_unescape "$_sl_rest" | sh >&7 4>&- 5<&- 6<&- 7>&- 8>&- 9>&- ;;
        done) _sl_pid='' && break ;;
        *) break ;;
        esac
    done
    _sl_finish
}

# $1 is: the name of the call or the job, how much of its log to keep, the shell's id, and the end of the script.
_sl_run() {
    _sl_job=${1%% *} _sl_rest=${1#* }
    _sl_kept=${_sl_rest%% *} _sl_rest=${_sl_rest#* }
    _sl_dir=$HOME/.ssh-gateway/jobs/$_sl_job _sl_pid=${_sl_rest%% *}
    if [ -n "$_sl_is_job" ]; then
        _sl_make_directory 2>&8 || { _sl_mark nodirectory >&8 && _sl_pid='' && return 1; }
        echo >&9
    fi
    # A server may take hours to notice a dead link, so look.sh can find us by this name and tell us.
    trap _sl_end_link USR1
    printf 'sl%.13s' "$_sl_job" >/proc/self/comm
    _sl_unescape "${_sl_rest#* }"
}

_sl_make_directory() (
    umask 077
    mkdir -p "$_sl_dir" && : >>"$_sl_dir/log" &&
        echo "$_sl_first" >"$_sl_dir/supervisor" && echo "$_sl_pid" >"$_sl_dir/pid"
)

# The server's process for the dead link would go on taking output.
_sl_end_link() {
    read -r _sl_server <"/proc/$PPID/comm"
    case $_sl_server in sshd* | dropbear*) kill "$PPID" ;; esac
    _sl_finish
}

_sl_finish() {
    trap '' USR1
    exec </dev/null >/dev/null
    if [ -n "$_sl_pid" ]; then
        [ -n "$_sl_is_job" ] || _sl_take_output
        echo "left $_sl_job" >&4
    elif [ -n "$_sl_is_job" ]; then
        [ -z "${_sl_dir-}" ] || rm -rf "$_sl_dir"
    elif [ -n "$_sl_self" ] && [ "$_sl_request" = 'done' ]; then
        # For what the command has left running in the background.
        (exec cat <&5 4>&- 6<&- 7>&- 8>&- 9>&-) &
        (exec cat <&6 4>&- 5<&- 7>&- 8>&- 9>&-) &
    fi
    case $_sl_request in done | leave) _sl_mark bye >&8 ;; esac
    # The server counts the channel as open for as long as its process lives.
    kill -KILL $$
    exit
}

_sl_take_output() {
    _sl_make_directory
    [ -n "$_sl_self" ] || return 0
    # Marks that the server has not read are still in the pipes, and get into the log.
    (umask 077 && echo "$_sl_nonce" >"$_sl_dir/nonce")
    for _sl_process in /proc/[0-9]*; do
        # shellcheck disable=SC3013 # every sh has -ef
        if [ "$_sl_process/fd/0" -ef /proc/self/fd/7 ] || [ "$_sl_process/fd/0" -ef /proc/self/fd/8 ]; then
            kill -KILL "${_sl_process#/proc/}"
        fi
    done
    (
        printf sh >/proc/self/comm
        exec 4>&- 7>&- 8>&- 9>&-
        { cat <&5 & exec cat <&6; } | _sl_become "$_sl_log" "$_sl_kept" 5<&- 6<&-
    ) &
}
