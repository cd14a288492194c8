# shellcheck shell=sh disable=SC2154
# Gives the staged file _sl_new all that the file _sl_old has beside its content. SFTP shows neither ACLs, extended
# attributes, security labels, flags nor links. Any status but 0 means that this could not be made sure of.
export LC_ALL=C
[ -f "$_sl_new" ] && [ ! -L "$_sl_new" ] || exit 1
_sl_links=$(stat -c %h -- "$_sl_old") || exit 1
[ "$_sl_links" = 1 ] || exit 64
# Others keep ACLs in ways that cp may pass over in silence.
case $(stat -f -c %T -- "$_sl_old") in
ext2/ext3 | xfs | btrfs | f2fs | tmpfs | overlayfs) ;;
*) exit 1 ;;
esac
# GNU cp fails where it cannot copy an attribute that it is asked for by name.
cp --attributes-only --preserve=mode,xattr -- "$_sl_old" "$_sl_new" || exit 1
command -v lsattr >/dev/null || exit 1
_sl_rest() {
    stat -c %C -- "$1" 2>/dev/null
    lsattr -d -- "$1" 2>/dev/null | cut -d ' ' -f 1
}
[ "$(_sl_rest "$_sl_old")" = "$(_sl_rest "$_sl_new")" ]
