# `pinfold shim install` made this file, and `pinfold shim rm` removes it.

if [ -n "${PINFOLD_RUN_ID-}" ]; then
    # Whatever starts inside a run is confined already, so this is the place for the real CLI.
    export PINFOLD_SHIM_DEPTH=$((${PINFOLD_SHIM_DEPTH:-0} + 1))
    if [ "$PINFOLD_SHIM_DEPTH" -gt 8 ]; then
        echo "pinfold: the $pinfold_cli on PATH keeps starting its shim; set \`program\` under [adapters.$pinfold_cli] in config.toml" >&2
        exit 125
    fi
    case ${PINFOLD_PROGRAM-} in
    */"$pinfold_cli") exec "$PINFOLD_PROGRAM" "$@" ;;
    esac
    set -f
    IFS=:
    for pinfold_directory in $PATH; do
        pinfold_found=${pinfold_directory:-.}/$pinfold_cli
        [ -f "$pinfold_found" ] && [ -x "$pinfold_found" ] || continue
        # Under Landlock, only opening a file shows that the run cannot use it.
        head -c 1 "$pinfold_found" >/dev/null 2>&1 || continue
        head -c 64 "$pinfold_found" | grep -q '^# pinfold shim$' || exec "$pinfold_found" "$@"
    done
    echo "pinfold: this run cannot see the real $pinfold_cli; put it on PATH, and grant its directory with --read" >&2
    exit 127
fi

