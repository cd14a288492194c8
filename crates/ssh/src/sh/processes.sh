# shellcheck shell=sh disable=SC2086,SC2010,SC2012
# Finding and ending all processes of commands or jobs. For a plain sh, and not in a subshell: $$ must be the caller.
# Sets are words, with a space before and after each.

# stop_processes TAGS ROOTS SESSIONS OUTPUTS GRACE HELPERS
# After list_processes. Ends the processes ROOTS, those with one of TAGS in their environment, the members of SESSIONS,
# those whose output goes to one of OUTPUTS (as `list_streams` names them), and the descendants of them all: TERM, then
# KILL after GRACE seconds. ROOTS, SESSIONS and OUTPUTS may be empty. It leaves alone the caller, HELPERS and their
# descendants other than ROOTS, and the ancestors of ROOTS, which include the server and sudo. Succeeds if none is left.
# With an empty GRACE it only looks for them.
stop_processes() {
    tags='' roots=" $2 " sessions=" $3 " outputs=$4 grace=$5 helpers=$6 spared=' ' known=' ' between='' found=''
    for tag in $1; do tags="$tags -e SSHLEDGER_TAG=$tag"; done
    [ -n "$table" ] || return 1
    for root in $roots; do note_root; done
    [ -n "$grace" ] || { ! find_processes; return; }
    signal_all TERM
    await_end "$grace" && return
    signal_all KILL
    await_end 3
}

# After a stop that failed. Leaves out the descendants of those that it prints, since they come and go.
print_survivors() {
    for row in $table; do
        read_row "$row"
        case "$found " in *" $parent "*) ;; *" $pid "*) echo "$pid" ;; esac
    done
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

# sudo, which stands `between` the server and the shell, stops itself when its child is frozen. Where it logs
# output it stops its whole process group, so the groups that they lead go on too.
await_end() {
    sleep "$1" >/dev/null &
    timer=$!
    while find_processes; do
        kill -s CONT -- $between
        kill -0 "$timer" || return 1
        sleep 0.05 || sleep 1
    done
    kill -s CONT -- $between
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
    ancestor=$root
    while [ -n "$ancestor" ]; do
        pid=
        for row in $table; do
            case $row in "$ancestor":*) read_row "$row" && break ;; esac
        done
        [ -n "$pid" ] || break
        [ "$pid" = "$root" ] && known="$known$pid:$start "
        [ "$parent" -le 1 ] || between="$between $pid -$pid"
        case $spared in *" $parent "*) break ;; esac
        spared="$spared$parent " ancestor=$parent
    done
}

# Sets `found`, and fails if it is empty. What was found once stays `known`, because orphans lose their ancestry.
find_processes() {
    # With -F, BusyBox would look no further than the first NUL.
    tagged=$(grep -ls $tags /proc/[0-9]*/environ)
    writers=
    [ -z "$outputs" ] || writers=$(ls -ldn /proc/[0-9]*/fd/1 /proc/[0-9]*/fd/2 | grep_for_outputs | grep -o '/proc/[0-9]*/')
    list_processes
    family=" $$ $helpers "
    add_descendants "$roots"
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
    case $tagged$writers in *"/proc/$pid/"*) return 0 ;; esac
    case $sessions in *" $group "*) return 0 ;; esac
    return 1
}

# Prints the names of the pipes and sockets among the descriptors "$@". A login script may have pointed a stream at a
# file that others have open too.
list_streams() {
    [ $# -eq 0 ] || ls -ldn "$@" | grep -o -e 'pipe:\[[0-9]*]' -e 'socket:\[[0-9]*]'
}

grep_for_outputs() (
    set -f
    # shellcheck disable=SC2046 # options
    exec grep -F $(printf ' -e %s' $outputs)
)

# Leaves out the processes $1, and so what descends from them.
add_descendants() {
    before=
    while [ "$before" != "$family" ]; do
        before=$family
        for row in $table; do
            parent=${row#*:}
            case $family in
            *" ${row%%:*} "*) ;;
            *" ${parent%%:*} "*) case $1 in *" ${row%%:*} "*) ;; *) family="$family${row%%:*} " ;; esac ;;
            esac
        done
    done
}
