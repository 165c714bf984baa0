# shellcheck shell=bash
# Bash completion for pinmemctl. Commands and options come from its --help, so they cannot go stale.

_pinmemctl_column() {
    local program=$1 column=$2
    shift 2
    "$program" --timeout 1s "$@" 2>/dev/null |
        awk -v column="$column" 'NR == 1 && /^No / { exit } NR > 1 && /  / { print $column }'
}

# Prints what may follow the words so far, one candidate a line.
_pinmemctl_candidates() {
    local program=$1
    shift
    case "$*" in
    list) printf '%s\n' slices names clients quotas pools ;;
    cuda) printf '%s\n' on off ;;
    "quota set" | "quota unset") printf '%s\n' process user group cgroup tenant ;;
    "guarantee set" | "guarantee unset") printf '%s\n' user group cgroup tenant ;;
    revoke) printf '%s\n' slice process user tenant cgroup cgroup-all ;;
    "quota "*"set user") echo default && compgen -u ;;
    "quota "*"set group" | "guarantee "*"set group") compgen -g ;;
    "quota "*"set process") echo default && _pinmemctl_column "$program" 1 list clients ;;
    "revoke user" | "guarantee "*"set user") compgen -u ;;
    "tenant remove" | "revoke tenant" | "quota "*"set tenant" | "guarantee "*"set tenant")
        _pinmemctl_column "$program" 1 tenant list
        ;;
    "revoke process") _pinmemctl_column "$program" 1 list clients ;;
    "revoke slice") _pinmemctl_column "$program" 1 list slices ;;
    "pool resize" | "pool reset") _pinmemctl_column "$program" 1 list pools ;;
    rm | "rm "*) "$program" --timeout 1s list names 2>/dev/null | sed -n '2,$s/  .*//p' ;;
    "" | quota | guarantee | tenant | pool)
        "$program" "$@" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z][a-z-]*\).*/\1/p'
        ;;
    esac
}

_pinmemctl() {
    local program=$1 current=$2 previous=$3 word skip='' words=() candidates
    local valued='^--(timeout|interval|count|name|mode|ttl|node|wait|keep|owner|output|size|time'
    valued+='|quota|guarantee)$'
    COMPREPLY=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word =~ $valued ]]; then
            skip=1
        elif [[ -n $skip ]]; then
            [[ $word == = ]] || skip=''
        elif [[ $word != -* ]]; then
            words+=("$word")
        fi
    done

    if [[ ${words[0]:-} == run && (${#words[@]} -gt 1 || $current != -*) ]]; then
        # The rest is another program's line.
        compopt -o default 2>/dev/null
        ((${#words[@]} == 1)) || return 0
        candidates=$(compgen -c -- "$current")
    elif [[ $previous == --owner ]]; then
        candidates=$(compgen -u)
    elif [[ $previous == --output || ($current != -* && -z $skip && ${words[*]} == load) ]]; then
        compopt -o default 2>/dev/null
        return 0
    elif [[ -n $skip ]]; then
        return 0
    elif [[ $current == -* ]]; then
        candidates=$("$program" "${words[@]:0:2}" --help 2>/dev/null |
            sed -n 's/^  \(-h,\)\{0,1\}\(--[a-z-]*\).*/\2/p')
    else
        candidates=$(_pinmemctl_candidates "$program" "${words[@]}")
    fi
    # Not `compgen -W`, which would run what another user has put in a slice's name.
    while IFS= read -r word; do
        if [[ -n $word && $word == "$current"* ]]; then COMPREPLY+=("$(printf '%q' "$word")"); fi
    done <<<"$candidates"
}

complete -F _pinmemctl pinmemctl
