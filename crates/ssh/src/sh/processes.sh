# shellcheck shell=sh disable=SC2086
# Finding and ending all processes of a command or a job. For a plain sh, and not in a subshell: $$ must be the caller.
# Sets are words, with a space before and after each.

# stop_processes TAG ROOT SESSIONS OUTPUTS GRACE HELPERS
# Ends the process ROOT, those with TAG (NAME=letters) in their environment, the members of SESSIONS, those whose output
# goes to one of the files OUTPUTS, and the descendants of them all: TERM, then KILL after GRACE seconds. ROOT, SESSIONS
# and OUTPUTS may be empty. It leaves alone the caller, HELPERS and their descendants other than ROOT, and ROOT's
# ancestors, which include the server and sudo. Succeeds if none is left.
stop_processes() {
    tag=$1 root=$2 sessions=" $3 " outputs=$4 grace=$5 helpers=$6 spared=' ' known=' '
    list_processes
    [ -n "$table" ] || return 1
    note_root
    signal_all TERM
    await_end "$grace" && return
    signal_all KILL
    await_end 3
}

# Freezes them first, so that none forks meanwhile, and no shell goes on to its next command when its child dies.
signal_all() {
    frozen=
    for _ in 1 2 3 4 5; do
        find_processes
        [ "$found" = "$frozen" ] && break
        frozen=$found
        kill -STOP $found
    done
    kill "-$1" $found
    kill -CONT $found
}

# sudo, which stands `between` the server and the shell, stops itself when its child is frozen.
await_end() {
    sleep "$1" >/dev/null &
    timer=$!
    while find_processes; do
        kill -CONT $between
        kill -0 "$timer" || return 1
        sleep 0.05 || sleep 1
    done
    kill -CONT $between
    kill -KILL "$timer"
    return 0
}

# Sets `table` to a word for each live process: ID:PARENT:SESSION:START. ps has no portable session or start time.
list_processes() {
    table=
    if [ -r "/proc/$$/stat" ]; then
        table=$(read_proc)
    else
        # shellcheck disable=SC2046 # four words for each process
        set -- $(ps -A -o pid= -o ppid= -o pgid= -o stat=)
        while [ $# -ge 4 ]; do
            case $4 in Z*) ;; *) table="$table $1:$2:$3:0" ;; esac
            shift 4
        done
    fi
}

# One grep reads them all, since a shell reads a byte at a time. The name before the fields may hold anything, even
# line ends, but it is too short to pass for the fields.
read_proc() {
    IFS='
'
    # shellcheck disable=SC2013 # IFS makes them lines
    for line in $(LC_ALL=C grep -aoHs ') [^Z] [-0-9 ]*$' /proc/[0-9]*/stat); do
        IFS=' '
        set -- $line
        pid=${1#/proc/}
        if [ $# -ge 21 ]; then echo " ${pid%%/*}:$3:$5:${21}"; fi
    done
}

read_row() {
    pid=${1%%:*} start=${1##*:} parent=${1#*:}
    group=${parent#*:}
    parent=${parent%%:*} group=${group%%:*}
}

note_root() {
    ancestor=$root ancestors=' ' between=''
    while [ -n "$ancestor" ]; do
        pid=
        for row in $table; do
            case $row in "$ancestor":*) read_row "$row" && break ;; esac
        done
        [ -n "$pid" ] || break
        [ "$pid" = "$root" ] && known=" $pid:$start "
        [ "$parent" -le 1 ] || between="$between $pid"
        case $ancestors in *" $parent "*) break ;; esac
        ancestors="$ancestors$parent " spared="$spared$parent " ancestor=$parent
    done
}

# Sets `found`, and fails if it is empty. What was found once stays `known`, because orphans lose their ancestry.
find_processes() {
    # With -F, BusyBox would look no further than the first NUL.
    tagged=$(grep -ls "$tag" /proc/[0-9]*/environ)
    list_processes
    family=" $$ $helpers "
    add_descendants "$root"
    own=$family family=' '
    for row in $table; do
        read_row "$row"
        is_wanted && family="$family$pid "
    done
    add_descendants ''
    found=
    for row in $table; do
        case $family in *" ${row%%:*} "*) read_row "$row" ;; *) continue ;; esac
        case $own$spared in *" $pid "*) continue ;; esac
        found="$found $pid"
        case $known in *" $pid:$start "*) ;; *) known="$known$pid:$start " ;; esac
    done
    [ -n "$found" ]
}

is_wanted() {
    case $known in *" $pid:$start "*) return 0 ;; esac
    case $own$spared in *" $pid "*) return 1 ;; esac
    case $tagged in *"/proc/$pid/environ"*) return 0 ;; esac
    case $sessions in *" $group "*) return 0 ;; esac
    for output in $outputs; do
        # shellcheck disable=SC3013 # every sh has -ef
        if [ "/proc/$pid/fd/1" -ef "$output" ] || [ "/proc/$pid/fd/2" -ef "$output" ]; then return 0; fi
    done
    return 1
}

# Leaves out the process $1, and so what descends from it.
add_descendants() {
    before=
    while [ "$before" != "$family" ]; do
        before=$family
        for row in $table; do
            parent=${row#*:}
            [ "${row%%:*}" != "$1" ] || continue
            case $family in
            *" ${row%%:*} "*) ;;
            *" ${parent%%:*} "*) family="$family${row%%:*} " ;;
            esac
        done
    done
}
